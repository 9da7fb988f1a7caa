//! Stage 8: the one write to the partition.

use std::sync::Arc;

use tidegate_cluster::{
    Appended, Commit, LinkedEntry, OutboxEntry, Partition, TransactionGuard, Write,
};
use tidegate_protocol::records::InvalidBatch;

use super::encode::Encoded;
use super::resolve::ProduceContext;
use crate::telemetry::{ProduceTrace, Telemetry, step_span};

/// A batch that is in a log.
pub(super) struct Written {
    pub appended: Appended,
    pub traced: Option<Box<Traced>>,
    pub ran_rules: bool,
}

pub(super) struct Traced {
    pub trace: ProduceTrace,
    /// The span of the local sync, and the wait that ends the span.
    pub sync: Option<(tracing::Span, Commit)>,
}

impl Written {
    pub fn untraced(appended: Appended) -> Self {
        Self { appended, traced: None, ran_rules: false }
    }
}

/// Appends the batch, and waits if the partition asks its writers to slow down.
pub(super) async fn append(
    telemetry: &Telemetry,
    produce: &ProduceContext<'_>,
    partition: &Arc<Partition>,
    encoded: &Encoded<'_>,
    guard: Option<TransactionGuard>,
    trace: &mut Option<ProduceTrace>,
) -> Result<Written, InvalidBatch> {
    let Encoded { log, header, payload, dead_letters } = encoded;
    let entry = dead_letters.as_ref().map(|dead_letters| {
        move |base_offset| {
            let mut entry = OutboxEntry::with_capacity(dead_letters.entry_bytes());
            dead_letters.add_to(&mut entry, base_offset);
            entry.into_bytes()
        }
    });
    let write = Write {
        header,
        payload,
        log: *log,
        linked_entry: entry.as_ref().map(|entry| entry as LinkedEntry<'_>),
        acks: produce.acks,
        guard,
        now: produce.now,
    };
    let span = step_span(trace.as_ref(), format_args!("append"));
    let mut appended = partition.append(write, produce.deadline).await?;
    // The batch is already stored, so a failure of this wait must not refuse it.
    let _ =
        std::mem::replace(&mut appended.backpressure, Commit::DONE).wait(produce.deadline).await;
    telemetry.metrics().produced_records.add(header.record_count as usize);
    drop(span);
    let traced = trace.take().zip(telemetry.tracer()).map(|(trace, tracer)| {
        if appended.base_offset.is_set() {
            tracer.remember(&trace, partition.id(), appended.base_offset..appended.end_offset);
        }
        let awaited = Some(&trace).filter(|_| !appended.commit.is_done());
        let sync = step_span(awaited, format_args!("sync"))
            .map(|span| (span, partition.when_synced(*log, appended.end_offset)));
        Box::new(Traced { trace, sync })
    });
    Ok(Written { appended, traced, ran_rules: false })
}
