//! The periodic work on all of a broker's partitions.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::StreamExt;
use tidegate_metadata::{Actor, Command, Intent, ReplicaFailure};
use tidegate_protocol::{Timestamp, millis};
use tokio::time::{Instant, sleep};

use crate::partition::Round;
use crate::{Cluster, Snapshot};

const TICK: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const PARALLEL_CHORES: usize = 16;

/// Whether any partition has changed since each loop last asked. Without it an idle broker would
/// visit every partition at every tick.
#[derive(Default)]
pub(crate) struct Activity(AtomicU8);

impl Activity {
    const FOR_CHORES: u8 = 1;
    const FOR_REPLICAS: u8 = 2;

    /// It mostly only reads, so that busy cores do not fight over the flags.
    pub fn note(&self) {
        let both = Self::FOR_CHORES | Self::FOR_REPLICAS;
        if self.0.load(Relaxed) != both {
            self.0.store(both, Relaxed);
        }
    }

    fn take(&self, flag: u8) -> bool {
        self.0.fetch_and(!flag, Relaxed) & flag != 0
    }
}

impl Cluster {
    pub(crate) async fn keep_up(self: Arc<Self>) {
        self.spawn(self.clone().watch_replicas());
        self.spawn(self.clone().compact());
        self.spawn(self.clone().scrub());
        self.spawn(self.clone().sync_recovery_points());
        let config = &self.config.broker;
        let (retention, checkpoint) =
            (millis(config.retention_check_interval_ms), millis(config.checkpoint_interval_ms));
        let tick = TICK.min(retention).min(checkpoint);
        let [mut began, mut retained, mut checkpointed] = [Instant::now(); 3];
        loop {
            // The chores' own time is part of the tick, or a busy log would outgrow its retention more.
            sleep(tick.saturating_sub(began.elapsed()).max(SHORTEST_PAUSE)).await;
            began = Instant::now();
            let round = Round {
                now: Timestamp::now(),
                retention: is_due(&mut retained, retention, began),
                checkpoint: is_due(&mut checkpointed, checkpoint, began),
            };
            if !(self.host.activity.take(Activity::FOR_CHORES)
                || round.retention
                || round.checkpoint)
            {
                continue;
            }
            let due: Vec<_> = self
                .snapshot()
                .partitions()
                .filter(|partition| partition.begin_upkeep(round))
                .cloned()
                .collect();
            let chores = futures_util::stream::iter(due);
            chores
                .for_each_concurrent(PARALLEL_CHORES, |partition| async move {
                    partition.finish_upkeep().await
                })
                .await;
        }
    }

    /// Apart from the disk's chores, so that a slow disk does not delay a change of ISR.
    async fn watch_replicas(self: Arc<Self>) {
        // The revision of the metadata at which every follower last had everything.
        let mut settled_at = None;
        loop {
            sleep(if self.is_standalone() { TICK } else { TICK / 2 }).await;
            let snapshot = self.snapshot();
            let image = &snapshot.image;
            if !self.host.activity.take(Activity::FOR_REPLICAS)
                && settled_at == Some(image.revision)
            {
                continue;
            }
            let lagging = snapshot.partitions().filter(|partition| partition.review_isr(image));
            settled_at = (lagging.count() == 0).then_some(image.revision);
            self.withdraw_broken(&snapshot).await;
        }
    }

    /// Tells the controller of the replicas that it counts on, and that cannot serve.
    async fn withdraw_broken(&self, snapshot: &Snapshot) {
        let image = &snapshot.image;
        let mut partitions = Vec::new();
        let me = self.id();
        for (id, failure) in snapshot.failures() {
            let Some(state) = image.partition(id) else { continue };
            let is_released = state.damage_of(me).is_some()
                && !state.isr.contains(&me)
                && (!state.counts_on(me) || state.is_last_complete(me));
            if failure.is_damage && !is_released {
                let why = ReplicaFailure::Incomplete(failure.error.to_string());
                partitions.push((id, state.leader_epoch, why));
            } else if image.can_spare(me, state) {
                // This failure may pass, and the last complete replica must then lead at once.
                partitions.push((id, state.leader_epoch, ReplicaFailure::Failed));
            }
        }
        partitions.extend(snapshot.partitions().filter_map(|partition| {
            let (epoch, why) = partition.must_withdraw(image)?;
            Some((partition.id(), epoch, why))
        }));
        if !partitions.is_empty() {
            self.host.activity.note();
            let command = Command::ReportReplicaFailures { broker: self.id(), partitions };
            if let Err(error) = self.submit(command, Actor::internal(), Intent::Apply).await {
                tracing::warn!(%error, "cannot give up partitions whose logs have failed");
            }
        }
    }

    async fn sync_recovery_points(self: Arc<Self>) {
        loop {
            sleep(TICK).await;
            if let Err(error) = self.folder().recovery_points().sync().await {
                tracing::warn!("cannot sync the recovery points: {error}");
            }
        }
    }

    /// One log at a time, so that the memory for keys is taken once.
    async fn compact(self: Arc<Self>) {
        loop {
            sleep(millis(self.config.broker.cleaner_backoff_ms).max(SHORTEST_PAUSE)).await;
            let snapshot = self.snapshot();
            let compacted: Vec<_> = snapshot
                .partitions()
                .filter(|partition| partition.is_compacted())
                .cloned()
                .collect();
            drop(snapshot);
            for partition in compacted {
                partition.compact().await;
            }
        }
    }
}

fn is_due(last: &mut Instant, interval: Duration, now: Instant) -> bool {
    let is_due = now - *last >= interval;
    if is_due {
        *last = now;
    }
    is_due
}
