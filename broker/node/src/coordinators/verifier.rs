//! Asks a transaction's coordinator whether a write to a partition may go ahead (KIP-890).

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidegate_cluster::{Partition, ReplicaManager, TransactionGuard};
use tidegate_coordinator::transaction::{Producer, Protocol};
use tidegate_metadata::TRANSACTIONS_TOPIC;
use tidegate_protocol::{ErrorCode, ProducerEpoch, ProducerId, TopicPartition};
use tidegate_rpc::{Network, Rpc};

use super::set::coordinator_of;

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ATTEMPTS: usize = 3;

/// The call from a partition's leader to the coordinator.
#[derive(Serialize, Deserialize)]
pub(super) struct AddOrVerifyPartition {
    pub transactional_id: String,
    pub producer_id: ProducerId,
    pub producer_epoch: ProducerEpoch,
    pub partition: TopicPartition,
    /// Whether to add the partition, or only to check that the client has.
    pub add: bool,
}

impl Rpc for AddOrVerifyPartition {
    const METHOD: &'static str = "transactions.enlist.v1";
    type Reply = ();
}

pub(crate) struct TransactionVerifier {
    network: Arc<Network>,
    replicas: Arc<ReplicaManager>,
}

impl TransactionVerifier {
    pub fn new(network: &Arc<Network>, replicas: &Arc<ReplicaManager>) -> Arc<Self> {
        Arc::new(Self { network: network.clone(), replicas: replicas.clone() })
    }

    /// Makes sure that a write to `partition` will get a marker, and returns the guard to write
    /// with. If a marker arrives during the call, the answer is out of date, and this asks again.
    /// That is common, because a producer starts its next transaction before the markers of the
    /// last one are written.
    pub async fn add_or_verify_partition(
        &self,
        transactional_id: &str,
        producer: Producer,
        partition: &Partition,
        protocol: Protocol,
    ) -> Result<Option<TransactionGuard>, ErrorCode> {
        for _ in 0..MAX_ATTEMPTS {
            let guard = partition.transaction_guard(producer.id, producer.epoch);
            self.call_coordinator(transactional_id, producer, partition.name(), protocol).await?;
            if partition.transaction_guard(producer.id, producer.epoch) == guard {
                return Ok(guard);
            }
        }
        Err(ErrorCode::CONCURRENT_TRANSACTIONS)
    }

    /// Every failure to reach the coordinator is `COORDINATOR_NOT_AVAILABLE`.
    async fn call_coordinator(
        &self,
        transactional_id: &str,
        producer: Producer,
        partition: &TopicPartition,
        protocol: Protocol,
    ) -> Result<(), ErrorCode> {
        let coordinator =
            coordinator_of(&self.replicas.image(), TRANSACTIONS_TOPIC, transactional_id)?;
        let call = AddOrVerifyPartition {
            transactional_id: transactional_id.to_owned(),
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            partition: partition.clone(),
            add: protocol == Protocol::V2,
        };
        let calling = self.network.call(coordinator, &call, CALL_TIMEOUT);
        self.replicas.unless_fenced(coordinator, calling).await.map_err(|error| match error.code {
            ErrorCode::PRODUCER_FENCED
            | ErrorCode::INVALID_PRODUCER_ID_MAPPING
            | ErrorCode::TRANSACTION_ABORTABLE
            | ErrorCode::CONCURRENT_TRANSACTIONS
            | ErrorCode::INVALID_REQUEST => error.code,
            _ => ErrorCode::COORDINATOR_NOT_AVAILABLE,
        })
    }
}
