//! Writes on the leader.

use std::ops::Range;
use std::sync::Arc;

use tidegate_protocol::records::{
    Attributes, Batch, BatchHeader, Marker, OutboxPosition, TimestampType,
};
use tidegate_protocol::{
    ApiError, ErrorCode, LeaderEpoch, Offset, ProducerEpoch, ProducerId, Timestamp,
};
use tidegate_storage::Log;
use tokio::time::Instant;

use super::Partition;
use super::commit::Commit;
use super::producers::{MarkerEpoch, ProducerRules, TransactionGuard, Verdict, check_guard};
use super::state::{Link, LogKind, State};

/// How many times `route.backlog.max.bytes` an open transaction may fill an outbox to.
const OPEN_TRANSACTION_BACKLOGS: u64 = 4;
/// With more unsynced than this, even a writer with `acks=1` waits for the disk.
const MAX_UNSYNCED_BYTES: u64 = 64 << 20;
/// With more in the outbox than this, even a writer with `acks=1` waits for its deliveries.
const MAX_UNAWAITED_BACKLOG_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    /// `acks=0` or `acks=1`.
    Leader,
    All,
}

/// Builds an [`OutboxEntry`](crate::OutboxEntry) for a batch, given the batch's base offset. It runs
/// under the partition's mutex.
pub type LinkedEntry<'a> = &'a (dyn Fn(Offset) -> Vec<u8> + Sync);

/// A producer's batch that has passed validation.
#[derive(Clone, Copy)]
pub struct Write<'a> {
    /// For the main log, it has its CRC.
    pub header: &'a BatchHeader,
    /// For the outbox, this is an [`OutboxEntry`](crate::OutboxEntry).
    pub payload: &'a [u8],
    pub log: LogKind,
    /// For the main log only, and the header must then have [`Attributes::HAS_LINKED_ENTRY`]. The
    /// entry is delivered if and only if the batch is committed, and its transaction with it.
    pub linked_entry: Option<LinkedEntry<'a>>,
    pub acks: Acks,
    pub guard: Option<TransactionGuard>,
    pub now: Timestamp,
}

impl Write<'_> {
    fn awaits_sync(&self, state: &State) -> bool {
        self.acks == Acks::All
            && state.logs.get(self.log).is_some_and(|log| log.syncs_every_write(&state.config))
    }
}

#[derive(Debug)]
pub struct Appended {
    /// [`Offset::NONE`] for a batch in the outbox.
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
pub enum ProducerCheck {
    /// With a guard, the batch opens a transaction here, which its coordinator must confirm first.
    New(Option<TransactionGuard>),
    Duplicate(Appended),
}

enum Attempt {
    Appended(Appended),
    NeedsOutbox,
    /// The other log must first commit or deliver what producers wrote to it.
    Wait(Commit),
}

impl Partition {
    /// Runs the checks of [`Partition::append`] ahead of slow work, such as a plugin. The retry of
    /// a stored batch must succeed, whatever a plugin would now say of it.
    pub fn check_producer(
        &self,
        header: &BatchHeader,
        acks: Acks,
    ) -> Result<ProducerCheck, ApiError> {
        self.check_producer_locked(&mut self.state.lock(), header, acks)
    }

    /// Appends a producer's batch. It waits only to create the outbox, or when the topic's
    /// producers have just switched from one log to the other.
    pub async fn append(
        self: &Arc<Self>,
        write: Write<'_>,
        deadline: Instant,
    ) -> Result<Appended, ApiError> {
        loop {
            match self.try_append(write)? {
                Attempt::Appended(appended) => return Ok(appended),
                Attempt::NeedsOutbox => Box::pin(self.ensure_outbox()).await?,
                Attempt::Wait(other_log) => Box::pin(other_log.wait(deadline)).await?,
            }
        }
    }

    fn try_append(self: &Arc<Self>, write: Write<'_>) -> Result<Attempt, ApiError> {
        let state = &mut *self.state.lock();
        let needed = match self.check_producer_locked(state, write.header, write.acks)? {
            ProducerCheck::Duplicate(original) => return Ok(Attempt::Appended(original)),
            ProducerCheck::New(needed) => needed,
        };
        check_guard(needed, write.guard)?;
        if write.log == LogKind::Outbox || write.linked_entry.is_some() {
            if state.logs.outbox().is_none() {
                return Ok(Attempt::NeedsOutbox);
            }
            let is_open = write.header.is_transactional() && needed.is_none();
            self.check_backlog(state, is_open.then_some(write.header.producer_id))?;
        }
        let other_log = when_other_log_settles(state, write.log);
        if !other_log.is_done() {
            return Ok(Attempt::Wait(other_log));
        }
        let appended = match write.linked_entry {
            None => self.write(state, write)?,
            Some(entry) => self.write_linked(state, write, entry)?,
        };
        if let Some(leader) = state.leader.as_mut().filter(|_| write.log == LogKind::Main) {
            leader.direct_end = appended.end_offset;
        }
        Ok(Attempt::Appended(appended))
    }

