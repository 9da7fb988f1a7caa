//! The memory for large requests, over all connections.
//!
//! No request ever waits for one that is still arriving, because that sender may have stalled. Half
//! of the memory is for requests that are read straight into it. If that half is full, a request is
//! spooled to a file. Once complete, it is loaded into the other half, which only complete requests
//! use.

use std::io;
use std::time::Duration;

use tidegate_budget::{Budget, Share};
use tokio::sync::watch;

use crate::error::protocol_error;

/// How long a complete request may hold memory that others need, while it waits for its own client.
const GRACE: Duration = Duration::from_secs(1);

pub(crate) struct RequestMemory {
    arriving: Budget,
    complete: Budget,
    /// The number of requests that wait for `complete`.
    waiting: watch::Sender<usize>,
}

impl RequestMemory {
    /// There is always room for one request, whatever `total_bytes` is.
    pub fn new(total_bytes: usize, max_request_bytes: usize) -> Self {
        Self {
            arriving: Budget::new(total_bytes / 2),
            complete: Budget::new((total_bytes / 2).max(max_request_bytes)),
            waiting: watch::Sender::default(),
        }
    }

    pub fn for_arriving(&self, bytes: usize) -> Option<Share> {
        self.arriving.try_take(bytes)
    }

    pub async fn for_complete(&self, bytes: usize) -> Share {
        if let Some(share) = self.complete.try_take(bytes) {
            return share;
        }
        let _counted = Waiting::new(&self.waiting);
        self.complete.take(bytes).await
    }

    /// Completes when a request that is blocked by its own client must give up its memory.
    pub async fn until_needed(&self) -> io::Error {
        tokio::time::sleep(GRACE).await;
        let _ = self.waiting.subscribe().wait_for(|&count| count > 0).await;
        protocol_error("it reads no replies, and others need the memory of its request".into())
    }
}

struct Waiting<'a>(&'a watch::Sender<usize>);

impl<'a> Waiting<'a> {
    fn new(count: &'a watch::Sender<usize>) -> Self {
        count.send_modify(|count| *count += 1);
        Self(count)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}
