//! The entries of the metadata log. Their serde form is a stored format.

use serde::{Deserialize, Serialize};
use tidegate_protocol::scram::ScramCredential;
use tidegate_protocol::{NodeId, ProducerId, TopicId, Uuid};

use crate::{
    Acl, Attachment, Broker, Configs, Event, FeatureLevel, PartitionId, PartitionState, Plugin,
    QuotaEntity, Quotas, Revision, Secret, View,
};

/// One update to the metadata. Each record states the new value in full, so replaying it involves
/// no decision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    ClusterId(Uuid),
    FeatureLevel(FeatureLevel),
    AgreedDefaults(Configs),
    /// For one broker, or with [`NodeId::NONE`] for all.
    BrokerConfigs(NodeId, Configs),
    Broker(Broker),
    RemoveBroker(NodeId),
    /// Creates the topic, or replaces its configs.
    Topic {
        id: TopicId,
        name: String,
        configs: Configs,
    },
    /// Sets [`Topic::synced_since`](crate::Topic::synced_since).
    SyncedSince(TopicId, Revision),
    /// Replaces a partition's state, or adds the next partition.
    Partition(PartitionId, PartitionState),
    RemoveTopic(TopicId),
    View(View),
    RemoveView(String),
    Plugin(Plugin),
    RemovePlugin(String),
    Attachment(Attachment),
    RemoveAttachment(String),
    Secret(String, Secret),
    RemoveSecret(String),
    /// Sets a user's credentials. An empty list removes the user.
    User(String, Vec<ScramCredential>),
    /// Notes that an entry of `bootstrap.users` has been applied.
    Bootstrapped(String, ScramCredential),
    Acl(Acl),
    RemoveAcl(Acl),
    /// Sets an entity's quotas. An empty map removes the entity.
    Quotas(QuotaEntity, Quotas),
    Registry(crate::RegistryRecord),
    Mirror(Box<crate::Mirror>),
    RemoveMirror(String),
    MirroredTopic(TopicId, crate::MirroredTopic),
    /// Sets or removes an entry of [`Image::discarded_remote`](crate::Image::discarded_remote).
    DiscardedRemote(TopicId, Option<tidegate_protocol::Timestamp>),
    NextProducerId(ProducerId),
    /// Sets [`Image::low_producer_ids`](crate::Image::low_producer_ids).
    LowProducerIds(i64),
    /// Sets a group's own configs. An empty map removes them.
    GroupConfigs(String, Configs),
    /// Gives a share group a block of source ids, for its dead letters from this topic or view.
    QueueSourceIdBlock(TopicId, String, i32),
    /// Gives the topic a block of [source ids](crate::Image::source_id).
    SourceIdBlock(TopicId, i32),
    /// The topic takes the dead letters of the topic with this name.
    DeadLetterSource(TopicId, String),
}

/// Records that take effect together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// The revision that the change was decided on. The change is ignored at any other revision, so
    /// a late proposal from a former controller does no harm.
    pub based_on: Revision,
    pub records: Vec<Record>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<Event>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refusals: Vec<Event>,
}

impl Change {
    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.events.is_empty() && self.refusals.is_empty()
    }
}

impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} records on revision {}", self.records.len(), self.based_on)
    }
}
