//! Writes on the leader.

use std::sync::Arc;

use tidegate_protocol::records::{Batch, BatchHeader, Marker, TimestampType};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, Offset, ProducerId, Timestamp};

use super::sequence::check_epoch;
use super::{Commit, LaneKind, Partition, State};

/// Beyond this, a writer that would not wait for the disk is made to.
const MAX_UNSYNCED_BYTES: u64 = 64 << 20;
/// Beyond this, a routed writer that would not wait for its deliveries is made to.
const MAX_UNAWAITED_BACKLOG_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    /// `acks=0` or `acks=1`.
    Leader,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    Direct,
    /// The payload is an [`OutboxEntry`](crate::OutboxEntry)'s.
    Routed,
}

impl Path {
    fn lane(self) -> LaneKind {
        match self {
            Self::Direct => LaneKind::Main,
            Self::Routed => LaneKind::Outbox,
        }
    }
}

/// A producer's place in the log when its transaction was checked with the coordinator. If a marker
/// comes before the append, the check is void: the batch would open a transaction that nobody ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransactionGuard(LeaderEpoch, Option<Offset>);

/// How a marker's producer epoch stands to that of its transaction's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MarkerEpoch {
    Any,
    /// It is higher, so records with the marker's own epoch belong to the next transaction (KIP-1228).
    Raised,
}

/// A client's batch, checked. On the direct path it is also sealed.
#[derive(Clone, Copy, Debug)]
pub struct Write<'a> {
    pub header: &'a BatchHeader,
    pub payload: &'a [u8],
    pub path: Path,
    pub acks: Acks,
    pub guard: Option<TransactionGuard>,
    pub now: Timestamp,
}

#[derive(Debug)]
pub struct Appended {
    /// [`Offset::NONE`] for a routed batch.
    pub base_offset: Offset,
    /// One past the batch, in the log that took it.
    pub end_offset: Offset,
    pub log_start_offset: Offset,
    /// Set under `LogAppendTime`.
    pub append_time: Timestamp,
    /// What the reply waits for.
    pub commit: Commit,
    /// What the writer waits for before it writes more.
    pub backpressure: Commit,
}

#[derive(Debug)]
pub enum Admission {
    /// With a guard, the batch opens a transaction here, which its coordinator must confirm first.
    New(Option<TransactionGuard>),
    Duplicate(Appended),
}

#[derive(Debug)]
pub enum WriteError {
    Refused(ApiError),
    /// The partition is switching between the direct and the routed path. Write again after this.
    Switching(Commit),
}

impl<E: Into<ApiError>> From<E> for WriteError {
    fn from(error: E) -> Self {
        Self::Refused(error.into())
    }
}

impl Partition {
    /// The checks of [`Partition::append`], for before slow work such as a plugin. A stored batch's
    /// retry must succeed, whatever a plugin would now say of it.
    pub fn admit(&self, header: &BatchHeader, acks: Acks) -> Result<Admission, ApiError> {
        self.admit_locked(&mut self.state.lock(), header, acks)
    }

    fn admit_locked(
        &self,
        state: &mut State,
        header: &BatchHeader,
        acks: Acks,
    ) -> Result<Admission, ApiError> {
        state.check_writable(LeaderEpoch::NONE, acks)?;
        if !header.producer_id.is_set() {
            return Ok(Admission::New(None));
        }
        if let Some((kind, original)) = state.find_original(header) {
            let (first, end) = (original.first_offset, original.last_offset + 1);
            return Ok(Admission::Duplicate(state.receipt(
                kind,
                first,
                end,
                original.timestamp,
                acks,
            )));
        }
        self.check_sequence(state.producer(header.producer_id), header)?;
        Ok(Admission::New(header.is_transactional().then(|| state.guard_for(header)).flatten()))
    }

    pub fn append(self: &Arc<Self>, write: Write<'_>) -> Result<Appended, WriteError> {
        let state = &mut *self.state.lock();
        match self.admit_locked(state, write.header, write.acks)? {
            Admission::Duplicate(original) => return Ok(original),
            Admission::New(needed) => check_guard(needed, write.guard)?,
        }
        self.check_path(state, write.path)?;
        let kind = write.path.lane();
        let stored = self.write(state, kind, write.header, write.payload, write.now)?;
        if let Some(leadership) = state.leadership.as_mut().filter(|_| write.path == Path::Direct) {
            leadership.direct_end = stored.next_offset();
        }
        self.advance(state);
        Ok(state.receipt(
            kind,
            stored.base_offset,
            stored.next_offset(),
            stored.max_timestamp,
            write.acks,
        ))
    }

    /// The guard for a coordinator's transactional batch, if it would open a transaction here.
    pub fn transaction_guard(
        &self,
        producer: ProducerId,
        epoch: tidegate_protocol::ProducerEpoch,
    ) -> Option<TransactionGuard> {
        self.state.lock().guard_for(&BatchHeader {
            producer_id: producer,
            producer_epoch: epoch,
            ..BatchHeader::default()
        })
    }

    /// Writes a coordinator's batch, which has no sequence, if this broker still leads in `epoch`.
    /// After an error nothing was written; after a failed commit it may have been.
    pub fn append_internal(
        self: &Arc<Self>,
        batch: &[u8],
        epoch: LeaderEpoch,
        guard: Option<TransactionGuard>,
    ) -> Result<Appended, ApiError> {
        let batch = Batch::parse(batch)?;
        let state = &mut *self.state.lock();
        state.check_writable(epoch, Acks::All)?;
        if batch.header.size_bytes > state.config.segment_bytes as usize {
            return Err(ErrorCode::RECORD_LIST_TOO_LARGE.because("the batch exceeds segment.bytes"));
        }
        if batch.header.is_transactional() {
            if let Some(known) = state.main.log.producer(batch.header.producer_id) {
                check_epoch(known, batch.header.producer_epoch)?;
            }
            check_guard(state.guard_for(&batch.header), guard)?;
        }
        self.write_whole(state, batch)
    }

