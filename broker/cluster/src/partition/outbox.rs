//! A partition's two ends of routing: the outbox that holds routed batches until they are
//! delivered, and the marks that make a repeated delivery harmless.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use tidegate_protocol::records::{Batch, OutboxPosition, with_crc};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, Offset, Timestamp};
use tidegate_storage::{FirstBatch, Log, OUTBOX_FOLDER, ReadJob, ReadRequest};

use super::lane::{Lane, Waiters};
use super::{Acks, Commit, LaneKind, Partition, Path, State, WriteError};
use crate::routing::Source;

pub(super) struct Delivery {
    /// Every destination has committed the entries below this.
    pub reached: Offset,
    pub waiters: Waiters,
    /// Whether its [`Source`] is in a queue or a round.
    is_claimed: bool,
}

impl Delivery {
    /// A new leader starts from what was last trimmed. Destinations skip what they already have.
    pub fn starting_at(reached: Offset) -> Self {
        Self { reached, waiters: Waiters::default(), is_claimed: false }
    }

    pub fn when_delivered(&mut self, end: Offset) -> Commit {
        if end <= self.reached { Commit::DONE } else { self.waiters.add(end) }
    }
}

impl State {
    /// What a leader has yet to deliver, including what earlier leaders left.
    pub(super) fn backlog_bytes(&self) -> u64 {
        let pending = self.leadership.as_ref().zip(self.outbox.as_ref());
        pending.map_or(0, |(leadership, outbox)| {
            outbox.log.size_bytes_from(leadership.delivery.reached)
        })
    }
}

impl Partition {
    /// Creates the outbox if there is none. A routed write needs it.
    pub async fn ensure_outbox(self: &Arc<Self>) -> Result<(), ApiError> {
        if self.state.lock().outbox.is_some() {
            return Ok(());
        }
        let _turn = self.turn.lock().await;
        let (path, config) = {
            let state = self.state.lock();
            if state.outbox.is_some() || state.retired {
                return Ok(());
            }
            (
                state.main.log.folder().join(OUTBOX_FOLDER),
                LaneKind::Outbox.log_config(&state.config, &self.host.config.broker),
            )
        };
        let log = Box::pin(Log::open(self.host.folder.disk().clone(), path, config)).await?;
        let (mut lane, mut state) =
            (Lane::new(LaneKind::Outbox, log, Offset::ZERO), self.state.lock());
        if state.leadership.is_some() {
            lane.start_epoch(state.placement.leader_epoch);
        }
        state.outbox = Some(Box::new(lane));
        self.watch_for_damage(&state, LaneKind::Outbox);
        Ok(())
    }

    /// A batch on one path waits until the other is committed and drained. That keeps a producer's
    /// order, and no failover can keep its later batch and lose its earlier one.
    pub(super) fn check_path(&self, state: &mut State, path: Path) -> Result<(), WriteError> {
        let backlog_bytes = if path == Path::Routed { state.backlog_bytes() } else { 0 };
        let (Some(leadership), Some(outbox)) = (&mut state.leadership, &state.outbox) else {
            return Ok(());
        };
        let other_path = match path {
            Path::Direct => leadership.delivery.when_delivered(outbox.log.end_offset()),
            Path::Routed if backlog_bytes > self.host.config.broker.route_backlog_bytes as u64 => {
                return Err(ErrorCode::NOT_ENOUGH_REPLICAS
                    .because("too many routed records are waiting for their destinations")
                    .into());
            }
            Path::Routed => state.main.when_committed(leadership.direct_end),
        };
        if other_path.is_done() { Ok(()) } else { Err(WriteError::Switching(other_path)) }
    }

    /// Queues the outbox for a round, if it has entries to deliver. They need not be committed yet.
    pub(super) fn offer_delivery(self: &Arc<Self>, state: &mut State) {
        if let (Some(leadership), Some(outbox)) = (&mut state.leadership, &state.outbox)
            && leadership.delivery.reached < outbox.log.end_offset()
            && !std::mem::replace(&mut leadership.delivery.is_claimed, true)
        {
            let source = Source { partition: self.clone(), epoch: state.placement.leader_epoch };
            let _ = self.host.deliveries.send(source);
        }
    }

