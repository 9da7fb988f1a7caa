//! What brokers ask of the controller.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tidegate_protocol::scram::{ScramCredential, ScramMechanism};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, NodeId, ProducerId, TopicId};

use crate::{
    Acl, AclFilter, Action, Attachment, BrokerEpoch, Configs, PartitionId, Plugin, QuotaEntity,
    Registration, Revision, SecretKey, Subject, View,
};

/// A request to change the metadata.
///
/// An `expected` field is the revision that the object must have. 0 means that the object must not
/// exist yet, and `None` accepts any revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// A new controller's first command.
    #[serde(rename = "TakeOffice")]
    ActivateController {
        agreed_defaults: Configs,
    },
    Register {
        registration: Registration,
        folder: FolderReport,
        /// The broker's previous epoch, as far as the new process knows. Without it, a late request
        /// from a dead process could replace the registration of its successor.
        follows: Option<BrokerEpoch>,
    },
    Activate {
        broker: NodeId,
        epoch: BrokerEpoch,
    },
    Fence {
        broker: NodeId,
        epoch: BrokerEpoch,
    },
    ShutDown {
        broker: NodeId,
        epoch: BrokerEpoch,
    },
    Drain {
        broker: NodeId,
        draining: bool,
        expected: Option<Revision>,
    },
    RemoveBroker {
        broker: NodeId,
        expected: Option<Revision>,
    },
    AlterIsr {
        leader: NodeId,
        epoch: BrokerEpoch,
        changes: Vec<IsrChange>,
    },
    /// Takes replicas whose logs have failed out of the ISR.
    #[serde(rename = "Withdraw")]
    ReportReplicaFailures {
        broker: NodeId,
        partitions: Vec<(PartitionId, LeaderEpoch, ReplicaFailure)>,
    },
    ElectPreferred {
        partitions: Vec<PartitionId>,
    },
    /// Elects the replicas that won a comparison of their partitions' logs.
    #[serde(rename = "ElectSurvivors")]
    ElectBestLogs {
        winners: Vec<ElectedReplica>,
    },
    /// Lets damaged partitions continue with the records that their replicas can still read.
    AcceptLoss {
        partitions: Vec<PartitionId>,
    },
    /// Sets each partition's target replicas. A target of `None` cancels the partition's
    /// reassignment.
    Reassign {
        targets: Vec<(PartitionId, Option<Vec<NodeId>>)>,
        keep_replica_count: bool,
    },
    /// Gives the internal topics more replicas, up to these counts, as brokers join.
    GrowInternalTopics {
        replication_factors: BTreeMap<String, usize>,
    },
    CreateTopic(NewTopic),
    AlterTopic {
        id: TopicId,
        expected: Revision,
        edit: TopicEdit,
    },
    DeleteTopic {
        id: TopicId,
        expected: Revision,
    },
    PutView {
        view: View,
        expected: Option<Revision>,
    },
    DeleteView {
        name: String,
        expected: Option<Revision>,
    },
    PutPlugin {
        plugin: Plugin,
        expected: Option<Revision>,
    },
    /// Adds the bundled plugins that are not in the metadata yet, and applies `then` in the same
    /// change.
    WithBundled {
        plugins: Vec<Plugin>,
        then: Box<Command>,
    },
    DeletePlugin {
        name: String,
        expected: Option<Revision>,
    },
    PutAttachment {
        attachment: Attachment,
        expected: Option<Revision>,
    },
    DeleteAttachment {
        name: String,
        expected: Option<Revision>,
    },
    CreateSecret {
        name: String,
        key: SecretKey,
    },
    DeleteSecret {
        name: String,
    },
    AlterUser {
        name: String,
        edits: Vec<UserEdit>,
        expected: Option<Revision>,
    },
    /// Applies an entry of `bootstrap.users`. A user that exists is left as it is.
    BootstrapUser {
        name: String,
        edits: Vec<UserEdit>,
    },
    CreateAcls {
        acls: Vec<Acl>,
        expected: Option<Revision>,
    },
    DeleteAcls {
        filter: AclFilter,
        expected: Option<Revision>,
    },
    /// Sets quota values. A value of `None` removes the key.
    AlterQuotas {
        entity: QuotaEntity,
        values: BTreeMap<String, Option<f64>>,
        expected: Option<Revision>,
    },
    /// Sets the broker's configs to `after`, if they still equal `before`.
    PutBrokerConfigs {
        broker: NodeId,
        before: Configs,
        after: Configs,
        expected: Option<Revision>,
    },
    Registry(crate::RegistryCommand),
    /// With the mirror's name.
    Mirror(String, crate::MirrorCommand),
    /// Creates or alters the topic with this name as its mirror asks, and notes its source.
    ForMirror(String, crate::MirroredTopic, Box<Command>),
    Remote(crate::RemoteCommand),
    /// Creates a topic with this id, whose objects are in remote storage already. Each partition has
    /// its first leader epoch and its log.
    RestoreTopic(TopicId, NewTopic, Vec<(LeaderEpoch, Option<crate::RemoteLog>)>),
    AllocateProducerIds,
    /// Lets the topic `name` take the dead letters of `source`, and creates it if it does not exist.
    UseDeadLetterTopic {
        source: TopicId,
        name: String,
    },
    /// Lets the topic `name` take the dead letters of a share group that reads the topic or view
    /// `source`, and creates it if it does not exist.
    UseQueueDeadLetterTopic {
        group: String,
        source: TopicId,
        name: String,
    },
    /// Replaces a group's own configs.
    PutGroupConfigs {
        group: String,
        configs: Configs,
        expected: Revision,
    },
    /// Gives a topic's partitions the ids that they need to deliver to other topics, unless they
    /// have them already.
    AllocateSourceIds {
        topic: TopicId,
    },
    /// Adds an audit event for a change that is not part of the metadata, such as deleting a group.
    Audit {
        subject: Subject,
        action: Action,
        name: String,
        detail: String,
    },
    /// Adds refused calls to the audit log. The controller sets their revision.
    AuditRefusals(Vec<crate::Event>),
}

