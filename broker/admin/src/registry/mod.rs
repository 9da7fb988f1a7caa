//! Confluent's REST API for a schema registry.

mod call;
mod error;
mod routes;
mod schemas;
mod settings;
mod subjects;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, Version, header};
use axum::response::{IntoResponse, Response};
use tidegate_metadata::Origin;
use tidegate_node::Node;
use tidegate_protocol::{ApiError, ErrorCode};

use self::call::Call;
use self::error::{HttpError, Outcome};
use crate::entry::identify;
use crate::hosts::AllowedHosts;

const MAX_BODY_BYTES: usize = 4 << 20;
const BODY_LIMIT: Duration = Duration::from_secs(30);

pub(crate) fn router(node: Arc<Node>, hosts: Arc<AllowedHosts>) -> Router {
    Router::new().fallback(serve).with_state((node, hosts))
}

async fn serve(
    State((node, hosts)): State<(Arc<Node>, Arc<AllowedHosts>)>,
    request: Request,
) -> Response {
    let is_http1 = request.version() < Version::HTTP_2;
    let (status, body) = match answer(&node, &hosts, request).await {
        Ok(body) => (StatusCode::OK, body),
        Err(error) => (error.status(), error.body().to_string()),
    };
    let content_type = [(header::CONTENT_TYPE, "application/vnd.schemaregistry.v1+json")];
    let mut response = (status, content_type, body).into_response();
    let mut add =
        |name, value| response.headers_mut().insert(name, HeaderValue::from_static(value));
    add(header::X_CONTENT_TYPE_OPTIONS, "nosniff");
    if status == StatusCode::UNAUTHORIZED {
        add(header::WWW_AUTHENTICATE, "Basic realm=\"tidegate\"");
    }
    // Every producer and consumer calls the registry, and rarely. If they kept their connections,
    // they would soon hold all that the port allows.
    if is_http1 {
        add(header::CONNECTION, "close");
    }
    response
}

async fn answer(node: &Node, hosts: &AllowedHosts, request: Request) -> Outcome<String> {
    let (head, body) = request.into_parts();
    // A browser always names a host. An HTTP/1.0 health check need not.
    if head.uri.authority().is_some() || head.headers.contains_key(header::HOST) {
        hosts.check(&head).map_err(|refusal| HttpError::new(403, refusal))?;
    }
    // Otherwise any web page could have a visitor's browser change a registry that needs no login.
    if head.headers.contains_key(header::ORIGIN) {
        return Err(HttpError::new(403, "the registry takes no calls from web pages"));
    }
    let peer = head.extensions.get().ok_or(ApiError::from(ErrorCode::UNKNOWN_SERVER_ERROR))?;
    let caller = identify(node, peer, Origin::Rest, "SchemaRegistry", &head.headers).await?;
    let reading = tokio::time::timeout(BODY_LIMIT, axum::body::to_bytes(body, MAX_BODY_BYTES));
    let body = reading.await.map_err(|_| HttpError::new(408, "the body did not arrive in time"))?;
    let too_large = format!("the body is incomplete, or larger than {MAX_BODY_BYTES} bytes");
    let body = body.map_err(|_| HttpError::new(413, too_large))?;
    let call = Call::new(node.schema_registry.clone(), caller, head.uri.query(), body);
    routes::dispatch(&call, head.method.as_str(), head.uri.path()).await
}
