//! On the controller's broker: decides when the cluster balances itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tidegate_metadata::config::Layers;
use tidegate_metadata::{Actor, Command, Feature, Image, Intent, PartitionState};
use tidegate_protocol::{ApiError, NodeId, millis};
use tokio::time::{Instant, sleep};

use super::{Balancer, Load};
use crate::caller::Caller;

const CHECK_INTERVAL: Duration = Duration::from_secs(2);
const DISK_INTERVAL: Duration = Duration::from_secs(10);

/// What the controller's broker remembers between its checks.
#[derive(Default)]
struct Watch {
    /// The brokers that took replicas, and those that were gone, when it last balanced.
    balanced_for: Option<[BTreeSet<NodeId>; 2]>,
    down_since: BTreeMap<NodeId, Instant>,
    unsettled_since: Option<Instant>,
    disks_checked_at: Option<Instant>,
}

impl Balancer {
    pub(super) async fn watch(self: Arc<Self>) {
        let mut watch = Watch::default();
        loop {
            sleep(CHECK_INTERVAL).await;
            let image = self.replicas.image();
            if self.controller.controller_id() != Some(self.replicas.id())
                || image.require(Feature::BALANCING).is_err()
                || !Layers::new(&image, &self.config).balances_by_itself()
            {
                watch = Watch::default();
            } else if let Err(error) = self.check(&image, &mut watch).await {
                tracing::debug!(%error, "cannot balance now");
            }
        }
    }

    async fn check(&self, image: &Arc<Image>, watch: &mut Watch) -> Result<(), ApiError> {
        let (config, now) = (&self.config.broker, Instant::now());
        let patience = millis(config.balance_gone_ms);
        let down = image.brokers.keys().filter(|&&id| !image.is_active(id));
        watch.down_since =
            down.map(|id| (*id, watch.down_since.get(id).copied().unwrap_or(now))).collect();
        let gone: BTreeSet<_> = watch
            .down_since
            .iter()
            .filter(|(_, since)| now - **since >= patience)
            .map(|(id, _)| *id)
            .collect();
        // A restart, or a move that is under way, would only be planned around.
        let is_stuck = |state: &PartitionState| {
            let is_copied = state.incoming().iter().all(|id| state.isr.contains(id));
            let awaited = if is_copied { state.target_replicas() } else { state.incoming() };
            awaited.iter().any(|id| gone.contains(id))
        };
        let is_settled = |state: &PartitionState| match state.is_reassigning() {
            true => is_stuck(state) || !state.leader.is_set(),
            false => {
                !state.leader.is_set()
                    || state.replicas.iter().all(|id| state.isr.contains(id) || gone.contains(id))
            }
        };
        let is_unsettled = !image.partitions().all(|(_, _, state)| is_settled(state));
        watch.unsettled_since = is_unsettled.then(|| watch.unsettled_since.unwrap_or(now));
        // One replica that never catches up must not hold up the other partitions for good.
        let may_settle = watch.unsettled_since.is_some_and(|at| now - at < patience);
        if gone.len() < watch.down_since.len() || may_settle {
            return Ok(());
        }
        let members = [
            image.live_brokers().filter(|it| !it.draining).map(|it| it.id()).collect(),
            gone.clone(),
        ];
        let has_changed = watch.balanced_for.as_ref() != Some(&members);
        let stuck = image
            .partitions()
            .filter(|(_, _, it)| it.leader.is_set() && it.is_reassigning() && is_stuck(it));
        let targets: Vec<_> = stuck.map(|(_, id, _)| (id, None)).collect();
        let caller = Caller::acting_as(&Actor::internal());
        // The next plan makes these moves again, without the brokers that are gone. With the same
        // brokers as the last, it could only repeat them.
        if has_changed && !targets.is_empty() {
            return self
                .changes
                .submit(
                    &caller,
                    Command::Reassign { targets, keep_replica_count: false },
                    Intent::Apply,
                )
                .await
                .map(drop);
        }
        let is_urgent = has_changed && !is_unsettled;
        if !is_urgent && watch.disks_checked_at.is_some_and(|at| now - at < DISK_INTERVAL) {
            return Ok(());
        }
        let loads = self.loads(image).await?;
        let is_short = |load: &Load| load.room_bytes(config.balance_disk_percent) == 0;
        // What had no room in the last plan, or was stopped, may go now.
        let needs_repair = gone.iter().any(|&id| image.replica_counts.of(id).holds > 0);
        if has_changed || needs_repair || loads.values().any(is_short) {
            let moves =
                self.carry_out(&caller, image, loads, gone, Intent::Apply).await?.moves.len();
            if moves > 0 {
                tracing::info!(moves, "balancing the cluster");
            }
        }
        watch.disks_checked_at = Some(now);
        // A plan leaves out what is unsettled, so another must follow.
        if !is_unsettled {
            watch.balanced_for = Some(members);
        }
        Ok(())
    }
}
