//! The part of a partition that is in remote storage.
//!
//! The local log knows nothing of it, and simply starts later. So a new replica copies only the tail.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tidegate_metadata::RemoteLog;
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, Offset, ProducerId, Timestamp};
use tidegate_remote::{BLOCK_BYTES, Folder, Retention, Upload};
use tidegate_storage::{FirstBatch, Located, ReadRequest, StorageError, TimeQuery, TimedOffset};

use super::Partition;
use super::state::{Fate, Link, State};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(super) type RemoteRead = BoxFuture<'static, Result<Option<Located>, StorageError>>;

/// What a leader finds when it looks at its two tiers.
pub(crate) struct TierState {
    pub leader_epoch: LeaderEpoch,
    /// With what the leader knows beyond the metadata.
    pub log: RemoteLog,
    /// Whether that must be recorded.
    pub has_news: bool,
    /// The local offsets that are due for upload, and about how many bytes they take.
    pub due: Range<Offset>,
    pub due_bytes: u64,
    pub retention: Retention,
}

impl Partition {
    pub(crate) fn remote_folder(&self) -> Result<Folder, StorageError> {
        let found = self.context.remote.as_ref().zip(self.context.folder.current_cluster_id());
        found.map(|(store, cluster)| Folder::new(store, cluster, self.id)).ok_or_else(|| {
            StorageError::Unavailable {
                folder: "remote storage".into(),
                reason: "this broker has no remote.storage.url".into(),
            }
        })
    }

    pub(super) fn begin_remote_read(&self, log: &RemoteLog, request: ReadRequest) -> RemoteRead {
        let (folder, log) = (self.remote_folder(), Arc::new(log.clone()));
        let wants_bytes = request.max_bytes > 0 || request.first_batch == FirstBatch::AnySize;
        async move { if wants_bytes { Ok(folder?.read(&log, request).await?) } else { Ok(None) } }
            .boxed()
    }

    /// Gives nothing if the read would have to wait for the store, and wakes the readers once it
    /// would not. So a partition that is read from far back holds up no other in the same fetch.
    pub(super) fn unless_cold(
        &self,
        state: &mut State,
        offset: Offset,
        mut reading: RemoteRead,
    ) -> RemoteRead {
        if let Some(outcome) = tokio::task::unconstrained(&mut reading).now_or_never() {
            return std::future::ready(outcome).boxed();
        }
        if state.cold_reads.insert(offset) {
            let partition = self.own.clone();
            tokio::spawn(async move {
                let _ = reading.await;
                if let Some(partition) = partition.upgrade() {
                    let state = &mut *partition.state.lock();
                    state.cold_reads.remove(&offset);
                    state.consumer_watches.fire();
                }
            });
        }
        std::future::ready(Ok(None)).boxed()
    }

    /// `None` unless the indexes are cached, as they are just after a read.
    pub(super) fn remote_aborts(
        &self,
        log: &RemoteLog,
        offsets: Range<Offset>,
    ) -> Option<BTreeSet<(Offset, ProducerId, Offset)>> {
        let folder = self
            .remote_folder()
            .ok()
            .filter(|_| offsets.start >= log.start && offsets.end <= log.end)?;
        tokio::task::unconstrained(folder.aborted(log, offsets)).now_or_never()?.ok()
    }

    /// The fate of an outbox entry whose batch has left the disk. It is [`Fate::Remote`] until the
    /// store has answered, and the outbox is then queued again. So other outboxes never wait for it.
    pub(super) fn fate_in_store(self: &Arc<Self>, state: &mut State, link: Link) -> Fate {
        let (folder, log) = (self.remote_folder().ok(), state.placement.remote.clone());
        let mut asking = async move {
            let (folder, log, offset) = (folder?, log?, link.base_offset);
            let epoch = folder.epoch_at(&log, offset).await.ok()?;
            let aborted = folder.aborted(&log, offset..offset + 1).await.ok()?;
            let is_aborted = aborted.iter().any(|&(_, producer, _)| producer == link.transaction);
            let is_kept = epoch == Some(link.leader_epoch) && !is_aborted;
            Some(if is_kept { Fate::Deliver } else { Fate::Discard })
        }
        .boxed();
        let asking = match tokio::task::unconstrained(&mut asking).now_or_never() {
            Some(Some(fate)) => return fate,
            Some(None) => tokio::time::sleep(RETRY_PAUSE).boxed(),
            None => asking.map(drop).boxed(),
        };
        state.leader.iter_mut().for_each(|leader| leader.delivery.awaits_store = true);
        let partition = self.clone();
        tokio::spawn(async move {
            asking.await;
            let state = &mut *partition.state.lock();
            state.leader.iter_mut().for_each(|leader| leader.delivery.awaits_store = false);
            partition.queue_delivery(state);
        });
        Fate::Remote
    }

