//! Settings: their definitions, their layers, and their typed forms.

mod broker;
mod change;
mod connections;
mod group;
mod listeners;
mod reference;
mod resolve;
mod setting;
mod topic;

pub use broker::{
    BROKER_SETTINGS, BrokerConfig, StaticConfig, is_broker_key, resembles_broker_key,
};
pub(crate) use change::describe_difference;
pub use change::{
    ConfigEdit, apply_edits, check_dynamic_broker_configs, check_group_configs, check_topic_configs,
};
pub use connections::{ConnectionLimits, HostLimits};
pub use group::{GROUP_SETTINGS, GroupSettings, ShareIsolation, ShareStart};
pub use listeners::{ClientAuth, Listener, TlsSettings};
pub use reference::reference;
pub use resolve::{
    AGREED_SETTINGS, Described, Layers, ReplicationConfig, ReplicationRates, Source,
};
pub use setting::{Secret, Setting, ValueType};
pub use topic::{
    CleanupPolicy, Durability, TOPIC_SETTINGS, TopicCompression, TopicConfig,
    enables_remote_storage, names_brokers,
};
