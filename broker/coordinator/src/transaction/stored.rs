//! The records of `__transaction_state`, as Apache Kafka writes them.

use std::collections::{BTreeMap, BTreeSet};

use tidegate_protocol::records::TransactionOutcome::{Abort, Commit};
use tidegate_protocol::wire::Version;
use tidegate_protocol::{ProducerEpoch, ProducerId, Timestamp, TopicPartition, wire_structs};

use super::{Producer, Protocol, State, Transaction, TransactionCoordinator};
use crate::{LoadError, Record};

const KEY_KIND: i16 = 0;
const VALUE_VERSION: Version = Version::flexible(1);
const PROTOCOL_V2: i16 = 2;

/// Each state with Kafka's name for it. A state is stored as its index in this list.
pub(super) const STATES: [(State, &str); 6] = [
    (State::Empty, "Empty"),
    (State::Ongoing, "Ongoing"),
    (State::Prepare(Commit), "PrepareCommit"),
    (State::Prepare(Abort), "PrepareAbort"),
    (State::Complete(Commit), "CompleteCommit"),
    (State::Complete(Abort), "CompleteAbort"),
];

impl State {
    pub(super) fn id(self) -> usize {
        STATES.iter().position(|known| known.0 == self).expect("every state is listed")
    }
}

wire_structs! {
    Value {
        producer_id: ProducerId,
        producer_epoch: ProducerEpoch,
        timeout_ms: i32,
        state: i8,
        topics: Option<Vec<TopicValue>>,
        update_time: Timestamp,
        start_time: Timestamp,
    } + tagged {
        0 => previous_id: ProducerId [1..],
        1 => next_id: ProducerId [1..],
        2 => protocol: i16 [1..],
        // Kafka has no such fields, and skips tags that it does not know.
        10_000 => replaced_epoch: ProducerEpoch [1..],
        10_001 => was_fenced: bool [1..],
    }

    TopicValue {
        topic: String,
        partitions: Vec<i32>,
    }
}

pub(super) fn by_topic(
    partitions: &BTreeSet<TopicPartition>,
) -> impl Iterator<Item = (String, Vec<i32>)> {
    let mut topics = BTreeMap::<&str, Vec<i32>>::new();
    for partition in partitions {
        topics.entry(&partition.topic).or_default().push(partition.partition);
    }
    topics.into_iter().map(|(topic, indexes)| (topic.to_owned(), indexes))
}

pub(super) fn tombstone(transactional_id: &str) -> Record {
    Record::tombstone(KEY_KIND, &transactional_id.to_owned())
}

pub(super) fn record(transactional_id: &str, transaction: &Transaction) -> Record {
    let topics = by_topic(&transaction.partitions)
        .map(|(topic, partitions)| TopicValue { topic, partitions });
    let value = Value {
        producer_id: transaction.producer.id,
        producer_epoch: transaction.producer.epoch,
        timeout_ms: transaction.timeout_ms,
        state: transaction.state.id() as i8,
        topics: (transaction.state != State::Empty).then(|| topics.collect()),
        update_time: transaction.update_time,
        start_time: transaction.start_time,
        previous_id: transaction.previous_id,
        next_id: transaction.next_id,
        protocol: if transaction.protocol == Protocol::V2 { PROTOCOL_V2 } else { 0 },
        replaced_epoch: transaction.replaced_epoch,
        was_fenced: transaction.was_fenced,
    };
    tombstone(transactional_id).with(VALUE_VERSION, &value)
}

fn from_value(value: Value) -> Result<Transaction, LoadError> {
    let state = usize::try_from(value.state).ok().and_then(|id| STATES.get(id));
    let &(state, _) = state.ok_or(LoadError::unknown("transaction state", value.state))?;
    let protocol = match value.protocol {
        0..PROTOCOL_V2 => Protocol::V1,
        PROTOCOL_V2 => Protocol::V2,
        other => return Err(LoadError::unknown("transaction version", other)),
    };
    let topics = value.topics.unwrap_or_default();
    let partitions = topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|&index| TopicPartition::new(&*topic.topic, index))
    });
    Ok(Transaction {
        producer: Producer { id: value.producer_id, epoch: value.producer_epoch },
        previous_id: value.previous_id,
        next_id: value.next_id,
        replaced_epoch: value.replaced_epoch,
        was_fenced: value.was_fenced,
        timeout_ms: value.timeout_ms,
        state,
        partitions: partitions.collect(),
        start_time: value.start_time,
        update_time: value.update_time,
        protocol,
    })
}

impl TransactionCoordinator {
    /// Applies a record of the log.
    pub fn replay(&mut self, record: &Record) -> Result<(), LoadError> {
        let kind = record.kind()?;
        if kind != KEY_KIND {
            return Err(LoadError::unknown("key type", kind));
        }
        let transactional_id: String = record.key()?;
        match record.value(VALUE_VERSION.number)?.map(from_value).transpose()? {
            Some(transaction) => self.transactions.insert(transactional_id, transaction),
            None => self.transactions.remove(&transactional_id),
        };
        Ok(())
    }

    /// Ends the replay. The markers of decided transactions are queued again.
    pub fn finish_loading(&mut self) {
        for (transactional_id, transaction) in &self.transactions {
            self.timers.set(transactional_id, transaction.deadline(&self.config));
            self.markers.extend(transaction.markers(transactional_id));
        }
    }
}
