//! The counters and the tracer that requests write to. `metrics` renders the counters.

mod counters;
mod trace;

use std::sync::Arc;

use opentelemetry::trace::SpanContext;

pub use self::counters::{ApiMetrics, Metrics};
pub use self::trace::Sampling;
pub(crate) use self::trace::{Parents, ProduceTrace, Tracer, step_span};

pub struct Telemetry {
    metrics: Metrics,
    /// `None` while tracing is off.
    tracer: Option<Tracer>,
}

impl Telemetry {
    pub(crate) fn new(sampling: Option<Sampling>) -> Arc<Self> {
        Arc::new(Self { metrics: Metrics::default(), tracer: sampling.map(Tracer::new) })
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    pub(crate) fn tracer(&self) -> Option<&Tracer> {
        self.tracer.as_ref()
    }

    /// Whether to trace an admin call. If the call names no parent span, `parent` is not valid.
    pub fn traces_call(&self, parent: &SpanContext) -> bool {
        self.tracer().is_some_and(|tracer| tracer.samples_call(parent))
    }
}
