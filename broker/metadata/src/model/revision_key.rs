use std::fmt;

use serde::{Deserialize, Serialize};
use tidegate_protocol::NodeId;

use crate::QuotaEntity;

/// A resource that has no revision field of its own. The image keeps its revision in a separate
/// map.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RevisionKey {
    User(String),
    /// All ACLs share one revision, because an ACL never changes and its effect depends on the
    /// others.
    Acls,
    Quota(QuotaEntity),
    Broker(NodeId),
    /// The configs of one broker, or with [`NodeId::NONE`] the defaults for all brokers.
    BrokerConfigs(NodeId),
    GroupConfigs(String),
}

impl fmt::Display for RevisionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(name) => write!(f, "user {name:?}"),
            Self::GroupConfigs(name) => write!(f, "the configuration of group {name:?}"),
            Self::Acls => f.write_str("the list of ACLs"),
            Self::Quota(entity) => write!(f, "the quota of {entity}"),
            Self::Broker(id) => write!(f, "broker {id}"),
            Self::BrokerConfigs(id) if id.is_set() => write!(f, "the configuration of broker {id}"),
            Self::BrokerConfigs(_) => f.write_str("the configuration of all brokers"),
        }
    }
}
