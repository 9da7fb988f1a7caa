//! Accepts Kafka connections, within the limits on their number.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tidegate_metadata::config::Listener;
use tidegate_node::Node;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::TaskTracker;

use crate::TlsAcceptor;
use crate::connection::Connection;
use crate::connection_limits::{ConnectionCounter, ConnectionSlot};
use crate::shared::Shared;
use crate::transport::Transport;

/// All of a broker's Kafka listeners. The limits on connections apply to them together.
pub struct KafkaServer {
    shared: Arc<Shared>,
    counter: Arc<ConnectionCounter>,
    connections: TaskTracker,
}

impl KafkaServer {
    pub fn new(node: Arc<Node>) -> Arc<Self> {
        let shared = Shared::new(node);
        let counter = ConnectionCounter::new(&shared);
        Arc::new(Self { shared, counter, connections: TaskTracker::new() })
    }

    /// Serves one listener until [`KafkaServer::drain`].
    pub fn listen(
        self: &Arc<Self>,
        port: TcpListener,
        listener: Listener,
        tls: Option<TlsAcceptor>,
    ) {
        let (server, listener, tls) = (self.clone(), Arc::new(listener), tls.map(Arc::new));
        tokio::spawn(self.shared.draining.clone().run_until_cancelled_owned(async move {
            loop {
                let (socket, peer) = accept(&port).await;
                match server.counter.admit(peer.ip().to_canonical()).await {
                    Some(slot) => drop(server.connections.spawn(serve(
                        server.shared.clone(),
                        slot,
                        socket,
                        listener.clone(),
                        tls.clone(),
                    ))),
                    None => server.shared.metrics().refused_connections.add(1),
                }
            }
        }));
    }

    /// Stops accepting and reading, and waits up to `limit` for the replies that are owed.
    pub async fn drain(&self, limit: Duration) {
        self.shared.draining.cancel();
        self.connections.close();
        if tokio::time::timeout(limit, self.connections.wait()).await.is_err() {
            tracing::warn!(
                connections = self.connections.len(),
                "closing connections that still wait for replies"
            );
        }
    }
}

/// Accepts the next connection. After a failure, such as running out of file descriptors, it logs,
/// pauses and tries again.
pub async fn accept(port: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match port.accept().await {
            Ok((socket, peer)) if socket.set_nodelay(true).is_ok() => return (socket, peer),
            Ok(_) => {}
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn serve(
    shared: Arc<Shared>,
    slot: ConnectionSlot,
    socket: TcpStream,
    listener: Arc<Listener>,
    tls: Option<Arc<TlsAcceptor>>,
) {
    let client = slot.address;
    let (transport, principal) = match tls {
        None => (Transport::Plain(socket), None),
        Some(tls) => match Box::pin(tls.accept(socket)).await {
            Ok((stream, principal)) => (Transport::Tls(Box::new(stream)), principal),
            Err(error) => {
                return shared.node.authenticator.note_failed_handshake(
                    client,
                    &listener.name,
                    &error,
                );
            }
        },
    };
    match Connection::new(shared, listener, transport, client, principal).run().await {
        Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
            tracing::info!(%client, "closing the connection: {error}")
        }
        Err(error) => tracing::debug!(%client, "the connection ended: {error}"),
        Ok(()) => {}
    }
}
