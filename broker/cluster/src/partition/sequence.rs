//! Decides whether an idempotent producer's batch is new, a retry, or out of order.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_protocol::records::{BatchHeader, sequence_after};
use tidegate_protocol::{ApiError, ErrorCode, ProducerEpoch, ProducerId, TopicId};
use tidegate_storage::{ProducerEntry, StoredBatch};
use tokio::time::Instant;

use super::{LaneKind, Partition, State};
use crate::Cluster;

const SHARDS: usize = 32;
const REFUSALS_PER_SHARD: usize = 4096;
/// Longer than clients go on retrying by default.
const REFUSAL_MEMORY: Duration = Duration::from_secs(600);

/// A topic as a request names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopicKey {
    Name(Arc<str>),
    Id(TopicId),
}

/// First batches that were refused. A partition that knows nothing of a producer accepts any
/// sequence, so without these it would accept the second batch, and the client would take that as
/// proof of the first. They are kept per broker, because a batch can be refused before its
/// partition is here, and they are read only for a producer's first batch.
#[derive(Default)]
pub(crate) struct Refusals([Mutex<Shard>; SHARDS]);

type Shard = HashMap<(TopicKey, i32, ProducerId), Refusal>;

impl Refusals {
    fn of(&self, producer: ProducerId, partition: i32) -> &Mutex<Shard> {
        &self.0[(producer.0 as usize).wrapping_add(partition as usize) % SHARDS]
    }
}

struct Refusal {
    epoch: ProducerEpoch,
    sequence: i32,
    at: Instant,
}

impl Cluster {
    /// Must be told of every produced batch that is not appended, whatever the reason.
    pub fn note_refusal(&self, topic: TopicKey, partition: i32, header: &BatchHeader) {
        if !header.producer_id.is_set() {
            return;
        }
        let mut refusals = self.host.refusals.of(header.producer_id, partition).lock();
        if refusals.len() >= REFUSALS_PER_SHARD {
            let mut ages: Vec<_> = refusals.values().map(|refusal| refusal.at).collect();
            let median = *ages.select_nth_unstable(REFUSALS_PER_SHARD / 2).1;
            refusals.retain(|_, refusal| refusal.at > median);
        }
        let key = (topic, partition, header.producer_id);
        let starts_epoch = refusals.get(&key).is_some_and(|old| {
            old.epoch < header.producer_epoch && old.at.elapsed() < REFUSAL_MEMORY
        });
        let new = Refusal {
            epoch: header.producer_epoch,
            sequence: if starts_epoch { 0 } else { header.base_sequence },
            at: Instant::now(),
        };
        let stands = |old: &Refusal| {
            old.at.elapsed() < REFUSAL_MEMORY
                && (old.epoch > new.epoch
                    || old.epoch == new.epoch && !is_later(old.sequence, new.sequence))
        };
        if !refusals.get(&key).is_some_and(stands) {
            refusals.insert(key, new);
        }
    }
}

/// Whether `sequence` comes after `other`, on a circle.
fn is_later(sequence: i32, other: i32) -> bool {
    (1..1 << 30).contains(&(sequence.wrapping_sub(other) & i32::MAX))
}

impl State {
    /// The producer's newest entry. The two logs act as one table, because a producer moves
    /// between them when a partitioner is attached or detached.
    pub(super) fn producer(&self, id: ProducerId) -> Option<&ProducerEntry> {
        let direct = self.main.log.producer(id);
        let Some(routed) = self.outbox.as_ref().and_then(|lane| lane.log.producer(id)) else {
            return direct;
        };
        let is_newer =
            |direct: &&ProducerEntry| match (direct.last_sequence(), routed.last_sequence()) {
                (Some(ours), Some(theirs)) if direct.epoch == routed.epoch => {
                    is_later(ours, theirs)
                }
                _ => direct.epoch > routed.epoch,
            };
        direct.filter(is_newer).or(Some(routed))
    }

    pub(super) fn find_original(&self, header: &BatchHeader) -> Option<(LaneKind, StoredBatch)> {
        LaneKind::BOTH.into_iter().find_map(|kind| {
            Some((kind, *self.lane(kind)?.log.producer(header.producer_id)?.duplicate_of(header)?))
        })
    }
}

impl Partition {
    /// For a batch that is not a retry.
    pub(super) fn check_sequence(
        &self,
        known: Option<&ProducerEntry>,
        header: &BatchHeader,
    ) -> Result<(), ApiError> {
        let expected = match known {
            Some(known) => {
                check_epoch(known, header.producer_epoch)?;
                if known.transaction_first_offset.is_some() && !header.is_transactional() {
                    return Err(ErrorCode::INVALID_TXN_STATE.because(
                        "the producer has an open transaction, and the batch is not part of it",
                    ));
                }
                let last = known.last_sequence().filter(|_| known.epoch == header.producer_epoch);
                last.map_or(0, |last| sequence_after(last, 1))
            }
            None => self.refused_sequence(header).unwrap_or(header.base_sequence),
        };
        if header.base_sequence != expected {
            return Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER.because(format!(
                "producer {} sent sequence {} to {}, where {expected} is next",
                header.producer_id, header.base_sequence, self.name
            )));
        }
        Ok(())
    }

    fn refused_sequence(&self, header: &BatchHeader) -> Option<i32> {
        let refusals = self.host.refusals.of(header.producer_id, self.id.index).lock();
        [TopicKey::Name(self.name.topic.clone()), TopicKey::Id(self.id.topic)]
            .into_iter()
            .filter_map(|topic| refusals.get(&(topic, self.id.index, header.producer_id)))
            .find(|refusal| {
                refusal.epoch <= header.producer_epoch && refusal.at.elapsed() < REFUSAL_MEMORY
            })
            // Java answers a refusal with a new epoch, and may send its second batch first.
            .map(
                |refusal| if refusal.epoch == header.producer_epoch { refusal.sequence } else { 0 },
            )
            .filter(|&refused| is_later(header.base_sequence, refused))
    }
}

pub(super) fn check_epoch(known: &ProducerEntry, epoch: ProducerEpoch) -> Result<(), ApiError> {
    if epoch < known.epoch {
        return Err(ErrorCode::INVALID_PRODUCER_EPOCH.because(format!(
            "producer epoch {epoch} is older than the partition's, {}",
            known.epoch
        )));
    }
    Ok(())
}
