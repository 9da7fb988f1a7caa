//! What consumers, coordinators and operators may read of a partition.

use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, NodeId, Offset, ProducerId};
use tidegate_storage::{
    AbortsVersion, FirstBatch, Located, ProducerEntry, ReadJob, ReadRequest, StorageError,
};
use tokio::time::Instant;

use super::Partition;
use super::commit::Commit;
use super::remote::RemoteRead;
use super::state::{LogKind, State};
use crate::watcher::Watch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    ReadUncommitted,
    ReadCommitted,
    /// Up to the end of the log, committed or not, as a coordinator loads it.
    Log,
}

impl Isolation {
    pub fn from_code(code: i8) -> Self {
        if code == 1 { Self::ReadCommitted } else { Self::ReadUncommitted }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    pub log_start: Offset,
    pub last_stable: Offset,
    pub high_watermark: Offset,
    pub log_end: Offset,
    pub leader_epoch: LeaderEpoch,
    aborts_version: AbortsVersion,
}

impl Bounds {
    /// The first offset that the reader may not see.
    pub fn end(&self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::ReadCommitted => self.last_stable,
            Isolation::ReadUncommitted => self.high_watermark,
            Isolation::Log => self.log_end,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ReadSpec {
    pub offset: Offset,
    pub max_bytes: usize,
    pub first_batch: FirstBatch,
    pub isolation: Isolation,
    /// The epoch in which the reader believes this broker to lead, if it says.
    pub leader_epoch: LeaderEpoch,
}

#[derive(Debug)]
pub struct Read {
    pub bounds: Bounds,
    pub job: PendingRead,
}

#[expect(clippy::large_enum_variant, reason = "a box would cost every local read an allocation")]
pub enum PendingRead {
    Local(ReadJob),
    Remote(RemoteRead),
}

impl PendingRead {
    #[inline]
    pub async fn run(self) -> Result<Option<Located>, StorageError> {
        match self {
            Self::Local(job) => job.run().await,
            Self::Remote(reading) => reading.await,
        }
    }
}

impl std::fmt::Debug for PendingRead {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("PendingRead")
    }
}

/// A producer's records from `first_offset` up to its marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aborted {
    pub producer_id: ProducerId,
    pub first_offset: Offset,
    pub marker_offset: Offset,
}

/// A replica's figures, for metrics and DescribeLogDirs.
#[derive(Clone, Copy, Debug)]
pub struct ReplicaStatus {
    pub is_leader: bool,
    pub is_writable: bool,
    pub size_bytes: u64,
    pub bounds: Bounds,
    /// On a leader, how many records the slowest follower lacks.
    pub follower_lag: i64,
    pub route_backlog_bytes: u64,
}

impl Partition {
    /// `watch` fires when the bounds next change, or the leader does. It is not taken on an error.
    pub fn read(&self, spec: ReadSpec, watch: Option<Watch>) -> Result<Read, ApiError> {
        let state = &mut *self.state.lock();
        state.check_leader(spec.leader_epoch)?;
        self.begin_read(state, spec, watch)
    }

    /// [`Partition::read`] for a consumer's fetch. It also works on a follower that is in sync, and
    /// never waits for remote storage.
    pub fn read_for_consumer(
        &self,
        spec: ReadSpec,
        watch: Option<Watch>,
    ) -> Result<Read, ApiError> {
        let state = &mut *self.state.lock();
        state.check_in_sync(self.context.me, spec.leader_epoch)?;
        let mut read = self.begin_read(state, spec, watch);
        if state.leader.is_none() {
            state.follower_read_at = Some(Instant::now());
            // Only the leader can tell whether the offset is out of range, or this replica is behind.
            read = read.map_err(|_| ErrorCode::NOT_LEADER_OR_FOLLOWER.into());
        }
        match read? {
            Read { bounds, job: PendingRead::Remote(reading) } => Ok(Read {
                bounds,
                job: PendingRead::Remote(self.unless_cold(state, spec.offset, reading)),
            }),
            local => Ok(local),
        }
    }

