//! Cuts a connection's bytes into frames.
//!
//! A connection borrows a buffer from its thread only while it has bytes to process, so one that
//! is idle or waits holds none. A frame that outgrows the buffer moves to memory of its own, or to the
//! spool.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tidegate_budget::Share;
use tidegate_protocol::frame::SIZE_PREFIX_BYTES;

use crate::error::protocol_error;
use crate::shared::{RequestMemory, Spool, SpooledRequest};
use crate::transport::Transport;

pub(super) const BUFFER_BYTES: usize = 128 << 10;
/// The size of the reusable large buffers, which hold any request at Kafka's default limits.
const LARGE_BYTES: usize = 1152 << 10;
const SPARES_PER_THREAD: usize = 8;

thread_local! {
    /// The spare buffers of [`BUFFER_BYTES`], and those of [`LARGE_BYTES`].
    static SPARES: RefCell<[Vec<BytesMut>; 2]> = RefCell::default();
}

pub(super) struct Frame {
    /// Without the size prefix.
    pub bytes: Bytes,
    pub memory: Option<Share>,
}

#[derive(Default)]
pub(super) struct FrameReader {
    buffer: BytesMut,
    /// The size that `buffer` was made with, or 0 while it holds only what [`Self::park`] kept.
    buffer_bytes: usize,
    memory: Option<Share>,
    /// The start of the current frame, if it is in the spool and `buffer` holds only a later part.
    spooled: Option<Box<SpooledRequest>>,
}

impl FrameReader {
    /// The start of the next frame, as far as it has arrived.
    pub fn peek(&self) -> &[u8] {
        self.buffer.get(SIZE_PREFIX_BYTES..).filter(|_| self.spooled.is_none()).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty() && self.spooled.is_none()
    }

    /// The next frame's size with its prefix, once that has arrived.
    fn wanted_bytes(&self) -> Option<usize> {
        self.buffer
            .first_chunk()
            .filter(|_| self.spooled.is_none())
            .map(|prefix| u32::from_be_bytes(*prefix) as usize + SIZE_PREFIX_BYTES)
    }

    pub fn next_frame(&mut self, max_bytes: usize) -> io::Result<Option<Frame>> {
        let Some(wanted) = self.wanted_bytes() else { return Ok(None) };
        let size = wanted - SIZE_PREFIX_BYTES;
        if size > max_bytes {
            let hint = if self.buffer[0] == 0x16 { "; is the client using TLS?" } else { "" };
            return Err(protocol_error(format!(
                "a request claims {size} bytes, and the limit is {max_bytes}{hint}"
            )));
        }
        if self.buffer.len() < wanted {
            return Ok(None);
        }
        self.buffer.advance(SIZE_PREFIX_BYTES);
        let frame =
            Frame { bytes: self.buffer.split_to(size).freeze(), memory: self.memory.take() };
        if self.buffer_bytes > BUFFER_BYTES {
            self.release();
        }
        Ok(Some(frame))
    }

    /// Gives the buffer back before a request that may wait for long, such as a fetch. The frame and
    /// the bytes after it move to memory of their own size.
    pub fn park(&mut self, frame: &mut Frame) {
        if frame.memory.is_none() {
            frame.bytes = Bytes::copy_from_slice(&frame.bytes);
        }
        if self.buffer_bytes > 0 {
            let rest = BytesMut::from(&self.buffer[..]);
            self.release();
            self.buffer = rest;
        }
    }

    /// Whether [`Self::grow`] must come before the next read.
    pub fn is_full(&self) -> bool {
        self.buffer_bytes > 0 && self.buffer.len() == self.read_limit()
    }

    /// A large frame is read by itself, so that its memory can be given back right after.
    fn read_limit(&self) -> usize {
        let own = self.wanted_bytes().filter(|_| self.memory.is_some());
        let missing = self.spooled.as_ref().map(|spooled| spooled.missing_bytes);
        missing.or(own).map_or(self.buffer_bytes, |limit| limit.min(self.buffer_bytes))
    }

    /// Reads more. Returns false at the end of the stream. It can be cancelled without loss.
    pub async fn fill(&mut self, transport: &mut Transport) -> io::Result<bool> {
        std::future::poll_fn(|cx| self.poll_fill(transport, cx)).await
    }

    fn poll_fill(
        &mut self,
        transport: &mut Transport,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<bool>> {
        if self.buffer_bytes == 0 {
            let parked = std::mem::replace(&mut self.buffer, take_spare(BUFFER_BYTES));
            self.buffer.extend_from_slice(&parked);
            self.buffer_bytes = BUFFER_BYTES;
        }
        let remaining = self.read_limit() - self.buffer.len();
        self.buffer.reserve(remaining);
        let read = tokio_util::io::poll_read_buf(
            Pin::new(transport),
            cx,
            &mut (&mut self.buffer).limit(remaining),
        );
        if self.buffer.is_empty() {
            self.release();
        }
        read.map_ok(|bytes| bytes > 0)
    }

    /// Moves an incomplete frame that fills the buffer to a larger buffer, or to the spool. If the
    /// spool then has the whole frame, loads it.
    pub async fn grow(&mut self, memory: &RequestMemory, spool: &Spool) -> io::Result<()> {
        let wanted = self.wanted_bytes();
        if let Some(wanted) = wanted
            && let Some(share) = memory.for_arriving(wanted)
        {
            let size = wanted.max(LARGE_BYTES);
            let mut larger = take_spare(size);
            larger.extend_from_slice(&self.buffer);
            self.release();
            (self.buffer, self.buffer_bytes, self.memory) = (larger, size, Some(share));
            return Ok(());
        }
        let begin = || Box::new(spool.begin(wanted.unwrap_or_default()));
        let mut request = self.spooled.take().unwrap_or_else(begin);
        spool.append(&mut request, self.buffer.split().freeze()).await?;
        self.release();
        if request.missing_bytes > 0 {
            self.spooled = Some(request);
            return Ok(());
        }
        self.memory = Some(memory.for_complete(request.size_bytes).await);
        self.buffer = request.read().await?.into();
        self.buffer_bytes = self.buffer.len();
        Ok(())
    }

    fn release(&mut self) {
        let mut buffer = std::mem::take(&mut self.buffer);
        buffer.clear();
        if let Some(class) = class_of(std::mem::take(&mut self.buffer_bytes)) {
            SPARES.with_borrow_mut(|spares| {
                if spares[class].len() < SPARES_PER_THREAD {
                    spares[class].push(buffer);
                }
            });
        }
    }
}

fn class_of(size: usize) -> Option<usize> {
    [BUFFER_BYTES, LARGE_BYTES].iter().position(|&class| class == size)
}

fn take_spare(size: usize) -> BytesMut {
    let spare =
        class_of(size).and_then(|class| SPARES.with_borrow_mut(|spares| spares[class].pop()));
    // A spare whose last frame is still in use cannot be reclaimed.
    spare
        .and_then(|mut spare| spare.try_reclaim(size).then_some(spare))
        .unwrap_or_else(|| BytesMut::with_capacity(size))
}
