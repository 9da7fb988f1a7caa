//! Messages between two brokers: a length, a JSON header that lists the sizes of the parts, and
//! the parts.

use std::io;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::FutureExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidegate_rpc::Packet;
use tidegate_storage::Chunk;
use tokio::io::AsyncReadExt;

use crate::error::protocol_error;
use crate::send_buffer::SendBuffer;
use crate::transport::Transport;

const MAX_HEADER_BYTES: usize = 4 << 20;
const MAX_MESSAGE_BYTES: usize = 512 << 20;
const READ_BYTES: usize = 16 << 10;
/// The largest buffer that a connection keeps between messages.
const KEPT_BYTES: usize = 32 << 20;
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
struct Header<T> {
    /// An envelope, or whether the call succeeded.
    about: T,
    /// The packet's head, then each chunk of its body.
    sizes: Vec<usize>,
}

pub(super) struct Link {
    transport: Transport,
    input: BytesMut,
}

impl Link {
    pub fn new(transport: Transport) -> Self {
        Self { transport, input: BytesMut::new() }
    }

    /// Call it only on an idle link, where nothing but the other side's close can arrive.
    pub fn is_open(&mut self) -> bool {
        self.transport.read(&mut [0]).now_or_never().is_none()
    }

    /// Like [`Link::is_open`], but waits until it is not.
    pub async fn until_closed(mut self) {
        let _ = self.transport.read(&mut [0]).await;
    }

    pub async fn send(
        &mut self,
        about: impl Serialize,
        Packet { head, body }: Packet,
    ) -> io::Result<()> {
        let sizes = [head.len()].into_iter().chain(body.iter().map(Chunk::size_bytes)).collect();
        let header = serde_json::to_vec(&Header { about, sizes })?;
        let mut send_buffer = SendBuffer::default();
        send_buffer.bytes = [&(header.len() as u32).to_be_bytes()[..], &header, &head].concat();
        send_buffer.splice(send_buffer.bytes.len(), body);
        send_buffer.send(&mut self.transport, WRITE_TIMEOUT).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<(T, Packet)> {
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
            let wanted = (bytes - self.input.len()).max(READ_BYTES);
            self.input.reserve(wanted);
            if self.transport.read_buf(&mut (&mut self.input).limit(wanted)).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(self.input.split_to(bytes).freeze())
    }
}
