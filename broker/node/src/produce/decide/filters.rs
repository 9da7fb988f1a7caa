//! Runs the filters that are attached to a topic, which rewrite or drop records before they are stored.

use std::fmt::Display;
use std::sync::Arc;

use tidegate_plugin_api::{Attempt, Batch, KeptRecords, Verdict, apply_verdicts};
use tidegate_protocol::records::Records;
use tidegate_protocol::{ApiError, ErrorCode};

use super::{Faults, Input};
use crate::plugins::Attached;
use crate::telemetry::step_span;

/// Stands in for a reason that a plugin gave for a record before all the filters had run on it.
pub(super) const WITHHELD: &str =
    "the reason is withheld, because it may quote what a filter removes";
const CHANGED: &str = "this filter has changed since the record went through it";

#[derive(Default)]
pub(super) struct Filtered {
    /// The records that are left, and their count. `None` if they are all as sent.
    pub records: Option<(Vec<u8>, i32)>,
    /// The records that a filter could not read. Only their keys and timestamps may be used.
    pub unreadable: Vec<u8>,
    /// The [labels](Attached::label) of the filters that have run, with spaces between.
    pub names: String,
}

/// Also returns the records that each filter could not read.
pub(super) async fn apply<'a>(
    input: Input<'_>,
    filters: &'a [Arc<Attached>],
) -> Result<(Filtered, Vec<Faults<'a>>), ApiError> {
    let (context, sent) = input.for_plugin();
    let earlier = input.produce.replay.map_or("", |replay| replay.filters);
    let (mut filtered, mut faults) =
        (Filtered { names: earlier.into(), ..Filtered::default() }, Vec::new());
    for (step, rule) in filters.iter().enumerate() {
        let batch = match &filtered.records {
            None => sent,
            Some((records, count)) => Batch { records, count: *count as u32, ..sent },
        };
        if batch.count == 0 {
            break;
        }
        let plugin = &rule.instance.plugin_name;
        if !rule.is_enabled {
            // What is stored without the filter cannot be taken back.
            return Err(
                ErrorCode::KAFKA_STORAGE_ERROR.because(format!("plugin {plugin} is disabled"))
            );
        }
        if let Some(records) = instead_of_running_again(rule, earlier, batch) {
            faults.extend(Faults::unless_empty(rule, records));
            continue;
        }
        let _span = step_span(input.trace, format_args!("plugin {plugin}"));
        let filtering = rule.call(input.produce.caller, batch.count, |it| {
            it.attempt_filter(context, batch, Attempt::Final)
        });
        let Some(verdicts) = filtering.await? else { continue };
        let is_last = filters[step + 1..].iter().all(|later| later.is_shadow());
        let unreadable = tally(rule, batch, &verdicts, is_last, &mut filtered.unreadable)?;
        faults.extend(Faults::unless_empty(rule, unreadable));
        if !rule.is_shadow() {
            let kept = apply_verdicts(batch, &verdicts).map_err(|it| refusal(rule, it))?;
            filtered.advance(rule, kept);
        }
    }
    Ok((filtered, faults))
}

/// For replayed records that have been through this filter, the faults that stand for its verdicts.
/// `earlier` has the labels of the filters that they have been through.
fn instead_of_running_again(
    rule: &Attached,
    earlier: &str,
    batch: Batch<'_>,
) -> Option<Vec<(u32, String)>> {
    let is_own =
        |label: &&str| label.rsplit_once('#').is_some_and(|it| it.0 == rule.attachment.name);
    if earlier.split(' ').find(is_own)? == rule.label {
        return Some(Vec::new());
    }
    // To run it again might hash a field twice, and to skip it might store a field that it now
    // removes.
    let records = Records::new(batch.records).flatten();
    Some(records.map(|it| (it.offset_delta as u32, CHANGED.into())).collect())
}

/// Counts the verdicts. Returns the unreadable records' faults, and adds those records to `set_aside`.
fn tally(
    rule: &Attached,
    batch: Batch<'_>,
    verdicts: &[Verdict],
    shows_reasons: bool,
    set_aside: &mut Vec<u8>,
) -> Result<Vec<(u32, String)>, ApiError> {
    let (counters, mut faults) = (&rule.instance.counters, Vec::new());
    for (record, verdict) in Records::new(batch.records).flatten().zip(verdicts) {
        match verdict {
            Verdict::Keep => {}
            Verdict::Drop => counters.add_refusals(1),
            // The producer chose the partition by the key, and compaction goes by it.
            Verdict::Replace(with) if with.key.is_some() && !rule.is_shadow() => {
                return Err(refusal(rule, "changes the key, which only a view may do"));
            }
            Verdict::Replace(_) => counters.add_rewrites(1),
            Verdict::Unreadable(reason) => {
                let reason = if shows_reasons { reason } else { WITHHELD };
                faults.push((record.offset_delta as u32, reason.into()));
                if !rule.is_shadow() {
                    set_aside.extend_from_slice(record.raw);
                }
            }
        }
    }
    Ok(faults)
}

fn refusal(rule: &Attached, what: impl Display) -> ApiError {
    ErrorCode::POLICY_VIOLATION.because(format!("plugin {} {what}", rule.instance.plugin_name))
}

impl Filtered {
    fn advance(&mut self, rule: &Attached, kept: KeptRecords) {
        match kept {
            KeptRecords::All => {}
            KeptRecords::None => self.records = Some((Vec::new(), 0)),
            KeptRecords::Some { records, count } => self.records = Some((records, count as i32)),
        }
        if !self.names.is_empty() {
            self.names.push(' ');
        }
        self.names += &rule.label;
    }
}
