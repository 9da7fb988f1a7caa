//! The web console: the files of `broker/admin/console`, and the admin API as JSON for them.
//!
//! No page is rendered here. Every address gives the same empty shell, and its modules call the
//! services that gRPC clients call, as the person who is logged in.

mod bridge;
mod failure;
mod files;
mod guard;
mod login;
mod sessions;
mod windows;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use tidegate_node::{CodeFlow, Node};

use self::bridge::Bridge;
use self::failure::Failure;
use self::login::Logins;
use crate::entry::DEPLOY_PATH;
use crate::hosts::AllowedHosts;

const MAX_LOGIN_BYTES: usize = 16 << 10;
const MAX_CALL_BYTES: usize = 4 << 20;
/// The largest module, in base64.
const MAX_DEPLOY_BYTES: usize = tidegate_proto::MAX_MESSAGE_BYTES / 3 * 4;
/// Below the time for which an HTTP/1 connection may live.
const CALL_LIMIT: Duration = Duration::from_secs(55);

struct Console {
    node: Arc<Node>,
    logins: Logins,
    bridge: Bridge,
}

/// `services` has the gRPC services, which expect a `Caller` with each request.
pub(crate) fn router(
    node: Arc<Node>,
    hosts: Arc<AllowedHosts>,
    provider: Option<Arc<CodeFlow>>,
    services: Router,
) -> Result<Router, prost_reflect::DescriptorError> {
    let console =
        Console { logins: Logins::new(&node, provider), bridge: Bridge::new(services)?, node };
    let to_console = || get(async || Redirect::temporary("/console/"));
    Ok(Router::new()
        .route("/", to_console())
        .route("/console", to_console())
        .route("/console/", get(files::shell))
        .route("/console/{*page}", get(files::shell))
        .route("/console/files/{*name}", get(files::file))
        .route("/console/api/{*call}", post(serve_call))
        .route_layer(axum::middleware::from_fn_with_state(hosts, guard::intercept))
        .with_state(Arc::new(console)))
}

async fn serve_call(State(console): State<Arc<Console>>, request: Request) -> Response {
    let late = format!("the call did not end within {} s", CALL_LIMIT.as_secs());
    let outcome = tokio::time::timeout(CALL_LIMIT, console.answer(request)).await;
    let outcome = outcome.unwrap_or_else(|_| Err(Failure::new(StatusCode::GATEWAY_TIMEOUT, late)));
    ([(header::CONTENT_TYPE, "application/json")], outcome).into_response()
}

impl Console {
    async fn answer(&self, request: Request) -> Result<Response, Failure> {
        let (head, body) = request.into_parts();
        let name = head.uri.path().trim_start_matches("/console/api/");
        if let Some(step) = name.strip_prefix("session/") {
            return self.logins.answer(step, &head, &read(body, MAX_LOGIN_BYTES).await?).await;
        }
        let mut caller = self.logins.caller(&head).await?;
        let method = self.bridge.method(name)?;
        caller.call = method.name().to_owned().into();
        let is_deploy = Bridge::path_of(&method) == DEPLOY_PATH;
        if is_deploy {
            self.node.plugin_admin.authorize_deploy(&caller)?;
        }
        let body = read(body, if is_deploy { MAX_DEPLOY_BYTES } else { MAX_CALL_BYTES }).await?;
        let reply = self.bridge.call(caller, &method, &body).await?;
        Ok(match head.uri.query() {
            Some(query) => windows::cut(&reply, query)?.into_response(),
            None => reply.into_response(),
        })
    }
}

async fn read(body: Body, max_bytes: usize) -> Result<Bytes, Failure> {
    axum::body::to_bytes(body, max_bytes).await.map_err(|_| {
        let fault = format!("the request is incomplete, or larger than {max_bytes} bytes");
        Failure::new(StatusCode::PAYLOAD_TOO_LARGE, fault)
    })
}
