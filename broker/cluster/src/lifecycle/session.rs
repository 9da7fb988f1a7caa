//! Keeps a registered broker's session alive, and ends it in a controlled shutdown.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tidegate_metadata::config::StaticConfig;
use tidegate_metadata::{BrokerEpoch, Command};
use tidegate_protocol::millis;
use tokio::time::{sleep_until, timeout};

use crate::control::{ControllerClient, Heartbeat, why_deposed};
use crate::replica::{MetadataWriter, ReplicaManager};
use crate::tasks::Tasks;

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Session {
    config: Arc<StaticConfig>,
    controller: Arc<ControllerClient>,
    replicas: Arc<ReplicaManager>,
    writer: Arc<MetadataWriter>,
    tasks: Tasks,
    /// Set once the broker has registered.
    epoch: OnceLock<BrokerEpoch>,
    is_leaving: AtomicBool,
}

impl Session {
    pub fn new(
        config: &Arc<StaticConfig>,
        controller: &Arc<ControllerClient>,
        replicas: &Arc<ReplicaManager>,
        writer: &Arc<MetadataWriter>,
        tasks: &Tasks,
    ) -> Arc<Self> {
        Arc::new(Self {
            config: config.clone(),
            controller: controller.clone(),
            replicas: replicas.clone(),
            writer: writer.clone(),
            tasks: tasks.clone(),
            epoch: OnceLock::new(),
            is_leaving: AtomicBool::new(false),
        })
    }

    pub async fn send_heartbeats(&self, epoch: BrokerEpoch) {
        self.epoch.get_or_init(|| epoch);
        // A heartbeat asks for leaderships, so the first one waits until the logs are open.
        let _ = self.replicas.revisions().wait_for(|&revision| revision >= epoch).await;
        let (broker, mut had_quorum) = (self.replicas.id(), true);
        self.controller.confirm_quorum();
        loop {
            let image = self.controller.newest_image();
            if let Some(reason) = why_deposed(&image, broker, epoch) {
                return self.tasks.fail(reason);
            }
            if image.is_active(broker) && self.config.cluster_listener.is_none() {
                return;
            }
            had_quorum = self.log_change_of_quorum(had_quorum);
            let wants_work = !self.is_leaving.load(Relaxed);
            let heartbeat = Heartbeat { broker, epoch, revision: image.revision, wants_work };
            for voter in self.controller.voters() {
                // Each has a task of its own, so that a slow voter does not delay the others.
                let (controller, tasks) = (self.controller.clone(), self.tasks.clone());
                self.tasks.spawn(async move {
                    if let Some(reason) = controller.send_heartbeat(voter, heartbeat).await {
                        tasks.fail(reason);
                    }
                });
            }
            sleep_until(self.tasks.next_tick(millis(self.config.broker.heartbeat_interval_ms)))
                .await;
        }
    }

    /// Returns whether there is a quorum now.
    fn log_change_of_quorum(&self, had_quorum: bool) -> bool {
        let has_quorum = self.controller.has_quorum();
        match (had_quorum, has_quorum) {
            (true, false) => tracing::error!(
                voters = ?self.controller.voters(),
                "the metadata quorum is lost: this broker reaches no majority of the voters, so \
                 no leader can change"
            ),
            (false, true) => tracing::info!("the metadata quorum is back"),
            _ => {}
        }
        has_quorum
    }

    /// Moves the leaderships to other brokers, and has this one fenced. Returns `false` if there is
    /// no other broker, or this one has not registered.
    pub async fn give_up_partitions(&self) -> bool {
        self.is_leaving.store(true, Relaxed);
        let broker = self.replicas.id();
        let has_others = self.replicas.image().live_brokers().any(|other| other.id() != broker);
        let Some(&epoch) = self.epoch.get().filter(|_| has_others) else { return false };
        let leaving = async {
            let moved = self.writer.submit_own(Command::ShutDown { broker, epoch }).await?;
            self.writer.await_everywhere(moved.revision).await?;
            self.writer.submit_own(Command::Fence { broker, epoch }).await
        };
        if !matches!(timeout(SHUTDOWN_TIMEOUT, leaving).await, Ok(Ok(_))) {
            tracing::warn!("stopping without a confirmed hand-over of leadership");
        }
        true
    }
}
