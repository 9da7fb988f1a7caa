//! Stage 5: runs a topic's rules on a batch. The result says where each record goes, and in what form.

mod filters;
mod partitioners;
mod policies;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use tidegate_metadata::config::TopicConfig;
use tidegate_plugin_api::{Batch, Context};
use tidegate_protocol::ErrorCode;
use tidegate_protocol::records::{
    InvalidBatch, MAX_RECORD_ERRORS, Record, RecordError, Records, TimestampType,
};

use self::filters::Filtered;
use super::resolve::ProduceContext;
use super::validate::ValidBatch;
use crate::dead_letters::is_reserved;
use crate::plugins::{Attached, TopicRules};
use crate::telemetry::ProduceTrace;

#[derive(Default)]
pub(super) struct Decision {
    /// The records to store, with their offset deltas unchanged. `None` if they are all as sent.
    pub rewritten: Option<(Vec<u8>, i32)>,
    /// Each stored record's partition, if they go through the outbox.
    pub routed_to: Option<Vec<i32>>,
    pub dead_letters: Vec<DeadLetter>,
}

pub(super) struct DeadLetter {
    /// The encoded record, as the filters left it.
    pub record: Vec<u8>,
    pub is_value_removed: bool,
    pub topic: String,
    pub rule: String,
    pub reason: String,
    /// The labels of the filters that the record has passed, with spaces between.
    pub filters: String,
}

/// The records that one rule objects to, in order: each one's index in the batch, and the reason.
struct Faults<'a> {
    rule: &'a Attached,
    records: Vec<(u32, String)>,
    kind: FaultKind,
}

#[derive(Clone, Copy)]
enum FaultKind {
    Objection,
    /// A filter could not rewrite the records, so their dead letters may not have their values.
    Unmasked,
    /// A filter cannot be run on these replayed records.
    FilterChanged,
}

impl<'a> Faults<'a> {
    fn unless_empty(rule: &'a Attached, records: Vec<(u32, String)>) -> Option<Self> {
        (!records.is_empty()).then_some(Self { rule, records, kind: FaultKind::Objection })
    }

    fn has(&self, index: u32) -> bool {
        self.records.binary_search_by_key(&index, |(at, _)| *at).is_ok()
    }
}

/// What every rule is given.
#[derive(Clone, Copy)]
struct Input<'a> {
    produce: &'a ProduceContext<'a>,
    valid: &'a ValidBatch<'a>,
    trace: Option<&'a ProduceTrace>,
}

/// Refuses the batch, or says what becomes of its records. `None` stores it as it was sent.
pub(super) async fn decide(
    produce: &ProduceContext<'_>,
    rules: Option<&TopicRules>,
    valid: &ValidBatch<'_>,
    trace: Option<&ProduceTrace>,
) -> Result<Option<Box<Decision>>, InvalidBatch> {
    let is_dead_letter_topic = rules.is_some_and(|rules| rules.is_dead_letter_topic)
        || produce.snapshot.image.dead_letter_topics.contains_key(&valid.topic.topic.id);
    if is_dead_letter_topic {
        check_no_reserved_headers(valid)?;
    }
    let Some(rules) = rules else { return Ok(None) };
    let deciding = apply_rules(Input { produce, valid, trace }, rules, is_dead_letter_topic);
    let decision = Box::pin(deciding).await?;
    Ok((decision.rewritten.is_some() || decision.routed_to.is_some()).then(|| decision.into()))
}

async fn apply_rules(
    input: Input<'_>,
    rules: &TopicRules,
    is_dead_letter_topic: bool,
) -> Result<Decision, InvalidBatch> {
    partitioners::check_routable(input, rules)?;
    let (faults, filtered) = match filters::check_unchanged(input, &rules.filters) {
        // No other rule sees the records, because its reason could not be masked.
        Some(faults) => (vec![faults], Filtered::untouched(input)),
        None => {
            // Policies see the records as they were sent.
            let mut faults = policies::check(input, &rules.policies).await?;
            let (filtered, unreadable) = filters::apply(input, &rules.filters).await?;
            policies::mask_reasons(input, &mut faults, &filtered).await;
            faults.extend(unreadable);
            (faults, filtered)
        }
    };
    let (mut verdict, mut diverted) = (Ok(()), Vec::new());
    for faults in faults {
        // A dead-letter topic has no dead letters of its own, so no pattern can make a loop.
        match dead_letter_topic(input, &faults).filter(|_| !is_dead_letter_topic) {
            Some(topic) => diverted.push((faults, topic)),
            None => {
                let records = faults.records.iter().map(|(index, reason)| (*index, reason));
                verdict = verdict.and(input.refuse(faults.rule, records));
            }
        }
    }
    verdict?;
    let mut decision = divert(input, diverted, filtered);
    let stored = decision.rewritten.as_ref().map(|(records, _)| &records[..]);
    decision.routed_to = partitioners::place(input, rules, stored).await?;
    Ok(decision)
}

/// Where the rule's faulty records go, unless they refuse their batch.
fn dead_letter_topic(input: Input<'_>, Faults { rule, kind, .. }: &Faults<'_>) -> Option<String> {
    let own = || rule.attachment.dead_letter_topic_for(&input.valid.topic.topic.name);
    // A replay has no producer to refuse. A record that is still bad goes back where it was.
    let back = || input.produce.replay.filter(|_| !rule.is_shadow()).map(|it| it.topic.into());
    match kind {
        FaultKind::Objection => own().or_else(back),
        // Only mode `divert` may cost a record its value.
        FaultKind::Unmasked => own(),
        // No other topic may get the fields that the filter would remove.
        FaultKind::FilterChanged => back(),
    }
}

