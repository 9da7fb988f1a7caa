//! The admin port, and the schema registry's own port, which has the same TLS and logins.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use tidegate_admin::{AllowedHosts, Connection};
use tidegate_metadata::Endpoint;
use tidegate_metadata::config::StaticConfig;
use tidegate_node::{Authenticator, CodeFlow, Node};
use tidegate_server::TlsAcceptor;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinHandle;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;

use super::ports::{self, BoundPort};

/// Further connections wait in the backlog.
const MAX_CONNECTIONS: usize = 256;

pub struct AdminPort {
    port: BoundPort,
    tls: Option<Arc<TlsAcceptor>>,
    offer: Offer,
    provider: Option<Arc<CodeFlow>>,
}

#[derive(Clone, Copy, Debug)]
enum Offer {
    Everything,
    Registry,
}

pub async fn bind(config: &Arc<StaticConfig>) -> Result<AdminPort> {
    let provider = CodeFlow::new(config).map_err(|fault| anyhow!(fault))?.map(Arc::new);
    let port = bind_at(config, &config.admin_listener.bind, Offer::Everything).await?;
    Ok(AdminPort { provider, ..port })
}

/// `None` unless `registry.listen` is set.
pub async fn bind_registry(config: &StaticConfig) -> Result<Option<AdminPort>> {
    if config.broker.registry_listen.is_empty() {
        return Ok(None);
    }
    let endpoint = config
        .broker
        .registry_listen
        .parse()
        .map_err(|fault| anyhow!("registry.listen: {fault}"))?;
    bind_at(config, &endpoint, Offer::Registry).await.map(Some)
}

/// The names that the console and the registry answer to. `kafka` has the advertised listeners.
pub fn allowed_hosts<'a>(
    config: &'a StaticConfig,
    kafka: impl Iterator<Item = &'a Endpoint>,
) -> Result<Arc<AllowedHosts>> {
    let registry = config.broker.registry_listen.parse::<Endpoint>().ok();
    let others = config.cluster_listener.iter().chain([&config.admin_listener]);
    let others = others.flat_map(|it| it.advertise.iter().chain([&it.bind]));
    let names = kafka.chain(others).map(|it| it.host.clone()).chain(registry.map(|it| it.host));
    let names = names.filter(|name| !name.is_empty()).collect();
    let hosts = AllowedHosts::new(names, &config.broker.admin_allowed_hosts);
    Ok(Arc::new(hosts.map_err(|fault| anyhow!(fault))?))
}

async fn bind_at(config: &StaticConfig, endpoint: &Endpoint, offer: Offer) -> Result<AdminPort> {
    let (flag, risk) = match offer {
        Offer::Everything => ("--admin-listen", "manage the cluster"),
        Offer::Registry => ("--registry-listen", "change the schemas"),
    };
    let listener = &config.admin_listener;
    let address = ports::resolve(endpoint, flag).await?;
    let is_guarded = listener.authenticates() || address.ip().is_loopback();
    if !is_guarded && !config.broker.admin_allow_unauthenticated {
        bail!(
            "anyone who reaches {endpoint} could {risk}; ask for a login with \
             listener.security.protocol.map=ADMIN:SASL_SSL, or set admin.allow.unauthenticated=true"
        );
    }
    let tls = listener.tls.clone().map(TlsAcceptor::for_http).transpose()?;
    Ok(AdminPort {
        port: BoundPort::bind_to(address, flag)?,
        tls: tls.map(Arc::new),
        offer,
        provider: None,
    })
}

impl AdminPort {
    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    /// Where a browser finds the console. `advertised` is a name of this broker.
    pub fn console_url(&self, advertised: &str) -> String {
        let (address, scheme) = (self.address(), if self.tls.is_some() { "https" } else { "http" });
        match address.ip().is_unspecified() {
            true => {
                format!(
                    "{scheme}://{}/",
                    Endpoint { host: advertised.into(), port: address.port() }
                )
            }
            false => format!("{scheme}://{address}/"),
        }
    }

    /// The task ends once `stopping` is cancelled and the running calls have been answered.
    pub fn serve(
        self,
        node: Arc<Node>,
        hosts: Arc<AllowedHosts>,
        stopping: CancellationToken,
    ) -> Result<JoinHandle<()>> {
        let (sender, connections) = mpsc::channel(1);
        let accepting = accept(self.port.listen()?, self.tls, node.authenticator.clone(), sender);
        tokio::spawn(stopping.clone().run_until_cancelled_owned(accepting));
        let (offer, provider) = (self.offer, self.provider);
        Ok(tokio::spawn(async move {
            let connections = ReceiverStream::new(connections);
            let outcome = match offer {
                Offer::Everything => {
                    tidegate_admin::serve(node, hosts, provider, connections, stopping).await
                }
                Offer::Registry => {
                    tidegate_admin::serve_registry(node, hosts, connections, stopping).await
                }
            };
            if let Err(error) = outcome {
                tracing::error!(?offer, "the admin port has failed: {error}");
            }
        }))
    }
}

async fn accept(
    port: TcpListener,
    tls: Option<Arc<TlsAcceptor>>,
    authenticator: Arc<Authenticator>,
    connections: mpsc::Sender<Connection>,
) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let (socket, peer) = tidegate_server::accept(&port).await;
        let (tls, authenticator, connections) =
            (tls.clone(), authenticator.clone(), connections.clone());
        tokio::spawn(async move {
            let client = peer.ip().to_canonical();
            let greeted = match tls {
                None => Connection::accept(socket, client, None, slot).await,
                Some(tls) => match tls.accept(socket).await {
                    Ok((stream, name)) => Connection::accept(stream, client, name, slot).await,
                    Err(error) => {
                        return authenticator.note_failed_handshake(client, "ADMIN", &error);
                    }
                },
            };
            match greeted {
                Ok(connection) => drop(connections.send(connection).await),
                Err(error) => tracing::info!(%peer, "closed an admin connection: {error}"),
            }
        });
    }
}
