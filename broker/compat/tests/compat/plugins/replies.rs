//! What producers and consumers are told when a write is routed, slow, refused or misdirected.

use tidegate_compat::{Client, Kafka, Server, Wire, batches, produce_request, wait_until};
use tidegate_protocol::messages::MetadataRequest;
use tidegate_protocol::{ErrorCode, ProducerId};

use super::views::for_each_client;
use super::*;
use crate::cluster::calm_cluster;
use crate::kafka::fetching::fetch;

#[test]
fn no_client_reports_a_plausible_offset_for_a_routed_record() {
    let broker = Broker::start(&[]);
    broker
        .admin(&["topic create orders --partitions 3", "plugin attach round-robin --topic orders"]);
    for_each_client(|client| {
        let records = (0..300).map(|it| Record::new(it).to_partition(0));
        let offsets =
            Vec::from_iter(broker.client(client, "orders").produce(records).iter().map(|it| it.1));
        assert!(offsets.iter().all(|offset| *offset < 0), "{offsets:?}");
        // Java takes only -1 for unknown.
        assert!(client != Client::Java || offsets == [-1; 300], "{offsets:?}");
    });
}

#[test]
fn a_stalled_write_holds_up_no_other_producer() {
    let broker = Broker::start(&[]);
    deploy_misbehaving(&broker, "record-policy");
    broker.admin(&[
        "topic create orders --config durability=write",
        "plugin attach bad-record-policy --topic orders --param act=flood-log --param on=stall --timeout-ms 10000",
    ]);
    let mut wire = broker.wire();
    let stalled = wire.new_producer();
    let write = |wire: &mut Wire, header, values: &[&str]| {
        wire.produce("orders", 0, &batch_of(header, values)).error_code
    };
    assert_eq!(write(&mut wire, BatchHeader::default(), &["fine"]), ErrorCode::NONE);
    let mut stalling = broker.wire();
    let batch = batch_of(stalled, &["stall"; 4000]);
    stalling.send(9, &tidegate_compat::produce_request("orders", 0, batch));
    wait_until("the write to stall", || {
        !broker.cli("plugin logs bad-record-policy").succeeds().is_empty()
    });
    for step in 1..=64 {
        let header =
            BatchHeader { producer_id: ProducerId(stalled.producer_id.0 + step), ..stalled };
        assert_eq!(write(&mut wire, header, &["fine"]), ErrorCode::NONE);
    }
    let stats = &describe(&broker, "bad-record-policy")["attachments"][0]["stats"];
    assert_eq!(stats["failures"], 0, "the stall has ended");
}

#[test]
fn a_refused_batch_is_logged_once_with_who_what_and_why() {
    let mut broker = Broker::start(&[]);
    broker.admin(&["topic create state --config cleanup.policy=compact"]);
    let (mut wire, keyless) = (broker.wire(), batch_of(BatchHeader::default(), &["x"]));
    for _ in 0..50 {
        assert_eq!(wire.produce("state", 0, &keyless).error_code, ErrorCode::INVALID_RECORD);
    }
    let log = broker.process().log();
    let lines: Vec<_> = log.lines().filter(|line| line.contains("refused a batch")).collect();
    assert!((1..=2).contains(&lines.len()), "{log}");
    assert!(["User:ANONYMOUS", "state", "key"].iter().all(|part| lines[0].contains(part)), "{log}");
}

#[test]
fn an_old_fetch_gets_only_errors_that_it_knows() {
    let broker = Broker::start(&[]);
    broker.admin(&[
        "topic create orders",
        "view create a --topic orders --plugin header-filter --param name=n --param equals=v",
        "plugin disable header-filter",
    ]);
    let code = |version| {
        broker.wire().call_at(version, &fetch(&[0], 1 << 20)).responses[0].partitions[0].error_code
    };
    assert_eq!(
        [code(5), code(6)],
        [ErrorCode::NOT_LEADER_OR_FOLLOWER, ErrorCode::KAFKA_STORAGE_ERROR]
    );
}

/// Kafka 3 refused this below v10. kafka-python 2.0 reads zstd with v4.
#[test]
fn an_old_fetch_reads_a_zstd_topic_as_it_does_from_kafka() {
    let servers: [&dyn Server; 2] = [&Kafka::start(&[]), &Broker::start(&[])];
    for server in servers {
        server.tool("kafka-topics --create --topic a --config compression.type=zstd").succeeds();
        server.client(Client::FranzGo, "a").produce([Record::new("x")]);
        let reply = server.wire().call_at(4, &fetch(&[0], 1 << 20));
        assert_eq!(
            batches(&reply.responses[0].partitions[0])[0].0.compression(),
            Ok(Compression::Zstd)
        );
    }
}

#[test]
fn a_broker_that_does_not_lead_names_the_one_that_does() {
    let cluster = calm_cluster(&[]);
    cluster[0].admin(&["topic create a --replication-factor 2"]);
    let topic = cluster[0]
        .wire()
        .call(&MetadataRequest { topics: None, ..Default::default() })
        .topics
        .remove(0);
    let (leader, epoch) = (topic.partitions[0].leader_id, topic.partitions[0].leader_epoch);
    let address = cluster[leader.0 as usize - 1].bootstrap();
    for other in cluster.iter().filter(|it| it.bootstrap() != address) {
        let mut wire = other.wire();
        let reply =
            wire.call_at(10, &produce_request("a", 0, batch_of(BatchHeader::default(), &["x"])));
        let (hint, node) =
            (&reply.responses[0].partition_responses[0].current_leader, &reply.node_endpoints[0]);
        assert_eq!((hint.leader_id, hint.leader_epoch, node.node_id), (leader, epoch, leader));
        assert_eq!(format!("{}:{}", node.host, node.port), address);

        let mut request = fetch(&[0], 1 << 20);
        request.topics[0].topic_id = topic.topic_id;
        let reply = wire.call_at(16, &request);
        let (hint, node) =
            (&reply.responses[0].partitions[0].current_leader, &reply.node_endpoints[0]);
        assert_eq!((hint.leader_id, hint.leader_epoch, node.node_id), (leader, epoch, leader));
        assert_eq!(format!("{}:{}", node.host, node.port), address);
    }
}
