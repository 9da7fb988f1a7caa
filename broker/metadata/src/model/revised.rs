use std::fmt;

use serde::{Deserialize, Serialize};
use tidegate_protocol::NodeId;

use crate::QuotaEntity;

/// A resource whose revision the image keeps beside it, because its value has no place for one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Revised {
    User(String),
    /// All of them together: one ACL never changes, and what it grants depends on the others.
    Acls,
    Quota(QuotaEntity),
    Broker(NodeId),
    /// Those of one broker, or with [`NodeId::NONE`] the defaults of all.
    BrokerConfigs(NodeId),
}

impl fmt::Display for Revised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(name) => write!(f, "user {name:?}"),
            Self::Acls => f.write_str("the list of ACLs"),
            Self::Quota(entity) => write!(f, "the quota of {entity}"),
            Self::Broker(id) => write!(f, "broker {id}"),
            Self::BrokerConfigs(id) if id.is_set() => write!(f, "the configuration of broker {id}"),
            Self::BrokerConfigs(_) => f.write_str("the configuration of all brokers"),
        }
    }
}
