//! The coordinators, while their logs cannot be written.

use tidegate_compat::{Server, eventually, wait_until};
use tidegate_protocol::messages::offset_commit::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use tidegate_protocol::messages::{
    ConsumerGroupHeartbeatRequest, DescribeGroupsRequest, FindCoordinatorRequest, HeartbeatRequest,
    ListGroupsRequest, OffsetCommitRequest, OffsetFetchRequest,
};
use tidegate_protocol::{ErrorCode, Offset};

use super::{await_whole, calm_cluster, create_on, placement};

#[test]
fn below_the_minimum_isr_groups_can_be_read_but_not_changed() {
    let mut cluster = calm_cluster(&["min.insync.replicas=3", "offsets.topic.num.partitions=1"]);
    await_whole(&cluster[0], 3);
    create_on(&cluster[0], "t", &[1, 2, 3], &[]);
    let find = FindCoordinatorRequest { key: "g".into(), ..Default::default() };
    let coordinator = eventually("a coordinator", || {
        let found = cluster[0].wire().call_at(3, &find);
        found.error_code.is_ok().then(|| found.node_id.0 as usize - 1)
    });
    let mut wire = cluster[coordinator].wire();
    let partitions =
        vec![OffsetCommitRequestPartition { committed_offset: Offset(7), ..Default::default() }];
    let topics =
        vec![OffsetCommitRequestTopic { name: "t".into(), partitions, ..Default::default() }];
    let commit = OffsetCommitRequest { group_id: "g".into(), topics, ..Default::default() };
    wait_until("a commit", || wire.call_at(8, &commit).topics[0].partitions[0].error_code.is_ok());

    let follower = (coordinator + 1) % 3;
    assert!(cluster[follower].stop().success());
    wait_until("the ISR to shrink", || {
        placement(&cluster[coordinator], "__consumer_offsets").isr_nodes.len() == 2
    });
    let join = ConsumerGroupHeartbeatRequest {
        group_id: "g".into(),
        member_id: "m".into(),
        rebalance_timeout_ms: 10_000,
        subscribed_topic_names: Some(vec!["t".into()]),
        topic_partitions: Some(Vec::new()),
        ..Default::default()
    };
    let fetch = OffsetFetchRequest { group_id: "g".into(), topics: None, ..Default::default() };
    let describe = DescribeGroupsRequest { groups: vec!["g".into()], ..Default::default() };
    // The first refused write makes the coordinator load again.
    assert_eq!(wire.call(&join).error_code, ErrorCode::COORDINATOR_NOT_AVAILABLE);
    wait_until("the coordinator to load", || wire.call_at(7, &fetch).error_code.is_ok());
    assert_eq!(wire.call(&join).error_code, ErrorCode::COORDINATOR_NOT_AVAILABLE);
    assert_eq!(wire.call_at(7, &fetch).topics[0].partitions[0].committed_offset, Offset(7));
    assert_eq!(wire.call(&describe).groups[0].group_state, "Empty");
    assert_eq!(wire.call(&ListGroupsRequest::default()).groups[0].group_id, "g");
    let of_a_stranger =
        HeartbeatRequest { group_id: "g".into(), member_id: "gone".into(), ..Default::default() };
    assert_eq!(wire.call(&of_a_stranger).error_code, ErrorCode::UNKNOWN_MEMBER_ID);

    cluster[follower].restart();
    wait_until("a join", || wire.call(&join).error_code.is_ok());
}
