//! What brokers ask of the controller about mirrors.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tidegate_protocol::{Timestamp, TopicId};

use crate::model::{
    Acl, HandOver, MirrorSettings, MirroredTopic, Promotion, Revision, SecretConfigs,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MirrorCommand {
    Put {
        settings: MirrorSettings,
        client_properties: SecretConfigs,
        source_cluster_id: String,
        expected: Option<Revision>,
    },
    Delete {
        expected: Option<Revision>,
    },
    /// Marks the topic as mirrored, or notes what its source is like now. It belongs in a
    /// [`Command::ForMirror`](crate::Command::ForMirror) if the topic is created or altered too.
    Follow(String, MirroredTopic),
    /// With the reason.
    Stop(TopicId, String),
    /// Lets the stopped topics be copied again.
    Restart,
    /// Begins to promote a topic, or with `None` all. It is given up at the time `until`.
    Promote {
        topic: Option<String>,
        until: Timestamp,
    },
    /// Gives up the promotions whose time is over.
    ExpirePromotions,
    SealPromoting(Promotion),
    /// Seals a topic, or with `None` all, whatever their phase.
    FailOver(Option<String>),
    /// Makes sealed topics ordinary ones.
    HandOver(Vec<(TopicId, Vec<HandOver>)>),
    /// Sets [`MirroredTopic::caught_up_at`].
    CaughtUp(Vec<(TopicId, Timestamp)>),
    /// Adds to the mirror's `moved_groups`.
    GroupsMoved(Vec<(String, TopicId)>),
    /// Adds these ACLs, and removes the others that the mirror has added.
    CarryAcls(BTreeSet<Acl>),
}
