//! A partition's two ends of a delivery: its outbox as a source, and its main log as a destination.

use std::sync::Arc;

use bytes::Bytes;
use tidegate_metadata::Image;
use tidegate_protocol::records::{Batch, OutboxPosition, with_crc};
use tidegate_protocol::{ApiError, LeaderEpoch, Offset, Timestamp};
use tidegate_storage::{FirstBatch, Log, OUTBOX_FOLDER, ReadJob, ReadRequest};

use super::commit::Commit;
use super::state::{Fate, LeaderState, Link, LogKind, ReplicatedLog, State};
use super::{Partition, producers};

/// Dead letters up to this old count their age from their own timestamps.
const FRESH_LETTER_MS: i64 = 60_000;

/// The right to deliver from a partition's outbox. There is at most one for each leader epoch.
pub(crate) struct DeliveryClaim {
    partition: Arc<Partition>,
    epoch: LeaderEpoch,
}

impl DeliveryClaim {
    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    /// Whether this broker still leads the partition in the claim's epoch.
    pub fn is_valid(&self) -> bool {
        self.partition.leader_epoch() == Some(self.epoch)
    }

    /// Waits until the entries that are in the outbox now are committed.
    pub fn when_committed(&self) -> Commit {
        let logs = &mut self.partition.state.lock().logs;
        logs.get_mut(LogKind::Outbox).map_or(Commit::DONE, ReplicatedLog::when_all_committed)
    }

    /// Reads the next committed entries. `None` ends the claim, until the partition next changes.
    pub fn begin_read(&self, max_bytes: usize) -> Option<Result<ReadJob, ApiError>> {
        let state = &mut *self.partition.state.lock();
        state.check_leader(self.epoch).ok()?;
        let (delivery, outbox) = (&mut state.leader.as_mut()?.delivery, state.logs.outbox()?);
        let (offset, end_offset) = (delivery.delivered(), outbox.high_watermark());
        if offset >= end_offset {
            delivery.finish_round(offset);
            return None;
        }
        let request =
            ReadRequest { offset, max_bytes, end_offset, first_batch: FirstBatch::AnySize };
        Some(outbox.log.begin_read(request).map_err(ApiError::from))
    }

    /// After [`Fate::Undecided`], the outbox is not queued again until this entry's fate is known.
    pub fn fate_of(&self, link: Link) -> Fate {
        let state = &mut *self.partition.state.lock();
        if state.check_leader(self.epoch).is_err() {
            return Fate::Undecided;
        }
        let fate = match state.fate_of(link) {
            Fate::Remote => self.partition.fate_in_store(state, link),
            local => local,
        };
        if let Some(leader) = &mut state.leader {
            leader.delivery.blocked_by = (fate == Fate::Undecided).then_some(link);
        }
        fate
    }

    /// Ends the claim because the entries cannot be read. The outbox is queued again.
    pub fn abandon(&self) {
        {
            let state = &mut *self.partition.state.lock();
            if let Some(offset) = state.leader.as_ref().map(|it| it.delivery.delivered()) {
                self.partition.note_failed_read(state, LogKind::Outbox, offset);
                self.partition.confirm_damage(LogKind::Outbox, Some(offset));
            }
        }
        self.finish(Offset::ZERO);
    }

    /// Ends the claim, once every destination has committed the entries below `end`.
    pub fn finish(&self, end: Offset) {
        let state = &mut *self.partition.state.lock();
        let is_same_epoch = state.placement.leader_epoch == self.epoch;
        let Some(leader) = state.leader.as_mut().filter(|_| is_same_epoch) else { return };
        leader.delivery.finish_round(end);
        self.partition.context.activity.note();
        self.partition.queue_delivery(state);
        if let Some(outbox) = state.logs.get_mut(LogKind::Outbox) {
            self.partition.trim_outbox(outbox, end);
        }
    }
}

