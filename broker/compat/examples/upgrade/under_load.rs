//! Upgrades three brokers while an idempotent producer writes.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{scope, sleep};
use std::time::Duration;

use tidegate_compat::{Broker, Client, Cluster, Job, Record, Run, Server, Stopping, wait_until};

const STEP: Duration = Duration::from_secs(1);

/// For a release that cannot run beside this one. Each side must refuse the other clearly.
pub fn stop_and_upgrade(old: &Path) {
    upgrade(old, |cluster| {
        let refusal = "stop every broker, and then start them all on the newer release";
        assert!(cluster[2].stop().success());
        cluster[2].binary = None;
        cluster[2].serve_command().run().fails_with(refusal);
        println!("a new broker is refused by two old ones, and goes back to the old binary");
        cluster[2].binary = Some(old.into());
        cluster[2].restart();
        sleep(STEP);

        cluster.iter_mut().for_each(|broker| assert!(broker.stop().success()));
        for broker in &mut cluster[1..] {
            broker.binary = None;
            broker.launch();
        }
        cluster[1..].iter_mut().for_each(Broker::wait_until_ready);
        cluster[0].serve_command().run().fails_with(refusal);
        assert_eq!(feature_level(&cluster[1]), 1);
        println!("an old broker is refused by two new ones, and holds the feature level back");
        cluster[0].binary = None;
        cluster[0].restart();
    });
}

pub fn roll(old: &Path) {
    upgrade(old, |cluster| {
        for broker in cluster.iter_mut() {
            assert!(broker.stop().success());
            broker.binary = None;
            broker.restart();
            sleep(STEP);
        }
    });
}

fn upgrade(old: &Path, change_binaries: impl FnOnce(&mut Cluster)) {
    let mut cluster = Cluster::new(3, &["default.replication.factor=3", "min.insync.replicas=2"]);
    cluster.iter_mut().for_each(|broker| broker.binary = Some(old.into()));
    cluster.restart();
    cluster[0].admin(&[
        "topic create plain --partitions 3",
        "topic create routed --partitions 3",
        "plugin attach round-robin --topic routed",
    ]);
    let (topics, is_over) = (["plain", "routed"], &AtomicBool::new(false));
    let counts = scope(|scope| {
        let jobs = topics.map(|topic| cluster.client(Client::Java, topic));
        let writers = jobs.map(|job| scope.spawn(move || write(job, is_over)));
        let ending = Stopping(is_over);
        wait_until("both producers to write", || {
            topics.iter().all(|it| !cluster[0].records(it).is_empty())
        });
        change_binaries(&mut cluster);
        sleep(STEP);
        drop(ending);
        writers.map(|writer| writer.join().unwrap())
    });
    for (topic, count) in topics.into_iter().zip(counts) {
        let records = cluster[0].records(topic);
        let mut numbers: Vec<usize> = records.iter().map(|it| it.text().parse().unwrap()).collect();
        numbers.sort_unstable();
        assert!(numbers.into_iter().eq(0..count), "{topic} has lost or repeated records");
        println!("{topic}: {count} records were acknowledged, and each is there once");
    }
    let supported =
        cluster[0].cli("cluster describe -o json").json()["brokers"][0]["feature_level"].as_u64();
    assert_eq!(Some(feature_level(&cluster[0])), supported);
}

fn feature_level(broker: &Broker) -> u64 {
    broker.cli("cluster describe -o json").json()["feature_level"].as_u64().unwrap()
}

/// Returns how many records it wrote. No send may fail.
fn write(job: Job, is_over: &AtomicBool) -> usize {
    let (mut producer, mut count) = (job.producer(), 0);
    while !is_over.load(Relaxed) {
        producer.send((count..count + 30).map(Record::new));
        assert_eq!(producer.flush().into_iter().find(Result::is_err), None);
        count += 30;
        sleep(Duration::from_millis(20));
    }
    producer.finish();
    count
}
