//! The producer table: what the log remembers of each producer, and of each outbox that delivers to
//! it.

use std::collections::{BTreeMap, VecDeque};

use smallvec::SmallVec;
use tidegate_protocol::records::{BatchHeader, Marker, OutboxPosition, TransactionOutcome};
use tidegate_protocol::{Offset, ProducerEpoch, ProducerId, Timestamp};

use super::Log;
use super::transactions::AbortedTransaction;
use crate::stored::{Stored, put_list, stored_struct, take_list};

/// Clients keep at most this many batches in flight per partition.
const REMEMBERED_BATCHES: usize = 5;

/// One of a producer's latest batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoredBatch {
    pub first_sequence: i32,
    pub last_sequence: i32,
    pub first_offset: Offset,
    pub last_offset: Offset,
    /// The batch's max timestamp.
    pub timestamp: Timestamp,
}

/// A producer's state in one log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProducerEntry {
    pub epoch: ProducerEpoch,
    /// The last five batches of this epoch, oldest first. It is empty after a marker raised the epoch.
    pub batches: SmallVec<[StoredBatch; REMEMBERED_BATCHES]>,
    /// The base offset of the producer's last batch or marker.
    pub last_offset: Offset,
    pub last_timestamp: Timestamp,
    /// The coordinator epoch of the producer's last marker, or -1.
    pub coordinator_epoch: i32,
    /// Set while the producer has an open transaction.
    pub transaction_first_offset: Option<Offset>,
    /// When the producer last wrote, by the broker's clock, because a producer's own timestamps can
    /// be anything. Unset after a replay.
    last_seen: Timestamp,
}

impl ProducerEntry {
    /// The stored batch of which `header` is a retry.
    pub fn duplicate_of(&self, header: &BatchHeader) -> Option<&StoredBatch> {
        let sequences = (header.base_sequence, header.last_sequence());
        let found = self
            .batches
            .iter()
            .find(|batch| (batch.first_sequence, batch.last_sequence) == sequences);
        found.filter(|_| header.producer_epoch == self.epoch)
    }

    pub fn last_sequence(&self) -> Option<i32> {
        self.batches.last().map(|batch| batch.last_sequence)
    }

    /// Whether the entry has at most five batches, in order, and none starts after `end_offset`.
    pub(super) fn is_valid_at(&self, end_offset: Offset) -> bool {
        let offsets = self.batches.iter().map(|batch| batch.first_offset);
        self.batches.len() <= REMEMBERED_BATCHES && offsets.chain([end_offset]).is_sorted()
    }
}

impl Stored for SmallVec<[StoredBatch; REMEMBERED_BATCHES]> {
    fn put(&self, out: &mut Vec<u8>) {
        put_list(out, self.iter(), Stored::put);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        take_list(input)
    }
}

/// A batch that an outbox delivered to this log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Delivery {
    pub position: OutboxPosition,
    /// The batch's base offset in this log.
    pub batch_offset: Offset,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct EndedTransaction {
    pub first_offset: Offset,
    pub marker_offset: Offset,
}