    /// Ends a transaction. The marker is synced whatever the topic's durability.
    pub fn append_marker(
        self: &Arc<Self>,
        marker: Marker,
        epoch: MarkerEpoch,
    ) -> Result<Appended, ApiError> {
        let bytes = marker.to_batch(Timestamp::now());
        let state = &mut *self.state.lock();
        state.check_writable(LeaderEpoch::NONE, Acks::All)?;
        if let Some(known) = state.main.log.producer(marker.producer_id) {
            check_epoch(known, marker.producer_epoch)?;
            if epoch == MarkerEpoch::Raised
                && known.epoch == marker.producer_epoch
                && known.transaction_first_offset.is_some()
            {
                return Err(ErrorCode::INVALID_PRODUCER_EPOCH
                    .because("the marker is late, and the next transaction has begun"));
            }
            if marker.coordinator_epoch < known.coordinator_epoch {
                return Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED.into());
            }
        }
        state.main.sync_through = state.main.log.end_offset() + 1;
        self.write_whole(state, Batch::parse(&bytes)?)
    }

    /// Waits until the records below `end` are as durable on this broker as the topic asks.
    pub fn when_synced(&self, path: Path, end: Offset) -> Commit {
        let state = &mut *self.state.lock();
        let config = state.config.clone();
        state.lane_mut(path.lane()).map_or(Commit::DONE, |lane| lane.when_durable(end, &config))
    }

    fn write_whole(
        self: &Arc<Self>,
        state: &mut State,
        batch: Batch<'_>,
    ) -> Result<Appended, ApiError> {
        let stored =
            self.write(state, LaneKind::Main, &batch.header, batch.payload(), Timestamp::now())?;
        self.advance(state);
        Ok(state.receipt(
            LaneKind::Main,
            stored.base_offset,
            stored.next_offset(),
            stored.max_timestamp,
            Acks::All,
        ))
    }

    /// The caller has checked that this broker leads, and calls `advance` afterwards.
    fn write(
        &self,
        state: &mut State,
        kind: LaneKind,
        header: &BatchHeader,
        payload: &[u8],
        now: Timestamp,
    ) -> Result<BatchHeader, ApiError> {
        let epoch = state.placement.leader_epoch;
        let lane = state.lane_mut(kind).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
        let stored = lane
            .log
            .append(header, payload, epoch, now)
            .inspect_err(|_| self.host.activity.note())?;
        state.followers.fire();
        Ok(stored)
    }
}

fn check_guard(
    needed: Option<TransactionGuard>,
    held: Option<TransactionGuard>,
) -> Result<(), ApiError> {
    match (needed, held) {
        (Some(needed), Some(held)) if needed.0 != held.0 => {
            Err(ErrorCode::NOT_LEADER_OR_FOLLOWER.into())
        }
        (Some(_), _) if needed != held => {
            Err(ErrorCode::INVALID_TXN_STATE
                .because("the transaction ended before the batch arrived"))
        }
        _ => Ok(()),
    }
}

impl State {
    pub(super) fn check_writable(&self, epoch: LeaderEpoch, acks: Acks) -> Result<(), ApiError> {
        self.check_leader(epoch)?;
        if acks == Acks::All && self.lacks_replicas() {
            return Err(ErrorCode::NOT_ENOUGH_REPLICAS.because(format!(
                "{} replica(s) are in sync, and min.insync.replicas is {}",
                self.placement.isr.len(),
                self.config.min_insync_replicas
            )));
        }
        Ok(())
    }

    fn guard_for(&self, header: &BatchHeader) -> Option<TransactionGuard> {
        let known = self.main.log.producer(header.producer_id);
        let is_open = known.is_some_and(|known| {
            known.transaction_first_offset.is_some() && known.epoch == header.producer_epoch
        });
        (!is_open).then(|| {
            TransactionGuard(self.placement.leader_epoch, known.map(|known| known.last_offset))
        })
    }

    fn receipt(
        &mut self,
        kind: LaneKind,
        first: Offset,
        end: Offset,
        timestamp: Timestamp,
        acks: Acks,
    ) -> Appended {
        let stamps = self.config.timestamp_type == TimestampType::LogAppendTime;
        let mut receipt = Appended {
            base_offset: first,
            end_offset: end,
            log_start_offset: self.main.log.start_offset(),
            append_time: if stamps { timestamp } else { Timestamp::NONE },
            commit: Commit::DONE,
            backpressure: Commit::DONE,
        };
        let has_backlog = kind == LaneKind::Outbox
            && acks == Acks::Leader
            && self.backlog_bytes() > MAX_UNAWAITED_BACKLOG_BYTES;
        match (kind, &mut self.leadership) {
            (LaneKind::Outbox, Some(leadership)) => {
                receipt.base_offset = Offset::NONE;
                // With `acks=1` the batch is stored now. A failure later would have it sent again.
                if acks == Acks::All {
                    receipt.commit = leadership.delivery.when_delivered(end);
                } else if has_backlog {
                    receipt.backpressure = leadership.delivery.when_delivered(end);
                }
            }
            _ if acks == Acks::All => receipt.commit = self.main.when_committed(end),
            _ if self.is_throttled || self.main.log.unsynced_bytes() > MAX_UNSYNCED_BYTES => {
                receipt.backpressure = self.main.when_durable(end, &self.config)
            }
            _ => {}
        }
        receipt
    }
}
