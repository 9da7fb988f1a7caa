//! The things that the metadata describes. Their serde form is a stored format: add fields with
//! defaults, and never rename or remove one.

mod acl;
mod broker;
mod event;
mod mirror;
mod plugin;
mod quota;
mod registry;
mod remote;
mod replica_counts;
mod revision_key;
mod schema;
mod secret;
mod topic;

pub use acl::*;
pub use broker::*;
pub use event::*;
pub use mirror::*;
pub use plugin::*;
pub use quota::*;
pub use registry::*;
pub use remote::RemoteLog;
pub use replica_counts::{ReplicaCount, ReplicaCounts};
pub use revision_key::*;
pub use schema::*;
pub use secret::*;
pub use topic::*;

/// Counts the changes to the metadata. Each resource records the revision of its last change.
pub type Revision = u64;

/// Settings by Kafka's names, as text.
pub type Configs = std::collections::BTreeMap<String, String>;
