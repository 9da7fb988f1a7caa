//! Input that is unusual but that Apache Kafka takes gets the same answers here.

use std::io::Write;
use std::net::TcpStream;

use tidegate_compat::{Broker, Kafka, Server, Wire, batch, eventually, in_checkout};
use tidegate_protocol::frame::{decode_response, encode_request};
use tidegate_protocol::messages::*;
use tidegate_protocol::records::{Batch, BatchBuilder, Compression};
use tidegate_protocol::{ErrorCode, Offset, Request};

use super::sockets::reply;

#[test]
fn unusual_input_gets_the_answers_of_apache_kafka() {
    let settings = [
        "offsets.topic.num.partitions=1",
        "log.retention.ms=7200000",
        "log.segment.bytes=02000000",
        "advertised.listeners=PLAINTEXT://:9092",
    ];
    let (kafka, tidegate) = (Kafka::start(&settings), Broker::start(&settings));
    let (ours, theirs) = (answers(&tidegate), answers(&kafka));
    assert_eq!(ours.len(), theirs.len());
    ours.iter().zip(&theirs).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
}

fn answers(server: &impl Server) -> Vec<String> {
    let mut answers = auto_creation(&mut server.wire());
    answers.extend(configs(&mut server.wire()));
    answers.extend(commit_metadata(server));
    answers
}

/// Also shows what an empty advertised host stands for.
fn auto_creation(wire: &mut Wire) -> Vec<String> {
    let topic = metadata::MetadataRequestTopic { name: Some("new".into()), ..Default::default() };
    let request = MetadataRequest { topics: Some(vec![topic]), ..Default::default() };
    let first = wire.call_at(12, &request);
    let later = eventually("the topic", || {
        Some(wire.call_at(12, &request)).filter(|reply| reply.topics[0].error_code.is_ok())
    });
    vec![format!("{:?}", first.topics), format!("{:?}", later.brokers)]
}

fn configs(wire: &mut Wire) -> Vec<String> {
    let typed = [
        ("cleanup.policy", " delete, compact"),
        ("unclean.leader.election.enable", "False"),
        ("retention.bytes", " +0100 "),
        ("min.cleanable.dirty.ratio", ".000050"),
        ("compression.type", " zstd "),
    ];
    let configs = typed.map(|(name, value)| create_topics::CreatableTopicConfig {
        name: name.into(),
        value: Some(value.into()),
    });
    let topics = vec![create_topics::CreatableTopic {
        name: "typed".into(),
        num_partitions: 1,
        replication_factor: 1,
        configs: configs.into(),
        ..Default::default()
    }];
    let create = CreateTopicsRequest { topics, timeout_ms: 30_000, ..Default::default() };
    assert_eq!(wire.call(&create).topics[0].error_code, ErrorCode::NONE);

    let inherited = ["retention.ms", "segment.ms", "segment.jitter.ms", "segment.bytes"];
    let keys = typed.iter().map(|(name, _)| name).chain(&inherited).map(|&name| name.into());
    let resources = vec![describe_configs::DescribeConfigsResource {
        resource_type: 2,
        resource_name: "typed".into(),
        configuration_keys: Some(keys.collect()),
    }];
    let describe =
        DescribeConfigsRequest { resources, include_synonyms: true, ..Default::default() };
    let described = eventually("the topic", || {
        Some(wire.call(&describe).results.remove(0)).filter(|result| result.error_code.is_ok())
    });
    let lines = described.configs.iter().map(|it| {
        format!("{}={:?} from {}: {:?}", it.name, it.value, it.config_source, it.synonyms)
    });
    let mut lines: Vec<_> = lines.collect();
    lines.sort();
    lines
}

/// Sends a request with each `~` in it replaced by a byte that is not UTF-8.
fn call_mangled<R: Request>(server: &impl Server, version: i16, request: &R) -> R::Response {
    let mut frame = Vec::new();
    encode_request(&mut frame, request, version, 1, &"client~".into());
    frame[4..].iter_mut().filter(|byte| **byte == b'~').for_each(|byte| *byte = 0xc8);
    let mut socket = TcpStream::connect(server.bootstrap()).unwrap();
    socket.write_all(&frame).unwrap();
    let reply = reply(&mut socket).expect("the connection stays open");
    decode_response::<R>(&reply.into(), version).unwrap().1
}

