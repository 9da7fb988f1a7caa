//! Which leader epoch starts at which offset.

use std::ops::Range;
use std::sync::Arc;

use tidegate_protocol::records::crc32c;
use tidegate_protocol::{LeaderEpoch, Offset};

use super::Log;
use crate::stored::{Stored, stored_struct};

/// How many of the latest epochs the CRC in a recovery point covers.
const LATEST_EPOCHS: usize = 16;

/// The leader epochs and their first offsets, both in ascending order. Cloning is cheap.
#[derive(Clone, Debug, Default)]
pub(super) struct Epochs {
    starts: Arc<Vec<EpochStart>>,
}

#[derive(Clone, Copy, Debug)]
struct EpochStart {
    epoch: LeaderEpoch,
    offset: Offset,
}

stored_struct! {
    Epochs { starts }
    EpochStart { epoch, offset }
}

impl Epochs {
    #[inline]
    pub fn assign(&mut self, epoch: LeaderEpoch, start: Offset) {
        if !epoch.is_set()
            || self.starts.last().is_some_and(|last| last.epoch == epoch && last.offset <= start)
        {
            return;
        }
        // Drop the epochs that this one supersedes: any higher epoch, and any that has no batch
        // before `start`.
        let starts = Arc::make_mut(&mut self.starts);
        while starts.pop_if(|last| last.epoch > epoch || last.offset >= start).is_some() {}
        if starts.last().is_none_or(|last| last.epoch < epoch) {
            starts.push(EpochStart { epoch, offset: start });
        }
        debug_assert!(
            starts.is_sorted_by(|a, b| a.epoch < b.epoch && a.offset < b.offset),
            "leader epochs and their offsets must ascend"
        );
    }

    /// The epochs that overlap `offsets`, each with its first offset in that range.
    fn within(&self, offsets: Range<Offset>) -> impl Iterator<Item = (LeaderEpoch, Offset)> {
        let first =
            self.starts.partition_point(|entry| entry.offset <= offsets.start).saturating_sub(1);
        let starts =
            self.starts[first..].iter().map(move |it| (it.epoch, it.offset.max(offsets.start)));
        starts.take_while(move |&(_, start)| start < offsets.end)
    }

    pub fn crc(&self, offsets: Range<Offset>) -> u32 {
        let mut bytes = Vec::new();
        self.within(offsets).for_each(|entry| entry.put(&mut bytes));
        crc32c(&bytes)
    }

    /// The first offset of the last [`LATEST_EPOCHS`] epochs before `end`.
    pub fn start_of_latest(&self, end: Offset) -> Offset {
        let count = self.starts.partition_point(|entry| entry.offset < end);
        self.starts
            .get(count.saturating_sub(LATEST_EPOCHS))
            .map_or(end, |entry| entry.offset.min(end))
    }

    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.starts[..self.starts.partition_point(|entry| entry.offset <= offset)]
            .last()
            .map(|entry| entry.epoch)
    }

    pub fn truncate(&mut self, end: Offset) {
        if self.starts.last().is_some_and(|last| last.offset >= end) {
            Arc::make_mut(&mut self.starts).retain(|entry| entry.offset < end);
        }
    }

    /// Forgets the epochs before `start`, except that of the record just before it. An emptied log
    /// still has to report that epoch.
    pub fn forget_before(&mut self, start: Offset) {
        let earlier = self.starts.partition_point(|entry| entry.offset < start);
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

    /// The epochs of the batches from `offset` on, each with its first offset in that range.
    pub fn epochs_from(&self, offset: Offset) -> Vec<(LeaderEpoch, Offset)> {
        self.contents.epochs.within(offset..self.contents.end_offset).collect()
    }

    /// The newest epoch that is not above `epoch`, and the offset at which it ends (KIP-101,
    /// KIP-279).
    ///
    /// An epoch older than every known one ends where the oldest starts. An epoch newer than every
    /// known one gives `None`. The end may be below the start offset, because followers read there.
    pub fn end_offset_for_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let starts = &self.contents.epochs.starts;
        let (earlier, later) =
            starts.split_at(starts.partition_point(|entry| entry.epoch <= epoch));
        let found = earlier.last().map(|entry| entry.epoch);
        match later.first() {
            _ if !epoch.is_set() => None,
            Some(next) => Some((found.unwrap_or(epoch), next.offset)),
            None => (found == Some(epoch)).then_some((epoch, self.contents.end_offset)),
        }
    }
}
