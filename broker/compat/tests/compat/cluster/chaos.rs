//! A seeded run of faults under real clients, and a check of what they were told.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;
use tidegate_compat::{
    Broker, Bucket, Client, Cluster, Job, Record, Server, Stopping, eventually, wait_until,
};

use super::bad_disk::{copy_over, cut, flip_bit, metric, segments};
use super::links::Links;
use super::queue::{self, Worker};
use super::tiered::use_store;
use super::{REPLICATED, await_identical, await_whole};
use crate::console::add_compiled_rules;

const TOPICS: [&str; 3] = ["plain", "routed", "transactional"];
/// Written in transactions. Its segments soon leave the disks, so no fault picks one to damage.
const TIERED: &str = "tiered";
/// Its records that are multiples of this become dead letters.
const DIVERTED: usize = 7;
const FIRST_SEGMENT: &str = "00000000000000000000.log";
const RECORDS_PER_STEP: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    Kill,
    Pause,
    Isolation,
    OneWayPartition,
    WipedDisk,
    RollingRestart,
    KillAll,
    FlippedBit,
    CutFile,
    MissingFile,
    OldPartition,
    OldFolder,
}

/// When a disk goes bad.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Moment {
    WhileRunning,
    WhileStopped,
    AfterAllAreKilled,
}

impl Fault {
    const ALL: [Self; 12] = [
        Self::Kill,
        Self::Pause,
        Self::Isolation,
        Self::OneWayPartition,
        Self::WipedDisk,
        Self::RollingRestart,
        Self::KillAll,
        Self::FlippedBit,
        Self::CutFile,
        Self::MissingFile,
        Self::OldPartition,
        Self::OldFolder,
    ];
}

