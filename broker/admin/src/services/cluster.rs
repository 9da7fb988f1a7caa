//! `ClusterService`.

use std::collections::BTreeMap;

use tidegate_metadata::{AclOperation, Revised};
use tidegate_proto as proto;
use tidegate_protocol::{NodeId, TopicPartition};

use super::{Call, Outcome, intent};
use crate::enums::Numbered;

service!(cluster_service_server::ClusterService {
    get_cluster(GetClusterRequest) -> GetClusterResponse,
    add_broker(AddBrokerRequest) -> AddBrokerResponse,
    drain_broker(DrainBrokerRequest) -> DrainBrokerResponse,
    remove_broker(RemoveBrokerRequest) -> RemoveBrokerResponse,
    accept_loss(AcceptLossRequest) -> AcceptLossResponse,
});

impl Call {
    async fn get_cluster(&self, _: proto::GetClusterRequest) -> Outcome<proto::GetClusterResponse> {
        self.node.authorize_cluster(&self.caller, AclOperation::Describe)?;
        // An operator needs this call most when there is no quorum to ask.
        let (cluster, image) = (self.node.cluster(), self.image());
        let quorum = cluster.controller.quorum_status().await.ok();
        let reachable = match quorum.is_none() && !cluster.controller.has_quorum() {
            true => {
                Some(cluster.controller.reachable(&image.brokers.keys().copied().collect()).await)
            }
            false => None,
        };
        let is_voter =
            |id| quorum.as_ref().map(|it| it.members.iter().any(|it| it.id == id && it.is_voter));
        let describe = |(&id, broker): (&NodeId, &std::sync::Arc<tidegate_metadata::Broker>)| {
            let listeners = broker.registration.listeners.iter();
            let broker = proto::Broker {
                id: id.0,
                state: broker.state.number(),
                draining: broker.draining,
                voter: is_voter(id),
                listeners: listeners.map(|(name, at)| (name.clone(), at.to_string())).collect(),
                rack: broker.registration.rack.clone(),
                version: broker.registration.software_version.clone(),
                revision: image.revision_of(&Revised::Broker(id)),
                feature_level: broker.registration.feature_level.0,
                reachable: reachable.as_ref().map(|ids| ids.contains(&id)),
                ..Default::default()
            };
            (id, broker)
        };
        let mut brokers: BTreeMap<_, _> = image.brokers.iter().map(describe).collect();
        let (mut under_replicated_partitions, mut unavailable_partitions) = (0, 0);
        for (_, _, state) in image.partitions() {
            under_replicated_partitions +=
                u32::from(state.isr.len() < state.replicas.len() - state.adding.len());
            unavailable_partitions += u32::from(!state.leader.is_set());
            for &id in &state.replicas {
                brokers.entry(id).and_modify(|broker| {
                    broker.replicas += 1;
                    broker.leaders += u32::from(id == state.leader);
                });
            }
        }
        Ok(proto::GetClusterResponse {
            cluster_id: image.cluster_id.to_string(),
            controller_id: quorum.map(|quorum| quorum.leader.0),
            revision: image.revision,
            brokers: brokers.into_values().collect(),
            under_replicated_partitions,
            unavailable_partitions,
            feature_level: image.feature_level.0,
            quorum_lost: reachable.is_some(),
            damaged_replicas: image.partitions().map(|(_, _, it)| it.damage.len() as u32).sum(),
        })
    }

    async fn add_broker(
        &self,
        request: proto::AddBrokerRequest,
    ) -> Outcome<proto::AddBrokerResponse> {
        let (broker, intent) = (NodeId(request.id), intent(request.validate_only));
        self.node.add_broker(&self.caller, broker, request.expected_revision, intent).await?;
        Ok(proto::AddBrokerResponse {})
    }

    async fn drain_broker(
        &self,
        request: proto::DrainBrokerRequest,
    ) -> Outcome<proto::DrainBrokerResponse> {
        let (broker, intent) = (NodeId(request.id), intent(request.validate_only));
        self.node
            .drain_broker(&self.caller, broker, !request.cancel, request.expected_revision, intent)
            .await?;
        Ok(proto::DrainBrokerResponse {})
    }

    async fn remove_broker(
        &self,
        request: proto::RemoveBrokerRequest,
    ) -> Outcome<proto::RemoveBrokerResponse> {
        let (broker, intent) = (NodeId(request.id), intent(request.validate_only));
        self.node.remove_broker(&self.caller, broker, request.expected_revision, intent).await?;
        Ok(proto::RemoveBrokerResponse {})
    }

    async fn accept_loss(
        &self,
        request: proto::AcceptLossRequest,
    ) -> Outcome<proto::AcceptLossResponse> {
        let (topic, intent) =
            (Some(&*request.topic).filter(|it| !it.is_empty()), intent(request.validate_only));
        let losses =
            self.node.accept_loss(&self.caller, topic, &request.partitions, intent).await?;
        let describe = |(name, cause): (TopicPartition, String)| proto::AcceptedLoss {
            topic: name.topic.to_string(),
            partition: name.partition as u32,
            cause,
        };
        Ok(proto::AcceptLossResponse { partitions: losses.into_iter().map(describe).collect() })
    }
}
