//! DescribeCluster.

use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::describe_cluster::DescribeClusterBroker;
use tidegate_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

use super::{Api, Session};

const BROKER_ENDPOINTS: i8 = 1;

impl Api for DescribeClusterRequest {
    async fn handle(self, session: &mut Session) -> DescribeClusterResponse {
        if self.endpoint_type != BROKER_ENDPOINTS {
            let error_message =
                Some("controllers have no endpoint of their own; use --bootstrap-server".into());
            return DescribeClusterResponse {
                error_code: ErrorCode::MISMATCHED_ENDPOINT_TYPE,
                error_message,
                ..Default::default()
            };
        }
        let image = session.node().cluster().replicas.image();
        let shown =
            image.brokers.values().filter(|broker| broker.is_live() || self.include_fenced_brokers);
        let brokers = shown.filter_map(|broker| {
            let endpoint = broker.registration.listeners.get(&session.listener.name)?;
            let (host, rack) = (endpoint.host.clone(), broker.registration.rack.clone());
            Some(DescribeClusterBroker {
                broker_id: broker.id(),
                host,
                port: endpoint.port.into(),
                rack,
                is_fenced: !broker.is_live(),
            })
        });
        DescribeClusterResponse {
            cluster_id: image.cluster_id.to_string(),
            controller_id: session.controller_for_clients(&image),
            brokers: brokers.collect(),
            cluster_authorized_operations: session
                .cluster_operations(self.include_cluster_authorized_operations),
            ..Default::default()
        }
    }
}
