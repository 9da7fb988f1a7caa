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

use crate::caller::Caller;

/// The most links on one span.
const MAX_LINKS: usize = 32;
/// How many of a partition's latest traced batches a fetch can be linked to.
const REMEMBERED_BATCHES: usize = 256;
/// The length that the W3C asks every vendor to pass on. A longer `tracestate` is dropped.
const MAX_TRACESTATE_BYTES: usize = 512;
const SHARDS: usize = 16;
const PARTITIONS_PER_SHARD: usize = 256;

/// `OTEL_TRACES_SAMPLER`, as it applies to batches.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    /// The share of batches to trace, among those whose records carry no sampling decision.
    pub ratio: f64,
    /// Whether the sampled flag in a record's `traceparent` decides.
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
    /// The unsampled context with the lowest trace id, which ratio sampling would choose first.
    unsampled: Option<SpanContext>,
}

impl Parents {
    pub fn visit(&mut self, record: &Record<'_>) {
        if self.sampled.len() > MAX_LINKS {
            return;
        }
        let header = |key: &[u8]| record.headers().find(|header| header.key == key)?.value;
        let Some(value) = header(b"traceparent").filter(|value| value.len() >= 55) else { return };
        let parse = || parse_traceparent(value, header(b"tracestate"));
        // Read the flag and the low half of the trace id in place, so that most headers are never
        // parsed.
        if b"13579bdf".contains(&value[54]) {
            self.sampled.extend(parse().filter(|new| !self.sampled.contains(new)));
        } else if let Ok(Ok(low)) =
            str::from_utf8(&value[19..35]).map(|it| u64::from_str_radix(it, 16))
            && self.unsampled.as_ref().is_none_or(|best| low < low_half(best))
        {
            self.unsampled = parse().or(self.unsampled.take());
        }
    }
}

fn low_half(context: &SpanContext) -> u64 {
    u128::from_be_bytes(context.trace_id().to_bytes()) as u64
}

fn parse_traceparent(value: &[u8], state: Option<&[u8]>) -> Option<SpanContext> {
    let mut parts = str::from_utf8(value).ok()?.split('-');
    let (version, trace, span) = (parts.next()?, parts.next()?, parts.next()?);
    let is_well_formed =
        version.len() == 2 && version != "ff" && trace.len() == 32 && span.len() == 16;
    let state = state.filter(|state| state.len() <= MAX_TRACESTATE_BYTES);
    let state = state.and_then(|state| str::from_utf8(state).ok()?.parse().ok());
    let context = SpanContext::new(
        TraceId::from_hex(trace).ok()?,
        SpanId::from_hex(span).ok()?,
        TraceFlags::SAMPLED,
        true,
        state.unwrap_or(TraceState::NONE),
    );
    (is_well_formed && context.is_valid()).then_some(context)
}

/// A traced batch.
#[derive(Debug)]
pub(crate) struct ProduceTrace {
    pub span: Span,
    linked: Vec<SpanContext>,
}

impl Tracer {
    pub fn new(sampling: Sampling) -> Self {
        Self { sampling, traced: Default::default() }
    }

    pub(super) fn samples_call(&self, parent: &SpanContext) -> bool {
        match parent.is_valid() {
            true if self.sampling.parent_based => parent.is_sampled(),
            true => self.is_within_ratio(parent),
            false => self.samples_new_trace(),
        }
    }

    /// Starts the span of a produced batch, if the batch is sampled.
    pub fn produce(
        &self,
        caller: &Caller,
        topic: &str,
        partition: i32,
        records: i32,
        parents: Parents,
    ) -> Option<ProduceTrace> {
        let Parents { sampled: mut linked, unsampled } = parents;
        let has_parents = unsampled.is_some() || !linked.is_empty();
        if !self.sampling.parent_based {
            linked.extend(unsampled);
            linked.retain(|parent| self.is_within_ratio(parent));
        }
        if linked.is_empty() && (has_parents || !self.samples_new_trace()) {
            return None;
        }
        let span = messaging_span("produce", caller, topic, partition);
        span.record("messaging.batch.message_count", records);
        if let Some(first) = (!linked.is_empty()).then(|| linked.remove(0)) {
            // This fails only if no exporter is listening.
            let _ = span.set_parent(Context::new().with_remote_span_context(first));
        }
        linked.iter().for_each(|other| span.add_link(other.clone()));
        Some(ProduceTrace { span, linked })
    }

    /// Remembers the trace of a stored batch, so that a fetch can link to it without reading
    /// records.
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
        if links.is_empty() && !self.samples_new_trace() {
            return None;
        }
        let span = messaging_span("fetch", caller, topic, partition.index);
        span.record("messaging.kafka.offset", offsets.start.0);
        links.into_iter().for_each(|link| span.add_link(link));
        Some(span)
    }

    /// The rule of OpenTelemetry's `traceidratio` in Go, Python and Rust, so that the broker takes
    /// the same traces as an application with the same ratio.
    fn is_within_ratio(&self, context: &SpanContext) -> bool {
        low_half(context) >> 1 < (self.sampling.ratio * (1_u64 << 63) as f64) as u64
    }

    /// Decides at random whether a span that has no parent is traced.
    fn samples_new_trace(&self) -> bool {
        fastrand::f64() < self.sampling.ratio
    }

    fn shard(&self, partition: PartitionId) -> &RwLock<HashMap<PartitionId, Traced>> {
        &self.traced[(partition.topic.0 as usize).wrapping_add(partition.index as usize) % SHARDS]
    }
}

fn messaging_span(operation: &str, caller: &Caller, topic: &str, partition: i32) -> Span {
    tracing::info_span!(
        target: "tidegate::trace",
        parent: None,
        "messaging",
        otel.name = format!("{operation} {topic}"),
        otel.kind = "server",
        otel.status_code = Empty,
        messaging.system = "kafka",
        messaging.operation.name = operation,
        messaging.destination.name = topic,
        messaging.destination.partition.id = partition.to_string(),
        messaging.client.id = caller.actor().client_id,
        messaging.batch.message_count = Empty,
        messaging.kafka.offset = Empty,
        "error.type" = Empty,
    )
}

/// A span for one step of a traced batch. It lasts until it is dropped.
pub(crate) fn step_span(
    trace: Option<&ProduceTrace>,
    name: std::fmt::Arguments<'_>,
) -> Option<Span> {
    trace.map(|trace| tracing::info_span!(target: "tidegate::trace", parent: &trace.span, "step", otel.name = name.to_string()))
}

impl ProduceTrace {
    pub fn fail(&self, code: tidegate_protocol::ErrorCode) {
        self.span.record("otel.status_code", "error").record("error.type", code.to_string());
    }
}
