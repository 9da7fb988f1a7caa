//! A call's span, as OpenTelemetry's conventions for gRPC servers describe it.

use axum::http::HeaderMap;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TraceContextExt;
use opentelemetry_http::HeaderExtractor;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tidegate_node::Telemetry;
use tonic::Code;
use tracing::Span;
use tracing::field::Empty;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// Indexed by gRPC status code.
const CODE_NAMES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// The other codes are the client's mistakes, which must not raise the server's error rate.
const SERVER_ERRORS: [Code; 6] = [
    Code::Unknown,
    Code::DeadlineExceeded,
    Code::Unimplemented,
    Code::Internal,
    Code::Unavailable,
    Code::DataLoss,
];

/// `method` is `PACKAGE.SERVICE/METHOD`.
pub(crate) fn start(telemetry: &Telemetry, method: &str, headers: &HeaderMap) -> Span {
    let parent = TraceContextPropagator::new().extract(&HeaderExtractor(headers));
    if !telemetry.traces_call(parent.span().span_context()) {
        return Span::none();
    }
    let span = tracing::info_span!(
        target: "tidegate::trace",
        parent: None,
        "grpc",
        otel.name = method,
        otel.kind = "server",
        otel.status_code = Empty,
        rpc.system.name = "grpc",
        rpc.method = method,
        rpc.response.status_code = Empty,
        "error.type" = Empty,
    );
    // This fails only while tracing is off.
    let _ = span.set_parent(parent);
    span
}

pub(crate) fn finish(span: &Span, code: Code) {
    let name = CODE_NAMES[code as usize];
    span.record("rpc.response.status_code", name);
    if SERVER_ERRORS.contains(&code) {
        span.record("otel.status_code", "error").record("error.type", name);
    }
}
