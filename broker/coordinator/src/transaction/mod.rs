//! The transaction coordinator, for both versions of KIP-890.

mod add;
mod describe;
mod end;
mod init;
mod stored;

use std::collections::{BTreeMap, BTreeSet};

use tidegate_protocol::records::TransactionOutcome;
use tidegate_protocol::{ErrorCode, ProducerEpoch, ProducerId, Timestamp, TopicPartition};

pub use self::describe::TransactionFilter;
use crate::PendingRecords;
use crate::timers::Timers;

/// The highest epoch that a producer is given. One more is reserved for the marker that fences it.
const LAST_EPOCH: ProducerEpoch = ProducerEpoch(i16::MAX - 1);

/// The broker's settings for transactions.
#[derive(Clone, Copy, Debug)]
pub struct TransactionConfig {
    pub max_timeout_ms: i32,
    pub id_expiration_ms: i32,
}

/// One incarnation of a producer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Producer {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
}

impl Producer {
    fn with_next_epoch(self) -> Self {
        Self { epoch: ProducerEpoch(self.epoch.0.saturating_add(1)), ..self }
    }
}

/// Which version of KIP-890 a client speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    /// The client adds its partitions itself, and keeps its epoch.
    #[default]
    V1,
    /// A client's first write to a partition adds that partition, and every transaction ends with a
    /// new epoch.
    V2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Empty,
    Ongoing,
    /// The outcome is decided, and the markers are being written.
    Prepare(TransactionOutcome),
    Complete(TransactionOutcome),
}

#[derive(Clone, Debug)]
struct Transaction {
    producer: Producer,
    /// The producer id from before the epochs last ran out. It identifies a client that missed the
    /// change.
    previous_id: ProducerId,
    /// The id that takes over when the markers are written, because the epochs have run out.
    next_id: ProducerId,
    /// An earlier epoch whose producer may still recover, because its reply was lost or its
    /// transaction timed out.
    replaced_epoch: ProducerEpoch,
    /// The coordinator, not the producer, aborted the last transaction.
    was_fenced: bool,
    timeout_ms: i32,
    state: State,
    partitions: BTreeSet<TopicPartition>,
    start_time: Timestamp,
    update_time: Timestamp,
    protocol: Protocol,
}

impl Transaction {
    fn check_producer(&self, producer: Producer) -> Result<(), ErrorCode> {
        match producer {
            Producer { id, .. } if id != self.producer.id => {
                Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING)
            }
            Producer { epoch, .. } if epoch != self.producer.epoch => {
                Err(ErrorCode::PRODUCER_FENCED)
            }
            _ => Ok(()),
        }
    }

    fn deadline(&self, config: &TransactionConfig) -> Option<Timestamp> {
        match self.state {
            State::Ongoing => Some(self.start_time.plus_ms(self.timeout_ms.into())),
            State::Prepare(_) => None,
            State::Empty | State::Complete(_) => {
                Some(self.update_time.plus_ms(config.id_expiration_ms.into()))
            }
        }
    }

    fn markers(&self, transactional_id: &str) -> Option<Markers> {
        let State::Prepare(outcome) = self.state else { return None };
        Some(Markers {
            transactional_id: transactional_id.to_owned(),
            producer: self.producer,
            outcome,
            protocol: self.protocol,
            partitions: self.partitions.iter().cloned().collect(),
        })
    }
}

/// The markers that end a transaction. Write them once the pending records are committed, and then
/// call [`TransactionCoordinator::complete`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Markers {
    pub transactional_id: String,
    pub producer: Producer,
    pub outcome: TransactionOutcome,
    pub protocol: Protocol,
    pub partitions: Vec<TopicPartition>,
}

/// The transactional ids of one partition of `__transaction_state`.
#[derive(Debug)]
pub struct TransactionCoordinator {
    config: TransactionConfig,
    transactions: BTreeMap<String, Transaction>,
    spare_id: Option<ProducerId>,
    timers: Timers,
    pending_records: PendingRecords,
    markers: Vec<Markers>,
}

impl TransactionCoordinator {
    pub fn new(config: TransactionConfig) -> Self {
        Self {
            config,
            transactions: BTreeMap::new(),
            spare_id: None,
            timers: Timers::default(),
            pending_records: PendingRecords::default(),
            markers: Vec::new(),
        }
    }

    pub fn pending_records(&mut self) -> &mut PendingRecords {
        &mut self.pending_records
    }

    pub fn take_markers(&mut self) -> Vec<Markers> {
        std::mem::take(&mut self.markers)
    }

    /// Gives the coordinator an unused producer id. An operation that needs one and finds none
    /// changes nothing, and fails with `COORDINATOR_LOAD_IN_PROGRESS`.
    pub fn supply_producer_id(&mut self, id: ProducerId) {
        self.spare_id = Some(id);
    }

    fn take_spare_id(&mut self) -> Result<ProducerId, ErrorCode> {
        self.spare_id.take().ok_or(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS)
    }

    fn get(&self, transactional_id: &str) -> Result<&Transaction, ErrorCode> {
        if transactional_id.is_empty() {
            return Err(ErrorCode::INVALID_REQUEST);
        }
        self.transactions.get(transactional_id).ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING)
    }

    /// Makes `transaction` the id's state, and records it.
    fn update(&mut self, transactional_id: &str, mut transaction: Transaction, now: Timestamp) {
        transaction.update_time = now;
        self.pending_records.push(stored::record(transactional_id, &transaction));
        self.timers.set(transactional_id, transaction.deadline(&self.config));
        self.markers.extend(transaction.markers(transactional_id));
        self.transactions.insert(transactional_id.to_owned(), transaction);
    }

    /// When to call [`TransactionCoordinator::tick`] next. Any operation may make this earlier.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.timers.next()
    }

    /// Aborts the transactions that have timed out, and forgets the ids that have expired.
    pub fn tick(&mut self, now: Timestamp) {
        for transactional_id in self.timers.take_due(now) {
            match self.transactions.remove(&*transactional_id) {
                Some(transaction) if transaction.state == State::Ongoing => {
                    tracing::info!(
                        ?transactional_id,
                        timeout_ms = transaction.timeout_ms,
                        "aborting a transaction that timed out"
                    );
                    let replaced_epoch = transaction.producer.epoch;
                    self.fence(
                        &transactional_id,
                        Transaction { replaced_epoch, ..transaction },
                        now,
                    );
                }
                _ => self.pending_records.push(stored::tombstone(&transactional_id)),
            }
            self.pending_records.allow_split();
        }
    }
}
