//! One coordinator, on one partition of an internal topic, for one leader epoch.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_cluster::{Appended, Cluster, Isolation, Partition, ReadSpec, TransactionGuard};
use tidegate_coordinator::{LoadError, PendingRecords, Record};
use tidegate_metadata::Image;
use tidegate_metadata::config::BrokerConfig;
use tidegate_protocol::records::{BatchHeader, Batches, Marker};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, Offset, Timestamp, millis};
use tidegate_storage::FirstBatch;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// How long a reply waits for its write to be committed.
pub(super) const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
/// A load yields after each of these.
const LOAD_CHUNK_BYTES: usize = 256 << 10;
/// How often a read-only shard looks whether its log takes writes again.
const WRITABLE_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// What a state machine is told with each operation.
pub(super) struct World<'a> {
    pub now: Timestamp,
    pub image: &'a Image,
    /// The internal topic's `segment.bytes`.
    pub max_batch_bytes: usize,
}

/// A state machine of the coordinator crate, with whatever waits on it.
pub(super) trait Machine: Send + Sized + 'static {
    const TOPIC: &'static str;

    fn new(config: &BrokerConfig) -> Self;
    fn replay(&mut self, batch: &BatchHeader, record: &Record) -> Result<(), LoadError>;
    fn replay_marker(&mut self, _: Marker) {}
    fn finish_loading(&mut self, world: &World<'_>);
    fn next_deadline(&self) -> Option<Timestamp>;
    fn tick(&mut self, world: &World<'_>);
    fn pending_records(&mut self) -> &mut PendingRecords;
    /// Lets out what operations have left, to take effect once the log is committed up to `written`.
    fn release(&mut self, shard: &Arc<Shard<Self>>, written: Offset);
}

/// A loaded machine, with the way to its log.
pub(super) struct Loaded<'a, M> {
    pub machine: &'a mut M,
    pub world: World<'a>,
    shard: &'a Shard<M>,
    written: &'a mut Offset,
}

impl<M> Loaded<'_, M> {
    /// Appends a batch that the machine has not applied yet, so that a refusal costs no reload.
    pub fn append(
        &mut self,
        batch: &[u8],
        guard: Option<TransactionGuard>,
    ) -> Result<(), ApiError> {
        self.shard
            .partition
            .append_internal(batch, self.shard.epoch, guard)
            .map(|appended| self.note(&appended))
    }

    pub fn note(&mut self, appended: &Appended) {
        *self.written = appended.end_offset;
    }
}

struct State<M> {
    machine: M,
    /// The end of the log. The machine's state includes everything below it, committed or not.
    written: Offset,
    /// The deadline for which the timer sleeps.
    timer: Option<Timestamp>,
}

pub(super) struct Shard<M> {
    pub cluster: Arc<Cluster>,
    pub partition: Arc<Partition>,
    pub epoch: LeaderEpoch,
    /// It was loaded below `min.insync.replicas`. It refuses operations before they run, since each
    /// refused append would cost a load, and it keeps no time.
    pub is_read_only: bool,
    /// `None` once it is closed.
    state: Mutex<Option<State<M>>>,
    closed: CancellationToken,
    timer_moved: Notify,
    /// The wall clock at one instant. Sessions must not end because the wall clock is set.
    clock: (Timestamp, Instant),
}

/// What a client is told when the coordinator's own log fails it. Each makes it retry.
pub(super) fn coordinator_error(error: &ApiError) -> ErrorCode {
    match error.code {
        ErrorCode::NOT_LEADER_OR_FOLLOWER
        | ErrorCode::FENCED_LEADER_EPOCH
        | ErrorCode::UNKNOWN_LEADER_EPOCH
        | ErrorCode::KAFKA_STORAGE_ERROR => ErrorCode::NOT_COORDINATOR,
        _ => ErrorCode::COORDINATOR_NOT_AVAILABLE,
    }
}

