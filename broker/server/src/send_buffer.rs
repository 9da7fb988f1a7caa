//! Bytes to send, with file ranges spliced in. Large ranges go by `sendfile`, and never pass
//! through this process. Small ones are gathered into one write, and under TLS all are.

use std::cell::Cell;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use tidegate_storage::{Chunk, FileRange};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;

use crate::background_send::{has_live_clients, note_live_reply, send_in_background};
use crate::transport::Transport;

/// Below this, copying a range costs less than a system call of its own.
const SENDFILE_MIN_BYTES: usize = 8 << 10;
/// A reply with a range this large is not corked. Two more packets then hardly count, and under BBR
/// a corked `sendfile` costs over half as much again.
const UNCORKED_MIN_BYTES: usize = 256 << 10;
/// Below this, copying a range takes hardly longer than handing it to another thread.
const BACKGROUND_MIN_BYTES: usize = 128 << 10;
/// The most that is gathered before it is written.
const GATHER_BYTES: usize = 64 << 10;
/// A range is brought into the page cache this much at a time, just before it is sent.
const WARM_BYTES: usize = 2 << 20;
/// The most memory that an idle connection keeps for replies.
const KEPT_BYTES: usize = 4 << 10;

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

#[derive(Default)]
pub(crate) struct SendBuffer {
    pub bytes: Vec<u8>,
    /// Each chunk is sent at its position in `bytes`. The positions are in ascending order.
    splices: Vec<(usize, Chunk)>,
    /// Set by a send that did not finish. Anything sent after that would land in the middle of a
    /// frame.
    is_interrupted: bool,
}

impl SendBuffer {
    pub fn splice(&mut self, position: usize, chunks: impl IntoIterator<Item = Chunk>) {
        self.splices.extend(chunks.into_iter().map(|chunk| (position, chunk)));
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Fails if the peer accepts no bytes for as long as `timeout`.
    pub async fn send(&mut self, transport: &mut Transport, timeout: Duration) -> io::Result<()> {
        if std::mem::replace(&mut self.is_interrupted, true) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        if !self
            .splices
            .iter()
            .any(|(_, it)| matches!(it, Chunk::File(range) if is_long_copy(range)))
        {
            note_live_reply();
        }
        if self.splices.is_empty() {
            write(transport, &self.bytes, timeout).await?;
        } else {
            self.send_spliced(transport, timeout).await?;
        }
        self.is_interrupted = false;
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES);
        match transport {
            Transport::Plain(_) => Ok(()),
            Transport::Tls(stream) => with_timeout(timeout, stream.flush()).await,
        }
    }

    async fn send_spliced(
        &mut self,
        transport: &mut Transport,
        timeout: Duration,
    ) -> io::Result<()> {
        let (mut gathered, mut done, mut is_corked) = (SPARE.take(), 0, false);
        let may_cork = self.splices.iter().all(|(_, it)| it.size_bytes() < UNCORKED_MIN_BYTES);
        for (position, chunk) in std::mem::take(&mut self.splices) {
            gathered.extend_from_slice(&self.bytes[done..position]);
            done = position;
            match (chunk, &*transport) {
                (Chunk::File(range), Transport::Plain(socket))
                    if range.len >= SENDFILE_MIN_BYTES =>
                {
                    if may_cork && !std::mem::replace(&mut is_corked, true) {
                        cork(socket, Cork::In)?;
                    }
                    write(transport, &gathered, timeout).await?;
                    gathered.clear();
                    send_file(transport, &range, timeout).await?;
                }
                (Chunk::File(range), _) => {
                    for warm in pieces(&range, WARM_BYTES) {
                        warm.warm().await.map_err(unreadable)?;
                        for piece in pieces(&warm, GATHER_BYTES) {
                            piece.copy_to(&mut gathered).map_err(unreadable)?;
                            write_if_full(transport, &mut gathered, timeout).await?;
                        }
                    }
                }
                (Chunk::Memory(bytes), _) => {
                    for piece in bytes.chunks(GATHER_BYTES) {
                        gathered.extend_from_slice(piece);
                        write_if_full(transport, &mut gathered, timeout).await?;
                    }
                }
            }
        }
        gathered.extend_from_slice(&self.bytes[done..]);
        write(transport, &gathered, timeout).await?;
        gathered.clear();
        gathered.shrink_to(GATHER_BYTES * 2);
        SPARE.set(gathered);
        match transport {
            Transport::Plain(socket) if is_corked => cork(socket, Cork::Out),
            _ => Ok(()),
        }
    }
}

