//! What the clients were told, and the check of it against the logs.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use tidegate_protocol::Offset;
use tidegate_protocol::records::{Batches, Records};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub producer: i32,
    pub sequence: i32,
}

impl Name {
    /// Some of the schedules' batches have a second record, which goes to another partition.
    pub fn dead_letter(self) -> Option<Self> {
        let has_one = (0..100).contains(&self.producer) && self.sequence % 3 == 1;
        has_one.then_some(Self { producer: self.producer + 100, ..self })
    }

    pub fn to_bytes(self) -> Vec<u8> {
        [self.producer.to_be_bytes(), self.sequence.to_be_bytes()].concat()
    }
}

#[derive(Default)]
pub struct History {
    acknowledged: Mutex<BTreeSet<Name>>,
    read: Mutex<Vec<(usize, Offset, Name)>>,
}

fn records(bytes: &[u8]) -> Vec<(Offset, Name)> {
    let number = |bytes: &[u8]| i32::from_be_bytes(bytes.try_into().unwrap());
    let batches = Batches::new(bytes).map(Result::unwrap).map(|batch| {
        batch.verify_crc().unwrap();
        let value = Records::new(batch.payload()).next().unwrap().unwrap().value.unwrap();
        (
            batch.header.base_offset,
            Name { producer: number(&value[..4]), sequence: number(&value[4..]) },
        )
    });
    batches.collect()
}

impl History {
    pub fn acknowledge(&self, name: Name) {
        self.acknowledged.lock().insert(name);
    }

    pub fn observe(&self, partition: i32, bytes: &[u8]) {
        self.read.lock().extend(
            records(bytes).into_iter().map(|(offset, name)| (partition as usize, offset, name)),
        );
    }

    /// `copies` holds each broker's bytes of each partition.
    pub fn check(&self, copies: &[Vec<Vec<u8>>]) -> Result<(), String> {
        let logs: Vec<_> = copies[0].iter().map(|bytes| records(bytes)).collect();
        let mut stored = BTreeSet::new();
        for (partition, log) in logs.iter().enumerate() {
            let mut last = BTreeMap::new();
            for &(offset, name) in log {
                if !stored.insert(name) {
                    return Err(format!("{name:?} is repeated at {partition}:{offset}"));
                }
                if last.insert(name.producer, name.sequence) > Some(name.sequence) {
                    return Err(format!("{name:?} is out of order at {partition}:{offset}"));
                }
            }
        }
        if let Some(lost) = self.acknowledged.lock().difference(&stored).next() {
            return Err(format!("{lost:?} is lost"));
        }
        let expected: BTreeSet<_> = stored.iter().filter_map(|name| name.dead_letter()).collect();
        let dead_letters = stored.iter().copied().filter(|name| name.producer >= 100).collect();
        if let Some(name) = expected.symmetric_difference(&dead_letters).next() {
            return Err(format!("only one of the dead letter {name:?} and its batch is stored"));
        }
        if let Some(read) = self.read.lock().iter().find(|(partition, offset, name)| {
            logs[*partition].get(offset.0 as usize) != Some(&(*offset, *name))
        }) {
            return Err(format!("{read:?} was read, and is not in the log"));
        }
        if copies.iter().any(|copy| *copy != copies[0]) {
            return Err("the replicas differ".into());
        }
        if stored.is_empty() { Err("nothing was written".into()) } else { Ok(()) }
    }
}
