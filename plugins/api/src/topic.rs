//! The input and the verdict of a topic policy.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Operation {
    Create,
    AutoCreate,
    AlterConfig,
    AddPartitions,
    /// Deleting the topic, or its records with DeleteRecords.
    Delete,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Topic {
    pub name: String,
    pub partitions: u32,
    pub replication_factor: u32,
    /// The configs set on the topic itself.
    #[serde(default)]
    pub configs: BTreeMap<String, String>,
    /// The value that each config has when the topic does not set it.
    #[serde(default)]
    pub defaults: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TopicChange {
    pub operation: Operation,
    #[serde(default)]
    pub principal: String,
    #[serde(default)]
    pub client_id: String,
    /// `None` for a create.
    pub before: Option<Topic>,
    /// `None` for a delete.
    pub after: Option<Topic>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TopicVerdict {
    Allow,
    /// Never returned for a delete. The caller must still validate the amended topic.
    Amend(Amendment),
    Deny(String),
}

/// What a policy changes in a request. It may set partitions and replicas only when a topic is
/// created.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Amendment {
    pub partitions: Option<u32>,
    pub replication_factor: Option<u32>,
    /// Set on top of the topic's own configs.
    pub configs: BTreeMap<String, String>,
}

impl Amendment {
    pub fn apply_to(self, topic: &mut Topic) {
        topic.partitions = self.partitions.unwrap_or(topic.partitions);
        topic.replication_factor = self.replication_factor.unwrap_or(topic.replication_factor);
        topic.configs.extend(self.configs);
    }
}
