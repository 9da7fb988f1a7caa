//! Three Tidegate brokers beside three Apache Kafka brokers, with three replicas and
//! `min.insync.replicas=2`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tidegate_compat::{
    Broker, Client, Cluster, Job, Kafka, Producer, Record, Server, Stopping, wait_until,
};
use tidegate_protocol::messages::ElectLeadersRequest;

use crate::against_kafka::{SYNCED, UNSYNCED, server_jvm};
use crate::load::{Shape, Target};
use crate::machine::{on_broker_core, while_overloaded};
use crate::rounds::{Bench, Figures, RETAINED, RETENTION_CHECK, Work, ms};

const BROKERS: usize = 3;
const OVERLOAD: Duration = Duration::from_secs(20);
const PRODUCERS: [(Client, &str); 3] = [
    (Client::Java, "longest wait for Java, in ms"),
    (Client::FranzGo, "longest wait for franz-go, in ms"),
    (Client::Librdkafka, "longest wait for librdkafka, in ms"),
];

/// A broker of either kind.
trait Member {
    /// Starts the broker, and returns its address and process id.
    fn start(&mut self) -> (String, u32);
    fn kill(&mut self);
    fn stop(&mut self);
}

impl Member for Broker {
    fn start(&mut self) -> (String, u32) {
        self.launch();
        (self.bootstrap(), self.process().id())
    }

    fn kill(&mut self) {
        Broker::kill(self);
    }

    fn stop(&mut self) {
        assert!(Broker::stop(self).success());
    }
}

impl Member for Kafka {
    fn start(&mut self) -> (String, u32) {
        self.launch(server_jvm("kafka.Kafka"));
        (self.bootstrap(), self.process().id())
    }

    fn kill(&mut self) {
        Kafka::kill(self);
    }

    fn stop(&mut self) {
        Kafka::stop(self);
    }
}

pub fn run(bench: &mut Bench, warm_up: Duration) -> Result<()> {
    bench.comparison = "Tidegate / Apache Kafka, three brokers";
    let settings = [RETENTION_CHECK, "min.insync.replicas=2"];
    let mut tidegate = Cluster::new(BROKERS, &settings);
    let mut kafka = Kafka::format::<BROKERS>(
        &[],
        &[&settings[..], &["log.initial.task.delay.ms=1000"]].concat(),
    );
    let mut members: [Vec<&mut dyn Member>; 2] = [
        tidegate.iter_mut().map(|broker| broker as _).collect(),
        kafka.iter_mut().map(|broker| broker as _).collect(),
    ];
    let (mut unsynced, mut synced, mut steady) = (Vec::new(), Vec::new(), Vec::new());
    for (side, members) in members.iter_mut().enumerate() {
        let brokers = on_broker_core(|| Target::of(members.iter_mut().map(|it| it.start())))?;
        for address in &brokers.addresses {
            let one = Target::of([(address.clone(), 0)]);
            wait_until("a broker to answer", || bench.runtime.block_on(one.connect()).is_ok());
        }
        let create = |name, own| bench.create(&brokers, name, BROKERS as i32, &[own, &RETAINED]);
        unsynced.push(create("unsynced", UNSYNCED[side])?);
        synced.push(create("synced", SYNCED[side])?);
        steady.push(create("steady", UNSYNCED[side])?);
    }

    let produce = |records| Work::Produce(Shape { connections: BROKERS, ..Shape::of(records) });
    let workloads = [
        ("replicated, 16 KiB", produce(16), &unsynced[..]),
        ("replicated, 1 MB", produce(1000), &unsynced[..]),
        ("replicated and synced, 16 KiB", produce(16), &synced[..]),
    ];
    bench.compare_warm(&workloads, warm_up)?;
    for (side, (members, topic)) in members.iter_mut().zip(&steady).enumerate() {
        if bench.wants("both cores overloaded") {
            let before = elections(bench, topic)?;
            while_overloaded(|| bench.run(produce(100), &synced[side], OVERLOAD))?;
            let elections = elections(bench, topic)? - before;
            bench.record("both cores overloaded", "changes of leader", side, elections);
        }
        // Kill each broker once, so that one of the kills also hits the controller.
        for member in members.iter_mut() {
            if bench.wants("kill -9 of a leader") {
                let figures = disturb(bench, topic, &mut **member, |member| member.kill())?;
                bench.record_all("kill -9 of a leader", side, figures);
            }
        }
        for member in members.iter_mut() {
            if bench.wants("rolling restart") {
                let figures = disturb(bench, topic, &mut **member, |member| member.stop())?;
                bench.record_all("rolling restart", side, figures);
            }
        }
        // Stop this cluster, because even when idle it would take CPU time from the other.
        members.iter_mut().for_each(|member| member.kill());
    }
    Ok(())
}

fn elections(bench: &Bench, topic: &Target) -> Result<f64> {
    let partitions = bench.runtime.block_on(topic.describe())?;
    Ok(partitions.iter().map(|partition| f64::from(partition.leader_epoch.0)).sum())
}

/// Ends one broker while each of the producers writes to every partition, and starts it again once
/// the writes have resumed.
fn disturb(
    bench: &Bench,
    topic: &Target,
    member: &mut dyn Member,
    end: fn(&mut dyn Member),
) -> Result<Figures> {
    await_balance(bench, topic);
    let write = |producer: &mut Producer| {
        let started = Instant::now();
        producer.send((0..topic.partitions).map(|index| Record::new(0).to_partition(index)));
        let failed = producer.flush().iter().filter(|receipt| receipt.is_err()).count();
        (started.elapsed(), failed)
    };
    let mut producers = PRODUCERS.map(|(client, _)| {
        Job::new(client, &topic.addresses.join(","), &topic.topic).short_back_offs().producer()
    });
    for producer in &mut producers {
        ensure!((0..20).all(|_| write(producer).1 == 0), "the cluster takes no writes");
    }
    let has_ended = &AtomicBool::new(false);
    let writes = std::thread::scope(|scope| {
        let writers = producers.each_mut().map(|producer| {
            scope.spawn(move || {
                let mut writes = Vec::new();
                while !has_ended.load(Ordering::Relaxed) {
                    writes.push(write(producer));
                    std::thread::sleep(Duration::from_millis(10));
                }
                writes.push(write(producer));
                writes
            })
        });
        let stopping = Stopping(has_ended);
        // A client that has just asked for metadata waits before it asks again.
        std::thread::sleep(Duration::from_millis(500));
        end(member);
        drop(stopping);
        writers.map(|writer| writer.join().expect("the producer reports every record"))
    });
    on_broker_core(|| member.start())?;
    let pauses = PRODUCERS.iter().zip(&writes).map(|((_, measure), writes)| {
        (*measure, ms(writes.iter().map(|(time, _)| *time).max().unwrap_or_default()))
    });
    let failed: usize = writes.iter().flatten().map(|(_, failed)| failed).sum();
    Ok(pauses.chain([("failed sends", failed as f64)]).collect())
}

/// Waits until every replica is in sync, and each broker leads one partition.
fn await_balance(bench: &Bench, topic: &Target) {
    let is_balanced = || async {
        let partitions = topic.describe().await?;
        topic.connect().await?.call(&ElectLeadersRequest::default()).await?;
        anyhow::Ok(partitions.iter().all(|partition| {
            partition.isr_nodes.len() == BROKERS
                && partition.leader_id == partition.replica_nodes[0]
        }))
    };
    wait_until("leaders to return", || bench.runtime.block_on(is_balanced()).unwrap_or(false));
}
