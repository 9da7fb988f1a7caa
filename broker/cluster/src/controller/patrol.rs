//! What the controller does unasked: fencing, elections and growing the internal topics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tidegate_metadata::{Command, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use tokio::time::{Instant, sleep};

use crate::{Cluster, millis};

const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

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
        let (mut rebalanced, mut quiet_at) = (Instant::now(), None);
        loop {
            sleep(REVIEW_INTERVAL).await;
            if self.quorum.own_term().is_none() {
                continue;
            }
            if let Err(error) = self.quorum.leave_joint_membership().await {
                tracing::warn!(%error, "the quorum's voters are still changing");
            }
            let image = self.quorum.image.borrow().clone();
            if quiet_at != Some(image.revision) {
                let replication_factors = BTreeMap::from([
                    (OFFSETS_TOPIC.into(), config.offsets_topic_replication_factor as usize),
                    (TRANSACTIONS_TOPIC.into(), config.transaction_log_replication_factor as usize),
                ]);
                let has_grown =
                    self.order(Command::GrowInternalTopics { replication_factors }).await;
                let has_leaders = self.recover_leaderless(&image).await;
                quiet_at = (has_grown && has_leaders).then_some(image.revision);
            }
            if config.auto_leader_rebalance && rebalanced.elapsed() >= rebalance_interval {
                rebalanced = Instant::now();
                let astray =
                    image.partitions().filter(|(_, _, state)| state.leader != state.replicas[0]);
                self.order(Command::ElectPreferred {
                    partitions: astray.map(|(_, id, _)| id).collect(),
                })
                .await;
            }
        }
    }
}
