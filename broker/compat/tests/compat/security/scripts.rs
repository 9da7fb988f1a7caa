//! What a team's scripts set through Kafka's tools.

use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;

use tidegate_compat::{Client, Record, Server, batches, wait_until};
use tidegate_protocol::ErrorCode;
use tidegate_protocol::records::Compression;

use super::*;

#[test]
fn an_acl_applies_to_a_range_of_addresses() {
    let (broker, port) = with_login_port();
    as_root(&broker, "topic create orders").succeeds();
    let read = || log_in(&port, "holder").fetch("orders", 0, 1).error_code;
    for (range, expected) in [
        ("10.0.0.0/8", ErrorCode::TOPIC_AUTHORIZATION_FAILED),
        ("::/0", ErrorCode::TOPIC_AUTHORIZATION_FAILED),
        ("127.0.0.0/8", ErrorCode::OFFSET_OUT_OF_RANGE),
    ] {
        holding(&broker, &[&format!("read --topic orders --host {range}")], || {
            assert_eq!(read(), expected)
        });
    }
    let rights = ["read --topic orders", "read --topic orders --host 127.0.0.0/30 --deny"];
    holding(&broker, &rights, || assert_eq!(read(), ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    as_root(&broker, "acl create --principal User:a --operation read --topic t --host 10.0.0.0/33")
        .fails_with("10.0.0.0/8");
}

#[test]
fn connection_limits_change_while_the_broker_runs() {
    let broker = Broker::start(&[]);
    let is_admitted = || {
        let socket = TcpStream::connect(broker.bootstrap()).unwrap();
        socket.set_read_timeout(Some(std::time::Duration::from_millis(500))).unwrap();
        socket.peek(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    };
    let _held = broker.wire();
    broker.tool("kafka-configs --alter --entity-type brokers --entity-default --add-config max.connections.per.ip=1").succeeds();
    wait_until("a refusal", || !is_admitted());
    broker.admin(&["cluster alter --config max.connections.per.ip.overrides=localhost:100"]);
    assert!(is_admitted());
    broker.admin(&["cluster alter --config max.connections=1"]);
    wait_until("a refusal", || !is_admitted());
}

#[test]
fn a_topics_compression_level_and_preallocation_take_effect() {
    let broker = Broker::start(&[]);
    let mut random = fastrand::Rng::with_seed(1);
    let words = ["order", "paid", "shipped", "customer", "amount", "refund", "parcel"];
    let mut sentence =
        || (0..40).map(|_| random.choice(words).unwrap()).collect::<Vec<_>>().join(" ");
    let records: Vec<_> = (0..200).map(|_| Record::new(sentence())).collect();
    for (codec, low, high) in [("gzip", 1, 9), ("lz4", 9, 12), ("zstd", -5, 19)] {
        let [fast, small] = [low, high].map(|level| {
            let topic = format!("{codec}{level}");
            broker.admin(&[&format!("topic create {topic} --config compression.type={codec} --config compression.{codec}.level={level}")]);
            broker.wire().append(&topic, Compression::None, &records);
            batches(&broker.wire().fetch(&topic, 0, 0))[0].0.size_bytes
        });
        assert!(small < fast, "{codec}: {small} and {fast}");
    }
    assert_eq!(broker.client(Client::Java, "lz412").consume(200)[199].value, records[199].value);

    broker.admin(&["topic create roomy --config preallocate=true --config segment.bytes=8388608"]);
    broker.wire().append("roomy", Compression::None, &records[..1]);
    let segment = broker.data_dir().join("roomy-0/00000000000000000000.log").metadata().unwrap();
    assert!(segment.len() < 1000 && segment.blocks() * 512 >= 8 << 20, "{segment:?}");
    assert_eq!(broker.records("roomy").len(), 1);
}
