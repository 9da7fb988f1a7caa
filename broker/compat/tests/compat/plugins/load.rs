//! Idempotent producers that keep writing while a test disturbs the broker.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

use tidegate_compat::{Client, Job, Record, Stopping, now_ms, wait_until};

const ROUND_RECORDS: usize = 60;
const ROUND_PAUSE: Duration = Duration::from_millis(5);

/// Record `n` of a producer is sent to partition `n % 3`, with the timestamp `started_ms - n`.
pub struct Load {
    acknowledged: Vec<AtomicUsize>,
    stop: AtomicBool,
    started_ms: i64,
}

pub fn idempotent_producers(job: impl Fn(Client) -> Job) -> Vec<Job> {
    vec![
        job(Client::Java).set("reconnect.backoff.max.ms", 100).set("retry.backoff.max.ms", 100),
        job(Client::Librdkafka).idempotent(true).set("reconnect.backoff.max.ms", 100),
        job(Client::FranzGo),
    ]
}

impl Load {
    /// No record may be refused.
    pub fn during(jobs: Vec<Job>, disturb: impl FnOnce(&Self)) -> Self {
        let acknowledged = jobs.iter().map(|_| AtomicUsize::new(0)).collect();
        let load = Self { acknowledged, stop: AtomicBool::new(false), started_ms: now_ms() };
        thread::scope(|scope| {
            let (load, _stopping) = (&load, Stopping(&load.stop));
            for (producer, job) in jobs.into_iter().enumerate() {
                scope.spawn(move || load.produce(producer, job));
            }
            load.wait_for_progress();
            disturb(load);
            load.wait_for_progress();
        });
        load
    }

    fn produce(&self, producer: usize, job: Job) {
        let (mut client, _stopping) = (job.producer(), Stopping(&self.stop));
        while !self.stop.load(SeqCst) {
            let first = self.acknowledged[producer].load(SeqCst);
            client.send((first..first + ROUND_RECORDS).map(|number| {
                let record = Record::new(format!("{producer} {number}")).key(number % 17);
                let record =
                    record.header("tenant", ["acme", "globex", "initech", "hooli"][number % 4]);
                record.to_partition(number as i32 % 3).at_time(self.started_ms - number as i64)
            }));
            let refusal = client.flush().into_iter().find_map(Result::err);
            assert_eq!(refusal, None, "producer {producer}");
            self.acknowledged[producer].fetch_add(ROUND_RECORDS, SeqCst);
            thread::sleep(ROUND_PAUSE);
        }
    }

    /// Returns once every producer has had a round acknowledged that it began after this call.
    pub fn wait_for_progress(&self) {
        let goals: Vec<_> =
            self.acknowledged.iter().map(|it| it.load(SeqCst) + 2 * ROUND_RECORDS).collect();
        wait_until("the producers to make progress", || {
            assert!(!self.stop.load(SeqCst), "a producer has failed");
            self.acknowledged.iter().zip(&goals).all(|(now, goal)| now.load(SeqCst) >= *goal)
        });
    }

    /// Every record is there once with its timestamp, and in its order within each destination.
    pub fn check(&self, stored: &[Record]) {
        let (mut seen, mut latest) = (BTreeSet::new(), BTreeMap::new());
        for record in stored {
            let (producer, number) = record.text().split_once(' ').unwrap();
            let (producer, number): (usize, usize) =
                (producer.parse().unwrap(), number.parse().unwrap());
            assert!(seen.insert((producer, number)), "repeated: {record:?}");
            let before = latest.insert((producer, number % 3, record.partition), number);
            assert!(before < Some(number), "out of order: {record:?} after {before:?}");
            assert_eq!(record.timestamp, Some(self.started_ms - number as i64));
        }
        for (producer, count) in self.acknowledged.iter().enumerate() {
            let lost = (0..count.load(SeqCst)).find(|number| !seen.remove(&(producer, *number)));
            assert_eq!(lost, None, "producer {producer} lost a record");
        }
        assert_eq!(seen.first(), None, "a record that was never sent");
    }
}
