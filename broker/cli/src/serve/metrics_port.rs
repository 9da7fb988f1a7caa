//! Accepts the metrics port's connections, and limits their number.

use std::collections::VecDeque;

use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

/// One more connection closes the oldest. If it had to wait, idle connections could make a liveness
/// probe fail. `axum::serve` cannot close a connection, so this module has its own loop.
const MAX_CONNECTIONS: usize = 256;

pub async fn serve(port: TcpListener, routes: axum::Router) {
    // Oldest first.
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let (socket, _) = tidegate_server::accept(&port).await;
        connections.retain(|task| !task.is_finished());
        if connections.len() == MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        let service = TowerToHyperService::new(routes.clone());
        connections.push_back(tokio::spawn(async move {
            Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(socket), service).await
        }));
    }
}
