//! Feature levels, which keep a cluster from using what one of its brokers would not understand.
//!
//! A release that adds a record, a command or a call between brokers adds a level, and gates the
//! addition on it with a [`Feature`]. The cluster's level is the highest that every registered
//! broker supports. It never goes down, and a binary below it is refused.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct FeatureLevel(pub u32);

impl FeatureLevel {
    /// The highest level that this binary supports.
    pub const SUPPORTED: Self = Self(3);
    /// The lowest level that another broker must support to run beside this one.
    pub const OLDEST_PEER: Self = Self(2);
}

/// The level of the first release, whose metadata has no feature level.
impl Default for FeatureLevel {
    fn default() -> Self {
        Self(1)
    }
}

impl fmt::Display for FeatureLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Feature {
    pub name: &'static str,
    pub level: FeatureLevel,
}

impl Feature {
    /// An older broker cannot start such a plugin, and would refuse all that it guards.
    pub const NEWER_PLUGINS: Self =
        Self { name: "a plugin that needs version 1.1 of the WIT", level: FeatureLevel(3) };
    /// An older broker would not apply such an ACL, even if it denies.
    pub const ADDRESS_RANGES: Self =
        Self { name: "an ACL with a range of addresses", level: FeatureLevel(3) };
    /// An older broker would take writes to a mirrored topic.
    pub const MIRRORS: Self = Self { name: "a mirror", level: FeatureLevel(3) };
    /// An older broker would delete segments that are not yet uploaded.
    pub const REMOTE_STORAGE: Self = Self { name: "tiered storage", level: FeatureLevel(3) };
    /// An older broker would send the client straight back to the leader.
    pub const FOLLOWER_READS: Self =
        Self { name: "reading from a follower", level: FeatureLevel(3) };
    /// An older broker does not report its load.
    pub const BALANCING: Self = Self { name: "balancing", level: FeatureLevel(3) };
    /// An older broker cannot load a coordinator that has one.
    pub const SHARE_GROUPS: Self = Self { name: "a share group", level: FeatureLevel(3) };
    pub const GROUP_CONFIGS: Self = Self { name: "a group's own config", level: FeatureLevel(3) };
    /// An older broker would not enforce them.
    pub const REQUEST_QUOTAS: Self =
        Self { name: "a quota on requests or mutations", level: FeatureLevel(3) };
    /// An older broker does not serve its calls, and could not read the audit of a preview.
    pub const BROWSING: Self =
        Self { name: "browsing records and figures", level: FeatureLevel(3) };
    pub const SECRETS: Self = Self { name: "a secret", level: FeatureLevel(3) };
    /// An older broker does not keep them in its image.
    pub const EARLIER_PARAMS: Self =
        Self { name: "going back to a rule's earlier parameters", level: FeatureLevel(3) };
    /// An older broker does not count them, so the totals would be too low.
    pub const REFUSAL_COUNTS: Self =
        Self { name: "listing refusals by producer", level: FeatureLevel(3) };
    /// An older broker would leave the schemas out of its snapshots.
    pub const SCHEMA_REGISTRY: Self = Self { name: "the schema registry", level: FeatureLevel(3) };
    /// A broker below this level cannot report what it holds, and it may hold the lost records.
    pub const ACCEPT_LOSS: Self = Self { name: "accepting a loss", level: FeatureLevel(2) };
    /// An older broker would misread these outbox entries if it became their leader.
    pub const OUTBOX_TO_OTHER_TOPICS: Self =
        Self { name: "delivering records to another topic", level: FeatureLevel(3) };
    /// An older broker does not serve the calls that copy an outbox.
    pub const OUTBOX_COPY: Self =
        Self { name: "copying an outbox in an election", level: FeatureLevel(3) };
    /// An older broker does not serve the call that ends a follower's waiting fetch.
    pub const GROWING_FETCH_SESSIONS: Self =
        Self { name: "adding partitions to a follower's session", level: FeatureLevel(3) };
    /// An older broker would not know the mode, or would store records without running the filter.
    pub const DEAD_LETTERS: Self =
        Self { name: "mode divert, or a filter on a topic,", level: FeatureLevel(3) };
}