pub(super) fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
fn no_fault_loses_repeats_or_reorders_an_acknowledged_record() {
    let (faults, seed) = (setting("TIDEGATE_CHAOS_FAULTS", 12), setting("TIDEGATE_CHAOS_SEED", 1));
    // A truncation closes a segment on one replica, which alone would then compact the internal topics.
    let no_compaction = "log.cleaner.backoff.ms=86400000";
    let settings = ["replica.lag.time.max.ms=2000", "num.partitions=3", no_compaction];
    let quick_scrub = ["log.scrub.interval.ms=1500", "log.scrub.bytes.per.second=67108864"];
    let mut cluster = Cluster::new(3, &[&REPLICATED[..], &settings, &quick_scrub].concat());
    let (links, mut bucket) = (Links::install(&mut cluster), Bucket::start());
    cluster.iter_mut().for_each(|broker| use_store(broker, &bucket.settings()));
    // Faults could otherwise interrupt a debug build's compiling for longer than a producer waits.
    cluster.iter().for_each(add_compiled_rules);
    cluster.restart();
    cluster[0].admin(&[&format!(
        "topic create {TIERED} --config remote.storage.enable=true --config segment.ms=1500 \
         --config local.retention.ms=1000 --config file.delete.delay.ms=0"
    )]);
    TOPICS.iter().for_each(|topic| cluster[0].admin(&[&format!("topic create {topic}")]));
    cluster[0].admin(&["plugin attach round-robin --topic routed"]);
    cluster[0].admin(&[&format!(
        "plugin attach require --topic {TIERED} --param expr=value%{DIVERTED}!=0 --mode divert"
    )]);
    let (bootstrap, is_over) = (cluster.bootstrap(), &AtomicBool::new(false));
    let job = |client, topic| Job::new(client, &bootstrap, topic);
    let mut reader = job(Client::Java, "transactional")
        .group("readers")
        .read_committed()
        .set("auto.commit.interval.ms", "200")
        .consumer();
    queue::configure(&cluster[0]);
    let worker = Worker::start(job(Client::Java, "transactional"));
    let mut highest_commits = [0; 3];

    let mut acknowledged = scope(|scope| {
        let writers = [
            (Client::Librdkafka, "plain"),
            (Client::FranzGo, "routed"),
            (Client::Java, "transactional"),
            (Client::Java, TIERED),
        ];
        let writers = writers
            .map(|(client, topic)| (topic, job(client, topic)))
            .map(|(topic, job)| scope.spawn(move || write(job, topic, is_over)));
        // Ends the writers even if a fault's own check fails.
        let ending = Stopping(is_over);
        check_commits(&cluster[0], &mut highest_commits);
        cluster.iter().for_each(await_something_to_damage);
        let mut random = Rng::with_seed(seed);
        let mut kinds = Vec::new();
        cluster.iter_mut().for_each(back_up);
        for number in 0..faults {
            if kinds.is_empty() {
                kinds.extend(Fault::ALL);
                random.shuffle(&mut kinds);
            }
            let (fault, victim) = (kinds.pop().unwrap(), random.usize(..3));
            println!("seed {seed}, fault {number}: {fault:?}, broker {}", victim + 1);
            let has_no_store = number % 5 == 2;
            if has_no_store {
                bucket.kill();
            }
            inject(&mut cluster, &links, fault, victim, &mut random);
            if has_no_store {
                bucket.restart();
            }
            back_up(&mut cluster[victim]);
            check_commits(&cluster[victim], &mut highest_commits);
        }
        drop(ending);
        writers.map(|writer| writer.join().unwrap())
    });

    await_whole(&cluster[0], 3);
    let offloaded =
        |broker| segments(broker, "tiered-0").iter().all(|it| !it.ends_with(FIRST_SEGMENT));
    wait_until("old segments to leave the disks", || cluster.iter().all(offloaded));
    let diverted = acknowledged[3].extract_if(.., |number| number % DIVERTED == 0).collect();
    let all = acknowledged.iter().chain([&diverted]);
    for (topic, acknowledged) in TOPICS.iter().chain(&[TIERED, "tiered-dead-letters"]).zip(all) {
        let stored = cluster
            .client(Client::FranzGo, topic)
            .assign(0..3)
            .read_committed()
            .consume(acknowledged.len());
        assert_eq!(check(acknowledged, &stored), Ok(()), "{topic}");
        // That client stopped at the count, and so would miss a surplus at the end.
        assert_eq!(check(acknowledged, &cluster[0].records(topic)), Ok(()), "{topic}");
        println!("{topic}: {} acknowledged records", acknowledged.len());
    }
    // A group may deliver a record again after a rebalance, but never an aborted one.
    let mut unread = acknowledged[2].clone();
    while !unread.is_empty() {
        if let tidegate_compat::Event::Record(record) = reader.next_event() {
            let number = record.text().parse().unwrap();
            assert!(acknowledged[2].contains(&number), "record {number} was aborted, and was read");
            unread.remove(&number);
        }
    }
    let stored = cluster[0].records("transactional");
    wait_until("the group to commit all that it read", || {
        check_commits(&cluster[0], &mut highest_commits);
        stored.iter().all(|it| it.offset < Some(highest_commits[it.partition.unwrap() as usize]))
    });
    drop(reader);
    worker.finish(&cluster[0], &acknowledged[2]);
    for topic in TOPICS.iter().chain(&["__consumer_offsets", "__transaction_state"]) {
        (0..3).for_each(|index| await_identical(&cluster, &format!("{topic}-{index}")));
    }
}

#[test]
fn the_checker_catches_a_topic_with_one_replica() {
    let mut cluster = Cluster::start(3, &[]);
    await_whole(&cluster[0], 3);
    cluster[0].admin(&["topic create plain --partitions 3 --replication-factor 1"]);
    cluster
        .client(Client::FranzGo, "plain")
        .produce((0..30).map(|number| Record::new(number).to_partition(number % 3)));
    let acknowledged = (0..30).collect();
    assert_eq!(check(&acknowledged, &cluster[0].records("plain")), Ok(()));
    wipe(&mut cluster, 1);
    cluster[1].admin(&["cluster accept-loss plain"]);
    await_whole(&cluster[1], 3);
    assert!(
        check(&acknowledged, &cluster[0].records("plain"))
            .is_err_and(|fault| fault.contains("lost"))
    );
}