/// Whether a command takes effect, or is only checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Intent {
    Apply,
    ValidateOnly,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NewTopic {
    pub name: String,
    pub partitions: i32,
    pub replication_factor: i32,
    /// Each partition's replicas. Empty leaves the placement to the controller.
    pub assignment: Vec<Vec<NodeId>>,
    pub configs: Configs,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicEdit {
    /// All of the topic's own configs.
    pub configs: Configs,
    /// A new, larger total.
    pub partitions: Option<i32>,
    /// The replicas of the added partitions. `None` leaves the placement to the controller.
    pub assignment: Option<Vec<Vec<NodeId>>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum UserEdit {
    Set(ScramCredential),
    Remove(ScramMechanism),
}

/// What a starting broker knows of its data folder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FolderReport {
    /// Every log was synced when the broker last stopped.
    pub clean_stop: bool,
    /// The broker epoch of the run that last opened the folder's logs, if the folder records it.
    pub last_epoch: Option<BrokerEpoch>,
    /// Another voter remembers entries of the metadata log that this folder never had.
    #[serde(default)]
    pub is_old_copy: bool,
    /// The last run recorded exactly where each log ended, so a log that has lost records will fail
    /// to open.
    pub is_exact: bool,
    /// The replicas whose folders the broker found. It has lost all others. This is set only if the
    /// folder has no recovery points.
    pub held: Option<BTreeSet<PartitionId>>,
}

/// Why a replica can no longer be relied on. The strings describe the fault for an operator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReplicaFailure {
    /// The replica cannot write or read for now. It leaves the ISR only if another replica can take
    /// over.
    Failed,
    /// Some of the replica's records are damaged. It leaves the ISR once another replica can take
    /// over.
    Unreadable(String),
    /// The replica's log ends too early. It leaves the ISR even if the partition then has no
    /// leader.
    Incomplete(String),
    /// The replica holds committed records that the leader lacks, and refuses to drop them.
    Diverged(String),
}

/// The replica with the best log of a partition that has no leader.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ElectedReplica {
    pub partition: PartitionId,
    /// The partition epoch at which the logs were compared.
    pub partition_epoch: i32,
    pub broker: NodeId,
    pub broker_epoch: BrokerEpoch,
    /// An unclean election was requested, so the winner may lack committed records.
    pub is_unclean: bool,
}

/// A leader's compare-and-set of its ISR.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IsrChange {
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: i32,
    pub isr: Vec<NodeId>,
    /// The members that are new, each with the epoch under which it caught up (KIP-903).
    pub joining: Vec<(NodeId, BrokerEpoch)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    #[default]
    Done,
    Registered(BrokerEpoch),
    Created(TopicId),
    /// One result for each partition of the command, in order.
    PerPartition(Vec<ApiError>),
    DeletedAcls(Vec<Acl>),
    /// The versions that were added or deleted, each with its schema.
    Registry(Result<Vec<(u32, crate::SchemaId)>, crate::RegistryRefusal>),
    /// The first id of the block, and the id after its last.
    ProducerIds(ProducerId, ProducerId),
}

impl Reply {
    /// The results of a command that names `count` partitions.
    pub fn into_partition_results(self, count: usize) -> Vec<ApiError> {
        match self {
            Self::PerPartition(results) if results.len() == count => results,
            _ => vec![ErrorCode::UNKNOWN_SERVER_ERROR.into(); count],
        }
    }
}
