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
    cluster.restart();
    await_whole(&cluster[0], 3);
    create_on(&cluster[0], "t", &[1, 2, 3], &[]);
    cluster[0].admin(&["view create odd --topic t --where value%2==1"]);
    let mut producer = cluster.client(Client::FranzGo, "t").transactional("till").producer();
    let mut write = |numbers, ending| {
        producer.transaction("begin");
        producer.send(numbered(numbers));
        producer.flush();
        producer.transaction(ending);
    };
    write(0..4, "commit");
    write(100..104, "abort");
    let sent = |cluster: &Cluster| {
        Vec::from_iter(cluster.iter().map(|it| metric_sum(it, "fetched_bytes_total")))
    };

    let mut written = 4;
    for (client, topic, rack, near) in [
        (Client::Java, "t", "b", 1),
        (Client::Librdkafka, "odd", "c", 2),
        (Client::Java, "odd", "a", 0),
    ] {
        let (before, kept) = (sent(&cluster), |all| {
            Vec::from_iter((0..all).filter(|it| topic == "t" || it % 2 == 1))
        });
        let mut reader = cluster
            .client(client, topic)
            .assign([0])
            .read_committed()
            .set("client.rack", rack)
            .consumer();
        let mut read = reader.take(kept(written).len());
        write(written..written + 2, "commit");
        written += 2;
        read.extend(reader.take(kept(written).len() - read.len()));
        assert_eq!(numbers(&read), kept(written), "{client:?} on {topic}");
        let has_sent =
            Vec::from_iter(sent(&cluster).iter().zip(before).map(|(now, before)| *now > before));
        assert_eq!(has_sent, [0, 1, 2].map(|index| index == near), "{client:?} on {topic}");
        // Its last fetch waits on for up to 500 ms, and would get the next round's records.
        drop(reader);
        std::thread::sleep(std::time::Duration::from_secs(1));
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
    reader.take(written);
    assert!(cluster[2].stop().success());
    write(written..written + 1, "commit");
    assert_eq!(numbers(&reader.take(1)), [written]);
}
