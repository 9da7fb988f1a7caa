//! What consumers, coordinators and operators may read of a partition.

use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, Offset, ProducerId};
use tidegate_storage::{
    AbortedTransaction, AbortsVersion, FirstBatch, LookupJob, ProducerEntry, ReadJob, ReadRequest,
    TimeQuery,
};
use tokio::time::Instant;

use super::Partition;
use super::commit::Commit;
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
    pub job: ReadJob,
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
        let bounds = bounds_of(state);
        let ReadSpec { offset, max_bytes, first_batch, .. } = spec;
        let request =
            ReadRequest { offset, max_bytes, end_offset: bounds.end(spec.isolation), first_batch };
        let job = state.logs.main.log.begin_read(request)?;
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
    ) -> Option<Vec<AbortedTransaction>> {
        self.state.lock().logs.main.log.aborted_as_of(bounds.aborts_version, from, until)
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

    /// The offset at `source` of the last batch that came from there, or [`Offset::NONE`]. It waits
    /// until that batch is committed here.
    pub async fn last_committed_from(
        &self,
        source: i32,
        deadline: Instant,
    ) -> Result<Offset, ApiError> {
        let (position, commits) = {
            let state = &mut *self.state.lock();
            state.check_leader(LeaderEpoch::NONE)?;
            let position = self.producer_rules(state).last_position_from(source);
            (position, Vec::from_iter(state.logs.iter_mut().map(|log| log.when_all_committed())))
        };
        let Some(position) = position else { return Ok(Offset::NONE) };
        for commit in commits {
            commit.wait(deadline).await?;
        }
        Ok(position.offset)
    }

    pub fn begin_lookup(&self, query: TimeQuery, end: Offset) -> Result<LookupJob, ApiError> {
        self.state.lock().logs.main.log.begin_lookup(query, end).map_err(ApiError::from)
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
        state.check_leader(leader_epoch)?;
        let log = &state.logs.main.log;
        Ok(log.end_offset_for_epoch(epoch).map(|(found, end)| (found, end.max(log.start_offset()))))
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

fn bounds_of(state: &mut State) -> Bounds {
    let high_watermark = state.logs.main.high_watermark();
    let (log, leader_epoch) = (&mut state.logs.main.log, state.placement.leader_epoch);
    Bounds {
        log_start: log.start_offset(),
        last_stable: log.last_stable_offset(high_watermark),
        high_watermark,
        log_end: log.end_offset(),
        leader_epoch,
        aborts_version: log.aborts_version(),
    }
}
