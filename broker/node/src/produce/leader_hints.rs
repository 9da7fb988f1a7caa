//! Tells a client that came to the wrong broker who leads the partition (KIP-951), which saves it
//! a Metadata request.

use std::sync::Arc;

use tidegate_cluster::Cluster;
use tidegate_protocol::messages::{FetchResponse, ProduceResponse, fetch, produce};
use tidegate_protocol::{ErrorCode, LeaderEpoch, NodeId, TopicId};

use crate::{Caller, Node};

pub(crate) struct LeaderHints {
    cluster: Arc<Cluster>,
    listener: Arc<str>,
}

struct Leader {
    id: NodeId,
    epoch: LeaderEpoch,
    host: String,
    port: i32,
    rack: Option<String>,
}

impl LeaderHints {
    pub fn new(node: &Node, caller: &Caller) -> Self {
        Self { cluster: node.cluster.clone(), listener: caller.listener.clone() }
    }

    pub fn add_to_produce(&self, response: &mut ProduceResponse) {
        for topic in &mut response.responses {
            for partition in &mut topic.partition_responses {
                let found =
                    self.find(partition.error_code, &topic.name, topic.topic_id, partition.index);
                let Some(Leader { id, epoch, host, port, rack }) = found else { continue };
                partition.current_leader =
                    produce::LeaderIdAndEpoch { leader_id: id, leader_epoch: epoch };
                if response.node_endpoints.iter().all(|known| known.node_id != id) {
                    response.node_endpoints.push(produce::NodeEndpoint {
                        node_id: id,
                        host,
                        port,
                        rack,
                    });
                }
            }
        }
    }

    pub fn add_to_fetch(&self, response: &mut FetchResponse) {
        for topic in &mut response.responses {
            for partition in &mut topic.partitions {
                let found = self.find(
                    partition.error_code,
                    &topic.topic,
                    topic.topic_id,
                    partition.partition_index,
                );
                let Some(Leader { id, epoch, host, port, rack }) = found else { continue };
                partition.current_leader =
                    fetch::LeaderIdAndEpoch { leader_id: id, leader_epoch: epoch };
                if response.node_endpoints.iter().all(|known| known.node_id != id) {
                    response.node_endpoints.push(fetch::NodeEndpoint {
                        node_id: id,
                        host,
                        port,
                        rack,
                    });
                }
            }
        }
    }

    /// A reply has the topic's name or its id, depending on its version.
    fn find(&self, error: ErrorCode, name: &str, id: TopicId, index: i32) -> Option<Leader> {
        if !matches!(error, ErrorCode::NOT_LEADER_OR_FOLLOWER | ErrorCode::FENCED_LEADER_EPOCH) {
            return None;
        }
        let image = self.cluster.replicas.image();
        let name = if id.is_set() { image.names.get(&id)? } else { name };
        let state = image.topic_behind(name)?.partition(index)?;
        let registration =
            &image.brokers.get(&state.leader).filter(|it| it.is_live())?.registration;
        let endpoint = registration.listeners.get(&*self.listener)?;
        Some(Leader {
            id: state.leader,
            epoch: state.leader_epoch,
            host: endpoint.host.clone(),
            port: endpoint.port.into(),
            rack: registration.rack.clone(),
        })
    }
}
