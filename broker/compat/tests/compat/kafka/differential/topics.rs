//! Requests about topics and their configs.

use tidegate_protocol::messages::create_partitions::CreatePartitionsTopic;
use tidegate_protocol::messages::create_topics::{CreatableTopic, CreatableTopicConfig};
use tidegate_protocol::messages::describe_configs::DescribeConfigsResource;
use tidegate_protocol::messages::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig,
};
use tidegate_protocol::messages::metadata::MetadataRequestTopic;
use tidegate_protocol::messages::*;

use super::Session;
use crate::kafka::list_offsets;

pub const TOPIC: i8 = 2;
const CONFIGS: [(&str, &str); 8] = [
    ("retention.ms", "1000000"),
    ("retention.ms", "soon"),
    ("cleanup.policy", "compact"),
    ("cleanup.policy", "burn"),
    ("segment.bytes", "10"),
    ("min.cleanable.dirty.ratio", "0.25"),
    ("compression.type", "zstd"),
    ("no.such.key", "1"),
];

impl Session {
    fn exists(&mut self, topic: &str) -> bool {
        self.settled(7, &list_offsets(topic, -1)).topics[0].partitions[0].error_code.is_ok()
    }

    /// Creates a topic, and waits until it is served. Kafka has then applied every earlier change too.
    pub fn create(&mut self, name: &str, num_partitions: i32, configs: &[(&str, &str)]) -> String {
        let name = self.name(name);
        let configs = configs
            .iter()
            .map(|&(name, value)| CreatableTopicConfig {
                name: name.into(),
                value: Some(value.into()),
            })
            .collect();
        let topics = vec![CreatableTopic {
            name: name.clone(),
            num_partitions,
            replication_factor: 1,
            configs,
            ..Default::default()
        }];
        self.settled(7, &CreateTopicsRequest { topics, ..Default::default() });
        tidegate_compat::wait_until("the topic", || self.exists(&name));
        name
    }
}

pub fn script(session: &mut Session) {
    for step in 0..45 {
        let name = session.pick(&["a", "a", "a", "a", "b", "b", "no spaces"]);
        let (name, (key, value), validate_only) =
            (session.name(name), session.pick(&CONFIGS), session.random.u8(..6) == 0);
        match session.random.u8(..10) {
            0..3 => {
                let configs =
                    Vec::from_iter((session.random.u8(..3) == 0).then(|| CreatableTopicConfig {
                        name: key.into(),
                        value: Some(value.into()),
                    }));
                let (num_partitions, replication_factor) =
                    (session.pick(&[-1, 0, 1, 2, 2]), session.pick(&[-1, 0, 1, 1, 1, 1, 2]));
                let topics = vec![CreatableTopic {
                    name,
                    num_partitions,
                    replication_factor,
                    configs,
                    ..Default::default()
                }];
                let outcome = |reply: &CreateTopicsResponse| {
                    (
                        reply.topics[0].error_code,
                        reply.topics[0].num_partitions,
                        reply.topics[0].replication_factor,
                    )
                };
                session.ask_viewing(
                    7,
                    &CreateTopicsRequest { topics, validate_only, ..Default::default() },
                    outcome,
                );
            }
            3 => drop(session.ask(
                (1, 5),
                &DeleteTopicsRequest {
                    topic_names: vec![name],
                    timeout_ms: 30_000,
                    ..Default::default()
                },
            )),
            4 => {
                let topics = vec![CreatePartitionsTopic {
                    name,
                    count: session.random.i32(0..5),
                    assignments: None,
                }];
                session.ask(
                    (0, 3),
                    &CreatePartitionsRequest { topics, timeout_ms: 30_000, validate_only },
                );
            }
            // A request with two faults may be refused for either.
            6 if session.exists(&name) && session.random.bool() => {
                let configs = vec![alter_configs::AlterableConfig {
                    name: key.into(),
                    value: Some(value.into()),
                }];
                let resources = vec![alter_configs::AlterConfigsResource {
                    resource_type: TOPIC,
                    resource_name: name,
                    configs,
                }];
                session.ask((0, 2), &AlterConfigsRequest { resources, validate_only });
            }
            5 | 6 if session.exists(&name) => {
                let configs = vec![AlterableConfig {
                    name: key.into(),
                    config_operation: session.pick(&[0, 0, 0, 1, 2]),
                    value: Some(value.into()),
                }];
                let resources = vec![AlterConfigsResource {
                    resource_type: TOPIC,
                    resource_name: name,
                    configs,
                }];
                session.ask((0, 1), &IncrementalAlterConfigsRequest { resources, validate_only });
            }
            5..9 => {
                let resources = vec![DescribeConfigsResource {
                    resource_type: TOPIC,
                    resource_name: name,
                    configuration_keys: Some(vec![key.into()]),
                }];
                session.ask((1, 4), &DescribeConfigsRequest { resources, ..Default::default() });
                continue;
            }
            _ => {
                let request = MetadataRequest {
                    topics: Some(vec![MetadataRequestTopic {
                        name: Some(name),
                        ..Default::default()
                    }]),
                    ..Default::default()
                };
                let version = session.random.i16(0..=13);
                session.ask_viewing(version, &request, |reply| {
                    let mut topics = reply.topics.clone();
                    topics[0].partitions.sort_by_key(|partition| partition.partition_index);
                    topics
                });
                continue;
            }
        }
        session.create(&format!("barrier-{step}"), 1, &[]);
    }
}
