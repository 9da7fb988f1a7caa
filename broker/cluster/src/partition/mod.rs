//! One replica of a partition: its log, its routing outbox, and its role.
//!
//! The state is behind one mutex, which is never held across an await, a plugin call or a sync.

mod append;
mod chores;
mod damage;
mod follow;
mod isr;
mod lane;
mod lead;
mod outbox;
mod read;
mod repair;
mod sequence;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub use append::{
    Acks, Admission, Appended, MarkerEpoch, Path, TransactionGuard, Write, WriteError,
};
pub(crate) use chores::Round;
pub use lane::Commit;
use lane::Lane;
pub(crate) use lane::LaneKind;
pub(crate) use lead::{LaneNews, Position, Step};
use parking_lot::Mutex;
pub use read::{Bounds, Isolation, Read, ReadSpec, ReplicaStatus};
pub use sequence::TopicKey;
use tidegate_metadata::config::{StaticConfig, TopicConfig};
use tidegate_metadata::{PartitionId, PartitionState};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, NodeId, Offset, TopicPartition};
use tidegate_storage::{
    Condition, DataFolder, Log, OUTBOX_FOLDER, Recovery, ReplicaPoints, StorageError,
};
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::Histogram;
use crate::routing::Source;
use crate::unsynced::UnsyncedBudget;
use crate::upkeep::Activity;
use crate::watcher::Watches;

/// What all of a broker's partitions share.
pub(crate) struct Host {
    pub me: NodeId,
    pub folder: DataFolder,
    pub config: Arc<StaticConfig>,
    pub sync_times: Histogram,
    pub refusals: sequence::Refusals,
    pub activity: Activity,
    pub unsynced: UnsyncedBudget,
    pub damage_found: AtomicU64,
    pub repairs: AtomicU64,
    pub scrubbed_bytes: AtomicU64,
    /// A partition joins these only with a new proposal, or with its one claim to deliver.
    isr_proposals: mpsc::UnboundedSender<Arc<Partition>>,
    deliveries: mpsc::UnboundedSender<Source>,
}

/// The partitions that need the network.
pub(crate) struct Chores {
    pub isr_proposals: mpsc::UnboundedReceiver<Arc<Partition>>,
    pub deliveries: mpsc::UnboundedReceiver<Source>,
}

impl Host {
    pub fn new(folder: DataFolder, config: Arc<StaticConfig>) -> (Arc<Self>, Chores) {
        let (isr_proposals, isr_queue) = mpsc::unbounded_channel();
        let (deliveries, delivery_queue) = mpsc::unbounded_channel();
        let me = NodeId(config.broker.node_id);
        let (sync_times, refusals, activity) = Default::default();
        let (damage_found, repairs, scrubbed_bytes) = Default::default();
        let unsynced = UnsyncedBudget::new(config.broker.unsynced_max_bytes);
        let host = Self {
            me,
            folder,
            config,
            sync_times,
            refusals,
            activity,
            unsynced,
            damage_found,
            repairs,
            scrubbed_bytes,
            isr_proposals,
            deliveries,
        };
        (Arc::new(host), Chores { isr_proposals: isr_queue, deliveries: delivery_queue })
    }
}

pub struct Partition {
    id: PartitionId,
    name: TopicPartition,
    host: Arc<Host>,
    state: Mutex<State>,
    /// Held while the role changes and while a log is opened, cut or repaired, so that a new
    /// leader never finds its log halfway through one of those.
    turn: tokio::sync::Mutex<()>,
    checkpointing: tokio::sync::Mutex<()>,
    /// By lane.
    investigating: [tokio::sync::Mutex<()>; 2],
}

struct State {
    placement: Arc<PartitionState>,
    config: Arc<TopicConfig>,
    /// `None` on a follower.
    leadership: Option<Leadership>,
    main: Lane,
    /// Routed batches on their way to their destinations. It exists once one has been routed.
    outbox: Option<Box<Lane>>,
    consumers: Watches,
    followers: Watches,
    /// What its slot among the recovery points says.
    recorded: ReplicaPoints,
    damage: Option<damage::Damage>,
    /// Why it refuses to follow the current leader, which lacks committed records that it has.
    divergence: Option<String>,
    /// Set while it has yet to take the role that `placement` gives it.
    awaits_role_since: Option<Instant>,
    /// Its share of the broker's unsynced pages.
    unsynced_pages: i64,
    /// The broker has too much unsynced, so this partition's writers wait for the disk.
    is_throttled: bool,
    /// The outbox's last epoch when the main log was last made to sync for it.
    outbox_epoch: Option<LeaderEpoch>,
    failed_read: Option<repair::FailedRead>,
    /// Set for good when the replica is deleted or the broker stops.
    retired: bool,
}

/// What a leader knows in its own epoch alone.
struct Leadership {
    followers: Vec<isr::Follower>,
    /// An ISR that the controller has been asked for. It stands until the partition epoch moves.
    proposal: Option<tidegate_metadata::IsrChange>,
    /// The end of what clients have written to the main log directly.
    direct_end: Offset,
    delivery: outbox::Delivery,
    /// It cannot read what a follower or a delivery needs, so another replica should lead.
    gives_way_until: Option<Instant>,
}

