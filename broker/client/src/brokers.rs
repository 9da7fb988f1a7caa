//! Connections to the brokers of one cluster.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use tidegate_protocol::Request;
use tokio::time::Instant;

use crate::{ClientConfig, ClientError, Connection};

/// The longest pause that a broker imposes for a quota.
const MAX_THROTTLE: Duration = Duration::from_secs(300);

pub struct Brokers {
    config: ClientConfig,
    /// In the order in which to try them. It is never empty.
    known: Vec<String>,
    connections: HashMap<String, Connection>,
    /// When each broker's quota throttle ends. The broker reads no request before then.
    throttled_until: HashMap<String, Instant>,
}

impl Brokers {
    /// `bootstrap` is `HOST:PORT`, or several separated by commas.
    pub fn new(bootstrap: &str, config: ClientConfig) -> Self {
        let known = bootstrap.split(',').map(|address| address.trim().into()).collect();
        Self { config, known, connections: HashMap::new(), throttled_until: HashMap::new() }
    }

    pub fn config(&self) -> &ClientConfig {
        &self.config
    }

    pub fn learn(&mut self, address: String) {
        if !self.known.contains(&address) {
            self.known.push(address);
        }
    }

    pub fn throttle(&mut self, address: &str, throttle_time_ms: i32) {
        if let Ok(pause_ms @ 1..) = u64::try_from(throttle_time_ms) {
            let end = Instant::now() + Duration::from_millis(pause_ms).min(MAX_THROTTLE);
            self.throttled_until.insert(address.into(), end);
        }
    }

    /// Calls one broker, at the newest version that both sides speak.
    pub async fn call<R: Request>(
        &mut self,
        address: &str,
        request: &R,
    ) -> Result<R::Response, ClientError> {
        self.call_up_to(address, request, i16::MAX).await
    }

    /// Like [`Self::call`], for a request that is laid out for `max_version` or an earlier one.
    /// A broker that fails is tried last by the next [`Self::call_any`].
    pub async fn call_up_to<R: Request>(
        &mut self,
        address: &str,
        request: &R,
        max_version: i16,
    ) -> Result<R::Response, ClientError> {
        if let Some(end) = self.throttled_until.remove(address) {
            tokio::time::sleep_until(end).await;
        }
        let calling = async {
            // The connection is put back only after a reply, so a cancelled call leaves none unread.
            let mut connection = match self.connections.entry(address.into()) {
                Entry::Occupied(open) if !open.get().is_stale() => open.remove(),
                _ => Connection::connect(address, &self.config).await?,
            };
            let version = connection.version_of::<R>()?.min(max_version);
            let reply = connection.call_at(request, version).await?;
            self.connections.insert(address.into(), connection);
            Ok(reply)
        };
        let reply = calling.await;
        if reply.is_err() {
            self.known.sort_by_key(|broker| broker == address);
        }
        reply
    }

    /// Calls the first broker that can be reached.
    pub async fn call_any<R: Request>(&mut self, request: &R) -> Result<R::Response, ClientError> {
        self.call_any_up_to(request, i16::MAX).await
    }

    pub async fn call_any_up_to<R: Request>(
        &mut self,
        request: &R,
        max_version: i16,
    ) -> Result<R::Response, ClientError> {
        for _ in 1..self.known.len() {
            match self.call_up_to(&self.known[0].clone(), request, max_version).await {
                Err(ClientError::Io { .. }) => {}
                reply => return reply,
            }
        }
        self.call_up_to(&self.known[0].clone(), request, max_version).await
    }
}

/// `HOST:PORT`, from the fields of a reply.
pub fn broker_address(host: &str, port: i32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
