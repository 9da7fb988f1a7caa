//! What a broker does: produce, fetch, views, routing and administration. It has no sockets.
//!
//! [`Node`] builds the services, and a front end calls them. Every public operation on the
//! cluster's data takes its [`Caller`] and authorizes it. The authorizer and the metadata are
//! private to this crate, so a front end only translates, and cannot forget a check.

mod admin;
mod auth;
mod browse;
mod caller;
mod changes;
mod compression;
mod connection_limits;
mod coordinators;
mod data_dir;
mod dead_letters;
mod discovery;
mod fetch;
mod leader_hints;
mod log_limiter;
mod lookup;
mod metrics;
mod mirrors;
mod monitor;
mod node;
mod offsets;
mod plugins;
mod produce;
mod quotas;
mod schemas;
mod sessions;
mod share;
mod telemetry;
mod views;

pub use admin::{
    AclAdmin, AttachmentAdmin, AuditLog, BootstrapUsers, BrokerAdmin, BrokerReport, ByPartition,
    ClusterReport, ConfigAdmin, ConfigChange, CreatedTopic, DeadLetterAdmin, DeadLetterGroup,
    ElectionType, EventWatch, GroupAdmin, GroupReport, LogDir, LogLevels, LoggerAdmin,
    MissingTopic, OffsetReset, PartitionAdmin, PluginAdmin, PluginInspector, PluginReport,
    QuotaAdmin, QuotaEntry, ReplayCounts, ResetPosition, RuleTrials, SecretAdmin, StoredAttachment,
    TopicAdmin, TopicAlteration, TopicReport, TopicSpec, TopicSummary, Trial, TrialVerdict,
    UserAdmin, UserSummary, ViewAdmin, Violation,
};
pub use admin::{Balancer, MoveInProgress, Restore, RestoreAdmin, RestoreStep};
pub use auth::{Authenticator, CodeFlow, GrantedTokens, IdentityProvider};
pub use browse::{
    Content, Encoding, NewRecord, OffsetRange, Previewed, Previews, ReadRequest, ReadStart,
    ReadStep, RecordBrowser, Search, ShownRecord,
};
pub use caller::Caller;
pub use connection_limits::CurrentConnectionLimits;
pub use coordinators::{
    CoordinatorFinder, GroupMember, GroupOffset, GroupSummary, Groups, Transactions,
};
pub use data_dir::DataDir;
pub use discovery::Discovery;
pub use fetch::{FetchHandler, Fetched};
pub use metrics::MetricsExporter;
pub use mirrors::{
    Difference, DifferenceKind, GroupReadiness, MirrorAdmin, MirrorReport, MirrorState,
    MirroredGroup, MirroredPartition, MirroredTopicReport, Omission, Verification,
};
pub use monitor::{Health, Monitor, PartitionFigures, Sample, TopicFigures, Trouble, TroubleKind};
pub use node::{Node, Surroundings};
pub use offsets::Offsets;
pub use plugins::{LogCursor, LogLine, RefusalCount, Usage};
pub use produce::{PendingProduce, ProduceHandler};
pub use quotas::QuotaManager;
pub use schemas::{
    Inherit, NewSchema, RegisteredSchema, Registration, RegistryClient, RegistryConfig,
    RegistryError, RegistryTransport, SchemaDeletion, SchemaName, SchemaRegistry,
};
pub use sessions::Authenticated;
pub use share::{ShareConnection, ShareFetched, ShareHandler};
pub use telemetry::{ApiMetrics, Metrics, Sampling, Telemetry};
pub use tidegate_cluster::{QuorumMember, QuorumStatus};
pub use tidegate_remote::StoredTopic;
