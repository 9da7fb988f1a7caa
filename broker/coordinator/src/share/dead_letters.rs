//! Takes failed records to the dead-letter topic exactly once, and back again in a replay.
//!
//! The leader marks a batch of them, stores that with the batch's position, writes the batch, and
//! then forgets the records. A leader that finds a marked batch writes it again at the same
//! position, and the dead-letter topic ignores a position that it has seen.

use std::sync::Arc;

use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, Offset};

use super::progress::Replayed;
use super::{LetterBatch, SharePartition, Span, Status};

/// A replay stops while a partition has this many unfinished records.
pub const MAX_REPLAYED_RECORDS: i64 = 20_000;
/// How many partitions of dead-letter topics a share partition remembers replays from.
const MAX_REPLAY_SOURCES: usize = 64;

/// A record's place in its partition. The epoch comes first, because a log that loses its end uses
/// those offsets again.
pub type Place = (LeaderEpoch, Offset);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Rejected,
    OutOfDeliveries,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadRecord {
    pub offset: Offset,
    pub cause: Cause,
    pub deliveries: i16,
    /// The consumer that had it last.
    pub principal: Arc<str>,
}

impl SharePartition {
    pub fn has_dead_records(&self) -> bool {
        self.spans.dead() > 0
    }

    /// The batch that may or may not have been written.
    pub fn letter_batch(&self) -> Option<&LetterBatch> {
        self.letter_batch.as_ref()
    }

    /// The records of the marked batch. If there is none, those that wait for one.
    pub fn dead_records(&self) -> impl Iterator<Item = DeadRecord> {
        let dead = self.spans.iter().filter_map(|(range, span)| match &span.status {
            Status::Dead { cause, principal, is_sent }
                if *is_sent == self.letter_batch.is_some() =>
            {
                Some((range, *cause, span.deliveries, principal))
            }
            _ => None,
        });
        dead.flat_map(|(range, cause, deliveries, principal)| {
            (range.start.0..range.end.0).map(Offset).map(move |offset| DeadRecord {
                offset,
                cause,
                deliveries,
                principal: principal.clone(),
            })
        })
    }

    pub fn mark_letter_batch(&mut self, batch: LetterBatch, records: &[DeadRecord]) {
        assert!(self.letter_batch.replace(batch).is_none(), "one batch is sent at a time");
        for record in records {
            self.spans.change(record.offset..record.offset + 1, |mut span| {
                if let Status::Dead { is_sent, .. } = &mut span.status {
                    *is_sent = true;
                }
                Some(span)
            });
        }
    }

    /// The marked batch is committed in the dead-letter topic.
    pub fn finish_letter_batch(&mut self) {
        self.letter_batch = None;
        let keep = |span: &Span| !matches!(span.status, Status::Dead { is_sent: true, .. });
        self.spans.change(Offset::ZERO..Offset::MAX, |span| Some(span).filter(keep));
    }

    /// The marked batch's topic has been deleted, so its records wait for another batch.
    pub fn unmark_letter_batch(&mut self) {
        self.letter_batch = None;
        self.spans.change(Offset::ZERO..Offset::MAX, |mut span| {
            if let Status::Dead { is_sent, .. } = &mut span.status {
                *is_sent = false;
            }
            Some(span)
        });
    }

    /// The group has no dead-letter topic any more.
    pub fn archive_dead_records(&mut self) {
        self.unmark_letter_batch();
        let keep = |span: &Span| !matches!(span.status, Status::Dead { .. });
        self.spans.change(Offset::ZERO..Offset::MAX, |span| Some(span).filter(keep));
    }

    /// The last dead letter that was replayed from the partition with this source id.
    pub fn last_replayed(&self, source: i32) -> Place {
        Replayed::last_from(&self.replayed, source)
    }

    /// Makes the record at `original` available again with no deliveries, for the dead letter at
    /// `letter` in the partition with id `source`. Letters must come in order.
    pub fn replay(&mut self, source: i32, letter: Place, original: Offset) -> Result<(), ApiError> {
        if self.spans.total() >= MAX_REPLAYED_RECORDS {
            return Err(ErrorCode::THROTTLING_QUOTA_EXCEEDED.because(format!(
                "{MAX_REPLAYED_RECORDS} records of the partition wait for the group; let it catch up"
            )));
        }
        let range = original..original + 1;
        let current = self.spans.within(range.clone()).next().map(|(_, span)| span.status.clone());
        match current {
            Some(Status::Dead { .. }) => {
                return Err(ErrorCode::OFFSET_NOT_AVAILABLE
                    .because(format!("offset {original} is still becoming a dead letter")));
            }
            None if original.is_set() && original < self.next_offset => {
                self.spans.insert(range, Span { deliveries: 0, status: Status::Available })
            }
            // The group's offset was reset, so it gets the record anyway.
            _ => {}
        }
        self.replayed.retain(|replayed| replayed.source != source);
        self.replayed.insert(0, Replayed { source, leader_epoch: letter.0, offset: letter.1 });
        self.replayed.truncate(MAX_REPLAY_SOURCES);
        Ok(())
    }
}
