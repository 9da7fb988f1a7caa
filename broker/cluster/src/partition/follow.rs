//! The follower's side of a fetch.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tidegate_protocol::records::Batches;
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, NodeId, Offset};
use tokio::time::Instant;

use super::{Commit, LaneKind, LaneNews, Partition, Position, State, Step};

const SYNC_TIMEOUT: Duration = Duration::from_secs(10);

/// By lane, the last epoch and the end. The better replica compares greater. The lanes catch up
/// apart, so the intake's epoch says nothing of the main log. It only breaks ties, since a routed
/// record is acknowledged once it is in a main log.
pub(crate) type LogEnd = [(Option<LeaderEpoch>, Offset); 2];

impl Partition {
    /// Where to fetch from, once all that is written is as durable as the topic asks.
    pub(crate) async fn position(&self, leader: NodeId) -> Result<Position, ApiError> {
        loop {
            let syncing = {
                let state = &mut *self.state.lock();
                state.check_follower(state.placement.leader_epoch)?;
                if state.placement.leader != leader {
                    return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER.into());
                }
                let config = state.config.clone();
                state.lanes_mut().try_for_each(|(_, lane)| lane.log.check_writable())?;
                let unsynced = state
                    .lanes_mut()
                    .map(|(_, lane)| lane.when_durable(lane.log.end_offset(), &config))
                    .find(|sync| !sync.is_done());
                match unsynced {
                    Some(sync) => sync,
                    None => return Ok(state.position()),
                }
            };
            Commit::wait(syncing, Instant::now() + SYNC_TIMEOUT).await?;
        }
    }

    /// Does what the leader of `epoch` said, unless the partition has moved on since. `told_end` is
    /// where the leader was told that the log ends.
    pub(crate) async fn follow(
        self: &Arc<Self>,
        epoch: LeaderEpoch,
        kind: LaneKind,
        told_end: Offset,
        news: LaneNews,
        chunk: Bytes,
    ) -> Result<(), ApiError> {
        if kind == LaneKind::Intake && news.step != Step::Nothing {
            self.ensure_intake().await?;
        }
        if let Step::Truncate(..) | Step::Reset(_) = news.step {
            return Box::pin(self.realign(epoch, kind, news.step, &chunk)).await;
        }
        let (state, now) = (&mut *self.state.lock(), crate::now());
        state.check_follower(epoch)?;
        let syncs_anyway = state.config.syncs_every_write();
        let Some(lane) = state.lane_mut(kind) else { return Ok(()) };
        if lane.log.end_offset() != told_end {
            // The log would take the batches after the gap, since compaction leaves gaps too.
            return Err(ErrorCode::OFFSET_OUT_OF_RANGE
                .because(format!("a repair has moved the log's end from {told_end}")));
        }
        let appended =
            lane.log.append_replicated(&chunk, now).inspect_err(|_| self.host.activity.note());
        if !syncs_anyway && Batches::new(&chunk).flatten().any(|batch| batch.header.is_control()) {
            lane.sync_through = lane.log.end_offset();
        }
        lane.high_watermark =
            lane.high_watermark.max(news.high_watermark.min(lane.log.end_offset()));
        let start = news.log_start.min(lane.high_watermark);
        if kind == LaneKind::Intake {
            self.trim_intake(lane, start);
        }
        if start > lane.log.start_offset() {
            lane.log.advance_start_offset(start, lane.high_watermark, now)?;
            lane.wants_checkpoint |= kind == LaneKind::Main;
        }
        self.advance(state);
        appended.map_err(ApiError::from)
    }

    async fn realign(
        self: &Arc<Self>,
        epoch: LeaderEpoch,
        kind: LaneKind,
        step: Step,
        producers: &[u8],
    ) -> Result<(), ApiError> {
        let _turn = self.turn.lock().await;
        let job = {
            let state = &mut *self.state.lock();
            state.check_follower(epoch)?;
            let Some(lane) = state.lane_mut(kind) else { return Ok(()) };
            tracing::info!(partition = %self.name, ?kind, end = %lane.log.end_offset(), ?step, "realigning with the leader");
            let job = match step {
                Step::Truncate(common_epoch, leader_end) => {
                    let own_end = lane
                        .log
                        .end_offset_for_epoch(common_epoch)
                        .map_or(Offset::MAX, |(_, end)| end);
                    let end = leader_end.min(own_end);
                    lane.log.begin_truncate(end).map(|job| (job, end))
                }
                Step::Reset(offset) => Some((lane.log.begin_reset(offset, producers)?, offset)),
                Step::Nothing | Step::Append => None,
            };
            job.map(|(job, end)| {
                lane.truncating_to = lane.truncating_to.min(end);
                job
            })
        };
        match job {
            Some(job) => self.run_repair(kind, job).await.map_err(ApiError::from),
            None => Err(ErrorCode::OFFSET_OUT_OF_RANGE.because("there is nothing to truncate")),
        }
    }

    /// How far the logs go, if this replica has seen the given partition epoch and so stands still.
    pub(crate) fn log_end_at(&self, partition_epoch: i32) -> Option<LogEnd> {
        let state = self.state.lock();
        (state.placement.partition_epoch == partition_epoch)
            .then(|| state.position().ends.map(|(end, last_epoch)| (last_epoch, end)))
    }
}

impl State {
    fn check_follower(&self, epoch: LeaderEpoch) -> Result<(), ApiError> {
        if self.retired || self.leadership.is_some() || self.placement.leader_epoch != epoch {
            return Err(ErrorCode::FENCED_LEADER_EPOCH.into());
        }
        Ok(())
    }

    fn position(&self) -> Position {
        let end = |kind| {
            self.lane(kind).map_or((Offset::ZERO, None), |lane| {
                (lane.log.end_offset(), lane.log.last_batch_epoch())
            })
        };
        Position {
            leader_epoch: self.placement.leader_epoch,
            ends: LaneKind::BOTH.map(end),
            log_start: self.main.log.start_offset(),
        }
    }
}
