//! Decompresses and compresses batches: small ones in place, large ones a few at a time off the
//! async workers.

use std::cell::Cell;
use std::ops::Deref;

use bytes::Bytes;
use tidegate_budget::{Budget, Share};
use tidegate_protocol::records::{BatchError, Compression};

/// A worker decompresses this much in about a millisecond.
const INLINE_BYTES: usize = 1 << 20;
/// What setting up a codec counts as, however small the batch.
const SETUP_BYTES: usize = 1 << 10;
const CONCURRENT_LARGE: usize = 2;

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    /// What this worker has put through a codec since it last made a task yield for it. Counting
    /// by request would miss a connection that sends many small ones.
    static WORKED_BYTES: Cell<usize> = const { Cell::new(0) };
}

pub(crate) struct Inflater {
    limit_bytes: usize,
    inflating: Budget,
    /// Apart from `inflating`, whose holders may wait for `held`, which those who compress hold.
    deflating: Budget,
    /// The bytes of large batches that are in use, which a plugin may prolong.
    held: Budget,
}

/// A batch's records, decompressed.
pub(crate) enum Inflated<'a> {
    Plain { records: &'a [u8], source: &'a Bytes },
    Small(Vec<u8>),
    Shared(Bytes),
}

/// The share bounds the memory that compression bombs can take.
struct Held(Vec<u8>, #[expect(dead_code)] Share);

impl Inflater {
    pub fn new(limit_bytes: usize) -> Self {
        Self {
            limit_bytes,
            inflating: Budget::new(CONCURRENT_LARGE),
            deflating: Budget::new(CONCURRENT_LARGE),
            held: Budget::new(limit_bytes * CONCURRENT_LARGE),
        }
    }

    /// `payload` is a part of `source`.
    pub async fn inflate<'a>(
        &self,
        codec: Compression,
        source: &'a Bytes,
        payload: &'a [u8],
    ) -> Result<Inflated<'a>, BatchError> {
        if codec == Compression::None {
            return Ok(Inflated::Plain { records: payload, source });
        }
        yield_if_due().await;
        let mut out = SPARE.take();
        let outcome = codec.decompress(payload, &mut out, INLINE_BYTES.min(self.limit_bytes));
        // A codec that fails does not tell how far it got.
        count_work(if outcome.is_ok() { out.len() } else { INLINE_BYTES });
        match outcome {
            Err(BatchError::TooLarge { .. }) if self.limit_bytes > INLINE_BYTES => SPARE.set(out),
            outcome => return outcome.map(|()| Inflated::Small(out)),
        }
        let (payload, limit_bytes) = (source.slice_ref(payload), self.limit_bytes);
        let inflating = offload(&self.inflating, codec, move || {
            let mut out = Vec::new();
            codec.decompress(&payload, &mut out, limit_bytes).map(|()| out)
        });
        let (outcome, _turn) = inflating.await?;
        let records = outcome?;
        let share = self.held.take(records.len()).await;
        Ok(Inflated::Shared(Bytes::from_owner(Held(records, share))))
    }

    /// Runs `work`, which compresses `records` with `codec`, where it holds up no other task.
    pub async fn deflate<T: Send + 'static>(
        &self,
        codec: Compression,
        records: &Inflated<'_>,
        work: impl FnOnce(&[u8]) -> T + Send + 'static,
    ) -> Result<T, BatchError> {
        if records.len() > INLINE_BYTES {
            let records = records.to_shared();
            let deflating = offload(&self.deflating, codec, move || work(&records));
            return Box::pin(deflating).await.map(|(output, _turn)| output);
        }
        if codec != Compression::None {
            // Other records had their turn to yield before they took memory.
            if matches!(records, Inflated::Plain { .. }) {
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

/// The job keeps its turn, since it runs on if the caller is cancelled.
async fn offload<T: Send + 'static>(
    turns: &Budget,
    codec: Compression,
    job: impl FnOnce() -> T + Send + 'static,
) -> Result<(T, Share), BatchError> {
    let turn = turns.take(1).await;
    let stopped = |_| BatchError::BadCompression { codec, reason: "the broker is stopping".into() };
    tokio::task::spawn_blocking(move || (job(), turn)).await.map_err(stopped)
}

impl Inflated<'_> {
    fn to_shared(&self) -> Bytes {
        match self {
            Self::Plain { records, source } => source.slice_ref(records),
            Self::Small(records) => Bytes::copy_from_slice(records),
            Self::Shared(records) => records.clone(),
        }
    }
}

impl Deref for Inflated<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Plain { records, .. } => records,
            Self::Small(records) => records,
            Self::Shared(records) => records,
        }
    }
}

impl Drop for Inflated<'_> {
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
    async fn a_run_of_small_batches_yields_whether_or_not_they_are_sound() {
        let mut sound = Vec::new();
        Compression::Zstd.compress(&vec![0; INLINE_BYTES / 2], &mut sound);
        let damaged = sound[..sound.len() - 1].to_vec();
        let inflater = Inflater::new(64 << 20);
        for payload in [sound, damaged].map(Bytes::from) {
            let run = async {
                for _ in 0..3 {
                    let _ = inflater.inflate(Compression::Zstd, &payload, &payload).await;
                }
            };
            WORKED_BYTES.set(0);
            assert!(run.now_or_never().is_none());
        }
    }

    #[tokio::test]
    async fn only_large_records_are_compressed_on_another_thread() {
        let inflater = Inflater::new(64 << 20);
        for (size_bytes, is_inline) in [(INLINE_BYTES, true), (INLINE_BYTES + 1, false)] {
            let records = Inflated::Shared(vec![0; size_bytes].into());
            let worker = inflater.deflate(Compression::Gzip, &records, |_| thread::current().id());
            assert_eq!(worker.await.unwrap() == thread::current().id(), is_inline);
        }
    }

    #[tokio::test]
    async fn a_cancelled_job_keeps_its_turn_until_it_ends() {
        let (turns, (finish, finished)) = (Budget::new(1), mpsc::channel::<()>());
        let job = offload(&turns, Compression::Gzip, move || finished.recv());
        assert!(job.now_or_never().is_none());
        assert!(turns.take(1).now_or_never().is_none());
        drop(finish);
        drop(turns.take(1).await);
    }
}
