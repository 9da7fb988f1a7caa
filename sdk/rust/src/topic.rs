//! The input and the decision of a topic policy.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Operation {
    #[default]
    Create,
    AutoCreate,
    AlterConfig,
    AddPartitions,
    /// Deleting the topic, or its records with DeleteRecords.
    Delete,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topic {
    pub name: String,
    pub partitions: u32,
    pub replication_factor: u32,
    /// The configs set on the topic itself.
    pub configs: BTreeMap<String, String>,
    /// The value that each config has when the topic does not set it.
    pub defaults: BTreeMap<String, String>,
}

impl Topic {
    /// The value in force: the topic's own, or else the default.
    pub fn config(&self, name: &str) -> Option<&str> {
        self.configs.get(name).or_else(|| self.defaults.get(name)).map(String::as_str)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TopicChange {
    pub operation: Operation,
    /// As ACLs write it, such as `User:alice`.
    pub principal: String,
    pub client_id: String,
    /// `None` for a create.
    pub before: Option<Topic>,
    /// `None` for a delete.
    pub after: Option<Topic>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    Allow,
    /// Allows the change with some values filled in. Not for a delete.
    Amend(Amendment),
    /// The client gets the reason with `POLICY_VIOLATION`.
    Deny(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Amendment {
    /// For a create only.
    pub partitions: Option<u32>,
    /// For a create only.
    pub replication_factor: Option<u32>,
    /// Set on top of the topic's own configs.
    pub configs: BTreeMap<String, String>,
}

impl Amendment {
    /// Sets one more config.
    pub fn config(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.configs.insert(name.into(), value.into());
        self
    }
}
