//! What the controller does unasked: it elects leaders, grows the internal topics, and keeps the
//! quorum's voters complete.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tidegate_metadata::config::{ReplicationConfig, StaticConfig};
use tidegate_metadata::{Command, Image, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use tidegate_protocol::millis;
use tidegate_rpc::Network;
use tokio::time::{Instant, timeout_at};

use super::controller::Controller;
use super::elections::{Election, compare_logs};
use crate::quorum::Quorum;
use crate::tasks::Tasks;

const INTERVAL: Duration = Duration::from_secs(1);
/// How soon an election that could not be held is tried again, at first.
const FIRST_RETRY: Duration = Duration::from_millis(25);
/// How long a partition may be offline before the log says why. A restart takes less.
const EXPLAIN_AFTER: Duration = Duration::from_secs(3);
/// How many offline partitions a log line explains.
const EXPLAINED_PARTITIONS: usize = 5;

pub(super) struct PeriodicTasks {
    controller: Arc<Controller>,
    quorum: Arc<Quorum>,
    network: Arc<Network>,
    config: Arc<StaticConfig>,
}

impl PeriodicTasks {
    pub fn new(
        controller: &Arc<Controller>,
        quorum: &Arc<Quorum>,
        network: &Arc<Network>,
        config: &Arc<StaticConfig>,
    ) -> Self {
        Self {
            controller: controller.clone(),
            quorum: quorum.clone(),
            network: network.clone(),
            config: config.clone(),
        }
    }

    pub async fn run(self, tasks: Tasks) {
        let config = &self.config.broker;
        let rebalance_interval = millis(config.leader_imbalance_check_seconds * 1000);
        let (mut rebalanced_at, mut rebalanced_revision) = (Instant::now(), 0);
        // The revision at which there was last nothing to grow and nothing to elect.
        let mut idle_revision = None;
        let (mut pause, mut offline) = (INTERVAL, OfflineLog::default());
        loop {
            let is_due =
                timeout_at(tasks.next_tick(pause), self.controller.election_due()).await.is_ok();
            pause = if is_due { FIRST_RETRY } else { INTERVAL.min(pause * 2) };
            if self.quorum.own_term().is_none() {
                continue;
            }
            if let Err(error) = self.quorum.leave_joint_membership().await {
                tracing::warn!(%error, "the quorum's voters are still changing");
            }
            self.controller.fill_vacancy_if_idle().await;
            let image = self.quorum.image();
            if idle_revision != Some(image.revision) {
                let has_grown = self.grow_internal_topics().await;
                let obstacles = self.elect_missing_leaders(&image).await;
                idle_revision = (has_grown && obstacles.is_none()).then_some(image.revision);
                offline.explain(obstacles.unwrap_or_default());
            }
            if config.auto_leader_rebalance
                && rebalanced_at.elapsed() >= rebalance_interval
                && rebalanced_revision != image.revision
                && self.elect_preferred(&image).await
            {
                (rebalanced_at, rebalanced_revision) = (Instant::now(), image.revision);
            }
        }
    }

    async fn grow_internal_topics(&self) -> bool {
        let config = &self.config.broker;
        let replication_factors = BTreeMap::from([
            (OFFSETS_TOPIC.into(), config.offsets_topic_replication_factor as usize),
            (TRANSACTIONS_TOPIC.into(), config.transaction_log_replication_factor as usize),
        ]);
        self.controller.execute_own(Command::GrowInternalTopics { replication_factors }).await
    }

    /// Returns `None` if no partition needed a leader. Otherwise it returns why some stay offline,
    /// which is empty if none does.
    async fn elect_missing_leaders(&self, image: &Image) -> Option<String> {
        let elections: Vec<_> = (image.partitions())
            .filter(|(_, _, it)| {
                !it.leader.is_set() && it.replicas.iter().any(|&id| image.is_active(id))
            })
            .map(|(topic, partition, state)| Election {
                partition,
                may_be_unclean: state.loss_accepted
                    || ReplicationConfig::of(image, topic).unclean_leader_election,
            })
            .collect();
        if elections.is_empty() {
            return None;
        }
        let outcomes = compare_logs(&self.network, image, &elections).await;
        let winners: Vec<_> = outcomes.iter().flatten().copied().collect();
        if !winners.is_empty() {
            self.controller.execute_own(Command::ElectBestLogs { winners }).await;
        }
        let offline = elections.iter().zip(outcomes).filter_map(|(election, outcome)| {
            let id = election.partition;
            Some(format!("{}-{}: {}", image.names[&id.topic], id.index, outcome.err()?))
        });
        Some(offline.take(EXPLAINED_PARTITIONS).collect::<Vec<_>>().join(". "))
    }

    /// Gives partitions back to their first replicas, where those are in sync.
    async fn elect_preferred(&self, image: &Image) -> bool {
        let displaced = (image.partitions())
            .filter(|(_, _, it)| it.leader != it.replicas[0] && it.isr.contains(&it.replicas[0]));
        self.controller
            .execute_own(Command::ElectPreferred {
                partitions: displaced.map(|(_, id, _)| id).collect(),
            })
            .await
    }
}

/// Logs why partitions are offline, once the reason has held for a while.
#[derive(Default)]
struct OfflineLog {
    reason: String,
    explain_at: Option<Instant>,
}

impl OfflineLog {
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