    /// On the leader or a follower that is in sync.
    pub fn start_for_consumer(&self, leader_epoch: LeaderEpoch) -> Result<Offset, ApiError> {
        let state = self.state.lock();
        state.check_in_sync(self.context.me, leader_epoch).map(|()| state.log_start())
    }

    /// On the leader: the followers that could serve a consumer at this offset.
    pub fn followers_with(&self, offset: Offset) -> Vec<NodeId> {
        let state = self.state.lock();
        let is_remote = state.placement.remote.as_ref().is_some_and(|it| offset < it.end);
        let members =
            state.leader.iter().flat_map(|leader| leader.in_sync_starts(&state.placement));
        members.filter(|&(_, start)| is_remote || start <= offset).map(|(id, _)| id).collect()
    }

    #[inline]
    fn begin_read(
        &self,
        state: &mut State,
        spec: ReadSpec,
        watch: Option<Watch>,
    ) -> Result<Read, ApiError> {
        let bounds = bounds_of(state);
        let ReadSpec { offset, max_bytes, first_batch, .. } = spec;
        let request =
            ReadRequest { offset, max_bytes, end_offset: bounds.end(spec.isolation), first_batch };
        let job = match &state.placement.remote {
            Some(_) if offset < bounds.log_start => {
                return Err(StorageError::OutOfRange {
                    offset,
                    start: bounds.log_start,
                    end: bounds.log_end,
                }
                .into());
            }
            Some(log) if offset < state.local_start() => {
                PendingRead::Remote(self.begin_remote_read(log, request))
            }
            _ => PendingRead::Local(state.logs.main.log.begin_read(request)?),
        };
        if let Some(watch) = watch {
            state.consumer_watches.add(watch);
        }
        Ok(Read { bounds, job })
    }

    /// The aborted transactions that overlap `from..until`, sorted by first offset, for batches that
    /// were read within `bounds`. `None` if retention or compaction may have forgotten some since:
    /// the batches must then not be served.
    pub fn aborted_transactions(
        &self,
        bounds: &Bounds,
        from: Offset,
        until: Offset,
    ) -> Option<Vec<Aborted>> {
        let state = self.state.lock();
        let (mut found, mut local_from) = (Default::default(), from);
        if let Some(log) = state.placement.remote.as_ref().filter(|_| from < state.local_start()) {
            local_from = state.local_start().min(until);
            found = self.remote_aborts(log, from..local_from)?;
        }
        if local_from == from || local_from < until {
            let local =
                state.logs.main.log.aborted_as_of(bounds.aborts_version, local_from, until)?;
            found
                .extend(local.iter().map(|it| (it.first_offset, it.producer_id, it.marker_offset)));
        }
        Some(
            found
                .into_iter()
                .map(|(first_offset, producer_id, marker_offset)| Aborted {
                    producer_id,
                    first_offset,
                    marker_offset,
                })
                .collect(),
        )
    }

    /// The bounds on the leader. They may lag behind those that the last leader showed.
    pub fn bounds(&self, leader_epoch: LeaderEpoch) -> Result<Bounds, ApiError> {
        let state = &mut *self.state.lock();
        state.check_leader(leader_epoch)?;
        Ok(bounds_of(state))
    }

    /// Like [`Partition::bounds`], but fails until they have reached what any earlier leader showed.
    pub fn settled_bounds(&self, leader_epoch: LeaderEpoch) -> Result<Bounds, ApiError> {
        let state = &mut *self.state.lock();
        state.check_leader(leader_epoch)?;
        if state.logs.main.high_watermark() < state.logs.main.epoch_start() {
            return Err(ErrorCode::OFFSET_NOT_AVAILABLE.into());
        }
        Ok(bounds_of(state))
    }

    /// Waits until all that is in the log now is committed, as a coordinator does when it loads.
    pub fn when_all_committed(&self, leader_epoch: LeaderEpoch) -> Result<Commit, ApiError> {
        let state = &mut *self.state.lock();
        state.check_can_commit(leader_epoch)?;
        Ok(state.logs.main.when_all_committed())
    }

