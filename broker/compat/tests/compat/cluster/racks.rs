//! Reads from the nearest replica.

use tidegate_compat::Client;
use tidegate_protocol::messages::FetchRequest;

use super::*;
use crate::kafka::fetching::fetch;
use crate::kafka::{numbered, numbers};

#[test]
fn no_consumer_byte_crosses_racks_for_a_topic_or_a_view() {
    let settings = [
        "broker.session.timeout.ms=8000",
        "acl.enable=true",
        "allow.everyone.if.no.acl.found=true",
    ];
    let mut cluster = Cluster::new(3, &[&REPLICATED[..], &settings].concat());
    cluster
        .iter_mut()
        .zip(["a", "b", "c"])
        .for_each(|(broker, rack)| broker.set(&format!("broker.rack={rack}")));
    cluster.iter().for_each(crate::console::add_compiled_rules);
    cluster.restart();
    await_whole(&cluster[0], 3);
    let sent = |cluster: &Cluster| {
        Vec::from_iter(cluster.iter().map(|it| metric_sum(it, "fetched_bytes_total")))
    };

    // Each round has its own topic, because a departed reader's last fetch waits on for records.
    for (client, source, topic, rack, near) in [
        (Client::Java, "t", "t", "b", 1),
        (Client::Librdkafka, "u", "odd", "c", 2),
        (Client::Java, "v", "also-odd", "a", 0),
    ] {
        create_on(&cluster[0], source, &[1, 2, 3], &[]);
        if topic != source {
            cluster[0]
                .admin(&[&format!("view create {topic} --topic {source} --where value%2==1")]);
        }
        let mut producer = cluster.client(Client::FranzGo, source).transactional(source).producer();
        let mut write = |numbers, ending| {
            producer.transaction("begin");
            producer.send(numbered(numbers));
            producer.flush();
            producer.transaction(ending);
        };
        write(0..4, "commit");
        write(100..104, "abort");
        let (before, kept) = (sent(&cluster), |all| {
            Vec::from_iter((0..all).filter(|it| topic == source || it % 2 == 1))
        });
        let mut reader = cluster
            .client(client, topic)
            .assign([0])
            .read_committed()
            .set("client.rack", rack)
            .consumer();
        let mut read = reader.take(kept(4).len());
        write(4..6, "commit");
        read.extend(reader.take(kept(6).len() - read.len()));
        assert_eq!(numbers(&read), kept(6), "{client:?} on {topic}");
        let has_sent =
            Vec::from_iter(sent(&cluster).iter().zip(before).map(|(now, before)| *now > before));
        assert_eq!(has_sent, [0, 1, 2].map(|index| index == near), "{client:?} on {topic}");
    }
    assert_eq!(cluster[1].wire().fetch("t", 0, 0).error_code, ErrorCode::NOT_LEADER_OR_FOLLOWER);
    assert!(cluster.iter().all(|it| metric_sum(it, "cross_rack_bytes_total") == 0.0));

    // A consumer that comes back to the leader in its old session names no partition.
    let mut request =
        FetchRequest { rack_id: "b".into(), session_epoch: 0, ..fetch(&[0], 1 << 20) };
    request.topics[0].topic = "t".into();
    let mut wire = cluster[0].wire();
    let session_id = wire.call_at(12, &request).session_id;
    let again = FetchRequest { session_id, session_epoch: 1, topics: Vec::new(), ..request };
    assert_eq!(
        wire.call_at(12, &again).responses[0].partitions[0].preferred_read_replica,
        NodeId(2)
    );

    let mut near = cluster[1].wire();
    near.rack = "b".into();
    assert_eq!(near.fetch("odd", 0, 0).error_code, ErrorCode::NONE);
    cluster[1].admin(&["acl create --principal User:other --operation read --topic odd"]);
    assert_eq!(near.fetch("odd", 0, 0).error_code, ErrorCode::TOPIC_AUTHORIZATION_FAILED);

    // A consumer whose replica goes away goes on from the leader.
    let mut reader = cluster
        .client(Client::Java, "t")
        .assign([0])
        .read_committed()
        .set("client.rack", "c")
        .consumer();
    reader.take(6);
    assert!(cluster[2].stop().success());
    write_number(&cluster[0], "t", 6);
    assert_eq!(numbers(&reader.take(1)), [6]);
}
