//! Committing and aborting.

use tidegate_protocol::records::TransactionOutcome;
use tidegate_protocol::{ErrorCode, ProducerEpoch, ProducerId, Timestamp};

use super::{LAST_EPOCH, Markers, Producer, Protocol, State, Transaction, TransactionCoordinator};

impl Transaction {
    /// The id and epoch that the producer uses after this transaction.
    fn successor(&self) -> Producer {
        if self.next_id.is_set() {
            Producer { id: self.next_id, epoch: ProducerEpoch(0) }
        } else {
            self.producer
        }
    }

    /// Whether `producer` has the epoch that was replaced when the last transaction ended. If so,
    /// its EndTxn is a retry.
    fn ended_epoch_of(&self, producer: Producer) -> bool {
        let has_new_id = producer == Producer { id: self.previous_id, epoch: LAST_EPOCH }
            && self.producer.epoch == ProducerEpoch(0);
        matches!(self.state, State::Prepare(_) | State::Complete(_))
            && (has_new_id || producer.with_next_epoch() == self.producer)
    }

    /// The answer to an EndTxn for a transaction that is already decided.
    fn answer_retry(&self, outcome: TransactionOutcome) -> Result<Producer, ErrorCode> {
        match self.state {
            State::Complete(decided) if decided == outcome => Ok(self.producer),
            State::Prepare(decided) if decided == outcome => {
                Err(ErrorCode::CONCURRENT_TRANSACTIONS)
            }
            _ if self.was_fenced => Err(ErrorCode::PRODUCER_FENCED),
            _ => Err(ErrorCode::INVALID_TXN_STATE),
        }
    }
}

impl TransactionCoordinator {
    /// Decides the transaction, and returns the id and epoch that the producer must use next.
    pub fn end(
        &mut self,
        transactional_id: &str,
        producer: Producer,
        outcome: TransactionOutcome,
        protocol: Protocol,
        now: Timestamp,
    ) -> Result<Producer, ErrorCode> {
        let current = self.get(transactional_id)?;
        if protocol == Protocol::V2 && current.ended_epoch_of(producer) {
            let successor = current.answer_retry(outcome)?;
            if successor.epoch <= LAST_EPOCH {
                return Ok(successor);
            }
            return self.renew_id(transactional_id, current.clone(), now);
        }
        if producer != current.successor() {
            current.check_producer(producer)?;
        }
        match (current.state, protocol) {
            (State::Ongoing, _) => {}
            (_, Protocol::V1) => return current.answer_retry(outcome),
            (State::Prepare(_), Protocol::V2) => return Err(ErrorCode::CONCURRENT_TRANSACTIONS),
            // Allow an abort with no open transaction, because the client cannot know whether its
            // writes added a partition.
            (_, Protocol::V2) if outcome == TransactionOutcome::Abort => {}
            (_, Protocol::V2) => return Err(ErrorCode::INVALID_TXN_STATE),
        }

        let mut transaction = Transaction {
            state: State::Prepare(outcome),
            protocol,
            was_fenced: false,
            ..current.clone()
        };
        if protocol == Protocol::V2 {
            // The markers carry the new epoch, so a delayed write or EndTxn cannot reach the next transaction.
            (transaction.producer, transaction.replaced_epoch) =
                (producer.with_next_epoch(), producer.epoch);
            if transaction.producer.epoch > LAST_EPOCH {
                transaction.next_id = self.take_spare_id()?;
            }
        }
        let successor = transaction.successor();
        self.update(transactional_id, transaction, now);
        Ok(successor)
    }

    /// Replaces a producer id whose last epoch was used by [`Self::fence`]. A timeout cannot wait
    /// for a spare id, so the replacement happens when the producer next sends EndTxn.
    fn renew_id(
        &mut self,
        transactional_id: &str,
        transaction: Transaction,
        now: Timestamp,
    ) -> Result<Producer, ErrorCode> {
        let producer = Producer { id: self.take_spare_id()?, epoch: ProducerEpoch(0) };
        let previous_id = transaction.producer.id;
        self.update(transactional_id, Transaction { producer, previous_id, ..transaction }, now);
        Ok(producer)
    }

    /// Aborts an open transaction under a new epoch, so that its producer can write no more.
    pub(super) fn fence(
        &mut self,
        transactional_id: &str,
        transaction: Transaction,
        now: Timestamp,
    ) {
        let (producer, state) =
            (transaction.producer.with_next_epoch(), State::Prepare(TransactionOutcome::Abort));
        self.update(
            transactional_id,
            Transaction { producer, state, was_fenced: true, ..transaction },
            now,
        );
    }

    /// Records that every marker is committed.
    pub fn complete(&mut self, markers: &Markers, now: Timestamp) {
        let is_awaited = |current: &&Transaction| {
            current.state == State::Prepare(markers.outcome) && current.producer == markers.producer
        };
        let Some(current) = self.transactions.get(&markers.transactional_id).filter(is_awaited)
        else {
            return;
        };
        let transaction = Transaction {
            producer: current.successor(),
            previous_id: if current.next_id.is_set() {
                current.producer.id
            } else {
                current.previous_id
            },
            next_id: ProducerId::NONE,
            state: State::Complete(markers.outcome),
            partitions: Default::default(),
            ..*current
        };
        self.update(&markers.transactional_id, transaction, now);
    }
}
