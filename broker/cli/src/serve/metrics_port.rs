//! Accepts the metrics port's connections, and bounds their number.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;

use tokio::io::{DuplexStream, copy_bidirectional, duplex};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

/// One more closes the oldest. Making it wait instead would let idle ones fail a liveness probe.
const MAX_CONNECTIONS: usize = 256;
const PIPE_BYTES: usize = 16 << 10;

pub struct MetricsPort {
    port: TcpListener,
    /// Each owns a socket, which axum could not be made to close. Oldest first.
    relays: VecDeque<JoinHandle<io::Result<(u64, u64)>>>,
}

impl MetricsPort {
    pub fn new(port: TcpListener) -> Self {
        Self { port, relays: VecDeque::new() }
    }
}

impl axum::serve::Listener for MetricsPort {
    type Io = DuplexStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (DuplexStream, SocketAddr) {
        let (mut socket, peer) = tidegate_server::accept(&self.port).await;
        self.relays.retain(|relay| !relay.is_finished());
        if self.relays.len() == MAX_CONNECTIONS
            && let Some(oldest) = self.relays.pop_front()
        {
            oldest.abort();
        }
        let (mut near, far) = duplex(PIPE_BYTES);
        let relay = async move { copy_bidirectional(&mut socket, &mut near).await };
        self.relays.push_back(tokio::spawn(relay));
        (far, peer)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.port.local_addr()
    }
}