impl Partition {
    /// Creates the outbox if there is none.
    pub(super) async fn ensure_outbox(self: &Arc<Self>) -> Result<(), ApiError> {
        if self.state.lock().logs.outbox().is_some() {
            return Ok(());
        }
        let _role_lock = self.role_lock.lock().await;
        let (folder, config) = {
            let state = self.state.lock();
            if state.logs.outbox().is_some() || state.is_retired {
                return Ok(());
            }
            let config = LogKind::Outbox.log_config(&state.config, &self.context.config.broker);
            (state.logs.main.log.folder().to_owned(), config)
        };
        let (disk, store) = (self.context.folder.disk(), self.context.folder.store());
        let log = Box::pin(Log::open(store, folder.join(OUTBOX_FOLDER), config)).await?;
        // After a power loss, only a replica with this folder looks for batches that lost their entries.
        disk.sync_folder(&folder).await?;
        let mut outbox = ReplicatedLog::new(LogKind::Outbox, log, Offset::ZERO);
        self.watch_for_damage(&outbox);
        let mut state = self.state.lock();
        if state.leader.is_some() {
            outbox.start_epoch(state.placement.leader_epoch);
        }
        state.logs.add_outbox(outbox);
        Ok(())
    }

    /// Waits until the entries that are in the outbox now have been delivered.
    pub fn when_outbox_delivered(&self) -> Result<Commit, ApiError> {
        let state = &mut *self.state.lock();
        state.check_leader(LeaderEpoch::NONE)?;
        let waiting = state.leader.as_mut().zip(state.logs.outbox());
        Ok(waiting.map_or(Commit::DONE, |(leader, outbox)| {
            leader.delivery.when_delivered(outbox.log.end_offset())
        }))
    }

    /// Queues the outbox for a round, if it has entries to deliver. They need not be committed yet.
    pub(super) fn queue_delivery(self: &Arc<Self>, state: &mut State) {
        let Some(LeaderState { delivery, .. }) = &state.leader else { return };
        let (awaits_store, blocked_by) = (delivery.awaits_store, delivery.blocked_by);
        if awaits_store || blocked_by.is_some_and(|link| state.fate_of(link) == Fate::Undecided) {
            return;
        }
        if let (Some(leader), Some(outbox)) = (&mut state.leader, state.logs.outbox())
            && leader.delivery.claim(outbox.log.end_offset())
        {
            let claim =
                DeliveryClaim { partition: self.clone(), epoch: state.placement.leader_epoch };
            let _ = self.context.deliveries.send(claim);
        }
    }

    /// Discards delivered segments at once, so that the next ones reuse their files. If that waited
    /// for maintenance, they would push the records that consumers want out of the page cache.
    pub(super) fn trim_outbox(self: &Arc<Self>, outbox: &mut ReplicatedLog, delivered: Offset) {
        let segments = outbox.log.segment_count();
        if segments > 1 {
            // A log that has failed refuses this, and maintenance reopens it.
            let _ = outbox.advance_start(delivered, Timestamp::now());
        }
        if outbox.log.segment_count() < segments {
            let partition = self.clone();
            tokio::spawn(async move { partition.finish_maintenance().await });
        }
    }

    /// Appends the batches that this destination does not have yet. Those of one source are in
    /// order, and that source has seen all its earlier batches committed here.
    pub(crate) fn append_delivered(
        self: &Arc<Self>,
        batches: &[(OutboxPosition, Bytes)],
    ) -> Result<Commit, ApiError> {
        let (mut stamped, now) = (Vec::with_capacity(batches.len()), Timestamp::now());
        for (position, bytes) in batches {
            let mut batch = Batch::parse(bytes)?;
            position.stamp(&mut batch.header);
            // Retention goes by this field. A dead letter keeps its own timestamp, which may be as
            // wrong as the rest of it, and must still be there when someone looks.
            if Image::is_other_topics_source(position.source)
                && now.ms_since(batch.header.max_timestamp) > FRESH_LETTER_MS
            {
                batch.header.max_timestamp = now;
            }
            stamped.push((*position, (with_crc(batch.header, batch.payload()), batch.payload())));
        }
        let state = &mut *self.state.lock();
        state.check_can_commit(LeaderEpoch::NONE)?;
        let log = &mut state.logs.main.log;
        producers::retain_undelivered(log, &mut stamped);
        let new = stamped.into_iter().map(|(_, batch)| batch);
        let written = log.append_all(new, state.placement.leader_epoch, now);
        state.follower_watches.fire();
        self.advance(state);
        written?;
        Ok(state.logs.main.when_all_committed())
    }
}
