//! A move from Apache Kafka under load, with a seeded run of faults on both sides.

use std::sync::atomic::AtomicBool;
use std::thread::scope;

use fastrand::Rng;
use tidegate_compat::{
    Client, Cluster, Job, Kafka, Process, Record, Server, Stopping, java, wait_until,
};

use super::chaos::{Fault, check, inject, setting, write};
use super::links::Links;
use super::{REPLICATED, await_identical, await_whole};
use crate::mirror::await_entry;

const TOPICS: [&str; 2] = ["plain", "transactional"];
const FAULTS: [Fault; 6] = [
    Fault::Kill,
    Fault::Pause,
    Fault::Isolation,
    Fault::WipedDisk,
    Fault::RollingRestart,
    Fault::KillAll,
];
const LATER: usize = 100_000_000;

fn start(kafka: &mut Kafka) {
    kafka.launch(java("kafka.Kafka"));
}

#[test]
fn no_fault_makes_a_move_lose_or_repeat_a_record() {
    let (faults, seed) =
        (setting("TIDEGATE_CHAOS_FAULTS", 12).div_ceil(4), setting("TIDEGATE_CHAOS_SEED", 1));
    let quick =
        ["broker.session.timeout.ms=3000", "broker.heartbeat.interval.ms=300", "num.partitions=3"];
    let internal =
        ["offsets.topic.replication.factor=3", "transaction.state.log.replication.factor=3"];
    let mut kafka: [Kafka; 3] =
        Kafka::format(&[], &[&quick[..], &REPLICATED[..2], &internal].concat());
    kafka.iter_mut().for_each(start);
    let mut cluster =
        Cluster::new(3, &[&REPLICATED[..], &["replica.lag.time.max.ms=2000"]].concat());
    let links = Links::install(&mut cluster);
    cluster.restart();
    kafka.iter_mut().for_each(Kafka::wait_until_listening);
    for topic in TOPICS {
        wait_until("Kafka's brokers to be up", || {
            kafka[0].tool(&format!("kafka-topics --create --topic {topic}")).status.success()
        });
    }
    await_whole(&cluster[0], 3);
    let source = kafka.each_ref().map(Kafka::bootstrap).join(",");
    cluster[0].admin(&[&format!("mirror create old --from {source} --topic-pattern *")]);

    let (is_over, mut random) = (&AtomicBool::new(false), Rng::with_seed(seed));
    let reader = |bootstrap: &str| {
        Job::new(Client::Java, bootstrap, "transactional").group("readers").read_committed()
    };
    let (mut acknowledged, mut read) = scope(|scope| {
        let writers = [(Client::Librdkafka, "plain"), (Client::Java, "transactional")]
            .map(|(client, topic)| (Job::new(client, &source, topic), topic))
            .map(|(job, topic)| scope.spawn(move || write(job, topic, is_over)));
        let ending = Stopping(is_over);
        let mut early = reader(&source).consumer();
        let read = [early.take(100), early.close()].concat();
        for number in 0..faults {
            let (fault, victim) = (random.choice(FAULTS).unwrap(), random.usize(..3));
            println!("seed {seed}, fault {number}: {fault:?}, broker {} on each side", victim + 1);
            let strikes_kafka = number % 3 == 0;
            if strikes_kafka {
                kafka[victim].kill();
            }
            inject(&mut cluster, &links, fault, victim, &mut random);
            if strikes_kafka {
                start(&mut kafka[victim]);
                kafka[victim].wait_until_listening();
                wait_until("Kafka to be whole", || {
                    kafka[victim]
                        .tool("kafka-topics --describe --under-replicated-partitions")
                        .succeeds()
                        .is_empty()
                });
            }
        }
        drop(ending);
        (writers.map(|writer| writer.join().unwrap()), read)
    });

    // A producer moves early, and a broker dies during the promotion.
    let mut early =
        cluster.client(Client::Java, "plain").set("delivery.timeout.ms", "600000").producer();
    early.send(
        (LATER..LATER + 300).map(|number| Record::new(number).to_partition(number as i32 % 3)),
    );
    let _promoting = Process::spawn(&mut cluster[0].cli_command("mirror promote old"));
    inject(&mut cluster, &links, Fault::Kill, random.usize(..3), &mut random);
    cluster[1].admin(&["mirror promote old", "mirror verify old"]);
    assert_eq!(early.finish().into_iter().find(Result::is_err), None);
    acknowledged[0].extend(LATER..LATER + 300);

    await_entry(&cluster[2], "groups", "readers", "state", "safe-to-move");
    read.extend(reader(&cluster.bootstrap()).consume(acknowledged[1].len() - read.len()));
    assert_eq!(check(&acknowledged[1], &read), Ok(()), "the group that moved");
    for (topic, acknowledged) in TOPICS.iter().zip(&acknowledged) {
        assert_eq!(check(acknowledged, &cluster[0].records(topic)), Ok(()), "{topic}");
        (0..3).for_each(|index| await_identical(&cluster, &format!("{topic}-{index}")));
        println!("{topic}: {} acknowledged records", acknowledged.len());
    }
}
