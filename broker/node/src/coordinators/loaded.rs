//! One coordinator, on one partition of an internal topic, for one leader epoch.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_cluster::{
    Appended, Isolation, Partition, ReadSpec, ReplicaManager, Tasks, TransactionGuard,
};
use tidegate_coordinator::{LoadError, PendingRecords, Record};
use tidegate_metadata::Image;
use tidegate_protocol::records::{BatchHeader, Batches, Marker};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, Offset, Timestamp, millis};
use tidegate_storage::FirstBatch;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// How long a reply waits for its write to be committed.
pub(super) const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
/// A load yields to other tasks after each read of this size.
const LOAD_CHUNK_BYTES: usize = 256 << 10;
/// How often a read-only coordinator checks whether its log accepts writes again.
const WRITABLE_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// What a state machine is given with each operation.
pub(super) struct CoordinatorContext<'a> {
    pub now: Timestamp,
    pub image: &'a Image,
    /// The internal topic's `segment.bytes`.
    pub max_batch_bytes: usize,
}

/// A state machine from the coordinator crate, with the requests and tasks that wait on it.
pub(super) trait Machine: Send + Sized + 'static {
    const TOPIC: &'static str;

    fn replay(&mut self, batch: &BatchHeader, record: &Record) -> Result<(), LoadError>;
    fn replay_marker(&mut self, _: Marker) {}
    fn finish_loading(&mut self, context: &CoordinatorContext<'_>);
    fn next_deadline(&self) -> Option<Timestamp>;
    fn tick(&mut self, context: &CoordinatorContext<'_>);
    fn pending_records(&mut self) -> &mut PendingRecords;
    /// Hands on the replies or markers that operations have produced. They must take effect only
    /// once the log is committed up to `written`.
    fn dispatch(&mut self, coordinator: &Arc<LoadedCoordinator<Self>>, written: Offset);
}

/// A state machine under its lock, with the means to append to its log.
pub(super) struct Locked<'a, M> {
    pub machine: &'a mut M,
    pub context: CoordinatorContext<'a>,
    coordinator: &'a LoadedCoordinator<M>,
    written: &'a mut Offset,
}

impl<M> Locked<'_, M> {
    /// Appends a batch before the machine applies it. If the append fails, the machine still
    /// matches its log, and need not be loaded again.
    pub fn append(
        &mut self,
        batch: &[u8],
        guard: Option<TransactionGuard>,
    ) -> Result<(), ApiError> {
        self.coordinator
            .partition
            .append_internal(batch, self.coordinator.epoch, guard)
            .map(|appended| self.note(&appended))
    }

    /// Records an append that did not go through [`Self::append`].
    pub fn note(&mut self, appended: &Appended) {
        *self.written = appended.end_offset;
    }
}

struct State<M> {
    machine: M,
    /// The end of the log. The machine's state includes everything below it, committed or not.
    written: Offset,
    /// The deadline that the timer is sleeping until.
    timer: Option<Timestamp>,
}

/// What it takes to load a coordinator.
pub(super) struct Loader<M> {
    pub replicas: Arc<ReplicaManager>,
    pub tasks: Tasks,
    pub max_decompressed_bytes: usize,
    pub new_machine: Box<dyn Fn() -> M + Send + Sync>,
}

pub(super) struct LoadedCoordinator<M> {
    replicas: Arc<ReplicaManager>,
    tasks: Tasks,
    pub partition: Arc<Partition>,
    pub epoch: LeaderEpoch,
    /// Set if the ISR was below `min.insync.replicas` at the load. The coordinator then refuses
    /// operations before they run, because each failed append would force a reload. Its timer does
    /// not run.
    pub is_read_only: bool,
    /// `None` once it is closed.
    state: Mutex<Option<State<M>>>,
    closed: CancellationToken,
    timer_moved: Notify,
    /// The wall clock and the monotonic clock at the load. Time is counted from these, so that
    /// setting the wall clock does not expire sessions.
    clock: (Timestamp, Instant),
}

/// The error for a client when the coordinator's own log fails. Clients retry after both codes.
pub(super) fn coordinator_error(error: &ApiError) -> ErrorCode {
    match error.code {
        ErrorCode::NOT_LEADER_OR_FOLLOWER
        | ErrorCode::FENCED_LEADER_EPOCH
        | ErrorCode::UNKNOWN_LEADER_EPOCH
        | ErrorCode::KAFKA_STORAGE_ERROR => ErrorCode::NOT_COORDINATOR,
        _ => ErrorCode::COORDINATOR_NOT_AVAILABLE,
    }
}

