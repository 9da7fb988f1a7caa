//! The leader's side of a follower's fetch.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tidegate_metadata::{BrokerEpoch, Image};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, NodeId, Offset};
use tidegate_storage::{Chunk, FirstBatch, ReadJob, ReadRequest};

use super::isr::Progress;
use super::lane::Lane;
use super::{LaneKind, Partition};
use crate::Watch;

/// Where a follower's logs stand.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub leader_epoch: LeaderEpoch,
    /// By lane: the end, and the epoch of the batch before it.
    pub ends: [(Offset, Option<LeaderEpoch>); 2],
    pub log_start: Offset,
}

/// What a follower is to do with one of its logs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Step {
    Nothing,
    /// Append the next chunk of the reply.
    Append,
    /// The logs agree no further than the end of this epoch on the leader (KIP-101, KIP-279).
    Truncate(LeaderEpoch, Offset),
    /// Start again at this offset, with the next chunk of the reply as the producers' state.
    Reset(Offset),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LaneNews {
    pub step: Step,
    pub high_watermark: Offset,
    pub log_start: Offset,
}

enum Plan {
    Read(Box<ReadJob>),
    Step(Step),
    Reset(BoxFuture<'static, tidegate_storage::Result<(Offset, Bytes)>>),
}

impl Partition {
    /// Takes note of how far the follower is, and says what it needs next.
    pub(crate) async fn serve_follower(
        self: &Arc<Self>,
        (follower, broker_epoch): (NodeId, BrokerEpoch),
        position: Position,
        max_bytes: usize,
        image: &Image,
        watch: Option<Watch>,
    ) -> Result<([LaneNews; 2], Vec<Chunk>), ApiError> {
        let (plans, is_doubted, mut news) = {
            let state = &mut *self.state.lock();
            state.check_leader(position.leader_epoch)?;
            let [main, outbox] = LaneKind::BOTH
                .map(|kind| plan(state.lane(kind), position.ends[kind as usize], max_bytes));
            let plans = [main?, outbox?];
            let known = state
                .leadership
                .iter_mut()
                .flat_map(|leadership| &mut leadership.followers)
                .find(|known| known.id == follower);
            let logs_match =
                plans.iter().all(|plan| matches!(plan, Plan::Read(_) | Plan::Step(Step::Nothing)));
            let progress = Progress {
                broker_epoch,
                ends: position.ends.map(|(end, _)| end),
                log_start: position.log_start,
            };
            let known = known.ok_or(ErrorCode::UNKNOWN_LEADER_EPOCH)?;
            known.progress = logs_match.then_some(progress);
            // A follower asks again for batches that it found damaged. One that catches up gets old
            // batches, whose offsets and epochs it cannot check by itself.
            let is_catching_up = !state.placement.isr.contains(&follower);
            let is_doubted = [0, 1].map(|lane| {
                let end = progress.ends[lane];
                matches!(plans[lane], Plan::Read(_))
                    && (std::mem::replace(&mut known.sent_from[lane], end) == end || is_catching_up)
            });
            self.propose_joiners(state, image);
            self.advance(state);
            if let Some(watch) = watch {
                state.followers.add(watch);
            }
            let news = LaneKind::BOTH.map(|kind| {
                let (high_watermark, log_start) =
                    state.lane(kind).map_or((Offset::ZERO, Offset::ZERO), |lane| {
                        (lane.high_watermark, lane.log.start_offset())
                    });
                LaneNews { step: Step::Nothing, high_watermark, log_start }
            });
            (plans, is_doubted, news)
        };
        let mut chunks = Vec::new();
        for ((plan, news), kind) in plans.into_iter().zip(&mut news).zip(LaneKind::BOTH) {
            let (step, chunk) =
                plan.run(kind, is_doubted[kind as usize]).await.inspect_err(|_| {
                    let (end, _) = position.ends[kind as usize];
                    self.note_failed_read(&mut self.state.lock(), (kind, end));
                })?;
            news.step = step;
            chunks.extend(chunk);
        }
        Ok((news, chunks))
    }
}

impl Plan {
    async fn run(
        self,
        kind: LaneKind,
        is_doubted: bool,
    ) -> Result<(Step, Option<Chunk>), ApiError> {
        match self {
            Self::Step(step) => Ok((step, None)),
            Self::Read(job) => {
                let job = if is_doubted { job.distrusting_cache() } else { *job };
                let Some(located) = job.run().await? else { return Ok((Step::Nothing, None)) };
                // An outbox's file may be written over while a socket still holds its pages.
                let chunk = match kind {
                    LaneKind::Main => Chunk::File(located.range),
                    LaneKind::Outbox => Chunk::Memory(located.range.read().await?),
                };
                Ok((Step::Append, Some(chunk)))
            }
            Self::Reset(reading) => {
                let (offset, producers) = reading.await?;
                Ok((Step::Reset(offset), Some(Chunk::Memory(producers))))
            }
        }
    }
}

fn plan(
    lane: Option<&Lane>,
    (end, last_epoch): (Offset, Option<LeaderEpoch>),
    max_bytes: usize,
) -> Result<Plan, ApiError> {
    let Some(Lane { log, .. }) = lane else {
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
        // Nothing shows that its log is a prefix of this one.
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
