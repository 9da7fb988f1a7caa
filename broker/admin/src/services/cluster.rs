//! `ClusterService`.

use tidegate_node::{BrokerReport, ElectionType};
use tidegate_proto as proto;
use tidegate_protocol::{ErrorCode, NodeId, TopicPartition};

use super::{Call, Outcome, count, intent};
use crate::enums::Numbered;
use crate::status::invalid;

service!(cluster_service_server::ClusterService {
    get_cluster(GetClusterRequest) -> GetClusterResponse,
    add_broker(AddBrokerRequest) -> AddBrokerResponse,
    drain_broker(DrainBrokerRequest) -> DrainBrokerResponse,
    remove_broker(RemoveBrokerRequest) -> RemoveBrokerResponse,
    accept_loss(AcceptLossRequest) -> AcceptLossResponse,
    elect_leaders(ElectLeadersRequest) -> ElectLeadersResponse,
});

impl Call {
    async fn get_cluster(&self, _: proto::GetClusterRequest) -> Outcome<proto::GetClusterResponse> {
        let report = self.node.broker_admin.describe_cluster(&self.caller).await?;
        Ok(proto::GetClusterResponse {
            cluster_id: report.cluster_id.to_string(),
            controller_id: report.controller.map(|id| id.0),
            revision: report.revision,
            brokers: report.brokers.iter().map(to_proto).collect(),
            under_replicated_partitions: report.under_replicated_partitions,
            unavailable_partitions: report.unavailable_partitions,
            feature_level: report.feature_level.0,
            quorum_lost: report.is_quorum_lost,
            damaged_replicas: report.damaged_replicas,
        })
    }

    async fn add_broker(
        &self,
        request: proto::AddBrokerRequest,
    ) -> Outcome<proto::AddBrokerResponse> {
        let (broker, intent) = (NodeId(request.id), intent(request.validate_only));
        self.node.broker_admin.add(&self.caller, broker, request.expected_revision, intent).await?;
        Ok(proto::AddBrokerResponse {})
    }

    async fn drain_broker(
        &self,
        request: proto::DrainBrokerRequest,
    ) -> Outcome<proto::DrainBrokerResponse> {
        let (broker, intent) = (NodeId(request.id), intent(request.validate_only));
        self.node
            .broker_admin
            .drain(&self.caller, broker, !request.cancel, request.expected_revision, intent)
            .await?;
        Ok(proto::DrainBrokerResponse {})
    }

    async fn remove_broker(
        &self,
        request: proto::RemoveBrokerRequest,
    ) -> Outcome<proto::RemoveBrokerResponse> {
        let (broker, intent) = (NodeId(request.id), intent(request.validate_only));
        self.node
            .broker_admin
            .remove(&self.caller, broker, request.expected_revision, intent)
            .await?;
        Ok(proto::RemoveBrokerResponse {})
    }

    async fn accept_loss(
        &self,
        request: proto::AcceptLossRequest,
    ) -> Outcome<proto::AcceptLossResponse> {
        let (topic, intent) =
            (Some(&*request.topic).filter(|it| !it.is_empty()), intent(request.validate_only));
        let losses = self
            .node
            .partition_admin
            .accept_loss(&self.caller, topic, &request.partitions, intent)
            .await?;
        let describe = |(name, cause): (TopicPartition, String)| proto::AcceptedLoss {
            topic: name.topic.to_string(),
            partition: name.partition as u32,
            cause,
        };
        Ok(proto::AcceptLossResponse { partitions: losses.into_iter().map(describe).collect() })
    }

    async fn elect_leaders(
        &self,
        proto::ElectLeadersRequest { topic, partitions, unclean }: proto::ElectLeadersRequest,
    ) -> Outcome<proto::ElectLeadersResponse> {
        let wanted = match (&*topic, &*partitions) {
            ("", []) => None,
            ("", _) => return Err(invalid("partitions need a topic")),
            (_, []) => {
                let report = self.node.topic_admin.describe(&self.caller, &topic)?;
                Some(vec![(topic, (0..report.summary.partitions).collect())])
            }
            _ => Some(vec![(topic, partitions.into_iter().map(count).collect())]),
        };
        let kind = if unclean { ElectionType::Unclean } else { ElectionType::Preferred };
        let results = self.node.partition_admin.elect_leaders(&self.caller, kind, wanted).await?;
        let elections = results.iter().flat_map(|(topic, partitions)| {
            let needed = partitions.iter().filter(|it| it.1.code != ErrorCode::ELECTION_NOT_NEEDED);
            needed.map(|(index, error)| proto::elect_leaders_response::Election {
                topic: topic.clone(),
                partition: index.cast_unsigned(),
                failure: if error.code.is_ok() { String::new() } else { error.to_string() },
            })
        });
        Ok(proto::ElectLeadersResponse { elections: elections.collect() })
    }
}

fn to_proto(report: &BrokerReport) -> proto::Broker {
    let (broker, registration) = (&report.broker, &report.broker.registration);
    let listeners = registration.listeners.iter();
    proto::Broker {
        id: broker.id().0,
        state: broker.state.number(),
        draining: broker.draining,
        voter: report.is_voter,
        listeners: listeners.map(|(name, at)| (name.clone(), at.to_string())).collect(),
        rack: registration.rack.clone(),
        version: registration.software_version.clone(),
        revision: report.revision,
        feature_level: registration.feature_level.0,
        reachable: report.is_reachable,
        replicas: report.replicas,
        leaders: report.leaders,
    }
}