fn pieces(range: &FileRange, most: usize) -> impl Iterator<Item = FileRange> {
    (0..range.len).step_by(most).map(move |skip| range.slice(skip, most.min(range.len - skip)))
}

fn is_long_copy(range: &FileRange) -> bool {
    range.len >= BACKGROUND_MIN_BYTES && range.file.is_in_memory()
}

async fn send_long_copy(
    socket: &TcpStream,
    range: &FileRange,
    timeout: Duration,
) -> io::Result<()> {
    // The other thread gets a descriptor of its own, in case this connection closes meanwhile.
    let background = has_live_clients().then(|| socket.as_fd().try_clone_to_owned().map(Arc::new));
    let (background, mut sent) = (background.transpose()?, 0);
    while sent < range.len {
        // This thread sends the first piece, and the first after each wait for room.
        sent += send_piece(socket, range, sent, timeout).await?;
        if let Some(socket) = background.clone().filter(|_| sent < range.len) {
            sent += send_in_background(range.slice(sent, range.len - sent), socket).await?;
        }
    }
    Ok(())
}

async fn send_piece(
    socket: &TcpStream,
    range: &FileRange,
    sent: usize,
    timeout: Duration,
) -> io::Result<usize> {
    let sending = socket.async_io(Interest::WRITABLE, || range.send_to(socket.as_fd(), sent));
    progress(with_timeout(timeout, sending).await?)
}

async fn send_file(transport: &Transport, range: &FileRange, timeout: Duration) -> io::Result<()> {
    let Transport::Plain(socket) = transport else { return Err(io::ErrorKind::Unsupported.into()) };
    if is_long_copy(range) {
        return send_long_copy(socket, range, timeout).await;
    }
    for piece in pieces(range, WARM_BYTES) {
        piece.warm().await.map_err(unreadable)?;
        let mut sent = 0;
        while sent < piece.len {
            if sent > 0 {
                tokio::task::yield_now().await;
            }
            sent += send_piece(socket, &piece, sent, timeout).await?;
        }
    }
    Ok(())
}

async fn write_if_full(
    transport: &mut Transport,
    gathered: &mut Vec<u8>,
    timeout: Duration,
) -> io::Result<()> {
    if gathered.len() >= GATHER_BYTES {
        write(transport, gathered, timeout).await?;
        gathered.clear();
        if let Transport::Tls(_) = transport {
            // Encrypting a whole reply at once would keep other clients waiting.
            tokio::task::yield_now().await;
        }
    }
    Ok(())
}

async fn write(transport: &mut Transport, mut bytes: &[u8], timeout: Duration) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[progress(with_timeout(timeout, transport.write(bytes)).await?)?..];
    }
    Ok(())
}

fn progress(sent: usize) -> io::Result<usize> {
    if sent == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(sent) }
}

async fn with_timeout<T>(
    timeout: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    // Most writes go through at once, and need no timer.
    let mut work = std::pin::pin!(work);
    match futures_util::poll!(&mut work) {
        std::task::Poll::Ready(outcome) => outcome,
        std::task::Poll::Pending => tokio::time::timeout(timeout, work).await?,
    }
}

/// The reply's size is already on the wire, so all that is left is to close the connection.
fn unreadable(error: tidegate_storage::StorageError) -> io::Error {
    tracing::warn!("a reply was cut short: {error}");
    io::Error::other(error)
}

#[derive(PartialEq)]
enum Cork {
    In,
    Out,
}

/// Keeps a reply's header, records and trailer from leaving as three packets.
#[cfg(target_os = "linux")]
fn cork(socket: &TcpStream, cork: Cork) -> io::Result<()> {
    Ok(rustix::net::sockopt::set_tcp_cork(socket, cork == Cork::In)?)
}

#[cfg(not(target_os = "linux"))]
fn cork(_: &TcpStream, _: Cork) -> io::Result<()> {
    Ok(())
}
