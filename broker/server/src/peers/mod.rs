//! Carries calls between brokers over TCP, one at a time on each pooled connection.
//!
//! This port has its own limits, so clients cannot starve replication.

mod link;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use ring::hmac;
use tidegate_client::{TlsConnector, TlsError, TlsProperties};
use tidegate_metadata::config::{ClientAuth, StaticConfig, TlsSettings};
use tidegate_protocol::scram::secure_random;
use tidegate_protocol::{ApiError, ErrorCode, NodeId};
use tidegate_rpc::{Dialed, Envelope, Packet, Peers, Router};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use self::link::Link;
use crate::error::protocol_error;
use crate::transport::Transport;
use crate::{TlsAcceptor, accept};

const GREETING: &[u8; 8] = b"tidegat1";
/// The most concurrent calls of one method to one broker. The limit is per method, so that calls
/// that wait for replicas never block the heartbeats and fetches that they depend on.
const MAX_CALLS_PER_METHOD: usize = 128;
const MAX_IDLE_PER_PEER: usize = 16;
const MAX_INCOMING: usize = 2048;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
const IDLE_LIMIT: Duration = Duration::from_secs(120);

pub struct TcpPeers {
    secret: hmac::Key,
    tls: Option<TlsSettings>,
    pools: Mutex<HashMap<String, Arc<Pool>>>,
}

#[derive(Default)]
struct Pool {
    calls: Mutex<HashMap<String, Arc<Semaphore>>>,
    idle: Mutex<Vec<(Link, Instant)>>,
}

impl TcpPeers {
    pub fn new(config: &StaticConfig) -> Arc<Self> {
        let secret = hmac::Key::new(hmac::HMAC_SHA256, config.broker.cluster_secret.0.as_bytes());
        let tls = config.cluster_listener.as_ref().and_then(|listener| listener.tls.clone());
        // Brokers always show each other their certificates, and need no name from them.
        let (client_auth, principal_rules) = (ClientAuth::Required, String::new());
        let tls = tls.map(|tls| TlsSettings { client_auth, principal_rules, ..tls });
        Arc::new(Self { secret, tls, pools: Mutex::default() })
    }

    /// Answers other brokers' calls for as long as the runtime lasts.
    pub fn listen(
        self: &Arc<Self>,
        port: TcpListener,
        router: Arc<Router>,
    ) -> Result<(), TlsError> {
        let acceptor = Arc::new(self.tls.clone().map(TlsAcceptor::new).transpose()?);
        let (peers, slots) = (self.clone(), Arc::new(Semaphore::new(MAX_INCOMING)));
        tokio::spawn(async move {
            loop {
                let (socket, address) = accept(&port).await;
                let Ok(slot) = slots.clone().try_acquire_owned() else { continue };
                let (peers, router, acceptor) = (peers.clone(), router.clone(), acceptor.clone());
                tokio::spawn(async move {
                    if let Err(error) = peers.answer(socket, (*acceptor).as_ref(), &router).await {
                        tracing::debug!(%address, "a broker's connection ended: {error}");
                    }
                    drop(slot);
                });
            }
        });
        Ok(())
    }

    async fn answer(
        &self,
        socket: TcpStream,
        tls: Option<&TlsAcceptor>,
        router: &Router,
    ) -> io::Result<()> {
        let transport = match tls {
            Some(tls) => Transport::Tls(Box::new(tls.accept(socket).await?.0)),
            None => Transport::Plain(socket),
        };
        let mut link = timeout(HANDSHAKE_TIMEOUT, self.greet(transport, Side::Answering)).await??;
        loop {
            let (envelope, packet) = timeout(IDLE_LIMIT, link.receive::<Envelope>()).await??;
            match router.dispatch(&envelope, packet).await {
                Ok(reply) => link.send(Ok::<(), ApiError>(()), reply).await?,
                Err(error) => link.send(Err::<(), _>(error), Packet::default()).await?,
            }
        }
    }

    async fn connect(&self, address: &str) -> io::Result<Link> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let transport = match &self.tls {
            None => Transport::Plain(socket),
            Some(TlsSettings { properties, .. }) => {
                // Read at each connection, so that renewed certificates are picked up.
                let properties = TlsProperties::new(&properties.0, "");
                let tls = TlsConnector::new(&properties).map_err(io::Error::other)?;
                Transport::Tls(Box::new(tls.connect(socket, address).await?))
            }
        };
        self.greet(transport, Side::Calling).await
    }

    /// Each side proves that it has the secret, by signing both nonces and its own role.
    async fn greet(&self, mut transport: Transport, side: Side) -> io::Result<Link> {
        let (ours, mut theirs) = (secure_random::<24>(), [0; 32]);
        transport.write_all(&[&GREETING[..], &ours].concat()).await?;
        transport.flush().await?;
        transport.read_exact(&mut theirs).await?;
        let theirs = theirs
            .strip_prefix(GREETING)
            .ok_or_else(|| protocol_error("it is not a Tidegate cluster port".into()))?;
        let mut proof = [0; 32];
        transport
            .write_all(hmac::sign(&self.secret, &[&[side as u8], theirs, &ours].concat()).as_ref())
            .await?;
        transport.flush().await?;
        transport.read_exact(&mut proof).await?;
        hmac::verify(&self.secret, &[&[1 - side as u8], &ours[..], theirs].concat(), &proof)
            .map_err(|_| protocol_error("it has another cluster.secret".into()))?;
        Ok(Link::new(transport))
    }
}

