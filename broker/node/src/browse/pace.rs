//! Keeps searches from taking the processor and the memory that producers need.

use std::time::Duration;

use tidegate_protocol::{ApiError, ErrorCode};
use tokio::sync::{Mutex, MutexGuard, Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until, timeout};

const MAX_CALLS: usize = 8;
const MAX_WAIT: Duration = Duration::from_secs(10);
/// A shorter rest is put off, because the timer would round it up.
const MIN_REST: Duration = Duration::from_millis(5);

pub(super) struct Pace {
    calls: Semaphore,
    /// Until when the work so far is paid for with rest.
    rested_at: Mutex<Instant>,
}

/// The right to compute. Its holder's time is followed by as much rest, so all searches together
/// use at most half of one core.
pub(super) struct Turn<'a> {
    rested_at: MutexGuard<'a, Instant>,
    began: Instant,
}

impl Default for Pace {
    fn default() -> Self {
        Self { calls: Semaphore::new(MAX_CALLS), rested_at: Mutex::new(Instant::now()) }
    }
}

impl Pace {
    pub async fn admit(&self) -> Result<SemaphorePermit<'_>, ApiError> {
        let permit = timeout(MAX_WAIT, self.calls.acquire()).await.ok().and_then(Result::ok);
        permit.ok_or_else(|| {
            ErrorCode::REQUEST_TIMED_OUT
                .because(format!("this broker is busy with {MAX_CALLS} other searches; try again"))
        })
    }

    pub async fn turn(&self) -> Turn<'_> {
        let rested_at = self.rested_at.lock().await;
        match *rested_at > Instant::now() + MIN_REST {
            true => sleep_until(*rested_at).await,
            false => tokio::task::yield_now().await,
        }
        Turn { rested_at, began: Instant::now() }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *self.rested_at = self.began.max(*self.rested_at) + self.began.elapsed() * 2;
    }
}

#[tokio::test(start_paused = true)]
async fn work_is_followed_by_as_much_rest() {
    let (pace, began) = (Pace::default(), Instant::now());
    for _ in 0..10 {
        let _turn = pace.turn().await;
        tokio::time::advance(Duration::from_millis(100)).await;
    }
    drop(pace.turn().await);
    assert_eq!(began.elapsed().as_secs(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_call_over_the_limit_is_told_why() {
    let pace = Pace::default();
    let _others = pace.calls.acquire_many(MAX_CALLS as u32).await;
    assert!(pace.admit().await.unwrap_err().to_string().contains("busy"));
}
