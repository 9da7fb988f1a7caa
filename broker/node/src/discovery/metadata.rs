//! Metadata. A view appears as a topic, with the partitions of its underlying topic.

use tidegate_metadata::{Endpoint, Image, Intent, ResourceType, is_internal_topic};
use tidegate_plugin_api::Operation;
use tidegate_protocol::messages::metadata::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use tidegate_protocol::messages::{MetadataRequest, MetadataResponse};
use tidegate_protocol::{ErrorCode, TopicId, distinct};

use super::{Discovery, leader_of, offline_replicas};
use crate::admin::TopicSpec;
use crate::caller::Caller;
use crate::lookup::endpoint_of;

/// The most topics that one request creates. The client asks for the others again.
const MAX_AUTO_CREATES: usize = 100;

impl Discovery {
    pub async fn metadata(
        &self,
        caller: &Caller,
        version: i16,
        request: MetadataRequest,
    ) -> MetadataResponse {
        self.departures.await_failover().await;
        let mut topics = Vec::new();
        let mut names = Vec::new();
        match request.topics.filter(|asked| version > 0 || !asked.is_empty()) {
            None => names.extend(
                self.visible_topics(caller, &self.replicas.image())
                    .iter()
                    .map(|name| name.to_string()),
            ),
            Some(asked) => {
                let mut creates = 0..MAX_AUTO_CREATES;
                for topic in distinct(asked, |topic| {
                    (topic.topic_id, topic.name.clone().filter(|_| !topic.topic_id.is_set()))
                }) {
                    let image = self.replicas.image();
                    let by_id = topic
                        .topic_id
                        .is_set()
                        .then(|| image.names.get(&topic.topic_id).map(|name| name.to_string()));
                    let Some(name) = by_id.unwrap_or(topic.name) else {
                        topics.push(failed(ErrorCode::UNKNOWN_TOPIC_ID, None, topic.topic_id));
                        continue;
                    };
                    let outcome = match self.check_visible(caller, &image, &name) {
                        Err(error)
                            if error.code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                                && request.allow_auto_topic_creation
                                && creates.next().is_some() =>
                        {
                            Err(self.auto_create(caller, &name).await.into())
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
        let image = self.replicas.image();
        for name in names {
            let mut topic = describe(caller, &image, name);
            if let Some(name) =
                topic.name.as_ref().filter(|_| request.include_topic_authorized_operations)
            {
                topic.topic_authorized_operations =
                    self.authorizer.authorized_operations(caller, ResourceType::Topic, name);
            }
            topics.push(topic);
        }
        let brokers = image.live_brokers().filter_map(|broker| {
            let Endpoint { host, port } =
                endpoint_of(&image, &caller.listener, broker.id())?.clone();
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
            controller_id: self.controller_for_clients(caller, &image),
            topics,
            cluster_authorized_operations: self
                .cluster_operations(caller, request.include_cluster_authorized_operations),
            ..Default::default()
        }
    }

    /// Creates a missing topic that a client has asked about, if the broker is set to, and returns
    /// the error for the reply. As on Kafka, only the client's next request finds the topic.
    async fn auto_create(&self, caller: &Caller, name: &str) -> ErrorCode {
        if !self.config.broker.auto_create_topics {
            return ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
        }
        let outcome = if is_internal_topic(name) {
            self.changes.ensure_internal_topic(name).await.map(drop)
        } else {
            let spec = TopicSpec { name: name.into(), ..TopicSpec::default() };
            self.topics
                .create_as(caller, spec, Operation::AutoCreate, Intent::Apply)
                .await
                .map(drop)
        };
        match outcome.map_err(|error| error.code) {
            Ok(()) => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            Err(ErrorCode::TOPIC_ALREADY_EXISTS) => match self.changes.await_topic(name).await {
                Some(_) => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                None => ErrorCode::LEADER_NOT_AVAILABLE,
            },
            Err(
                ErrorCode::REQUEST_TIMED_OUT
                | ErrorCode::KAFKA_STORAGE_ERROR
                | ErrorCode::THROTTLING_QUOTA_EXCEEDED,
            ) => ErrorCode::LEADER_NOT_AVAILABLE,
            Err(code) => code,
        }
    }
}

fn failed(error_code: ErrorCode, name: Option<String>, topic_id: TopicId) -> MetadataResponseTopic {
    MetadataResponseTopic { error_code, name, topic_id, ..Default::default() }
}

fn describe(caller: &Caller, image: &Image, name: String) -> MetadataResponseTopic {
    let Some((topic_id, topic)) = image.id_of(&name).zip(image.topic_behind(&name)) else {
        return failed(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, Some(name), TopicId::ZERO);
    };
    let partitions = topic.indexed_partitions().map(|(id, state)| {
        let (error_code, leader_id) = leader_of(image, &caller.listener, state);
        MetadataResponsePartition {
            error_code,
            partition_index: id.index,
            leader_id,
            leader_epoch: state.leader_epoch,
            replica_nodes: state.replicas.clone(),
            isr_nodes: state.isr.clone(),
            offline_replicas: offline_replicas(image, &caller.listener, state),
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
