//! Feature levels, which keep a cluster from using what one of its brokers would not understand.
//!
//! A release that adds a record, a command or a call between brokers adds a level, and gates the
//! addition on it with a [`Feature`]. The cluster's level is the highest that every registered
//! broker supports. It never goes down, and a binary below it is refused.

use std::fmt;

use serde::{Deserialize, Serialize};
use tidegate_protocol::{ApiError, ErrorCode};

use crate::Image;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct FeatureLevel(pub u32);

impl FeatureLevel {
    /// The highest that this binary supports.
    pub const SUPPORTED: Self = Self(3);
    /// The lowest that a broker must support to run beside this one.
    pub const OLDEST_PEER: Self = Self(2);
}

/// The level of the first release, which names none.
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
    /// A broker that is not upgraded yet cannot say what it holds, and it may hold the lost records.
    pub const ACCEPT_LOSS: Self = Self { name: "accepting a loss", level: FeatureLevel(2) };
    /// An older broker would misread the outbox entries, should it become their leader.
    pub const OUTBOX_TO_OTHER_TOPICS: Self =
        Self { name: "delivering records to another topic", level: FeatureLevel(3) };
    /// An older broker does not serve the calls.
    pub const OUTBOX_COPY: Self =
        Self { name: "copying an outbox in an election", level: FeatureLevel(3) };
}

impl Image {
    /// Fails, naming the brokers to upgrade, unless the cluster has the feature's level.
    pub fn require(&self, Feature { name, level }: Feature) -> Result<(), ApiError> {
        if self.feature_level >= level {
            return Ok(());
        }
        let old = self.brokers.values().filter(|broker| broker.registration.feature_level < level);
        let old: Vec<_> = old.map(|broker| format!("broker {}", broker.id())).collect();
        Err(ErrorCode::UNSUPPORTED_VERSION.because(format!(
            "{name} needs feature level {level}, and the cluster is at {}; upgrade or remove {}",
            self.feature_level,
            old.join(", ")
        )))
    }
}
