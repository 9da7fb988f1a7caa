//! Decompresses batches: small ones in place, large ones a few at a time off the async workers.

use std::cell::Cell;
use std::ops::Deref;

use bytes::Bytes;
use tidegate_budget::{Budget, Share};
use tidegate_protocol::records::{BatchError, Compression};

/// A worker gets through this much in about a millisecond.
const INLINE_BYTES: usize = 1 << 20;
const CONCURRENT_LARGE: usize = 2;

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

pub(crate) struct Inflater {
    limit_bytes: usize,
    large: Budget,
    /// The bytes of large batches that are in use, which a plugin may prolong.
    held: Budget,
}

/// A batch's records, decompressed.
pub(crate) enum Inflated<'a> {
    Plain(&'a [u8]),
    Small(Vec<u8>),
    /// The share bounds the memory that compression bombs can take.
    Large(Vec<u8>, #[expect(dead_code)] Share),
}

impl Inflater {
    pub fn new(limit_bytes: usize) -> Self {
        let held = Budget::new(limit_bytes * CONCURRENT_LARGE);
        Self { limit_bytes, large: Budget::new(CONCURRENT_LARGE), held }
    }

    /// `payload` is a part of `source`.
    pub async fn inflate<'a>(
        &self,
        codec: Compression,
        source: &Bytes,
        payload: &'a [u8],
    ) -> Result<Inflated<'a>, BatchError> {
        if codec == Compression::None {
            return Ok(Inflated::Plain(payload));
        }
        let mut out = SPARE.take();
        out.clear();
        match codec.decompress(payload, &mut out, INLINE_BYTES.min(self.limit_bytes)) {
            Err(BatchError::TooLarge { .. }) if self.limit_bytes > INLINE_BYTES => SPARE.set(out),
            outcome => return outcome.map(|()| Inflated::Small(out)),
        }
        let _turn = self.large.take(1).await;
        let (payload, limit_bytes) = (source.slice_ref(payload), self.limit_bytes);
        let inflating = tokio::task::spawn_blocking(move || {
            let mut out = Vec::new();
            codec.decompress(&payload, &mut out, limit_bytes).map(|()| out)
        });
        let stopped =
            |_| BatchError::BadCompression { codec, reason: "the broker is stopping".into() };
        let records = inflating.await.map_err(stopped)??;
        let share = self.held.take(records.len()).await;
        Ok(Inflated::Large(records, share))
    }
}

impl Deref for Inflated<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Plain(bytes) => bytes,
            Self::Small(bytes) | Self::Large(bytes, _) => bytes,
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