    pub(crate) fn when_outbox_committed(&self) -> Commit {
        let outbox = &mut self.state.lock().outbox;
        outbox.as_mut().map_or(Commit::DONE, |lane| lane.when_committed(lane.log.end_offset()))
    }

    /// The next committed entries to deliver. `None` gives up the claim until the next change.
    pub(crate) fn begin_delivery(
        &self,
        epoch: LeaderEpoch,
        max_bytes: usize,
    ) -> Option<Result<ReadJob, ApiError>> {
        let state = &mut *self.state.lock();
        state.check_leader(epoch).ok()?;
        let (delivery, outbox) = (&mut state.leadership.as_mut()?.delivery, state.outbox.as_ref()?);
        let (offset, end_offset) = (delivery.reached, outbox.high_watermark);
        delivery.is_claimed = offset < end_offset;
        let request =
            ReadRequest { offset, max_bytes, end_offset, first_batch: FirstBatch::AnySize };
        delivery.is_claimed.then(|| outbox.log.begin_read(request).map_err(ApiError::from))
    }

    /// Gives up the claim because the entries cannot be read, which queues the outbox again.
    pub(crate) fn abandon_delivery(self: &Arc<Self>, epoch: LeaderEpoch) {
        {
            let state = &mut *self.state.lock();
            if let Some(reached) = state.leadership.as_ref().map(|it| it.delivery.reached) {
                self.note_failed_read(state, (LaneKind::Outbox, reached));
                self.investigate(LaneKind::Outbox, Some(reached));
            }
        }
        self.finish_delivery(epoch, Offset::ZERO);
    }

    pub(crate) fn finish_delivery(self: &Arc<Self>, epoch: LeaderEpoch, reached: Offset) {
        let state = &mut *self.state.lock();
        if let Some(leadership) =
            state.leadership.as_mut().filter(|_| state.placement.leader_epoch == epoch)
        {
            let delivery = &mut leadership.delivery;
            delivery.reached = delivery.reached.max(reached);
            delivery.waiters.release(reached);
            delivery.is_claimed = false;
            self.host.activity.note();
            self.offer_delivery(state);
            if let Some(outbox) = &mut state.outbox {
                self.trim_outbox(outbox, reached);
            }
        }
    }

    /// Lets go of delivered segments at once, so that the next ones reuse their files. Left for
    /// upkeep, they would push hundreds of megabytes that consumers want out of the page cache.
    pub(super) fn trim_outbox(self: &Arc<Self>, outbox: &mut Lane, delivered: Offset) {
        let segments = outbox.log.segment_count();
        if segments > 1 {
            // A log that has failed refuses this, and upkeep repairs it.
            let _ =
                outbox.log.advance_start_offset(delivered, outbox.high_watermark, Timestamp::now());
        }
        if outbox.log.segment_count() < segments {
            let partition = self.clone();
            tokio::spawn(async move { partition.finish_upkeep().await });
        }
    }

    /// As a destination: appends the batches that are past their source's mark. Those of a source
    /// come in order, and it has seen everything before the first committed here.
    pub(crate) fn take_delivery(
        self: &Arc<Self>,
        batches: &[(OutboxPosition, Bytes)],
    ) -> Result<Commit, ApiError> {
        let mut sealed = Vec::with_capacity(batches.len());
        for (mark, bytes) in batches {
            let mut batch = Batch::parse(bytes)?;
            mark.stamp(&mut batch.header);
            sealed.push((*mark, with_crc(batch.header, batch.payload()), batch.payload()));
        }
        let state = &mut *self.state.lock();
        state.check_writable(LeaderEpoch::NONE, Acks::All)?;
        let (log, mut reached) = (&mut state.main.log, BTreeMap::new());
        sealed.retain(|&(mark, ..)| {
            let reached = (reached.entry(mark.source))
                .or_insert_with(|| log.delivered_position(mark.source).map(|(applied, _)| applied));
            let is_new = *reached < Some(mark);
            *reached = Some(mark).max(*reached);
            is_new
        });
        let new = sealed.into_iter().map(|(_, header, payload)| (header, payload));
        let written = log.append_all(new, state.placement.leader_epoch, Timestamp::now());
        state.followers.fire();
        self.advance(state);
        written?;
        Ok(state.main.when_committed(state.main.log.end_offset()))
    }
}
