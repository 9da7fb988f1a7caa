//! Ends a call at its client's deadline with `DEADLINE_EXCEEDED`. tonic would answer `CANCELLED`.

use std::time::Duration;

use axum::extract::Request;
use axum::response::Response;
use tokio::time::{Instant, sleep_until};
use tonic::Status;

/// One tick of tokio's timer, so that this deadline passes before tonic's.
const HEAD_START: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub(crate) struct Deadline(Instant);

/// Runs as the call arrives, which is when tonic starts its own timer.
pub(crate) fn note<B>(mut request: Request<B>) -> Request<B> {
    let header = request.headers().get("grpc-timeout").and_then(|value| value.to_str().ok());
    if let Some(timeout) = header.and_then(parse_timeout) {
        let deadline = Deadline(Instant::now() + timeout.saturating_sub(HEAD_START));
        request.extensions_mut().insert(deadline);
    }
    request
}

pub(crate) async fn run_within(
    deadline: Option<Deadline>,
    call: impl Future<Output = Response>,
) -> Response {
    let Some(Deadline(deadline)) = deadline else { return call.await };
    tokio::select! {
        biased;
        () = sleep_until(deadline) => Status::deadline_exceeded("the deadline has passed").into_http(),
        reply = call => reply,
    }
}

fn parse_timeout(text: &str) -> Option<Duration> {
    let (amount, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit * amount.parse().ok()?)
}
