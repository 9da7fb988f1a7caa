//! The transactions that this broker coordinates. Nothing here checks ACLs.

use std::sync::Arc;

use tidegate_cluster::{ReplicaManager, Tasks};
use tidegate_coordinator::transaction::{Producer, Protocol};
use tidegate_metadata::Image;
use tidegate_metadata::config::StaticConfig;
use tidegate_protocol::{ApiError, ErrorCode, TopicPartition};
use tidegate_rpc::Network;

use super::machine::TransactionMachine;
use super::markers::MarkerSender;
use crate::coordinators::loaded::LoadedCoordinator;
use crate::coordinators::set::CoordinatorSet;
use crate::coordinators::verifier::AddOrVerifyPartition;

pub(crate) struct LocalTransactions {
    coordinators: CoordinatorSet<TransactionMachine>,
}

impl LocalTransactions {
    pub fn start(
        config: &Arc<StaticConfig>,
        network: &Arc<Network>,
        replicas: &Arc<ReplicaManager>,
        tasks: &Tasks,
    ) -> Arc<Self> {
        let (settings, sender) = (config.clone(), MarkerSender::new(network, replicas));
        let coordinators = CoordinatorSet::new(&config.broker, replicas, tasks, move || {
            TransactionMachine::new(&settings.broker, &sender)
        });
        let transactions = Arc::new(Self { coordinators });
        network.router().serve(&transactions, Self::add_or_verify_partition);
        let following = transactions.clone();
        tasks.spawn(async move { following.coordinators.follow_metadata(drop).await });
        transactions
    }

    pub(super) async fn for_id(
        &self,
        id: &str,
    ) -> Result<Arc<LoadedCoordinator<TransactionMachine>>, ErrorCode> {
        self.coordinators.for_key(id).await
    }

    pub(super) async fn all(
        &self,
    ) -> Result<Vec<Arc<LoadedCoordinator<TransactionMachine>>>, ErrorCode> {
        self.coordinators.all().await
    }

    async fn add_or_verify_partition(
        self: Arc<Self>,
        call: AddOrVerifyPartition,
    ) -> Result<(), ApiError> {
        let (id, producer) =
            (&call.transactional_id, Producer { id: call.producer_id, epoch: call.producer_epoch });
        let coordinator = self.for_id(id).await?;
        let updating = coordinator.update(|transactions, context| match call.add {
            // This broker would send no marker to a partition that it does not know, so the leader
            // must retry.
            true if !exists(context.image, &call.partition) => {
                Err(ErrorCode::COORDINATOR_NOT_AVAILABLE)
            }
            true => transactions.add_partitions(
                id,
                producer,
                std::slice::from_ref(&call.partition),
                Protocol::V2,
                context.now,
            ),
            false => transactions.verify_partition(id, producer, &call.partition),
        });
        Ok(updating.await?)
    }
}

pub(super) fn exists(image: &Image, partition: &TopicPartition) -> bool {
    image
        .topics
        .get(&partition.topic)
        .is_some_and(|topic| topic.partition(partition.partition).is_some())
}