    /// `open_transaction` is the writer, if its transaction has records here. Deliveries may be
    /// waiting for that to end, which it cannot while this write is refused.
    fn check_backlog(
        &self,
        state: &State,
        open_transaction: Option<ProducerId>,
    ) -> Result<(), ApiError> {
        let factor = if open_transaction.is_some() { OPEN_TRANSACTION_BACKLOGS } else { 1 };
        let limit_bytes =
            (self.context.config.broker.route_backlog_bytes as u64).saturating_mul(factor);
        if state.backlog_bytes() <= limit_bytes {
            return Ok(());
        }
        let awaited = state.leader.as_ref().and_then(|it| it.delivery.blocked_by);
        Err(match awaited.map(|link| link.transaction).filter(|it| it.is_set()) {
            awaited @ Some(_) if awaited == open_transaction => ErrorCode::POLICY_VIOLATION.because(format!(
                "over {limit_bytes} bytes of dead letters wait for this transaction to end; \
                 commit more often, or raise route.backlog.max.bytes"
            )),
            Some(producer) => ErrorCode::NOT_ENOUGH_REPLICAS.because(format!(
                "too many dead letters are waiting for the transaction of producer {producer} to end"
            )),
            None => ErrorCode::NOT_ENOUGH_REPLICAS
                .because("too many routed records are waiting for their destinations"),
        })
    }

    fn check_producer_locked(
        &self,
        state: &mut State,
        header: &BatchHeader,
        acks: Acks,
    ) -> Result<ProducerCheck, ApiError> {
        match acks {
            Acks::All => state.check_can_commit(LeaderEpoch::NONE)?,
            Acks::Leader => state.check_leader(LeaderEpoch::NONE)?,
        }
        if state.placement.mirroring.is_some() {
            // Every client retries this code, so one that moves early waits for the promotion.
            return Err(ErrorCode::NOT_ENOUGH_REPLICAS.because(
                "a mirror copies this topic, so it takes no writes until it is promoted",
            ));
        }
        Ok(match self.producer_rules(state).check_batch(header)? {
            Verdict::New(guard) => ProducerCheck::New(guard),
            Verdict::Retry(kind, original) => {
                let offsets = original.first_offset..original.last_offset + 1;
                ProducerCheck::Duplicate(appended(state, kind, offsets, original.timestamp, acks))
            }
        })
    }

    /// The guard for a coordinator's transactional batch, if it would open a transaction here.
    pub fn transaction_guard(
        &self,
        producer: ProducerId,
        epoch: ProducerEpoch,
    ) -> Option<TransactionGuard> {
        self.producer_rules(&self.state.lock()).guard_for(producer, epoch)
    }

    /// Writes a coordinator's batch, which has no sequence, if this broker still leads in `epoch`.
    /// After an error, nothing was written. After a failed commit, the batch may have been.
    pub fn append_internal(
        self: &Arc<Self>,
        batch: &[u8],
        epoch: LeaderEpoch,
        guard: Option<TransactionGuard>,
    ) -> Result<Appended, ApiError> {
        let batch = Batch::parse(batch)?;
        let state = &mut *self.state.lock();
        state.check_can_commit(epoch)?;
        if batch.header.size_bytes > state.config.segment_bytes as usize {
            return Err(ErrorCode::RECORD_LIST_TOO_LARGE.because("the batch exceeds segment.bytes"));
        }
        self.producer_rules(state).check_coordinator_batch(&batch.header, guard)?;
        self.write(state, internal_write(&batch))
    }

    /// Ends a transaction. The marker is synced whatever the topic's durability.
    pub fn append_marker(
        self: &Arc<Self>,
        marker: Marker,
        epoch: MarkerEpoch,
    ) -> Result<Appended, ApiError> {
        let bytes = marker.to_batch(Timestamp::now());
        let state = &mut *self.state.lock();
        state.check_can_commit(LeaderEpoch::NONE)?;
        if state.placement.mirroring.is_some() {
            // The transaction has written nothing here, and its marker would take a source's offset.
            let nothing = Offset::ZERO..Offset::ZERO;
            return Ok(appended(state, LogKind::Main, nothing, Timestamp::NONE, Acks::All));
        }
        self.producer_rules(state).check_marker(&marker, epoch)?;
        let main = &mut state.logs.main;
        main.require_sync(main.log.end_offset() + 1);
        self.write(state, internal_write(&Batch::parse(&bytes)?))
    }

    /// Waits until the records below `end` are as durable on this broker as the topic asks.
    pub fn when_synced(&self, kind: LogKind, end: Offset) -> Commit {
        let state = &mut *self.state.lock();
        state.logs.get_mut(kind).map_or(Commit::DONE, |log| log.when_durable(end, &state.config))
    }