/// Returns the numbers that must be in the topic. Every third transaction is aborted.
pub(super) fn write(job: Job, topic: &str, is_over: &AtomicBool) -> BTreeSet<usize> {
    let is_transactional = ["transactional", TIERED].contains(&topic);
    let mut producer =
        if is_transactional { job.transactional(topic) } else { job.idempotent(true) }.producer();
    let mut acknowledged = BTreeSet::new();
    for step in (0..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
        let (numbers, aborts) = (
            step * RECORDS_PER_STEP..(step + 1) * RECORDS_PER_STEP,
            is_transactional && step % 3 == 2,
        );
        if is_transactional {
            producer.transaction("begin");
        }
        // Routing keeps the order of the records that were addressed to one partition.
        let partition = |number: usize| if topic == "routed" { 0 } else { number as i32 % 3 };
        producer.send(
            numbers.clone().map(|number| Record::new(number).to_partition(partition(number))),
        );
        assert_eq!(producer.flush().into_iter().find(Result::is_err), None, "{topic}");
        if is_transactional {
            producer.transaction(if aborts { "abort" } else { "commit" });
        }
        acknowledged.extend(numbers.filter(|_| !aborts));
        sleep(Duration::from_millis(30));
    }
    producer.finish();
    acknowledged
}

/// Each fault ends with every broker running again.
pub(super) fn inject(
    cluster: &mut Cluster,
    links: &Links,
    fault: Fault,
    victim: usize,
    random: &mut Rng,
) {
    let length = Duration::from_millis(random.u64(200..3500));
    match fault {
        Fault::Kill => {
            cluster[victim].kill();
            sleep(length);
            cluster[victim].restart();
        }
        Fault::Pause => {
            cluster[victim].process().signal(Signal::STOP);
            sleep(length);
            cluster[victim].process().signal(Signal::CONT);
        }
        Fault::Isolation | Fault::OneWayPartition => {
            let others = [(victim + 1) % 3, (victim + 2) % 3];
            others.iter().for_each(|&other| links.cut(other, victim));
            if fault == Fault::Isolation {
                others.iter().for_each(|&other| links.cut(victim, other));
            }
            sleep(length);
            links.heal();
        }
        Fault::WipedDisk => wipe(cluster, victim),
        Fault::RollingRestart => {
            for broker in cluster.iter_mut() {
                assert!(broker.stop().success());
                broker.restart();
            }
        }
        Fault::KillAll => cluster.restart(),
        _ => damage(cluster, fault, victim, random),
    }
    cluster.iter().for_each(|broker| await_whole(broker, 3));
}

fn await_something_to_damage(broker: &Broker) {
    for partition in TOPICS.iter().flat_map(|topic| (0..3).map(move |it| format!("{topic}-{it}"))) {
        wait_until("records in every replica", || !segments(broker, &partition).is_empty());
    }
}

/// Copies the folder as a snapshot of the file system would.
fn back_up(broker: &mut Broker) {
    broker.process().signal(Signal::STOP);
    sleep(Duration::from_millis(20));
    copy_over(&broker.data_dir(), &broker.folder().join("backup"));
    broker.process().signal(Signal::CONT);
}

