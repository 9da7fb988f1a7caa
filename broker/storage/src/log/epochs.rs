//! Which leader epoch starts at which offset.

use tidegate_protocol::{LeaderEpoch, Offset};

use super::Log;
use super::stored::stored_struct;

/// Epochs and their first offsets, both rising.
#[derive(Clone, Debug, Default)]
pub(super) struct Epochs {
    starts: Vec<(LeaderEpoch, Offset)>,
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
        while self.starts.pop_if(|last| last.0 > epoch || last.1 >= start).is_some() {}
        if self.starts.last().is_none_or(|last| last.0 < epoch) {
            self.starts.push((epoch, start));
        }
    }

    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.starts[..self.starts.partition_point(|entry| entry.1 <= offset)]
            .last()
            .map(|entry| entry.0)
    }

    pub fn truncate(&mut self, end: Offset) {
        self.starts.retain(|entry| entry.1 < end);
    }

    /// Keeps the epoch of the record before `start`, which is all that an emptied log has to show.
    pub fn forget_before(&mut self, start: Offset) {
        let earlier = self.starts.partition_point(|entry| entry.1 < start);
        self.starts.drain(..earlier.saturating_sub(1));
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
