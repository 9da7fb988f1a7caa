//! Groups and requests that are too large. The harness checks that every batch fits a segment.

use std::cell::Cell;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tidegate_coordinator::group::Client;
use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::consumer_protocol::{ConsumerProtocolAssignment, TopicPartition};
use tidegate_protocol::messages::leave_group::MemberIdentity;
use tidegate_protocol::messages::{
    ConsumerGroupHeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, ListGroupsRequest,
};

use crate::classic::settle;
use crate::harness::*;

const MAX_GROUP_BYTES: usize = SEGMENT_BYTES / 4;

/// Checks that `work` is quick, because it holds up every group of its partition. The limit is
/// generous, to allow for a busy machine.
#[track_caller]
fn briefly<T>(work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let outcome = work();
    assert!(start.elapsed() < Duration::from_secs(10), "it took {:?}", start.elapsed());
    outcome
}

/// A static member whose subscription is followed by this many bytes.
fn padded_join(instance_id: &str, padding_bytes: usize) -> JoinGroupRequest {
    let mut request = join_request("", []);
    let metadata = &mut request.protocols[0].metadata;
    *metadata = [&metadata[..], &vec![0; padding_bytes]].concat().into();
    JoinGroupRequest { group_instance_id: Some(instance_id.into()), ..request }
}

fn long_id(number: usize) -> String {
    format!("{number:0>32000}")
}

/// A consumer group whose members' ids alone are more than a segment.
fn crowd(harness: &mut Harness) -> Vec<String> {
    let member_ids = Vec::from_iter((0..40).map(long_id));
    for member_id in &member_ids {
        harness.consumer_heartbeat(&heartbeat_request(member_id, 0, [])).unwrap();
    }
    member_ids
}

#[test]
fn a_join_that_would_outgrow_the_groups_record_is_refused() {
    let mut harness = Harness::new();
    let most = MAX_GROUP_BYTES * 3 / 5;
    let first = harness.join(padded_join("a", most));
    harness.send_sync(&first, Vec::new());
    for request in [padded_join("b", most), padded_join("a", SEGMENT_BYTES)] {
        assert_eq!(harness.join(request).error_code, ErrorCode::GROUP_MAX_SIZE_REACHED);
        assert_eq!(harness.heartbeat(&first), ErrorCode::NONE);
    }
    let back = harness.join(padded_join("a", most));
    assert_eq!(back.error_code, ErrorCode::NONE, "its old self does not count");
    harness.leave(&back.member_id);
    assert_eq!(harness.join(padded_join("b", most)).error_code, ErrorCode::NONE);
}

#[test]
fn an_assignment_that_would_outgrow_the_groups_record_is_refused() {
    let mut harness = Harness::new();
    let mut member = settle(&mut harness);
    let most = MAX_GROUP_BYTES * 3 / 5;
    for (size_bytes, error, state) in [
        (most, ErrorCode::NONE, "classic Stable"),
        (SEGMENT_BYTES, ErrorCode::UNKNOWN_SERVER_ERROR, "classic PreparingRebalance"),
        (most, ErrorCode::NONE, "classic Stable"),
    ] {
        member = harness.join(join_request(&member.member_id, []));
        let assignment = Bytes::from(vec![0; size_bytes]);
        let sync = harness.send_sync(&member, vec![(member.member_id.clone(), assignment)]);
        assert_eq!((harness.synced(sync).error_code, &*harness.state()), (error, state));
    }
    assert_eq!(harness.join(padded_join("b", most)).error_code, ErrorCode::GROUP_MAX_SIZE_REACHED);
}

#[test]
fn a_subscription_that_would_outgrow_its_record_is_refused() {
    let mut harness = Harness::new();
    let greedy = ConsumerGroupHeartbeatRequest {
        subscribed_topic_names: Some((0..40).map(long_id).collect()),
        ..heartbeat_request("a", 0, [])
    };
    assert_eq!(
        (harness.consumer_heartbeat(&greedy), harness.state()),
        (Err(ErrorCode::GROUP_MAX_SIZE_REACHED), String::new())
    );
    harness.consumer_heartbeat(&heartbeat_request("a", 0, [])).unwrap();
    assert_eq!(
        harness.join(padded_join("b", SEGMENT_BYTES)).error_code,
        ErrorCode::GROUP_MAX_SIZE_REACHED
    );
}

#[test]
fn any_number_of_members_can_expire_or_leave_at_once() {
    let mut harness = Harness::new();
    crowd(&mut harness);
    harness.wait(SESSION_MS);
    harness.reload();
    assert_eq!(harness.state(), "consumer Empty");

    let leaving = |member_id| MemberIdentity { member_id, ..Default::default() };
    let members = crowd(&mut harness).into_iter().map(leaving).collect();
    let request = LeaveGroupRequest { group_id: GROUP.into(), members, ..Default::default() };
    harness.run(|coordinator, _, context| coordinator.leave(request, 5, context));
    harness.reload();
    assert_eq!(harness.state(), "consumer Empty");
}

