//! Accepts Kafka connections, within the limits on their number.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_metadata::config::Listener;
use tidegate_node::Node;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::TaskTracker;

use crate::TlsAcceptor;
use crate::connection::Connection;
use crate::shared::Shared;
use crate::transport::Transport;

/// All of a broker's Kafka listeners. The limits on connections apply to them together.
pub struct KafkaServer {
    shared: Arc<Shared>,
    max_connections: usize,
    connections_by_address: Mutex<HashMap<IpAddr, usize>>,
    connections: TaskTracker,
}

impl KafkaServer {
    pub fn new(node: Arc<Node>) -> Arc<Self> {
        let config = &node.config.broker;
        let open_files = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        let max_connections = (config.max_connections as u64)
            .min(open_files.map_or(u64::MAX, connections_within))
            as usize;
        Arc::new(Self {
            shared: Shared::new(node),
            max_connections,
            connections_by_address: Mutex::default(),
            connections: TaskTracker::new(),
        })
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
                match ConnectionSlot::new(&server, peer.ip().to_canonical()) {
                    Some(slot) => drop(server.connections.spawn(slot.serve(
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

/// Storage takes half of the file descriptors. The other ports, peers and the runtime need some
/// too.
fn connections_within(open_files: u64) -> u64 {
    const MOST_RESERVED: u64 = 1024;
    open_files / 2 - (open_files / 10).min(MOST_RESERVED)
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

/// Counts one connection against the limits, until it is dropped.
struct ConnectionSlot {
    server: Arc<KafkaServer>,
    address: IpAddr,
}

impl ConnectionSlot {
    fn new(server: &Arc<KafkaServer>, address: IpAddr) -> Option<Self> {
        let (mut by_address, total) =
            (server.connections_by_address.lock(), &server.shared.metrics().connections);
        let own = by_address.get(&address).copied().unwrap_or(0);
        if total.load(Ordering::Relaxed) as usize >= server.max_connections
            || own >= server.shared.node.config.broker.max_connections_per_ip as usize
        {
            return None;
        }
        by_address.insert(address, own + 1);
        total.fetch_add(1, Ordering::Relaxed);
        Some(Self { server: server.clone(), address })
    }

    async fn serve(
        self,
        socket: TcpStream,
        listener: Arc<Listener>,
        tls: Option<Arc<TlsAcceptor>>,
    ) {
        let (transport, principal) = match tls {
            None => (Transport::Plain(socket), None),
            Some(tls) => match Box::pin(tls.accept(socket)).await {
                Ok((stream, principal)) => (Transport::Tls(Box::new(stream)), principal),
                Err(error) => {
                    let node = &self.server.shared.node;
                    return node.authenticator.note_failed_handshake(
                        self.address,
                        &listener.name,
                        &error,
                    );
                }
            },
        };
        let connection = Connection::new(
            self.server.shared.clone(),
            listener,
            transport,
            self.address,
            principal,
        );
        match connection.run().await {
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                tracing::info!(client = %self.address, "closing the connection: {error}")
            }
            Err(error) => tracing::debug!(client = %self.address, "the connection ended: {error}"),
            Ok(()) => {}
        }
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        let mut by_address = self.server.connections_by_address.lock();
        if let Some(own @ 2..) = by_address.remove(&self.address) {
            by_address.insert(self.address, own - 1);
        }
        self.server.shared.metrics().connections.fetch_sub(1, Ordering::Relaxed);
    }
}

#[test]
fn connections_leave_descriptors_for_the_store_and_the_other_ports() {
    assert_eq!([1024, 20_000].map(connections_within), [410, 8976]);
}
