//! What every call passes before its body is read: the login, and the start of its span.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, header};
use axum::middleware::Next;
use axum::response::Response;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::TraceContextExt;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tidegate_metadata::{AclOperation, Face};
use tidegate_node::{ANONYMOUS, Caller, Node};
use tidegate_protocol::{ApiError, ErrorCode};
use tracing::field::Empty;
use tracing::{Instrument, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::DEPLOY_PATH;
use crate::connection::Peer;
use crate::status::status;

pub(crate) async fn admit(State(node): State<Arc<Node>>, request: Request, next: Next) -> Response {
    let (mut head, body) = request.into_parts();
    let span = start_span(&node, head.uri.path().trim_start_matches('/'), &head.headers);
    let handle = async {
        let peer = head.extensions.get().ok_or(ErrorCode::UNKNOWN_SERVER_ERROR)?;
        let caller = identify(&node, peer, &head.headers).await?;
        if head.uri.path() == DEPLOY_PATH {
            // The node checks this too, but only after a stranger's 64 MiB have been read.
            node.authorize_cluster(&caller, AclOperation::Alter)?;
        }
        head.extensions.insert(caller);
        Ok(next.run(Request::from_parts(head, body)).await)
    };
    let outcome = handle.instrument(span.clone()).await;
    let response = outcome.unwrap_or_else(|error| status(error).into_http());
    // A success has its status in the trailers instead.
    let code = response.headers().get("grpc-status").map_or(0, |code| {
        span.record("otel.status_code", "error");
        tonic::Code::from_bytes(code.as_bytes()).into()
    });
    span.record("rpc.grpc.status_code", code);
    response
}

async fn identify(node: &Node, peer: &Peer, headers: &HeaderMap) -> Result<Caller, ApiError> {
    let refuse = |fault: &str| ErrorCode::SASL_AUTHENTICATION_FAILED.because(fault);
    let principal = match (headers.get(header::AUTHORIZATION), &peer.certified_principal) {
        (Some(header), _) => {
            let malformed =
                || refuse("the authorization header must be Basic base64(USER:PASSWORD)");
            let (user, password) = basic_credentials(header).ok_or_else(malformed)?;
            node.log_in(&user, &password).await?
        }
        (None, Some(principal)) => principal.clone(),
        (None, None) if node.cluster().config().admin_listener.authenticates() => {
            return Err(refuse("this port needs a login; give a user and a password"));
        }
        (None, None) => ANONYMOUS.into(),
    };
    let client_id = headers.get(header::USER_AGENT).and_then(|agent| agent.to_str().ok());
    let client_id = client_id.unwrap_or_default().into();
    Ok(Caller { principal, host: peer.host.clone(), client_id, face: Face::Grpc })
}

fn basic_credentials(header: &HeaderValue) -> Option<(String, String)> {
    let (scheme, encoded) = header.to_str().ok()?.split_once(' ')?;
    let decoded = BASE64_STANDARD.decode(encoded.trim()).ok();
    let text = String::from_utf8(decoded.filter(|_| scheme.eq_ignore_ascii_case("basic"))?).ok()?;
    text.split_once(':').map(|(user, password)| (user.into(), password.into()))
}

fn start_span(node: &Node, name: &str, headers: &HeaderMap) -> Span {
    let parent = TraceContextPropagator::new().extract(&Headers(headers));
    if !node.traces_call(parent.span().span_context()) {
        return Span::none();
    }
    let (service, method) = name.split_once('/').unwrap_or_default();
    let span = tracing::info_span!(
        target: "tidegate::trace",
        parent: None,
        "grpc",
        otel.name = name,
        otel.kind = "server",
        otel.status_code = Empty,
        rpc.system = "grpc",
        rpc.service = service,
        rpc.method = method,
        rpc.grpc.status_code = Empty,
    );
    // This fails only while tracing is off.
    let _ = span.set_parent(parent);
    span
}

struct Headers<'a>(&'a HeaderMap);

impl Extractor for Headers<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(|name| name.as_str()).collect()
    }
}
