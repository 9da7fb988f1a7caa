//! The call of `PluginService` that tries a rule on sample records.

use std::collections::BTreeMap;

use tidegate_metadata::ViewFilter;
use tidegate_node::{Trial, TrialVerdict};
use tidegate_proto as proto;
use tidegate_proto::try_rule_request::{Sample, Step};
use tidegate_proto::try_rule_response as reply;
use tidegate_protocol::records::{BatchBuilder, BatchHeader, Compression, Header, Records};
use tidegate_protocol::{Offset, Timestamp};

use super::attachment::limits_from;
use super::{Call, Outcome};
use crate::status::invalid;

const MAX_SAMPLES: usize = 10_000;
const MAX_EXAMPLES: usize = 3;
const MAX_SHOWN_BYTES: usize = 200;

impl Call {
    pub(super) async fn try_rule(
        &self,
        request: proto::TryRuleRequest,
    ) -> Outcome<proto::TryRuleResponse> {
        let proto::TryRuleRequest { topic, view, steps, limits, samples } = request;
        if samples.len() > MAX_SAMPLES {
            return Err(invalid("a trial takes at most 10,000 samples"));
        }
        let step = |Step { plugin, version, params }| ViewFilter { plugin, version, params };
        let trial = Trial {
            topic: topic.into(),
            view: Some(view).filter(|name| !name.is_empty()),
            plugins: steps.into_iter().map(step).collect(),
            limits: limits_from(limits),
            samples: samples.iter().map(|sample| (sample.partition, encode(sample))).collect(),
        };
        let mut outcomes = BTreeMap::<_, reply::Outcome>::new();
        for (verdict, sample) in
            self.node.rule_trials.run(&self.caller, trial).await?.into_iter().zip(samples)
        {
            let (name, detail) = describe(verdict);
            let outcome = outcomes
                .entry(name)
                .or_insert_with(|| reply::Outcome { verdict: name.into(), ..Default::default() });
            outcome.records += 1;
            if outcome.examples.len() < MAX_EXAMPLES {
                outcome.examples.push(reply::Example {
                    partition: sample.partition,
                    offset: sample.offset,
                    detail,
                });
            }
        }
        Ok(proto::TryRuleResponse { outcomes: outcomes.into_values().collect() })
    }
}

fn encode(sample: &Sample) -> Vec<u8> {
    let header = BatchHeader { base_offset: Offset(sample.offset), ..BatchHeader::default() };
    let headers = sample
        .headers
        .iter()
        .map(|it| Header { key: it.name.as_bytes(), value: it.value.as_deref() });
    let mut builder = BatchBuilder::with_header(header, Compression::None);
    let (key, value) = (sample.key.as_deref(), sample.value.as_deref());
    builder.push(Timestamp(sample.timestamp_unix_ms), key, value, &headers.collect::<Vec<_>>());
    builder.finish()
}

pub(super) fn describe(verdict: TrialVerdict) -> (&'static str, String) {
    match verdict {
        TrialVerdict::Passed => ("passed", String::new()),
        TrialVerdict::Refused(reason) => ("refused", reason),
        TrialVerdict::Moved(partition) => ("moved", format!("to partition {partition}")),
        TrialVerdict::Dropped => ("dropped", String::new()),
        TrialVerdict::Unreadable(reason) => ("unreadable", reason),
        TrialVerdict::Rewritten(record) => {
            let value = Records::new(&record).flatten().next().and_then(|it| it.value);
            let start = value.map_or(&b"no value"[..], |it| &it[..it.len().min(MAX_SHOWN_BYTES)]);
            ("rewritten", String::from_utf8_lossy(start).into())
        }
        TrialVerdict::Failed(failure) => ("failed", format!("the plugin {failure}")),
    }
}
