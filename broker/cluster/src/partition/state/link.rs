//! An outbox entry that belongs to one batch in the main log, such as that batch's dead letters.
//!
//! The two are written without a wait between them, yet they survive or vanish together:
//! - The entry is appended first, on the leader and on each follower.
//! - The batch is committed only after its entry is.
//! - A crash may keep the batch and lose the entry. The batch was then never committed, and it is
//!   truncated before the replica takes a role.
//! - A crash may keep the entry and lose the batch. The entry is then never delivered.
//! - The batch is deleted only after its entry is delivered, because it tells whether to do that.

use bytes::Buf;
use tidegate_protocol::records::{Batch, BatchHeader, OutboxPosition};
use tidegate_protocol::{LeaderEpoch, Offset, ProducerId};
use tidegate_storage::Log;

/// An entry's header names its batch as if it had been delivered from this source. So the outbox's
/// producer table knows the last linked batch, even after the entry has been trimmed.
const LINK_SOURCE: i32 = i32::MAX;

/// The batch in the main log that an entry belongs to.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub leader_epoch: LeaderEpoch,
    pub base_offset: Offset,
    /// Set if the batch is part of this producer's transaction.
    pub transaction: ProducerId,
}

/// What becomes of a linked entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Deliver,
    /// Its batch was lost or aborted.
    Discard,
    Undecided,
    /// Only remote storage still has its batch, and knows.
    Remote,
}

impl Link {
    /// The header and the payload with which `entry` is stored.
    pub fn wrap(self, entry: &[u8]) -> (BatchHeader, Vec<u8>) {
        let payload = [&self.transaction.0.to_be_bytes(), entry].concat();
        let mut header =
            BatchHeader { record_count: 1, last_offset_delta: 0, ..BatchHeader::default() };
        let Self { leader_epoch, base_offset: offset, .. } = self;
        OutboxPosition { source: LINK_SOURCE, leader_epoch, offset }.stamp(&mut header);
        (header.sized_for(&payload), payload)
    }

    /// A stored entry's link if it has one, and the entry itself.
    pub fn unwrap<'a>(stored: &Batch<'a>) -> (Option<Self>, &'a [u8]) {
        let mut entry = stored.payload();
        let position = OutboxPosition::of(&stored.header).filter(|it| it.source == LINK_SOURCE);
        let link = position.and_then(|OutboxPosition { leader_epoch, offset, .. }| {
            let transaction = ProducerId(entry.try_get_i64().ok()?);
            Some(Self { leader_epoch, base_offset: offset, transaction })
        });
        (link, entry)
    }
}

/// The newest linked entry that an outbox has had.
#[derive(Clone, Copy)]
pub struct LastLink {
    /// The leader epoch and the base offset of its batch.
    pub batch: (LeaderEpoch, Offset),
    /// The outbox's offset after the entry.
    pub entry_end: Offset,
}

impl LastLink {
    #[inline]
    pub fn of(outbox: &Log) -> Option<Self> {
        let (position, entry_offset) = outbox.delivered_position(LINK_SOURCE)?;
        Some(Self { batch: (position.leader_epoch, position.offset), entry_end: entry_offset + 1 })
    }
}

/// Follows how much of the main log no undelivered entry belongs to. It never reads the outbox, so it
/// lags by one call.
#[derive(Default)]
pub struct SettledLinks {
    end: Offset,
    /// The end of the outbox's last linked entry and the main log's high watermark, at an earlier call.
    awaited: Option<(Offset, Offset)>,
}

impl SettledLinks {
    /// `delivered` and `entry_end` are offsets of the outbox. Returns one of the main log.
    pub fn update(&mut self, delivered: Offset, entry_end: Offset, committed: Offset) -> Offset {
        if delivered >= entry_end {
            *self = Self { end: committed, awaited: None };
            return Offset::MAX;
        }
        if let Some((_, end)) = self.awaited.take_if(|(entry_end, _)| delivered >= *entry_end) {
            self.end = end;
        }
        self.awaited.get_or_insert((entry_end, committed));
        self.end
    }
}

#[test]
fn a_log_that_always_has_undelivered_entries_still_settles() {
    let mut links = SettledLinks::default();
    let mut update = |delivered, entry_end, committed| {
        links.update(Offset(delivered), Offset(entry_end), Offset(committed)).0
    };
    assert_eq!(update(0, 0, 0), i64::MAX);
    assert_eq!([update(0, 2, 20), update(1, 3, 30), update(2, 4, 40)], [0, 0, 20]);
    assert_eq!([update(3, 5, 50), update(4, 6, 60), update(6, 6, 70)], [20, 40, i64::MAX]);
    assert_eq!(update(6, 7, 80), 70);
}
