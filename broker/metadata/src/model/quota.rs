use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub const PRODUCER_BYTE_RATE: &str = "producer_byte_rate";
pub const CONSUMER_BYTE_RATE: &str = "consumer_byte_rate";
/// The share of one thread's time that a client's requests may take.
pub const REQUEST_PERCENTAGE: &str = "request_percentage";
/// The partitions that a client may create or delete in a second.
pub const CONTROLLER_MUTATION_RATE: &str = "controller_mutation_rate";

/// Limits on each broker, keyed by Kafka's quota names.
pub type Quotas = BTreeMap<String, f64>;

/// One half of a [`QuotaEntity`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum QuotaName {
    /// Not part of the entity: all users, or all client ids, share the quota.
    Any,
    /// Applies to each user or client id that has no quota of its own.
    Default,
    Named(String),
}

/// The clients that a quota applies to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QuotaEntity {
    pub user: QuotaName,
    pub client_id: QuotaName,
}

impl QuotaEntity {
    /// The entities whose quotas may apply to a client, in Kafka's order of precedence.
    pub fn candidates(user: &str, client_id: &str) -> impl Iterator<Item = Self> {
        let names =
            |name: &str| [QuotaName::Named(name.into()), QuotaName::Default, QuotaName::Any];
        let client_ids = names(client_id);
        names(user).into_iter().flat_map(move |user| {
            client_ids.clone().map(|client_id| Self { user: user.clone(), client_id })
        })
    }
}

impl fmt::Display for QuotaEntity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let halves = [("user", &self.user), ("client-id", &self.client_id)];
        let parts = halves.into_iter().filter_map(|(kind, name)| match name {
            QuotaName::Any => None,
            QuotaName::Default => Some(format!("{kind}=<default>")),
            QuotaName::Named(name) => Some(format!("{kind}={name}")),
        });
        f.write_str(&parts.collect::<Vec<_>>().join(","))
    }
}
