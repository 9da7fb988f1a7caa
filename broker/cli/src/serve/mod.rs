//! `tidegate serve`: wires a broker together, runs it, and stops it in order.

mod admin_port;
mod config;
mod exporter;
mod health;
mod kafka_file;
mod metrics_port;
mod otel_variables;
mod ports;
mod process;
mod recover_quorum;
mod telemetry;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
pub use config::Serve;
use futures_util::future::join_all;
pub use recover_quorum::RecoverQuorum;
use tidegate_cluster::{Cluster, ClusterSetup};
use tidegate_metadata::Configs;
use tidegate_metadata::config::StaticConfig;
use tidegate_node::{IdentityProvider, Node, RegistryClient, Surroundings};
use tidegate_plugin_host::Host;
use tidegate_protocol::NodeId;
use tidegate_rpc::Router;
use tidegate_server::{KafkaServer, TcpPeers, TlsAcceptor};
use tidegate_storage::{DataFolder, IoBackend, open_disk};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use self::health::Health;
use self::ports::{BoundPort, advertised, open_cluster_port};

/// How long a stopping broker waits for requests in progress to be answered.
const DRAIN_LIMIT: Duration = Duration::from_secs(3);

impl Serve {
    pub fn run(self) -> Result<()> {
        let (settings, file, warnings) = self.load()?;
        Self::run_with(settings, &warnings).map_err(|error| file.add_file_name(error))
    }

    fn run_with(settings: Configs, warnings: &[String]) -> Result<()> {
        let config = StaticConfig::new(settings).map_err(|fault| anyhow!(fault))?;
        process::keep_freed_memory();
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
        let telemetry = telemetry::start(&config.broker, &runtime)?;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        process::raise_open_file_limit();
        let outcome = runtime.block_on(run(Arc::new(config), &telemetry));
        telemetry.flush();
        runtime.shutdown_background();
        outcome
    }
}

async fn run(config: Arc<StaticConfig>, telemetry: &telemetry::Telemetry) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let outside_registry = RegistryClient::from_properties(&config.given.0);
    let surroundings = Surroundings {
        outside_registry: outside_registry
            .map_err(|fault| anyhow!(fault))?
            .map(|it| Arc::new(it) as _),
        identity_provider: IdentityProvider::new(&config).map_err(|fault| anyhow!(fault))?,
        sampling: telemetry.sampling,
    };
    let folder = open_folder(&config).await?;
    // Every port is bound first, so that a taken one fails the start before the broker joins.
    // The ports for clients listen only once the broker can answer.
    let mut kafka_ports = Vec::new();
    for listener in &config.kafka_listeners {
        let tls = listener.tls.clone().map(TlsAcceptor::new).transpose()?;
        kafka_ports.push((
            BoundPort::bind(&listener.bind, "--listen").await?,
            listener.clone(),
            tls,
        ));
    }
    let admin_port = admin_port::bind(&config).await?;
    let registry_port = admin_port::bind_registry(&config).await?;
    let metrics_address =
        config.broker.metrics_listen.parse().map_err(|fault| anyhow!("metrics.listen: {fault}"))?;
    let metrics_port = BoundPort::bind(&metrics_address, "--metrics-listen").await?.listen()?;
    let (peers, router) = (TcpPeers::new(&config), Router::new(NodeId(config.broker.node_id)));
    if let Some(listener) = &config.cluster_listener {
        peers.listen(open_cluster_port(&config, listener).await?, router.clone())?;
    }

    let listeners = kafka_ports.iter().map(|(port, listener, _)| {
        Ok((listener.name.clone(), advertised(listener, port.address)?))
    });
    let listeners: BTreeMap<_, _> = listeners.collect::<Result<_>>()?;
    let hosts = admin_port::allowed_hosts(&config, listeners.values())?;
    let console = admin_port.console_url(listeners.values().next().map_or("", |it| &it.host));
    let engine = Arc::new(Host::new(Some(folder.path().join("plugins").join("cache"))));
    let cluster = Cluster::start(ClusterSetup {
        config: config.clone(),
        folder,
        router,
        peers,
        listeners: listeners.clone(),
    })
    .await?;
    let node = Node::start(&cluster, engine, surroundings);
    tokio::spawn(telemetry.log_filter.clone().follow(node.logger_admin.follow()));
    let (server, stopping) = (KafkaServer::new(node.clone()), CancellationToken::new());
    let (admin, metrics) = (admin_port.address(), metrics_port.local_addr()?);
    let health = Health::serve(
        metrics_port,
        cluster.controller.clone(),
        cluster.replicas.clone(),
        node.metrics_exporter.clone(),
    );

    let mut admin_calls = Vec::new();
    let serving = async {
        cluster.serving().await;
        node.bootstrap_users.create().await?;
        for port in [admin_port].into_iter().chain(registry_port) {
            admin_calls.push(port.serve(node.clone(), hosts.clone(), stopping.clone())?);
        }
        for (port, listener, tls) in kafka_ports {
            server.listen(port.listen()?, listener, tls);
        }
        health.set_serving(true);
        let kafka = listeners.values().map(ToString::to_string).collect::<Vec<_>>().join(",");
        tracing::info!(node = %cluster.replicas.id(), %kafka, %admin, %metrics, %console, "ready");
        std::future::pending().await
    };
    let outcome = tokio::select! {
        failure = serving => failure,
        reason = cluster.failed() => Err(anyhow!(reason)),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };

    tracing::info!("stopping");
    health.set_serving(false);
    if outcome.is_ok() {
        cluster.controlled_shutdown().await;
    }
    stopping.cancel();
    let admin_calls = tokio::time::timeout(DRAIN_LIMIT, join_all(admin_calls));
    let _ = tokio::join!(server.drain(DRAIN_LIMIT), admin_calls);
    let stopped = cluster.stop().await.context("cannot make every log durable");
    tracing::info!("stopped");
    outcome.and(stopped)
}

async fn open_folder(config: &StaticConfig) -> Result<DataFolder> {
    let wanted = match config.broker.io_backend.as_str() {
        "auto" => IoBackend::Auto,
        "uring" => IoBackend::Uring,
        "threads" => IoBackend::Threads,
        other => bail!("io.backend cannot be {other:?}: it must be one of auto, uring, threads"),
    };
    let selected = open_disk(wanted)?;
    let backend = if selected.backend == IoBackend::Uring { "io_uring" } else { "threads" };
    tracing::info!("disk I/O uses {backend}: {}", selected.reason);
    Ok(DataFolder::open(selected.disk, Path::new(&config.broker.data_dir)).await?)
}
