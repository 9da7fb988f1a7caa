use std::collections::BTreeSet;

use tidegate_metadata::balance::{Loads, Plan, plan};
use tidegate_metadata::controller::{CommandContext, decide};
use tidegate_metadata::{
    Actor, Broker, Change, Command, FeatureLevel, Image, NewTopic, PartitionState, Record,
    Registration,
};
use tidegate_protocol::{NodeId, Timestamp, Uuid};

fn run(image: &mut Image, command: Command) {
    let context = CommandContext {
        actor: Actor::internal(),
        now: Timestamp(0),
        fresh_id: Uuid((image.revision + 1).into()),
    };
    assert!(image.apply(decide(image, command, context).unwrap().0));
}

fn join(image: &mut Image, id: i32, rack: i32) {
    let registration = Registration {
        id: NodeId(id),
        folder_id: Uuid(id as u128),
        incarnation: Uuid(1),
        listeners: Default::default(),
        rack: Some(rack.to_string()),
        software_version: String::new(),
        feature_level: FeatureLevel::SUPPORTED,
    };
    run(image, Command::Register { registration, folder: Default::default(), follows: None });
    run(image, Command::Activate { broker: NodeId(id), epoch: image.brokers[&NodeId(id)].epoch });
}

/// Three brokers in three racks hold all partitions, and then `added` more join.
fn grown(partitions: i32, added: i32, mut size: impl FnMut() -> u64) -> (Image, Loads) {
    let mut image = Image::default();
    (0..3).for_each(|id| join(&mut image, id, id));
    let topic = NewTopic {
        name: "t".into(),
        partitions,
        replication_factor: 3,
        assignment: Vec::new(),
        configs: Default::default(),
    };
    run(&mut image, Command::CreateTopic(topic));
    (3..3 + added).for_each(|id| join(&mut image, id, id % 3));
    let sizes = image.partitions().map(|(_, id, _)| (id, size())).collect();
    let rooms =
        std::collections::BTreeMap::from_iter(image.brokers.keys().map(|&id| (id, 1 << 40)));
    (image, Loads { sizes, capacities: rooms.clone(), rooms, gone: BTreeSet::new() })
}

fn carry_out(image: &mut Image, plan: &Plan) {
    let moved = |to: &Vec<NodeId>| PartitionState {
        replicas: to.clone(),
        isr: to.clone(),
        leader: to[0],
        ..Default::default()
    };
    let records =
        plan.moves.iter().map(|it| Record::Partition(it.partition, moved(&it.to))).collect();
    image.apply(Change { based_on: image.revision, records, ..Default::default() });
}

#[test]
fn a_plan_evens_out_uneven_partitions_keeps_racks_apart_and_is_final() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut image, loads) = grown(120, 3, || random.u64(..32).pow(3) << 20);
        let made = plan(&image, &loads);
        let mean_bytes = loads.sizes.values().sum::<u64>() / 2;
        for [_, after] in made.brokers.values() {
            assert!(
                after.bytes.abs_diff(mean_bytes) <= mean_bytes / 10,
                "seed {seed}: {:?}",
                made.brokers
            );
            assert!(
                after.replicas.abs_diff(60) <= 2 && after.preferred_leaders.abs_diff(20) <= 1,
                "seed {seed}: {:?}",
                made.brokers
            );
        }
        for it in &made.moves {
            assert_eq!(BTreeSet::from_iter(it.to.iter().map(|id| id.0 % 3)).len(), 3);
        }
        // The new brokers must get half of all bytes, and no more than that is copied.
        assert!(made.moves.iter().map(|it| it.bytes).sum::<u64>() <= mean_bytes * 3 * 11 / 10);
        carry_out(&mut image, &made);
        assert_eq!(plan(&image, &loads).moves, [], "seed {seed}");
    }
}

#[test]
fn two_brokers_that_share_a_racks_load_trade_nothing_as_sizes_drift() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut image, mut loads) = grown(101, 1, || 1 << 30);
    let made = plan(&image, &loads);
    carry_out(&mut image, &made);
    for _ in 0..20 {
        loads.sizes.values_mut().for_each(|bytes| *bytes = random.u64(800..1200) << 20);
        assert_eq!(plan(&image, &loads).moves, []);
    }
}

#[test]
fn a_plan_parts_two_replicas_that_share_a_rack() {
    let (mut image, loads) = grown(1, 3, || 1 << 20);
    let (id, replicas) = (image.partitions().next().unwrap().1, [0, 3, 1].map(NodeId).to_vec());
    let state =
        PartitionState { isr: replicas.clone(), replicas, leader: NodeId(0), ..Default::default() };
    let records = vec![Record::Partition(id, state)];
    image.apply(Change { based_on: image.revision, records, ..Default::default() });
    let made = plan(&image, &loads);
    assert_eq!(BTreeSet::from_iter(made.moves[0].to.iter().map(|id| id.0 % 3)).len(), 3);
}

#[test]
fn a_broker_with_a_smaller_disk_gets_fewer_bytes() {
    let mut sizes = [1 << 30, 0].into_iter().cycle();
    let (image, mut loads) = grown(60, 3, || sizes.next().unwrap());
    loads.capacities.insert(NodeId(0), 1 << 37);
    let bytes = |id| plan(&image, &loads).brokers[&NodeId(id)][1].bytes;
    assert!(bytes(0) * 2 < bytes(3), "{} and {}", bytes(0), bytes(3));
}

#[test]
fn no_move_fills_a_disk_and_a_drain_that_was_cut_short_goes_on() {
    let (mut image, mut loads) = grown(300, 3, || 1 << 30);
    loads.capacities =
        (0..6).map(|id| (NodeId(id), [400 << 30, 100 << 30][id as usize / 3])).collect();
    loads.rooms = (0..6).map(|id| (NodeId(id), [20 << 30, 80 << 30][id as usize / 3])).collect();
    let bytes = |plan: &Plan, id| plan.brokers[&NodeId(id)][1].bytes >> 30;
    let made = plan(&image, &loads);
    assert_eq!([0, 3].map(|id| bytes(&made, id)), [240, 60]);

    let draining = Broker { draining: true, ..Broker::clone(&image.brokers[&NodeId(0)]) };
    let records = vec![Record::Broker(draining)];
    image.apply(Change { based_on: image.revision, records, ..Default::default() });
    let made = plan(&image, &loads);
    assert!(bytes(&made, 0) < 300 && (3..6).all(|id| bytes(&made, id) <= 80), "{:?}", made.brokers);
    // What a broker gives away is still there while the others arrive.
    for (id, room) in &loads.rooms {
        let arriving = made.moves.iter().filter(|it| it.to.contains(id) && !it.from.contains(id));
        assert!(arriving.count() as u64 <= room >> 30, "{id}");
    }
}
