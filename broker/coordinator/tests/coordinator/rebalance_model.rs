//! Seeded schedules of plain clients of both protocols. They come, go, die and lose replies while
//! the coordinator fails over. No partition may have two owners, and in the end each must have one.

use std::collections::BTreeSet;

use fastrand::Rng;
use tidegate_coordinator::group::{Reply, Ticket, Topics};
use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::JoinGroupResponse;
use tidegate_protocol::messages::consumer_protocol::{ConsumerProtocolAssignment, TopicPartition};
use tidegate_protocol::wire::{Decoder, Version};

use crate::harness::*;

enum Phase {
    MustJoin,
    Waiting(Ticket),
    MustSync,
    Working,
}

enum Protocol {
    /// An eager consumer, which revokes all its partitions before it joins.
    Classic {
        phase: Phase,
        joined: JoinGroupResponse,
    },
    Consumer {
        member_id: String,
        epoch: i32,
    },
}

struct Consumer {
    protocol: Protocol,
    owned: BTreeSet<i32>,
}

fn round_robin(leader: &JoinGroupResponse, partition_count: i32) -> Vec<(String, bytes::Bytes)> {
    let shares = leader.members.iter().zip(0..).map(|(member, first)| {
        let partitions = (first..partition_count).step_by(leader.members.len()).collect();
        let assigned_partitions = vec![TopicPartition { topic: "t".into(), partitions }];
        (
            member.member_id.clone(),
            embed(&ConsumerProtocolAssignment { assigned_partitions, user_data: None }),
        )
    });
    shares.collect()
}

fn partitions_in(assignment: &bytes::Bytes) -> BTreeSet<i32> {
    let assignment: ConsumerProtocolAssignment =
        Decoder::new(&assignment.slice(2..), Version::classic(0)).read().unwrap();
    assignment.assigned_partitions.into_iter().flat_map(|topic| topic.partitions).collect()
}

impl Consumer {
    fn step(&mut self, harness: &mut Harness, is_reply_lost: bool) {
        match &mut self.protocol {
            Protocol::Consumer { member_id, epoch } => {
                match harness.consumer_heartbeat(&heartbeat_request(
                    member_id,
                    *epoch,
                    self.owned.clone(),
                )) {
                    _ if is_reply_lost => {}
                    Ok(response) => {
                        *epoch = response.member_epoch;
                        self.owned = response
                            .assignment
                            .unwrap()
                            .topic_partitions
                            .into_iter()
                            .flat_map(|topic| topic.partitions)
                            .collect();
                    }
                    Err(ErrorCode::FENCED_MEMBER_EPOCH) => {
                        (*epoch, self.owned) = (0, BTreeSet::new())
                    }
                    Err(error) => panic!("{member_id} got {error}"),
                }
            }
            Protocol::Classic { phase, joined } => {
                *phase = match *phase {
                    Phase::MustJoin => {
                        Phase::Waiting(harness.send_join(join_request(&joined.member_id, [])))
                    }
                    Phase::MustSync => Phase::Waiting(harness.send_sync(
                        joined,
                        round_robin(joined, harness.topics.named("t").unwrap().partition_count),
                    )),
                    Phase::Working if harness.heartbeat(joined).is_ok() => Phase::Working,
                    Phase::Working => Phase::MustJoin,
                    Phase::Waiting(ticket) => match harness.replies.remove(&ticket) {
                        None => Phase::Waiting(ticket),
                        Some(Reply::Join(response)) => {
                            let error = response.error_code;
                            *joined = if error == ErrorCode::UNKNOWN_MEMBER_ID {
                                JoinGroupResponse::default()
                            } else {
                                response
                            };
                            if error.is_ok() && !is_reply_lost {
                                Phase::MustSync
                            } else {
                                Phase::MustJoin
                            }
                        }
                        Some(Reply::Sync(response))
                            if response.error_code.is_ok() && !is_reply_lost =>
                        {
                            self.owned = partitions_in(&response.assignment);
                            Phase::Working
                        }
                        Some(Reply::Sync(_)) => Phase::MustJoin,
                    },
                };
                if matches!(phase, Phase::MustJoin) {
                    self.owned.clear();
                }
            }
        }
    }

    fn leave(self, harness: &mut Harness) {
        match self.protocol {
            Protocol::Consumer { member_id, .. } => {
                drop(harness.consumer_heartbeat(&heartbeat_request(&member_id, -1, [])))
            }
            Protocol::Classic { joined, .. } => _ = harness.leave(&joined.member_id),
        }
    }
}

fn fail_over(harness: &mut Harness, consumers: &mut [Consumer], random: &mut Rng) {
    // Compare only a consumer group. A classic group is stored only between rebalances.
    let before = harness.coordinator.describe_consumer(GROUP, &harness.topics).ok();
    harness.compact(random.usize(..=harness.log.len()));
    harness.reload();
    assert_eq!(harness.coordinator.describe_consumer(GROUP, &harness.topics).ok(), before);
    for consumer in consumers {
        if let Protocol::Classic { phase: phase @ Phase::Waiting(_), .. } = &mut consumer.protocol {
            *phase = Phase::MustJoin;
        }
    }
}

fn simulate(seed: u64, classic_share: f32) {
    let (mut harness, mut random) = (Harness::new(), Rng::with_seed(seed));
    let mut consumers = Vec::<Consumer>::new();
    for round in 0..300 {
        let is_stormy = round < 150;
        match random.u8(..25) {
            _ if !is_stormy => {}
            0..3 if consumers.len() < 5 => {
                let protocol = if random.f32() < classic_share {
                    Protocol::Classic {
                        phase: Phase::MustJoin,
                        joined: JoinGroupResponse::default(),
                    }
                } else {
                    Protocol::Consumer { member_id: format!("m{round}"), epoch: 0 }
                };
                consumers.push(Consumer { protocol, owned: BTreeSet::new() });
            }
            3 if consumers.len() > 1 => {
                consumers.swap_remove(random.usize(..consumers.len())).leave(&mut harness)
            }
            4 if consumers.len() > 1 => {
                drop(consumers.swap_remove(random.usize(..consumers.len())))
            }
            5 => fail_over(&mut harness, &mut consumers, &mut random),
            // Add partitions only if no member is classic, because a classic leader would have to
            // notice them itself.
            6 if classic_share == 0.0 => {
                harness.topics.put("t", harness.topics.named("t").unwrap().partition_count + 1)
            }
            _ => {}
        }
        random.shuffle(&mut consumers);
        for index in 0..consumers.len() {
            consumers[index].step(&mut harness, is_stormy && random.u8(..10) == 0);
            let owned = || consumers.iter().flat_map(|consumer| &consumer.owned);
            assert_eq!(
                owned().count(),
                BTreeSet::from_iter(owned()).len(),
                "seed {seed}, round {round}: a partition has two owners"
            );
        }
        harness.wait(500);
    }
    let owned = BTreeSet::from_iter(consumers.iter().flat_map(|consumer| consumer.owned.clone()));
    assert!(
        owned.into_iter().eq(0..harness.topics.named("t").unwrap().partition_count),
        "seed {seed}: a partition has no owner"
    );
    assert!(harness.state().ends_with("Stable"), "seed {seed}: {}", harness.state());
}

#[test]
fn classic_members() {
    (0..60).for_each(|seed| simulate(seed, 1.0));
}

#[test]
fn consumer_members() {
    (0..60).for_each(|seed| simulate(seed, 0.0));
}

#[test]
fn members_of_both_protocols() {
    (0..200).for_each(|seed| simulate(seed, 0.7));
}
