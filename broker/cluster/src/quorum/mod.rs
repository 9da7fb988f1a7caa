//! The metadata log, replicated by openraft.

mod log_store;
mod membership;
mod probe;
mod recovery;
mod rejoin;
mod reserve;
mod state_machine;
mod stored;
mod succession;
mod transport;
mod voters;
mod wire;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, Config, RaftMetrics, SnapshotPolicy};
use tidegate_metadata::config::BrokerConfig;
use tidegate_metadata::{Change, Image};
use tidegate_protocol::{ApiError, ErrorCode, NodeId, millis};
use tidegate_rpc::Network;
use tidegate_storage::DataFolder;
use tokio::sync::watch;
use tokio::time::sleep_until;

use self::log_store::LogStore;
pub use self::probe::{QuorumMember, QuorumStatus};
pub use self::recovery::{Survivor, recover_quorum};
use self::rejoin::Trust;
use self::reserve::Reserve;
use self::state_machine::{SnapshotStore, StateMachine};
use self::stored::{Contents, FOLDER, Stored};
pub(crate) use self::voters::parse_voters;
use self::wire::Member;
use crate::error::StartError;
use crate::tasks::Tasks;

/// A leader that no majority has answered for this many election timeouts has lost it.
const LEASE_IN_ELECTIONS: u32 = 4;
const SUPERVISION_INTERVAL: Duration = Duration::from_secs(1);

openraft::declare_raft_types!(
    pub(crate) Types: D = Change, R = bool, NodeId = Member, Node = BasicNode
);

pub(crate) struct Quorum {
    raft: openraft::Raft<Types, StateMachine>,
    /// The newest image. It may be ahead of the partitions on this broker.
    image: watch::Receiver<Arc<Image>>,
    me: Member,
    reserve: Arc<Reserve>,
    /// How often the metadata's files were written again, or copied from the other voters.
    repairs: AtomicU64,
    network: Arc<Network>,
    log: LogStore,
    snapshots: Arc<SnapshotStore>,
    trust: watch::Sender<Trust>,
    /// This broker is known to have lost metadata, and has not caught up yet.
    is_recovering: AtomicBool,
    /// The files are sound, but another voter remembers this broker being further along.
    is_on_old_copy: AtomicBool,
    election_timeout: Duration,
    /// Held for a change of membership, since openraft takes one at a time.
    changing_members: tokio::sync::Mutex<()>,
}

impl Quorum {
    pub async fn start(
        folder: &DataFolder,
        network: Arc<Network>,
        config: &BrokerConfig,
        tasks: &Tasks,
    ) -> Result<Arc<Self>, StartError> {
        let me = Member { node: NodeId(config.node_id), folder: folder.id() };
        let (disk, path) = (folder.disk().clone(), folder.path().join(FOLDER));
        let mut stored = Stored::read(folder, me.node, network.router().supported_level()).await?;
        let has_peers = network.configured_voters().any(|voter| voter != me.node);
        if let Some(damage) = stored.damage.as_ref().filter(|_| !has_peers) {
            return Err(StartError::Refused(format!(
                "the metadata is damaged: {damage}. Restore the data folder, or run `tidegate \
                 recover-quorum` to go on with what can be read"
            )));
        }
        disk.create_folder(&path)?;
        disk.sync_folder(folder.path()).await?;
        if let Some(damage) = &stored.damage {
            tracing::error!(
                "the metadata is damaged, and is copied from the other voters: {damage}"
            );
            rejoin::set_damaged_aside(folder).await?;
            let contents = Contents::owned_by(me.node);
            stored = Stored { contents, is_recovering: true, ..Stored::default() };
        }
        let (is_recovering, has_members) =
            (stored.is_recovering, !stored.membership().nodes.is_empty());
        // A new member has no votes or entries to forget, so it takes part at once.
        let is_new = stored.contents.vote.is_none() && !has_members && !is_recovering;
        let reserve = Reserve::new(disk.clone(), &path);
        let snapshot = (stored.snapshot.take(), stored.snapshot_bytes);
        let log = LogStore::open(folder, reserve.clone(), stored).await?;
        let (machine, image) = StateMachine::new(folder, reserve.clone(), log.clone(), snapshot);
        let snapshots = machine.store.clone();
        let (transport, settings) =
            (transport::Factory(network.clone()), raft_config(config, is_new)?);
        let raft = openraft::Raft::new(me, settings, transport, log.clone(), machine);
        let raft = raft.await.map_err(failed)?;
        if has_members {
            let shows_members =
                |now: &RaftMetrics<Types>| now.membership_config.nodes().count() > 0;
            raft.wait(None).metrics(shows_members, "stored members").await.map_err(failed)?;
        }
        let quorum = Arc::new(Self {
            raft,
            image,
            me,
            reserve,
            repairs: AtomicU64::default(),
            network,
            log,
            snapshots,
            trust: watch::Sender::new(if is_new { Trust::Full } else { Trust::None }),
            is_recovering: is_recovering.into(),
            is_on_old_copy: AtomicBool::default(),
            election_timeout: millis(config.election_timeout_ms),
            changing_members: Default::default(),
        });
        transport::serve(&quorum);
        probe::serve(&quorum);
        membership::serve(&quorum);
        tasks.spawn(quorum.reserve.clone().keep_whole());
        tasks.spawn(quorum.clone().supervise(config.cluster_listen.is_empty(), tasks.clone()));
        Ok(quorum)
    }

