//! Builds the services, and hands each the others that it uses.

use std::sync::Arc;

use tidegate_cluster::Cluster;
use tidegate_metadata::config::StaticConfig;
use tidegate_plugin_api::{Engine, Schemas};

use crate::admin::{
    AclAdmin, AttachmentAdmin, AuditLog, Balancer, BootstrapUsers, BrokerAdmin, ConfigAdmin,
    DeadLetterAdmin, GroupAdmin, LoggerAdmin, PartitionAdmin, PluginAdmin, PluginInspector,
    QuotaAdmin, RestoreAdmin, RuleInstaller, RuleTrials, RuleWarnings, SecretAdmin, TopicAdmin,
    UserAdmin, ViewAdmin,
};
use crate::auth::{Authenticator, Authorizer, IdentityProvider, Refusals};
use crate::browse::{Decoding, Previews, RecordBrowser, RecordLeaders};
use crate::changes::Changes;
use crate::compression::CompressionPool;
use crate::connection_limits::CurrentConnectionLimits;
use crate::coordinators::{
    CoordinatorFinder, GroupLag, Groups, LocalGroups, LocalTransactions, MarkerWriter,
    TransactionVerifier, Transactions,
};
use crate::data_dir::DataDir;
use crate::dead_letters::DeadLetterTopics;
use crate::discovery::Discovery;
use crate::fetch::FetchHandler;
use crate::metrics::MetricsExporter;
use crate::mirrors::{Copier, MirrorAdmin, SyncServices, Syncer, Verifier};
use crate::monitor::{LocalFigures, Monitor};
use crate::offsets::{OffsetFinder, Offsets};
use crate::plugins::{ModuleStore, PluginReports, Plugins, TopicPolicies};
use crate::produce::{ProduceHandler, Stages};
use crate::quotas::QuotaManager;
use crate::schemas::{
    CatchUp, Guards, Masks, OutsideRegistry, RegistryTransport, RetainedRecords, SchemaLookup,
    SchemaRegistry, StoredIds,
};
use crate::sessions::LoginSessions;
use crate::share::{LetterWriter, ShareHandler, SharePartitions, ShareReads};
use crate::telemetry::{Sampling, Telemetry};
use crate::views::{ViewLag, ViewScanner};

/// The services that front ends call. A service is never handed the `Node`.
pub struct Node {
    // For clients. Each operation takes the caller, and authorizes it.
    pub discovery: Arc<Discovery>,
    pub produce: Arc<ProduceHandler>,
    pub fetch: Arc<FetchHandler>,
    pub share: Arc<ShareHandler>,
    pub offsets: Arc<Offsets>,
    pub coordinator_finder: Arc<CoordinatorFinder>,
    pub groups: Arc<Groups>,
    pub transactions: Arc<Transactions>,
    pub schema_registry: Arc<SchemaRegistry>,

    // For administrators, with the same rule.
    pub acl_admin: Arc<AclAdmin>,
    pub attachment_admin: Arc<AttachmentAdmin>,
    pub audit_log: Arc<AuditLog>,
    pub balancer: Arc<Balancer>,
    pub broker_admin: Arc<BrokerAdmin>,
    pub config_admin: Arc<ConfigAdmin>,
    pub dead_letter_admin: Arc<DeadLetterAdmin>,
    pub group_admin: Arc<GroupAdmin>,
    pub logger_admin: Arc<LoggerAdmin>,
    pub mirror_admin: Arc<MirrorAdmin>,
    pub partition_admin: Arc<PartitionAdmin>,
    pub plugin_admin: Arc<PluginAdmin>,
    pub plugin_inspector: Arc<PluginInspector>,
    pub quota_admin: Arc<QuotaAdmin>,
    pub restore_admin: Arc<RestoreAdmin>,
    pub rule_trials: Arc<RuleTrials>,
    pub secret_admin: Arc<SecretAdmin>,
    pub topic_admin: Arc<TopicAdmin>,
    pub user_admin: Arc<UserAdmin>,
    pub view_admin: Arc<ViewAdmin>,
    pub monitor: Arc<Monitor>,
    pub previews: Arc<Previews>,
    pub record_browser: Arc<RecordBrowser>,

    // For running a connection: logins, throttling and counters. They show no cluster data.
    pub authenticator: Arc<Authenticator>,
    pub connection_limits: Arc<CurrentConnectionLimits>,
    pub quotas: Arc<QuotaManager>,
    pub telemetry: Arc<Telemetry>,

