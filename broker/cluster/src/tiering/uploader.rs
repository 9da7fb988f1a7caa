//! On each leader: uploads settled segments, applies retention, and sweeps up after failures.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tidegate_budget::Budget;
use tidegate_metadata::{Command, PartitionId, RemoteCommand, RemoteLog};
use tidegate_protocol::{ApiError, LeaderEpoch, Timestamp};
use tidegate_remote::Draft;
use tokio::time::{Instant, sleep_until};

use super::TICK;
use crate::partition::{Partition, TierState};
use crate::replica::{MetadataWriter, ReplicaManager, Snapshot};
use crate::tasks::Tasks;

/// A remote segment is written in one call, so a crash leaves no half of one to be paid for.
const SEGMENT_BYTES: usize = 32 << 20;
const MEMORY_BYTES: usize = 4 * SEGMENT_BYTES;
/// Each turn counts for at least this, which bounds their number.
const LEAST_TURN_BYTES: usize = MEMORY_BYTES / 16;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(16);
/// A former leader's upload may land after the new one's first sweep.
const SWEEP_INTERVAL: Duration = Duration::from_secs(6 * 3600);

pub(super) struct Uploader {
    replicas: Arc<ReplicaManager>,
    writer: Arc<MetadataWriter>,
    memory: Budget,
}

/// What a leader remembers of a partition between turns.
#[derive(Clone, Copy, Default)]
struct Record {
    swept: Option<(LeaderEpoch, Instant)>,
    /// After a failure: when it was, and how long to wait.
    failure: Option<(Instant, Duration)>,
    is_running: bool,
}

impl Record {
    fn must_sweep(&self, epoch: LeaderEpoch) -> bool {
        self.swept.is_none_or(|(swept_in, at)| swept_in != epoch || at.elapsed() > SWEEP_INTERVAL)
    }
}

fn has_changes(state: &TierState) -> bool {
    state.has_news || !state.due.is_empty() || state.retention.is_due(&state.log)
}

/// For each tiered partition that this broker leads: its topic, the bytes that are due for upload, and
/// those in remote storage.
pub fn upload_backlogs(replicas: &ReplicaManager) -> Vec<(Arc<str>, u64, u64)> {
    let figures = |it: Arc<Partition>| {
        it.tier_state(Timestamp::now())
            .map(|state| (it.name().topic.clone(), state.due_bytes, state.log.size_bytes))
    };
    tiered_partitions(&replicas.snapshot()).into_iter().filter_map(figures).collect()
}

fn tiered_partitions(snapshot: &Snapshot) -> Vec<Arc<Partition>> {
    let tiered = snapshot.image.topics.values().filter(|topic| topic.is_tiered());
    let ids = tiered.flat_map(|topic| {
        (0..topic.partition_count()).map(|index| PartitionId { topic: topic.id, index })
    });
    ids.filter_map(|id| snapshot.partition(id).ok().cloned()).collect()
}

impl Uploader {
    pub fn new(replicas: &Arc<ReplicaManager>, writer: &Arc<MetadataWriter>) -> Self {
        Self {
            replicas: replicas.clone(),
            writer: writer.clone(),
            memory: Budget::new(MEMORY_BYTES),
        }
    }

    pub async fn run(self, tasks: Tasks) {
        let (mut records, mut turns) =
            (HashMap::<PartitionId, Record>::new(), FuturesUnordered::new());
        let mut next = tasks.next_tick(TICK);
        loop {
            tokio::select! {
                Some((id, record)) = turns.next() => drop(records.insert(id, record)),
                () = sleep_until(next) => {
                    next = tasks.next_tick(TICK);
                    let (snapshot, now) = (self.replicas.snapshot(), Timestamp::now());
                    records.retain(|&id, record| record.is_running || snapshot.partition(id).is_ok());
                    for partition in tiered_partitions(&snapshot) {
                        let Some(state) = partition.tier_state(now) else { continue };
                        let record = records.entry(partition.id()).or_default();
                        let is_due = has_changes(&state) || record.must_sweep(state.leader_epoch);
                        if is_due && !record.is_running && record.failure.is_none_or(|(at, pause)| at.elapsed() >= pause) {
                            turns.push(self.work_on(partition, *record));
                            record.is_running = true;
                        }
                    }
                }
            }
        }
    }

