//! Records, in a delivered batch's producer fields, which outbox entry the batch came from.

use super::BatchHeader;
use crate::{LeaderEpoch, Offset, ProducerEpoch, ProducerId};

/// Set in the producer id of a delivered batch. Real producer ids count up from 0, and produce
/// refuses any id that has this bit.
const OUTBOX_BIT: i64 = 1 << 62;
const LOW_31_BITS: i64 = i32::MAX as i64;

/// The position in a source partition's outbox up to which a destination has received its records.
///
/// It is stored in the delivered batch's header, so it is replicated, recovered and truncated with
/// the records. The positions of one source are ordered by leader epoch, then by outbox offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OutboxPosition {
    /// Identifies the partition whose outbox delivered the batch.
    pub source: i32,
    pub leader_epoch: LeaderEpoch,
    pub offset: Offset,
}

impl OutboxPosition {
    /// The offset is stored in the producer epoch and the base sequence, which together have 46
    /// bits.
    pub const MAX_OFFSET: Offset = Offset((1 << 46) - 1);

    /// Writes the position into `header`. The caller must recompute the CRC afterwards.
    pub fn stamp(&self, header: &mut BatchHeader) {
        assert!(
            self.source >= 0
                && self.leader_epoch.is_set()
                && (Offset::ZERO..=Self::MAX_OFFSET).contains(&self.offset),
            "{self:?} does not fit a batch header"
        );
        header.producer_id =
            ProducerId(OUTBOX_BIT | i64::from(self.source) << 31 | i64::from(self.leader_epoch.0));
        header.producer_epoch = ProducerEpoch((self.offset.0 >> 31) as i16);
        header.base_sequence = (self.offset.0 & LOW_31_BITS) as i32;
    }

    /// The position in `header`, if the batch was delivered from an outbox.
    #[inline]
    pub fn of(header: &BatchHeader) -> Option<Self> {
        let id = header.producer_id.0;
        (id >= OUTBOX_BIT).then(|| Self {
            source: (id >> 31 & LOW_31_BITS) as i32,
            leader_epoch: LeaderEpoch((id & LOW_31_BITS) as i32),
            offset: Offset(
                i64::from(header.producer_epoch.0) << 31 | i64::from(header.base_sequence),
            ),
        })
    }
}
