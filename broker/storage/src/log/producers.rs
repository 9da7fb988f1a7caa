//! What the log remembers of each producer, and of each source of routed records.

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
    /// The base offset of its last batch or marker.
    pub last_offset: Offset,
    pub last_timestamp: Timestamp,
    /// From its last marker, or -1.
    pub coordinator_epoch: i32,
    /// Set while it has an open transaction.
    pub transaction_first_offset: Option<Offset>,
    /// By the broker's clock, since a producer's own timestamps can be anything. Unset after replay.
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
}

impl Stored for SmallVec<[StoredBatch; REMEMBERED_BATCHES]> {
    fn put(&self, out: &mut Vec<u8>) {
        put_list(out, self.iter(), Stored::put);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        take_list(input)
    }
}

stored_struct! {
    StoredBatch { first_sequence, last_sequence, first_offset, last_offset, timestamp }
    ProducerEntry { epoch, batches, last_offset, last_timestamp, coordinator_epoch, transaction_first_offset, last_seen }
    OutboxPosition { source, leader_epoch, offset }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Producers {
    pub entries: BTreeMap<ProducerId, ProducerEntry>,
    /// By source: the highest mark, and the offset of the batch that has it.
    pub marks: BTreeMap<i32, (OutboxPosition, Offset)>,
    /// Open transactions by first offset.
    pub open: BTreeMap<Offset, ProducerId>,
    /// The first offset and the marker of transactions whose marker may not be committed yet.
    pub ended: VecDeque<(Offset, Offset)>,
}

impl Producers {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.marks.is_empty()
    }

    /// Takes in a stored batch, and returns the transaction that it aborts, if any.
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
        if let Some(mark) = OutboxPosition::of(header) {
            let highest = self.marks.entry(mark.source).or_insert((mark, offset));
            *highest = (*highest).max((mark, offset));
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
            // What a coordinator writes for a producer has no sequence.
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
        self.ended.push_back((first_offset, offset));
        (marker.outcome == TransactionOutcome::Abort).then(|| AbortedTransaction {
            producer_id: header.producer_id,
            first_offset,
            marker_offset: offset,
            stable_offset: self.open.keys().next().copied().unwrap_or(offset + 1),
        })
    }

    /// Forgets idle producers that have no open transaction. Says whether anything changed.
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
        put_list(out, self.marks.values(), Stored::put);
        put_list(out, self.ended.iter(), Stored::put);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        let entries: BTreeMap<ProducerId, ProducerEntry> = take_list(input)?;
        let marks: Vec<(OutboxPosition, Offset)> = take_list(input)?;
        Some(Self {
            open: entries
                .iter()
                .filter_map(|(&id, entry)| Some((entry.transaction_first_offset?, id)))
                .collect(),
            entries,
            marks: marks.into_iter().map(|mark| (mark.0.source, mark)).collect(),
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

    /// The highest mark that routing delivered from `source`, and the base offset of its batch.
    pub fn delivered_position(&self, source: i32) -> Option<(OutboxPosition, Offset)> {
        self.contents.producers.marks.get(&source).copied()
    }
}
