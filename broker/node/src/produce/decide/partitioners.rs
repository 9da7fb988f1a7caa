//! Runs the partitioners.

use std::fmt;
use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering};

use tidegate_metadata::Mode;
use tidegate_protocol::records::{InvalidBatch, Records};
use tidegate_protocol::{ApiError, ErrorCode};

use super::Input;
use crate::plugins::{Attached, TopicRules};
use crate::telemetry::step_span;

/// Returns the partition of each record to store, if they are to be routed. `stored` has those
/// records, unless they are all as sent.
pub(super) async fn place(
    input: Input<'_>,
    rules: &TopicRules,
    stored: Option<&[u8]>,
) -> Result<Option<Vec<i32>>, InvalidBatch> {
    let sent_to = input.valid.index;
    for shadow in &rules.shadow_partitioners {
        let chosen = choose(input, shadow, &shadow.shadow_position, stored).await?;
        if let Some((count, summary)) = input.summarize(misplaced(&chosen, sent_to)) {
            shadow.note_unmoved(input.produce.caller, count, &summary);
        }
    }
    let Some(partitioner) = &rules.partitioner else { return Ok(None) };
    let chosen = choose(input, partitioner, &rules.produce_state.position, stored).await?;
    // A replay has no producer that could send a misplaced record again, so the record is routed.
    let must_move = input.produce.replay.is_some() && misplaced(&chosen, sent_to).next().is_some();
    if partitioner.attachment.mode != Mode::Route && !must_move {
        return input.refuse(partitioner, misplaced(&chosen, sent_to)).map(|()| None);
    }
    // Route even a batch whose records all stay here. A direct write would have to wait until
    // the outbox is empty.
    Ok(Some(chosen.into_iter().map(|(_, partition)| partition).collect()))
}

/// Returns the index in the batch, and the partition, of each record to store. The partitioner sees
/// those records as they were sent, as their producer did when it chose a partition.
async fn choose(
    input: Input<'_>,
    partitioner: &Attached,
    position: &AtomicU64,
    stored: Option<&[u8]>,
) -> Result<Vec<(u32, i32)>, ApiError> {
    let _span = step_span(input.trace, format_args!("plugin {}", partitioner.instance.plugin_name));
    let ((context, mut batch), valid) = (input.for_plugin(), input.valid);
    let (mut indexes, subset): (Vec<u32>, Vec<u8>);
    indexes = (0..batch.count).collect();
    if let Some(stored) = stored {
        // A record that was diverted must not fail the partitioner too.
        let sent: Vec<_> = Records::new(batch.records).flatten().collect();
        indexes = Records::new(stored).flatten().map(|it| it.offset_delta as u32).collect();
        subset = indexes.iter().flat_map(|&index| sent[index as usize].raw).copied().collect();
        (batch.records, batch.count) = (&subset, indexes.len() as u32);
    }
    if batch.count == 0 {
        return Ok(Vec::new());
    }
    let partitions = valid.topic.topic.partition_count() as u32;
    let first = position.fetch_add(batch.count.into(), Ordering::Relaxed);
    let choosing = partitioner.call(input.produce.caller, batch.count, |it| {
        it.partition(context, batch, partitions, first)
    });
    let chosen = choosing.await?.unwrap_or_else(|| vec![None; indexes.len()]);
    Ok(indexes.into_iter().zip(chosen.into_iter().map(|it| it.unwrap_or(valid.index))).collect())
}

/// Refuses the writes that routing would harm.
pub(super) fn check_routable(input: Input<'_>, rules: &TopicRules) -> Result<(), ApiError> {
    let routing = rules.partitioner.as_ref().filter(|it| it.attachment.mode == Mode::Route);
    let (Some(partitioner), Input { produce, valid, .. }) = (routing, input) else { return Ok(()) };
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
        input.count(),
        &format!("{what} for {}", input.place()),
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

fn misplaced(
    chosen: &[(u32, i32)],
    sent_to: i32,
) -> impl Iterator<Item = (u32, Misplaced)> + Clone {
    let wrong = chosen.iter().filter(move |(_, right)| *right != sent_to);
    wrong.map(move |&(record, right)| (record, Misplaced { right, sent_to }))
}
