//! Carries calls between brokers over TCP, one at a time on each pooled connection.
//!
//! A message is a length, a JSON header that lists the sizes of its parts, and the parts. This port
//! has its own limits, so clients cannot starve replication.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::{BufMut, Bytes, BytesMut};
use futures_util::FutureExt;
use parking_lot::Mutex;
use ring::hmac;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidegate_client::{TlsError, TlsFiles};
use tidegate_cluster::{Chunk, Envelope, Packet, Peers, Router};
use tidegate_metadata::config::{ClientAuth, StaticConfig, TlsSettings};
use tidegate_protocol::scram::secure_random;
use tidegate_protocol::{ApiError, ErrorCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::connection::protocol_error;
use crate::outbox::Outbox;
use crate::transport::Transport;
use crate::{TlsAcceptor, accept};

const GREETING: &[u8; 8] = b"tidegat1";
const MAX_HEADER_BYTES: usize = 4 << 20;
const MAX_MESSAGE_BYTES: usize = 512 << 20;
const READ_BYTES: usize = 16 << 10;
/// The largest buffer that a connection keeps between messages.
const KEPT_BYTES: usize = 32 << 20;
const MAX_CALLS_PER_PEER: usize = 256;
const MAX_IDLE_PER_PEER: usize = 16;
const MAX_INCOMING: usize = 2048;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
const WRITE_PATIENCE: Duration = Duration::from_secs(30);
const IDLE_LIMIT: Duration = Duration::from_secs(120);

pub struct TcpPeers {
    secret: hmac::Key,
    tls: Option<TlsSettings>,
    pools: Mutex<HashMap<String, Arc<Pool>>>,
}

struct Pool {
    calls: Semaphore,
    idle: Mutex<Vec<(Link, std::time::Instant)>>,
}

#[derive(Serialize, Deserialize)]
struct Header<T> {
    /// An envelope, or whether the call succeeded.
    about: T,
    /// The packet's head, then each chunk of its body.
    sizes: Vec<usize>,
}

struct Link {
    transport: Transport,
    input: BytesMut,
}

impl TcpPeers {
    pub fn new(config: &StaticConfig) -> Arc<Self> {
        let secret = hmac::Key::new(hmac::HMAC_SHA256, config.broker.cluster_secret.0.as_bytes());
        let tls = config.cluster_listener.as_ref().and_then(|listener| listener.tls.clone());
        // Brokers always show each other their certificates.
        let tls = tls.map(|tls| TlsSettings { client_auth: ClientAuth::Required, ..tls });
        Arc::new(Self { secret, tls, pools: Mutex::default() })
    }

    /// Answers other brokers' calls for as long as the runtime lasts.
    pub fn listen(
        self: &Arc<Self>,
        port: TcpListener,
        router: Arc<Router>,
    ) -> Result<(), TlsError> {
        let acceptor =
            Arc::new(self.tls.clone().map(|tls| TlsAcceptor::new(tls, &[])).transpose()?);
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
            Some(tls) => Transport::Tls(Box::new(tls.accept(socket).await?.0.into())),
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
            Some(TlsSettings { certificates, key, truststore, .. }) => {
                // Read at each connection, so that renewed certificates are picked up.
                let files = TlsFiles {
                    ca: truststore.clone().unwrap_or_default(),
                    identity: Some((certificates.clone(), key.clone())),
                };
                let config = tidegate_client::client_config(&files).map_err(io::Error::other)?;
                Transport::Tls(Box::new(
                    tidegate_client::handshake(socket, address, config).await?.into(),
                ))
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
        Ok(Link { transport, input: BytesMut::new() })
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
        let new_pool =
            || Arc::new(Pool { calls: Semaphore::new(MAX_CALLS_PER_PEER), idle: Mutex::default() });
        let pool = self.pools.lock().entry(address.into()).or_insert_with(new_pool).clone();
        let _turn = pool.calls.acquire().await;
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
            idle.push((link, std::time::Instant::now()));
        }
        outcome.map(|()| reply)
    }
}

impl Pool {
    /// Skips the links that the other side has closed, on which a call's outcome would be unknown.
    fn take_idle(&self) -> Option<Link> {
        std::iter::from_fn(|| self.idle.lock().pop()).find_map(|(mut link, since)| {
            let is_open = since.elapsed() < IDLE_LIMIT / 2
                && link.transport.read(&mut [0]).now_or_never().is_none();
            is_open.then_some(link)
        })
    }
}

impl Link {
    async fn send(
        &mut self,
        about: impl Serialize,
        Packet { head, body }: Packet,
    ) -> io::Result<()> {
        let sizes = [head.len()].into_iter().chain(body.iter().map(Chunk::size_bytes)).collect();
        let header = serde_json::to_vec(&Header { about, sizes })?;
        let mut outbox = Outbox::default();
        outbox.bytes = [&(header.len() as u32).to_be_bytes()[..], &header, &head].concat();
        outbox.splice(outbox.bytes.len(), body);
        outbox.send(&mut self.transport, WRITE_PATIENCE).await
    }

    async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<(T, Packet)> {
        let too_large = || protocol_error("a message between brokers is too large".into());
        let prefix = self.take(4).await?;
        let header_bytes =
            u32::from_be_bytes([prefix[0], prefix[1], prefix[2], prefix[3]]) as usize;
        drop(prefix);
        if header_bytes > MAX_HEADER_BYTES {
            return Err(too_large());
        }
        let Header { about, sizes } = serde_json::from_slice(&self.take(header_bytes).await?)?;
        let total = sizes
            .iter()
            .try_fold(0_usize, |sum, &size| sum.checked_add(size))
            .filter(|&total| total <= MAX_MESSAGE_BYTES)
            .ok_or_else(too_large)?;
        let mut all = self.take(total).await?;
        if total > KEPT_BYTES {
            self.input = BytesMut::new();
        }
        let mut parts = sizes.into_iter().map(|size| all.split_to(size));
        Ok((
            about,
            Packet {
                head: parts.next().unwrap_or_default(),
                body: parts.map(Chunk::Memory).collect(),
            },
        ))
    }

    async fn take(&mut self, bytes: usize) -> io::Result<Bytes> {
        while self.input.len() < bytes {
            let room = (bytes - self.input.len()).max(READ_BYTES);
            self.input.reserve(room);
            if self.transport.read_buf(&mut (&mut self.input).limit(room)).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(self.input.split_to(bytes).freeze())
    }
}
