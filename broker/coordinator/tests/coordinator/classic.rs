//! Classic groups.

use bytes::Bytes;
use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::leave_group::MemberIdentity;
use tidegate_protocol::messages::{JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest};

use crate::harness::*;

fn new_member_id(world: &mut World) -> String {
    let response = world.join(join_request("", []));
    assert_eq!(response.error_code, ErrorCode::MEMBER_ID_REQUIRED);
    response.member_id
}

fn as_instance(instance_id: &str, member_id: &str) -> JoinGroupRequest {
    JoinGroupRequest { group_instance_id: Some(instance_id.into()), ..join_request(member_id, []) }
}

/// A stable group of one member.
pub fn settle(world: &mut World) -> JoinGroupResponse {
    let member_id = new_member_id(world);
    let member = world.join(join_request(&member_id, []));
    world.send_sync(&member, Vec::new());
    member
}

/// Adds a second member, and returns the leader and the follower before either has synced.
fn add_follower(world: &mut World, leader: &JoinGroupResponse) -> [JoinGroupResponse; 2] {
    let member_id = new_member_id(world);
    let waiting = world.send_join(join_request(&member_id, []));
    [world.join(join_request(&leader.member_id, [])), world.joined(waiting)]
}

#[test]
fn a_followers_sync_waits_for_the_leaders_and_outlives_its_session() {
    let mut world = World::new();
    let first = settle(&mut world);
    let [leader, follower] = add_follower(&mut world, &first);
    assert_eq!(
        (leader.generation_id, leader.members.len(), follower.members.len(), &follower.leader),
        (2, 2, 0, &leader.member_id)
    );
    let waiting = world.send_sync(&follower, Vec::new());
    for _ in 0..3 {
        world.wait(SESSION_MS - 1);
        assert_eq!(world.heartbeat(&leader), ErrorCode::NONE);
    }
    assert!(!world.replies.contains_key(&waiting));
    assert_eq!(
        world.commit(commit_request(&leader.member_id, 2, "t", 1)),
        ErrorCode::REBALANCE_IN_PROGRESS
    );
    world.send_sync(&leader, vec![(follower.member_id.clone(), Bytes::from_static(b"share"))]);
    assert_eq!(world.synced(waiting).assignment, "share");

    let described = world.coordinator.describe_classic(GROUP).unwrap();
    world.reload();
    assert_eq!(world.coordinator.describe_classic(GROUP).unwrap(), described);
    assert_eq!(
        [world.heartbeat(&follower), world.heartbeat(&first)],
        [ErrorCode::NONE, ErrorCode::ILLEGAL_GENERATION]
    );
}

#[test]
fn while_preparing_commits_succeed_and_a_member_that_never_joins_is_removed() {
    let mut world = World::new();
    let old = settle(&mut world);
    let member_id = new_member_id(&mut world);
    let waiting = world.send_join(join_request(&member_id, []));
    for _ in 0..REBALANCE_MS / 5_000 {
        assert_eq!(world.heartbeat(&old), ErrorCode::REBALANCE_IN_PROGRESS);
        assert_eq!(world.commit(commit_request(&old.member_id, 1, "t", 1)), ErrorCode::NONE);
        world.wait(5_000);
    }
    let new = world.joined(waiting);
    assert_eq!(
        (new.leader, new.members.len(), world.heartbeat(&old)),
        (member_id, 1, ErrorCode::UNKNOWN_MEMBER_ID)
    );
}

#[test]
fn an_unused_member_id_holds_a_rebalance_up_only_until_it_expires() {
    let mut world = World::new();
    let unused = new_member_id(&mut world);
    let member_id = new_member_id(&mut world);
    let waiting = world.send_join(join_request(&member_id, []));
    world.wait(SESSION_MS - 1);
    assert!(!world.replies.contains_key(&waiting));
    world.wait(1);
    assert_eq!(world.joined(waiting).generation_id, 1);
    assert_eq!(world.join(join_request(&unused, [])).error_code, ErrorCode::UNKNOWN_MEMBER_ID);
}

#[test]
fn a_leader_that_never_syncs_is_removed() {
    let mut world = World::new();
    let first = settle(&mut world);
    let [leader, follower] = add_follower(&mut world, &first);
    let waiting = world.send_sync(&follower, Vec::new());
    for _ in 0..REBALANCE_MS / 5_000 {
        world.heartbeat(&leader);
        world.wait(5_000);
    }
    assert_eq!(world.synced(waiting).error_code, ErrorCode::REBALANCE_IN_PROGRESS);
    assert_eq!(world.join(join_request(&follower.member_id, [])).leader, follower.member_id);
}

#[test]
fn a_new_group_gathers_members_for_the_initial_delay() {
    let mut world = World::new();
    (world.config.initial_rebalance_delay_ms, world.version) = (3_000, 3);
    let first = world.send_join(join_request("", []));
    world.wait(2_000);
    world.send_join(join_request("", []));
    world.wait(2_999);
    assert!(world.replies.is_empty());
    world.wait(1);
    assert_eq!(world.joined(first).members.len(), 2);
}

#[test]
fn a_static_member_returns_without_a_rebalance_and_fences_its_old_self() {
    let mut world = World::new();
    let mut old = world.join(as_instance("a", ""));
    world.send_sync(&old, vec![(old.member_id.clone(), Bytes::from_static(b"share"))]);
    for version in [9, 5] {
        world.version = version;
        let new = world.join(as_instance("a", ""));
        assert_eq!(
            (new.generation_id, new.skip_assignment, new.leader == new.member_id),
            (1, version == 9, version == 9)
        );
        world.reload();
        let sync = world.send_sync(&new, Vec::new());
        assert_eq!(world.synced(sync).assignment, "share");
        assert_eq!(
            world.join(as_instance("a", &old.member_id)).error_code,
            ErrorCode::FENCED_INSTANCE_ID
        );
        old = new;
    }
    let members = ["b", "a"]
        .map(|id| MemberIdentity { group_instance_id: Some(id.into()), ..Default::default() })
        .to_vec();
    let request = LeaveGroupRequest { group_id: GROUP.into(), members, ..Default::default() };
    let response = world.run(|coordinator, _, context| coordinator.leave(request, 5, context));
    assert!(
        response
            .members
            .iter()
            .map(|member| member.error_code)
            .eq([ErrorCode::UNKNOWN_MEMBER_ID, ErrorCode::NONE])
    );
    assert_eq!(world.state(), "classic Empty");
}

#[test]
fn bad_joins_are_refused_and_leave_no_group_behind() {
    let mut world = World::new();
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
        assert_eq!((world.join(request).error_code, world.state()), (error, String::new()));
    }
    settle(&mut world);
    assert_eq!(
        world.join(JoinGroupRequest { protocol_type: "connect".into(), ..good.clone() }).error_code,
        ErrorCode::INCONSISTENT_GROUP_PROTOCOL
    );
    world.config.max_size = 1;
    assert_eq!(world.join(good).error_code, ErrorCode::GROUP_MAX_SIZE_REACHED);
}
