//! Tells a client that came to the wrong broker who leads the partition (KIP-951), which saves it
//! a Metadata request.

use std::sync::Arc;

use tidegate_cluster::ReplicaManager;
use tidegate_protocol::messages::{FetchResponse, ProduceResponse, fetch, produce};
use tidegate_protocol::{ErrorCode, LeaderEpoch, NodeId, TopicId};

use crate::caller::Caller;
use crate::lookup::endpoint_of;

pub(crate) struct LeaderHints {
    replicas: Arc<ReplicaManager>,
    listener: Arc<str>,
}

struct Leader {
    id: NodeId,
    epoch: LeaderEpoch,
    host: String,
    port: i32,
    rack: Option<String>,
}

/// Defines the method for one API. The two replies have the same shape, under different names.
macro_rules! add_hints {
    ($method:ident, $response:ty, $api:ident, $name:ident, $partitions:ident, $index:ident) => {
        pub fn $method(&self, response: &mut $response) {
            for topic in &mut response.responses {
                for partition in &mut topic.$partitions {
                    let (error, index) = (partition.error_code, partition.$index);
                    let found = self.find(error, &topic.$name, topic.topic_id, index);
                    let Some(Leader { id, epoch, host, port, rack }) = found else { continue };
                    partition.current_leader =
                        $api::LeaderIdAndEpoch { leader_id: id, leader_epoch: epoch };
                    let endpoints = &mut response.node_endpoints;
                    if endpoints.iter().all(|known| known.node_id != id) {
                        endpoints.push($api::NodeEndpoint { node_id: id, host, port, rack });
                    }
                }
            }
        }
    };
}

impl LeaderHints {
    pub fn new(replicas: &Arc<ReplicaManager>, caller: &Caller) -> Self {
        Self { replicas: replicas.clone(), listener: caller.listener.clone() }
    }

    add_hints!(add_to_produce, ProduceResponse, produce, name, partition_responses, index);
    add_hints!(add_to_fetch, FetchResponse, fetch, topic, partitions, partition_index);

    /// The hint for one partition of a reply to a share consumer. It adds the leader to `endpoints`.
    pub fn for_share(
        &self,
        error: ErrorCode,
        (id, index): (TopicId, i32),
        endpoints: &mut Vec<fetch::NodeEndpoint>,
    ) -> fetch::LeaderIdAndEpoch {
        let found = self.find(error, "", id, index).filter(|it| it.id != self.replicas.id());
        let Some(Leader { id, epoch, host, port, rack }) = found else { return Default::default() };
        if endpoints.iter().all(|known| known.node_id != id) {
            endpoints.push(fetch::NodeEndpoint { node_id: id, host, port, rack });
        }
        fetch::LeaderIdAndEpoch { leader_id: id, leader_epoch: epoch }
    }

    /// A reply has the topic's name or its id, depending on its version.
    fn find(&self, error: ErrorCode, name: &str, id: TopicId, index: i32) -> Option<Leader> {
        if !matches!(error, ErrorCode::NOT_LEADER_OR_FOLLOWER | ErrorCode::FENCED_LEADER_EPOCH) {
            return None;
        }
        let image = self.replicas.newest_image();
        let name = if id.is_set() { image.names.get(&id)? } else { name };
        let state = image.topic_behind(name)?.partition(index)?;
        let endpoint = endpoint_of(&image, &self.listener, state.leader)?;
        Some(Leader {
            id: state.leader,
            epoch: state.leader_epoch,
            host: endpoint.host.clone(),
            port: endpoint.port.into(),
            rack: image.brokers.get(&state.leader)?.registration.rack.clone(),
        })
    }
}
