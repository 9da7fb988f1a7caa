//! Stage 5: runs a topic's record policies and partitioners on a batch.

use std::fmt;
use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering};

use tidegate_metadata::Mode;
use tidegate_metadata::config::TopicConfig;
use tidegate_plugin_api::{Batch, Context, LogLevel};
use tidegate_protocol::records::{InvalidBatch, MAX_RECORD_ERRORS, RecordError, TimestampType};
use tidegate_protocol::{ApiError, ErrorCode};

use super::resolve::ProduceContext;
use super::validate::ValidBatch;
use crate::plugins::{Attached, TopicRules};
use crate::telemetry::{ProduceTrace, step_span};

/// Where a batch's records go.
pub(super) enum Placement {
    /// All go to the log of the partition that the producer chose.
    AsSent,
    /// Each record goes to the partition with this index, through the outbox.
    Routed(Vec<i32>),
}

/// Refuses the batch, or says where its records go.
pub(super) async fn decide(
    produce: &ProduceContext<'_>,
    rules: Option<&TopicRules>,
    valid: &ValidBatch<'_>,
    trace: Option<&ProduceTrace>,
) -> Result<Placement, InvalidBatch> {
    match rules {
        Some(rules) => Box::pin(apply_rules(produce, rules, valid, trace)).await,
        None => Ok(Placement::AsSent),
    }
}

async fn apply_rules(
    produce: &ProduceContext<'_>,
    rules: &TopicRules,
    valid: &ValidBatch<'_>,
    trace: Option<&ProduceTrace>,
) -> Result<Placement, InvalidBatch> {
    let routes =
        rules.partitioner.as_ref().filter(|partitioner| partitioner.attachment.mode == Mode::Route);
    if let Some(partitioner) = routes {
        check_routable(partitioner, produce, valid)?;
    }
    let (context, batch) = valid.for_plugin(produce);
    let mut verdict = Ok(());
    for policy in &rules.policies {
        let _span = step_span(trace, format_args!("plugin {}", policy.instance.plugin_name));
        let rejections = policy
            .call(produce.caller, batch.count, |plugin| plugin.check_records(context, batch))
            .await?;
        let rejections = rejections.unwrap_or_default();
        let faults = rejections.iter().map(|rejection| (rejection.index, &rejection.reason));
        verdict = verdict.and(refuse_faults(policy, produce, valid, faults));
    }
    verdict?;
    for shadow in &rules.shadow_partitioners {
        let chosen =
            choose_partitions(shadow, &shadow.shadow_position, produce, valid, trace).await?;
        if let Some((count, summary)) = valid.summarize(misplaced(&chosen, valid.index)) {
            shadow.instance.counters.add_refusals(count);
            let what = format!("would move {summary}");
            shadow.instance.log_for(LogLevel::Info, produce.caller, &what);
        }
    }
    let Some(partitioner) = &rules.partitioner else { return Ok(Placement::AsSent) };
    let chosen =
        choose_partitions(partitioner, &rules.produce_state.position, produce, valid, trace)
            .await?;
    if routes.is_none() {
        refuse_faults(partitioner, produce, valid, misplaced(&chosen, valid.index))?;
    }
    // Route even a batch whose records all stay here. A direct write would have to wait until
    // the outbox is empty.
    Ok(routes.map_or(Placement::AsSent, |_| Placement::Routed(chosen)))
}

async fn choose_partitions(
    partitioner: &Attached,
    position: &AtomicU64,
    produce: &ProduceContext<'_>,
    valid: &ValidBatch<'_>,
    trace: Option<&ProduceTrace>,
) -> Result<Vec<i32>, ApiError> {
    let _span = step_span(trace, format_args!("plugin {}", partitioner.instance.plugin_name));
    let ((context, batch), partitions) =
        (valid.for_plugin(produce), valid.topic.topic.partition_count() as u32);
    let first = position.fetch_add(batch.count.into(), Ordering::Relaxed);
    let chosen = partitioner
        .call(produce.caller, batch.count, |plugin| {
            plugin.partition(context, batch, partitions, first)
        })
        .await?;
    Ok(match chosen {
        Some(chosen) => chosen.into_iter().map(|choice| choice.unwrap_or(valid.index)).collect(),
        None => vec![valid.index; valid.count()],
    })
}

/// Refuses the writes that routing would harm.
fn check_routable(
    partitioner: &Attached,
    produce: &ProduceContext<'_>,
    valid: &ValidBatch<'_>,
) -> Result<(), ApiError> {
    let (what, fault) = if valid.batch.header.is_transactional() {
        (
            "a transactional batch",
            "routes this topic's records, which a transaction cannot follow; attach one that \
             places by key with --mode check",
        )
    } else if partitioner.uses_position && valid.topic.config.cleanup_policy.compact {
        // The controller refuses to create this combination. It can still arise when a broker
        // restarts with another default for `cleanup.policy`.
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
        valid.count(),
        &format!("{what} for {}", valid.place()),
    );
    let plugin = &partitioner.instance.plugin_name;
    Err(ErrorCode::POLICY_VIOLATION.because(format!("partitioner {plugin} {fault}")))
}

/// The reason to refuse a record in the wrong partition. It is formatted only if it is shown.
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

/// Refuses the whole batch if it has faulty records, unless the plugin is in shadow mode.
fn refuse_faults(
    by: &Attached,
    produce: &ProduceContext<'_>,
    valid: &ValidBatch<'_>,
    faults: impl Iterator<Item = (u32, impl Display)> + Clone,
) -> Result<(), InvalidBatch> {
    let Some((count, summary)) = valid.summarize(faults.clone()) else { return Ok(()) };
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

impl ValidBatch<'_> {
    fn count(&self) -> usize {
        self.batch.header.record_count as usize
    }

    fn place(&self) -> String {
        format!("{}-{}", self.topic.topic.name, self.index)
    }

    /// Returns the number of faults, and a line that describes the first. `None` if there are none.
    fn summarize(
        &self,
        mut faults: impl Iterator<Item = (u32, impl Display)>,
    ) -> Option<(usize, String)> {
        let (first, reason) = faults.next()?;
        let (count, all, place) = (1 + faults.count(), self.count(), self.place());
        Some((count, format!("{count} of {all} records for {place}; record {first}: {reason}")))
    }

    fn for_plugin<'a>(&'a self, produce: &'a ProduceContext<'_>) -> (Context<'a>, Batch<'a>) {
        let (caller, header) = (produce.caller, &self.batch.header);
        let TopicConfig { timestamp_type, .. } = *self.topic.config;
        let context = Context {
            topic: &self.topic.topic.name,
            partition: self.index,
            principal: &caller.principal,
            client_id: &caller.client_id,
        };
        let append_time = (timestamp_type == TimestampType::LogAppendTime).then_some(produce.now);
        (context, Batch { append_time, ..Batch::produced(header, &self.records) })
    }
}
