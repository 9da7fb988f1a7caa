//! KIP-848 groups.

use std::collections::BTreeSet;

use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::consumer_protocol::ConsumerProtocolAssignment;
use tidegate_protocol::messages::{
    ConsumerGroupHeartbeatRequest as Request, ConsumerGroupHeartbeatResponse,
};

use crate::classic::settle;
use crate::harness::*;

/// The member's epoch, and its partitions of all topics.
fn assigned(response: Result<ConsumerGroupHeartbeatResponse, ErrorCode>) -> (i32, Vec<i32>) {
    let response = response.unwrap();
    (
        response.member_epoch,
        response
            .assignment
            .unwrap()
            .topic_partitions
            .into_iter()
            .flat_map(|topic| topic.partitions)
            .collect(),
    )
}

/// Each member's target, by member id.
fn targets(harness: &Harness) -> Vec<BTreeSet<(String, i32)>> {
    let members =
        harness.coordinator.describe_consumer(GROUP, &harness.topics).unwrap().members.into_iter();
    let named = |topic: tidegate_protocol::messages::consumer_group_describe::TopicPartitions| {
        topic.partitions.into_iter().map(move |index| (topic.topic_name.clone(), index))
    };
    members
        .map(|member| {
            member.target_assignment.topic_partitions.into_iter().flat_map(named).collect()
        })
        .collect()
}

fn subscribing(member_id: &str, topics: &[&str]) -> Request {
    Request {
        subscribed_topic_names: Some(topics.iter().map(|&name| name.to_owned()).collect()),
        ..heartbeat_request(member_id, 0, [])
    }
}

#[test]
fn a_partition_moves_only_after_its_owner_has_let_go() {
    let mut harness = Harness::new();
    assert_eq!(
        assigned(harness.consumer_heartbeat(&heartbeat_request("a", 0, []))),
        (2, (0..6).collect())
    );
    assert_eq!(assigned(harness.consumer_heartbeat(&heartbeat_request("b", 0, []))), (3, vec![]));
    assert_eq!(
        assigned(harness.consumer_heartbeat(&heartbeat_request("a", 2, 0..6))),
        (2, vec![0, 1, 2])
    );
    assert_eq!(assigned(harness.consumer_heartbeat(&heartbeat_request("b", 3, []))), (3, vec![]));
    assert_eq!(harness.state(), "consumer Reconciling");
    assert_eq!(
        assigned(harness.consumer_heartbeat(&heartbeat_request("a", 2, 0..3))),
        (3, vec![0, 1, 2])
    );
    assert_eq!(
        assigned(harness.consumer_heartbeat(&heartbeat_request("b", 3, []))),
        (3, vec![3, 4, 5])
    );
    assert_eq!(harness.state(), "consumer Stable");

    assert_eq!(
        assigned(harness.consumer_heartbeat(&heartbeat_request("a", 2, 0..3))).0,
        3,
        "a lost reply is repeated"
    );
    assert_eq!(
        harness.consumer_heartbeat(&heartbeat_request("a", 2, 0..4)),
        Err(ErrorCode::FENCED_MEMBER_EPOCH)
    );
    let commits = [("a", 2), ("a", 4), ("b", 2), ("c", 3)]
        .map(|(member, epoch)| harness.commit(commit_request(member, epoch, "t", 1)));
    assert_eq!(
        commits,
        [
            ErrorCode::NONE,
            ErrorCode::STALE_MEMBER_EPOCH,
            ErrorCode::STALE_MEMBER_EPOCH,
            ErrorCode::UNKNOWN_MEMBER_ID
        ]
    );
}

#[test]
fn a_member_that_does_not_revoke_in_time_is_removed() {
    let mut harness = Harness::new();
    ["a", "b"].into_iter().for_each(|member| {
        _ = assigned(harness.consumer_heartbeat(&heartbeat_request(member, 0, [])))
    });
    for _ in 0..REBALANCE_MS / 5_000 {
        assert_eq!(
            [
                assigned(harness.consumer_heartbeat(&heartbeat_request("a", 2, 0..6))).0,
                assigned(harness.consumer_heartbeat(&heartbeat_request("b", 3, []))).0
            ],
            [2, 3]
        );
        harness.wait(5_000);
    }
    assert_eq!(
        harness.consumer_heartbeat(&heartbeat_request("a", 2, 0..6)),
        Err(ErrorCode::UNKNOWN_MEMBER_ID)
    );
    assert_eq!(
        assigned(harness.consumer_heartbeat(&heartbeat_request("b", 3, []))),
        (4, (0..6).collect())
    );
}

