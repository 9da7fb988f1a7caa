//! Runs a topic's record policies and partitioners on a batch.

use std::fmt::{self, Display};
use std::sync::atomic::{AtomicU64, Ordering};

use tidegate_metadata::Mode;
use tidegate_metadata::config::TopicConfig;
use tidegate_plugin_api::{Batch, Context, LogLevel};
use tidegate_protocol::records::{InvalidBatch, MAX_RECORD_ERRORS, RecordError, TimestampType};
use tidegate_protocol::{ApiError, ErrorCode};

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
        if let Some(partitioner) = routes {
            check_routable(partitioner, produce, walked)?;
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
            let rejections = rejections.unwrap_or_default();
            let faults = rejections.iter().map(|rejection| (rejection.index, &rejection.reason));
            verdict = verdict.and(refuse(policy, produce, walked, faults));
        }
        verdict?;
        for shadow in &rules.shadow_partitioners {
            let chosen = self.choose(shadow, &shadow.shadow_position, produce, walked).await?;
            if let Some((count, summary)) = walked.summarize(misplaced(&chosen, walked.index)) {
                shadow.instance.counters.add_refusals(count);
                let what = format!("would move {summary}");
                shadow.instance.log_for(LogLevel::Info, produce.caller, &what);
            }
        }
        let Some(partitioner) = &rules.partitioner else { return Ok(None) };
        let chosen = self.choose(partitioner, &rules.traffic.position, produce, walked).await?;
        if routes.is_none() {
            refuse(partitioner, produce, walked, misplaced(&chosen, walked.index))?;
        }
        // Even a batch that stays put goes through the outbox, or it would wait for that to drain.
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

/// Refuses the writes that routing would harm.
fn check_routable(
    partitioner: &Attached,
    produce: &Produce<'_>,
    walked: &Walked<'_, '_>,
) -> Result<(), ApiError> {
    let (what, fault) = if walked.batch.header.is_transactional() {
        (
            "a transactional batch",
            "routes this topic's records, which a transaction cannot follow; attach one that \
             places by key with --mode check",
        )
    } else if partitioner.uses_position && walked.topic.config.cleanup_policy.compact {
        // The controller refuses this pair, but cannot refuse a restart with another default.
        (
            "a batch to be compacted",
            "reads the position, which would scatter the keys of this compacted topic; detach it, \
             or set the topic's cleanup.policy to delete",
        )
    } else {
        return Ok(());
    };
    partitioner.note_refusal(
        produce.caller,
        walked.count(),
        &format!("{what} for {}", walked.place()),
    );
    let plugin = &partitioner.instance.plugin_name;
    Err(ErrorCode::POLICY_VIOLATION.because(format!("partitioner {plugin} {fault}")))
}

/// A reason that is only written out if it is shown.
struct Misplaced {
    right: i32,
    sent_to: i32,
}

impl Display for Misplaced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the record belongs in partition {}, not {}", self.right, self.sent_to)
    }
}

fn misplaced(chosen: &[i32], sent_to: i32) -> impl Iterator<Item = (u32, Misplaced)> + Clone {
    let wrong = (0..).zip(chosen).filter(move |(_, right)| **right != sent_to);
    wrong.map(move |(record, &right)| (record, Misplaced { right, sent_to }))
}

/// Refuses the whole batch for its faulty records, unless the plugin is in shadow.
fn refuse(
    by: &Attached,
    produce: &Produce<'_>,
    walked: &Walked<'_, '_>,
    faults: impl Iterator<Item = (u32, impl Display)> + Clone,
) -> Result<(), InvalidBatch> {
    let Some((count, summary)) = walked.summarize(faults.clone()) else { return Ok(()) };
    by.note_refusal(produce.caller, count, &summary);
    if by.is_shadow() {
        return Ok(());
    }
    let plugin = &by.instance.plugin_name;
    let records = faults.take(MAX_RECORD_ERRORS).map(|(index, reason)| RecordError {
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

    /// How many faults there are, and a line that names the first. `None` if there are none.
    fn summarize(
        &self,
        mut faults: impl Iterator<Item = (u32, impl Display)>,
    ) -> Option<(usize, String)> {
        let (first, reason) = faults.next()?;
        let (count, all, place) = (1 + faults.count(), self.count(), self.place());
        Some((count, format!("{count} of {all} records for {place}; record {first}: {reason}")))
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
        (context, Batch { append_time, ..Batch::produced(header, self.records) })
    }
}
