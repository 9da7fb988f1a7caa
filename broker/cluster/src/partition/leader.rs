//! The leader's side of replication: it serves followers, and proposes changes of the ISR.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tidegate_metadata::{BrokerEpoch, Image, IsrChange};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, NodeId, Offset, millis};
use tidegate_storage::{Chunk, FirstBatch, ReadJob, ReadRequest};
use tokio::time::Instant;

use super::Partition;
use super::fetch_result::{LogFetchResult, Position, Step};
use super::state::{FollowerProgress, LogKind, ReplicatedLog, State};
use crate::watcher::Watch;

/// The answer for one log. It is decided under the mutex, and read without it.
enum Plan {
    Read(Box<ReadJob>),
    Step(Step),
    Reset(BoxFuture<'static, tidegate_storage::Result<(Offset, Bytes)>>),
}

struct Answer {
    step: Step,
    chunk: Option<Chunk>,
    /// Where the follower's log ends after a [`Step::Append`].
    end: Option<Offset>,
}

impl Answer {
    fn only(step: Step) -> Self {
        Self { step, chunk: None, end: None }
    }
}

impl Partition {
    /// Records how far the follower is, and returns what it needs next.
    pub(crate) async fn serve_follower(
        self: &Arc<Self>,
        (follower, broker_epoch): (NodeId, BrokerEpoch),
        position: Position,
        max_bytes: usize,
        image: &Image,
        watch: Option<Watch>,
    ) -> Result<([LogFetchResult; 2], Vec<Chunk>), ApiError> {
        let ends = position.ends.map(|(end, _)| end);
        let ([main, outbox], must_verify, linked_end, mut results) = {
            let state = &mut *self.state.lock();
            state.check_leader(position.leader_epoch)?;
            let [main, outbox] = LogKind::BOTH
                .map(|kind| plan(state.logs.get(kind), position.ends[kind as usize], max_bytes));
            let mut plans = [main?, outbox?];
            if matches!(plans[0], Plan::Step(Step::Truncate(..)) | Plan::Reset(_)) {
                // The follower keeps its linked entries until their batches are gone.
                plans[1] = Plan::Step(Step::Nothing);
            }
            let logs_match =
                plans.iter().all(|plan| matches!(plan, Plan::Read(_) | Plan::Step(Step::Nothing)));
            let progress = FollowerProgress { broker_epoch, ends, log_start: position.log_start };
            let sends_from =
                [0, 1].map(|log| matches!(plans[log], Plan::Read(_)).then_some(ends[log]));
            let leader = state.leader.as_mut().ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
            leader.announces_commits |= position.has_consumers;
            let is_repeated =
                leader.note_fetch(follower, logs_match.then_some(progress), sends_from)?;
            // A follower asks again for batches that it found damaged. A follower that is catching up
            // gets old batches, whose offsets and epochs it cannot check by itself.
            let is_catching_up = !state.placement.isr.contains(&follower);
            let must_verify = is_repeated.map(|is_repeated| is_repeated || is_catching_up);
            self.expand_isr_locked(state, image);
            self.advance(state);
            if let Some(watch) = watch {
                state.follower_watches.add(watch);
            }
            let linked_end = state.logs.last_link().map(|link| link.entry_end);
            (
                plans,
                must_verify,
                linked_end,
                LogKind::BOTH.map(|kind| offsets_of(state.logs.get(kind))),
            )
        };
        let run = async |plan: Plan, kind: LogKind| {
            (plan.run(kind, must_verify[kind as usize]).await).inspect_err(|_| {
                self.note_failed_read(&mut self.state.lock(), kind, ends[kind as usize])
            })
        };
        let outbox = run(outbox, LogKind::Outbox).await?;
        // A follower gets no batch ahead of the batch's linked entry.
        let has_entries = match outbox.step {
            Step::Nothing => true,
            _ => linked_end.is_none() || outbox.end >= linked_end,
        };
        let is_held_back = matches!(main, Plan::Read(_)) && !has_entries;
        let main =
            run(if is_held_back { Plan::Step(Step::Nothing) } else { main }, LogKind::Main).await?;
        (results[0].step, results[1].step) = (main.step, outbox.step);
        Ok((results, main.chunk.into_iter().chain(outbox.chunk).collect()))
    }

    /// Serves the outbox while the partition has no leader, to the replica that is about to lead.
    pub(crate) async fn read_outbox(
        &self,
        position: Position,
        max_bytes: usize,
    ) -> Result<(LogFetchResult, Option<Chunk>), ApiError> {
        let (plan, offsets) = {
            let state = self.state.lock();
            state.check_follower(position.leader_epoch)?;
            let outbox = state.logs.outbox();
            (plan(outbox, position.ends[LogKind::Outbox as usize], max_bytes)?, offsets_of(outbox))
        };
        let Answer { step, chunk, .. } = plan.run(LogKind::Outbox, true).await?;
        Ok((LogFetchResult { step, ..offsets }, chunk))
    }