#[test]
fn a_static_member_gets_its_partitions_back() {
    let mut harness = Harness::new();
    let as_instance = |member_id, epoch| Request {
        instance_id: Some("i".into()),
        ..heartbeat_request(member_id, epoch, [])
    };
    let before = assigned(harness.consumer_heartbeat(&as_instance("old", 0)));
    assert_eq!(
        harness.consumer_heartbeat(&as_instance("new", 0)),
        Err(ErrorCode::UNRELEASED_INSTANCE_ID)
    );
    assert_eq!(harness.consumer_heartbeat(&as_instance("old", -2)).unwrap().member_epoch, -2);
    harness.reload();
    assert_eq!(assigned(harness.consumer_heartbeat(&as_instance("new", 0))), before);
    assert_eq!(
        harness.consumer_heartbeat(&as_instance("old", 1)),
        Err(ErrorCode::FENCED_INSTANCE_ID)
    );
}

#[test]
fn a_pattern_follows_the_topics_that_its_client_may_see() {
    let mut harness = Harness::new();
    let matching = |pattern: &str, epoch| Request {
        subscribed_topic_regex: Some(pattern.into()),
        member_epoch: epoch,
        ..subscribing("a", &[])
    };
    assert_eq!(
        harness.consumer_heartbeat(&matching("a)(b", 0)),
        Err(ErrorCode::INVALID_REGULAR_EXPRESSION)
    );
    assert_eq!(assigned(harness.consumer_heartbeat(&matching("s.*", 0))), (2, vec![]));
    ["sales", "secret", "pasta"].into_iter().for_each(|name| harness.topics.put(name, 1));
    assert_eq!(assigned(harness.consumer_heartbeat(&matching("s.*", 2))), (3, vec![0]));
    harness.reload();
    assert_eq!(assigned(harness.consumer_heartbeat(&matching("s.*", 3))), (3, vec![0]));
    assert_eq!(targets(&harness), [BTreeSet::from([("sales".to_owned(), 0)])]);
}

#[test]
fn bad_heartbeats_are_refused_and_leave_no_group_behind() {
    let mut harness = Harness::new();
    for (request, error) in [
        (heartbeat_request("", 0, []), ErrorCode::INVALID_REQUEST),
        (heartbeat_request("a", 0, [1]), ErrorCode::INVALID_REQUEST),
        (heartbeat_request("a", 5, []), ErrorCode::GROUP_ID_NOT_FOUND),
        (subscribing("a", &["secret"]), ErrorCode::TOPIC_AUTHORIZATION_FAILED),
        (
            Request { server_assignor: Some("sticky".into()), ..heartbeat_request("a", 0, []) },
            ErrorCode::UNSUPPORTED_ASSIGNOR,
        ),
    ] {
        assert_eq!(
            (harness.consumer_heartbeat(&request), harness.state()),
            (Err(error), String::new())
        );
    }
}

#[test]
fn a_group_with_a_custom_assignor_is_not_converted() {
    let mut harness = Harness::new();
    let member = settle(&mut harness);
    let member = harness.join(join_request(&member.member_id, []));
    let assignment = embed(&ConsumerProtocolAssignment {
        user_data: Some("tasks".into()),
        ..Default::default()
    });
    harness.send_sync(&member, vec![(member.member_id.clone(), assignment)]);
    assert_eq!(
        (harness.consumer_heartbeat(&heartbeat_request("a", 0, [])), harness.state()),
        (Err(ErrorCode::GROUP_ID_NOT_FOUND), "classic Stable".into())
    );
}

