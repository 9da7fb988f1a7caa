//! InitProducerId for a transactional id.

use std::collections::BTreeSet;

use tidegate_protocol::{ErrorCode, ProducerEpoch, ProducerId, Timestamp};

use super::{LAST_EPOCH, Producer, Protocol, State, Transaction, TransactionCoordinator};

impl TransactionCoordinator {
    /// Starts a new incarnation of the producer, which fences all earlier ones. `current` is the id
    /// and epoch of a producer that is already running (KIP-360). An open transaction is aborted
    /// first, and until then the answer is `CONCURRENT_TRANSACTIONS`.
    pub fn init_producer(
        &mut self,
        transactional_id: &str,
        timeout_ms: i32,
        current: Option<Producer>,
        now: Timestamp,
    ) -> Result<Producer, ErrorCode> {
        if transactional_id.is_empty() {
            return Err(ErrorCode::INVALID_REQUEST);
        }
        if !(1..=self.config.max_timeout_ms).contains(&timeout_ms) {
            return Err(ErrorCode::INVALID_TRANSACTION_TIMEOUT);
        }
        let mut replaced_epoch = current.map_or(ProducerEpoch::NONE, |current| current.epoch);
        let (mut producer, mut previous_id) = (Producer::default(), ProducerId::NONE);
        if let Some(old) = self.transactions.get(transactional_id) {
            let is_retry = current.is_some_and(|current| old.was_replaced(current));
            if !is_retry && current.is_some_and(|current| current != old.producer) {
                return Err(ErrorCode::PRODUCER_FENCED);
            }
            match old.state {
                State::Ongoing if is_retry => return Err(ErrorCode::PRODUCER_FENCED),
                State::Ongoing => {
                    self.fence(
                        transactional_id,
                        Transaction { replaced_epoch, ..old.clone() },
                        now,
                    );
                    return Err(ErrorCode::CONCURRENT_TRANSACTIONS);
                }
                State::Prepare(_) => return Err(ErrorCode::CONCURRENT_TRANSACTIONS),
                State::Empty if is_retry => return Ok(old.producer),
                State::Empty | State::Complete(_) => {
                    (producer, previous_id) = (old.producer.with_next_epoch(), old.previous_id)
                }
            }
        } else {
            replaced_epoch = ProducerEpoch::NONE;
        }
        if !producer.id.is_set() || producer.epoch > LAST_EPOCH {
            (previous_id, producer) =
                (producer.id, Producer { id: self.take_spare_id()?, epoch: ProducerEpoch(0) });
        }
        let transaction = Transaction {
            producer,
            previous_id,
            next_id: ProducerId::NONE,
            replaced_epoch,
            was_fenced: false,
            timeout_ms,
            state: State::Empty,
            partitions: BTreeSet::new(),
            start_time: Timestamp::NONE,
            update_time: now,
            protocol: Protocol::V1,
        };
        self.update(transactional_id, transaction, now);
        Ok(producer)
    }
}

impl Transaction {
    /// Whether `producer` lost its epoch without another producer taking over.
    fn was_replaced(&self, producer: Producer) -> bool {
        let id = if self.replaced_epoch > self.producer.epoch {
            self.previous_id
        } else {
            self.producer.id
        };
        self.replaced_epoch.is_set() && producer == Producer { id, epoch: self.replaced_epoch }
    }
}
