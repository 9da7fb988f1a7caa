//! Runs a topic's record policies and partitioners on a batch.

use std::sync::atomic::{AtomicU64, Ordering};

use tidegate_metadata::Mode;
use tidegate_metadata::config::TopicConfig;
use tidegate_plugin_api::{Batch, Context, LogLevel};
use tidegate_protocol::records::{InvalidBatch, MAX_RECORD_ERRORS, RecordError, TimestampType};
use tidegate_protocol::{ApiError, ErrorCode, Offset};

use super::Produce;
use super::batch::Walked;
use crate::Node;
use crate::plugins::{Attached, TopicRules};
use crate::trace::step;

impl Node {
    /// Returns each record's destination, if the batch is to be routed.
    pub(super) async fn apply_rules(
        &self,
        produce: &Produce<'_>,
        rules: &TopicRules,
        walked: &Walked<'_, '_>,
    ) -> Result<Option<Vec<i32>>, InvalidBatch> {
        let routes = rules
            .partitioner
            .as_ref()
            .filter(|partitioner| partitioner.attachment.mode == Mode::Route);
        if let Some(partitioner) = routes.filter(|_| walked.batch.header.is_transactional()) {
            let reason = format!(
                "partitioner {} routes this topic's records, which a transaction cannot follow; attach it with --mode check",
                partitioner.instance.plugin_name
            );
            partitioner.refuses(
                produce.caller,
                walked.count(),
                &format!("a transactional batch for {}", walked.place()),
            );
            return Err(ErrorCode::POLICY_VIOLATION.because(reason).into());
        }
        let (context, batch) = walked.for_plugin(produce);
        let mut verdict = Ok(());
        for policy in &rules.policies {
            let _span = step(walked.trace, format_args!("plugin {}", policy.instance.plugin_name));
            let rejections = policy
                .call(&self.plugins, produce.caller, batch.count, |plugin| {
                    plugin.check_records(context, batch)
                })
                .await?;
            let faults = rejections
                .into_iter()
                .flatten()
                .map(|rejection| (rejection.index, rejection.reason));
            verdict = verdict.and(refuse(policy, produce, walked, faults.collect()));
        }
        verdict?;
        for shadow in &rules.shadow_partitioners {
            let chosen = self.choose(shadow, &shadow.shadow_position, produce, walked).await?;
            let misplaced = misplaced(&chosen, walked.index);
            if let Some((record, reason)) = misplaced.first() {
                shadow.instance.counters.add_refusals(misplaced.len());
                let what = format!(
                    "would move {} of {} records for {}; record {record}: {reason}",
                    misplaced.len(),
                    walked.count(),
                    walked.place()
                );
                shadow.instance.log_for(LogLevel::Info, produce.caller, &what);
            }
        }
        let Some(partitioner) = &rules.partitioner else { return Ok(None) };
        let chosen = self.choose(partitioner, &rules.traffic.position, produce, walked).await?;
        if routes.is_none() {
            refuse(partitioner, produce, walked, misplaced(&chosen, walked.index))?;
        }
        // Even a batch that stays put goes through the intake, or it would wait for that to drain.
        Ok(routes.map(|_| chosen))
    }

    async fn choose(
        &self,
        partitioner: &Attached,
        position: &AtomicU64,
        produce: &Produce<'_>,
        walked: &Walked<'_, '_>,
    ) -> Result<Vec<i32>, ApiError> {
        let _span = step(walked.trace, format_args!("plugin {}", partitioner.instance.plugin_name));
        let ((context, batch), partitions) =
            (walked.for_plugin(produce), walked.topic.topic.partition_count() as u32);
        let first = position.fetch_add(batch.count.into(), Ordering::Relaxed);
        let chosen = partitioner
            .call(&self.plugins, produce.caller, batch.count, |plugin| {
                plugin.partition(context, batch, partitions, first)
            })
            .await?;
        Ok(match chosen {
            Some(chosen) => {
                chosen.into_iter().map(|choice| choice.unwrap_or(walked.index)).collect()
            }
            None => vec![walked.index; walked.count()],
        })
    }
}

fn misplaced(chosen: &[i32], sent_to: i32) -> Vec<(u32, String)> {
    let wrong = (0..).zip(chosen).filter(|(_, right)| **right != sent_to);
    wrong
        .map(|(record, right)| {
            (record, format!("the record belongs in partition {right}, not {sent_to}"))
        })
        .collect()
}

/// Refuses the whole batch for its faulty records, unless the plugin is in shadow.
fn refuse(
    by: &Attached,
    produce: &Produce<'_>,
    walked: &Walked<'_, '_>,
    faults: Vec<(u32, String)>,
) -> Result<(), InvalidBatch> {
    let Some((first, reason)) = faults.first() else { return Ok(()) };
    let summary = format!(
        "{} of {} records for {}; record {first}: {reason}",
        faults.len(),
        walked.count(),
        walked.place()
    );
    if !by.refuses(produce.caller, faults.len(), &summary) {
        return Ok(());
    }
    let plugin = &by.instance.plugin_name;
    let records = faults.into_iter().take(MAX_RECORD_ERRORS).map(|(index, reason)| RecordError {
        index: index as i32,
        message: format!("{plugin}: {reason}"),
    });
    Err(InvalidBatch {
        error: ErrorCode::INVALID_RECORD.because(format!("{plugin} refused {summary}")),
        records: records.collect(),
    })
}

impl Walked<'_, '_> {
    fn count(&self) -> usize {
        self.batch.header.record_count as usize
    }

    fn place(&self) -> String {
        format!("{}-{}", self.topic.topic.name, self.index)
    }

    fn for_plugin<'a>(&'a self, produce: &'a Produce<'_>) -> (Context<'a>, Batch<'a>) {
        let (caller, header) = (produce.caller, &self.batch.header);
        let TopicConfig { timestamp_type, .. } = *self.topic.config;
        let context = Context {
            topic: &self.topic.topic.name,
            partition: self.index,
            principal: &caller.principal,
            client_id: &caller.client_id,
        };
        let append_time = (timestamp_type == TimestampType::LogAppendTime).then_some(produce.now);
        let batch = Batch {
            records: self.records,
            count: header.record_count as u32,
            base_offset: Offset::NONE,
            base_timestamp: header.base_timestamp,
            append_time,
        };
        (context, batch)
    }
}
