//! A network that delays calls, and loses them in the directions that are cut.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tidegate_protocol::{ApiError, ErrorCode, NodeId};
use tidegate_rpc::{Dialed, Envelope, Packet, Peers, Router};
use tidegate_storage::Chunk;
use tokio::sync::watch;

pub struct Network {
    pub routers: Mutex<BTreeMap<NodeId, Arc<Router>>>,
    /// From, and to.
    pub cuts: Mutex<BTreeSet<(NodeId, NodeId)>>,
    /// The calls that do not reach a broker, by a part of their method's name or their head.
    pub blocked: Mutex<BTreeSet<(NodeId, &'static str)>>,
    /// The brokers that seem to have ended: their idle connections close, and new ones are refused.
    /// Calls still get through to one that is running.
    closed_ports: watch::Sender<BTreeSet<NodeId>>,
    random: Mutex<fastrand::Rng>,
}

/// One run of one broker. It goes dead when another router takes its place.
pub struct Plug(pub Arc<Network>, pub Arc<Router>);

impl Network {
    pub fn new(seed: u64) -> Arc<Self> {
        let random = Mutex::new(fastrand::Rng::with_seed(seed));
        let (routers, cuts, blocked, closed_ports) = Default::default();
        Arc::new(Self { routers, cuts, blocked, closed_ports, random })
    }

    pub fn close_port(&self, broker: NodeId) {
        self.closed_ports.send_modify(|closed| _ = closed.insert(broker));
    }

    pub fn open_port(&self, broker: NodeId) {
        self.closed_ports.send_modify(|closed| _ = closed.remove(&broker));
    }

    async fn carry(
        &self,
        from: NodeId,
        to: NodeId,
        mut packet: Packet,
    ) -> Result<Packet, ApiError> {
        for chunk in &mut packet.body {
            *chunk = Chunk::Memory(chunk.clone().into_bytes().await?);
        }
        let is_late = self.random.lock().u8(..100) == 0;
        let delay_ms = self.random.lock().u64(..if is_late { 400 } else { 6 });
        let is_cut = self.cuts.lock().contains(&(from, to));
        tokio::time::sleep(Duration::from_millis(if is_cut { 0 } else { delay_ms })).await;
        if is_cut { std::future::pending().await } else { Ok(packet) }
    }

    fn is_blocked(&self, to: NodeId, call: &str) -> bool {
        self.blocked.lock().iter().any(|&(node, part)| node == to && call.contains(part))
    }

    fn is_running(&self, id: NodeId, router: &Arc<Router>) -> bool {
        self.routers.lock().get(&id).is_some_and(|running| Arc::ptr_eq(running, router))
    }
}

#[async_trait]
impl Peers for Plug {
    async fn call(&self, _: &str, envelope: Envelope, packet: Packet) -> Result<Packet, ApiError> {
        let (network, from, to) = (self.0.clone(), envelope.from, envelope.to);
        let callee = network.routers.lock().get(&to).cloned();
        let about = format!("{} {}", envelope.method, String::from_utf8_lossy(&packet.head));
        let callee = callee
            .filter(|_| !network.is_blocked(to, &about) && network.is_running(from, &self.1))
            .ok_or(ErrorCode::BROKER_NOT_AVAILABLE)?;
        // In a task of its own, because a call that its caller has given up on still arrives.
        let exchange = tokio::spawn(tokio::time::timeout(Duration::from_secs(30), async move {
            let packet = network.carry(from, to, packet).await?;
            let is_up = || {
                network.is_running(to, &callee).then_some(()).ok_or(ErrorCode::NETWORK_EXCEPTION)
            };
            is_up()?;
            let reply = callee.dispatch(&envelope, packet).await;
            is_up()?;
            // A fetch that was already waiting must not slip through.
            if envelope.method.contains("fetch") && network.is_blocked(to, &about) {
                return Err(ErrorCode::NETWORK_EXCEPTION.into());
            }
            network.carry(to, from, reply?).await
        }));
        exchange.await.unwrap().unwrap_or(Err(ErrorCode::NETWORK_EXCEPTION.into()))
    }

    async fn dial(&self, _: &str, to: NodeId) -> Dialed {
        let delay_ms = self.0.random.lock().u64(..6);
        tokio::time::sleep(Duration::from_millis(delay_ms)).await;
        let mut closed_ports = self.0.closed_ports.subscribe();
        if closed_ports.borrow().contains(&to) {
            return Dialed::Refused;
        }
        if !self.0.routers.lock().contains_key(&to) {
            return Dialed::Failed;
        }
        Dialed::Open(Box::pin(async move {
            let _ = closed_ports.wait_for(|closed| closed.contains(&to)).await;
        }))
    }
}
