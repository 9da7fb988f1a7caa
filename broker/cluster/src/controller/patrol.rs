//! What the controller does unasked: fencing, elections and growing the internal topics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tidegate_metadata::{Command, Image, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use tidegate_protocol::millis;
use tokio::time::{Instant, sleep, timeout};

use crate::Cluster;

const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
/// How soon an election that could not be held is tried again, at first.
const FIRST_RETRY: Duration = Duration::from_millis(25);
/// How long a partition may be offline before the log says why. A restart takes less.
const EXPLAIN_AFTER: Duration = Duration::from_secs(3);

impl Cluster {
    pub(super) async fn patrol(self: Arc<Self>) {
        let config = &self.config.broker;
        let pause = if self.is_standalone() {
            REVIEW_INTERVAL
        } else {
            millis(config.heartbeat_interval_ms) / 2
        };
        self.spawn(self.clone().review());
        loop {
            let before = Instant::now();
            sleep(pause).await;
            if before.elapsed() > pause + millis(config.session_timeout_ms) / 4 {
                self.controller.sessions.forgive_all();
            }
            if self.is_standalone() {
                self.quorum.rest_while_leading();
            }
            self.quorum.learn_addresses();
            if let Some(failure) = self.quorum.failure() {
                return self.fail(format!("the metadata quorum stopped: {failure}"));
            }
            let image = self.quorum.image.borrow().clone();
            self.network.router().need_level(image.feature_level);
            if !self.quorum.voters().contains(&self.id()) {
                // It hears no heartbeats, so it must start afresh if it ever gets a vote.
                self.controller.sessions.forgive_all();
            }
            for fence in self.expired_sessions(&image) {
                self.order(fence).await;
            }
        }
    }

    async fn review(self: Arc<Self>) {
        let config = &self.config.broker;
        let rebalance_interval = millis(config.leader_imbalance_check_seconds * 1000);
        let (mut rebalanced, mut quiet_at) = ((Instant::now(), 0), None);
        let (mut pause, mut offline) = (REVIEW_INTERVAL, Offline::default());
        loop {
            let is_due = timeout(pause, self.controller.election_due.notified()).await.is_ok();
            pause = if is_due { FIRST_RETRY } else { REVIEW_INTERVAL.min(pause * 2) };
            if self.quorum.own_term().is_none() {
                continue;
            }
            if let Err(error) = self.quorum.leave_joint_membership().await {
                tracing::warn!(%error, "the quorum's voters are still changing");
            }
            if let Ok(_deciding) = self.controller.term_in_office.try_lock() {
                self.fill_vacancy().await;
            }
            let image = self.quorum.image.borrow().clone();
            if quiet_at != Some(image.revision) {
                let replication_factors = BTreeMap::from([
                    (OFFSETS_TOPIC.into(), config.offsets_topic_replication_factor as usize),
                    (TRANSACTIONS_TOPIC.into(), config.transaction_log_replication_factor as usize),
                ]);
                let has_grown =
                    self.order(Command::GrowInternalTopics { replication_factors }).await;
                let obstacles = self.recover_leaderless(&image).await;
                quiet_at = (has_grown && obstacles.is_none()).then_some(image.revision);
                offline.explain(obstacles.unwrap_or_default());
            }
            if config.auto_leader_rebalance
                && rebalanced.0.elapsed() >= rebalance_interval
                && rebalanced.1 != image.revision
                && self.elect_preferred(&image).await
            {
                rebalanced = (Instant::now(), image.revision);
            }
        }
    }

    /// Gives partitions back to their first replicas, where those are in sync.
    async fn elect_preferred(&self, image: &Image) -> bool {
        let astray = (image.partitions())
            .filter(|(_, _, it)| it.leader != it.replicas[0] && it.isr.contains(&it.replicas[0]));
        self.order(Command::ElectPreferred { partitions: astray.map(|(_, id, _)| id).collect() })
            .await
    }
}

/// Logs why partitions are offline, once the reason has held for a while.
#[derive(Default)]
struct Offline {
    reason: String,
    explain_at: Option<Instant>,
}

impl Offline {
    fn explain(&mut self, reason: String) {
        if reason != self.reason {
            let explain_at = (!reason.is_empty()).then(|| Instant::now() + EXPLAIN_AFTER);
            *self = Self { reason, explain_at };
        } else if self.explain_at.take_if(|at| *at <= Instant::now()).is_some() {
            tracing::error!(
                "partitions are offline: {reason}. Bring the missing brokers or files back, or go on \
                 without their records with `tidegate cluster accept-loss TOPIC`"
            );
        }
    }
}
