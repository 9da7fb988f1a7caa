//! Which leader epoch starts at which offset.

use std::ops::Range;
use std::sync::Arc;

use tidegate_protocol::records::crc32c;
use tidegate_protocol::{LeaderEpoch, Offset};

use super::Log;
use crate::stored::{Stored, stored_struct};

/// How many epochs a recovery point covers.
const LATEST_EPOCHS: usize = 16;

/// Epochs and their first offsets, both rising. A clone is cheap.
#[derive(Clone, Debug, Default)]
pub(super) struct Epochs {
    starts: Arc<Vec<(LeaderEpoch, Offset)>>,
}

stored_struct!(Epochs { starts });

impl Epochs {
    #[inline]
    pub fn assign(&mut self, epoch: LeaderEpoch, start: Offset) {
        if !epoch.is_set()
            || self.starts.last().is_some_and(|last| last.0 == epoch && last.1 <= start)
        {
            return;
        }
        // An epoch in which nothing was written gives way.
        let starts = Arc::make_mut(&mut self.starts);
        while starts.pop_if(|last| last.0 > epoch || last.1 >= start).is_some() {}
        if starts.last().is_none_or(|last| last.0 < epoch) {
            starts.push((epoch, start));
        }
    }

    /// The epochs of these offsets, each with the first of them that it has.
    fn within(&self, offsets: Range<Offset>) -> impl Iterator<Item = (LeaderEpoch, Offset)> {
        let first = self.starts.partition_point(|entry| entry.1 <= offsets.start).saturating_sub(1);
        let starts = self.starts[first..].iter().map(move |it| (it.0, it.1.max(offsets.start)));
        starts.take_while(move |entry| entry.1 < offsets.end)
    }

    pub fn crc(&self, offsets: Range<Offset>) -> u32 {
        let mut bytes = Vec::new();
        self.within(offsets).for_each(|entry| entry.put(&mut bytes));
        crc32c(&bytes)
    }

    /// Where the last few epochs before `end` start.
    pub fn start_of_latest(&self, end: Offset) -> Offset {
        let count = self.starts.partition_point(|entry| entry.1 < end);
        self.starts.get(count.saturating_sub(LATEST_EPOCHS)).map_or(end, |entry| entry.1.min(end))
    }

    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.starts[..self.starts.partition_point(|entry| entry.1 <= offset)]
            .last()
            .map(|entry| entry.0)
    }

    pub fn truncate(&mut self, end: Offset) {
        if self.starts.last().is_some_and(|last| last.1 >= end) {
            Arc::make_mut(&mut self.starts).retain(|entry| entry.1 < end);
        }
    }

    /// Keeps the epoch of the record before `start`, which is all that an emptied log has to show.
    pub fn forget_before(&mut self, start: Offset) {
        let earlier = self.starts.partition_point(|entry| entry.1 < start);
        Arc::make_mut(&mut self.starts).drain(..earlier.saturating_sub(1));
    }
}

impl Log {
    /// Starts `epoch` at the end of the log, as a new leader does before it writes anything.
    pub fn assign_epoch(&mut self, epoch: LeaderEpoch) {
        self.contents.epochs.assign(epoch, self.contents.end_offset);
    }

    /// The epoch of the last batch, which is what a follower reports when it fetches.
    pub fn last_batch_epoch(&self) -> Option<LeaderEpoch> {
        self.contents.epochs.at(self.contents.end_offset + -1)
    }

    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.contents.epochs.at(offset)
    }

    /// The epochs of the batches from `offset` on, each with the first such offset that it has.
    pub fn epochs_from(&self, offset: Offset) -> Vec<(LeaderEpoch, Offset)> {
        self.contents.epochs.within(offset..self.contents.end_offset).collect()
    }

    /// The newest epoch that is not above `epoch`, and the offset at which it ends (KIP-101,
    /// KIP-279). An epoch older than all that are known ends where they start. One newer than all
    /// has no answer. The end may be below the start offset, as a follower's reads may.
    pub fn end_offset_for_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let starts = &self.contents.epochs.starts;
        let (earlier, later) = starts.split_at(starts.partition_point(|entry| entry.0 <= epoch));
        let found = earlier.last().map(|entry| entry.0);
        match later.first() {
            _ if !epoch.is_set() => None,
            Some(next) => Some((found.unwrap_or(epoch), next.1)),
            None => (found == Some(epoch)).then_some((epoch, self.contents.end_offset)),
        }
    }
}
