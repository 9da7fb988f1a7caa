//! Runs the filters that are attached to a topic, which rewrite or drop records before they are stored.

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
        let (instance, plugin) = (&rule.instance, &rule.instance.plugin_name);
        if !rule.is_enabled {
            // What is stored without the filter cannot be taken back.
            return Err(
                ErrorCode::KAFKA_STORAGE_ERROR.because(format!("plugin {plugin} is disabled"))
            );
        }
        match earlier
            .split(' ')
            .find(|it| it.rsplit_once('#').is_some_and(|it| it.0 == rule.attachment.name))
        {
            None => {}
            Some(earlier) if earlier == rule.label => continue,
            // To run it again might hash a field twice, and to skip it might store a field that it
            // now removes.
            Some(_) => {
                let records = Records::new(batch.records).flatten();
                let records = records.map(|it| (it.offset_delta as u32, CHANGED.into())).collect();
                faults.push(Faults { rule, records });
                continue;
            }
        }
        let is_last = filters[step + 1..].iter().all(|later| later.is_shadow());
        let _span = step_span(input.trace, format_args!("plugin {plugin}"));
        let filtering = rule.call(input.produce.caller, batch.count, |it| {
            it.attempt_filter(context, batch, Attempt::Final)
        });
        let Some(verdicts) = filtering.await? else { continue };
        let refused = |what| ErrorCode::POLICY_VIOLATION.because(format!("plugin {plugin} {what}"));

        let mut unreadable = Vec::new();
        for (record, verdict) in Records::new(batch.records).flatten().zip(&verdicts) {
            match verdict {
                Verdict::Keep => {}
                Verdict::Drop => instance.counters.add_refusals(1),
                // The producer chose the partition by the key, and compaction goes by it.
                Verdict::Replace(with) if with.key.is_some() && !rule.is_shadow() => {
                    return Err(refused("changes the key, which only a view may do".into()));
                }
                Verdict::Replace(_) => instance.counters.add_rewrites(1),
                Verdict::Unreadable(reason) => {
                    unreadable.push((
                        record.offset_delta as u32,
                        if is_last { reason } else { WITHHELD }.into(),
                    ));
                    if !rule.is_shadow() {
                        filtered.unreadable.extend_from_slice(record.raw);
                    }
                }
            }
        }
        if !unreadable.is_empty() {
            faults.push(Faults { rule, records: unreadable });
        }
        if rule.is_shadow() {
            continue;
        }
        match apply_verdicts(batch, &verdicts).map_err(|failure| refused(failure.to_string()))? {
            KeptRecords::All => {}
            KeptRecords::None => filtered.records = Some((Vec::new(), 0)),
            KeptRecords::Some { records, count } => {
                filtered.records = Some((records, count as i32))
            }
        }
        if !filtered.names.is_empty() {
            filtered.names.push(' ');
        }
        filtered.names += &rule.label;
    }
    Ok((filtered, faults))
}
