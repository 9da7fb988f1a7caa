//! Every rule of idempotence: sequences, producer epochs, retries, transaction guards, refused first
//! batches, and repeated deliveries from an outbox.
//!
//! The table that these rules read belongs to the log, because it is recovered and truncated with it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_metadata::PartitionId;
use tidegate_protocol::records::{BatchHeader, Marker, OutboxPosition, sequence_after};
use tidegate_protocol::{
    ApiError, ErrorCode, LeaderEpoch, Offset, ProducerEpoch, ProducerId, TopicId, TopicPartition,
};
use tidegate_storage::{Log, ProducerEntry, StoredBatch};
use tokio::time::Instant;

use super::state::{LogKind, Logs};

const SHARDS: usize = 32;
const REFUSALS_PER_SHARD: usize = 4096;
/// Longer than clients go on retrying by default.
const REFUSAL_LIFETIME: Duration = Duration::from_secs(600);

/// A producer's place in the log when its transaction was checked with the coordinator. If a marker
/// arrives before the append, the check is void: the batch would open a transaction that nobody ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransactionGuard {
    leader_epoch: LeaderEpoch,
    last_offset: Option<Offset>,
}

/// How a marker's producer epoch compares with that of its transaction's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MarkerEpoch {
    Any,
    /// It is higher, so records with the marker's own epoch belong to the next transaction (KIP-1228).
    Raised,
}

pub(super) enum Verdict {
    /// The batch needs the guard, if there is one, to be appended.
    New(Option<TransactionGuard>),
    Retry(LogKind, StoredBatch),
}

/// The rules, applied to one partition.
pub(super) struct ProducerRules<'a> {
    pub id: PartitionId,
    pub name: &'a TopicPartition,
    pub leader_epoch: LeaderEpoch,
    pub logs: &'a Logs,
    pub refused: &'a RefusedBatches,
}

impl ProducerRules<'_> {
    /// Decides whether a producer's batch is new, a retry, or out of order.
    pub fn check_batch(&self, header: &BatchHeader) -> Result<Verdict, ApiError> {
        let (id, epoch) = (header.producer_id, header.producer_epoch);
        if !id.is_set() {
            return Ok(Verdict::New(None));
        }
        if let Some(position) = OutboxPosition::of(header) {
            return match self.last_position_from(position.source) < Some(position) {
                true => Ok(Verdict::New(None)),
                false => Err(ErrorCode::DUPLICATE_SEQUENCE_NUMBER
                    .because("another replay has written these records")),
            };
        }
        for log in self.logs.iter() {
            if let Some(original) = log.log.producer(id).and_then(|it| it.duplicate_of(header)) {
                return Ok(Verdict::Retry(log.kind(), *original));
            }
        }
        let expected = self.expected_sequence(header)?;
        if header.base_sequence != expected {
            return Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER.because(format!(
                "producer {id} sent sequence {} to {}, where {expected} is next",
                header.base_sequence, self.name
            )));
        }
        Ok(Verdict::New(header.is_transactional().then(|| self.guard_for(id, epoch)).flatten()))
    }

    /// A replayed batch has its place in the dead-letter topic instead of a producer's sequence.
    pub fn last_position_from(&self, source: i32) -> Option<OutboxPosition> {
        self.logs.iter().filter_map(|it| Some(it.log.delivered_position(source)?.0)).max()
    }

    fn expected_sequence(&self, header: &BatchHeader) -> Result<i32, ApiError> {
        let Some(known) = self.newest_entry(header.producer_id) else {
            let refused = self.refused.first_sequence(self.id, &self.name.topic, header);
            return Ok(refused.unwrap_or(header.base_sequence));
        };
        check_epoch(known, header.producer_epoch)?;
        if known.transaction_first_offset.is_some() && !header.is_transactional() {
            return Err(ErrorCode::INVALID_TXN_STATE
                .because("the producer has an open transaction, and the batch is not part of it"));
        }
        let last = known.last_sequence().filter(|_| known.epoch == header.producer_epoch);
        Ok(last.map_or(0, |last| sequence_after(last, 1)))
    }

    /// The two logs act as one table, because a producer moves between them when a partitioner is
    /// attached or detached.
    fn newest_entry(&self, id: ProducerId) -> Option<&ProducerEntry> {
        let direct = self.logs.main.log.producer(id);
        let Some(routed) = self.logs.outbox().and_then(|outbox| outbox.log.producer(id)) else {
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

    /// Whether the main log has this batch, or a later one of the same producer.
    pub fn is_superseded(&self, header: &BatchHeader) -> bool {
        self.logs.main.log.producer(header.producer_id).is_some_and(|known| {
            let has_reached = |last| !is_later(header.base_sequence, last);
            known.epoch > header.producer_epoch
                || known.epoch == header.producer_epoch
                    && known.last_sequence().is_some_and(has_reached)
        })
    }

    /// `None` if the producer's transaction is already open here.
    pub fn guard_for(&self, id: ProducerId, epoch: ProducerEpoch) -> Option<TransactionGuard> {
        let known = self.logs.main.log.producer(id);
        let is_open =
            known.is_some_and(|it| it.transaction_first_offset.is_some() && it.epoch == epoch);
        let last_offset = known.map(|known| known.last_offset);
        (!is_open).then_some(TransactionGuard { leader_epoch: self.leader_epoch, last_offset })
    }

    /// A coordinator's batch has no sequence, so only a transactional one is checked.
    pub fn check_coordinator_batch(
        &self,
        header: &BatchHeader,
        guard: Option<TransactionGuard>,
    ) -> Result<(), ApiError> {
        if !header.is_transactional() {
            return Ok(());
        }
        if let Some(known) = self.logs.main.log.producer(header.producer_id) {
            check_epoch(known, header.producer_epoch)?;
        }
        check_guard(self.guard_for(header.producer_id, header.producer_epoch), guard)
    }

    pub fn check_marker(&self, marker: &Marker, epoch: MarkerEpoch) -> Result<(), ApiError> {
        let Some(known) = self.logs.main.log.producer(marker.producer_id) else { return Ok(()) };
        check_epoch(known, marker.producer_epoch)?;
        if epoch == MarkerEpoch::Raised
            && known.epoch == marker.producer_epoch
            && known.transaction_first_offset.is_some()
        {
            return Err(ErrorCode::INVALID_PRODUCER_EPOCH
                .because("the marker is late, and the next transaction has begun"));
        }
        if marker.coordinator_epoch < known.coordinator_epoch {
            return Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED.into());
        }
        Ok(())
    }
}

