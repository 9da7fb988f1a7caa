//! The gRPC port.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, bail};
use tidegate_admin::Connection;
use tidegate_metadata::config::StaticConfig;
use tidegate_node::Node;
use tidegate_server::TlsAcceptor;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinHandle;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;

use super::ports;

/// Further connections wait in the backlog.
const MAX_CONNECTIONS: usize = 256;

pub struct AdminPort {
    port: TcpListener,
    tls: Option<Arc<TlsAcceptor>>,
}

pub async fn bind(config: &StaticConfig) -> Result<AdminPort> {
    let listener = &config.admin_listener;
    let address = ports::resolve(&listener.bind, "--admin-listen").await?;
    let is_guarded = listener.authenticates() || address.ip().is_loopback();
    if !is_guarded && !config.broker.admin_allow_unauthenticated {
        bail!(
            "anyone who reaches {} could manage the cluster; ask for a login with \
             listener.security.protocol.map=ADMIN:SASL_SSL, or set admin.allow.unauthenticated=true",
            listener.bind
        );
    }
    let tls = listener.tls.clone().map(|tls| TlsAcceptor::new(tls, &["h2"])).transpose()?;
    let port = ports::listen(address, "--admin-listen")?;
    Ok(AdminPort { port, tls: tls.map(Arc::new) })
}

impl AdminPort {
    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.port.local_addr()?)
    }

    /// The task ends once `stopping` is cancelled and the running calls have been answered.
    pub fn serve(self, node: Arc<Node>, stopping: CancellationToken) -> JoinHandle<()> {
        let (sender, connections) = mpsc::channel(1);
        tokio::spawn(stopping.clone().run_until_cancelled_owned(self.accept(sender)));
        tokio::spawn(async {
            let connections = ReceiverStream::new(connections);
            if let Err(error) = tidegate_admin::serve(node, connections, stopping).await {
                tracing::error!("the admin port has failed: {error}");
            }
        })
    }

    async fn accept(self, connections: mpsc::Sender<Connection>) {
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let (socket, peer) = tidegate_server::accept(&self.port).await;
            let (tls, connections) = (self.tls.clone(), connections.clone());
            tokio::spawn(async move {
                match greet(socket, peer, tls.as_deref(), slot).await {
                    Ok(connection) => drop(connections.send(connection).await),
                    Err(error) => tracing::info!(%peer, "closed an admin connection: {error}"),
                }
            });
        }
    }
}

async fn greet(
    socket: TcpStream,
    peer: SocketAddr,
    tls: Option<&TlsAcceptor>,
    slot: OwnedSemaphorePermit,
) -> std::io::Result<Connection> {
    let Some(tls) = tls else {
        return Connection::accept(socket, peer.ip(), None, slot).await;
    };
    let (stream, principal) = tls.accept(socket).await?;
    Connection::accept(stream, peer.ip(), principal, slot).await
}
