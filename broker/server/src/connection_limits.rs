//! Counts Kafka connections against limits that can change while the broker runs.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_metadata::config::ConnectionLimits;
use tokio::time::{Instant, sleep_until, timeout};

use crate::shared::Shared;

const LOOKUP_LIMIT: Duration = Duration::from_secs(2);
/// How many connections may be opened at once, as time at the allowed rate.
const BURST: Duration = Duration::from_secs(1);

pub(crate) struct ConnectionCounter {
    shared: Arc<Shared>,
    /// What the limit on open files leaves for connections.
    most_possible: usize,
    by_address: Mutex<HashMap<IpAddr, usize>>,
    admission: tokio::sync::Mutex<Admission>,
}

struct Admission {
    limits: Option<Arc<ConnectionLimits>>,
    overrides: HashMap<IpAddr, usize>,
    /// When the connections so far would have been opened at the allowed rate.
    paid_until: Instant,
}

/// Counts one connection, until it is dropped.
pub(crate) struct ConnectionSlot {
    counter: Arc<ConnectionCounter>,
    pub address: IpAddr,
}

impl ConnectionCounter {
    pub fn new(shared: &Arc<Shared>) -> Arc<Self> {
        let open_files = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        let admission =
            Admission { limits: None, overrides: HashMap::new(), paid_until: Instant::now() };
        Arc::new(Self {
            shared: shared.clone(),
            most_possible: open_files.map_or(usize::MAX, |it| connections_within(it) as usize),
            by_address: Mutex::default(),
            admission: admission.into(),
        })
    }

    /// Waits for the limit on the rate. `None` if there are too many connections.
    pub async fn admit(self: &Arc<Self>, address: IpAddr) -> Option<ConnectionSlot> {
        let admission = &mut *self.admission.lock().await;
        let limits = self.shared.node.connection_limits.current();
        if admission.limits.replace(limits.clone()).as_ref() != Some(&limits) {
            admission.overrides = resolve(&limits).await;
        }
        let now = Instant::now();
        admission.paid_until =
            admission.paid_until.max(now) + Duration::from_secs(1) / limits.per_second;
        if admission.paid_until > now + BURST {
            sleep_until(admission.paid_until - BURST).await;
        }

        let (mut by_address, total) = (self.by_address.lock(), &self.shared.metrics().connections);
        let own = by_address.get(&address).copied().unwrap_or(0);
        if total.load(Ordering::Relaxed) as usize >= limits.total.min(self.most_possible)
            || own >= admission.overrides.get(&address).copied().unwrap_or(limits.per_address)
        {
            return None;
        }
        by_address.insert(address, own + 1);
        total.fetch_add(1, Ordering::Relaxed);
        Some(ConnectionSlot { counter: self.clone(), address })
    }
}

async fn resolve(limits: &ConnectionLimits) -> HashMap<IpAddr, usize> {
    let mut overrides = HashMap::new();
    for (host, count) in &limits.overrides.0 {
        match timeout(LOOKUP_LIMIT, tokio::net::lookup_host((&**host, 0))).await {
            Ok(Ok(found)) => overrides.extend(found.map(|it| (it.ip().to_canonical(), *count))),
            _ => tracing::warn!(host, "a host in max.connections.per.ip.overrides has no address"),
        }
    }
    overrides
}

/// Storage takes half of the file descriptors. The other ports, peers and the runtime need some
/// too.
fn connections_within(open_files: u64) -> u64 {
    const MOST_RESERVED: u64 = 1024;
    open_files / 2 - (open_files / 10).min(MOST_RESERVED)
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        let mut by_address = self.counter.by_address.lock();
        if let Some(own @ 2..) = by_address.remove(&self.address) {
            by_address.insert(self.address, own - 1);
        }
        self.counter.shared.metrics().connections.fetch_sub(1, Ordering::Relaxed);
    }
}

#[test]
fn connections_leave_descriptors_for_the_store_and_the_other_ports() {
    assert_eq!([1024, 20_000].map(connections_within), [410, 8976]);
}