/// Takes the diverted records out of those to store.
fn divert(input: Input<'_>, diverted: Vec<(Faults<'_>, String)>, filtered: Filtered) -> Decision {
    let Filtered { records, unreadable, names } = filtered;
    if diverted.is_empty() {
        return Decision { rewritten: records, ..Decision::default() };
    }
    // The first rule that objects to a record diverts it.
    let mut causes = BTreeMap::new();
    for (Faults { rule, records, .. }, topic) in &diverted {
        for (index, reason) in records {
            causes.entry(*index as i32).or_insert((rule, topic, reason));
        }
    }
    let sent = (&*input.valid.records, input.count() as i32);
    let (all, count) = records.as_ref().map_or(sent, |(records, count)| (records, *count));
    // A replay asks a filter again about a record that it could not judge.
    let passed_filters = |index| {
        let has_fault =
            |name| diverted.iter().any(|(it, _)| it.rule.label.as_str() == name && it.has(index));
        Vec::from_iter(names.split_terminator(' ').filter(|name| !has_fault(*name))).join(" ")
    };
    let mut lettered = BTreeSet::new();
    let mut dead_letter = |record: Record<'_>, is_value_removed| {
        lettered.insert(record.offset_delta as u32);
        causes.get(&record.offset_delta).map(|&(rule, topic, reason)| DeadLetter {
            record: record.raw.into(),
            is_value_removed,
            topic: topic.clone(),
            rule: rule.attachment.name.clone(),
            reason: reason.clone(),
            filters: passed_filters(record.offset_delta as u32),
        })
    };
    let (mut stored, mut dead_letters) = (Vec::with_capacity(all.len()), Vec::new());
    // The records between two diverted ones are copied together.
    let (mut readable, mut run_start) = (Records::new(all), 0);
    let mut indexes = causes.keys().peekable();
    while indexes.peek().is_some()
        && let Some(Ok(record)) = readable.next()
    {
        // A filter may have dropped the records at some of the indexes.
        let reached = std::iter::from_fn(|| indexes.next_if(|it| **it <= record.offset_delta));
        if reached.last() == Some(&record.offset_delta) {
            stored.extend_from_slice(&all[run_start..readable.position() - record.raw.len()]);
            run_start = readable.position();
            dead_letters.extend(dead_letter(record, false));
        }
    }
    stored.extend_from_slice(&all[run_start..]);
    let count = count - dead_letters.len() as i32;
    dead_letters.extend(Records::new(&unreadable).flatten().map(|record| {
        dead_letter(record, true).expect("a record that a filter cannot read is never stored")
    }));
    for (Faults { rule, records, .. }, _) in &diverted {
        // A record that a filter has dropped gets no dead letter.
        let faults = records.iter().filter(|(at, _)| lettered.contains(at));
        if let Some((count, summary)) = input.summarize(faults.map(|(at, why)| (*at, why))) {
            rule.note_diverted(input.produce.caller, count, &summary);
        }
    }
    Decision { rewritten: Some((stored, count)), routed_to: None, dead_letters }
}

/// Keeps a producer from forging a dead letter.
fn check_no_reserved_headers(valid: &ValidBatch<'_>) -> Result<(), InvalidBatch> {
    let mut headers = Records::new(&valid.records).flatten().flat_map(|record| record.headers());
    let Some(header) = headers.find(is_reserved) else { return Ok(()) };
    let (topic, name) = (&valid.topic.topic.name, String::from_utf8_lossy(header.key));
    let cause =
        format!("{topic} is a dead-letter topic, where only the broker may set the header {name}");
    Err(ErrorCode::INVALID_RECORD.because(cause).into())
}

impl<'a> Input<'a> {
    fn count(self) -> usize {
        self.valid.batch.header.record_count as usize
    }

    fn place(self) -> String {
        format!("{}-{}", self.valid.topic.topic.name, self.valid.index)
    }

    fn for_plugin(self) -> (Context<'a>, Batch<'a>) {
        let (caller, valid) = (self.produce.caller, self.valid);
        let TopicConfig { timestamp_type, .. } = *valid.topic.config;
        let context = Context {
            topic: &valid.topic.topic.name,
            partition: valid.index,
            principal: &caller.principal,
            client_id: &caller.client_id,
            claims: caller.claims(),
        };
        let append_time =
            (timestamp_type == TimestampType::LogAppendTime).then_some(self.produce.now);
        (context, Batch { append_time, ..Batch::produced(&valid.batch.header, &valid.records) })
    }

    /// Returns the number of faults, and a line that describes the first. `None` if there are none.
    fn summarize(
        self,
        mut faults: impl Iterator<Item = (u32, impl Display)>,
    ) -> Option<(usize, String)> {
        let (first, reason) = faults.next()?;
        let (count, all, place) = (1 + faults.count(), self.count(), self.place());
        Some((count, format!("{count} of {all} records for {place}; record {first}: {reason}")))
    }

    /// Refuses the whole batch if it has faulty records, unless the rule is in shadow mode.
    fn refuse(
        self,
        rule: &Attached,
        faults: impl Iterator<Item = (u32, impl Display)> + Clone,
    ) -> Result<(), InvalidBatch> {
        let Some((count, summary)) = self.summarize(faults.clone()) else { return Ok(()) };
        rule.note_refusal(self.produce.caller, count, &summary);
        if rule.is_shadow() {
            return Ok(());
        }
        let plugin = &rule.instance.plugin_name;
        let records = faults.take(MAX_RECORD_ERRORS).map(|(index, reason)| RecordError {
            index: index as i32,
            message: format!("{plugin}: {reason}"),
        });
        Err(InvalidBatch {
            error: ErrorCode::INVALID_RECORD.because(format!("{plugin} refused {summary}")),
            records: records.collect(),
        })
    }
}
