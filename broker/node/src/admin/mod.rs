//! The administrative operations, with one service for each kind of resource. Each public method
//! authorizes its caller, and returns only what that caller may see.

mod acls;
mod attachments;
mod audit_log;
mod balancer;
mod bootstrap_users;
mod brokers;
mod configs;
mod dead_letters;
mod groups;
mod installer;
mod loggers;
mod partitions;
mod plugin_inspector;
mod plugins;
mod quotas;
mod restore;
mod secrets;
mod topics;
mod trial;
mod users;
mod views;
mod warnings;

pub use dead_letters::{DeadLetterAdmin, DeadLetterGroup, ReplayCounts};

pub use self::acls::AclAdmin;
pub use self::attachments::{AttachmentAdmin, MissingTopic, StoredAttachment};
pub use self::audit_log::{AuditLog, EventWatch};
pub use self::balancer::{Balancer, MoveInProgress};
pub use self::bootstrap_users::BootstrapUsers;
pub use self::brokers::{BrokerAdmin, BrokerReport, ClusterReport, LogDir};
pub use self::configs::{ConfigAdmin, ConfigChange};
pub use self::groups::{GroupAdmin, GroupReport, OffsetReset, ResetPosition};
pub(crate) use self::installer::RuleInstaller;
pub use self::loggers::{LogLevels, LoggerAdmin};
pub use self::partitions::{ByPartition, ElectionType, PartitionAdmin};
pub use self::plugin_inspector::{PluginInspector, PluginReport, Violation};
pub use self::plugins::PluginAdmin;
pub use self::quotas::{QuotaAdmin, QuotaEntry};
pub use self::restore::{Restore, RestoreAdmin, RestoreStep};
pub use self::secrets::SecretAdmin;
pub(crate) use self::topics::for_mirror;
pub use self::topics::{
    CreatedTopic, TopicAdmin, TopicAlteration, TopicReport, TopicSpec, TopicSummary,
};
pub use self::trial::{RuleTrials, Trial, TrialVerdict};
pub use self::users::{UserAdmin, UserSummary};
pub use self::views::ViewAdmin;
pub(crate) use self::warnings::RuleWarnings;