impl<M: Machine> Shard<M> {
    /// Replays the whole log, once all of it is committed. It closes when `closed` is cancelled.
    pub async fn load(
        cluster: Arc<Cluster>,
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
        let mut machine = M::new(&cluster.config.broker);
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
            replay(
                &mut machine,
                &located.range.read().await?,
                cluster.config.broker.decompressed_max_bytes as usize,
            )?;
            offset = located.next_offset;
            tokio::task::yield_now().await;
        }
        let state = Mutex::new(Some(State { machine, written: bounds.log_end, timer: None }));
        let clock = (Timestamp::now(), Instant::now());
        let shard = Arc::new(Self {
            cluster,
            partition,
            epoch,
            is_read_only,
            state,
            closed,
            timer_moved: Notify::new(),
            clock,
        });
        if is_read_only {
            // What this leaves to write or to send is dropped. The next load finds it again.
            shard.locked(|state, world| state.machine.finish_loading(&world))?;
        } else {
            shard.apply(|loaded| loaded.machine.finish_loading(&loaded.world))?;
        }
        Ok(shard)
    }

    fn now(&self) -> Timestamp {
        self.clock.0.plus_ms(self.clock.1.elapsed().as_millis() as i64)
    }

    fn locked<T>(
        &self,
        operation: impl FnOnce(&mut State<M>, World<'_>) -> T,
    ) -> Result<T, ErrorCode> {
        let mut guard = self.state.lock();
        let state = guard
            .as_mut()
            .filter(|_| !self.closed.is_cancelled())
            .ok_or(ErrorCode::NOT_COORDINATOR)?;
        let snapshot = self.cluster.replicas.snapshot();
        let topic = snapshot.topic(M::TOPIC).ok_or(ErrorCode::NOT_COORDINATOR)?;
        let max_batch_bytes = topic.config.segment_bytes as usize;
        Ok(operation(state, World { now: self.now(), image: &snapshot.image, max_batch_bytes }))
    }

    /// Looks at the machine, whose state is committed only once the returned offset is.
    pub fn peek<T>(
        &self,
        look: impl FnOnce(&M, &World<'_>) -> T,
    ) -> Result<(T, Offset), ErrorCode> {
        self.locked(|state, world| (look(&state.machine, &world), state.written))
    }

    /// [`Shard::peek`], and the wait.
    pub async fn read<T>(&self, look: impl FnOnce(&M, &World<'_>) -> T) -> Result<T, ErrorCode> {
        let (seen, written) = self.peek(look)?;
        self.committed(written).await.map(|()| seen)
    }

    /// Runs an operation and appends its records. Its outcome may be shown to a client only once the
    /// returned offset is committed. If the append fails, the machine is ahead of its log, and closes.
    pub fn apply<T>(
        self: &Arc<Self>,
        operation: impl FnOnce(&mut Loaded<'_, M>) -> T,
    ) -> Result<(T, Offset), ErrorCode> {
        if self.is_read_only {
            return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE);
        }
        self.locked(|state, world| self.run_and_append(state, world, operation))?
    }

    fn run_and_append<T>(
        self: &Arc<Self>,
        state: &mut State<M>,
        world: World<'_>,
        operation: impl FnOnce(&mut Loaded<'_, M>) -> T,
    ) -> Result<(T, Offset), ErrorCode> {
        let now = world.now;
        let mut loaded =
            Loaded { machine: &mut state.machine, world, shard: self, written: &mut state.written };
        let outcome = operation(&mut loaded);
        let batches = loaded.machine.pending_records().take_batches(now);
        if let Err(error) = batches.iter().try_for_each(|batch| loaded.append(batch, None)) {
            tracing::warn!(partition = %self.partition.name(), %error, "the coordinator cannot write, and will load again");
            self.closed.cancel();
            return Err(coordinator_error(&error));
        }
        state.machine.release(self, state.written);
        if state
            .machine
            .next_deadline()
            .is_some_and(|deadline| state.timer.is_none_or(|timer| deadline < timer))
        {
            self.timer_moved.notify_one();
        }
        Ok((outcome, state.written))
    }

    /// Waits until the log is committed up to `end`, in this shard's epoch.
    pub async fn committed(&self, end: Offset) -> Result<(), ErrorCode> {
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

    /// [`Shard::apply`], and the wait. It waits even if it wrote nothing, for what it saw.
    pub async fn call<T>(
        self: &Arc<Self>,
        operation: impl FnOnce(&mut Loaded<'_, M>) -> T,
    ) -> Result<T, ErrorCode> {
        let (outcome, written) = self.apply(operation)?;
        self.committed(written).await.map(|()| outcome)
    }

    /// Runs `task` until the shard closes.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.closed.clone().run_until_cancelled_owned(task);
        self.cluster.tasks.spawn(async move { _ = task.await });
    }

    /// Wakes the machine at its deadlines until the shard closes. A read-only shard returns once it
    /// can be loaded for writing, which gives every member a new session.
    pub async fn keep_time(self: &Arc<Self>) {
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
                    let _ = self.apply(|loaded| loaded.machine.tick(&loaded.world));
                }
            }
        };
        self.closed.run_until_cancelled(ticking).await;
    }
}

impl<M> Shard<M> {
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
