//! Small or ordinary requests that must not cost the broker much, or hold up others.

use std::thread::scope;

use tidegate_compat::{Broker, Record, Server, batch};
use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic};
use tidegate_protocol::messages::produce::{ProduceRequest, TopicProduceData};

#[test]
fn a_long_name_is_not_repeated_for_every_partition_or_kept_in_a_session() {
    let (broker, name) = (Broker::start(&[]), "x".repeat(30_000));
    let mut wire = broker.wire();
    let topic_data = vec![TopicProduceData {
        name: name.clone(),
        partition_data: vec![Default::default(); 20_000],
        ..Default::default()
    }];
    let reply = wire.call_at(12, &ProduceRequest { acks: 1, topic_data, ..Default::default() });
    let messages = reply.responses[0].partition_responses.iter().flat_map(|it| &it.error_message);
    assert!((1..4 << 20).contains(&messages.map(String::len).sum::<usize>()));

    let mut session_of = |count| {
        let topic = |number| FetchTopic {
            topic: format!("{name}{number}"),
            partitions: vec![FetchPartition::default()],
            ..Default::default()
        };
        wire.call_at(
            12,
            &FetchRequest {
                session_epoch: 0,
                topics: (0..count).map(topic).collect(),
                ..Default::default()
            },
        )
        .session_id
    };
    assert_ne!(session_of(1), 0);
    assert_eq!(session_of(1000), 0);
}

#[test]
fn large_requests_that_together_exceed_the_request_memory_all_succeed() {
    let broker = Broker::start(&[
        "queued.max.request.bytes=8000000",
        "socket.request.max.bytes=7000000",
        "message.max.bytes=7000000",
    ]);
    broker.admin(&["topic create large"]);
    let (large, address) = (
        batch(Default::default(), Default::default(), &[Record::new("x".repeat(6_000_000))]),
        broker.bootstrap(),
    );
    scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                assert_eq!(
                    tidegate_compat::Wire::connect(&address).produce("large", 0, &large).error_code,
                    ErrorCode::NONE
                )
            });
        }
    });
}