#[derive(Clone, Copy)]
enum Side {
    Calling = 0,
    Answering = 1,
}

#[async_trait]
impl Peers for TcpPeers {
    async fn call(
        &self,
        address: &str,
        envelope: Envelope,
        packet: Packet,
    ) -> Result<Packet, ApiError> {
        let pool = self.pools.lock().entry(address.into()).or_default().clone();
        let calls = pool.calls_of(&envelope.method);
        let _permit = calls.acquire().await;
        let to = envelope.to;
        let failure = |code: ErrorCode, cause: io::Error| {
            code.because(format!("cannot reach broker {to} at {address}: {cause}"))
        };
        let mut link = match pool.take_idle() {
            Some(link) => link,
            None => {
                let connecting = timeout(HANDSHAKE_TIMEOUT, self.connect(address)).await;
                connecting
                    .unwrap_or_else(|late| Err(late.into()))
                    .map_err(|cause| failure(ErrorCode::BROKER_NOT_AVAILABLE, cause))?
            }
        };
        let exchange = async {
            link.send(envelope, packet).await?;
            link.receive::<Result<(), ApiError>>().await
        };
        let (outcome, reply) =
            exchange.await.map_err(|cause| failure(ErrorCode::NETWORK_EXCEPTION, cause))?;
        let mut idle = pool.idle.lock();
        if idle.len() < MAX_IDLE_PER_PEER {
            idle.push((link, Instant::now()));
        }
        outcome.map(|()| reply)
    }

    async fn dial(&self, address: &str, _: NodeId) -> Dialed {
        match timeout(HANDSHAKE_TIMEOUT, self.connect(address)).await {
            Ok(Ok(link)) => Dialed::Open(Box::pin(link.until_closed())),
            Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => Dialed::Refused,
            _ => Dialed::Failed,
        }
    }
}

impl Pool {
    fn calls_of(&self, method: &str) -> Arc<Semaphore> {
        let new = || Arc::new(Semaphore::new(MAX_CALLS_PER_METHOD));
        self.calls.lock().entry(method.into()).or_insert_with(new).clone()
    }

    /// Skips the links that the other side has closed, on which a call's outcome would be unknown.
    fn take_idle(&self) -> Option<Link> {
        std::iter::from_fn(|| self.idle.lock().pop()).find_map(|(mut link, since)| {
            (since.elapsed() < IDLE_LIMIT / 2 && link.is_open()).then_some(link)
        })
    }
}

#[cfg(test)]
mod tests {
    use serde::{Deserialize, Serialize};
    use tidegate_metadata::FeatureLevel;
    use tidegate_protocol::Uuid;
    use tidegate_rpc::Rpc;

    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Stall;

    impl Rpc for Stall {
        const METHOD: &'static str = "stall.v1";
        type Reply = ();
    }

    #[derive(Serialize, Deserialize)]
    struct Ping;

    impl Rpc for Ping {
        const METHOD: &'static str = "ping.v1";
        type Reply = ();
    }

    #[tokio::test]
    async fn calls_that_wait_hold_up_only_their_own_method() {
        let secret = hmac::Key::new(hmac::HMAC_SHA256, b"secret");
        let peers = Arc::new(TcpPeers { secret, tls: None, pools: Mutex::default() });
        let (router, stalled) = (Router::new(NodeId(1)), Arc::new(Semaphore::new(0)));
        router.serve(&stalled, |stalled, _: Stall| {
            stalled.add_permits(1);
            std::future::pending()
        });
        router.serve(&stalled, |_, _: Ping| async { Ok(()) });
        let port = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = port.local_addr().unwrap().to_string();
        peers.listen(port, router).unwrap();
        let call = |method: &str| {
            let (peers, address, method) = (peers.clone(), address.clone(), method.into());
            let envelope = Envelope {
                cluster_id: Uuid::default(),
                from: NodeId(2),
                to: NodeId(1),
                method,
                supports: FeatureLevel::SUPPORTED,
                needs: FeatureLevel::SUPPORTED,
            };
            let packet = Packet { head: "null".into(), body: Vec::new() };
            tokio::spawn(async move { peers.call(&address, envelope, packet).await })
        };
        let limit = Duration::from_secs(30);
        for _ in 0..MAX_CALLS_PER_METHOD {
            call(Stall::METHOD);
            timeout(limit, stalled.acquire()).await.unwrap().unwrap().forget();
        }
        call(Stall::METHOD);
        timeout(limit, call(Ping::METHOD)).await.unwrap().unwrap().unwrap();
        assert_eq!(stalled.available_permits(), 0, "a call beyond the limit ran");
    }
}