    /// Searches both tiers, up to `end`.
    pub async fn lookup(
        &self,
        query: TimeQuery,
        end: Offset,
    ) -> Result<Option<TimedOffset>, ApiError> {
        let (job, remote) = {
            let state = self.state.lock();
            let offsets = state.log_start()..state.local_start().min(end);
            let remote = state.placement.remote.clone().filter(|_| !offsets.is_empty());
            (state.logs.main.log.begin_lookup(query, end)?, remote.map(|log| (log, offsets)))
        };
        let Some((log, offsets)) = remote else { return Ok(job.run().await?) };
        // The store is asked only if it can have the answer, because it may be down.
        let limit_bytes = self.context.config.broker.decompressed_max_bytes as usize;
        let older = async || -> Result<_, ApiError> {
            Ok(self.remote_folder()?.lookup(&log, query, offsets.clone(), limit_bytes).await?)
        };
        if let TimeQuery::AtOrAfter(time) = query {
            if time <= log.max_timestamp
                && let Some(found) = older().await?
            {
                return Ok(Some(found));
            }
            return Ok(job.run().await?);
        }
        let newer = job.run().await?;
        if newer.is_some_and(|newer| newer.timestamp > log.max_timestamp) {
            return Ok(newer);
        }
        let older = older().await?;
        Ok(newer
            .filter(|newer| older.is_none_or(|older| newer.timestamp > older.timestamp))
            .or(older))
    }

    /// The first offset on the disk, and the offsets in remote storage.
    pub fn tiers(&self) -> (Offset, Option<Range<Offset>>) {
        let state = self.state.lock();
        let remote = state.placement.remote.as_ref().map(|log| state.log_start()..log.end);
        (state.local_start().max(state.log_start()), remote.filter(|it| !it.is_empty()))
    }

    /// `None` unless this broker leads a tiered topic's partition.
    pub(crate) fn tier_state(&self, now: Timestamp) -> Option<TierState> {
        let state = &mut *self.state.lock();
        let stand_ins_end = state.leader.as_ref().filter(|_| state.config.is_tiered)?.stand_ins_end;
        let deletable_end = state.deletable_end();
        let (start, recorded) = (state.log_start(), state.placement.remote.as_deref());
        let mut log = recorded.cloned().unwrap_or(RemoteLog {
            end: start,
            listed_start: start,
            ..Default::default()
        });
        (log.start, log.stand_ins_end) = (start, log.stand_ins_end.max(stand_ins_end));
        let has_news = recorded.is_some_and(|it| it.stand_ins_end != log.stand_ins_end);
        let high_watermark = state.logs.main.high_watermark();
        let (local, config, from) = (&mut state.logs.main.log, &state.config, log.end.max(start));
        // Whether a transaction was aborted is stored with its records, so it must have ended.
        let due = from..local
            .settled_end(now, log.uploads_done_at)
            .min(local.last_stable_offset(high_watermark))
            .max(from);
        let newer_bytes = local.size_bytes_from(from);
        let deletes = config.cleanup_policy.delete && deletable_end >= due.end;
        let retention = Retention {
            ms: Some(config.retention_ms).filter(|&ms| deletes && ms >= 0),
            bytes: u64::try_from(config.retention_bytes)
                .ok()
                .filter(|_| deletes)
                .map(|limit| limit.saturating_sub(newer_bytes)),
            now,
        };
        let due_bytes = newer_bytes.saturating_sub(local.size_bytes_from(due.end));
        Some(TierState {
            leader_epoch: state.placement.leader_epoch,
            log,
            has_news,
            due,
            due_bytes,
            retention,
        })
    }

    /// Reads the first of these offsets, up to about `max_bytes`. Every batch is checked, because this
    /// copy will soon be the only one.
    pub(crate) async fn read_for_upload(
        &self,
        epoch: LeaderEpoch,
        due: Range<Offset>,
        max_bytes: usize,
    ) -> Result<Upload, ApiError> {
        let (mut blocks, mut size_bytes, mut offset) = (Vec::new(), 0, due.start);
        let version = self.state.lock().logs.main.log.aborts_version();
        while offset < due.end && size_bytes < max_bytes {
            let request = ReadRequest {
                offset,
                max_bytes: BLOCK_BYTES,
                end_offset: due.end,
                first_batch: FirstBatch::AnySize,
            };
            let job = self.state.lock().logs.main.log.begin_read(request)?;
            let Some(located) = job.always_verifying().run().await? else { break };
            blocks.push(located.range.read().await?);
            (offset, size_bytes) = (located.next_offset, size_bytes + located.range.len);
        }
        let state = self.state.lock();
        state.check_leader(epoch)?;
        let aborted = state.logs.main.log.aborted_as_of(version, due.start, offset);
        Ok(Upload { blocks, aborted: aborted.ok_or(ErrorCode::OFFSET_NOT_AVAILABLE)? })
    }
}
