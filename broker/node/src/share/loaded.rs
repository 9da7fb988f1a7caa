//! One share partition, loaded on the partition's leader for one leader epoch.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_cluster::{Partition, ReplicaManager, Watch, Watcher};
use tidegate_coordinator::group::{LoadedProgress, ProgressVersion, SharePartitionId};
use tidegate_coordinator::share::{Holder, ShareLimits, SharePartition};
use tidegate_metadata::config::{GroupSettings, Layers, StaticConfig};
use tidegate_metadata::{Image, Revision};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, Offset, Timestamp, millis};
use tidegate_rpc::{Network, Rpc};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::coordinators::{ClaimShareGroup, SaveProgress, call_coordinator};
use crate::telemetry::Metrics;

/// How long a request waits for the group's coordinator, through a failover if need be.
const COORDINATOR_TIMEOUT: Duration = Duration::from_secs(8);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// The time between saves of changes that nobody waits for. No lock is shorter.
const TICK: Duration = Duration::from_secs(1);
/// A share partition that has had no request for this many ticks is unloaded.
const IDLE_TICKS: u32 = 120;

/// What every share partition needs of the broker.
pub(super) struct ShareContext {
    pub config: Arc<StaticConfig>,
    pub replicas: Arc<ReplicaManager>,
    pub network: Arc<Network>,
}

impl ShareContext {
    pub fn settings(&self, image: &Image, group: &str) -> GroupSettings {
        let own = image.group_configs.get(group).cloned().unwrap_or_default();
        Layers::new(image, &self.config).group_settings(&own)
    }

    /// Calls the group's coordinator until it gives a verdict, or [`COORDINATOR_TIMEOUT`] has
    /// passed `since`. The call must be safe to repeat.
    pub async fn call<R: Rpc>(
        &self,
        group: &str,
        call: &R,
        since: Instant,
    ) -> Result<R::Reply, ApiError> {
        let calling = async {
            loop {
                match call_coordinator(&self.replicas, &self.network, group, call).await {
                    Err(error) if !is_verdict(&error) => sleep(RETRY_PAUSE).await,
                    outcome => return outcome,
                }
            }
        };
        timeout_at(since + COORDINATOR_TIMEOUT, calling).await.unwrap_or_else(|_| {
            Err(ErrorCode::COORDINATOR_NOT_AVAILABLE
                .because("the group's coordinator does not answer"))
        })
    }
}

fn is_verdict(error: &ApiError) -> bool {
    matches!(
        error.code,
        ErrorCode::GROUP_ID_NOT_FOUND
            | ErrorCode::GROUP_AUTHORIZATION_FAILED
            | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
            | ErrorCode::FENCED_LEADER_EPOCH
            | ErrorCode::FENCED_STATE_EPOCH
    )
}

struct State {
    machine: SharePartition,
    /// Counts the changes since the load.
    sequence: i64,
    settings: (Revision, Arc<GroupSettings>),
    owner: Option<String>,
}

pub(super) struct LoadedPartition {
    pub id: SharePartitionId,
    pub log: Arc<Partition>,
    pub leader_epoch: LeaderEpoch,
    /// Held from choosing an offset until what was read there is acquired, so that consumers do
    /// not all read the same batch.
    pub read_turn: tokio::sync::Mutex<()>,
    /// About how large a record is, to size the next read.
    pub record_bytes: AtomicUsize,
    /// Wakes the fetch that has waited longest. It wakes the next if it leaves something.
    pub has_work: Notify,
    pub has_dead_records: Notify,
    pub closed: CancellationToken,
    context: Arc<ShareContext>,
    load_id: i64,
    state: Mutex<State>,
    /// The sequence that the coordinator has. Requests queue here, and one save covers them all.
    saved: tokio::sync::Mutex<i64>,
    watcher: Arc<Watcher>,
    is_watching: AtomicBool,
    is_used: AtomicBool,
    /// Locks are timed from here, so that setting the wall clock expires none.
    loaded_at: Instant,
}

impl LoadedPartition {
    pub fn new(
        context: &Arc<ShareContext>,
        id: SharePartitionId,
        (log, leader_epoch, log_end): (Arc<Partition>, LeaderEpoch, Offset),
        LoadedProgress { load_id, progress, owner }: LoadedProgress,
    ) -> Arc<Self> {
        let (mut machine, image) = (SharePartition::new(progress), context.replicas.image());
        machine.truncate(log_end);
        let settings = (image.revision, context.settings(&image, &id.group_id).into());
        Arc::new(Self {
            id,
            log,
            leader_epoch,
            read_turn: Default::default(),
            record_bytes: AtomicUsize::new(128),
            has_work: Notify::new(),
            has_dead_records: Notify::new(),
            closed: CancellationToken::new(),
            context: context.clone(),
            load_id,
            state: Mutex::new(State { machine, sequence: 0, settings, owner }),
            saved: Default::default(),
            watcher: Arc::default(),
            is_watching: AtomicBool::new(false),
            is_used: AtomicBool::new(true),
            loaded_at: Instant::now(),
        })
    }

    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    pub fn close(&self) {
        self.closed.cancel();
        self.has_work.notify_waiters();
    }