stored_struct! {
    StoredBatch { first_sequence, last_sequence, first_offset, last_offset, timestamp }
    ProducerEntry { epoch, batches, last_offset, last_timestamp, coordinator_epoch, transaction_first_offset, last_seen }
    OutboxPosition { source, leader_epoch, offset }
    Delivery { position, batch_offset }
    EndedTransaction { first_offset, marker_offset }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Producers {
    pub entries: BTreeMap<ProducerId, ProducerEntry>,
    /// The furthest delivery from each outbox source.
    pub deliveries: BTreeMap<i32, Delivery>,
    /// Open transactions by first offset.
    pub open: BTreeMap<Offset, ProducerId>,
    /// The ended transactions whose markers may not be committed yet, oldest marker first.
    pub ended: VecDeque<EndedTransaction>,
}

impl Producers {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.deliveries.is_empty()
    }

    /// Updates the table for a stored batch. Returns the transaction that the batch aborts, if any.
    #[inline]
    pub fn observe(
        &mut self,
        header: &BatchHeader,
        marker: Option<Marker>,
        now: Timestamp,
    ) -> Option<AbortedTransaction> {
        if !header.producer_id.is_set() {
            return None;
        }
        let offset = header.base_offset;
        if let Some(position) = OutboxPosition::of(header) {
            let delivery = Delivery { position, batch_offset: offset };
            let furthest = self.deliveries.entry(position.source).or_insert(delivery);
            *furthest = delivery.max(*furthest);
            return None;
        }
        let entry = self.entries.entry(header.producer_id).or_insert_with(|| ProducerEntry {
            epoch: header.producer_epoch,
            batches: SmallVec::new(),
            last_offset: offset,
            last_timestamp: Timestamp::NONE,
            coordinator_epoch: -1,
            transaction_first_offset: None,
            last_seen: now,
        });
        if header.producer_epoch > entry.epoch {
            entry.epoch = header.producer_epoch;
            entry.batches.clear();
        }
        (entry.last_offset, entry.last_timestamp, entry.last_seen) =
            (offset, header.max_timestamp, now);

        if !header.is_control() {
            // A batch that a coordinator writes on a producer's behalf has no sequence number.
            if header.base_sequence >= 0 && header.producer_epoch == entry.epoch {
                if entry.batches.len() == REMEMBERED_BATCHES {
                    entry.batches.remove(0);
                }
                entry.batches.push(StoredBatch {
                    first_sequence: header.base_sequence,
                    last_sequence: header.last_sequence(),
                    first_offset: offset,
                    last_offset: header.last_offset(),
                    timestamp: header.max_timestamp,
                });
                assert!(
                    entry.batches.len() <= REMEMBERED_BATCHES,
                    "a producer must keep at most five batches"
                );
            }
            if header.is_transactional() && entry.transaction_first_offset.is_none() {
                entry.transaction_first_offset = Some(offset);
                self.open.insert(offset, header.producer_id);
            }
            return None;
        }

        let marker = marker?;
        entry.coordinator_epoch = marker.coordinator_epoch;
        let first_offset = entry.transaction_first_offset.take()?;
        self.open.remove(&first_offset);
        self.ended.push_back(EndedTransaction { first_offset, marker_offset: offset });
        (marker.outcome == TransactionOutcome::Abort).then(|| AbortedTransaction {
            producer_id: header.producer_id,
            first_offset,
            marker_offset: offset,
            stable_offset: self.open.keys().next().copied().unwrap_or(offset + 1),
        })
    }

    /// Forgets idle producers that have no open transaction. Returns whether the table changed.
    pub fn expire(&mut self, now: Timestamp, expiration_ms: i64) -> bool {
        let count = self.entries.len();
        let mut dated = false;
        self.entries.retain(|_, entry| {
            if !entry.last_seen.is_set() {
                (entry.last_seen, dated) = (now, true);
            }
            entry.transaction_first_offset.is_some()
                || now.ms_since(entry.last_seen) < expiration_ms
        });
        dated || self.entries.len() < count
    }
}

impl Stored for Producers {
    fn put(&self, out: &mut Vec<u8>) {
        put_list(out, self.entries.iter(), |(id, entry), out| {
            id.put(out);
            entry.put(out);
        });
        put_list(out, self.deliveries.values(), Stored::put);
        put_list(out, self.ended.iter(), Stored::put);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        let entries: BTreeMap<ProducerId, ProducerEntry> = take_list(input)?;
        let deliveries: Vec<Delivery> = take_list(input)?;
        Some(Self {
            open: entries
                .iter()
                .filter_map(|(&id, entry)| Some((entry.transaction_first_offset?, id)))
                .collect(),
            entries,
            deliveries: deliveries.into_iter().map(|it| (it.position.source, it)).collect(),
            ended: take_list(input)?,
        })
    }
}

impl Log {
    pub fn producer(&self, id: ProducerId) -> Option<&ProducerEntry> {
        self.contents.producers.entries.get(&id)
    }

    pub fn producers(&self) -> impl ExactSizeIterator<Item = (ProducerId, &ProducerEntry)> {
        self.contents.producers.entries.iter().map(|(&id, entry)| (id, entry))
    }

    /// The furthest outbox position that `source` has delivered, and the base offset of the batch
    /// that carried it.
    pub fn delivered_position(&self, source: i32) -> Option<(OutboxPosition, Offset)> {
        self.contents.producers.deliveries.get(&source).map(|it| (it.position, it.batch_offset))
    }
}
