//! Classic groups.

use bytes::Bytes;
use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::leave_group::MemberIdentity;
use tidegate_protocol::messages::{JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest};

use crate::harness::*;

fn new_member_id(harness: &mut Harness) -> String {
    let response = harness.join(join_request("", []));
    assert_eq!(response.error_code, ErrorCode::MEMBER_ID_REQUIRED);
    response.member_id
}

fn as_instance(instance_id: &str, member_id: &str) -> JoinGroupRequest {
    JoinGroupRequest { group_instance_id: Some(instance_id.into()), ..join_request(member_id, []) }
}

/// A stable group of one member.
pub fn settle(harness: &mut Harness) -> JoinGroupResponse {
    let member_id = new_member_id(harness);
    let member = harness.join(join_request(&member_id, []));
    harness.send_sync(&member, Vec::new());
    member
}

/// Adds a second member, and returns the leader and the follower before either has synced.
fn add_follower(harness: &mut Harness, leader: &JoinGroupResponse) -> [JoinGroupResponse; 2] {
    let member_id = new_member_id(harness);
    let waiting = harness.send_join(join_request(&member_id, []));
    [harness.join(join_request(&leader.member_id, [])), harness.joined(waiting)]
}

#[test]
fn a_followers_sync_waits_for_the_leaders_and_outlives_its_session() {
    let mut harness = Harness::new();
    let first = settle(&mut harness);
    let [leader, follower] = add_follower(&mut harness, &first);
    assert_eq!(
        (leader.generation_id, leader.members.len(), follower.members.len(), &follower.leader),
        (2, 2, 0, &leader.member_id)
    );
    let waiting = harness.send_sync(&follower, Vec::new());
    for _ in 0..3 {
        harness.wait(SESSION_MS - 1);
        assert_eq!(harness.heartbeat(&leader), ErrorCode::NONE);
    }
    assert!(!harness.replies.contains_key(&waiting));
    assert_eq!(
        harness.commit(commit_request(&leader.member_id, 2, "t", 1)),
        ErrorCode::REBALANCE_IN_PROGRESS
    );
    harness.send_sync(&leader, vec![(follower.member_id.clone(), Bytes::from_static(b"share"))]);
    assert_eq!(harness.synced(waiting).assignment, "share");

    let described = harness.coordinator.describe_classic(GROUP).unwrap();
    harness.reload();
    assert_eq!(harness.coordinator.describe_classic(GROUP).unwrap(), described);
    assert_eq!(
        [harness.heartbeat(&follower), harness.heartbeat(&first)],
        [ErrorCode::NONE, ErrorCode::ILLEGAL_GENERATION]
    );
}

#[test]
fn while_preparing_commits_succeed_and_a_member_that_never_joins_is_removed() {
    let mut harness = Harness::new();
    let old = settle(&mut harness);
    let member_id = new_member_id(&mut harness);
    let waiting = harness.send_join(join_request(&member_id, []));
    for _ in 0..REBALANCE_MS / 5_000 {
        assert_eq!(harness.heartbeat(&old), ErrorCode::REBALANCE_IN_PROGRESS);
        assert_eq!(harness.commit(commit_request(&old.member_id, 1, "t", 1)), ErrorCode::NONE);
        harness.wait(5_000);
    }
    let new = harness.joined(waiting);
    assert_eq!(
        (new.leader, new.members.len(), harness.heartbeat(&old)),
        (member_id, 1, ErrorCode::UNKNOWN_MEMBER_ID)
    );
}

#[test]
fn an_unused_member_id_holds_a_rebalance_up_only_until_it_expires() {
    let mut harness = Harness::new();
    let unused = new_member_id(&mut harness);
    let member_id = new_member_id(&mut harness);
    let waiting = harness.send_join(join_request(&member_id, []));
    harness.wait(SESSION_MS - 1);
    assert!(!harness.replies.contains_key(&waiting));
    harness.wait(1);
    assert_eq!(harness.joined(waiting).generation_id, 1);
    assert_eq!(harness.join(join_request(&unused, [])).error_code, ErrorCode::UNKNOWN_MEMBER_ID);
}