    /// The caller has checked that this broker leads, and that the producer may write the batch.
    fn write(self: &Arc<Self>, state: &mut State, write: Write<'_>) -> Result<Appended, ApiError> {
        assert!(state.leader.is_some(), "only a leader gives batches their offsets");
        let awaits_sync = write.awaits_sync(state);
        if let Some(outbox) = state.logs.outbox().filter(|_| !awaits_sync) {
            // After a kill, the log ends at the first batch that has lost its linked entry.
            outbox.log.write_gathered()?;
        }
        let log = state.logs.get_mut(write.log).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
        let append = if awaits_sync { Log::append_for_sync } else { Log::append };
        let leader_epoch = state.placement.leader_epoch;
        let stored = append(&mut log.log, write.header, write.payload, leader_epoch, write.now)
            .inspect_err(|_| self.context.activity.note())?;
        state.follower_watches.fire();
        self.advance(state);
        let offsets = stored.base_offset..stored.next_offset();
        Ok(appended(state, write.log, offsets, stored.max_timestamp, write.acks))
    }

    fn write_linked(
        self: &Arc<Self>,
        state: &mut State,
        write: Write<'_>,
        entry: LinkedEntry<'_>,
    ) -> Result<Appended, ApiError> {
        let header = write.header;
        assert!(
            write.log == LogKind::Main && header.attributes.has(Attributes::HAS_LINKED_ENTRY),
            "a batch with a linked entry goes to the main log, and says that it has one"
        );
        state.logs.check_writable()?;
        let (leader_epoch, base_offset) =
            (state.placement.leader_epoch, state.logs.main.log.end_offset());
        if base_offset > OutboxPosition::MAX_OFFSET {
            return Err(ErrorCode::POLICY_VIOLATION
                .because("the partition's offsets are too high for dead letters"));
        }
        let transaction =
            if header.is_transactional() { header.producer_id } else { ProducerId::NONE };
        let (entry_header, entry) =
            Link { leader_epoch, base_offset, transaction }.wrap(&entry(base_offset));
        let append = if write.awaits_sync(state) { Log::append_for_sync } else { Log::append };
        let (Some(leader), Some(outbox)) = (&mut state.leader, state.logs.get_mut(LogKind::Outbox))
        else {
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER.into());
        };
        let stored = append(&mut outbox.log, &entry_header, &entry, leader_epoch, write.now)
            .inspect_err(|_| self.context.activity.note())?;
        leader.commit_after(stored.next_offset(), base_offset);
        // If the batch cannot be written, its entry must not pass for that of the next batch at this
        // offset. So the epoch ends.
        self.write(state, write).inspect_err(|_| state.step_down(ErrorCode::KAFKA_STORAGE_ERROR))
    }

    pub(super) fn producer_rules<'a>(&'a self, state: &'a State) -> ProducerRules<'a> {
        ProducerRules {
            id: self.id,
            name: &self.name,
            leader_epoch: state.placement.leader_epoch,
            logs: &state.logs,
            refused: &self.context.refused_batches,
        }
    }
}

/// A batch for the main log waits until routed batches are delivered, and one for the outbox until
/// direct writes are committed. So no failover keeps a producer's later batch without its earlier one.
fn when_other_log_settles(state: &mut State, kind: LogKind) -> Commit {
    state.leader.as_mut().map_or(Commit::DONE, |leader| match kind {
        LogKind::Main => leader.delivery.when_delivered(state.logs.routed_end()),
        LogKind::Outbox => state.logs.main.when_committed(leader.direct_end),
    })
}

fn internal_write<'a>(batch: &'a Batch<'a>) -> Write<'a> {
    Write {
        header: &batch.header,
        payload: batch.payload(),
        log: LogKind::Main,
        linked_entry: None,
        acks: Acks::All,
        guard: None,
        now: Timestamp::now(),
    }
}

/// Describes a batch that is in a log, with what its writer must wait for.
fn appended(
    state: &mut State,
    kind: LogKind,
    Range { start, end }: Range<Offset>,
    timestamp: Timestamp,
    acks: Acks,
) -> Appended {
    let is_stamped = state.config.timestamp_type == TimestampType::LogAppendTime;
    let mut appended = Appended {
        base_offset: start,
        end_offset: end,
        log_start_offset: state.logs.main.log.start_offset(),
        append_time: if is_stamped { timestamp } else { Timestamp::NONE },
        commit: Commit::DONE,
        backpressure: Commit::DONE,
    };
    let has_backlog = kind == LogKind::Outbox
        && acks == Acks::Leader
        && state.backlog_bytes() > MAX_UNAWAITED_BACKLOG_BYTES;
    let logs = &mut state.logs;
    match (kind, &mut state.leader) {
        (LogKind::Outbox, Some(leader)) => {
            appended.base_offset = Offset::NONE;
            // With `acks=1` the reply must not fail from here on, or the batch would be sent again.
            if acks == Acks::All {
                appended.commit = leader.delivery.when_delivered(end);
            } else if has_backlog {
                appended.backpressure = leader.delivery.when_delivered(end);
            }
        }
        _ if acks == Acks::All => appended.commit = logs.main.when_committed(end),
        _ if logs.is_throttled() || logs.main.log.unsynced_bytes() > MAX_UNSYNCED_BYTES => {
            appended.backpressure = logs.main.when_durable(end, &state.config)
        }
        _ => {}
    }
    appended
}
