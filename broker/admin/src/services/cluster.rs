//! `ClusterService`.

use std::collections::BTreeMap;

use tidegate_metadata::{AclOperation, Revised};
use tidegate_proto as proto;
use tidegate_protocol::NodeId;

use super::{Call, Outcome, intent};
use crate::enums::Numbered;

service!(cluster_service_server::ClusterService {
    get_cluster(GetClusterRequest) -> GetClusterResponse,
    add_broker(AddBrokerRequest) -> AddBrokerResponse,
    drain_broker(DrainBrokerRequest) -> DrainBrokerResponse,
    remove_broker(RemoveBrokerRequest) -> RemoveBrokerResponse,
});

impl Call {
    async fn get_cluster(&self, _: proto::GetClusterRequest) -> Outcome<proto::GetClusterResponse> {
        self.node.authorize_cluster(&self.caller, AclOperation::Describe)?;
        // An operator needs this call most when there is no quorum to ask.
        let quorum = self.node.cluster().quorum_status().await.ok();
        let is_voter =
            |id| quorum.as_ref().map(|it| it.members.iter().any(|it| it.id == id && it.is_voter));
        let image = self.image();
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
}
