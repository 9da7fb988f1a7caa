//! The follower's side of a fetch.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tidegate_protocol::records::{BatchHeader, Batches};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, NodeId, Offset, Timestamp};
use tidegate_storage::RecoveryPoint;
use tokio::time::Instant;

use super::{Commit, Lane, LaneKind, LaneNews, Partition, Position, State, Step};
use crate::controller::{LogTail, Report};

const SYNC_TIMEOUT: Duration = Duration::from_secs(10);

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
        if kind == LaneKind::Outbox && news.step != Step::Nothing {
            self.ensure_outbox().await?;
        }
        if let Step::Truncate(..) | Step::Reset(_) = news.step {
            return Box::pin(self.realign(epoch, kind, news.step, &chunk)).await;
        }
        if let Ok(first) = BatchHeader::parse(&chunk)
            && (first.base_offset..first.next_offset()).contains(&told_end)
            && first.base_offset < told_end
            && first.record_count == 0
        {
            // The leader has given up lost records, and this log ends among them.
            let step = Step::Truncate(LeaderEpoch::NONE, first.base_offset);
            return Box::pin(self.realign(epoch, kind, step, &[])).await;
        }
        let (state, now) = (&mut *self.state.lock(), Timestamp::now());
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
        if kind == LaneKind::Outbox {
            self.trim_outbox(lane, start);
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
        let (end, was_truncating_to, lowered) = {
            let state = &mut *self.state.lock();
            state.check_follower(epoch)?;
            let Some(lane) = state.lane(kind) else { return Ok(()) };
            let (end, leader_end) = match step {
                Step::Truncate(common_epoch, leader_end) => {
                    let own_end = lane.log.end_offset_for_epoch(common_epoch);
                    (own_end.map_or(leader_end, |(_, end)| end.min(leader_end)), leader_end)
                }
                Step::Reset(offset) => (offset, offset),
                Step::Nothing | Step::Append => return Ok(()),
            };
            if kind == LaneKind::Main && state.would_drop_committed(end, leader_end) {
                return Err(self.refuse_to_follow(state, end));
            }
            tracing::info!(partition = %self.name, ?kind, end = %lane.log.end_offset(), ?step, "realigning with the leader");
            let at = kind as usize;
            state.recorded.synced[at] = RecoveryPoint::default();
            if state.recorded.committed[at] > end {
                state.recorded.committed[at] = Offset::ZERO;
            }
            let lowered = state.recorded;
            let Some(lane) = state.lane_mut(kind) else { return Ok(()) };
            let was_truncating_to = lane.truncating_to;
            lane.truncating_to = was_truncating_to.min(end);
            (end, was_truncating_to, lowered)
        };
        // Otherwise a crash would leave a log that falls short of its recovery point.
        let lowering = self.host.folder.recovery_points().lower_replica(self.key(), lowered).await;
        let job = {
            let state = &mut *self.state.lock();
            let may_cut = lowering.map_err(ApiError::from).and(state.check_follower(epoch));
            let Some(lane) = state.lane_mut(kind) else { return Ok(()) };
            let job = may_cut.and_then(|()| match step {
                Step::Reset(offset) => Ok(lane.log.begin_reset(offset, producers)?),
                _ => (lane.log.begin_truncate(end)).ok_or_else(|| {
                    ErrorCode::OFFSET_OUT_OF_RANGE.because("there is nothing to truncate")
                }),
            });
            job.inspect_err(|_| lane.truncating_to = was_truncating_to)?
        };
        self.run_repair(kind, job).await.map_err(ApiError::from)
    }

    /// The last defence against a leader that has lost records unnoticed.
    fn refuse_to_follow(&self, state: &mut State, end: Offset) -> ApiError {
        let cause = format!(
            "broker {} holds committed records from offset {end} up to {}, which the leader, broker {}, lacks",
            self.host.me, state.main.high_watermark, state.placement.leader
        );
        tracing::error!(partition = %self.name, "keeping its records, and not following: {cause}");
        self.host.activity.note();
        ErrorCode::KAFKA_STORAGE_ERROR.because(state.divergence.insert(cause).clone())
    }

    /// How far the logs go, at a partition epoch without a leader. `None` if the replica is damaged.
    pub(crate) fn report(&self, partition_epoch: i32) -> Option<Report> {
        let state = self.state.lock();
        let tail = |lane: &Lane| LogTail {
            high_watermark: lane.high_watermark,
            epochs: lane.log.epochs_from(lane.high_watermark + -1),
            end: lane.log.end_offset(),
            given_up: state.recorded.given_up,
        };
        let is_still = state.placement.partition_epoch == partition_epoch
            && state.awaits_role_since.is_none()
            && state.lanes().all(|lane| lane.log.check_writable().is_ok());
        state.damage.is_none().then(|| match is_still {
            true => Report::Sound(
                LaneKind::BOTH.map(|kind| state.lane(kind).map(tail).unwrap_or_default()),
            ),
            false => Report::Busy,
        })
    }
}

impl State {
    fn check_follower(&self, epoch: LeaderEpoch) -> Result<(), ApiError> {
        if self.retired || self.leadership.is_some() || self.placement.leader_epoch != epoch {
            return Err(ErrorCode::FENCED_LEADER_EPOCH.into());
        }
        if self.damage.is_some() || self.divergence.is_some() {
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER.into());
        }
        Ok(())
    }

    /// Whether cutting the main log at `end` would drop records that nobody has agreed to lose.
    fn would_drop_committed(&self, end: Offset, leader_end: Offset) -> bool {
        let Lane { log, high_watermark, .. } = &self.main;
        let is_voided = log.last_batch_epoch() < self.placement.unclean_epoch;
        // A leader that copied a compacted log may never have seen an epoch whose records are all gone.
        let was_compacted = self.config.cleanup_policy.compact && leader_end >= *high_watermark;
        end.max(log.start_offset()) < *high_watermark && !is_voided && !was_compacted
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
