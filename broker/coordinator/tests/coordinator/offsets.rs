//! Committed offsets.

use tidegate_coordinator::group::CommitRequest;
use tidegate_protocol::messages::OffsetDeleteRequest;
use tidegate_protocol::messages::offset_delete::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use tidegate_protocol::messages::offset_fetch::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use tidegate_protocol::records::TransactionOutcome::{Abort, Commit};
use tidegate_protocol::{ErrorCode, ProducerId};

use crate::classic::settle;
use crate::harness::*;

fn in_transaction(producer: i64, offset: i64) -> CommitRequest {
    CommitRequest {
        offsets: commit_request("", -1, "t", offset),
        transaction: Some(ProducerId(producer)),
    }
}

#[test]
fn commits_are_checked() {
    let mut harness = Harness::new();
    harness.topics.put("secret", 1);
    assert_eq!(harness.commit(commit_request("m", 1, "t", 1)), ErrorCode::GROUP_ID_NOT_FOUND);
    harness.version = 8;
    assert_eq!(harness.commit(commit_request("m", 1, "t", 1)), ErrorCode::ILLEGAL_GENERATION);
    assert_eq!(
        harness.commit(commit_request("", -1, "missing", 1)),
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
    );
    assert_eq!(
        harness.commit(commit_request("", -1, "secret", 1)),
        ErrorCode::TOPIC_AUTHORIZATION_FAILED
    );
    let mut wordy = commit_request("", -1, "t", 1);
    wordy.topics[0].partitions[0].committed_metadata = Some("x".repeat(11));
    assert_eq!(harness.commit(wordy), ErrorCode::OFFSET_METADATA_TOO_LARGE);
    assert_eq!(
        (harness.fetch("t"), harness.fetch("secret"), harness.state()),
        (Ok(-1), Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED), String::new())
    );

    assert_eq!(harness.commit(commit_request("", -1, "t", 7)), ErrorCode::NONE);
    let member = settle(&mut harness);
    assert_eq!(harness.commit(commit_request("", -1, "t", 8)), ErrorCode::UNKNOWN_MEMBER_ID);
    assert_eq!(
        harness.commit(commit_request(&member.member_id, 0, "t", 8)),
        ErrorCode::ILLEGAL_GENERATION
    );
    harness.version = 5;
    assert_eq!(
        (harness.fetch("t"), harness.commit(in_transaction(1, 9))),
        (Ok(7), ErrorCode::NONE)
    );
}

#[test]
fn a_partition_that_is_named_again_is_answered_once() {
    let topic = OffsetFetchRequestTopics {
        name: "t".into(),
        partition_indexes: vec![0, 0],
        ..Default::default()
    };
    let request = OffsetFetchRequestGroup { topics: Some(vec![topic; 2]), ..Default::default() };
    let topics = Harness::new().run(|coordinator, client, context| {
        coordinator.fetch_offsets(&request, false, client, context)
    });
    assert_eq!(topics.unwrap().iter().flat_map(|topic| &topic.partitions).count(), 1);
}

/// The model: the last commit in the log that is not aborted wins, whenever its transaction ends.
#[test]
fn transactional_and_plain_commits_follow_the_order_of_the_log() {
    for seed in 0..100 {
        let (mut harness, mut random) = (Harness::new(), fastrand::Rng::with_seed(seed));
        harness.version = 5;
        let mut commits: Vec<(i64, Option<i64>)> = Vec::new();
        for offset in 0..40 {
            let producer = random.i64(1..3);
            match random.u8(..6) {
                0 => {
                    assert_eq!(
                        harness.commit(commit_request("", -1, "t", offset)),
                        ErrorCode::NONE
                    );
                    commits.push((offset, None));
                }
                1 | 2 => {
                    assert_eq!(harness.commit(in_transaction(producer, offset)), ErrorCode::NONE);
                    commits.push((offset, Some(producer)));
                }
                3 => {
                    harness.append(Entry::Marker(ProducerId(producer), Commit));
                    commits
                        .iter_mut()
                        .for_each(|commit| _ = commit.1.take_if(|open| *open == producer));
                }
                4 => {
                    harness.append(Entry::Marker(ProducerId(producer), Abort));
                    commits.retain(|commit| commit.1 != Some(producer));
                }
                _ => {
                    harness.compact_decided(random.usize(..=harness.log.len()));
                    harness.reload()
                }
            }
            let is_stable = commits.iter().all(|commit| commit.1.is_none());
            let expected = if is_stable {
                Ok(commits.last().map_or(-1, |commit| commit.0))
            } else {
                Err(ErrorCode::UNSTABLE_OFFSET_COMMIT)
            };
            assert_eq!(harness.fetch("t"), expected, "seed {seed}");
        }
    }
}

