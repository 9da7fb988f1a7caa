use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tidegate_protocol::{LeaderEpoch, Offset, Timestamp, TopicId};

use crate::{Acl, Actor, Configs, Revision, SecretConfigs, Target};

/// What an operator chooses about a mirror, apart from its credentials.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MirrorSettings {
    /// `HOST:PORT` of one or more of the source's brokers, with commas between.
    pub source: String,
    /// Globs, as in [`Target::Pattern`].
    pub topic_patterns: Vec<String>,
    pub excluded_patterns: Vec<String>,
    pub copies_acls: bool,
    /// The URL of the registry whose schemas are copied, or empty.
    pub schema_registry: String,
    /// For each broker.
    pub bytes_per_second: Option<u64>,
    /// `None` follows the source, as far as there are brokers.
    pub replication_factor: Option<i32>,
    pub is_paused: bool,
}

impl MirrorSettings {
    pub fn covers(&self, topic: &str) -> bool {
        let any =
            |globs: &[String]| globs.iter().any(|it| Target::Pattern(it.clone()).covers(topic));
        any(&self.topic_patterns) && !any(&self.excluded_patterns)
    }
}

/// Copies topics from another cluster, at the same offsets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mirror {
    pub name: String,
    /// Rises when the settings or the credentials change.
    pub revision: Revision,
    pub settings: MirrorSettings,
    /// A Kafka client's settings for the source. No call returns them.
    pub client_properties: SecretConfigs,
    pub source_cluster_id: String,
    /// Who changed it last. The topic policies and the audit log see its changes as theirs.
    pub owner: Actor,
    /// Set once all of its topics were promoted together. It then takes on no new ones.
    pub is_closed: bool,
    /// The topics that it has handed over. It never copies them again, even if they are deleted.
    pub released: imbl::OrdSet<String>,
    /// Each group with a topic for which it has committed here. It gets no copied offsets for that
    /// topic again, even if its own are deleted or expire.
    pub moved_groups: imbl::OrdSet<(String, TopicId)>,
    /// The ACLs that it has added, and may therefore remove.
    pub carried_acls: BTreeSet<Acl>,
}

impl Mirror {
    /// A mirror that has copied nothing, and has no revision or source cluster id yet.
    pub fn new(
        name: String,
        settings: MirrorSettings,
        client_properties: SecretConfigs,
        owner: Actor,
    ) -> Self {
        let (revision, source_cluster_id, is_closed, released, carried_acls) = Default::default();
        Self {
            name,
            revision,
            settings,
            client_properties,
            source_cluster_id,
            owner,
            is_closed,
            released,
            moved_groups: Default::default(),
            carried_acls,
        }
    }
}

/// A topic that a mirror has made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MirroredTopic {
    pub mirror: String,
    /// Zero if the source has no topic ids.
    pub source_id: TopicId,
    /// The configs as the source last had them. Only a change there overwrites one here.
    pub source_configs: Configs,
    /// Well above the source's leader epochs. The topic's own go on from here once it is promoted.
    pub promoted_epoch: LeaderEpoch,
    pub phase: MirrorPhase,
    /// When the copy began, or for a compacted topic a later time up to which it is complete.
    pub caught_up_at: Timestamp,
    /// Set if it was failed over after it had stopped. The source's offsets then name other records.
    pub has_diverged: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MirrorPhase {
    Copying,
    /// The source no longer has what was copied. The text says how that showed.
    Stopped(String),
    /// It is still copied, and is sealed once the source is quiet.
    Promoting(Promotion),
    /// It takes neither copies nor writes, while its open transactions are aborted.
    Sealed,
    /// An ordinary topic. The list has an entry for each partition that was copied.
    Promoted(Vec<HandOver>),
}

/// Topics with the same promotion become ordinary together, or not at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Promotion {
    /// When it is given up.
    pub until: Timestamp,
    /// Whether it is for all of the mirror's topics.
    pub is_whole: bool,
}

impl MirrorPhase {
    pub fn promotion(&self) -> Option<Promotion> {
        if let Self::Promoting(promotion) = self { Some(*promotion) } else { None }
    }

    pub fn is_copied(&self) -> bool {
        matches!(self, Self::Copying | Self::Promoting(_))
    }

    pub fn is_promoted(&self) -> bool {
        matches!(self, Self::Promoted(_))
    }
}

/// How a partition's copy ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HandOver {
    /// The records below this came from the source.
    pub copied_end: Offset,
    /// Where the source's log ended when it was last seen, if that is known.
    pub source_end: Option<Offset>,
    pub aborted_transactions: i64,
}

/// Marks a partition that takes no writes from clients. Each change begins a new leader epoch, so
/// no copy that is under way outlives its right to be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mirroring {
    Copying,
    /// With the last leader epoch in which it took copies.
    Sealed(LeaderEpoch),
}
