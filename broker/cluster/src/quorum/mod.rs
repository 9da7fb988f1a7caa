//! The metadata log, replicated by openraft.

mod log_store;
mod membership;
mod reserve;
mod state_machine;
mod transport;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub use membership::{QuorumMember, QuorumStatus};
use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, Config, RaftMetrics, SnapshotPolicy};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tidegate_metadata::config::BrokerConfig;
use tidegate_metadata::{Change, Image};
use tidegate_protocol::{NodeId, Uuid};
use tidegate_storage::DataFolder;
use tokio::sync::watch;

use self::log_store::LogStore;
use self::reserve::Reserve;
use self::state_machine::StateMachine;
use crate::{Network, StartError};

const FOLDER: &str = "metadata";
/// An operator puts this file in the data folder to make the broker the only voter, once.
const RECOVERY_REQUEST: &str = "recover-quorum";

/// A broker with one data folder. One that lost its disk has forgotten its vote, so it comes back
/// as another member, and learns before it votes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Member {
    pub node: NodeId,
    pub folder: Uuid,
}

openraft::declare_raft_types!(
    pub(crate) Types: D = Change, R = bool, NodeId = Member, Node = BasicNode
);

pub(crate) struct Quorum {
    pub raft: openraft::Raft<Types, StateMachine>,
    /// The newest image. It may be ahead of the partitions on this broker.
    pub image: watch::Receiver<Arc<Image>>,
    pub me: Member,
    pub reserve: Arc<Reserve>,
    network: Arc<Network>,
    /// Held for a change of membership, since openraft takes one at a time.
    changing_members: tokio::sync::Mutex<()>,
}

impl Quorum {
    pub async fn start(
        folder: &DataFolder,
        network: Arc<Network>,
        config: &BrokerConfig,
    ) -> Result<Arc<Self>, StartError> {
        let me = Member { node: NodeId(config.node_id), folder: folder.id() };
        let (disk, path) = (folder.disk().clone(), folder.path().join(FOLDER));
        disk.create_folder(&path)?;
        disk.sync_folder(folder.path()).await?;
        let reserve = Reserve::new(disk.clone(), &path);
        let log = LogStore::open(disk.clone(), reserve.clone(), &path, me.node).await?;
        let request = folder.path().join(RECOVERY_REQUEST);
        if disk.read_file(&request).await?.is_some() {
            tracing::warn!("recovering the quorum: this broker is now its only voter");
            log.make_sole_voter(me).await?;
            disk.remove_file(&request)?;
            disk.sync_folder(folder.path()).await?;
        }
        let (machine, image) = StateMachine::open(disk, reserve.clone(), &path).await?;
        let transport = transport::Factory(network.clone());
        let raft = openraft::Raft::new(me, raft_config(config)?, transport, log, machine)
            .await
            .map_err(failed)?;
        let quorum = Arc::new(Self {
            raft,
            image,
            me,
            reserve,
            network,
            changing_members: Default::default(),
        });
        transport::serve(&quorum);
        membership::serve(&quorum);
        Ok(quorum)
    }

    pub fn metrics<T>(&self, look: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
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

    /// For a broker with no peers. Once it leads, the quorum's clock would only keep it awake.
    pub fn rest_while_leading(&self) {
        self.raft.runtime_config().tick(self.own_term().is_none());
    }

    pub fn voters(&self) -> Vec<NodeId> {
        self.metrics(|metrics| {
            metrics.membership_config.voter_ids().map(|member| member.node).collect()
        })
    }

    /// Why openraft has stopped, if it has.
    pub fn failure(&self) -> Option<String> {
        self.metrics(|metrics| metrics.running_state.as_ref().err().map(ToString::to_string))
    }
}

fn raft_config(config: &BrokerConfig) -> Result<Arc<Config>, StartError> {
    let election_ms = config.election_timeout_ms as u64;
    let changes = config.metadata_snapshot_changes as u64;
    let config = Config {
        // A follower waits out its leader's lease and then its own timeout, which is five of these.
        heartbeat_interval: election_ms / 2,
        election_timeout_min: election_ms,
        election_timeout_max: election_ms * 3 / 2,
        install_snapshot_timeout: 60_000,
        max_payload_entries: 64,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(changes),
        max_in_snapshot_log_to_keep: changes / 2,
        enable_pre_vote: Some(true),
        // The commit index is not stored, so a restarted leader has to be elected again.
        enable_leader_restore: Some(false),
        // A folder restored from a backup has a shorter log than its leader remembers.
        allow_log_reversion: Some(true),
        ..Config::default()
    };
    config.validate().map(Arc::new).map_err(failed)
}

fn failed(cause: impl fmt::Display) -> StartError {
    StartError::Refused(format!("cannot start the metadata quorum: {cause}"))
}

fn damaged(path: &Path, cause: impl fmt::Display) -> StartError {
    StartError::Refused(format!("{} is damaged: {cause}", path.display()))
}

/// A line that proves itself whole: a CRC in hexadecimal, a space and JSON.
fn seal(value: &impl Serialize) -> Vec<u8> {
    let json = serde_json::to_vec(value).expect("metadata has a JSON form");
    let crc = tidegate_protocol::records::crc32c(&json);
    [format!("{crc:08x} ").as_bytes(), &json, b"\n"].concat()
}

/// The JSON of a line that [`seal`] made, if it is whole.
fn unseal(line: &[u8]) -> Option<&[u8]> {
    let (crc, json) = line.strip_suffix(b"\n")?.split_at_checked(9)?;
    let crc = u32::from_str_radix(str::from_utf8(crc).ok()?.trim_end(), 16).ok()?;
    (crc == tidegate_protocol::records::crc32c(json)).then_some(json)
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.node, self.folder)
    }
}

/// As text, because members are keys of JSON maps.
impl Serialize for Member {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Member {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        (text.split_once('/'))
            .and_then(|(node, folder)| {
                Some(Self { node: NodeId(node.parse().ok()?), folder: folder.parse().ok()? })
            })
            .ok_or_else(|| serde::de::Error::custom(format!("{text:?} is not NODE/FOLDER")))
    }
}
