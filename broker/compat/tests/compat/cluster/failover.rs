//! A broker whose process has ended is replaced at once, and one that is only held up is not.

use std::time::Duration;

use rustix::process::Signal;
use tidegate_compat::{Client, Cluster, Record, Server, eventually, produce_request};
use tidegate_protocol::NodeId;
use tidegate_protocol::messages::alter_partition_reassignments::*;

use super::{
    REPLICATED, await_whole, batch_of_number, calm_cluster, create_on, numbers_in, placement,
    write_number,
};

/// A test that waited for either of these would run out of patience.
const NO_TIMEOUTS: [&str; 2] =
    ["broker.session.timeout.ms=600000", "controller.quorum.election.timeout.ms=60000"];

fn controller(cluster: &Cluster) -> usize {
    let id = eventually("a controller", || {
        super::describe_cluster(&cluster[0])["controller_id"].as_u64().filter(|&id| id > 0)
    });
    id as usize - 1
}

#[test]
fn clients_go_on_after_a_kill_of_the_leader_or_the_controller_with_no_timeout() {
    let mut cluster = Cluster::start(3, &[&REPLICATED[..], &NO_TIMEOUTS].concat());
    let rounds = [(Client::Java, 0), (Client::FranzGo, 1), (Client::Librdkafka, 0)];
    for (client, places_after_controller) in rounds {
        await_whole(&cluster[0], 3);
        let victim = (controller(&cluster) + places_after_controller) % 3;
        let (topic, replicas) = (format!("{client:?}"), [0, 1, 2].map(|it| (victim + it) % 3));
        create_on(&cluster[0], &topic, &replicas.map(|place| place as i32 + 1), &[]);
        let job = cluster.client(client, &topic).idempotent(true).short_back_offs();
        let mut producer = job.producer();
        producer.send((0..10).map(Record::new));
        assert!(producer.flush().iter().all(Result::is_ok));

        cluster[victim].kill();
        producer.send((10..20).map(Record::new));
        assert!(producer.finish().iter().all(Result::is_ok));
        assert_eq!(numbers_in(&cluster[replicas[1]], &topic), Vec::from_iter(0..20));
        cluster[victim].restart();
    }
}

#[test]
fn a_leader_that_is_held_up_for_less_than_a_session_stays() {
    let mut cluster = Cluster::start(3, &[&REPLICATED[..], &NO_TIMEOUTS[..1]].concat());
    await_whole(&cluster[0], 3);
    let held = controller(&cluster);
    create_on(&cluster[0], "held", &[0, 1, 2].map(|it| (held as i32 + it) % 3 + 1), &[]);
    let before = placement(&cluster[held], "held");
    cluster[held].process().signal(Signal::STOP);
    std::thread::sleep(Duration::from_secs(3));
    cluster[held].process().signal(Signal::CONT);
    write_number(&cluster[held], "held", 0);
    for broker in cluster.iter() {
        assert_eq!(placement(broker, "held").leader_epoch, before.leader_epoch);
    }
}

#[test]
fn the_first_refusal_after_a_partition_has_moved_names_its_new_leader() {
    let cluster = calm_cluster(&[]);
    create_on(&cluster[0], "t", &[1], &[]);
    write_number(&cluster[0], "t", 0);
    let (mut wire, request) = (cluster[0].wire(), produce_request("t", 0, batch_of_number(1)));
    let partitions =
        vec![ReassignablePartition { partition_index: 0, replicas: Some(vec![NodeId(2)]) }];
    let topics = vec![ReassignableTopic { name: "t".into(), partitions }];
    let reassignment = AlterPartitionReassignmentsRequest { topics, ..Default::default() };
    let hint = std::thread::scope(|scope| {
        scope.spawn(|| cluster[1].wire().call(&reassignment));
        let mut answers = (0..100_000)
            .map(|_| wire.call_at(10, &request).responses.remove(0).partition_responses.remove(0));
        answers.find(|it| !it.error_code.is_ok()).unwrap().current_leader
    });
    assert_eq!(hint.leader_id, NodeId(2));
}