impl<M: Machine> LoadedCoordinator<M> {
    /// Waits until the whole log is committed, and replays it. Cancelling `closed` closes the
    /// coordinator.
    pub async fn load(
        loader: &Loader<M>,
        partition: Arc<Partition>,
        epoch: LeaderEpoch,
        closed: CancellationToken,
    ) -> Result<Arc<Self>, ApiError> {
        let bounds = partition.bounds(epoch)?;
        let is_read_only =
            bounds.high_watermark >= bounds.log_end && lacks_replicas(&partition, epoch);
        if !is_read_only {
            partition.when_all_committed(epoch)?.wait(Instant::now() + COMMIT_TIMEOUT).await?;
        }
        let bounds = partition.bounds(epoch)?;
        let mut machine = (loader.new_machine)();
        let mut offset = bounds.log_start;
        loop {
            let spec = ReadSpec {
                offset,
                max_bytes: LOAD_CHUNK_BYTES,
                first_batch: FirstBatch::AnySize,
                isolation: Isolation::Log,
                leader_epoch: epoch,
            };
            let Some(located) = partition.read(spec, None)?.job.run().await? else { break };
            replay(&mut machine, &located.range.read().await?, loader.max_decompressed_bytes)?;
            offset = located.next_offset;
            tokio::task::yield_now().await;
        }
        let state = Mutex::new(Some(State { machine, written: bounds.log_end, timer: None }));
        let clock = (Timestamp::now(), Instant::now());
        let coordinator = Arc::new(Self {
            replicas: loader.replicas.clone(),
            tasks: loader.tasks.clone(),
            partition,
            epoch,
            is_read_only,
            state,
            closed,
            timer_moved: Notify::new(),
            clock,
        });
        if is_read_only {
            // Any records or markers that this produces are dropped. The next load produces them
            // again.
            coordinator.with_lock(|state, context| state.machine.finish_loading(&context))?;
        } else {
            coordinator.apply(|locked| locked.machine.finish_loading(&locked.context))?;
        }
        Ok(coordinator)
    }

    fn now(&self) -> Timestamp {
        self.clock.0.plus_ms(self.clock.1.elapsed().as_millis() as i64)
    }

