//! Decompresses and compresses batches. Small ones are handled on the async worker. Large ones go
//! to blocking threads, a few at a time.

use std::cell::Cell;
use std::ops::Deref;

use bytes::Bytes;
use tidegate_budget::{Budget, Share};
use tidegate_protocol::records::{BatchError, Compression};

/// A worker decompresses this much in about a millisecond.
const INLINE_BYTES: usize = 1 << 20;
/// Setting up a codec counts as this many bytes of work, however small the batch is.
const SETUP_BYTES: usize = 1 << 10;
const CONCURRENT_LARGE: usize = 2;

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    /// The bytes that this thread has put through a codec since it last made a task yield. A count
    /// per request would miss a connection that sends many small requests.
    static WORKED_BYTES: Cell<usize> = const { Cell::new(0) };
}

pub(crate) struct CompressionPool {
    limit_bytes: usize,
    decompressing: Budget,
    /// This must be a separate budget. A task that decompresses may wait for `held` while it has
    /// its permit, and a task that compresses already has a share of `held`. One budget could
    /// deadlock.
    compressing: Budget,
    /// The memory of large decompressed batches. A slow plugin can keep a batch in use for long.
    held: Budget,
}

/// A batch's records, decompressed.
pub(crate) enum Decompressed<'a> {
    Plain { records: &'a [u8], source: &'a Bytes },
    Small(Vec<u8>),
    Shared(Bytes),
}

/// Decompressed records, with the share of memory that limits what compression bombs can take.
struct Held(Vec<u8>, #[expect(dead_code)] Share);

impl CompressionPool {
    pub fn new(limit_bytes: usize) -> Self {
        Self {
            limit_bytes,
            decompressing: Budget::new(CONCURRENT_LARGE),
            compressing: Budget::new(CONCURRENT_LARGE),
            held: Budget::new(limit_bytes * CONCURRENT_LARGE),
        }
    }

    /// `payload` must be a slice of `source`.
    pub async fn decompress<'a>(
        &self,
        codec: Compression,
        source: &'a Bytes,
        payload: &'a [u8],
    ) -> Result<Decompressed<'a>, BatchError> {
        if codec == Compression::None {
            return Ok(Decompressed::Plain { records: payload, source });
        }
        yield_if_due().await;
        let mut out = SPARE.take();
        let outcome = codec.decompress(payload, &mut out, INLINE_BYTES.min(self.limit_bytes));
        // A codec that fails does not tell how far it got.
        count_work(if outcome.is_ok() { out.len() } else { INLINE_BYTES });
        match outcome {
            Err(BatchError::TooLarge { .. }) if self.limit_bytes > INLINE_BYTES => SPARE.set(out),
            outcome => return outcome.map(|()| Decompressed::Small(out)),
        }
        let (payload, limit_bytes) = (source.slice_ref(payload), self.limit_bytes);
        let decompressing = offload(&self.decompressing, codec, move || {
            let mut out = Vec::new();
            codec.decompress(&payload, &mut out, limit_bytes).map(|()| out)
        });
        let (outcome, _permit) = decompressing.await?;
        let records = outcome?;
        let share = self.held.take(records.len()).await;
        Ok(Decompressed::Shared(Bytes::from_owner(Held(records, share))))
    }

    /// Runs `work`, which compresses `records` with `codec`. Large records go to a blocking thread,
    /// so that no other task is held up.
    pub async fn compress<T: Send + 'static>(
        &self,
        codec: Compression,
        records: &Decompressed<'_>,
        work: impl FnOnce(&[u8]) -> T + Send + 'static,
    ) -> Result<T, BatchError> {
        if records.len() > INLINE_BYTES {
            let records = records.to_shared();
            let compressing = offload(&self.compressing, codec, move || work(&records));
            return Box::pin(compressing).await.map(|(output, _permit)| output);
        }
        if codec != Compression::None {
            // Records that were compressed already had a chance to yield, in `decompress`, before
            // they took memory.
            if matches!(records, Decompressed::Plain { .. }) {
                yield_if_due().await;
            }
            count_work(records.len());
        }
        Ok(work(records))
    }
}

fn count_work(bytes: usize) {
    WORKED_BYTES.set(WORKED_BYTES.get().saturating_add(bytes + SETUP_BYTES));
}

async fn yield_if_due() {
    if WORKED_BYTES.get() >= INLINE_BYTES {
        WORKED_BYTES.set(0);
        tokio::task::yield_now().await;
    }
}

/// Runs `job` on a blocking thread. The job holds its permit, because it keeps running if the
/// caller is cancelled.
async fn offload<T: Send + 'static>(
    permits: &Budget,
    codec: Compression,
    job: impl FnOnce() -> T + Send + 'static,
) -> Result<(T, Share), BatchError> {
    let permit = permits.take(1).await;
    let stopped = |_| BatchError::BadCompression { codec, reason: "the broker is stopping".into() };
    tokio::task::spawn_blocking(move || (job(), permit)).await.map_err(stopped)
}

impl Decompressed<'_> {
    fn to_shared(&self) -> Bytes {
        match self {
            Self::Plain { records, source } => source.slice_ref(records),
            Self::Small(records) => Bytes::copy_from_slice(records),
            Self::Shared(records) => records.clone(),
        }
    }
}

impl Deref for Decompressed<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Plain { records, .. } => records,
            Self::Small(records) => records,
            Self::Shared(records) => records,
        }
    }
}

impl Drop for Decompressed<'_> {
    fn drop(&mut self) {
        if let Self::Small(bytes) = self {
            SPARE.set(std::mem::take(bytes));
        }
    }
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_run_of_small_batches_yields_whether_or_not_they_are_intact() {
        let mut intact = Vec::new();
        Compression::Zstd.compress(&vec![0; INLINE_BYTES / 2], &mut intact);
        let damaged = intact[..intact.len() - 1].to_vec();
        let pool = CompressionPool::new(64 << 20);
        for payload in [intact, damaged].map(Bytes::from) {
            let run = async {
                for _ in 0..3 {
                    let _ = pool.decompress(Compression::Zstd, &payload, &payload).await;
                }
            };
            WORKED_BYTES.set(0);
            assert!(run.now_or_never().is_none());
        }
    }

    #[tokio::test]
    async fn only_large_records_are_compressed_on_another_thread() {
        let pool = CompressionPool::new(64 << 20);
        for (size_bytes, is_inline) in [(INLINE_BYTES, true), (INLINE_BYTES + 1, false)] {
            let records = Decompressed::Shared(vec![0; size_bytes].into());
            let worker = pool.compress(Compression::Gzip, &records, |_| thread::current().id());
            assert_eq!(worker.await.unwrap() == thread::current().id(), is_inline);
        }
    }

    #[tokio::test]
    async fn a_cancelled_job_keeps_its_permit_until_it_ends() {
        let (permits, (finish, finished)) = (Budget::new(1), mpsc::channel::<()>());
        let job = offload(&permits, Compression::Gzip, move || finished.recv());
        assert!(job.now_or_never().is_none());
        assert!(permits.take(1).now_or_never().is_none());
        drop(finish);
        drop(permits.take(1).await);
    }
}
