//! A broker's background tasks, which all end when it stops.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

#[derive(Clone)]
pub struct Tasks {
    stopped: CancellationToken,
    /// The first reason that a task gave for stopping the broker.
    failure: watch::Sender<Option<String>>,
    started: Instant,
}

impl Default for Tasks {
    fn default() -> Self {
        let (stopped, failure) = Default::default();
        Self { stopped, failure, started: Instant::now() }
    }
}

impl Tasks {
    /// Runs `task` until the broker stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<Option<()>> {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(task))
    }

    /// Holds `service` until the broker stops. A router holds its handlers' owners only weakly.
    pub fn keep_alive(&self, service: Arc<impl Send + Sync + 'static>) {
        self.spawn(async move {
            let _service = service;
            std::future::pending().await
        });
    }

    /// The next multiple of `interval` since the broker started. Loops that sleep until then wake
    /// together, and waking is most of what an idle broker costs.
    pub fn next_tick(&self, interval: Duration) -> Instant {
        let now = Instant::now();
        let past_nanos = (now - self.started).as_nanos() % interval.as_nanos();
        now + interval - Duration::from_nanos(past_nanos as u64)
    }

    /// Reports that the broker cannot go on.
    pub(crate) fn fail(&self, reason: String) {
        self.failure.send_modify(|first| *first = first.take().or(Some(reason)));
    }

    pub(crate) async fn failed(&self) -> String {
        let mut failure = self.failure.subscribe();
        let reason = failure.wait_for(Option::is_some).await;
        reason.ok().and_then(|reason| reason.clone()).unwrap_or_default()
    }

    pub(crate) fn stop(&self) {
        self.stopped.cancel();
    }
}
