//! Kafka Connect and MirrorMaker 2.

use std::process::Command;

use tidegate_compat::{
    Broker, Client, Kafka, Port, Process, Server, eventually, http_put, installed,
    mirror_maker_single_replicas, wait_until,
};
use tidegate_protocol::messages::OffsetFetchRequest;
use tidegate_protocol::messages::describe_configs::{
    DescribeConfigsRequest, DescribeConfigsResource,
};
use tidegate_protocol::records::Compression;

use super::{end_offset, numbered, numbers};

fn start(broker: &Broker, class: &str, properties: &str) -> Process {
    broker.write_file("connect.properties", properties);
    let mut command = Command::new("java");
    command
        .arg(format!("@{}", installed("mirror").display()))
        .arg(format!("org.apache.kafka.connect.{class}"));
    Process::spawn(command.arg(broker.folder().join("connect.properties")))
}

#[test]
fn a_distributed_worker_runs_a_connector() {
    let (broker, rest) = (Broker::start(&[]), Port::reserve());
    let storage = ["config", "offset", "status"]
        .map(|kind| format!("{kind}.storage.topic={kind}\n{kind}.storage.replication.factor=1\n"));
    let properties = format!(
        "bootstrap.servers={}
         group.id=connect
         listeners=http://{rest}
         plugin.discovery=service_load
         exactly.once.source.support=enabled
         key.converter=org.apache.kafka.connect.converters.ByteArrayConverter
         value.converter=org.apache.kafka.connect.converters.ByteArrayConverter
         {}",
        broker.bootstrap(),
        storage.concat(),
    );
    let _worker = start(&broker, "cli.ConnectDistributed", &properties);
    let connector = serde_json::json!({
        "connector.class": "org.apache.kafka.connect.mirror.MirrorHeartbeatConnector",
        "source.cluster.alias": "here",
        "target.cluster.bootstrap.servers": broker.bootstrap(),
        "heartbeats.topic.replication.factor": "1",
    });
    wait_until("the worker to take the connector", || {
        http_put(&rest, "/connectors/beat/config", &connector.to_string()).is_some()
    });
    assert!(broker.client(Client::FranzGo, "heartbeats").read_committed().consume(3).len() >= 3);
}

/// Gives `from` a topic with a config, and a group that has read part of it.
fn prepare(from: &impl Server, topic: &str) {
    from.tool(&format!(
        "kafka-topics --create --topic {topic} --partitions 1 --config retention.ms=987654321"
    ))
    .succeeds();
    from.wire().append(topic, Compression::None, &numbered(0..20));
    from.client(Client::FranzGo, topic).group(topic).consume(20);
    from.wire().append(topic, Compression::None, &numbered(20..30));
}

fn check_arrived(to: &impl Server, topic: &str) {
    wait_until("the records to arrive", || end_offset(to, topic) == 30);
    let moved = eventually("the group's offset to arrive", || {
        let reply = to
            .wire()
            .call_at(7, &OffsetFetchRequest { group_id: topic.into(), ..Default::default() });
        Some(reply.topics.first()?.partitions[0].committed_offset.0 as usize)
    });
    // MirrorMaker may translate an offset to an earlier one, but never to a later one.
    assert!((1..=20).contains(&moved), "{moved}");
    assert!(
        numbers(&to.client(Client::FranzGo, topic).group(topic).consume(30 - moved))
            .into_iter()
            .eq(moved..30)
    );
    let resources = vec![DescribeConfigsResource {
        resource_type: 2,
        resource_name: topic.into(),
        configuration_keys: Some(vec!["retention.ms".into()]),
    }];
    let described = to.wire().call(&DescribeConfigsRequest { resources, ..Default::default() });
    assert_eq!(described.results[0].configs[0].value.as_deref(), Some("987654321"));
}

#[test]
fn mirror_maker_moves_topics_configs_and_offsets_both_ways() {
    let (kafka, tidegate) = (Kafka::start(&[]), Broker::start(&[]));
    prepare(&kafka, "outbound");
    prepare(&tidegate, "inbound");
    // The settings of the migration page, with replicas and intervals that suit a test.
    let page = include_str!("../../../../../docs/migration.md");
    let documented = page.split("```properties").nth(1).unwrap().split("```").next().unwrap();
    let intervals = ["emit.checkpoints", "sync.group.offsets", "refresh.groups", "refresh.topics"];
    let properties = format!(
        "{documented}
         kafka.bootstrap.servers={}
         tidegate.bootstrap.servers={}
         kafka->tidegate.topics=outbound
         kafka->tidegate.enabled=true
         tidegate->kafka.topics=inbound
         kafka.plugin.discovery=service_load
         tidegate.plugin.discovery=service_load
         offset.storage.partitions=1
         status.storage.partitions=1
         {}{}",
        kafka.bootstrap(),
        tidegate.bootstrap(),
        mirror_maker_single_replicas(),
        intervals.map(|prefix| format!("{prefix}.interval.seconds=1\n")).concat(),
    );
    let _mirror = start(&tidegate, "mirror.MirrorMaker", &properties);
    check_arrived(&tidegate, "outbound");
    check_arrived(&kafka, "inbound");
}