#[test]
fn targets_that_a_crash_left_half_written_are_completed() {
    let mut harness = Harness::new();
    crowd(&mut harness);
    harness.topics.put("t", 400);
    harness.batch_ends.clear();
    harness.consumer_heartbeat(&heartbeat_request(&long_id(0), 0, [])).unwrap();
    let (log, ends) = (harness.log.clone(), harness.batch_ends.clone());
    assert!(ends.len() > 1);
    for end in ends {
        harness.log = log[..end].to_vec();
        harness.reload();
        harness.consumer_heartbeat(&heartbeat_request(&long_id(0), 0, [])).unwrap();
        let group = harness.coordinator.describe_consumer(GROUP, &harness.topics).unwrap();
        let topics = group.members.into_iter().flat_map(|it| it.target_assignment.topic_partitions);
        let mut partitions = Vec::from_iter(topics.flat_map(|topic| topic.partitions));
        partitions.sort_unstable();
        assert!(partitions.into_iter().eq(0..400));
    }
}

#[test]
fn a_group_too_large_for_one_batch_does_not_become_a_consumer_group() {
    let mut harness = Harness::new();
    let member = settle(&mut harness);
    let member = harness.join(join_request(&member.member_id, []));
    let assigned_partitions =
        vec![TopicPartition { topic: "t".into(), partitions: (0..60_000).collect() }];
    let assignment = embed(&ConsumerProtocolAssignment { assigned_partitions, user_data: None });
    harness.send_sync(&member, vec![(member.member_id.clone(), assignment)]);
    assert_eq!(
        harness.consumer_heartbeat(&heartbeat_request("a", 0, [])),
        Err(ErrorCode::GROUP_MAX_SIZE_REACHED)
    );
    harness.reload();
    assert_eq!(harness.state(), "classic Stable");
}

#[test]
fn a_group_becomes_classic_again_only_once_it_fits_one_batch() {
    let mut harness = Harness::new();
    harness.consumer_heartbeat(&heartbeat_request("a", 0, [])).unwrap();
    let members = Vec::from_iter(
        (0..8)
            .map(|number| harness.join(padded_join(&number.to_string(), MAX_GROUP_BYTES * 3 / 5))),
    );
    harness.consumer_heartbeat(&heartbeat_request("a", -1, [])).unwrap();
    for member in &members[1..] {
        assert!(harness.state().starts_with("consumer"));
        assert_eq!(harness.leave(&member.member_id), ErrorCode::NONE);
    }
    assert_eq!(harness.state(), "classic PreparingRebalance");
}

#[test]
fn a_member_of_either_kind_of_group_offers_at_most_32_protocols() {
    for is_consumer_group in [false, true] {
        let mut harness = Harness::new();
        if is_consumer_group {
            harness.consumer_heartbeat(&heartbeat_request("a", 0, [])).unwrap();
        }
        for (count, error) in [(33, ErrorCode::INCONSISTENT_GROUP_PROTOCOL), (32, ErrorCode::NONE)]
        {
            let mut request = padded_join("b", 0);
            request.protocols = vec![request.protocols[0].clone(); count];
            assert_eq!(harness.join(request).error_code, error);
        }
    }
}

#[test]
fn a_commit_that_is_too_large_is_not_read_to_its_end() {
    let mut harness = Harness::new();
    let mut request = commit_request("", -1, "t", 1);
    request.group_id = long_id(0);
    request.topics = vec![request.topics[0].clone(); 10_000];
    let topics_read = Cell::new(0);
    let may_use_topic = &|_: &str| {
        topics_read.set(topics_read.get() + 1);
        true
    };
    let prepared = harness.run(|coordinator, client, context| {
        coordinator.prepare_commit(&request.into(), &Client { may_use_topic, ..*client }, context)
    });
    let errors = prepared.topics.iter().map(|topic| topic.partitions[0].error_code);
    assert!(errors.eq([ErrorCode::INVALID_COMMIT_OFFSET_SIZE; 10_000]));
    assert!(prepared.records.is_empty() && topics_read.get() < 300, "{topics_read:?}");
}

#[test]
fn a_long_filter_is_not_read_again_for_each_group() {
    let mut harness = Harness::new();
    for number in 0..5_000 {
        let mut request = commit_request("", -1, "t", 1);
        request.group_id = number.to_string();
        harness.commit(request);
    }
    let mut states_filter = vec!["Stable".to_owned(); 200_000];
    states_filter.push(" EMPTY ".into());
    let request = ListGroupsRequest { states_filter, ..Default::default() };
    assert_eq!(briefly(|| harness.coordinator.list(&request)).len(), 5_000);
}

#[test]
fn members_that_can_take_nothing_do_not_slow_the_uniform_assignor() {
    let mut harness = Harness::new();
    harness.config.max_size = 102;
    harness.topics.put("large", 10_000);
    for number in 0..100 {
        harness.consumer_heartbeat(&heartbeat_request(&number.to_string(), 0, [])).unwrap();
    }
    for member_id in ["a", "b"] {
        let request = ConsumerGroupHeartbeatRequest {
            subscribed_topic_names: Some(vec!["large".into()]),
            ..heartbeat_request(member_id, 0, [])
        };
        // A group this large would put off an assignment that follows another at once.
        harness.wait(1000);
        briefly(|| harness.consumer_heartbeat(&request)).unwrap();
    }
    let group = harness.coordinator.describe_consumer(GROUP, &harness.topics).unwrap();
    let shares = group.members[100..].iter().map(|it| &it.target_assignment.topic_partitions[0]);
    assert!(shares.map(|topic| topic.partitions.len()).eq([5_000; 2]));
}
