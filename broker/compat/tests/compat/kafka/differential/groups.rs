//! Requests about groups and their offsets.

use bytes::Bytes;
use tidegate_protocol::messages::join_group::JoinGroupRequestProtocol;
use tidegate_protocol::messages::leave_group::MemberIdentity;
use tidegate_protocol::messages::offset_commit::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use tidegate_protocol::messages::offset_delete::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use tidegate_protocol::messages::offset_fetch::OffsetFetchRequestTopic;
use tidegate_protocol::messages::sync_group::SyncGroupRequestAssignment;
use tidegate_protocol::messages::*;
use tidegate_protocol::{ErrorCode, Offset};

use super::Session;

impl Session {
    pub fn fetch_offsets(&mut self, topic: &str) {
        let topics = Some(vec![OffsetFetchRequestTopic {
            name: topic.into(),
            partition_indexes: vec![0, 7],
        }]);
        self.ask(
            (1, 7),
            &OffsetFetchRequest {
                group_id: self.name("g"),
                topics,
                require_stable: true,
                ..Default::default()
            },
        );
    }

    /// One of the requests that both kinds of group take.
    fn about_offsets(
        &mut self,
        topic: &str,
        member_id: String,
        generation: i32,
        oldest_commit: i16,
    ) {
        let (group_id, name) =
            (self.name("g"), self.pick(&[topic, topic, topic, "missing"]).to_owned());
        let partition_index = self.pick(&[0, 0, 0, 7]);
        match self.random.u8(..8) {
            0..3 => {
                let committed_metadata =
                    self.pick(&[None, Some("note".to_owned()), Some("x".repeat(5000))]);
                let partitions = vec![OffsetCommitRequestPartition {
                    partition_index,
                    committed_offset: Offset(self.random.i64(0..99)),
                    committed_metadata,
                    ..Default::default()
                }];
                let topics =
                    vec![OffsetCommitRequestTopic { name, partitions, ..Default::default() }];
                let (member_id, generation_id_or_member_epoch) = self.pick(&[
                    (member_id.clone(), generation),
                    (member_id, generation),
                    (String::new(), -1),
                ]);
                self.ask(
                    (oldest_commit, 9),
                    &OffsetCommitRequest {
                        group_id,
                        generation_id_or_member_epoch,
                        member_id,
                        topics,
                        ..Default::default()
                    },
                );
            }
            3 | 4 => self.fetch_offsets(&name),
            5 => {
                let topics = vec![OffsetDeleteRequestTopic {
                    name,
                    partitions: vec![OffsetDeleteRequestPartition { partition_index }],
                }];
                self.ask((0, 0), &OffsetDeleteRequest { group_id, topics });
            }
            6 => drop(self.ask(
                (0, 6),
                &DescribeGroupsRequest { groups: vec![group_id], ..Default::default() },
            )),
            _ => drop(self.ask((0, 2), &DeleteGroupsRequest { groups_names: vec![group_id] })),
        }
    }
}

/// One member at a time, so that no request waits for another.
pub fn classic(session: &mut Session) {
    let (topic, group_id) = (session.create("t", 1, &[]), session.name("g"));
    let (mut own_id, mut own_generation) = (String::new(), 0);
    // A consumer's subscription to no topics.
    let metadata = Bytes::from_static(&[0, 0, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff]);
    for _ in 0..100 {
        let group_id = group_id.clone();
        let member_id =
            if session.random.u8(..8) == 0 { "stranger".to_owned() } else { own_id.clone() };
        let generation_id = own_generation + i32::from(session.random.u8(..8) == 0);
        match session.random.u8(..10) {
            0 | 1 => {
                let mut request = JoinGroupRequest {
                    group_id,
                    session_timeout_ms: session.pick(&[600_000, 600_000, 600_000, 600_000, 1]),
                    rebalance_timeout_ms: 600_000,
                    member_id,
                    protocol_type: session
                        .pick(&["consumer", "consumer", "consumer", "consumer", ""])
                        .into(),
                    protocols: vec![JoinGroupRequestProtocol {
                        name: "range".into(),
                        metadata: metadata.clone(),
                    }],
                    ..Default::default()
                };
                let mut reply = session.ask((0, 9), &request);
                if reply.error_code == ErrorCode::MEMBER_ID_REQUIRED {
                    request.member_id = reply.member_id;
                    reply = session.ask((4, 9), &request);
                }
                if reply.error_code.is_ok() {
                    (own_id, own_generation) = (reply.member_id, reply.generation_id);
                }
            }
            2 | 3 => {
                let assignments = vec![SyncGroupRequestAssignment {
                    member_id: member_id.clone(),
                    assignment: "share".into(),
                }];
                session.ask(
                    (0, 4),
                    &SyncGroupRequest {
                        group_id,
                        generation_id,
                        member_id,
                        assignments,
                        ..Default::default()
                    },
                );
            }
            4 => drop(session.ask(
                (0, 4),
                &HeartbeatRequest { group_id, generation_id, member_id, group_instance_id: None },
            )),
            5 => {
                if member_id == own_id {
                    own_id.clear();
                }
                let members =
                    vec![MemberIdentity { member_id: member_id.clone(), ..Default::default() }];
                session.ask((0, 5), &LeaveGroupRequest { group_id, member_id, members });
            }
            _ => session.about_offsets(&topic, member_id, generation_id, 2),
        }
    }
}

pub fn consumer(session: &mut Session) {
    let (topic, group_id) = (session.create("t", 2, &[]), session.name("g"));
    // Kafka's group coordinator learns of a topic a little later than its log does.
    session.create("barrier", 1, &[]);
    let mut own_epoch = 0;
    for _ in 0..80 {
        let member_id = session.pick(&["m", "m", "m", "m", "m", "stranger"]).to_owned();
        let epoch = own_epoch + 5 * i32::from(session.random.u8(..8) == 0);
        if session.random.bool() {
            session.about_offsets(&topic, member_id, epoch.max(1), 9);
            continue;
        }
        let request = ConsumerGroupHeartbeatRequest {
            group_id: group_id.clone(),
            member_epoch: if member_id == "m" {
                session.pick(&[epoch, epoch, epoch, -1, -3])
            } else {
                1
            },
            member_id,
            rebalance_timeout_ms: 600_000,
            subscribed_topic_names: Some(vec![topic.clone()]),
            server_assignor: session.pick(&[
                None,
                None,
                None,
                None,
                None,
                Some("sticky".to_owned()),
            ]),
            topic_partitions: Some(Vec::new()),
            ..Default::default()
        };
        let reply = session.ask_viewing(1, &request, |reply| {
            let partition_count = reply.assignment.as_ref().map(|assignment| {
                assignment.topic_partitions.iter().flat_map(|topic| &topic.partitions).count()
            });
            (reply.error_code, reply.member_epoch, reply.heartbeat_interval_ms, partition_count)
        });
        if reply.error_code.is_ok() {
            own_epoch = reply.member_epoch.max(0);
        }
    }
}