/// Checks that nothing has happened to the producer since its transaction was verified.
pub(super) fn check_guard(
    needed: Option<TransactionGuard>,
    held: Option<TransactionGuard>,
) -> Result<(), ApiError> {
    match (needed, held) {
        (Some(needed), Some(held)) if needed.leader_epoch != held.leader_epoch => {
            Err(ErrorCode::NOT_LEADER_OR_FOLLOWER.into())
        }
        (Some(_), _) if needed != held => {
            Err(ErrorCode::INVALID_TXN_STATE
                .because("the transaction ended before the batch arrived"))
        }
        _ => Ok(()),
    }
}

/// Keeps the batches that come after the last one that `log` has from their source.
pub(super) fn retain_undelivered<T>(log: &Log, batches: &mut Vec<(OutboxPosition, T)>) {
    let mut reached = BTreeMap::new();
    batches.retain(|&(position, _)| {
        let reached = (reached.entry(position.source))
            .or_insert_with(|| log.delivered_position(position.source).map(|(last, _)| last));
        let is_new = *reached < Some(position);
        *reached = Some(position).max(*reached);
        is_new
    });
}

fn check_epoch(known: &ProducerEntry, epoch: ProducerEpoch) -> Result<(), ApiError> {
    if epoch < known.epoch {
        return Err(ErrorCode::INVALID_PRODUCER_EPOCH.because(format!(
            "producer epoch {epoch} is older than the partition's, {}",
            known.epoch
        )));
    }
    Ok(())
}

/// Whether `sequence` comes after `other`. Sequences wrap around.
fn is_later(sequence: i32, other: i32) -> bool {
    (1..1 << 30).contains(&(sequence.wrapping_sub(other) & i32::MAX))
}

/// A topic as a request names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopicKey {
    Name(Arc<str>),
    Id(TopicId),
}

/// The first batch that was refused, for each producer and partition.
///
/// A partition that knows nothing of a producer accepts any sequence. Without this record it would
/// accept the second batch, and the client would take that as proof that the first was stored. It
/// is kept for the whole broker, because a batch can be refused before its partition is open here.
#[derive(Default)]
pub(crate) struct RefusedBatches([Mutex<Refusals>; SHARDS]);

type Refusals = HashMap<(TopicKey, i32, ProducerId), Refusal>;

struct Refusal {
    epoch: ProducerEpoch,
    sequence: i32,
    at: Instant,
}

impl RefusedBatches {
    fn shard(&self, producer: ProducerId, partition: i32) -> &Mutex<Refusals> {
        &self.0[(producer.0 as usize).wrapping_add(partition as usize) % SHARDS]
    }

    pub fn note(&self, topic: TopicKey, partition: i32, header: &BatchHeader) {
        if !header.producer_id.is_set() {
            return;
        }
        let mut refusals = self.shard(header.producer_id, partition).lock();
        if refusals.len() >= REFUSALS_PER_SHARD {
            let mut times: Vec<_> = refusals.values().map(|refusal| refusal.at).collect();
            let median = *times.select_nth_unstable(REFUSALS_PER_SHARD / 2).1;
            refusals.retain(|_, refusal| refusal.at > median);
        }
        let (key, epoch) = ((topic, partition, header.producer_id), header.producer_epoch);
        let sequence = match refusals.get(&key).filter(|old| old.at.elapsed() < REFUSAL_LIFETIME) {
            Some(old) if old.epoch < epoch => 0,
            Some(old) if old.epoch > epoch || !is_later(old.sequence, header.base_sequence) => {
                return;
            }
            _ => header.base_sequence,
        };
        refusals.insert(key, Refusal { epoch, sequence, at: Instant::now() });
    }

    /// The sequence that must come before this batch's, if there is one.
    fn first_sequence(
        &self,
        id: PartitionId,
        topic: &Arc<str>,
        header: &BatchHeader,
    ) -> Option<i32> {
        let refusals = self.shard(header.producer_id, id.index).lock();
        let refusal = [TopicKey::Name(topic.clone()), TopicKey::Id(id.topic)]
            .into_iter()
            .filter_map(|topic| refusals.get(&(topic, id.index, header.producer_id)))
            .find(|it| it.epoch <= header.producer_epoch && it.at.elapsed() < REFUSAL_LIFETIME)?;
        // Java answers a refusal with a new epoch, and may send that epoch's second batch first.
        let first = if refusal.epoch == header.producer_epoch { refusal.sequence } else { 0 };
        is_later(header.base_sequence, first).then_some(first)
    }
}
