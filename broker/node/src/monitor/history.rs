//! The samples of the last hours, and how they are added up.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidegate_protocol::Timestamp;

pub(super) const INTERVAL: Duration = Duration::from_secs(10);
pub(super) const KEPT: Duration = Duration::from_secs(6 * 3600);

/// Rates are per second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub time: Timestamp,
    pub produced_bytes: f64,
    pub fetched_bytes: f64,
    #[serde(default)]
    pub cross_rack_bytes: f64,
    pub produced_records: f64,
    /// The 99th percentile, in seconds.
    pub produce_latency: f64,
    pub lag: f64,
}

impl Sample {
    fn add(&mut self, other: &Self, weight: f64) {
        self.produced_bytes += other.produced_bytes * weight;
        self.fetched_bytes += other.fetched_bytes * weight;
        self.cross_rack_bytes += other.cross_rack_bytes * weight;
        self.produced_records += other.produced_records * weight;
        self.produce_latency = self.produce_latency.max(other.produce_latency);
        self.lag += other.lag * weight;
    }
}

/// One broker's samples, oldest first.
#[derive(Default)]
pub(super) struct History(VecDeque<Sample>);

impl History {
    pub fn push(&mut self, sample: Sample) {
        if self.0.len() as u64 >= KEPT.as_secs() / INTERVAL.as_secs() {
            self.0.pop_front();
        }
        self.0.push_back(sample);
    }

    /// The mean of each step from `since` to `until`, with its worst latency.
    pub fn in_steps(&self, since: Timestamp, until: Timestamp, step_ms: i64) -> Vec<Sample> {
        let wanted = self.0.iter().filter(|it| (since..until).contains(&it.time));
        let wanted: Vec<_> = wanted.collect();
        let start = |it: &Sample| Timestamp(it.time.0 - it.time.0 % step_ms.max(1));
        let mean = |step: &[&Sample]| {
            let mut mean = Sample { time: start(step[0]), ..Sample::default() };
            step.iter().for_each(|it| mean.add(it, 1.0 / step.len() as f64));
            mean
        };
        wanted.chunk_by(|left, right| start(left) == start(right)).map(mean).collect()
    }
}

/// Adds up the brokers' steps.
pub(super) fn sum(samples: impl Iterator<Item = Sample>) -> Vec<Sample> {
    let mut steps = BTreeMap::new();
    for sample in samples {
        let time = sample.time;
        steps.entry(time).or_insert(Sample { time, ..Sample::default() }).add(&sample, 1.0);
    }
    steps.into_values().collect()
}

#[test]
fn a_step_has_each_brokers_mean_rate_and_the_worst_latency() {
    let sample = |ms, produced_bytes, produce_latency| Sample {
        time: Timestamp(ms),
        produced_bytes,
        produce_latency,
        ..Sample::default()
    };
    let first = History([sample(10, 2.0, 0.5), sample(90, 4.0, 0.1), sample(110, 8.0, 0.1)].into());
    let second = History([sample(50, 10.0, 0.2), sample(200, 1.0, 9.0)].into());
    let steps = [first, second].map(|it| it.in_steps(Timestamp(0), Timestamp(200), 100));
    assert_eq!(sum(steps.into_iter().flatten()), [sample(0, 13.0, 0.5), sample(100, 8.0, 0.1)]);
}
