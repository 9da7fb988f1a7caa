//! Runs around every call. It starts the span, applies the deadline, and logs the caller in before
//! the request's body is read.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Version, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tidegate_metadata::Origin;
use tidegate_node::{Caller, Node};
use tidegate_protocol::{ApiError, ErrorCode};
use tonic::{Code, Status};
use tracing::Instrument;

use crate::connection::Peer;
use crate::status::status;
use crate::{deadline, span};

/// The one call that may be larger than tonic's 4 MiB.
pub(crate) const DEPLOY_PATH: &str = "/tidegate.admin.v1.PluginService/DeployPlugin";
const MAX_METHOD_BYTES: usize = 64;

pub(crate) async fn intercept(
    State(node): State<Arc<Node>>,
    request: Request,
    next: Next,
) -> Response {
    // Any web page can have a browser send HTTP/1.1 to a port that needs no login.
    if request.version() != Version::HTTP_2 || request.headers().contains_key(header::ORIGIN) {
        let refusal = "gRPC needs HTTP/2, and takes no calls from web pages";
        return (StatusCode::BAD_REQUEST, [(header::CONNECTION, "close")], refusal).into_response();
    }
    let span = span::start(
        &node.telemetry,
        request.uri().path().trim_start_matches('/'),
        request.headers(),
    );
    let deadline = request.extensions().get().copied();
    let call = async {
        let outcome = run_as_caller(&node, request, next).await;
        outcome.unwrap_or_else(|error| status(error).into_http())
    };
    let mut response = deadline::run_within(deadline, call).instrument(span.clone()).await;
    // A success has its status in the trailers instead.
    let mut failure = Status::from_header_map(response.headers());
    if let Some(too_large) = failure.take_if(|failure| is_too_large(failure)) {
        let corrected = failure.insert(Status::resource_exhausted(too_large.message()));
        response = corrected.clone().into_http();
    }
    span::finish(&span, failure.map_or(Code::Ok, |failure| failure.code()));
    response
}

/// tonic answers a message over the limit with `OUT_OF_RANGE`, and gRPC with `RESOURCE_EXHAUSTED`.
fn is_too_large(failure: &Status) -> bool {
    failure.code() == Code::OutOfRange && failure.message().contains("message length too large")
}

async fn run_as_caller(node: &Node, request: Request, next: Next) -> Result<Response, ApiError> {
    let (mut head, body) = request.into_parts();
    let peer = head.extensions.get().ok_or(ErrorCode::UNKNOWN_SERVER_ERROR)?;
    let caller = identify(node, peer, Origin::Grpc, head.uri.path(), &head.headers).await?;
    if head.uri.path() == DEPLOY_PATH {
        // Refuse an unauthorized caller now, before up to 64 MiB of its upload are read.
        node.plugin_admin.authorize_deploy(&caller)?;
    }
    head.extensions.insert(caller);
    Ok(next.run(Request::from_parts(head, body)).await)
}

pub(crate) async fn identify(
    node: &Node,
    peer: &Peer,
    origin: Origin,
    path: &str,
    headers: &HeaderMap,
) -> Result<Caller, ApiError> {
    let client_id = headers.get(header::USER_AGENT).and_then(|agent| agent.to_str().ok());
    let method = path.rsplit('/').next().unwrap_or_default();
    let method = method.chars().filter(char::is_ascii_alphanumeric).take(MAX_METHOD_BYTES);
    let mut caller = Caller {
        client_id: client_id.unwrap_or_default().into(),
        call: method.collect(),
        ..Caller::anonymous(peer.host.clone(), origin)
    };
    let authorization = headers.get(header::AUTHORIZATION);
    if let Some(token) = authorization.and_then(|header| in_scheme(header, "bearer")) {
        caller.log_in(node.authenticator.log_in_with_token(&caller, token).await?);
        return Ok(caller);
    }
    let credentials = authorization.map(basic_credentials);
    let fault = match (credentials, &peer.certified_principal) {
        (Some(Some((user, password))), _) => {
            caller.log_in(node.authenticator.log_in(&caller, &user, &password).await?);
            return Ok(caller);
        }
        (Some(None), _) => {
            "the authorization header must be Basic base64(USER:PASSWORD), or Bearer TOKEN"
        }
        (None, Some(principal)) => return Ok(Caller { principal: principal.clone(), ..caller }),
        (None, None) if node.config.admin_listener.authenticates() => {
            "this port needs a login; give a user and a password"
        }
        (None, None) => return Ok(caller),
    };
    node.authenticator.refuse_login(&caller, "", fault).await;
    Err(ErrorCode::SASL_AUTHENTICATION_FAILED.because(fault))
}

fn in_scheme<'a>(header: &'a HeaderValue, wanted: &str) -> Option<&'a str> {
    let (scheme, rest) = header.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case(wanted).then_some(rest.trim())
}

fn basic_credentials(header: &HeaderValue) -> Option<(String, String)> {
    let text = String::from_utf8(BASE64_STANDARD.decode(in_scheme(header, "basic")?).ok()?).ok()?;
    text.split_once(':').map(|(user, password)| (user.into(), password.into()))
}