    /// The leader epoch and the offset at `source` of the last batch that came from there, or `NONE`
    /// for both. It waits until that batch is committed here.
    pub async fn last_committed_from(
        &self,
        source: i32,
        deadline: Instant,
    ) -> Result<(LeaderEpoch, Offset), ApiError> {
        let (position, commits) = {
            let state = &mut *self.state.lock();
            state.check_leader(LeaderEpoch::NONE)?;
            let position = self.producer_rules(state).last_position_from(source);
            (position, Vec::from_iter(state.logs.iter_mut().map(|log| log.when_all_committed())))
        };
        let Some(position) = position else { return Ok((LeaderEpoch::NONE, Offset::NONE)) };
        for commit in commits {
            commit.wait(deadline).await?;
        }
        Ok((position.leader_epoch, position.offset))
    }

    pub fn epoch_at(&self, offset: Offset) -> LeaderEpoch {
        self.state.lock().logs.main.log.epoch_at(offset).unwrap_or_default()
    }

    /// The newest epoch that is not above `epoch`, and where it ends or else the log starts.
    pub fn end_of_epoch(
        &self,
        epoch: LeaderEpoch,
        leader_epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, ApiError> {
        let state = self.state.lock();
        state.check_leader(leader_epoch).map(|()| end_of_epoch(&state, epoch))
    }

    /// The same, also on a follower that is in sync.
    pub fn end_of_epoch_for_consumer(
        &self,
        epoch: LeaderEpoch,
        leader_epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, ApiError> {
        let state = self.state.lock();
        state.check_in_sync(self.context.me, leader_epoch).map(|()| end_of_epoch(&state, epoch))
    }

    pub fn producers(&self) -> Vec<(ProducerId, ProducerEntry)> {
        self.state.lock().logs.main.log.producers().map(|(id, entry)| (id, entry.clone())).collect()
    }

    pub(crate) fn end_of(&self, kind: LogKind) -> Offset {
        self.state.lock().logs.get(kind).map_or(Offset::ZERO, |it| it.log.end_offset())
    }

    pub fn status(&self) -> ReplicaStatus {
        let state = &mut *self.state.lock();
        let bounds = bounds_of(state);
        let follower_ends = state.leader.iter().flat_map(|leader| leader.follower_ends());
        let lags = follower_ends.map(|end| bounds.log_end - end.unwrap_or(bounds.log_start));
        ReplicaStatus {
            is_leader: state.leader.is_some(),
            is_writable: state.logs.main.log.check_writable().is_ok(),
            follower_lag: lags.max().unwrap_or(0),
            route_backlog_bytes: state.backlog_bytes(),
            size_bytes: state.logs.iter().map(|it| it.log.size_bytes()).sum(),
            bounds,
        }
    }
}

/// The local log knows no epochs from before its start, so each of those ends there at the latest.
fn end_of_epoch(state: &State, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
    state
        .logs
        .main
        .log
        .end_offset_for_epoch(epoch)
        .map(|(found, end)| (found, end.max(state.local_start())))
}

fn bounds_of(state: &mut State) -> Bounds {
    let (high_watermark, log_start) = (state.logs.main.high_watermark(), state.log_start());
    // All in remote storage is committed and stable, although a new leader may not know it yet.
    let uploaded = state.placement.remote.as_ref().map_or(Offset::ZERO, |it| it.end.max(it.start));
    let uploaded = uploaded.min(state.logs.main.log.end_offset());
    let (log, leader_epoch) = (&mut state.logs.main.log, state.placement.leader_epoch);
    Bounds {
        log_start,
        last_stable: log.last_stable_offset(high_watermark).max(uploaded),
        high_watermark: high_watermark.max(uploaded),
        log_end: log.end_offset(),
        leader_epoch,
        aborts_version: log.aborts_version(),
    }
}
