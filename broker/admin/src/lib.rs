//! The gRPC admin services, the web console and the schema registry's REST API. They only
//! translate: the services of a [`Node`] authorize and do the work.

mod connection;
mod console;
mod deadline;
mod entry;
mod enums;
mod hosts;
mod page;
mod registry;
mod services;
mod span;
mod status;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

pub use connection::Connection;
use futures_util::{Stream, StreamExt};
pub use hosts::AllowedHosts;
use tidegate_node::{CodeFlow, Node};
use tidegate_proto::access_service_server::AccessServiceServer;
use tidegate_proto::balance_service_server::BalanceServiceServer;
use tidegate_proto::cluster_service_server::ClusterServiceServer;
use tidegate_proto::config_service_server::ConfigServiceServer;
use tidegate_proto::dead_letter_service_server::DeadLetterServiceServer;
use tidegate_proto::event_service_server::EventServiceServer;
use tidegate_proto::group_service_server::GroupServiceServer;
use tidegate_proto::mirror_service_server::MirrorServiceServer;
use tidegate_proto::monitor_service_server::MonitorServiceServer;
use tidegate_proto::plugin_service_server::PluginServiceServer;
use tidegate_proto::record_service_server::RecordServiceServer;
use tidegate_proto::remote_storage_service_server::RemoteStorageServiceServer;
use tidegate_proto::schema_service_server::SchemaServiceServer;
use tidegate_proto::topic_service_server::TopicServiceServer;
use tidegate_proto::view_service_server::ViewServiceServer;
use tidegate_proto::{DESCRIPTORS, MAX_MESSAGE_BYTES};
use tokio_util::sync::CancellationToken;
use tonic::server::NamedService;
use tonic::service::Routes;
use tonic_health::ServingStatus;

use crate::entry::DEPLOY_PATH;
use crate::services::Services;

const MAX_CALLS_PER_CONNECTION: u32 = 64;
const PING_INTERVAL: Duration = Duration::from_secs(60);

/// Serves `connections` until `shutdown`, and then lets the calls that are running finish.
/// `provider` lets people log in to the console through OpenID Connect.
pub async fn serve(
    node: Arc<Node>,
    hosts: Arc<AllowedHosts>,
    provider: Option<Arc<CodeFlow>>,
    connections: impl Stream<Item = Connection>,
    shutdown: CancellationToken,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let services = Services { node: node.clone(), shutdown: shutdown.clone() };
    let (health, health_service) = tonic_health::server::health_reporter();
    let mut routes = Routes::default();
    macro_rules! add {
        ($($server:ident),*) => {$(
            routes = routes.add_service($server::new(services.clone()));
            health.set_service_status($server::<Services>::NAME, ServingStatus::Serving).await;
        )*};
    }
    add!(
        AccessServiceServer,
        BalanceServiceServer,
        ClusterServiceServer,
        ConfigServiceServer,
        DeadLetterServiceServer,
        EventServiceServer,
        GroupServiceServer,
        MirrorServiceServer,
        MonitorServiceServer,
        PluginServiceServer,
        RecordServiceServer,
        RemoteStorageServiceServer,
        SchemaServiceServer,
        TopicServiceServer,
        ViewServiceServer
    );
    let deploy = PluginServiceServer::new(services).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let calls = routes.into_axum_router().route_service(DEPLOY_PATH, deploy);
    let console = console::router(node.clone(), hosts.clone(), provider, calls.clone())?;
    let guarded = calls
        .route_layer(axum::middleware::from_fn_with_state(node.clone(), entry::intercept))
        .nest_service("/registry", registry::router(node, hosts))
        .merge(console);

    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(
                tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
            )
            .include_reflection_service(false)
    };
    let routes = Routes::from(guarded)
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    let stopping = async {
        shutdown.cancelled().await;
        health.set_service_status("", ServingStatus::NotServing).await;
    };
    serve_routes(routes, connections, stopping).await
}

/// Like [`serve`], for a port that has only the schema registry, at its root.
pub async fn serve_registry(
    node: Arc<Node>,
    hosts: Arc<AllowedHosts>,
    connections: impl Stream<Item = Connection>,
    shutdown: CancellationToken,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    serve_routes(registry::router(node, hosts).into(), connections, shutdown.cancelled()).await
}

async fn serve_routes(
    routes: Routes,
    connections: impl Stream<Item = Connection>,
    stopping: impl Future<Output = ()>,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    tonic::transport::Server::builder()
        .accept_http1(true)
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .layer(tower::util::MapRequestLayer::new(deadline::note))
        .add_routes(routes)
        .serve_with_incoming_shutdown(connections.map(Ok::<_, Infallible>), stopping)
        .await?;
    Ok(())
}