    /// The group's settings as of `image`, or of a later image that it has seen.
    pub fn settings(&self, image: &Image) -> Arc<GroupSettings> {
        let (revision, settings) = &mut self.state.lock().settings;
        if *revision < image.revision {
            *revision = image.revision;
            *settings = self.context.settings(image, &self.id.group_id).into();
        }
        settings.clone()
    }

    pub fn inspect<T>(&self, read: impl FnOnce(&SharePartition, &ShareLimits) -> T) -> T {
        let state = self.state.lock();
        read(&state.machine, &limits_of(&state.settings.1))
    }

    /// Changes the state in memory. No client may learn of the change before [`Self::save`].
    pub fn update<T>(
        &self,
        change: impl FnOnce(&mut SharePartition, Timestamp, &ShareLimits) -> T,
    ) -> T {
        let state = &mut *self.state.lock();
        let limits = limits_of(&state.settings.1);
        let was_blocked = state.machine.next_to_read(Offset::ZERO, &limits).is_none();
        let outcome = change(&mut state.machine, self.now(), &limits);
        state.sequence += 1;
        if state.machine.next_to_read(Offset::ZERO, &limits).is_some()
            && (was_blocked || state.machine.has_available_records())
        {
            self.has_work.notify_one();
        }
        if state.machine.has_dead_records() {
            self.has_dead_records.notify_one();
        }
        outcome
    }

    pub fn release_all(&self, holder: &Holder) {
        self.update(|machine, _, limits| machine.release_all(holder, limits));
    }

    fn now(&self) -> Timestamp {
        Timestamp(self.loaded_at.elapsed().as_millis() as i64)
    }

    /// Returns once the coordinator has committed every change so far.
    pub async fn save(&self) -> Result<(), ApiError> {
        let (wanted, since) = (self.state.lock().sequence, Instant::now());
        let mut saved = self.saved.lock().await;
        if *saved >= wanted {
            return Ok(());
        }
        let (sequence, progress) = {
            let state = self.state.lock();
            (state.sequence, state.machine.progress())
        };
        let version = ProgressVersion { load_id: self.load_id, sequence };
        let call = SaveProgress(self.id.clone(), version, progress);
        match self.context.call(&self.id.group_id, &call, since).await {
            Ok(()) => *saved = sequence,
            Err(error) if is_verdict(&error) => {
                self.close();
                return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER
                    .because("the group's progress was reset or deleted, or has a new leader"));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// The identity that the group belongs to, as far as this broker knows.
    pub fn owner(&self) -> Option<String> {
        self.state.lock().owner.clone()
    }

    /// Fails if the group belongs to another identity. Otherwise it belongs to this one from now on.
    pub async fn claim(&self, identity: String) -> Result<(), ApiError> {
        if self.state.lock().owner.as_ref() != Some(&identity) {
            let claim = ClaimShareGroup { group: self.id.group_id.clone(), identity };
            Box::pin(self.context.call(&claim.group, &claim, Instant::now())).await?;
            self.state.lock().owner = Some(claim.identity);
        }
        Ok(())
    }

    /// The watch that a read must leave on the log, unless one is there. One serves all consumers.
    pub fn watch(&self) -> Option<Watch> {
        (!self.is_watching.swap(true, Relaxed)).then(|| self.watcher.watch(0))
    }

    /// Call this if the log did not take the watch.
    pub fn lose_watch(&self) {
        self.is_watching.store(false, Relaxed);
    }

    pub fn note_use(&self) {
        self.is_used.store(true, Relaxed);
    }

    pub async fn follow_log(&self) {
        loop {
            self.watcher.changed().await;
            self.watcher.take_changed();
            self.lose_watch();
            self.has_work.notify_one();
        }
    }

    pub async fn expire_locks(&self, metrics: &Metrics) {
        loop {
            let expiry = self.inspect(|machine, _| machine.next_expiry());
            match expiry.map(|expiry| expiry.ms_since(self.now())) {
                Some(..=0) => {
                    let count =
                        self.update(|machine, now, limits| machine.expire_locks(now, limits));
                    metrics.share_expired_locks.add(count as usize);
                }
                left_ms => sleep(left_ms.map_or(TICK, millis).min(TICK)).await,
            }
        }
    }

    /// Saves the changes that no request has saved. Returns when it is time to unload.
    pub async fn keep_saved(&self) {
        let mut idle_ticks = 0;
        loop {
            sleep(TICK).await;
            let is_saved = self.save().await.is_ok();
            let is_busy =
                self.inspect(|machine, _| machine.has_locks() || machine.has_dead_records());
            idle_ticks =
                if self.is_used.swap(false, Relaxed) || is_busy { 0 } else { idle_ticks + 1 };
            if is_saved && idle_ticks >= IDLE_TICKS
                || self.log.bounds(self.leader_epoch).is_err()
                || !self.context.replicas.image().names.contains_key(&self.id.topic_id)
            {
                return;
            }
        }
    }
}

fn limits_of(settings: &GroupSettings) -> ShareLimits {
    ShareLimits {
        lock_duration_ms: settings.record_lock_duration_ms,
        delivery_count_limit: settings.delivery_count_limit as i16,
        max_record_locks: settings.max_record_locks.into(),
        allows_renewal: settings.allows_renewal,
        has_dead_letters: !settings.dead_letter_topic.is_empty(),
    }
}