impl Partition {
    /// It takes its role at its first [`Partition::update`].
    pub(crate) async fn open(
        host: Arc<Host>,
        id: PartitionId,
        name: TopicPartition,
        placement: Arc<PartitionState>,
        config: Arc<TopicConfig>,
    ) -> Result<Arc<Self>, StorageError> {
        let (path, disk) =
            (host.folder.prepare_partition(&name, id.topic).await?, host.folder.disk());
        let recorded = host.folder.recovery_points().replica((id.topic, id.index));
        let open = async |kind: LaneKind, path| {
            let (at, config) = (kind as usize, kind.log_config(&config, &host.config.broker));
            let log = Log::open_at(disk.clone(), path, config, recorded.synced[at]).await?;
            Ok::<_, StorageError>(Lane::new(kind, log, recorded.committed[at]))
        };
        let main = open(LaneKind::Main, path.clone()).await?;
        let is_rechecked =
            recorded.condition == Condition::Unreadable && !placement.leader.is_set();
        let mut outbox = None;
        if recorded.synced[LaneKind::Outbox as usize].end_offset > Offset::ZERO
            || disk.list(&path)?.iter().any(|entry| entry.name == OUTBOX_FOLDER)
        {
            outbox = Some(Box::new(open(LaneKind::Outbox, path.join(OUTBOX_FOLDER)).await?));
        }
        // No check of the log alone covers the epoch of its very last batch after a power loss.
        let last_epochs = [Some(&main), outbox.as_deref()].map(|lane| lane?.log.last_batch_epoch());
        if recorded != ReplicaPoints::default()
            && last_epochs.iter().any(|&it| it > Some(placement.leader_epoch))
        {
            let problem = "ends with a batch from a leader epoch that has not begun".into();
            return Err(StorageError::Corrupt { path, problem });
        }
        let (consumers, followers) = Default::default();
        let mut state = State {
            placement,
            config,
            leadership: None,
            main,
            outbox,
            consumers,
            followers,
            recorded,
            damage: damage::Damage::remembered(recorded.condition),
            divergence: None,
            awaits_role_since: Some(Instant::now()),
            unsynced_pages: 0,
            is_throttled: false,
            outbox_epoch: None,
            failed_read: None,
            retired: false,
        };
        for (kind, lane) in state.lanes_mut() {
            let Recovery { replayed_bytes, cut_bytes, .. } = lane.log.recovery();
            if cut_bytes > 0 {
                tracing::warn!(partition = %name, ?kind, replayed_bytes, cut_bytes, "recovery has cut the log");
            } else if replayed_bytes > 0 {
                tracing::debug!(partition = %name, ?kind, replayed_bytes, "recovery has replayed the log");
            }
        }
        let ((turn, checkpointing, investigating), state) = (Default::default(), Mutex::new(state));
        let partition =
            Arc::new(Self { id, name, host, state, turn, checkpointing, investigating });
        LaneKind::BOTH
            .into_iter()
            .for_each(|kind| partition.watch_for_damage(&partition.state.lock(), kind));
        if is_rechecked {
            tokio::spawn(partition.clone().recheck());
        }
        Ok(partition)
    }

    pub fn id(&self) -> PartitionId {
        self.id
    }

    pub fn name(&self) -> &TopicPartition {
        &self.name
    }

    /// The epoch in which this broker leads the partition, if it does.
    pub fn leader_epoch(&self) -> Option<LeaderEpoch> {
        let state = self.state.lock();
        state.leadership.as_ref().map(|_| state.placement.leader_epoch)
    }

    /// Never waits. If a log is being cut or repaired, a new role begins when that is done.
    pub(crate) fn update(
        self: &Arc<Self>,
        placement: Arc<PartitionState>,
        config: Arc<TopicConfig>,
    ) {
        let state = &mut *self.state.lock();
        let has_role = state.awaits_role_since.is_none();
        if has_role
            && Arc::ptr_eq(&state.placement, &placement)
            && Arc::ptr_eq(&state.config, &config)
        {
            return;
        }
        let new_epoch = !has_role || state.placement.leader_epoch != placement.leader_epoch;
        for (kind, lane) in state.lanes_mut() {
            lane.log.set_config(kind.log_config(&config, &self.host.config.broker));
        }
        let before = std::mem::replace(&mut state.placement, placement);
        state.config = config;
        if new_epoch {
            self.change_role(state);
        } else if let Some(leadership) = &mut state.leadership {
            leadership.track(&state.placement, self.host.me);
            leadership
                .proposal
                .take_if(|_| before.partition_epoch != state.placement.partition_epoch);
            if leadership.forget_leavers(&before, &state.placement) {
                // A follower that is still waiting for records thereby tells its position again.
                state.followers.fire();
            }
        }
        if state.leadership.is_some() && state.lacks_replicas() {
            state.lanes_mut().for_each(|(_, lane)| {
                lane.committed.fail(ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND)
            });
        }
        self.advance(state);
    }

