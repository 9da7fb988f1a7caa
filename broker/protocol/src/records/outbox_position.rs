//! Where a routed batch came from, kept in its producer fields.

use super::BatchHeader;
use crate::{LeaderEpoch, Offset, ProducerEpoch, ProducerId};

/// Real producer ids count up from 0, and produce refuses any that has this bit.
const MARK_BIT: i64 = 1 << 62;
const LOW_31_BITS: i64 = i32::MAX as i64;

/// The place in a source partition's outbox up to which a destination has its records.
///
/// It rides in the delivered batch, so it is replicated, recovered and truncated with the records.
/// Marks of one source are ordered by leader epoch, then outbox offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OutboxPosition {
    /// The partition that the producer addressed.
    pub source: i32,
    pub leader_epoch: LeaderEpoch,
    pub offset: Offset,
}

impl OutboxPosition {
    /// The producer epoch and the base sequence have 46 bits between them.
    pub const MAX_OFFSET: Offset = Offset((1 << 46) - 1);

    /// Puts the mark in `header`, which must be sealed afterwards.
    pub fn stamp(&self, header: &mut BatchHeader) {
        assert!(
            self.source >= 0
                && self.leader_epoch.is_set()
                && (Offset::ZERO..=Self::MAX_OFFSET).contains(&self.offset),
            "{self:?} does not fit a batch header"
        );
        header.producer_id =
            ProducerId(MARK_BIT | i64::from(self.source) << 31 | i64::from(self.leader_epoch.0));
        header.producer_epoch = ProducerEpoch((self.offset.0 >> 31) as i16);
        header.base_sequence = (self.offset.0 & LOW_31_BITS) as i32;
    }

    /// The mark in `header`, if it has one.
    #[inline]
    pub fn of(header: &BatchHeader) -> Option<Self> {
        let id = header.producer_id.0;
        (id >= MARK_BIT).then(|| Self {
            source: (id >> 31 & LOW_31_BITS) as i32,
            leader_epoch: LeaderEpoch((id & LOW_31_BITS) as i32),
            offset: Offset(
                i64::from(header.producer_epoch.0) << 31 | i64::from(header.base_sequence),
            ),
        })
    }
}
