//! Runs the record policies.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidegate_plugin_api::Batch;
use tidegate_protocol::ApiError;
use tidegate_protocol::records::Records;

use super::filters::{Filtered, WITHHELD};
use super::{Faults, Input};
use crate::plugins::Attached;
use crate::telemetry::step_span;

/// Returns the faults in the order of `policies`.
pub(super) async fn check<'a>(
    input: Input<'_>,
    policies: &'a [Arc<Attached>],
) -> Result<Vec<Faults<'a>>, ApiError> {
    let ((context, mut batch), mut faults) = (input.for_plugin(), Vec::new());
    // Once the values are known to be valid, the other policies have less to check.
    let (validators, others) = (policies.iter().enumerate(), policies.iter().enumerate());
    let validators = validators.filter(|(_, rule)| rule.validates_values);
    for (place, rule) in validators.chain(others.filter(|(_, rule)| !rule.validates_values)) {
        let _span = step_span(input.trace, format_args!("plugin {}", rule.instance.plugin_name));
        let checking =
            rule.call(input.produce.caller, batch.count, |it| it.check_records(context, batch));
        let Some(rejections) = checking.await? else { continue };
        batch.has_valid_values |= rule.validates_values && rejections.is_empty();
        let records = rejections.into_iter().map(|it| (it.index, it.reason)).collect();
        faults.extend(Faults::unless_empty(rule, records).map(|faults| (place, faults)));
    }
    faults.sort_by_key(|(place, _)| *place);
    Ok(faults.into_iter().map(|(_, faults)| faults).collect())
}

/// A reason may quote the record, and reasons are logged and stored. So for a record that the
/// filters have changed, the reason is what the policy says of the changed record, or is withheld.
pub(super) async fn mask_reasons(input: Input<'_>, faults: &mut [Faults<'_>], filtered: &Filtered) {
    let Some((changed, _)) = filtered.records.as_ref().filter(|_| !faults.is_empty()) else {
        return;
    };
    let (context, batch) = input.for_plugin();
    let sent: Vec<_> = Records::new(batch.records).flatten().map(|record| record.raw).collect();
    let changed: BTreeMap<_, _> = Records::new(changed)
        .flatten()
        .map(|record| (record.offset_delta as u32, record.raw))
        .collect();
    for Faults { rule, records: faults, .. } in faults {
        let (mut records, mut reasons) = (Vec::new(), Vec::new());
        for (index, reason) in faults {
            let record = changed.get(index);
            if record != Some(&sent[*index as usize]) {
                *reason = WITHHELD.into();
                if let Some(record) = record {
                    records.extend_from_slice(record);
                    reasons.push(reason);
                }
            }
        }
        let batch = Batch { records: &records, count: reasons.len() as u32, ..batch };
        if batch.count > 0
            && let Ok(plugin) = rule.instance.get().await
        {
            for rejection in plugin.check_records(context, batch).await.unwrap_or_default() {
                *reasons[rejection.index as usize] = rejection.reason;
            }
        }
    }
}