    fn change_role(self: &Arc<Self>, state: &mut State) {
        state.step_down(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        state.divergence = None;
        if let Ok(_turn) = self.turn.try_lock() {
            return self.take_role(state);
        }
        if state.awaits_role_since.is_none() {
            state.awaits_role_since = Some(Instant::now());
            let partition = self.clone();
            tokio::spawn(async move {
                let _turn = partition.turn.lock().await;
                let state = &mut *partition.state.lock();
                if state.awaits_role_since.is_some() {
                    partition.take_role(state);
                }
            });
        }
    }

    /// The caller holds the turn.
    fn take_role(self: &Arc<Self>, state: &mut State) {
        state.awaits_role_since = None;
        self.settle_salvage(state);
        let is_sound = !state.needs_repair() && !state.is_incomplete();
        if state.placement.leader != self.host.me || state.retired || !is_sound {
            return;
        }
        let epoch = state.placement.leader_epoch;
        state.lanes_mut().for_each(|(_, lane)| lane.start_epoch(epoch));
        let delivery = outbox::Delivery::starting_at(
            state.outbox.as_ref().map_or(Offset::ZERO, |lane| lane.log.start_offset()),
        );
        let mut leadership = Leadership {
            followers: Vec::new(),
            proposal: None,
            direct_end: state.main.log.end_offset(),
            delivery,
            gives_way_until: None,
        };
        leadership.track(&state.placement, self.host.me);
        state.leadership = Some(leadership);
        self.advance(state);
    }

    /// Stops leading and following for good. Whoever waits is told to look elsewhere.
    pub(crate) fn retire(&self) {
        let state = &mut *self.state.lock();
        state.retired = true;
        state.step_down(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        self.host.unsynced.account(&mut state.unsynced_pages, 0);
    }

    /// Retires, and waits for a truncation or repair that is under way.
    pub(crate) async fn resign(&self) {
        self.retire();
        drop(self.turn.lock().await);
    }

    /// Says whether all that was written is durable, which after a failure is not known.
    pub(crate) async fn close(self: &Arc<Self>) -> Result<bool, StorageError> {
        let outcome = self.checkpoint().await;
        let (is_sound, is_damaged) = {
            let state = &mut *self.state.lock();
            self.record_progress(state);
            let is_sound = state.lanes().all(|lane| lane.log.check_writable().is_ok());
            (is_sound && outcome.is_ok(), state.damage.is_some())
        };
        self.close_logs().await;
        // Its recovery point remembers the damage.
        outcome.or_else(|error| if is_damaged { Ok(()) } else { Err(error) }).map(|()| is_sound)
    }

    /// For a replica whose folder is about to be deleted or mended.
    pub(crate) async fn close_without_sync(&self) {
        self.resign().await;
        self.close_logs().await;
    }

    async fn close_logs(&self) {
        let closing: Vec<_> =
            self.state.lock().lanes_mut().map(|(_, lane)| lane.log.close()).collect();
        futures_util::future::join_all(closing).await;
    }
}

impl State {
    fn lanes_mut(&mut self) -> impl Iterator<Item = (LaneKind, &mut Lane)> {
        let outbox = self.outbox.as_deref_mut().map(|lane| (LaneKind::Outbox, lane));
        std::iter::once((LaneKind::Main, &mut self.main)).chain(outbox)
    }

    fn lanes(&self) -> impl Iterator<Item = &Lane> {
        std::iter::once(&self.main).chain(self.outbox.as_deref())
    }

    fn lane(&self, kind: LaneKind) -> Option<&Lane> {
        match kind {
            LaneKind::Main => Some(&self.main),
            LaneKind::Outbox => self.outbox.as_deref(),
        }
    }

    fn lane_mut(&mut self, kind: LaneKind) -> Option<&mut Lane> {
        match kind {
            LaneKind::Main => Some(&mut self.main),
            LaneKind::Outbox => self.outbox.as_deref_mut(),
        }
    }

    fn step_down(&mut self, reason: ErrorCode) {
        if let Some(mut leadership) = self.leadership.take() {
            leadership.delivery.waiters.fail(reason);
        }
        self.lanes_mut().for_each(|(_, lane)| lane.committed.fail(reason));
        self.consumers.fire();
        self.followers.fire();
    }

    fn lacks_replicas(&self) -> bool {
        self.placement.isr.len() < self.placement.min_isr(self.config.min_insync_replicas)
    }

    /// Checks that this broker leads, and in the epoch that the caller believes, if it names one.
    fn check_leader(&self, believed: LeaderEpoch) -> Result<(), ApiError> {
        let actual = self.placement.leader_epoch;
        match &self.leadership {
            _ if believed.is_set() && believed < actual => {
                Err(ErrorCode::FENCED_LEADER_EPOCH.into())
            }
            _ if believed > actual => Err(ErrorCode::UNKNOWN_LEADER_EPOCH.into()),
            Some(_) => Ok(()),
            None => {
                self.main
                    .log
                    .check_writable()
                    .or_else(|error| if self.retired { Ok(()) } else { Err(error) })?;
                Err(ErrorCode::NOT_LEADER_OR_FOLLOWER.into())
            }
        }
    }
}
