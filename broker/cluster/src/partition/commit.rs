//! Waiting for a log to reach an offset.

use std::collections::VecDeque;

use tidegate_protocol::{ApiError, ErrorCode, Offset};
use tokio::sync::oneshot::{self, error::TryRecvError};
use tokio::time::Instant;

/// Waits for a write to be committed. After an error, the write may or may not have been.
#[derive(Debug)]
#[must_use]
pub struct Commit(Option<oneshot::Receiver<ErrorCode>>);

impl Commit {
    pub const DONE: Self = Self(None);

    pub fn is_done(&self) -> bool {
        self.0.is_none()
    }

    pub async fn wait(self, deadline: Instant) -> Result<(), ApiError> {
        let Some(mut outcome) = self.0 else { return Ok(()) };
        // Most of a request's batches are committed together, and need no timer.
        match outcome.try_recv() {
            Ok(ErrorCode::NONE) => return Ok(()),
            Ok(code) => return Err(code.into()),
            Err(TryRecvError::Closed) => return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER.into()),
            Err(TryRecvError::Empty) => {}
        }
        match tokio::time::timeout_at(deadline, outcome).await {
            Ok(Ok(ErrorCode::NONE)) => Ok(()),
            Ok(code) => Err(code.unwrap_or(ErrorCode::NOT_LEADER_OR_FOLLOWER).into()),
            Err(_) => Err(ErrorCode::REQUEST_TIMED_OUT.into()),
        }
    }
}

/// Sorted by the offset that each waits for.
#[derive(Default)]
pub(super) struct Waiters(VecDeque<(Offset, oneshot::Sender<ErrorCode>)>);

impl Waiters {
    pub fn add(&mut self, end: Offset) -> Commit {
        // While nothing commits, waiters that have timed out would pile up.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|(_, waiter)| !waiter.is_closed());
        }
        let (sender, receiver) = oneshot::channel();
        let place =
            self.0.iter().rposition(|(earlier, _)| *earlier <= end).map_or(0, |place| place + 1);
        self.0.insert(place, (end, sender));
        Commit(Some(receiver))
    }

    pub fn release(&mut self, reached: Offset) {
        while let Some((_, waiter)) = self.0.pop_front_if(|(end, _)| *end <= reached) {
            let _ = waiter.send(ErrorCode::NONE);
        }
    }

    pub fn fail(&mut self, reason: ErrorCode) {
        for (_, waiter) in self.0.drain(..) {
            let _ = waiter.send(reason);
        }
    }
}