    // For the process itself. These check no ACL, so show a client nothing from them.
    pub config: Arc<StaticConfig>,
    pub data_dir: Arc<DataDir>,
    pub bootstrap_users: Arc<BootstrapUsers>,
    pub metrics_exporter: Arc<MetricsExporter>,
}

/// The other systems that a broker is set up to use.
#[derive(Default)]
pub struct Surroundings {
    pub outside_registry: Option<Arc<dyn RegistryTransport>>,
    pub identity_provider: Option<Arc<IdentityProvider>>,
    pub sampling: Option<Sampling>,
}

impl Node {
    pub fn start(
        cluster: &Cluster,
        engine: Arc<dyn Engine>,
        surroundings: Surroundings,
    ) -> Arc<Self> {
        let Surroundings { outside_registry, identity_provider, sampling } = surroundings;
        let Cluster {
            config,
            folder,
            network,
            tasks,
            controller,
            departures,
            replicas,
            writer,
            scrubber,
            destinations,
            remote,
            ..
        } = cluster;

        let telemetry = &Telemetry::new(sampling);
        let data_dir = &DataDir::new(folder);
        let refusals = &Refusals::start(writer, tasks);
        let sessions = &LoginSessions::start(replicas, tasks);
        if let Some(provider) = &identity_provider {
            tasks.spawn(provider.clone().follow_keys());
        }
        let authorizer = &Authorizer::new(config, replicas, refusals);
        let quotas = &QuotaManager::new(replicas);
        let compression =
            &Arc::new(CompressionPool::new(config.broker.decompressed_max_bytes as usize));
        let changes = &Changes::new(config, replicas, writer);

        let catch_up = &CatchUp::new(replicas, writer);
        let outside = outside_registry.map(OutsideRegistry::new);
        let schemas: Arc<dyn Schemas> = match outside.clone() {
            Some(outside) => outside,
            None => SchemaLookup::new(replicas, catch_up),
        };

        let modules = &ModuleStore::start(&engine, folder, network, replicas);
        let plugins = &Plugins::new(modules, replicas, schemas);
        tasks.spawn(plugins.clone().preload(writer.clone()));
        let policies = &TopicPolicies::new(config, replicas, plugins, refusals);
        let reports = &PluginReports::start(network, replicas, plugins);
        let views = &ViewScanner::new(authorizer, plugins, compression, &config.broker, tasks);
        let view_lag = &ViewLag::start(network, replicas, plugins, compression);

        let finder = &OffsetFinder::start(network, replicas);
        let verifier = &TransactionVerifier::new(network, replicas);
        let groups = &LocalGroups::start(config, network, replicas, tasks);
        let lag = &GroupLag::new(groups, finder, view_lag);
        let markers = &MarkerWriter::start(replicas, groups, network);
        let transactions = &LocalTransactions::start(config, network, replicas, tasks);

        let dead_letters = &DeadLetterTopics::new(replicas, writer, destinations);
        let stages = Stages { plugins, compression, dead_letters, verifier };
        let produce = &ProduceHandler::new(authorizer, replicas, quotas, stages, telemetry);

        let share_reads = &ShareReads::new(plugins, views, compression);
        let letters = LetterWriter::new(replicas, network, writer, share_reads, telemetry);
        let share_partitions =
            &SharePartitions::start(config, replicas, network, tasks, groups, letters, telemetry);

        let guards = Guards {
            retained: RetainedRecords::start(network, replicas, compression),
            masks: Masks::new(replicas, plugins),
            stored_ids: StoredIds::new(replicas, remote),
        };
        let installer = &RuleInstaller::new(replicas, changes, modules, plugins);
        let warnings = &RuleWarnings::new(authorizer, replicas, plugins, reports);
        let topics = &TopicAdmin::new(config, authorizer, replicas, changes, policies, quotas);
        let schema_registry =
            SchemaRegistry::new(authorizer, replicas, changes, catch_up, guards, outside);

        let copier = Copier::start(network, replicas, writer, plugins, compression, tasks);
        let for_sync = SyncServices {
            config: config.clone(),
            network: network.clone(),
            controller: controller.clone(),
            replicas: replicas.clone(),
            changes: changes.clone(),
            topics: topics.clone(),
            schemas: schema_registry.clone(),
        };
        let (syncer, comparer) =
            (Syncer::start(for_sync, tasks), Verifier::start(config, network, replicas));

        let balancer = Balancer {
            config: config.clone(),
            authorizer: authorizer.clone(),
            network: network.clone(),
            controller: controller.clone(),
            replicas: replicas.clone(),
            changes: changes.clone(),
            data_dir: data_dir.clone(),
        }
        .start(tasks);
        let restore_admin = Arc::new(RestoreAdmin {
            authorizer: authorizer.clone(),
            replicas: replicas.clone(),
            changes: changes.clone(),
            topics: topics.clone(),
            schemas: schema_registry.clone(),
            store: remote.clone(),
        });
        let fetch = &FetchHandler::new(config, authorizer, replicas, quotas, views, telemetry);
        let registry = &schema_registry;
        let trials = &RuleTrials::new(authorizer, replicas, plugins, modules);
        let leaders = &RecordLeaders::start(network, replicas, fetch, produce);
        let decoding = Decoding { compression, registry, plugins, modules };
        let browser = &RecordBrowser::new(authorizer, replicas, leaders, finder, decoding);
        LocalFigures::start(network, tasks, replicas, groups, finder, telemetry, data_dir);

        Arc::new(Self {
            balancer: balancer.clone(),
            restore_admin,
            discovery: Discovery::new(
                config, authorizer, replicas, controller, departures, changes, topics,
            ),
            produce: produce.clone(),
            fetch: fetch.clone(),
            share: ShareHandler::new(
                config,
                authorizer,
                replicas,
                quotas,
                share_partitions,
                share_reads,
                telemetry,
            ),
            offsets: Offsets::new(authorizer, replicas, changes, policies, finder),
            coordinator_finder: CoordinatorFinder::new(authorizer, replicas, changes),
            groups: Groups::new(
                authorizer, replicas, changes, groups, verifier, finder, plugins, lag,
            ),
            transactions: Transactions::new(
                authorizer,
                replicas,
                changes,
                transactions,
                markers,
                writer,
            ),
            schema_registry,
            acl_admin: AclAdmin::new(config, authorizer, replicas, changes),
            attachment_admin: AttachmentAdmin::new(
                authorizer, replicas, changes, plugins, installer, warnings,
            ),
            audit_log: AuditLog::new(authorizer, replicas),
            broker_admin: BrokerAdmin::new(
                authorizer, replicas, controller, changes, data_dir, &balancer,
            ),
            config_admin: ConfigAdmin::new(config, authorizer, replicas, changes, policies),
            dead_letter_admin: DeadLetterAdmin::start(
                authorizer, replicas, changes, network, produce,
            ),
            group_admin: GroupAdmin::new(authorizer, replicas, network, changes, finder, lag),
            logger_admin: LoggerAdmin::new(&config.broker, authorizer, changes),
            mirror_admin: MirrorAdmin::new(
                authorizer, network, replicas, changes, topics, syncer, comparer,
            ),
            partition_admin: PartitionAdmin::new(authorizer, replicas, writer, changes, policies),
            plugin_admin: PluginAdmin::new(authorizer, replicas, changes, plugins, modules),
            plugin_inspector: PluginInspector::new(
                authorizer, replicas, plugins, policies, reports, warnings,
            ),
            quota_admin: QuotaAdmin::new(authorizer, replicas, changes),
            rule_trials: trials.clone(),
            monitor: Monitor::new(authorizer, replicas, network),
            previews: Previews::new(browser, trials, changes),
            record_browser: browser.clone(),
            secret_admin: SecretAdmin::new(authorizer, replicas, changes),
            topic_admin: topics.clone(),
            user_admin: UserAdmin::new(authorizer, replicas, changes),
            view_admin: ViewAdmin::new(authorizer, replicas, changes, plugins, installer, warnings),
            authenticator: Authenticator::new(
                replicas,
                sessions,
                refusals,
                telemetry,
                identity_provider,
            ),
            connection_limits: CurrentConnectionLimits::new(config, replicas),
            quotas: quotas.clone(),
            telemetry: telemetry.clone(),
            config: config.clone(),
            data_dir: data_dir.clone(),
            bootstrap_users: BootstrapUsers::new(config, replicas, writer),
            metrics_exporter: MetricsExporter::new(
                replicas,
                controller,
                scrubber,
                data_dir,
                telemetry,
                plugins,
                (lag, copier),
            ),
        })
    }
}