    fn with_lock<T>(
        &self,
        operation: impl FnOnce(&mut State<M>, CoordinatorContext<'_>) -> T,
    ) -> Result<T, ErrorCode> {
        let mut guard = self.state.lock();
        let state = guard
            .as_mut()
            .filter(|_| !self.closed.is_cancelled())
            .ok_or(ErrorCode::NOT_COORDINATOR)?;
        let snapshot = self.replicas.snapshot();
        let topic = snapshot.topic(M::TOPIC).ok_or(ErrorCode::NOT_COORDINATOR)?;
        let max_batch_bytes = topic.config.segment_bytes as usize;
        Ok(operation(
            state,
            CoordinatorContext { now: self.now(), image: &snapshot.image, max_batch_bytes },
        ))
    }

    /// Reads the machine without waiting. The result is committed only once the returned offset is.
    pub fn peek<T>(
        &self,
        read: impl FnOnce(&M, &CoordinatorContext<'_>) -> T,
    ) -> Result<(T, Offset), ErrorCode> {
        self.with_lock(|state, context| (read(&state.machine, &context), state.written))
    }

    /// Like [`Self::peek`], but waits until the result is committed.
    pub async fn read<T>(
        &self,
        read: impl FnOnce(&M, &CoordinatorContext<'_>) -> T,
    ) -> Result<T, ErrorCode> {
        let (seen, written) = self.peek(read)?;
        self.wait_for_commit(written).await.map(|()| seen)
    }

    /// Runs an operation, and appends its records. A client may see the outcome only once the
    /// returned offset is committed. If the append fails, the machine is ahead of its log, so the
    /// coordinator closes.
    pub fn apply<T>(
        self: &Arc<Self>,
        operation: impl FnOnce(&mut Locked<'_, M>) -> T,
    ) -> Result<(T, Offset), ErrorCode> {
        if self.is_read_only {
            return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE);
        }
        self.with_lock(|state, context| self.run_and_append(state, context, operation))?
    }

    fn run_and_append<T>(
        self: &Arc<Self>,
        state: &mut State<M>,
        context: CoordinatorContext<'_>,
        operation: impl FnOnce(&mut Locked<'_, M>) -> T,
    ) -> Result<(T, Offset), ErrorCode> {
        let now = context.now;
        let mut locked = Locked {
            machine: &mut state.machine,
            context,
            coordinator: self,
            written: &mut state.written,
        };
        let outcome = operation(&mut locked);
        let batches = locked.machine.pending_records().take_batches(now);
        if let Err(error) = batches.iter().try_for_each(|batch| locked.append(batch, None)) {
            tracing::warn!(partition = %self.partition.name(), %error, "the coordinator cannot write, and will load again");
            self.closed.cancel();
            return Err(coordinator_error(&error));
        }
        state.machine.dispatch(self, state.written);
        if state
            .machine
            .next_deadline()
            .is_some_and(|deadline| state.timer.is_none_or(|timer| deadline < timer))
        {
            self.timer_moved.notify_one();
        }
        Ok((outcome, state.written))
    }

    /// Waits until the log is committed up to `end`, in this coordinator's epoch.
    pub async fn wait_for_commit(&self, end: Offset) -> Result<(), ErrorCode> {
        let wait = async {
            if self.partition.bounds(self.epoch)?.high_watermark >= end {
                return Ok(());
            }
            self.partition
                .when_all_committed(self.epoch)?
                .wait(Instant::now() + COMMIT_TIMEOUT)
                .await
        };
        wait.await.map_err(|error| coordinator_error(&error))
    }

    /// Like [`Self::apply`], but waits for the commit. It waits even if the operation wrote
    /// nothing, because the operation may have read uncommitted state.
    pub async fn apply_and_wait<T>(
        self: &Arc<Self>,
        operation: impl FnOnce(&mut Locked<'_, M>) -> T,
    ) -> Result<T, ErrorCode> {
        let (outcome, written) = self.apply(operation)?;
        self.wait_for_commit(written).await.map(|()| outcome)
    }

    /// Runs `task` until the coordinator closes.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.closed.clone().run_until_cancelled_owned(task);
        self.tasks.spawn(async move { _ = task.await });
    }

    /// Ticks the machine at its deadlines until the coordinator closes. On a read-only coordinator
    /// it returns once the log accepts writes. The reload that follows gives every member a new
    /// session.
    pub async fn run_timer(self: &Arc<Self>) {
        let ticking = async {
            if self.is_read_only {
                while lacks_replicas(&self.partition, self.epoch) {
                    tokio::time::sleep(WRITABLE_CHECK_INTERVAL).await;
                }
                return;
            }
            loop {
                let deadline = self.state.lock().as_mut().and_then(|state| {
                    state.timer = state.machine.next_deadline();
                    state.timer
                });
                let delay = deadline
                    .map_or(Duration::MAX, |deadline| millis(deadline.ms_since(self.now())));
                if tokio::time::timeout(delay, self.timer_moved.notified()).await.is_err() {
                    let _ = self.apply(|locked| locked.machine.tick(&locked.context));
                }
            }
        };
        self.closed.run_until_cancelled(ticking).await;
    }
}

impl<M> LoadedCoordinator<M> {
    /// Drops the machine, and with it every request that waits on it.
    pub fn close(&self) {
        self.closed.cancel();
        *self.state.lock() = None;
    }
}

fn lacks_replicas(partition: &Partition, epoch: LeaderEpoch) -> bool {
    partition
        .when_all_committed(epoch)
        .is_err_and(|error| error.code == ErrorCode::NOT_ENOUGH_REPLICAS)
}

fn replay(
    machine: &mut impl Machine,
    bytes: &[u8],
    max_decompressed_bytes: usize,
) -> Result<(), ApiError> {
    let mut scratch = Vec::new();
    for batch in Batches::new(bytes) {
        let batch = batch?;
        let header = &batch.header;
        let damaged = |fault: &dyn std::fmt::Display| {
            ErrorCode::CORRUPT_MESSAGE
                .because(format!("the batch at offset {}: {fault}", header.base_offset))
        };
        batch.verify_crc().map_err(|fault| damaged(&fault))?;
        if header.is_control() {
            Marker::parse(header, batch.payload())?
                .into_iter()
                .for_each(|marker| machine.replay_marker(marker));
            continue;
        }
        for record in batch.records(&mut scratch, max_decompressed_bytes)? {
            machine
                .replay(header, &Record::from_stored(&record?))
                .map_err(|fault| damaged(&fault))?;
        }
    }
    Ok(())
}
