//! Loads share partitions when they are first needed, and runs each until it closes.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidegate_cluster::{Isolation, Partition, ReplicaManager, Tasks};
use tidegate_coordinator::group::SharePartitionId;
use tidegate_coordinator::share::Place;
use tidegate_metadata::Feature;
use tidegate_metadata::config::{GroupSettings, ShareIsolation, ShareStart, StaticConfig};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, Offset, Timestamp};
use tidegate_rpc::{Network, Rpc};
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::LetterWriter;
use super::loaded::{LoadedPartition, ShareContext};
use super::resume::{self, Resume};
use crate::coordinators::{LoadProgress, LocalGroups};
use crate::offsets::{EARLIEST_TIME, LATEST_TIME, find_offset};
use crate::telemetry::Telemetry;

/// Asks a leader to deliver records to one share group again. The caller has been authorized.
#[derive(Serialize, Deserialize)]
pub(crate) struct Redeliver {
    pub id: SharePartitionId,
    /// The source id of the dead-letter topic's partition.
    pub source: i32,
    /// In order, each dead letter's own place and the offset of its original.
    pub letters: Vec<(Place, Offset)>,
}

impl Rpc for Redeliver {
    const METHOD: &'static str = "share.redeliver.v1";
    /// How many records will be delivered again, and how many retention has removed.
    type Reply = (u64, u64);
}

type Slot = Arc<OnceCell<Arc<LoadedPartition>>>;

pub(crate) struct SharePartitions {
    context: Arc<ShareContext>,
    tasks: Tasks,
    letters: LetterWriter,
    telemetry: Arc<Telemetry>,
    slots: Mutex<HashMap<SharePartitionId, Slot>>,
}

impl SharePartitions {
    pub fn start(
        config: &Arc<StaticConfig>,
        replicas: &Arc<ReplicaManager>,
        network: &Arc<Network>,
        tasks: &Tasks,
        groups: &Arc<LocalGroups>,
        letters: LetterWriter,
        telemetry: &Arc<Telemetry>,
    ) -> Arc<Self> {
        let context = ShareContext {
            config: config.clone(),
            replicas: replicas.clone(),
            network: network.clone(),
        };
        let partitions = Arc::new(Self {
            context: context.into(),
            tasks: tasks.clone(),
            letters,
            telemetry: telemetry.clone(),
            slots: Mutex::default(),
        });
        network.router().serve(&partitions, Self::serve_redeliver);
        network.router().serve(&partitions, |partitions, Resume(id)| async move {
            partitions.current(&id).await.map(drop)
        });
        tasks.spawn(resume::run(partitions.context.clone(), groups.clone(), tasks.clone()));
        partitions
    }

    pub(super) fn lock_duration_ms(&self, group: &str) -> i32 {
        self.context.settings(&self.context.replicas.image(), group).record_lock_duration_ms
    }

    /// The share partition, after the coordinator has confirmed that nobody has reset it.
    pub(super) async fn current(
        self: &Arc<Self>,
        id: &SharePartitionId,
    ) -> Result<Arc<LoadedPartition>, ApiError> {
        let slot = || self.slots.lock().entry(id.clone()).or_default().clone();
        let mut current = slot();
        if let Some(loaded) = current.get() {
            if !loaded.is_closed() && loaded.log.bounds(loaded.leader_epoch).is_ok() {
                loaded.update(|_, _, _| ());
                match loaded.save().await {
                    Err(_) if loaded.is_closed() => {}
                    outcome => return outcome.map(|()| loaded.clone()),
                }
            }
            loaded.close();
            self.remove(id, &current);
            current = slot();
        }
        let loading = current.get_or_try_init(|| self.load(id, current.clone())).await;
        loading.cloned().inspect_err(|_| self.remove(id, &current))
    }

    fn remove(&self, id: &SharePartitionId, slot: &Slot) {
        let mut slots = self.slots.lock();
        if slots.get(id).is_some_and(|current| Arc::ptr_eq(current, slot)) {
            slots.remove(id);
        }
    }

    async fn load(
        self: &Arc<Self>,
        id: &SharePartitionId,
        slot: Slot,
    ) -> Result<Arc<LoadedPartition>, ApiError> {
        let snapshot = self.context.replicas.snapshot();
        let image = &snapshot.image;
        image.require(Feature::SHARE_GROUPS)?;
        let topic = image.names.get(&id.topic_id).and_then(|name| image.topic_behind(name));
        let topic = topic.and_then(|topic| snapshot.topic_by_id(topic.id));
        let log = topic.ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?.partition(id.partition)?.clone();
        let leader_epoch = log.bounds(LeaderEpoch::NONE)?.leader_epoch;
        let first_offset = first_offset(&log, &self.context.settings(image, &id.group_id)).await?;
        let call = LoadProgress { id: id.clone(), leader_epoch, first_offset };
        let progress = self.context.call(&id.group_id, &call, Instant::now()).await?;
        let log_end = log.bounds(leader_epoch)?.log_end;
        let loaded =
            LoadedPartition::new(&self.context, call.id, (log, leader_epoch, log_end), progress);
        self.tasks.spawn(self.clone().run(loaded.clone(), slot));
        Ok(loaded)
    }

    async fn run(self: Arc<Self>, loaded: Arc<LoadedPartition>, slot: Slot) {
        tokio::select! {
            () = loaded.closed.cancelled() => {}
            () = loaded.keep_saved() => {}
            () = loaded.follow_log() => {}
            () = loaded.expire_locks(self.telemetry.metrics()) => {}
            () = self.letters.run(&loaded) => {}
        }
        loaded.close();
        self.remove(&loaded.id, &slot);
    }

    async fn serve_redeliver(
        self: Arc<Self>,
        Redeliver { id, source, letters }: Redeliver,
    ) -> Result<(u64, u64), ApiError> {
        let loaded = self.current(&id).await?;
        let log_start = loaded.log.bounds(loaded.leader_epoch)?.log_start;
        let outcome = loaded.update(|machine, _, _| {
            let (replayed, mut counts) = (machine.last_replayed(source), (0, 0));
            for (letter, original) in letters.into_iter().filter(|(letter, _)| *letter > replayed) {
                let is_kept = original >= log_start;
                machine.replay(source, letter, if is_kept { original } else { Offset::NONE })?;
                *(if is_kept { &mut counts.0 } else { &mut counts.1 }) += 1;
            }
            Ok(counts)
        });
        loaded.save().await.and(outcome)
    }
}

pub(super) fn isolation_of(settings: &GroupSettings) -> Isolation {
    match settings.isolation_level {
        ShareIsolation::ReadUncommitted => Isolation::ReadUncommitted,
        ShareIsolation::ReadCommitted => Isolation::ReadCommitted,
    }
}

/// Where `share.auto.offset.reset` has a group start.
async fn first_offset(log: &Partition, settings: &GroupSettings) -> Result<Offset, ApiError> {
    let find = |time| find_offset(log, time, isolation_of(settings), LeaderEpoch::NONE);
    let time = match settings.auto_offset_reset {
        ShareStart::Latest => LATEST_TIME,
        ShareStart::Earliest => EARLIEST_TIME,
        ShareStart::Age(ms) => Timestamp::now().plus_ms(-ms).max(Timestamp(0)),
    };
    // The end is found first, so that no record that comes between the two is passed over.
    let end = find(LATEST_TIME).await?;
    Ok(find(time).await?.or(end).ok_or(ErrorCode::OFFSET_NOT_AVAILABLE)?.offset)
}
