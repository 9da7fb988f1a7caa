//! What brokers ask of the controller.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tidegate_protocol::scram::{ScramCredential, ScramMechanism};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, NodeId, ProducerId, TopicId};

use crate::{
    Acl, AclFilter, Action, Attachment, BrokerEpoch, Configs, PartitionId, Plugin, QuotaEntity,
    Registration, Revision, Subject, View,
};

/// In each `expected` revision, 0 means "does not exist yet" and `None` means "whatever it is".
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
        /// The broker's last epoch, as the new process knows it. Without it, a request from a
        /// process that has died could arrive late and depose its successor.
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
    /// Elects replicas whose logs were compared with the others'.
    #[serde(rename = "ElectSurvivors")]
    ElectBestLogs {
        winners: Vec<Winner>,
    },
    /// Lets partitions go on with what their replicas can still read.
    AcceptLoss {
        partitions: Vec<PartitionId>,
    },
    /// No target cancels the partition's reassignment.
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
    /// Adds the bundled plugins that are not in the metadata yet, in the same change as their use.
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
    /// No value removes the key.
    AlterQuotas {
        entity: QuotaEntity,
        values: BTreeMap<String, Option<f64>>,
        expected: Option<Revision>,
    },
    /// Replaces `before`, if the broker's configs are still that.
    PutBrokerConfigs {
        broker: NodeId,
        before: Configs,
        after: Configs,
        expected: Option<Revision>,
    },
    AllocateProducerIds,
    /// Gives a topic's partitions the ids that they need to deliver to other topics, unless they
    /// have them already.
    AllocateSourceIds {
        topic: TopicId,
    },
    /// Adds to the audit log a change that the metadata does not hold, such as a group's.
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
    /// The run that last opened its logs, if the folder says.
    pub last_epoch: Option<BrokerEpoch>,
    /// Another voter remembers entries of the metadata log that this folder never had.
    #[serde(default)]
    pub is_old_copy: bool,
    /// The last run recorded exactly where it left each log, so a log that falls short will not open.
    pub is_exact: bool,
    /// Only without recovery points: the replicas whose folders it found. It has lost any other.
    pub held: Option<BTreeSet<PartitionId>>,
}

/// Why a replica gives up its standing. The text says what is wrong, for an operator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReplicaFailure {
    /// It cannot write or read just now. It leaves the ISR only if another can go on.
    Failed,
    /// Some of its records are damaged. It leaves the ISR once another can go on.
    Unreadable(String),
    /// Its log ends too early, so it goes even if that leaves the partition without a leader.
    Incomplete(String),
    /// It holds committed records that the leader lacks, and refuses to drop them.
    Diverged(String),
}

/// The replica with the best log of a partition that has no leader.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Winner {
    pub partition: PartitionId,
    /// At which the logs were compared.
    pub partition_epoch: i32,
    pub broker: NodeId,
    pub broker_epoch: BrokerEpoch,
    /// Someone asked for a leader even if it lacks committed records.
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
    /// A first id, and one past the last.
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
