//! Talks to the programs in `clients`, one for each client library.
//!
//! A driver's argument is its [`Job`](crate::Job) as JSON, and it speaks JSON Lines.
//!
//! - A producer reads records, each with an `index`, and `{"do": "flush"}`, `"begin"`, `"commit"`
//!   or `"abort"`. For each record it writes the `index` with a `partition` and an `offset`, or
//!   with an `error`. At the end of its input it flushes and exits.
//! - A consumer writes records, `{"assigned": [...]}` with all that it owns after each change, and
//!   `{"error": "..."}`. At the end of its input it commits, leaves its group and exits.
//! - A share consumer adds the header `deliveries` to each record. It rejects a record with the key
//!   `reject`, releases one with the key `release`, and accepts any other. Under
//!   `share.acknowledgement.mode=implicit` it accepts all. After each poll it commits, and writes
//!   `{"confirmed": [[PARTITION, OFFSET], ...]}` with the records whose acknowledgement succeeded.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use crate::{Process, Record};

/// The partition and the offset that the client reported, or its error.
pub type Receipt = Result<(i32, i64), String>;

pub struct Producer {
    pub process: Process,
    sent: usize,
    reported: usize,
    receipts: BTreeMap<usize, Receipt>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Report {
    Stored { index: usize, partition: i32, offset: i64 },
    Failed { index: usize, error: String },
}

impl Producer {
    pub(crate) fn new(process: Process) -> Self {
        Self { process, sent: 0, reported: 0, receipts: BTreeMap::new() }
    }

    /// Does not wait for the broker.
    pub fn send(&mut self, records: impl IntoIterator<Item = Record>) {
        for record in records {
            let mut line = json!(record);
            line["index"] = self.sent.into();
            self.process.write(&format!("{line}\n"));
            self.sent += 1;
        }
    }

    /// `begin`, `commit` or `abort`. Like [`Producer::send`], it does not wait.
    pub fn transaction(&mut self, action: &str) {
        self.process.write(&format!("{}\n", json!({"do": action})));
    }

    /// Waits for the receipts of all records sent since the last flush, and gives them in order.
    #[track_caller]
    pub fn flush(&mut self) -> Vec<Receipt> {
        self.process.write("{\"do\": \"flush\"}\n");
        while self.reported < self.sent {
            let line =
                self.process.next_line().expect("the producer ended with records unreported");
            let (index, receipt) = match serde_json::from_str(&line).expect(&line) {
                Report::Stored { index, partition, offset } => (index, Ok((partition, offset))),
                Report::Failed { index, error } => (index, Err(error)),
            };
            assert!(self.receipts.insert(index, receipt).is_none(), "record {index} came twice");
            self.reported += 1;
        }
        std::mem::take(&mut self.receipts).into_values().collect()
    }

    /// Flushes, and waits for a clean exit.
    #[track_caller]
    pub fn finish(mut self) -> Vec<Receipt> {
        let receipts = self.flush();
        self.process.finish().succeeds();
        receipts
    }
}

/// Dropping one kills it, with no commit and no goodbye to its group.
pub struct Consumer {
    pub process: Process,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    Assigned(Vec<i32>),
    Confirmed(Vec<(i32, i64)>),
    Error(String),
    #[serde(untagged)]
    Record(Record),
}

impl Event {
    #[track_caller]
    fn parse(line: &str) -> Self {
        serde_json::from_str(line).expect(line)
    }

    /// An error fails the test.
    #[track_caller]
    pub fn into_record(self) -> Option<Record> {
        match self {
            Self::Record(record) => Some(record),
            Self::Assigned(_) | Self::Confirmed(_) => None,
            Self::Error(error) => panic!("the consumer failed: {error}"),
        }
    }
}

impl Consumer {
    pub(crate) fn new(process: Process) -> Self {
        Self { process }
    }

    #[track_caller]
    pub fn next_event(&mut self) -> Event {
        Event::parse(&self.process.next_line().expect("the consumer has ended"))
    }

    pub fn next_event_within(&mut self, limit: Duration) -> Option<Event> {
        self.process.next_line_within(limit).as_deref().map(Event::parse)
    }

    /// Waits for the next `count` records.
    #[track_caller]
    pub fn take(&mut self, count: usize) -> Vec<Record> {
        let mut records = Vec::new();
        while records.len() < count {
            records.extend(self.next_event().into_record());
        }
        records
    }

    /// Waits for a clean exit, and gives the records that were not taken.
    #[track_caller]
    pub fn close(mut self) -> Vec<Record> {
        let rest = self.process.finish().succeeds();
        rest.lines().map(Event::parse).filter_map(Event::into_record).collect()
    }
}
