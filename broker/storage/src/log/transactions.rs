//! The last stable offset, and the index of aborted transactions.

use tidegate_protocol::{Offset, ProducerId};

use super::{Generation, Log};
use crate::stored::stored_struct;

/// A producer's records from `first_offset` up to its abort marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AbortedTransaction {
    pub producer_id: ProducerId,
    pub first_offset: Offset,
    pub marker_offset: Offset,
    /// No transaction with a later marker starts below this, which lets a search stop early.
    pub(super) stable_offset: Offset,
}

stored_struct!(AbortedTransaction { producer_id, first_offset, marker_offset, stable_offset });

/// Changes when compaction or a repair makes a log forget aborted transactions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AbortsVersion {
    generation: Generation,
    removals: u64,
}

impl Log {
    pub fn aborts_version(&self) -> AbortsVersion {
        AbortsVersion { generation: self.context.generation(), removals: self.abort_removals }
    }

    /// [`Log::aborted_transactions`] for batches that were located at `version`. Returns `None` if
    /// the log may have forgotten some since then, because a consumer would take their records for
    /// committed ones.
    pub fn aborted_as_of(
        &self,
        version: AbortsVersion,
        from: Offset,
        until: Offset,
    ) -> Option<Vec<AbortedTransaction>> {
        (version == self.aborts_version() && from >= self.contents.first_base())
            .then(|| self.aborted_transactions(from, until))
    }

    /// The first offset of the oldest transaction that is open, or whose marker is not below
    /// `high_watermark`. This takes `&mut self` because it forgets transactions that have become
    /// stable.
    pub fn first_unstable_offset(&mut self, high_watermark: Offset) -> Option<Offset> {
        let producers = &mut self.contents.producers;
        while producers.ended.pop_front_if(|ended| ended.marker_offset < high_watermark).is_some() {
        }
        let ended = producers.ended.iter().map(|ended| ended.first_offset);
        let first = ended.chain(producers.open.keys().next().copied()).min()?;
        Some(first.max(self.contents.start_offset))
    }

    /// The exclusive bound of what `read_committed` consumers may see.
    pub fn last_stable_offset(&mut self, high_watermark: Offset) -> Offset {
        let first_unstable = self.first_unstable_offset(high_watermark);
        let stable = first_unstable.map_or(high_watermark, |first| first.min(high_watermark));
        assert!(
            stable <= high_watermark,
            "the last stable offset must not pass the high watermark"
        );
        stable
    }

    /// The aborted transactions that overlap `from..until`, sorted by first offset.
    pub fn aborted_transactions(&self, from: Offset, until: Offset) -> Vec<AbortedTransaction> {
        let aborted = &self.contents.aborted;
        let mut found = Vec::new();
        for transaction in
            &aborted[aborted.partition_point(|transaction| transaction.marker_offset < from)..]
        {
            if transaction.first_offset < until {
                found.push(*transaction);
            }
            if transaction.stable_offset >= until {
                break;
            }
        }
        found.sort_unstable_by_key(|transaction| transaction.first_offset);
        found
    }
}
