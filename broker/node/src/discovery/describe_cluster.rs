//! DescribeCluster.

use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::describe_cluster::DescribeClusterBroker;
use tidegate_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

use super::Discovery;
use crate::caller::Caller;

const BROKER_ENDPOINTS: i8 = 1;

impl Discovery {
    pub fn describe_cluster(
        &self,
        caller: &Caller,
        request: DescribeClusterRequest,
    ) -> DescribeClusterResponse {
        if request.endpoint_type != BROKER_ENDPOINTS {
            let error_message =
                Some("controllers have no endpoint of their own; use --bootstrap-server".into());
            return DescribeClusterResponse {
                error_code: ErrorCode::MISMATCHED_ENDPOINT_TYPE,
                error_message,
                ..Default::default()
            };
        }
        let image = self.replicas.image();
        let shown = image
            .brokers
            .values()
            .filter(|broker| broker.is_live() || request.include_fenced_brokers);
        let brokers = shown.filter_map(|broker| {
            let endpoint = broker.registration.listeners.get(&*caller.listener)?;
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
            controller_id: self.controller_for_clients(caller, &image),
            brokers: brokers.collect(),
            cluster_authorized_operations: self
                .cluster_operations(caller, request.include_cluster_authorized_operations),
            ..Default::default()
        }
    }
}
