//! A socket, with what its handshake revealed about the peer.

use std::io::{self, Cursor};
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Sleep, sleep, timeout};
use tonic::transport::server::Connected;

/// What every HTTP/2 client sends first.
const PREFACE: &[u8; 24] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// hyper would wait without limit for the preface, or for the head of an HTTP/1 request.
const GREETING_LIMIT: Duration = Duration::from_secs(10);
const MAX_GREETING_BYTES: usize = 32 << 10;
/// HTTP/1 has no pings to detect a stalled client. Its connection serves one request, in this time.
const HTTP1_LIMIT: Duration = Duration::from_secs(60);

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Socket for S {}

/// An accepted connection, after any TLS handshake.
pub struct Connection {
    stream: Box<dyn Socket>,
    /// What has been taken from `stream`, and hyper has yet to read.
    greeting: Cursor<Vec<u8>>,
    deadline: Option<Pin<Box<Sleep>>>,
    peer: Peer,
    _slot: OwnedSemaphorePermit,
}

#[derive(Clone)]
pub struct Peer {
    pub host: Arc<str>,
    pub certified_principal: Option<Arc<str>>,
}

impl Connection {
    /// Waits for the client to begin HTTP. `certified_principal` is that of its certificate, if
    /// it showed one. `slot` is given back when the connection closes.
    pub async fn accept(
        mut stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        address: IpAddr,
        certified_principal: Option<Arc<str>>,
        slot: OwnedSemaphorePermit,
    ) -> io::Result<Self> {
        let greeting = timeout(GREETING_LIMIT, read_greeting(&mut stream)).await??;
        let deadline = (!greeting.starts_with(PREFACE)).then(|| Box::pin(sleep(HTTP1_LIMIT)));
        let peer = Peer { host: address.to_canonical().to_string().into(), certified_principal };
        Ok(Self {
            stream: Box::new(stream),
            greeting: Cursor::new(greeting),
            deadline,
            peer,
            _slot: slot,
        })
    }

    fn check_deadline(&mut self, context: &mut Context) -> io::Result<()> {
        match self.deadline.as_mut().map(|deadline| deadline.as_mut().poll(context)) {
            Some(Poll::Ready(())) => Err(io::ErrorKind::TimedOut.into()),
            _ => Ok(()),
        }
    }
}

/// Reads at least HTTP/2's preface, or the head of an HTTP/1 request.
async fn read_greeting(stream: &mut impl Socket) -> io::Result<Vec<u8>> {
    let mut greeting = Vec::with_capacity(1024);
    loop {
        let searched = greeting.len().saturating_sub(3);
        if greeting.len() > MAX_GREETING_BYTES || stream.read_buf(&mut greeting).await? == 0 {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "it sent no HTTP request"));
        }
        // A method starts with a capital letter. This turns away TLS and Kafka clients at once.
        if !greeting[0].is_ascii_uppercase() {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "it does not speak HTTP"));
        }
        let has_blank_line = greeting[searched..].windows(4).any(|it| it == b"\r\n\r\n");
        if greeting.starts_with(PREFACE) || has_blank_line && !PREFACE.starts_with(&greeting) {
            return Ok(greeting);
        }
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
        self.check_deadline(context)?;
        if self.greeting.position() < self.greeting.get_ref().len() as u64 {
            return Pin::new(&mut self.greeting).poll_read(context, buffer);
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
        self.check_deadline(context)?;
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.check_deadline(context)?;
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.check_deadline(context)?;
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
