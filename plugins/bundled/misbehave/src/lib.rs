//! Plugins that fail on purpose, for the tests of the sandbox. `kinds` builds one of each kind.
//!
//! The parameter `act` says what goes wrong. With `on`, it only does for a record whose value
//! contains that text, or for a topic whose name does.

use std::cell::Cell;
use std::hint::black_box;

use serde::Deserialize;
use tidegate_sdk::abi::Answer;
use tidegate_sdk::{
    Amendment, Context, Decision, Filter, Header, Partitioner, Placement, Record, RecordPolicy,
    TopicChange, TopicPolicy, Verdict, log,
};

#[derive(Deserialize)]
pub struct Misbehave {
    act: Act,
    #[serde(default)]
    on: String,
    /// What an echoing topic policy amends a topic to.
    partitions: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Act {
    Loop,
    Panic,
    Recurse,
    ExhaustMemory,
    FloodLog,
    /// Answers for the wrong number of records.
    WrongLength,
    /// Chooses a partition that does not exist, or amends a topic to have none.
    OutOfRange,
    /// Does no harm: a filter describes the record in headers, and a topic policy amends.
    Echo,
    /// A filter answers with the bits of 0 / 0, which processors differ on.
    DivideZeros,
}

thread_local! {
    static SPOIL_ANSWER: Cell<bool> = const { Cell::new(false) };
}

/// Swaps the SDK's answer, which always has the right length, for `wrong` if the act calls for it.
pub fn spoil(answer: Answer, wrong: Answer) -> Answer {
    if SPOIL_ANSWER.take() { wrong } else { answer }
}

/// Reads as one empty list, or as two.
pub fn empty_lists() -> Answer {
    static ZEROS: [u32; 4] = [0; 4];
    ZEROS.as_ptr().cast()
}

impl Misbehave {
    /// Does the act if it needs no help, and returns it if `subject` sets it off.
    fn perform(&self, subject: Option<&[u8]>) -> Option<Act> {
        if !String::from_utf8_lossy(subject.unwrap_or_default()).contains(&self.on) {
            return None;
        }
        match self.act {
            Act::Loop => loop {
                black_box(());
            },
            Act::Panic => panic!("asked to"),
            Act::Recurse => recurse(0),
            Act::ExhaustMemory => loop {
                black_box(Vec::<u8>::with_capacity(1 << 20)).leak();
            },
            Act::FloodLog => {
                let line = "\x1b[2Jflood\n".repeat(1000);
                (0..10_000).for_each(|_| tidegate_sdk::write_log(tidegate_sdk::Level::Warn, &line));
            }
            Act::WrongLength => SPOIL_ANSWER.set(true),
            Act::OutOfRange | Act::DivideZeros => {}
            Act::Echo => log!("echo"),
        }
        Some(self.act)
    }
}

fn recurse(depth: u64) {
    if black_box(true) {
        recurse(depth + 1);
    }
    black_box(depth);
}

impl Filter for Misbehave {
    fn filter(&self, context: &Context, record: &Record) -> Verdict {
        match self.perform(record.value) {
            Some(Act::Echo) => {}
            Some(Act::DivideZeros) => {
                let bits = (black_box(0_f64) / black_box(0_f64)).to_bits();
                return Verdict::replace_value(format!("{bits:x}"));
            }
            _ => return Verdict::Keep,
        }
        let Context { topic, partition, principal, client_id } = context;
        let seen = format!(
            "{topic}-{partition} {principal} {client_id} {:?} {}",
            record.offset, record.timestamp
        );
        let headers = vec![
            Header { name: "seen".into(), value: Some(seen.into()) },
            Header { name: "null".into(), value: None },
        ];
        Verdict::Replace { value: None, headers: Some(headers) }
    }
}

impl Partitioner for Misbehave {
    fn partition(&self, _: &Context, record: &Record, placement: Placement) -> Option<u32> {
        (self.perform(record.value)? == Act::OutOfRange).then_some(placement.partition_count)
    }
}

impl RecordPolicy for Misbehave {
    fn check(&self, _: &Context, record: &Record) -> Result<(), String> {
        self.perform(record.value);
        Ok(())
    }
}

impl TopicPolicy for Misbehave {
    fn review(&self, change: &TopicChange) -> Decision {
        let topic = change.after.as_ref().or(change.before.as_ref());
        let partitions = match self.perform(topic.map(|topic| topic.name.as_bytes())) {
            Some(Act::OutOfRange) => Some(0),
            Some(Act::Echo) => self.partitions.or(Some(5)),
            _ => return Decision::Allow,
        };
        Decision::Amend(
            Amendment { partitions, ..Default::default() }.config("retention.ms", "77000"),
        )
    }
}
