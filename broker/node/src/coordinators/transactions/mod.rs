//! Kafka's requests about transactions and producer ids.

mod add_partitions;
mod describe;
mod local;
mod machine;
mod markers;
mod producer;
mod producer_ids;

use std::sync::Arc;

use tidegate_cluster::{MetadataWriter, ReplicaManager};
use tidegate_metadata::{AclOperation, ResourceType};
use tidegate_protocol::ErrorCode;

pub(crate) use self::local::LocalTransactions;
use self::machine::TransactionMachine;
pub(crate) use self::markers::MarkerWriter;
use self::producer_ids::ProducerIds;
use super::loaded::LoadedCoordinator;
use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::changes::Changes;

pub struct Transactions {
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    changes: Arc<Changes>,
    transactions: Arc<LocalTransactions>,
    markers: Arc<MarkerWriter>,
    producer_ids: ProducerIds,
}

impl Transactions {
    pub(crate) fn new(
        authorizer: &Arc<Authorizer>,
        replicas: &Arc<ReplicaManager>,
        changes: &Arc<Changes>,
        transactions: &Arc<LocalTransactions>,
        markers: &Arc<MarkerWriter>,
        writer: &Arc<MetadataWriter>,
    ) -> Arc<Self> {
        Arc::new(Self {
            authorizer: authorizer.clone(),
            replicas: replicas.clone(),
            changes: changes.clone(),
            transactions: transactions.clone(),
            markers: markers.clone(),
            producer_ids: ProducerIds::new(writer),
        })
    }

    /// Authorizes the caller on a transactional id, and returns its coordinator.
    async fn transaction_coordinator(
        &self,
        caller: &Caller,
        right: AclOperation,
        transactional_id: &str,
    ) -> Result<Arc<LoadedCoordinator<TransactionMachine>>, ErrorCode> {
        self.authorizer.check_right(
            caller,
            right,
            ResourceType::TransactionalId,
            transactional_id,
        )?;
        self.transactions.for_id(transactional_id).await
    }
}
