//! Adding partitions to a transaction, and checking that they were added.

use tidegate_protocol::{ErrorCode, ProducerEpoch, Timestamp, TopicPartition};

use super::{LAST_EPOCH, Producer, Protocol, State, Transaction, TransactionCoordinator};

impl TransactionCoordinator {
    fn writable(
        &self,
        transactional_id: &str,
        producer: Producer,
    ) -> Result<&Transaction, ErrorCode> {
        let transaction = self.get(transactional_id)?;
        // Also accept `next_id`, which the producer may be using before the markers are written.
        if producer.id != transaction.next_id || !producer.id.is_set() {
            transaction.check_producer(producer)?;
        }
        match transaction.state {
            State::Prepare(_) => Err(ErrorCode::CONCURRENT_TRANSACTIONS),
            _ if producer.epoch > LAST_EPOCH => Err(ErrorCode::PRODUCER_FENCED),
            _ => Ok(transaction),
        }
    }

    /// Adds partitions to the producer's transaction, and starts one if none is open.
    pub fn add_partitions(
        &mut self,
        transactional_id: &str,
        producer: Producer,
        partitions: &[TopicPartition],
        protocol: Protocol,
        now: Timestamp,
    ) -> Result<(), ErrorCode> {
        let current = self.writable(transactional_id, producer)?;
        if current.state == State::Ongoing
            && partitions.iter().all(|partition| current.partitions.contains(partition))
        {
            return Ok(());
        }
        let mut transaction = Transaction {
            protocol,
            replaced_epoch: ProducerEpoch::NONE,
            was_fenced: false,
            ..current.clone()
        };
        if transaction.state != State::Ongoing {
            (transaction.state, transaction.start_time) = (State::Ongoing, now);
        }
        transaction.partitions.extend(partitions.iter().cloned());
        self.update(transactional_id, transaction, now);
        Ok(())
    }

    /// Checks that the partition is in the producer's open transaction. A write to any other
    /// partition would never get its marker.
    pub fn verify_partition(
        &self,
        transactional_id: &str,
        producer: Producer,
        partition: &TopicPartition,
    ) -> Result<(), ErrorCode> {
        let is_added = self.writable(transactional_id, producer)?.partitions.contains(partition);
        if is_added { Ok(()) } else { Err(ErrorCode::TRANSACTION_ABORTABLE) }
    }
}