fn commit_metadata(server: &impl Server) -> Vec<String> {
    let group_id = String::from("group~");
    let commit = |metadata: String| {
        let partitions = vec![offset_commit::OffsetCommitRequestPartition {
            committed_offset: Offset(7),
            committed_metadata: Some(metadata),
            ..Default::default()
        }];
        let topics = vec![offset_commit::OffsetCommitRequestTopic {
            name: "new".into(),
            partitions,
            ..Default::default()
        }];
        let commit =
            OffsetCommitRequest { group_id: group_id.clone(), topics, ..Default::default() };
        let code = eventually("the coordinator", || {
            call_mangled(
                server,
                2,
                &FindCoordinatorRequest { key: group_id.clone(), ..Default::default() },
            );
            let code = call_mangled(server, 7, &commit).topics[0].partitions[0].error_code;
            (!code.to_string().contains("COORDINATOR")).then_some(code)
        });
        let fetch =
            OffsetFetchRequest { group_id: group_id.clone(), topics: None, ..Default::default() };
        format!("{code} {:?}", call_mangled(server, 5, &fetch).topics)
    };
    ["\0\0\0\0\0\0\0~".into(), "~".repeat(4096), "~".repeat(4097)].map(commit).into()
}

/// Kafka's defaults come from a running Kafka, so the list in the manual cannot fall behind.
#[test]
fn the_manual_lists_every_default_that_differs_from_kafka() {
    const DEFAULT: i8 = 5;
    let defaults = |wire: &mut Wire| {
        let resources = vec![describe_configs::DescribeConfigsResource {
            resource_type: 4,
            resource_name: "1".into(),
            configuration_keys: None,
        }];
        let request =
            DescribeConfigsRequest { resources, include_synonyms: true, ..Default::default() };
        let configs = wire.call(&request).results.remove(0).configs.into_iter();
        let default = |config: describe_configs::DescribeConfigsResourceResult| {
            let own =
                config.synonyms.iter().find(|it| it.source == DEFAULT && it.name == config.name);
            let value = own?.value.clone()?;
            Some((config.name, value))
        };
        configs.filter_map(default).collect::<std::collections::BTreeMap<_, _>>()
    };
    let (kafka, tidegate) = (Kafka::start(&[]), Broker::start(&[]));
    let (theirs, ours) = (defaults(&mut kafka.wire()), defaults(&mut tidegate.wire()));
    assert!(ours.keys().filter(|name| theirs.contains_key(*name)).count() > 50);
    let page = std::fs::read_to_string(in_checkout("docs/configuration.md")).unwrap();
    let listed = page.split("## Broker settings").next().unwrap();
    for (name, ours) in &ours {
        if let Some(theirs) = theirs.get(name).filter(|theirs| *theirs != ours) {
            assert!(
                listed.contains(&format!("| `{name}` |")),
                "{name} is {ours}, and on Kafka {theirs}"
            );
        }
    }
}

#[test]
fn records_with_wrong_offset_deltas_are_stored_at_their_true_offsets() {
    let broker = Broker::start(&[]);
    broker.admin(&["topic create orders"]);
    let mut wire = broker.wire();
    for codec in [Compression::None, Compression::Zstd] {
        let sound = batch(wire.new_producer(), codec, &super::numbered(0..3));
        let (sound, mut scratch) = (Batch::parse(&sound).unwrap(), Vec::new());
        let mut builder = BatchBuilder::replacing(sound.header).unwrap();
        for mut record in sound.records(&mut scratch, 1 << 20).unwrap().flatten() {
            record.offset_delta = 2 - record.offset_delta;
            builder.keep(&sound.header, &record);
        }
        let reversed = builder.finish().into();
        // The second is a retry, and must not be stored again.
        (0..2).for_each(|_| {
            assert_eq!(wire.produce("orders", 0, &reversed).error_code, ErrorCode::NONE)
        });
    }
    let stored = broker.records("orders");
    assert_eq!(super::numbers(&stored), [0, 1, 2, 0, 1, 2]);
    assert!(stored.iter().map(|record| record.offset.unwrap()).eq(0..6));
}