fn damage(cluster: &mut Cluster, fault: Fault, victim: usize, random: &mut Rng) {
    let moments = [Moment::WhileRunning, Moment::WhileStopped, Moment::AfterAllAreKilled];
    let moment = random.choice(moments).unwrap();
    let partition = format!("{}-{}", random.choice(TOPICS).unwrap(), random.usize(..3));
    let (data, backup) = (cluster[victim].data_dir(), cluster[victim].folder().join("backup"));
    let mut found_before = metric(&cluster[victim], "damage_found_total");
    match moment {
        Moment::WhileRunning => {}
        Moment::WhileStopped => assert!(cluster[victim].stop().success()),
        Moment::AfterAllAreKilled => cluster.iter_mut().for_each(Broker::kill),
    }
    let others = [
        "metadata/log",
        "metadata/snapshot",
        "recovery-points",
        &format!("{partition}/checkpoint"),
    ];
    let other = Some(data.join(random.choice(others).unwrap()))
        .filter(|it| it.exists() && random.u8(..3) == 0);
    let file = other.clone().unwrap_or_else(|| segments(&cluster[victim], &partition).remove(0));
    // The end of a file may not have been synced, and is then no loss.
    let bit = random.u64(..=file.metadata().unwrap().len() * 4);
    println!(
        "  {moment:?}, {partition} or bit {bit} of {}",
        file.strip_prefix(&data).unwrap().display()
    );
    let sound = std::fs::read(&file).unwrap();
    match fault {
        Fault::FlippedBit => flip_bit(&file, bit),
        Fault::CutFile => cut(&file, bit / 8),
        Fault::MissingFile => std::fs::remove_file(&file).unwrap(),
        Fault::OldPartition => copy_over(&backup.join(&partition), &data.join(&partition)),
        _ => copy_over(&backup, &data),
    }
    match moment {
        Moment::WhileRunning => {}
        Moment::WhileStopped => cluster[victim].restart(),
        Moment::AfterAllAreKilled => cluster.restart(),
    }
    // Damage that is not repaired before the next fault would make two bad disks of it.
    if moment != Moment::WhileRunning {
        found_before = Some(0.0);
    }
    let is_old_copy = matches!(fault, Fault::OldPartition | Fault::OldFolder);
    if other.is_none() && !is_old_copy {
        // After a kill, the journal may write the same bytes again before anything reads them.
        let is_undone = moment == Moment::AfterAllAreKilled
            && std::fs::read(&file).is_ok_and(|now| now.starts_with(&sound[..=bit as usize / 8]));
        wait_until("the damage to be found", || {
            is_undone || metric(&cluster[victim], "damage_found_total") > found_before
        });
    }
    if moment == Moment::WhileRunning && (is_old_copy || other.is_some()) {
        sleep(Duration::from_secs(3));
    }
    let count = |name| metric(&cluster[victim], name);
    wait_until("the repair", || count("repairs_total") >= count("damage_found_total"));
}

fn wipe(cluster: &mut Cluster, victim: usize) {
    cluster[victim].kill();
    std::fs::remove_dir_all(cluster[victim].data_dir()).unwrap();
    add_compiled_rules(&cluster[victim]);
    cluster[victim].restart();
}

/// The group's offsets by partition. It has none before its first commit, or while it loads.
fn commits(broker: &Broker) -> Option<[i64; 3]> {
    let group: serde_json::Value =
        serde_json::from_str(&broker.cli("group describe readers -o json").stdout).ok()?;
    let offsets = group["offsets"].as_array()?;
    let of =
        |partition: i32| offsets.iter().find(|it| it["partition"] == partition)?["offset"].as_i64();
    Some([of(0)?, of(1)?, of(2)?])
}

/// Waits until every partition shows a commit, and checks that none has gone back.
fn check_commits(broker: &Broker, highest: &mut [i64; 3]) {
    let seen = eventually("a commit on every partition", || commits(broker));
    assert!(
        seen.iter().zip(&*highest).all(|(now, before)| now >= before),
        "the commits went back from {highest:?} to {seen:?}"
    );
    *highest = seen;
}

pub(super) fn check(acknowledged: &BTreeSet<usize>, stored: &[Record]) -> Result<(), String> {
    let (mut missing, mut last) = (acknowledged.clone(), BTreeMap::new());
    for record in stored {
        let number = record.text().parse().unwrap();
        if !missing.remove(&number) {
            return Err(format!("record {number} is repeated, or was aborted"));
        }
        if last.insert(record.partition, number) > Some(number) {
            return Err(format!("record {number} is out of order"));
        }
    }
    missing.first().map_or(Ok(()), |number| Err(format!("record {number} is lost")))
}
