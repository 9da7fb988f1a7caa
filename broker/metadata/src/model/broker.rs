use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tidegate_protocol::{NodeId, Uuid};

use crate::{FeatureLevel, Revision};

/// The revision at which a broker registered. It distinguishes one run of a broker from the next.
pub type BrokerEpoch = Revision;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) = parts.ok_or_else(|| format!("{text:?} is not HOST:PORT"))?;
        Ok(Self { host: host.trim_matches(['[', ']']).into(), port })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

/// What a broker tells the controller about itself when it starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub id: NodeId,
    /// The id of the data folder. If it changes, the broker has lost its disk.
    pub folder_id: Uuid,
    /// New at each start, so that a repeated registration is not taken for a restart.
    pub incarnation: Uuid,
    /// Advertised Kafka addresses, by listener name.
    pub listeners: BTreeMap<String, Endpoint>,
    pub rack: Option<String>,
    pub software_version: String,
    /// The highest level that the broker's binary supports.
    #[serde(default)]
    pub feature_level: FeatureLevel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BrokerState {
    /// Starting, or silent for a whole session.
    Fenced,
    Active,
    /// Still serving, but it leads only the partitions that no other replica can lead.
    ShuttingDown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub registration: Registration,
    pub epoch: BrokerEpoch,
    /// The last epoch in which the broker opened its logs. A data folder that records an earlier
    /// epoch is an old copy.
    #[serde(default)]
    pub active_epoch: BrokerEpoch,
    pub state: BrokerState,
    /// A draining broker gets no new replicas, and its existing ones are moved away.
    pub draining: bool,
}

impl Broker {
    pub fn id(&self) -> NodeId {
        self.registration.id
    }

    /// Whether the broker is listed in the metadata that clients get.
    pub fn is_live(&self) -> bool {
        self.state != BrokerState::Fenced
    }

    /// Whether the broker may become a leader or join an ISR.
    pub fn is_active(&self) -> bool {
        self.state == BrokerState::Active
    }
}
