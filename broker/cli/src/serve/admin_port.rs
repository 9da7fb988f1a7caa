//! The gRPC port.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, bail};
use tidegate_admin::Connection;
use tidegate_metadata::config::StaticConfig;
use tidegate_node::{Authenticator, Node};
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
    let tls = listener.tls.clone().map(TlsAcceptor::for_grpc).transpose()?;
    let port = BoundPort::bind_to(address, "--admin-listen")?;
    Ok(AdminPort { port, tls: tls.map(Arc::new) })
}

impl AdminPort {
    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    /// The task ends once `stopping` is cancelled and the running calls have been answered.
    pub fn serve(self, node: Arc<Node>, stopping: CancellationToken) -> Result<JoinHandle<()>> {
        let (sender, connections) = mpsc::channel(1);
        let accepting = accept(self.port.listen()?, self.tls, node.authenticator.clone(), sender);
        tokio::spawn(stopping.clone().run_until_cancelled_owned(accepting));
        Ok(tokio::spawn(async {
            let connections = ReceiverStream::new(connections);
            if let Err(error) = tidegate_admin::serve(node, connections, stopping).await {
                tracing::error!("the admin port has failed: {error}");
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
