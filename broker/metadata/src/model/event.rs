use serde::{Deserialize, Serialize};
use tidegate_protocol::Timestamp;

use crate::Revision;

/// The interface through which a change was requested.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    Kafka,
    Grpc,
    /// The cluster made the change by itself.
    Internal,
    /// The schema registry's REST API.
    Rest,
}

/// Who asked for a change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actor {
    pub principal: String,
    pub host: String,
    pub client_id: String,
    #[serde(rename = "face")]
    pub origin: Origin,
}

impl Actor {
    pub fn internal() -> Self {
        Self {
            principal: "tidegate".into(),
            host: String::new(),
            client_id: String::new(),
            origin: Origin::Internal,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Subject {
    Topic,
    View,
    Plugin,
    Attachment,
    User,
    Acl,
    Quota,
    Broker,
    BrokerConfig,
    Group,
    Cluster,
    TransactionalId,
    Secret,
    /// A subject of the schema registry.
    Schema,
    /// The settings of such a subject, or with no name those of the whole registry.
    SchemaConfig,
    Mirror,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Created,
    Updated,
    Deleted,
    /// A call or a login was refused, and nothing changed.
    Refused,
    /// A view was shown as another principal would see it.
    Previewed,
}

/// One line of the audit log, and one item of the change stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub revision: Revision,
    pub time: Timestamp,
    pub actor: Actor,
    pub subject: Subject,
    pub action: Action,
    pub name: String,
    /// A readable description of the change. It never holds a secret.
    pub detail: String,
}
