//! Runs the plugins that the metadata puts in force. `admin` deploys and attaches them.

mod active;
mod catalog;
mod instance;
mod label;
mod log;
mod modules;
mod preload;
mod producer_locks;
mod refusals;
mod reports;
mod scan_state;
mod secrets;
mod topic_policy;
mod usage;

use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tidegate_cluster::ReplicaManager;
use tidegate_plugin_api::{Environment, Schemas};

pub(crate) use self::active::{ActivePlugins, FilterChain, TopicRules};
pub(crate) use self::catalog::version_of;
pub(crate) use self::instance::{Attached, Instance};
pub(crate) use self::label::Label;
pub use self::log::LogLine;
use self::log::PluginLog;
pub(crate) use self::modules::{ModuleStore, named_modules};
pub(crate) use self::producer_locks::ProducerLock;
pub use self::refusals::RefusalCount;
pub use self::reports::LogCursor;
pub(crate) use self::reports::{GetActivity, PluginReports, Rule};
pub(crate) use self::scan_state::{KeptCount, Reader, ScanStart};
use self::secrets::StoredSecrets;
pub(crate) use self::topic_policy::TopicPolicies;
pub use self::usage::Usage;
pub(crate) use self::usage::{Activity, Fault};

pub(crate) struct Plugins {
    modules: Arc<ModuleStore>,
    replicas: Arc<ReplicaManager>,
    environment: Environment,
    active: ArcSwap<ActivePlugins>,
    /// By plugin name. This lock is also held while `active` is replaced.
    logs: Mutex<HashMap<String, Arc<PluginLog>>>,
}

impl Plugins {
    pub fn new(
        modules: &Arc<ModuleStore>,
        replicas: &Arc<ReplicaManager>,
        schemas: Arc<dyn Schemas>,
    ) -> Arc<Self> {
        let secrets = Arc::new(StoredSecrets(replicas.clone()));
        Arc::new(Self {
            modules: modules.clone(),
            replicas: replicas.clone(),
            environment: Environment { schemas, secrets, ..Environment::default() },
            active: ArcSwap::default(),
            logs: Mutex::default(),
        })
    }

    /// Whether `name` is a view that may give two readers different records.
    pub fn depends_on_reader(&self, image: &Arc<tidegate_metadata::Image>, name: &str) -> bool {
        image.views.contains_key(name)
            && self.active(image).chains.get(name).is_none_or(|chain| chain.depends_on_reader)
    }

    pub fn schemas(&self) -> &Arc<dyn Schemas> {
        &self.environment.schemas
    }

    /// What a plugin can reach, but for a log. A filter in a view has a `viewed_topic`.
    pub fn environment(&self, viewed_topic: Option<&Arc<str>>) -> Environment {
        Environment { viewed_topic: viewed_topic.cloned(), ..self.environment.clone() }
    }
}
