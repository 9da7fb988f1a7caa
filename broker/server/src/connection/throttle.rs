//! The pauses that hold a connection to its quota.

use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use tidegate_protocol::Request;
use tidegate_protocol::messages::ProduceRequest;
use tokio::time::{Instant, sleep, sleep_until};

use super::frame_reader::Frame;
use crate::api::Session;

/// How often a waiting producer checks whether its quota has been raised.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// Pauses after a request. A producer's pause ends early if its quota is raised.
pub(super) async fn pause(session: &Session, length: Duration) {
    let end = Instant::now() + length;
    let owed = async {
        if session.caller.call != ProduceRequest::NAME {
            return std::future::pending().await;
        }
        loop {
            match session.node().quotas.produce_pause(&session.caller) {
                left if left <= CHECK_INTERVAL => return sleep(left).await,
                _ => sleep(CHECK_INTERVAL).await,
            }
        }
    };
    tokio::select! {
        () = sleep_until(end) => {}
        () = owed => {}
        () = session.until_ending() => {}
    }
}

/// Runs `handling`, and also returns how long it kept a thread busy. Waiting does not count.
pub(super) async fn timed<T>(handling: impl Future<Output = T>) -> (T, Duration) {
    let (mut handling, mut busy) = (pin!(handling), Duration::ZERO);
    let timing = poll_fn(|context| {
        let started = Instant::now();
        let progress = handling.as_mut().poll(context);
        busy += started.elapsed();
        progress
    });
    (timing.await, busy)
}

/// A request with `acks=0` cannot be told to come back later, so it waits here until its quota lets
/// it in. It goes ahead early if the broker stops, or if other requests need its memory.
pub(super) async fn await_quota(session: &Session, frame: &Frame) {
    let overdrawn = async {
        while session.node().quotas.is_produce_quota_overdrawn(&session.caller) {
            sleep(CHECK_INTERVAL).await;
        }
    };
    let memory = &session.shared.request_memory;
    tokio::select! {
        () = overdrawn => {}
        () = session.until_ending() => {}
        _ = memory.until_needed(), if frame.memory.is_some() => {}
    }
}
