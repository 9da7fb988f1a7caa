//! A group of real consumers that a test adds to and takes from.

use std::collections::BTreeSet;
use std::time::Duration;

use tidegate_compat::{Broker, Consumer, Event, Job, Record, Server, wait_until};
use tidegate_protocol::records::Compression;

use super::numbers;

const PARTITIONS: i32 = 6;

/// The members of one group on the topic `a`, with what each owns and what all have read.
pub struct Members<'a> {
    broker: &'a Broker,
    pub live: Vec<(Consumer, BTreeSet<i32>)>,
    written: usize,
    read: BTreeSet<usize>,
    /// How many records were read again.
    pub repeats: usize,
    /// Each assignment that a live member has had, by its place.
    pub history: Vec<(usize, BTreeSet<i32>)>,
}

impl<'a> Members<'a> {
    pub fn new(broker: &'a Broker) -> Self {
        broker.admin(&[&format!("topic create a --partitions {PARTITIONS}")]);
        Self {
            broker,
            live: Vec::new(),
            written: 0,
            read: BTreeSet::new(),
            repeats: 0,
            history: Vec::new(),
        }
    }

    pub fn join(&mut self, job: &Job) {
        self.live.push((job.clone().consumer(), BTreeSet::new()));
    }

    pub fn leave(&mut self) {
        let last = numbers(&self.live.pop().unwrap().0.close());
        self.repeats += last.into_iter().filter(|&number| !self.read.insert(number)).count();
    }

    /// Writes to every partition, and waits until all is read and each member has its share.
    pub fn settle(&mut self) {
        let mut wire = self.broker.wire();
        for partition in 0..PARTITIONS {
            let batch = tidegate_compat::batch(
                Default::default(),
                Compression::None,
                &[Record::new(self.written)],
            );
            assert!(wire.produce("a", partition, &batch).error_code.is_ok());
            self.written += 1;
        }
        wait_until("the group to settle and read everything", || {
            for (place, (consumer, owned)) in self.live.iter_mut().enumerate() {
                while let Some(event) = consumer.next_event_within(Duration::ZERO) {
                    if let Event::Assigned(partitions) = &event {
                        *owned = partitions.iter().copied().collect();
                        self.history.push((place, owned.clone()));
                    }
                    self.repeats += numbers(event.into_record().as_slice())
                        .into_iter()
                        .filter(|&number| !self.read.insert(number))
                        .count();
                }
            }
            let all = BTreeSet::from_iter(self.live.iter().flat_map(|member| &member.1));
            let is_even =
                self.live.iter().all(|member| member.1.len() * self.live.len() == all.len());
            self.read.len() == self.written && all.len() == PARTITIONS as usize && is_even
        });
    }
}