#[test]
fn a_leader_that_never_syncs_is_removed() {
    let mut harness = Harness::new();
    let first = settle(&mut harness);
    let [leader, follower] = add_follower(&mut harness, &first);
    let waiting = harness.send_sync(&follower, Vec::new());
    for _ in 0..REBALANCE_MS / 5_000 {
        harness.heartbeat(&leader);
        harness.wait(5_000);
    }
    assert_eq!(harness.synced(waiting).error_code, ErrorCode::REBALANCE_IN_PROGRESS);
    assert_eq!(harness.join(join_request(&follower.member_id, [])).leader, follower.member_id);
}

#[test]
fn a_new_group_gathers_members_for_the_initial_delay() {
    let mut harness = Harness::new();
    (harness.config.initial_rebalance_delay_ms, harness.version) = (3_000, 3);
    let first = harness.send_join(join_request("", []));
    harness.wait(2_000);
    harness.send_join(join_request("", []));
    harness.wait(2_999);
    assert!(harness.replies.is_empty());
    harness.wait(1);
    assert_eq!(harness.joined(first).members.len(), 2);
}

#[test]
fn a_static_member_returns_without_a_rebalance_and_fences_its_old_self() {
    let mut harness = Harness::new();
    let mut old = harness.join(as_instance("a", ""));
    harness.send_sync(&old, vec![(old.member_id.clone(), Bytes::from_static(b"share"))]);
    for version in [9, 5] {
        harness.version = version;
        let new = harness.join(as_instance("a", ""));
        assert_eq!(
            (new.generation_id, new.skip_assignment, new.leader == new.member_id),
            (1, version == 9, version == 9)
        );
        harness.reload();
        let sync = harness.send_sync(&new, Vec::new());
        assert_eq!(harness.synced(sync).assignment, "share");
        assert_eq!(
            harness.join(as_instance("a", &old.member_id)).error_code,
            ErrorCode::FENCED_INSTANCE_ID
        );
        old = new;
    }
    let members = ["b", "a"]
        .map(|id| MemberIdentity { group_instance_id: Some(id.into()), ..Default::default() })
        .to_vec();
    let request = LeaveGroupRequest { group_id: GROUP.into(), members, ..Default::default() };
    let response = harness.run(|coordinator, _, context| coordinator.leave(request, 5, context));
    assert!(
        response
            .members
            .iter()
            .map(|member| member.error_code)
            .eq([ErrorCode::UNKNOWN_MEMBER_ID, ErrorCode::NONE])
    );
    assert_eq!(harness.state(), "classic Empty");
}

#[test]
fn bad_joins_are_refused_and_leave_no_group_behind() {
    let mut harness = Harness::new();
    let good = join_request("", []);
    for (request, error) in [
        (JoinGroupRequest { group_id: String::new(), ..good.clone() }, ErrorCode::INVALID_GROUP_ID),
        (
            JoinGroupRequest { session_timeout_ms: 5_999, ..good.clone() },
            ErrorCode::INVALID_SESSION_TIMEOUT,
        ),
        (
            JoinGroupRequest { protocols: Vec::new(), ..good.clone() },
            ErrorCode::INCONSISTENT_GROUP_PROTOCOL,
        ),
        (join_request("stranger", []), ErrorCode::UNKNOWN_MEMBER_ID),
    ] {
        assert_eq!((harness.join(request).error_code, harness.state()), (error, String::new()));
    }
    settle(&mut harness);
    assert_eq!(
        harness
            .join(JoinGroupRequest { protocol_type: "connect".into(), ..good.clone() })
            .error_code,
        ErrorCode::INCONSISTENT_GROUP_PROTOCOL
    );
    harness.config.max_size = 1;
    assert_eq!(harness.join(good).error_code, ErrorCode::GROUP_MAX_SIZE_REACHED);
}

#[test]
fn a_flood_of_member_ids_pushes_out_the_oldest_and_locks_nobody_out() {
    let mut harness = Harness::new();
    let member_ids = Vec::from_iter((0..30_000).map(|_| new_member_id(&mut harness)));
    let forgotten = harness.join(join_request(&member_ids[0], []));
    assert_eq!(forgotten.error_code, ErrorCode::UNKNOWN_MEMBER_ID);
    let ticket = harness.send_join(join_request(&member_ids[10_000], []));
    harness.wait(REBALANCE_MS);
    assert_eq!(harness.joined(ticket).error_code, ErrorCode::NONE);
}