    /// Goes on until nothing is due. Only one of these runs for a partition, so a sweep meets no upload
    /// of this leader that is under way.
    async fn work_on(
        &self,
        partition: Arc<Partition>,
        mut record: Record,
    ) -> (PartitionId, Record) {
        // Garbage that cannot be deleted holds up no upload, so that failure comes last.
        let mut sweep_failure = None;
        while let Some(TierState { due_bytes, .. }) = partition.tier_state(Timestamp::now()) {
            let memory_bytes = (due_bytes as usize).clamp(LEAST_TURN_BYTES, SEGMENT_BYTES);
            let _memory = self.memory.take(memory_bytes).await;
            let Some(mut state) = partition.tier_state(Timestamp::now()) else { break };
            let epoch = state.leader_epoch;
            // After a failure the store may be full, so all that frees room comes before an upload.
            if record.failure.is_some() && state.retention.is_due(&state.log) {
                state.due.end = state.due.start;
            }
            let outcome = if record.must_sweep(epoch) {
                record.swept = Some((epoch, Instant::now()));
                self.sweep(&partition, state).await.map(|deleted| sweep_failure = deleted.err())
            } else if has_changes(&state) {
                self.write_version(&partition, state, memory_bytes).await
            } else if let Some(error) = sweep_failure.take() {
                Err(error)
            } else {
                break;
            };
            if let Err(error) = outcome {
                if record.failure.is_none() && partition.leader_epoch() == Some(epoch) {
                    tracing::warn!(partition = %partition.name(), "cannot update the remote log: {error}");
                }
                let pause = record.failure.map_or(FIRST_PAUSE, |(_, pause)| pause * 2);
                let failure = Some((Instant::now(), pause.min(LONGEST_PAUSE)));
                return (partition.id(), Record { failure, ..Record::default() });
            }
        }
        (partition.id(), Record { failure: None, ..record })
    }

    async fn write_version(
        &self,
        partition: &Partition,
        state: TierState,
        max_bytes: usize,
    ) -> Result<(), ApiError> {
        let TierState { leader_epoch, log, due, mut retention, .. } = state;
        let folder = partition.remote_folder()?;
        let mut draft = Draft::after(&folder, &log, leader_epoch).await?;
        let due_end = (!due.is_empty()).then_some(due.end);
        if due_end.is_some() {
            let upload = partition.read_for_upload(leader_epoch, due, max_bytes).await?;
            let size_bytes: usize = upload.blocks.iter().map(|block| block.len()).sum();
            if size_bytes == 0 {
                return Err(tidegate_protocol::ErrorCode::OFFSET_NOT_AVAILABLE.into());
            }
            // These bytes were counted as local.
            retention.bytes = retention.bytes.map(|limit| limit + size_bytes as u64);
            draft.add(upload, retention.now).await?;
        }
        draft.trim(retention).await?;
        let (start, dropped) = draft.dropped_batches();
        let (mut log, obsolete) = match draft.finish().await {
            // A store that is full takes not even a manifest, so it needs room first.
            Err(error) if due_end.is_none() && !dropped.is_empty() => {
                let raise = RemoteCommand::RaiseStart(partition.id(), start);
                self.writer.submit_own(Command::Remote(raise)).await?;
                folder.delete_in_order(dropped).await?;
                return Err(error.into());
            }
            finished => finished?,
        };
        if Some(log.end) == due_end {
            log.uploads_done_at = retention.now;
        }
        self.record(partition, leader_epoch, log).await?;
        Ok(folder.delete(obsolete).await?)
    }

    /// The outer error means that nothing may be written.
    async fn sweep(
        &self,
        partition: &Partition,
        TierState { leader_epoch, log, .. }: TierState,
    ) -> Result<Result<(), ApiError>, ApiError> {
        let folder = partition.remote_folder()?;
        let names = folder.own_objects(&log).await?;
        let deleting = async {
            let orphans = folder.orphans(names, &log, leader_epoch).await?;
            if !orphans.is_empty() {
                let newer = RemoteLog { version: log.version + 1, ..log };
                self.record(partition, leader_epoch, newer).await?;
                folder.delete(orphans).await?;
            }
            Ok(())
        };
        Ok(deleting.await)
    }

    async fn record(
        &self,
        partition: &Partition,
        epoch: LeaderEpoch,
        log: RemoteLog,
    ) -> Result<(), ApiError> {
        self.writer
            .submit_own(Command::Remote(RemoteCommand::Put(partition.id(), epoch, log)))
            .await
            .map(drop)
    }
}