#[test]
fn offsets_expire_only_once_nobody_subscribes() {
    let mut harness = Harness::new();
    harness.topics.put("other", 1);
    let member = settle(&mut harness);
    ["t", "other"].into_iter().for_each(|topic| {
        assert!(harness.commit(commit_request(&member.member_id, 1, topic, 5)).is_ok())
    });
    for _ in 0..RETENTION_MS / 5_000 {
        harness.wait(5_000);
        harness.heartbeat(&member);
    }
    assert_eq!([harness.fetch("t"), harness.fetch("other")], [Ok(5), Ok(-1)]);
    harness.leave(&member.member_id);
    harness.reload();
    harness.wait(RETENTION_MS - 1);
    assert_eq!(harness.fetch("t"), Ok(5));
    harness.wait(1);
    harness.reload();
    assert_eq!((harness.fetch("t"), harness.state()), (Ok(-1), String::new()));
}

#[test]
fn a_consumer_groups_offsets_expire_from_its_last_departure_across_failovers() {
    let mut harness = Harness::new();
    assert_eq!(harness.commit(commit_request("", -1, "t", 5)), ErrorCode::NONE);
    harness.wait(RETENTION_MS / 2);
    for epoch in [0, -1] {
        harness.consumer_heartbeat(&heartbeat_request("a", epoch, [])).unwrap();
    }
    harness.wait(RETENTION_MS / 2);
    harness.compact(harness.log.len());
    harness.reload();
    harness.wait(RETENTION_MS / 2 - 1);
    assert_eq!(harness.fetch("t"), Ok(5));
    harness.wait(1);
    assert_eq!((harness.fetch("t"), harness.state()), (Ok(-1), String::new()));
}

#[test]
fn a_recreated_topic_has_no_offsets_even_if_the_coordinator_was_down() {
    let mut harness = Harness::new();
    assert_eq!(harness.commit(commit_request("", -1, "t", 5)), ErrorCode::NONE);
    let reported =
        |harness: &Harness| harness.coordinator.committed_offsets(GROUP, &harness.topics).count();
    assert_eq!((harness.fetch("t"), reported(&harness)), (Ok(5), 1));
    harness.topics.delete("t");
    harness.topics.put("t", 1);
    assert_eq!((harness.fetch("t"), reported(&harness)), (Ok(-1), 0));
    harness.reload();
    assert_eq!((harness.fetch("t"), harness.state()), (Ok(-1), String::new()));
}

#[test]
fn only_what_no_member_uses_can_be_deleted() {
    let mut harness = Harness::new();
    harness.topics.put("other", 1);
    let member = settle(&mut harness);
    let topics = ["t", "other"].map(|topic| {
        harness.commit(commit_request(&member.member_id, 1, topic, 5));
        OffsetDeleteRequestTopic {
            name: topic.into(),
            partitions: vec![OffsetDeleteRequestPartition::default()],
        }
    });
    let request = OffsetDeleteRequest { group_id: GROUP.into(), topics: topics.to_vec() };
    let topics = harness
        .run(|coordinator, client, context| coordinator.delete_offsets(&request, client, context))
        .unwrap();
    assert!(
        topics
            .iter()
            .map(|topic| topic.partitions[0].error_code)
            .eq([ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC, ErrorCode::NONE])
    );
    assert_eq!([harness.fetch("t"), harness.fetch("other")], [Ok(5), Ok(-1)]);

    let delete = |harness: &mut Harness| {
        harness.run(|coordinator, _, context| coordinator.delete(GROUP, context))
    };
    assert_eq!(delete(&mut harness), Err(ErrorCode::NON_EMPTY_GROUP));
    harness.leave(&member.member_id);
    assert_eq!(delete(&mut harness), Ok(()));
    harness.reload();
    assert_eq!(
        (delete(&mut harness), harness.fetch("t")),
        (Err(ErrorCode::GROUP_ID_NOT_FOUND), Ok(-1))
    );
}
