//! Checks the CRCs of batches from before this start when they are first read. Recovery does not
//! look at them, and some consumers do not either.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::index::Boundary;
use super::scan::LONG_READ_BYTES;
use super::segment::Segment;
use crate::{Result, StorageError};

/// At least this much is checked at a time, so that small reads share the cost of a job.
const CHECK_AHEAD_BYTES: u64 = 1 << 20;
/// Beyond this many separate ranges, the smallest is forgotten.
const MAX_RANGES: usize = 16;

#[derive(Debug, Default)]
struct Findings {
    sound: Vec<Range<u64>>,
    /// Where damage was last logged, since clients retry without end.
    reported: Option<u64>,
}

/// What is known of the part of a segment that the checkpoint vouched for.
#[derive(Clone, Debug, Default)]
pub(super) struct Verified {
    stored_bytes: u64,
    findings: Arc<Mutex<Findings>>,
}

impl Verified {
    pub fn nothing_of(stored_bytes: u64) -> Self {
        Self { stored_bytes, findings: Arc::default() }
    }

    #[inline]
    pub fn covers(&self, start: Boundary, stop: Boundary) -> bool {
        let end = stop.position.min(self.stored_bytes);
        start.position >= end
            || self
                .findings
                .lock()
                .sound
                .iter()
                .any(|sound| sound.start <= start.position && end <= sound.end)
    }

    fn add(&self, mut added: Range<u64>) {
        let sound = &mut self.findings.lock().sound;
        sound.retain(|other| {
            let is_apart = other.end < added.start || added.end < other.start;
            if !is_apart {
                added = added.start.min(other.start)..added.end.max(other.end);
            }
            is_apart
        });
        sound.sort_unstable_by_key(|range| std::cmp::Reverse(range.end - range.start));
        sound.truncate(MAX_RANGES - 1);
        sound.push(added);
    }

    pub fn report(&self, error: &StorageError) {
        if let StorageError::Damaged { position, .. } = error
            && self.findings.lock().reported.replace(*position) != Some(*position)
        {
            tracing::error!(%error, "a read found damage");
        }
    }
}

impl Segment {
    /// Returns `stop`, or the start of the first damaged batch before it. It fails if that is the first.
    pub(super) async fn verify(self, start: Boundary, stop: Boundary) -> Result<Boundary> {
        let until =
            stop.position.max(start.position + CHECK_AHEAD_BYTES).min(self.verified.stored_bytes);
        let mut scanner = self.scan(start, LONG_READ_BYTES);
        let checking = async {
            while scanner.at.position < until
                && let Some(header) = scanner.header().await?
            {
                scanner.load(&header).await?;
                scanner.skip(&header);
            }
            Ok(())
        };
        let outcome = checking.await;
        self.verified.add(start.position..scanner.at.position);
        match outcome {
            Ok(()) => Ok(stop),
            Err(_) if scanner.at.position > start.position => Ok(stop.min(scanner.at)),
            Err(error) => Err(error),
        }
    }
}