    /// Keeps the addresses, the router's feature level and the disk reserve in step with the
    /// metadata, and stops the broker if openraft has stopped.
    async fn supervise(self: Arc<Self>, is_standalone: bool, tasks: Tasks) {
        let mut images = self.images();
        loop {
            // The sender goes only when openraft stops, which the next tick finds.
            tokio::select! {
                Ok(()) = images.changed() => {}
                () = sleep_until(tasks.next_tick(SUPERVISION_INTERVAL)) => if is_standalone {
                    // Once a broker with no peers leads, the quorum's clock would only keep it awake.
                    self.raft.runtime_config().tick(self.own_term().is_none());
                },
            }
            self.learn_addresses();
            if let Err(failure) = self.metrics(|metrics| metrics.running_state.clone()) {
                return tasks.fail(format!("the metadata quorum stopped: {failure}"));
            }
            let image = self.image();
            self.network.router().need_level(image.feature_level);
            self.reserve.cover(image.replica_counts.partitions());
        }
    }

    pub async fn shut_down(&self) {
        if let Err(error) = self.raft.shutdown().await {
            tracing::warn!(%error, "the metadata quorum did not stop cleanly");
        }
    }

    pub fn id(&self) -> NodeId {
        self.me.node
    }

    pub fn image(&self) -> Arc<Image> {
        self.image.borrow().clone()
    }

    pub fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.image.clone()
    }

    pub fn reserve(&self) -> &Reserve {
        &self.reserve
    }

    pub fn repairs(&self) -> u64 {
        self.repairs.load(Relaxed)
    }

    /// Replicates `change`, and says whether it took effect. `None` if that is not known.
    pub async fn write(&self, change: Change) -> Option<bool> {
        Some(self.raft.client_write(change).await.ok()?.data)
    }

    /// Replicates an empty entry. `None` if that is not confirmed.
    pub async fn write_blank(&self) -> Option<()> {
        self.raft.write_blank().await.ok().map(drop)
    }

    /// Writes the metadata's files again from memory, if they have been damaged or lost.
    pub async fn rewrite_damaged_files(&self) -> std::io::Result<()> {
        if self.log.rewrite_if_damaged().await?
            | self.snapshots.rewrite_if_damaged(&self.reserve).await?
        {
            tracing::error!("the metadata's files were damaged, and have been written again");
            self.repairs.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    /// Asks a majority whether this broker still leads, and waits until it has applied all that was
    /// committed by then.
    pub async fn confirm_leadership(&self) -> bool {
        self.raft.ensure_linearizable(openraft::ReadPolicy::ReadIndex).await.is_ok()
    }

    /// Whether this broker leads, and a majority of the voters has answered it lately.
    pub fn has_majority(&self) -> bool {
        self.metrics(|metrics| {
            let is_fresh = metrics.last_quorum_acked.is_some_and(|at| {
                openraft::Instant::elapsed(&*at) < self.election_timeout * LEASE_IN_ELECTIONS
            });
            let is_alone = metrics.membership_config.voter_ids().eq([self.me]);
            metrics.state.is_leader() && (is_fresh || is_alone)
        })
    }

    fn metrics<T>(&self, look: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        look(&self.raft.metrics().borrow_watched())
    }

    pub fn leader(&self) -> Option<NodeId> {
        self.metrics(|metrics| metrics.current_leader.map(|member| member.node))
    }

    /// The term in which this broker leads, if it does.
    pub fn own_term(&self) -> Option<u64> {
        self.metrics(|metrics| {
            (metrics.current_leader == Some(self.me)).then_some(metrics.current_term)
        })
    }

    pub fn voters(&self) -> Vec<NodeId> {
        self.metrics(|metrics| {
            metrics.membership_config.voter_ids().map(|member| member.node).collect()
        })
    }
}

fn raft_config(config: &BrokerConfig, may_stand: bool) -> Result<Arc<Config>, StartError> {
    let election_ms = config.election_timeout_ms as u64;
    let changes = config.metadata_snapshot_changes as u64;
    let config = Config {
        // A follower waits out its leader's lease, which is the longest timeout, and then its own
        // timeout: three to four heartbeats in all.
        heartbeat_interval: election_ms,
        election_timeout_min: election_ms * 11 / 10,
        election_timeout_max: election_ms * 2,
        install_snapshot_timeout: 60_000,
        max_payload_entries: 64,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(changes),
        max_in_snapshot_log_to_keep: changes / 2,
        enable_pre_vote: Some(true),
        // The commit index is not stored, so a restarted leader has to be elected again.
        enable_leader_restore: Some(false),
        enable_elect: may_stand,
        // A voter that has lost entries gets them again. `rejoin` keeps it from voting meanwhile.
        allow_log_reversion: Some(true),
        ..Config::default()
    };
    config.validate().map(Arc::new).map_err(failed)
}

fn failed(cause: impl fmt::Display) -> StartError {
    StartError::Refused(format!("cannot start the metadata quorum: {cause}"))
}

fn no_leader() -> ApiError {
    ErrorCode::NOT_CONTROLLER.because("the metadata quorum has no leader")
}