    /// Proposes to shrink or expand the ISR. It runs a few times a second, so that appends need not
    /// read the clock to measure lag. Returns whether it must run again even if nothing changes.
    pub(crate) fn check_isr(self: &Arc<Self>, image: &Image) -> bool {
        let state = &mut *self.state.lock();
        let Some(leader) = &mut state.leader else { return false };
        let ends = state.logs.offsets(|it| it.log.end_offset());
        let max_lag = millis(self.context.config.broker.replica_lag_time_max_ms);
        let is_settled = leader.is_settled(&state.placement, ends);
        if leader.propose_shrinking(&state.placement, ends, Instant::now(), max_lag) {
            self.queue_isr_proposal();
        } else {
            self.expand_isr_locked(state, image);
        }
        !is_settled
    }

    pub(crate) fn expand_isr(self: &Arc<Self>, image: &Image) {
        self.expand_isr_locked(&mut self.state.lock(), image);
    }

    /// A follower joins once it has every committed record, and has reached this leader's epoch.
    fn expand_isr_locked(self: &Arc<Self>, state: &mut State, image: &Image) {
        let needed = || state.logs.offsets(|it| it.high_watermark().max(it.epoch_start()));
        if state.placement.isr.len() < state.placement.replicas.len()
            && let Some(leader) = &mut state.leader
            && leader.propose_expanding(&state.placement, needed(), image)
        {
            self.queue_isr_proposal();
        }
    }

    pub(super) fn queue_isr_proposal(self: &Arc<Self>) {
        let _ = self.context.isr_proposals.send(self.clone());
    }

    pub(crate) fn isr_proposal(&self) -> Option<IsrChange> {
        self.state.lock().leader.as_ref()?.proposal().cloned()
    }
}

fn offsets_of(log: Option<&ReplicatedLog>) -> LogFetchResult {
    let (high_watermark, log_start) =
        log.map_or((Offset::ZERO, Offset::ZERO), |it| (it.high_watermark(), it.log.start_offset()));
    LogFetchResult { step: Step::Nothing, high_watermark, log_start }
}

impl Plan {
    async fn run(self, kind: LogKind, must_verify: bool) -> Result<Answer, ApiError> {
        match self {
            Self::Step(step) => Ok(Answer::only(step)),
            Self::Read(job) => {
                let job = if must_verify { job.always_verifying() } else { *job };
                let Some(located) = job.run().await? else {
                    return Ok(Answer::only(Step::Nothing));
                };
                // An outbox's file may be written over while a socket still holds its pages.
                let chunk = match kind {
                    LogKind::Main => Chunk::File(located.range),
                    LogKind::Outbox => Chunk::Memory(located.range.read().await?),
                };
                Ok(Answer {
                    step: Step::Append,
                    chunk: Some(chunk),
                    end: Some(located.next_offset),
                })
            }
            Self::Reset(reading) => {
                let (offset, producers) = reading.await?;
                Ok(Answer {
                    chunk: Some(Chunk::Memory(producers)),
                    ..Answer::only(Step::Reset(offset))
                })
            }
        }
    }
}

fn plan(
    log: Option<&ReplicatedLog>,
    (end, last_epoch): (Offset, Option<LeaderEpoch>),
    max_bytes: usize,
) -> Result<Plan, ApiError> {
    let Some(ReplicatedLog { log, .. }) = log else {
        return Ok(Plan::Step(if end == Offset::ZERO {
            Step::Nothing
        } else {
            Step::Truncate(LeaderEpoch::NONE, Offset::ZERO)
        }));
    };
    let common = last_epoch.and_then(|epoch| Some((epoch, log.end_offset_for_epoch(epoch)?)));
    Ok(match common {
        _ if end < log.first_segment_offset() => Plan::Reset(log.state_at_start().boxed()),
        Some((theirs, (ours, our_end))) if ours < theirs || our_end < end => {
            Plan::Step(Step::Truncate(ours, our_end))
        }
        // Nothing shows that the follower's log is a prefix of this one.
        None if end > log.first_segment_offset() => Plan::Reset(log.state_at_start().boxed()),
        _ if end == log.end_offset() => Plan::Step(Step::Nothing),
        _ => {
            let request = ReadRequest {
                offset: end,
                max_bytes,
                end_offset: log.end_offset(),
                first_batch: FirstBatch::AnySize,
            };
            Plan::Read(log.begin_replica_read(request)?.into())
        }
    })
}