#[test]
fn range_gives_a_member_the_same_partitions_of_equal_topics_and_moves_few() {
    let mut harness = Harness::new();
    harness.topics.put("u", 6);
    let mut ask = |member: &str, member_epoch| {
        let server_assignor = Some("range".into());
        let request = Request { server_assignor, member_epoch, ..subscribing(member, &["t", "u"]) };
        harness.consumer_heartbeat(&request).unwrap();
        targets(&harness)
    };
    let of_both = |indexes: &[i32]| {
        let of_index = |&index| ["t", "u"].map(|name| (name.to_owned(), index));
        indexes.iter().flat_map(of_index).collect::<BTreeSet<_>>()
    };
    // The targets are listed by member id. Each newcomer sorts before some who must not move.
    assert_eq!(ask("d", 0), [of_both(&[0, 1, 2, 3, 4, 5])]);
    assert_eq!(ask("a", 0), [&[3, 4, 5], &[0, 1, 2]].map(|it| of_both(it)));
    assert_eq!(ask("c", 0), [&[3, 4], &[2, 5], &[0, 1]].map(|it| of_both(it)));
    assert_eq!(ask("b", 0), [&[3, 4][..], &[1], &[2, 5], &[0]].map(of_both));
    ask("a", -1);
    assert_eq!(ask("b", 0), [&[1, 3], &[2, 5], &[0, 4]].map(|it| of_both(it)));
}

#[test]
fn uniform_is_balanced_and_a_join_moves_partitions_only_to_the_newcomer() {
    for seed in 0..60 {
        let (mut harness, mut random) = (Harness::new(), fastrand::Rng::with_seed(seed));
        let counts = ["t", "u", "v"].map(|name| (name, random.i32(1..12)));
        counts.iter().for_each(|&(name, count)| harness.topics.put(name, count));
        let (is_homogeneous, mut wishes, mut before) = (seed % 2 == 0, Vec::new(), Vec::new());
        for member in 0..8 {
            wishes.push(Vec::from_iter(
                ["t", "u", "v"].into_iter().filter(|_| is_homogeneous || random.bool()),
            ));
            harness.consumer_heartbeat(&subscribing(&member.to_string(), &wishes[member])).unwrap();
            let shares = targets(&harness);
            let wanted: i32 = counts
                .iter()
                .filter(|topic| wishes.iter().any(|wish| wish.contains(&topic.0)))
                .map(|topic| topic.1)
                .sum();
            assert_eq!(
                [
                    shares.iter().flatten().count(),
                    BTreeSet::from_iter(shares.iter().flatten()).len()
                ],
                [wanted as usize; 2]
            );
            for (share, wish) in shares.iter().zip(&wishes) {
                let wants = |partition: &(String, i32)| wish.contains(&&*partition.0);
                assert!(share.iter().all(wants));
                assert!(
                    shares
                        .iter()
                        .all(|other| other.len() <= share.len() + 1 || !other.iter().any(wants)),
                    "seed {seed}"
                );
            }
            assert!(
                !is_homogeneous
                    || shares.iter().zip(&before).all(|(after, before)| after.is_subset(before)),
                "seed {seed}"
            );
            before = shares;
        }
    }
}

#[test]
fn a_large_group_computes_one_assignment_for_many_joins_and_is_never_a_second_behind() {
    let mut harness = Harness::new();
    (harness.config.max_size, harness.config.consumer_heartbeat_interval_ms) = (1000, 5000);
    let joined = (0..1000).map(|number| {
        harness.consumer_heartbeat(&heartbeat_request(&number.to_string(), 0, [])).unwrap()
    });
    let replies = Vec::from_iter(joined);
    let epochs = BTreeSet::from_iter(replies.iter().map(|reply| reply.member_epoch));
    assert!((64..200).contains(&epochs.len()), "{} assignments", epochs.len());
    assert_eq!(replies[62].member_epoch, 64, "a small group never waits");

    let last = &replies[999];
    assert_eq!((&*harness.state(), last.heartbeat_interval_ms), ("consumer Assigning", 1000));
    harness.wait(1000);
    let next = harness.consumer_heartbeat(&heartbeat_request("999", last.member_epoch, []));
    assert_eq!(next.map(|it| (it.member_epoch, it.heartbeat_interval_ms)), Ok((1001, 5000)));
    assert_eq!(targets(&harness).iter().flatten().count(), 6);
}
