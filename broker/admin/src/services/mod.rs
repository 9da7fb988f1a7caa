//! One file for each service. A handler is a method of [`Call`].

use std::sync::Arc;

use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use tidegate_metadata::Intent;
use tidegate_node::{Caller, Node};
use tidegate_protocol::{ApiError, ErrorCode};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use crate::status::status;

/// Implements a generated trait by the methods of [`Call`] that have the same names.
macro_rules! service {
    (
        $module:ident::$service:ident { $($method:ident($request:ident) -> $response:ident,)* }
        $(streams $stream:ident: $streaming:ident($stream_request:ident) -> $item:ident)?
    ) => {
        #[tonic::async_trait]
        impl proto::$module::$service for super::Services {
            $(async fn $method(
                &self,
                request: tonic::Request<proto::$request>,
            ) -> Result<tonic::Response<proto::$response>, tonic::Status> {
                let (call, request) = self.begin(request)?;
                call.$method(request).await.map(tonic::Response::new).map_err(crate::status::status)
            })*

            $(
                type $stream = futures_util::stream::BoxStream<'static, Result<proto::$item, tonic::Status>>;

                async fn $streaming(
                    &self,
                    request: tonic::Request<proto::$stream_request>,
                ) -> Result<tonic::Response<Self::$stream>, tonic::Status> {
                    let (call, request) = self.begin(request)?;
                    self.stream(call.caller.clone(), call.$streaming(request).await)
                }
            )?
        }
    };
}

mod access;
mod attachment;
mod balance;
mod cluster;
mod config;
mod dead_letter;
mod event;
mod group;
mod mirror;
mod monitor;
mod plugin;
mod record;
mod remote;
mod schema;
mod secret;
mod topic;
mod trial;
mod view;

type Outcome<T> = Result<T, ApiError>;

#[derive(Clone)]
pub(crate) struct Services {
    pub node: Arc<Node>,
    pub shutdown: CancellationToken,
}

/// One call, and who is making it.
struct Call {
    node: Arc<Node>,
    caller: Caller,
}

impl Services {
    fn begin<T>(&self, request: Request<T>) -> Result<(Call, T), Status> {
        let (_, mut extensions, message) = request.into_parts();
        let caller =
            extensions.remove().ok_or_else(|| Status::internal("the call has no caller"))?;
        Ok((Call { node: self.node.clone(), caller }, message))
    }

    /// Ends a stream with an error when the broker stops, so that the client resumes it elsewhere.
    /// It also does so when the caller's password or token is no longer valid.
    fn stream<T: Send + 'static>(
        &self,
        caller: Caller,
        items: Outcome<impl Stream<Item = Outcome<T>> + Send + 'static>,
    ) -> Result<Response<BoxStream<'static, Result<T, Status>>>, Status> {
        let state = (items.map_err(status)?.boxed(), self.clone(), caller);
        let guarded = stream::try_unfold(state, async |(mut items, services, caller)| {
            let item = tokio::select! {
                biased;
                () = services.shutdown.cancelled() => {
                    return Err(ErrorCode::BROKER_NOT_AVAILABLE.because("the broker is stopping"));
                }
                error = caller.until_ended() => return Err(error),
                item = items.next() => item.transpose()?,
            };
            services.node.authenticator.check_session(&caller)?;
            Ok(item.map(|item| (item, (items, services, caller))))
        });
        Ok(Response::new(guarded.map(|item| item.map_err(status)).boxed()))
    }
}

fn intent(validate_only: bool) -> Intent {
    if validate_only { Intent::ValidateOnly } else { Intent::Apply }
}

/// A number that Kafka's type cannot hold stays too large, rather than turning negative.
fn count(number: u32) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}

/// The size and the token of the page that a request asks for.
macro_rules! asked_page {
    ($request:expr) => {
        ($request.page_size, $request.page_token.as_str())
    };
}

use asked_page;
