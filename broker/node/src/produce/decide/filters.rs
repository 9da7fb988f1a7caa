//! Runs the filters that are attached to a topic, which rewrite or drop records before they are stored.

use std::fmt::Display;
use std::sync::Arc;

use tidegate_plugin_api::{Attempt, Batch, KeptRecords, Verdict, apply_verdicts};
use tidegate_protocol::records::Records;
use tidegate_protocol::{ApiError, ErrorCode};

use super::{FaultKind, Faults, Input};
use crate::plugins::{Attached, Label};
use crate::telemetry::step_span;

/// Stands in for a reason that a plugin gave for a record before all the filters had run on it.
pub(super) const WITHHELD: &str =
    "the reason is withheld, because it may quote what a filter removes";
const CHANGED: &str = "a filter that rewrote the record has since been changed or detached";

pub(super) struct Filtered {
    /// The records that are left, and their count. `None` if they are all as sent.
    pub records: Option<(Vec<u8>, i32)>,
    /// The records that a rewriting filter could not read. Only their keys and timestamps may be used.
    pub unreadable: Vec<u8>,
    /// The [labels](Label) of the filters that have run, with spaces between.
    pub names: String,
}

/// Also returns the records that each filter could not read.
pub(super) async fn apply<'a>(
    input: Input<'_>,
    filters: &'a [Arc<Attached>],
) -> Result<(Filtered, Vec<Faults<'a>>), ApiError> {
    let (context, sent) = input.for_plugin();
    let (mut filtered, mut faults) = (Filtered::untouched(input), Vec::new());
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
        if has_run(input, rule) {
            continue;
        }
        let _span = step_span(input.trace, format_args!("plugin {plugin}"));
        let filtering = rule.call(input.produce.caller, batch.count, |it| {
            it.attempt_filter(context, batch, Attempt::Final)
        });
        let Some(mut verdicts) = filtering.await? else { continue };
        let is_last = filters[step + 1..].iter().all(|later| later.is_shadow());
        let unreadable = tally(rule, batch, &mut verdicts, is_last, &mut filtered.unreadable)?;
        let kind = if rule.label.rewrites() { FaultKind::Unmasked } else { FaultKind::Objection };
        faults.extend(Faults::unless_empty(rule, unreadable).map(|it| Faults { kind, ..it }));
        if !rule.is_shadow() {
            let kept = apply_verdicts(batch, &verdicts).map_err(|it| refusal(rule, it))?;
            filtered.advance(rule, kept);
        }
    }
    Ok((filtered, faults))
}

/// The labels of the filters that replayed records have been through.
fn earlier_labels(input: Input<'_>) -> &str {
    input.produce.replay.map_or("", |replay| replay.filters)
}

fn has_run(input: Input<'_>, filter: &Attached) -> bool {
    Label::all_in(earlier_labels(input)).any(|label| label.is_alike(&filter.label))
}

/// Faults all the records of a replay, if a new filter may have taken the place of one that rewrote
/// them. To run it might hash a field twice, and to skip it might store a field that it removes.
pub(super) fn check_unchanged<'a>(
    input: Input<'_>,
    filters: &'a [Arc<Attached>],
) -> Option<Faults<'a>> {
    let acting = || filters.iter().filter(|it| !it.is_shadow() && it.label.rewrites());
    let is_gone = |label: &Label| !acting().any(|it| it.label.is_alike(label));
    Label::all_in(earlier_labels(input)).find(|label| label.rewrites() && is_gone(label))?;
    let rule = acting().find(|it| !has_run(input, it))?;
    let records = (0..input.count() as u32).map(|index| (index, CHANGED.into())).collect();
    Some(Faults { rule, records, kind: FaultKind::FilterChanged })
}

/// Counts the verdicts, and returns the unreadable records' faults. If the filter rewrites, those
/// records are added to `set_aside`. Otherwise they are kept, so that their dead letters are whole.
fn tally(
    rule: &Attached,
    batch: Batch<'_>,
    verdicts: &mut [Verdict],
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
                let reason = if shows_reasons { &**reason } else { WITHHELD };
                faults.push((record.offset_delta as u32, reason.into()));
                if !rule.label.rewrites() {
                    *verdict = Verdict::Keep;
                } else if !rule.is_shadow() {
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
    pub fn untouched(input: Input<'_>) -> Self {
        Self { records: None, unreadable: Vec::new(), names: earlier_labels(input).into() }
    }

    fn advance(&mut self, rule: &Attached, kept: KeptRecords) {
        match kept {
            KeptRecords::All => {}
            KeptRecords::None => self.records = Some((Vec::new(), 0)),
            KeptRecords::Some { records, count } => self.records = Some((records, count as i32)),
        }
        if !self.names.is_empty() {
            self.names.push(' ');
        }
        self.names += rule.label.as_str();
    }
}
