//! Metadata. A view shows as a topic, with the partitions of the one under it.

use tidegate_metadata::{Endpoint, Image, ResourceType, is_internal_topic};
use tidegate_protocol::messages::metadata::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use tidegate_protocol::messages::{MetadataRequest, MetadataResponse};
use tidegate_protocol::{ErrorCode, TopicId};

use super::{Api, Session, distinct};

/// The most topics that one request creates. The client asks for the others again.
const MAX_AUTO_CREATES: usize = 100;

impl Api for MetadataRequest {
    async fn handle(self, session: &mut Session) -> MetadataResponse {
        let (node, caller) = (session.node(), &session.caller);
        let mut topics = Vec::new();
        let mut names = Vec::new();
        match self.topics.filter(|asked| session.version > 0 || !asked.is_empty()) {
            None => names.extend(
                node.visible_topics(caller, &node.cluster().replicas.image())
                    .iter()
                    .map(|name| name.to_string()),
            ),
            Some(asked) => {
                let mut creates = 0..MAX_AUTO_CREATES;
                for topic in distinct(asked, |topic| {
                    (topic.topic_id, topic.name.clone().filter(|_| !topic.topic_id.is_set()))
                }) {
                    let image = node.cluster().replicas.image();
                    let by_id = topic
                        .topic_id
                        .is_set()
                        .then(|| image.names.get(&topic.topic_id).map(|name| name.to_string()));
                    let Some(name) = by_id.unwrap_or(topic.name) else {
                        topics.push(failed(ErrorCode::UNKNOWN_TOPIC_ID, None, topic.topic_id));
                        continue;
                    };
                    let outcome = match node.check_visible(caller, &image, &name) {
                        Err(error)
                            if error.code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                                && self.allow_auto_topic_creation
                                && creates.next().is_some() =>
                        {
                            Err(node.auto_create(caller, &name).await.into())
                        }
                        outcome => outcome,
                    };
                    match outcome {
                        Ok(()) => names.push(name),
                        // An id must not reveal the name of a topic that the caller may not see.
                        Err(error) => topics.push(failed(
                            error.code,
                            (!topic.topic_id.is_set()).then_some(name),
                            topic.topic_id,
                        )),
                    }
                }
            }
        }
        let image = node.cluster().replicas.image();
        for name in names {
            let mut topic = describe(session, &image, name);
            if let Some(name) =
                topic.name.as_ref().filter(|_| self.include_topic_authorized_operations)
            {
                topic.topic_authorized_operations =
                    node.authorized_operations(caller, ResourceType::Topic, name);
            }
            topics.push(topic);
        }
        let brokers = image.live_brokers().filter_map(|broker| {
            let Endpoint { host, port } = session.endpoint_of(&image, broker.id())?.clone();
            Some(MetadataResponseBroker {
                node_id: broker.id(),
                host,
                port: port.into(),
                rack: broker.registration.rack.clone(),
            })
        });
        MetadataResponse {
            brokers: brokers.collect(),
            cluster_id: Some(image.cluster_id.to_string()),
            controller_id: session.controller_for_clients(&image),
            topics,
            cluster_authorized_operations: session
                .cluster_operations(self.include_cluster_authorized_operations),
            ..Default::default()
        }
    }
}

fn failed(error_code: ErrorCode, name: Option<String>, topic_id: TopicId) -> MetadataResponseTopic {
    MetadataResponseTopic { error_code, name, topic_id, ..Default::default() }
}

fn describe(session: &Session, image: &Image, name: String) -> MetadataResponseTopic {
    let Some((topic_id, topic)) = image.id_of(&name).zip(image.topic_behind(&name)) else {
        return failed(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, Some(name), TopicId::ZERO);
    };
    let partitions = topic.indexed_partitions().map(|(id, state)| {
        let (error_code, leader_id) = session.leader_of(image, state);
        MetadataResponsePartition {
            error_code,
            partition_index: id.index,
            leader_id,
            leader_epoch: state.leader_epoch,
            replica_nodes: state.replicas.clone(),
            isr_nodes: state.isr.clone(),
            offline_replicas: session.offline_replicas(image, state),
        }
    });
    MetadataResponseTopic {
        topic_id,
        is_internal: is_internal_topic(&name),
        name: Some(name),
        partitions: partitions.collect(),
        ..Default::default()
    }
}
