use std::collections::BTreeSet;

use tidegate_metadata::controller::{CommandContext, decide};
use tidegate_metadata::{
    Actor, Change, Command, ElectedReplica, FeatureLevel, FolderReport, Image, IsrChange, NewTopic,
    PartitionId, PartitionState, Registration, ReplicaFailure, Reply, TopicEdit,
};
use tidegate_protocol::{ErrorCode, LeaderEpoch, NodeId, Timestamp, Uuid};

struct Controller(Image);

fn ids(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

impl Controller {
    /// Brokers 1, 2 and 3, and one partition on them that needs two in sync.
    fn new(durability: &str) -> Self {
        let mut controller = Self(Image::default());
        (1..=3).for_each(|id| controller.start(id, id as u128));
        let configs =
            [("min.insync.replicas".into(), "2".into()), ("durability".into(), durability.into())]
                .into();
        controller.run(Command::CreateTopic(NewTopic {
            name: "t".into(),
            partitions: 1,
            replication_factor: 3,
            assignment: vec![ids(&[1, 2, 3])],
            configs,
        }));
        controller
    }

    fn decide(&self, command: Command) -> (Change, Reply) {
        let context = CommandContext {
            actor: Actor::internal(),
            now: Timestamp(0),
            fresh_id: Uuid(self.0.revision.into()),
        };
        decide(&self.0, command, context).unwrap()
    }

    fn run(&mut self, command: Command) -> Reply {
        let (change, reply) = self.decide(command);
        assert!(self.0.apply(change));
        reply
    }

    /// Starts a broker after a crash, with the given data folder.
    fn start(&mut self, id: i32, folder: u128) {
        self.start_with(
            id,
            folder,
            FolderReport { last_epoch: self.last_epoch(id), ..Default::default() },
        );
    }

    fn start_after_clean_stop(&mut self, id: i32) {
        let last_epoch = self.last_epoch(id);
        self.start_with(
            id,
            id as u128,
            FolderReport { clean_stop: true, last_epoch, is_exact: true, ..Default::default() },
        );
    }

    fn last_epoch(&self, id: i32) -> Option<u64> {
        self.0.brokers.get(&NodeId(id)).map(|known| known.epoch)
    }

    /// Elects a replica, as the controller does after it has compared the logs.
    fn elect(&mut self, winner: i32) {
        let (partition, state) = self.partition();
        let (partition_epoch, broker_epoch) = (state.partition_epoch, self.epoch(winner));
        let winner = ElectedReplica {
            partition,
            partition_epoch,
            broker: NodeId(winner),
            broker_epoch,
            is_unclean: false,
        };
        self.run(Command::ElectBestLogs { winners: vec![winner] });
    }

    /// Fences a follower, and lets the leader go on without it.
    fn lose(&mut self, follower: i32) {
        self.fence(&[follower]);
        self.propose_isr(self.partition().1.isr.clone(), Vec::new());
    }

    fn report_failure(&mut self, broker: i32, why: ReplicaFailure) {
        let (id, state) = self.partition();
        let partitions = vec![(id, state.leader_epoch, why)];
        self.run(Command::ReportReplicaFailures { broker: NodeId(broker), partitions });
    }

    fn start_with(&mut self, id: i32, folder_id: u128, folder: FolderReport) {
        let (id, incarnation) = (NodeId(id), Uuid(self.0.revision.into()));
        let registration = Registration {
            id,
            folder_id: Uuid(folder_id),
            incarnation,
            listeners: Default::default(),
            rack: None,
            software_version: String::new(),
            feature_level: FeatureLevel::SUPPORTED,
        };
        let follows = self.0.brokers.get(&id).map(|known| known.epoch);
        self.run(Command::Register { registration, folder, follows });
        self.run(Command::Activate { broker: id, epoch: self.epoch(id.0) });
    }

    fn epoch(&self, id: i32) -> u64 {
        self.0.brokers[&NodeId(id)].epoch
    }

    fn fence(&mut self, brokers: &[i32]) {
        brokers.iter().for_each(|&id| {
            drop(self.run(Command::Fence { broker: NodeId(id), epoch: self.epoch(id) }))
        });
    }

    fn partition(&self) -> (PartitionId, &PartitionState) {
        self.0.partitions().map(|(_, id, state)| (id, state)).next().unwrap()
    }

    /// A target of `None` cancels the reassignment.
    fn reassign(&mut self, target: Option<&[i32]>) -> ErrorCode {
        let targets = vec![(self.partition().0, target.map(ids))];
        let reply = self.run(Command::Reassign { targets, keep_replica_count: false });
        reply.into_partition_results(1)[0].code
    }

    fn add_to_isr(&mut self, follower: i32, broker_epoch: u64) -> ErrorCode {
        let isr = [self.partition().1.isr.clone(), ids(&[follower])].concat();
        self.propose_isr(isr, vec![(NodeId(follower), broker_epoch)])
    }

    fn propose_isr(&mut self, isr: Vec<NodeId>, joining: Vec<(NodeId, u64)>) -> ErrorCode {
        let (partition, &PartitionState { leader, leader_epoch, partition_epoch, .. }) =
            self.partition();
        let change = IsrChange { partition, leader_epoch, partition_epoch, isr, joining };
        self.run(Command::AlterIsr { leader, epoch: self.epoch(leader.0), changes: vec![change] })
            .into_partition_results(1)[0]
            .code
    }
}

#[test]
fn only_a_replica_with_every_committed_record_leads() {
    let mut controller = Controller::new("sync");
    controller.lose(3);
    controller.fence(&[2, 1]);
    assert_eq!(
        controller.partition().1.eligible,
        ids(&[1, 2]),
        "3 left while records could still be committed"
    );
    controller.start(3, 3);
    controller.start(1, 100);
    assert_eq!(controller.partition().1.leader, NodeId::NONE, "3 is behind, and 1 lost its disk");
    controller.start_after_clean_stop(2);
    let state = controller.partition().1;
    assert_eq!((state.leader, &state.isr, state.leader_epoch.0), (NodeId(2), &ids(&[2]), 2));
}

#[test]
fn a_crash_makes_a_replica_ineligible_only_if_the_topic_does_not_sync() {
    for (durability, eligible) in [("sync", ids(&[1, 2])), ("write", ids(&[]))] {
        let mut controller = Controller::new(durability);
        controller.lose(3);
        controller.fence(&[2, 1]);
        (1..=3).for_each(|id| controller.start(id, id as u128));
        assert_eq!(controller.partition().1.eligible, eligible);
        assert_eq!(controller.partition().1.needs_recovery(), durability == "write");
    }
}

#[test]
fn switching_to_sync_does_not_hide_what_a_crash_lost_before() {
    for is_the_default in [false, true] {
        let mut controller = Controller::new("write");
        let set_own = |controller: &mut Controller, durability: Option<&str>| {
            let topic = controller.0.topics["t"].clone();
            let mut configs = topic.configs.clone();
            configs.remove("durability");
            configs.extend(durability.map(|value| ("durability".into(), value.into())));
            let edit = TopicEdit { configs, partitions: None, assignment: None };
            controller.run(Command::AlterTopic { id: topic.id, expected: topic.revision, edit });
        };
        if is_the_default {
            let agreed_defaults = [("log.durability".into(), "write".into())].into();
            controller.run(Command::ActivateController { agreed_defaults });
            set_own(&mut controller, None);
        }
        controller.lose(3);
        controller.fence(&[2, 1]);
        if is_the_default {
            controller.run(Command::ActivateController { agreed_defaults: Default::default() });
        } else {
            set_own(&mut controller, Some("sync"));
        }
        (1..=3).for_each(|id| controller.start(id, id as u128));
        assert!(controller.partition().1.needs_recovery());

        controller.elect(2);
        controller.start(2, 2);
        assert_eq!(controller.partition().1.eligible, ids(&[2]), "its last run synced everything");
    }
}

#[test]
fn an_eligible_replica_whose_folder_is_gone_does_not_lead() {
    let mut controller = Controller::new("sync");
    controller.lose(3);
    controller.fence(&[2, 1]);
    controller.start_with(1, 1, FolderReport { held: Some(BTreeSet::new()), ..Default::default() });
    let state = controller.partition().1;
    assert_eq!((state.leader, &state.eligible), (NodeId::NONE, &ids(&[2])));
}

#[test]
fn the_last_replica_in_sync_leaves_the_isr_only_if_it_is_incomplete() {
    for (why, leader) in [
        (ReplicaFailure::Failed, NodeId(1)),
        (ReplicaFailure::Incomplete(String::new()), NodeId::NONE),
    ] {
        let mut controller = Controller::new("sync");
        controller.lose(3);
        controller.fence(&[2]);
        controller.report_failure(1, why);
        let state = controller.partition().1;
        assert_eq!((state.leader, state.leader_epoch), (leader, LeaderEpoch(1)));
        assert_eq!(state.eligible, ids(&[2]));
    }
}

#[test]
fn a_fenced_or_restarted_follower_cannot_join_on_an_old_fetch() {
    let mut controller = Controller::new("sync");
    let old_epoch = controller.epoch(3);
    controller.fence(&[3]);
    assert_eq!(controller.add_to_isr(3, old_epoch), ErrorCode::INELIGIBLE_REPLICA);
    controller.start(3, 100);
    assert_eq!(controller.add_to_isr(3, old_epoch), ErrorCode::INELIGIBLE_REPLICA);
    assert_eq!(controller.add_to_isr(3, controller.epoch(3)), ErrorCode::NONE);
    assert_eq!(controller.partition().1.isr, ids(&[1, 2, 3]));
}

#[test]
fn a_change_decided_on_another_revision_is_void() {
    let mut controller = Controller::new("sync");
    let (late, _) =
        controller.decide(Command::Fence { broker: NodeId(1), epoch: controller.epoch(1) });
    controller.fence(&[2]);
    let before = controller.0.clone();
    assert!(!controller.0.apply(late));
    assert_eq!(controller.0, before);
}

#[test]
fn an_image_survives_a_round_trip_through_json() {
    let mut controller = Controller::new("sync");
    controller.fence(&[2]);
    let json = serde_json::to_string(&controller.0).unwrap();
    assert_eq!(serde_json::from_str::<Image>(&json).unwrap(), controller.0);
}

#[test]
fn a_late_registration_from_a_dead_process_does_not_depose_its_successor() {
    let mut controller = Controller::new("sync");
    let known = controller.0.brokers[&NodeId(1)].clone();
    let registration = Registration { incarnation: Uuid(u128::MAX), ..known.registration.clone() };
    let (folder, follows) = (FolderReport::default(), Some(known.epoch));
    let late = Command::Register { registration, folder, follows };
    controller.start(1, 1);
    let context = CommandContext { actor: Actor::internal(), now: Timestamp(0), fresh_id: Uuid(1) };
    let refusal = decide(&controller.0, late, context).unwrap_err();
    assert_eq!(refusal.code, ErrorCode::STALE_BROKER_EPOCH);
}

#[test]
fn a_cancelled_reassignment_goes_back_at_once_even_below_the_minimum() {
    let mut controller = Controller::new("sync");
    controller.reassign(Some(&[1, 2]));
    controller.fence(&[2]);
    let before = controller.partition().1.clone();
    controller.reassign(Some(&[1, 3]));
    assert_eq!(controller.reassign(None), ErrorCode::NONE);
    let (leader_epoch, partition_epoch) =
        (LeaderEpoch(before.leader_epoch.0 + 1), before.partition_epoch + 2);
    assert_eq!(
        *controller.partition().1,
        PartitionState { leader_epoch, partition_epoch, ..before }
    );
    assert_eq!(controller.reassign(None), ErrorCode::NO_REASSIGNMENT_IN_PROGRESS);
}

#[test]
fn a_move_with_a_new_target_neither_waits_for_the_old_one_nor_goes_back_to_it() {
    for is_cancelled in [true, false] {
        let mut controller = Controller::new("sync");
        controller.start(4, 4);
        controller.start(5, 5);
        controller.reassign(Some(&[1, 2, 4]));
        controller.reassign(Some(&[1, 2, 5]));
        assert_eq!(controller.partition().1.incoming(), ids(&[5]));
        if is_cancelled {
            assert_eq!(controller.reassign(None), ErrorCode::NONE);
        } else {
            controller.add_to_isr(5, controller.epoch(5));
        }
        assert_eq!(
            controller.partition().1.replicas,
            ids(&[1, 2, if is_cancelled { 3 } else { 5 }])
        );
    }
}

#[test]
fn a_cancel_needs_an_original_replica_that_can_lead() {
    let mut controller = Controller::new("sync");
    controller.start(4, 4);
    controller.reassign(Some(&[1, 2]));
    controller.reassign(Some(&[3, 4]));
    controller.add_to_isr(3, controller.epoch(3));
    controller.lose(2);
    controller.fence(&[1]);
    assert_eq!(controller.reassign(None), ErrorCode::INVALID_REPLICA_ASSIGNMENT, "1 is down");
    controller.start(2, 2);
    assert_eq!(controller.reassign(None), ErrorCode::INVALID_REPLICA_ASSIGNMENT, "2 is behind");
    controller.start_after_clean_stop(1);
    assert_eq!(controller.partition().1.leader, NodeId(3));
    assert_eq!(controller.reassign(None), ErrorCode::NONE);
    let state = controller.partition().1;
    assert_eq!((state.leader, &state.isr, &state.replicas), (NodeId(1), &ids(&[1]), &ids(&[1, 2])));
}

#[test]
fn replicas_that_fail_together_all_stay_eligible_and_none_leads_on_its_own_word() {
    let mut controller = Controller::new("sync");
    controller.start(1, 1);
    controller.start(2, 2);
    controller.fence(&[3]);
    let state = controller.partition().1;
    assert_eq!((state.leader, &state.eligible), (NodeId::NONE, &ids(&[1, 2, 3])));
    assert_eq!(state.unverified, ids(&[1, 2]));
    controller.elect(2);
    assert_eq!(controller.partition().1.eligible, ids(&[1, 3]), "the winner's disk may fail next");
}

#[test]
fn a_cleanly_stopped_copy_from_an_earlier_run_does_not_lead() {
    let mut controller = Controller::new("sync");
    let last_epoch = controller.last_epoch(1);
    controller.start_after_clean_stop(1);
    controller.add_to_isr(1, controller.epoch(1));
    controller.fence(&[1, 2, 3]);
    controller.start_with(
        1,
        1,
        FolderReport { clean_stop: true, last_epoch, is_exact: true, ..Default::default() },
    );
    let state = controller.partition().1;
    assert_eq!((state.leader, &state.eligible), (NodeId::NONE, &ids(&[2, 3])));
    assert!(state.damage[0].cause.contains("old copy"));
}

#[test]
fn a_damaged_leader_stays_until_another_can_lead_and_counts_as_repaired_when_it_is_back() {
    let mut controller = Controller::new("sync");
    let unreadable = || ReplicaFailure::Unreadable("a bad batch".into());
    controller.fence(&[2, 3]);
    controller.report_failure(1, unreadable());
    assert_eq!(controller.partition().1.leader, NodeId(1));
    controller.start_after_clean_stop(2);
    controller.report_failure(1, unreadable());
    let state = controller.partition().1;
    assert_eq!(
        (state.leader, state.counts_on(NodeId(1)), state.damage.len()),
        (NodeId(2), false, 1)
    );
    controller.add_to_isr(1, controller.epoch(1));
    let state = controller.partition().1;
    assert_eq!((state.damage.len(), state.repairs), (0, 1));
}

#[test]
fn a_leader_that_lacks_what_an_in_sync_follower_committed_is_deposed() {
    let mut controller = Controller::new("sync");
    controller.report_failure(2, ReplicaFailure::Diverged("the leader lacks records".into()));
    let state = controller.partition().1;
    assert_eq!((state.leader, state.counts_on(NodeId(1))), (NodeId(2), false));
}

#[test]
fn a_drained_brokers_replacement_takes_its_place_as_the_preferred_leader() {
    let mut controller = Controller::new("sync");
    controller.start(4, 4);
    controller.run(Command::Drain { broker: NodeId(1), draining: true, expected: None });
    assert_eq!(controller.partition().1.target_replicas(), ids(&[4, 2, 3]));
}
