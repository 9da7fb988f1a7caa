//! The follower's side of replication, and a replica's report for an election.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tidegate_protocol::records::{BatchHeader, Batches};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, NodeId, Offset, Timestamp};
use tokio::time::Instant;

use super::Partition;
use super::fetch_result::{LogFetchResult, Position, Step};
use super::state::{LogKind, ReplicatedLog, State};
use crate::log_report::{LogReport, LogTail};

/// A consumer that waits in a fetch session does not read again until something changes.
const CONSUMER_LIFETIME: Duration = Duration::from_secs(3600);
const SYNC_TIMEOUT: Duration = Duration::from_secs(10);

impl Partition {
    /// Where to fetch from. It first waits until all that is written is as durable as the topic asks.
    pub(crate) async fn position(&self, leader: NodeId) -> Result<Position, ApiError> {
        loop {
            let syncing = {
                let state = &mut *self.state.lock();
                state.check_follower(state.placement.leader_epoch)?;
                if state.placement.leader != leader {
                    return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER.into());
                }
                state.logs.check_writable()?;
                let unsynced = (state.logs.iter_mut())
                    .map(|it| it.when_durable(it.log.end_offset(), &state.config))
                    .find(|sync| !sync.is_done());
                let Some(syncing) = unsynced else { return Ok(position_of(state)) };
                syncing
            };
            syncing.wait(Instant::now() + SYNC_TIMEOUT).await?;
        }
    }

    /// Does what the leader answered to the position `sent`, unless its epoch has ended since.
    pub(crate) async fn follow(
        self: &Arc<Self>,
        sent: Position,
        kind: LogKind,
        result: LogFetchResult,
        body: Bytes,
    ) -> Result<(), ApiError> {
        let (epoch, (sent_end, _)) = (sent.leader_epoch, sent.ends[kind as usize]);
        if kind == LogKind::Outbox && result.step != Step::Nothing {
            self.ensure_outbox().await?;
        }
        if let Step::Truncate(..) | Step::Reset(_) = result.step {
            return Box::pin(self.truncate(epoch, kind, result.step, &body)).await;
        }
        if let Ok(first) = BatchHeader::parse(&body)
            && (first.base_offset + 1..first.next_offset()).contains(&sent_end)
            && first.record_count == 0
        {
            // The leader has replaced lost records with an empty batch, and this log ends among them.
            let step = Step::Truncate(LeaderEpoch::NONE, first.base_offset);
            return Box::pin(self.truncate(epoch, kind, step, &[])).await;
        }

        let (state, now) = (&mut *self.state.lock(), Timestamp::now());
        state.check_follower(epoch)?;
        let Some(log) = state.logs.get_mut(kind) else { return Ok(()) };
        if log.log.end_offset() != sent_end {
            // The log itself would accept the gap, since compaction leaves gaps too.
            return Err(ErrorCode::OFFSET_OUT_OF_RANGE
                .because(format!("a repair has moved the log's end from {sent_end}")));
        }
        let appended =
            log.log.append_replicated(&body, now).inspect_err(|_| self.context.activity.note());
        let has_marker = || Batches::new(&body).flatten().any(|batch| batch.header.is_control());
        if !log.syncs_every_write(&state.config) && has_marker() {
            log.require_sync(log.log.end_offset());
        }
        let has_committed =
            log.raise_high_watermark(result.high_watermark.min(log.log.end_offset()));
        let start = result.log_start.min(log.high_watermark());
        if kind == LogKind::Outbox {
            self.trim_outbox(log, start);
        }
        if start > log.log.start_offset() {
            log.advance_start(start, now)?;
            if kind == LogKind::Main {
                log.request_checkpoint();
            }
        }
        if has_committed && state.follower_read_at.is_some() {
            state.consumer_watches.fire();
        }
        self.advance(state);
        appended.map_err(ApiError::from)
    }

    /// Carries out a [`Step::Truncate`], or a [`Step::Reset`] with the producers' state.
    async fn truncate(
        self: &Arc<Self>,
        epoch: LeaderEpoch,
        kind: LogKind,
        step: Step,
        producers: &[u8],
    ) -> Result<(), ApiError> {
        let _role_lock = self.role_lock.lock().await;
        let (end, earlier_plan, points) = {
            let state = &mut *self.state.lock();
            state.check_follower(epoch)?;
            let Some(ReplicatedLog { log, .. }) = state.logs.get(kind) else { return Ok(()) };
            let (end, leader_end) = match step {
                Step::Truncate(common_epoch, leader_end) => {
                    let own_end = log.end_offset_for_epoch(common_epoch);
                    (own_end.map_or(leader_end, |(_, end)| end.min(leader_end)), leader_end)
                }
                Step::Reset(offset) => (offset, offset),
                Step::Nothing | Step::Append => return Ok(()),
            };
            if kind == LogKind::Main && would_drop_committed(state, end, leader_end) {
                return Err(self.refuse_to_follow(state, end));
            }
            tracing::info!(partition = %self.name, ?kind, end = %log.end_offset(), ?step, "realigning with the leader");
            let earlier_plan = state.logs.get_mut(kind).and_then(|log| log.plan_truncation(end));
            (end, earlier_plan, state.health.lower_for_truncation(kind, end))
        };
        let lowered = self.context.folder.recovery_points().lower_replica(self.key(), points).await;
        let job = {
            let state = &mut *self.state.lock();
            let may_truncate = lowered.map_err(ApiError::from).and(state.check_follower(epoch));
            let Some(log) = state.logs.get_mut(kind) else { return Ok(()) };
            let job = may_truncate.and_then(|()| match step {
                Step::Reset(offset) => Ok(log.log.begin_reset(offset, producers)?),
                _ => (log.log.begin_truncate(end)).ok_or_else(|| {
                    ErrorCode::OFFSET_OUT_OF_RANGE.because("there is nothing to truncate")
                }),
            });
            job.inspect_err(|_| log.cancel_truncation(earlier_plan))?
        };
        self.reopen(kind, job).await.map_err(ApiError::from)
    }

    /// The last defence against a leader that has lost records unnoticed.
    fn refuse_to_follow(&self, state: &mut State, end: Offset) -> ApiError {
        let cause = format!(
            "broker {} holds committed records from offset {end} up to {}, which the leader, broker {}, lacks",
            self.context.me,
            state.logs.main.high_watermark(),
            state.placement.leader
        );
        tracing::error!(partition = %self.name, "keeping its records, and not following: {cause}");
        self.context.activity.note();
        state.health.set_divergence(Some(cause.clone()));
        ErrorCode::KAFKA_STORAGE_ERROR.because(cause)
    }

    /// How far the logs go, at a partition epoch without a leader. `None` if the replica is damaged.
    pub(crate) fn report(&self, partition_epoch: i32) -> Option<LogReport> {
        let state = self.state.lock();
        let tail = |it: &ReplicatedLog| LogTail {
            high_watermark: it.high_watermark(),
            epochs: it.log.epochs_from(it.high_watermark() + -1),
            end: it.log.end_offset(),
            given_up: state.health.points().given_up,
        };
        let is_idle = state.placement.partition_epoch == partition_epoch
            && state.awaits_role_since.is_none()
            && !state.logs.has_failed()
            && state.logs.check_writable().is_ok();
        let tails = || LogKind::BOTH.map(|kind| state.logs.get(kind).map(tail).unwrap_or_default());
        (!state.health.is_damaged())
            .then(|| if is_idle { LogReport::Sound(tails()) } else { LogReport::Busy })
    }

    /// Whether a batch that may not be committed has a linked entry, which must then be kept.
    pub(crate) fn has_uncommitted_links(&self) -> bool {
        let logs = &self.state.lock().logs;
        logs.last_link().is_some_and(|link| link.batch.1 >= logs.main.high_watermark())
    }

    /// How many bytes of another replica's outbox entries this replica may adopt. An entry whose
    /// producer has since written the same batch to the main log was never committed.
    pub(crate) fn bytes_before_first_retry(&self, entries: &[u8]) -> usize {
        let state = self.state.lock();
        let rules = self.producer_rules(&state);
        let headers = Batches::new(entries).map_while(Result::ok).map(|entry| entry.header);
        headers.take_while(|it| !rules.is_superseded(it)).map(|it| it.size_bytes).sum()
    }
}

/// Whether truncating the main log to `end` would drop records that nobody has agreed to lose.
fn would_drop_committed(state: &State, end: Offset, leader_end: Offset) -> bool {
    let (log, high_watermark) = (&state.logs.main.log, state.logs.main.high_watermark());
    let is_voided = log.last_batch_epoch() < state.placement.unclean_epoch;
    // A leader that copied a compacted log may never have seen an epoch whose records are all gone.
    let was_compacted = state.config.cleanup_policy.compact && leader_end >= high_watermark;
    end.max(log.start_offset()) < high_watermark && !is_voided && !was_compacted
}

fn position_of(state: &State) -> Position {
    let end = |kind| {
        let log = state.logs.get(kind).map(|it| &it.log);
        log.map_or((Offset::ZERO, None), |log| (log.end_offset(), log.last_batch_epoch()))
    };
    Position {
        leader_epoch: state.placement.leader_epoch,
        ends: LogKind::BOTH.map(end),
        log_start: state.logs.main.log.start_offset(),
        has_consumers: state.follower_read_at.is_some_and(|at| at.elapsed() < CONSUMER_LIFETIME),
        max_bytes: None,
    }
}
