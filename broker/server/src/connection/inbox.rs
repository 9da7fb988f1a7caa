//! Cuts a connection's bytes into frames.
//!
//! A connection borrows a buffer from its thread only while it has bytes in hand, so idle ones hold
//! none. A larger frame reserves memory in two steps, so that a claim alone costs nothing: up to
//! [`LARGE_BYTES`] once it has filled that buffer, and its whole size once it has filled those.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tidegate_budget::{Budget, Share};
use tidegate_protocol::frame::SIZE_PREFIX_BYTES;

use super::protocol_error;
use crate::transport::Transport;

pub(super) const BUFFER_BYTES: usize = 128 << 10;
/// A large frame's first reservation, which holds any request at Kafka's default limits.
const LARGE_BYTES: usize = 1152 << 10;
const SPARES_PER_THREAD: usize = 8;

thread_local! {
    /// Those of [`BUFFER_BYTES`], and those of [`LARGE_BYTES`].
    static SPARES: RefCell<[Vec<BytesMut>; 2]> = RefCell::default();
}

/// The memory for frames, in bytes. A frame draws on each pool at most once,
/// and in this order, so frames cannot hold all of it while they wait for more.
pub(crate) struct RequestMemory {
    large: Budget,
    huge: Budget,
}

impl RequestMemory {
    /// Each pool holds at least one frame, whatever the total.
    pub fn new(total_bytes: usize, max_frame_bytes: usize) -> Self {
        let pool = |least: usize| Budget::new((total_bytes / 2).max(least));
        Self { large: pool(LARGE_BYTES), huge: pool(max_frame_bytes) }
    }
}

pub(super) struct Frame {
    /// Without the size prefix.
    pub bytes: Bytes,
    pub memory: Option<Share>,
}

#[derive(Default)]
pub(super) struct Inbox {
    buffer: BytesMut,
    /// The size that `buffer` was made with, or 0 while there is none.
    buffer_bytes: usize,
    memory: Option<Share>,
}

impl Inbox {
    /// The start of the next frame, as far as it has arrived.
    pub fn peek(&self) -> &[u8] {
        self.buffer.get(SIZE_PREFIX_BYTES..).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// The next frame's size with its prefix, once that has arrived.
    fn wanted_bytes(&self) -> Option<usize> {
        self.buffer
            .first_chunk()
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

    /// Reads more. Returns false at the end of the stream. It can be cancelled without loss.
    pub async fn fill(
        &mut self,
        transport: &mut Transport,
        memory: &RequestMemory,
    ) -> io::Result<bool> {
        if self.buffer_bytes > 0 && self.buffer.len() == self.buffer_bytes {
            self.grow(memory).await;
        }
        std::future::poll_fn(|cx| self.poll_fill(transport, cx)).await
    }

    fn poll_fill(
        &mut self,
        transport: &mut Transport,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<bool>> {
        if self.buffer_bytes == 0 {
            (self.buffer, self.buffer_bytes) = (take_spare(BUFFER_BYTES), BUFFER_BYTES);
        }
        // A large buffer takes its one frame alone, so that it can be given back right after.
        let end = self
            .wanted_bytes()
            .filter(|_| self.buffer_bytes > BUFFER_BYTES)
            .map_or(self.buffer_bytes, |wanted| wanted.min(self.buffer_bytes));
        let room = end - self.buffer.len();
        self.buffer.reserve(room);
        let read = tokio_util::io::poll_read_buf(
            Pin::new(transport),
            cx,
            &mut (&mut self.buffer).limit(room),
        );
        if self.buffer.is_empty() {
            self.release();
        }
        read.map_ok(|bytes| bytes > 0)
    }

    async fn grow(&mut self, memory: &RequestMemory) {
        let wanted = self.wanted_bytes().unwrap_or_default();
        let (size, pool) = if self.buffer_bytes < LARGE_BYTES {
            (LARGE_BYTES, &memory.large)
        } else {
            (wanted, &memory.huge)
        };
        let more = pool.take(size.min(wanted)).await;
        let mut larger = take_spare(size);
        larger.extend_from_slice(&self.buffer);
        self.release();
        (self.buffer, self.buffer_bytes, self.memory) = (larger, size, Some(more));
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
