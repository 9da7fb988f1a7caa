//! Spans for produce and fetch, joined to applications' traces through `traceparent` headers.
//!
//! Sampling is decided here, before any span exists, so an unsampled batch costs almost nothing.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use opentelemetry::Context;
use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId, TraceState};
use parking_lot::RwLock;
use tidegate_metadata::PartitionId;
use tidegate_protocol::Offset;
use tidegate_protocol::records::Record;
use tracing::Span;
use tracing::field::Empty;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::{Caller, Node};

/// The most links on one span.
const MAX_LINKS: usize = 32;
/// How many of a partition's latest traced batches a fetch can be linked to.
const REMEMBERED_BATCHES: usize = 256;
const SHARDS: usize = 16;
const PARTITIONS_PER_SHARD: usize = 256;

/// `OTEL_TRACES_SAMPLER`, as it applies to batches.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    /// The share of batches that is traced when no record decides.
    pub ratio: f64,
    /// Whether records' sampled flags decide.
    pub parent_based: bool,
}

type Traced = VecDeque<(Range<Offset>, Vec<SpanContext>)>;

pub(crate) struct Tracer {
    sampling: Sampling,
    traced: [RwLock<HashMap<PartitionId, Traced>>; SHARDS],
}

/// The trace contexts in a batch's records.
#[derive(Default)]
pub(crate) struct Parents {
    sampled: Vec<SpanContext>,
    has_unsampled: bool,
}

impl Parents {
    pub fn visit(&mut self, record: &Record<'_>) {
        if self.sampled.len() > MAX_LINKS {
            return;
        }
        let header = record.headers().find(|header| header.key == b"traceparent");
        match header.and_then(|header| header.value).filter(|value| value.len() >= 55) {
            // The low bit of the last hexadecimal digit, read first so that most are not parsed.
            Some(value) if !b"13579bdf".contains(&value[54]) => self.has_unsampled = true,
            Some(value) => self
                .sampled
                .extend(parse_traceparent(value).filter(|new| !self.sampled.contains(new))),
            None => {}
        }
    }
}

fn parse_traceparent(value: &[u8]) -> Option<SpanContext> {
    let mut parts = str::from_utf8(value).ok()?.split('-');
    let (version, trace, span) = (parts.next()?, parts.next()?, parts.next()?);
    let is_well_formed =
        version.len() == 2 && version != "ff" && trace.len() == 32 && span.len() == 16;
    let context = SpanContext::new(
        TraceId::from_hex(trace).ok()?,
        SpanId::from_hex(span).ok()?,
        TraceFlags::SAMPLED,
        true,
        TraceState::NONE,
    );
    (is_well_formed && context.is_valid()).then_some(context)
}

/// A traced batch.
#[derive(Debug)]
pub(crate) struct ProduceTrace {
    pub span: Span,
    linked: Vec<SpanContext>,
}

impl Node {
    /// Whether to trace an admin call. `parent` is not valid if the call names none.
    pub fn traces_call(&self, parent: &SpanContext) -> bool {
        self.tracer.as_ref().is_some_and(|tracer| {
            let parent_decides = tracer.sampling.parent_based && parent.is_valid();
            if parent_decides { parent.is_sampled() } else { tracer.draws() }
        })
    }
}

impl Tracer {
    pub fn new(sampling: Sampling) -> Self {
        Self { sampling, traced: Default::default() }
    }

    pub fn produce(
        &self,
        caller: &Caller,
        topic: &str,
        partition: i32,
        records: i32,
        parents: Parents,
    ) -> Option<ProduceTrace> {
        let parents_decide =
            self.sampling.parent_based && (parents.has_unsampled || !parents.sampled.is_empty());
        if !(if parents_decide { !parents.sampled.is_empty() } else { self.draws() }) {
            return None;
        }
        let span = messaging_span("produce", "process", caller, topic, partition);
        span.record("messaging.batch.message_count", records);
        let mut linked = parents.sampled;
        if let Some(first) = (!linked.is_empty()).then(|| linked.remove(0)) {
            // This fails only if no exporter is listening.
            let _ = span.set_parent(Context::new().with_remote_span_context(first));
        }
        linked.iter().for_each(|other| span.add_link(other.clone()));
        Some(ProduceTrace { span, linked })
    }

    /// Keeps the trace beside the log, so that a fetch is linked to it without reading a record.
    pub fn remember(&self, trace: &ProduceTrace, partition: PartitionId, offsets: Range<Offset>) {
        trace.span.record("messaging.kafka.offset", offsets.start.0);
        let own = trace.span.context().span().span_context().clone();
        let mut shard = self.shard(partition).write();
        if shard.len() >= PARTITIONS_PER_SHARD && !shard.contains_key(&partition) {
            shard.extract_if(|_, _| true).next();
        }
        let batches = shard.entry(partition).or_default();
        if batches.len() == REMEMBERED_BATCHES {
            batches.pop_front();
        }
        batches
            .push_back((offsets, [own].into_iter().chain(trace.linked.iter().cloned()).collect()));
    }

    /// A span for the part of a fetch that delivers `offsets`, if any of them is traced.
    pub fn fetch(
        &self,
        caller: &Caller,
        topic: &str,
        partition: PartitionId,
        offsets: Range<Offset>,
    ) -> Option<Span> {
        let links: Vec<_> = (self.shard(partition).read().get(&partition).into_iter())
            .flat_map(|batches| {
                batches.iter().rev().take_while(|(traced, _)| traced.end > offsets.start)
            })
            .filter(|(traced, _)| traced.start < offsets.end)
            .flat_map(|(_, contexts)| contexts.iter().cloned())
            .take(MAX_LINKS)
            .collect();
        if links.is_empty() && !self.draws() {
            return None;
        }
        let span = messaging_span("fetch", "receive", caller, topic, partition.index);
        span.record("messaging.kafka.offset", offsets.start.0);
        links.into_iter().for_each(|link| span.add_link(link));
        Some(span)
    }

    fn draws(&self) -> bool {
        fastrand::f64() < self.sampling.ratio
    }

    fn shard(&self, partition: PartitionId) -> &RwLock<HashMap<PartitionId, Traced>> {
        &self.traced[(partition.topic.0 as usize).wrapping_add(partition.index as usize) % SHARDS]
    }
}

fn messaging_span(
    operation: &str,
    kind: &str,
    caller: &Caller,
    topic: &str,
    partition: i32,
) -> Span {
    tracing::info_span!(
        target: "tidegate::trace",
        parent: None,
        "messaging",
        otel.name = format!("{operation} {topic}"),
        otel.kind = "server",
        otel.status_code = Empty,
        messaging.system = "kafka",
        messaging.operation.name = operation,
        "messaging.operation.type" = kind,
        messaging.destination.name = topic,
        messaging.destination.partition.id = partition.to_string(),
        messaging.client.id = caller.actor().client_id,
        messaging.batch.message_count = Empty,
        messaging.kafka.offset = Empty,
        "error.type" = Empty,
    )
}

/// A span for one step of a traced batch. It lasts until it is dropped.
pub(crate) fn step(trace: Option<&ProduceTrace>, name: std::fmt::Arguments<'_>) -> Option<Span> {
    trace.map(|trace| tracing::info_span!(target: "tidegate::trace", parent: &trace.span, "step", otel.name = name.to_string()))
}

impl ProduceTrace {
    pub fn fail(&self, code: tidegate_protocol::ErrorCode) {
        self.span.record("otel.status_code", "error").record("error.type", code.to_string());
    }
}
