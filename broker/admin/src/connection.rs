//! A socket, with what its handshake revealed about the peer.

use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;
use tonic::transport::server::Connected;

/// What every HTTP/2 client sends first.
const PREFACE: &[u8; 24] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// hyper would wait for the preface without limit. Once it has arrived, pings detect a stalled
/// client.
const PREFACE_LIMIT: Duration = Duration::from_secs(10);

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Socket for S {}

/// An accepted connection, after any TLS handshake.
pub struct Connection {
    stream: Box<dyn Socket>,
    /// The part of the preface that hyper has yet to read. It has already been taken from `stream`.
    preface: &'static [u8],
    peer: Peer,
    _slot: OwnedSemaphorePermit,
}

#[derive(Clone)]
pub struct Peer {
    pub host: Arc<str>,
    pub certified_principal: Option<Arc<str>>,
}

impl Connection {
    /// Waits for the client to begin HTTP/2. `certified_principal` is that of its certificate, if
    /// it showed one. `slot` is given back when the connection closes.
    pub async fn accept(
        mut stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        address: IpAddr,
        certified_principal: Option<Arc<str>>,
        slot: OwnedSemaphorePermit,
    ) -> io::Result<Self> {
        let mut first = [0; PREFACE.len()];
        tokio::time::timeout(PREFACE_LIMIT, stream.read_exact(&mut first)).await??;
        if first != *PREFACE {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "it does not speak HTTP/2"));
        }
        let peer = Peer { host: address.to_canonical().to_string().into(), certified_principal };
        Ok(Self { stream: Box::new(stream), preface: PREFACE, peer, _slot: slot })
    }
}

impl Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if !self.preface.is_empty() {
            return Pin::new(&mut self.preface).poll_read(context, buffer);
        }
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
