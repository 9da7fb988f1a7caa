//! The produce replies of one connection that wait for disks and replicas, in request order.

use std::collections::VecDeque;
use std::io;
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tidegate_node::{Metrics, PendingProduce};
use tidegate_protocol::Request;
use tidegate_protocol::frame::RequestHead;
use tidegate_protocol::messages::{ProduceRequest, ProduceResponse};
use tokio::time::Instant;

use crate::api::write_reply;
use crate::error::protocol_error;
use crate::send_buffer::SendBuffer;

/// While this many replies are queued, the connection is not read.
const MAX_QUEUED: usize = 128;

#[derive(Default)]
pub(super) struct Replies(VecDeque<(RequestHead, Instant, BoxFuture<'static, ProduceResponse>)>);

impl Replies {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_QUEUED
    }

    pub fn push(
        &mut self,
        metrics: &Metrics,
        head: RequestHead,
        arrived: Instant,
        pending: PendingProduce,
        send_buffer: &mut SendBuffer,
    ) {
        if self.is_empty() && pending.is_settled() {
            write_reply::<ProduceRequest>(metrics, head, arrived, pending.response(), send_buffer);
        } else {
            self.0.push_back((head, arrived, pending.settle().boxed()));
        }
    }

    /// Waits for the first reply, and moves it and all that are ready behind it to the send buffer.
    /// It can be cancelled without loss.
    pub async fn deliver(&mut self, metrics: &Metrics, send_buffer: &mut SendBuffer) {
        std::future::poll_fn(|cx| {
            let queued = self.0.len();
            while let Some((head, arrived, reply)) = self.0.front_mut()
                && let Poll::Ready(response) = reply.poll_unpin(cx)
            {
                write_reply::<ProduceRequest>(metrics, *head, *arrived, &response, send_buffer);
                self.0.pop_front();
            }
            if self.0.len() < queued { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

/// With `acks=0` there is no reply, so closing the connection is the only way to show an error.
pub(super) fn account_unanswered(
    metrics: &Metrics,
    arrived: Instant,
    response: &ProduceResponse,
) -> io::Result<()> {
    let metrics = metrics.api(ProduceRequest::KEY, ProduceRequest::NAME);
    metrics.latency.observe(arrived.elapsed());
    let mut partitions = response.responses.iter().flat_map(|topic| &topic.partition_responses);
    let Some(refused) = partitions.find(|partition| !partition.error_code.is_ok()) else {
        return Ok(());
    };
    metrics.count_error(refused.error_code);
    Err(protocol_error(format!("a produce request with acks=0 failed with {}", refused.error_code)))
}
