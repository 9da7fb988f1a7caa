//! A partition's leader has the coordinator confirm a transactional write, or add the partition.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidegate_cluster::{Partition, TransactionGuard};
use tidegate_coordinator::transaction::{Producer, Protocol};
use tidegate_metadata::{Image, TRANSACTIONS_TOPIC};
use tidegate_protocol::records::BatchHeader;
use tidegate_protocol::{ApiError, ErrorCode, ProducerEpoch, ProducerId, TopicPartition};
use tidegate_rpc::Rpc;

use super::shards::coordinator_of;
use crate::Node;

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ATTEMPTS: usize = 3;
const PRODUCE_ABORTABLE_VERSION: i16 = 11;
const PRODUCE_V2_VERSION: i16 = 12;

/// Asks a transaction's coordinator whether a write to the partition may go ahead.
#[derive(Serialize, Deserialize)]
pub(super) struct Enlist {
    transactional_id: String,
    producer_id: ProducerId,
    producer_epoch: ProducerEpoch,
    partition: TopicPartition,
    /// Whether to add the partition, or only to check that the client has.
    add: bool,
}

impl Rpc for Enlist {
    const METHOD: &'static str = "transactions.enlist.v1";
    type Reply = ();
}

pub(super) fn exists(image: &Image, partition: &TopicPartition) -> bool {
    image
        .topics
        .get(&partition.topic)
        .is_some_and(|topic| topic.partition(partition.partition).is_some())
}

impl Node {
    pub(super) async fn serve_enlist(self: Arc<Self>, call: Enlist) -> Result<(), ApiError> {
        let (id, producer) =
            (&call.transactional_id, Producer { id: call.producer_id, epoch: call.producer_epoch });
        let shard = self.coordinators.transactions.for_key(id).await?;
        let enlisting = shard.ask(|transactions, world| match call.add {
            // Markers are not sent to a partition that this broker believes to be deleted.
            true if !exists(world.image, &call.partition) => {
                Err(ErrorCode::COORDINATOR_NOT_AVAILABLE)
            }
            true => transactions.add_partitions(
                id,
                producer,
                std::slice::from_ref(&call.partition),
                Protocol::V2,
                world.now,
            ),
            false => transactions.verify_partition(id, producer, &call.partition),
        });
        Ok(enlisting.await?)
    }

    /// Has the coordinator confirm that the batch's transaction includes `partition`. From Produce
    /// v12 on, this is what adds it. The error is the one for the producer.
    pub(crate) async fn verify_transaction(
        &self,
        transactional_id: &str,
        header: &BatchHeader,
        partition: &Partition,
        produce_version: i16,
    ) -> Result<Option<TransactionGuard>, ApiError> {
        let producer = Producer { id: header.producer_id, epoch: header.producer_epoch };
        let protocol =
            if produce_version >= PRODUCE_V2_VERSION { Protocol::V2 } else { Protocol::V1 };
        self.enlist(transactional_id, producer, partition, protocol).await.map_err(|error| {
            match error {
                ErrorCode::PRODUCER_FENCED => ErrorCode::INVALID_PRODUCER_EPOCH
                    .because("the producer's epoch is not its transaction's"),
                ErrorCode::TRANSACTION_ABORTABLE => {
                    let code = if produce_version >= PRODUCE_ABORTABLE_VERSION {
                        error
                    } else {
                        ErrorCode::INVALID_TXN_STATE
                    };
                    code.because(format!("{} was not added to the transaction", partition.name()))
                }
                // The one code that makes producers of every age simply send again.
                ErrorCode::COORDINATOR_NOT_AVAILABLE | ErrorCode::CONCURRENT_TRANSACTIONS => {
                    ErrorCode::NOT_ENOUGH_REPLICAS
                        .because(format!("the transaction cannot be confirmed yet: {error}"))
                }
                other => other.into(),
            }
        })
    }

    /// Makes sure that a write to `partition` will get a marker (KIP-890), and returns the guard to
    /// write it with. A marker that arrives meanwhile voids the answer. That is usual, since a producer
    /// starts its next transaction before the last one's markers are written, so it asks again.
    pub(super) async fn enlist(
        &self,
        transactional_id: &str,
        producer: Producer,
        partition: &Partition,
        protocol: Protocol,
    ) -> Result<Option<TransactionGuard>, ErrorCode> {
        for _ in 0..MAX_ATTEMPTS {
            let guard = partition.transaction_guard(producer.id, producer.epoch);
            self.ask_to_enlist(transactional_id, producer, partition.name(), protocol).await?;
            if partition.transaction_guard(producer.id, producer.epoch) == guard {
                return Ok(guard);
            }
        }
        Err(ErrorCode::CONCURRENT_TRANSACTIONS)
    }

    /// Every failure to reach the coordinator is `COORDINATOR_NOT_AVAILABLE`.
    async fn ask_to_enlist(
        &self,
        transactional_id: &str,
        producer: Producer,
        partition: &TopicPartition,
        protocol: Protocol,
    ) -> Result<(), ErrorCode> {
        let coordinator =
            coordinator_of(&self.cluster.replicas.image(), TRANSACTIONS_TOPIC, transactional_id)?;
        let call = Enlist {
            transactional_id: transactional_id.to_owned(),
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            partition: partition.clone(),
            add: protocol == Protocol::V2,
        };
        let calling = self.cluster.network.call(coordinator, &call, CALL_TIMEOUT);
        self.cluster.replicas.unless_fenced(coordinator, calling).await.map_err(|error| match error
            .code
        {
            ErrorCode::PRODUCER_FENCED
            | ErrorCode::INVALID_PRODUCER_ID_MAPPING
            | ErrorCode::TRANSACTION_ABORTABLE
            | ErrorCode::CONCURRENT_TRANSACTIONS
            | ErrorCode::INVALID_REQUEST => error.code,
            _ => ErrorCode::COORDINATOR_NOT_AVAILABLE,
        })
    }
}
