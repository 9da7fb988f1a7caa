//! The attachments and views of one image, ready to run. A batch uses one `Live` from start to end,
//! which is what makes a swap atomic.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use arc_swap::ArcSwap;
use tidegate_metadata::controller::effective_partitioner;
use tidegate_metadata::{Attachment, Image, Mode, OnError, Topic, View};
use tidegate_plugin_api::{Failure, Kind, Limits, LogLevel, LogSink, Params, Plugin};
use tidegate_protocol::{ApiError, ErrorCode, TopicId};
use tokio::sync::OnceCell;

use super::journal::{Journal, Pen};
use super::{Counters, Plugins};
use crate::Caller;
use crate::fetch::{DroppedRuns, ScanTurns};

/// A module with its parameters and limits, loaded when it is first needed.
pub(crate) struct Instance {
    pub plugin_name: String,
    pub counters: Arc<Counters>,
    setup: Setup,
    pen: Arc<Pen>,
    loaded: OnceCell<Arc<dyn Plugin>>,
}

#[derive(PartialEq)]
struct Setup {
    digest: String,
    params: Params,
    limits: Limits,
}

impl Instance {
    /// A module that cannot be loaded is the broker's fault, so the error is retriable whatever
    /// the plugin's on-error says.
    pub async fn get(&self, plugins: &Plugins) -> Result<&Arc<dyn Plugin>, ApiError> {
        if let Some(plugin) = self.loaded.get() {
            return Ok(plugin);
        }
        let Setup { digest, params, limits } = &self.setup;
        let loading = self.loaded.get_or_try_init(|| async {
            let module = plugins.load(digest).await.map_err(|error| error.to_string())?;
            module.configure(params, *limits, self.pen.clone()).await
        });
        Box::pin(loading).await.map_err(|reason| {
            self.log(LogLevel::Error, &format!("cannot be loaded: {reason}"));
            ErrorCode::KAFKA_STORAGE_ERROR
                .because(format!("plugin {} cannot be loaded: {reason}", self.plugin_name))
        })
    }

    pub fn log(&self, level: LogLevel, message: &str) {
        self.pen.log(level, message);
    }

    /// Records what the plugin did, and to whom.
    pub fn log_for(&self, level: LogLevel, caller: &Caller, what: &str) {
        self.log(
            level,
            &format!(
                "principal={} client.id={}: {what}",
                caller.principal,
                caller.actor().client_id
            ),
        );
    }
}

pub(crate) struct Attached {
    pub attachment: Arc<Attachment>,
    pub kind: Kind,
    pub instance: Arc<Instance>,
    /// A partitioner in shadow counts by itself, so that it does not disturb the one that acts.
    pub shadow_position: AtomicU64,
    is_enabled: bool,
}

impl Attached {
    pub fn is_shadow(&self) -> bool {
        self.attachment.mode == Mode::Shadow
    }

    /// Makes one call, counts it, and applies the attachment's on-error. `None` means that the
    /// plugin failed and is to be treated as absent.
    pub async fn call<'a, T, F>(
        &'a self,
        plugins: &Plugins,
        caller: &Caller,
        records: u32,
        call: impl FnOnce(&'a dyn Plugin) -> F,
    ) -> Result<Option<T>, ApiError>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let instance = &self.instance;
        let plugin = match instance.get(plugins).await {
            Err(_) if self.is_shadow() => return Ok(None),
            plugin => plugin?,
        };
        let started = Instant::now();
        let outcome = call(&**plugin).await;
        instance.counters.add_call(records, started.elapsed());
        let failure = match outcome {
            Ok(verdict) => return Ok(Some(verdict)),
            Err(failure) => failure,
        };
        instance.counters.add_failure();
        let message = format!("plugin {} {failure}", instance.plugin_name);
        instance.log_for(LogLevel::Error, caller, &message);
        match self.attachment.on_error {
            _ if self.is_shadow() => Ok(None),
            OnError::Pass => Ok(None),
            OnError::Retry => Err(ErrorCode::KAFKA_STORAGE_ERROR.because(message)),
            OnError::Fail | OnError::Drop => Err(ErrorCode::POLICY_VIOLATION.because(message)),
        }
    }

    /// Counts and logs a refusal, and says whether it stands or was only in shadow.
    pub fn refuses(&self, caller: &Caller, count: usize, what: &str) -> bool {
        self.instance.counters.add_refusals(count);
        let verb = if self.is_shadow() { "would refuse" } else { "refused" };
        self.instance.log_for(LogLevel::Warn, caller, &format!("{verb} {what}"));
        !self.is_shadow()
    }
}

/// What runs on the batches of one topic.
pub(crate) struct TopicRules {
    pub policies: Vec<Arc<Attached>>,
    pub partitioner: Option<Arc<Attached>>,
    pub shadow_partitioners: Vec<Arc<Attached>>,
    pub traffic: Arc<Traffic>,
}

/// A topic's state on this broker that outlives changes to its rules.
#[derive(Default)]
pub(crate) struct Traffic {
    pub position: AtomicU64,
    /// By producer and partition, hashed. A retry on a new connection waits here for its original,
    /// or a plugin could refuse the one while the other is being stored.
    pub turns: [tokio::sync::Mutex<()>; 32],
}

pub(crate) struct Chain {
    pub view: Arc<View>,
    pub filters: Vec<Arc<Instance>>,
    /// The first filter that is disabled, which closes the view.
    pub disabled: Option<String>,
    pub dropped_runs: DroppedRuns,
    pub scan_turns: ScanTurns,
}

#[derive(Default)]
pub(crate) struct Live {
    image: Arc<Image>,
    /// The newest revision at which all of this is known to hold.
    checked: AtomicU64,
    /// In the order in which they run: the cluster's, patterns', topics', each by name.
    pub attached: Vec<Arc<Attached>>,
    pub chains: HashMap<Arc<str>, Arc<Chain>>,
    /// Filled in as topics get traffic. `None` for a topic with no rules.
    rules: ArcSwap<imbl::HashMap<TopicId, Option<Arc<TopicRules>>>>,
    traffic: Arc<parking_lot::Mutex<HashMap<TopicId, Arc<Traffic>>>>,
}

pub(super) fn same_plugins(one: &Image, other: &Image) -> bool {
    one.plugins.ptr_eq(&other.plugins)
        && one.attachments.ptr_eq(&other.attachments)
        && one.views.ptr_eq(&other.views)
}

impl Live {
    pub fn instances(&self) -> impl Iterator<Item = &Arc<Instance>> {
        let attached = self
            .attached
            .iter()
            .filter(|attached| attached.is_enabled)
            .map(|attached| &attached.instance);
        attached.chain(self.chains.values().flat_map(|chain| &chain.filters))
    }

    pub fn covering(&self, topic: &str, kind: Kind) -> impl Iterator<Item = &Arc<Attached>> {
        (self.attached.iter()).filter(move |attached| {
            attached.kind == kind && attached.is_enabled && attached.attachment.target.covers(topic)
        })
    }

    fn rules_for(&self, image: &Image, topic: &Topic) -> Option<Arc<TopicRules>> {
        if let Some(known) = self.rules.load().get(&topic.id) {
            return known.clone();
        }
        let acting =
            effective_partitioner(&self.image, &topic.name).map(|attachment| &attachment.name);
        let partitioners = || self.covering(&topic.name, Kind::Partitioner).cloned();
        let policies: Vec<_> = self.covering(&topic.name, Kind::RecordPolicy).cloned().collect();
        let partitioner = partitioners().find(|attached| Some(&attached.attachment.name) == acting);
        let shadow_partitioners: Vec<_> =
            partitioners().filter(|attached| attached.is_shadow()).collect();
        let mut traffic = self.traffic.lock();
        let rules =
            (!policies.is_empty() || partitioner.is_some() || !shadow_partitioners.is_empty())
                .then(|| {
                    let traffic = traffic.entry(topic.id).or_default().clone();
                    Arc::new(TopicRules { policies, partitioner, shadow_partitioners, traffic })
                });
        let mut known = self.rules.load().update(topic.id, rules.clone());
        if known.len() > image.topics.len() * 2 {
            known.retain(|id, _| image.names.contains_key(id));
            traffic.retain(|id, _| image.names.contains_key(id));
        }
        self.rules.store(Arc::new(known));
        rules
    }
}

impl Plugins {
    pub fn rules_for(&self, image: &Arc<Image>, topic: &Topic) -> Option<Arc<TopicRules>> {
        if image.attachments.is_empty() { None } else { self.live(image).rules_for(image, topic) }
    }

    /// The plugins of `image`, or of a later one.
    pub fn live(&self, image: &Arc<Image>) -> Arc<Live> {
        let current = self.live.load_full();
        if current.checked.load(Ordering::Relaxed) >= image.revision {
            return current;
        }
        let mut journals = self.journals.lock();
        let old = self.live.load_full();
        if old.checked.load(Ordering::Relaxed) >= image.revision || same_plugins(&old.image, image)
        {
            old.checked.fetch_max(image.revision, Ordering::Relaxed);
            return old;
        }
        journals.retain(|name, _| image.plugins.contains_key(name));
        let mut instance = |earlier: Option<&Arc<Instance>>,
                            source: &str,
                            name: &String,
                            version,
                            params: &Params,
                            limits| {
            let digest = image.plugins[name]
                .version(version)
                .map(|version| version.digest.clone())
                .unwrap_or_default();
            let setup = Setup { digest, params: params.clone(), limits };
            match earlier.filter(|earlier| earlier.plugin_name == *name) {
                Some(earlier) if earlier.setup == setup => earlier.clone(),
                earlier => {
                    let journal = journals
                        .entry(name.clone())
                        .or_insert_with(|| Arc::new(Journal::new(self.cluster.id())))
                        .clone();
                    let counters =
                        earlier.map(|earlier| earlier.counters.clone()).unwrap_or_default();
                    let pen = Arc::new(Pen { journal, source: source.into() });
                    Arc::new(Instance {
                        plugin_name: name.clone(),
                        counters,
                        setup,
                        pen,
                        loaded: OnceCell::new(),
                    })
                }
            }
        };
        let earlier: HashMap<_, _> = old
            .attached
            .iter()
            .map(|attached| (&attached.attachment.name, &attached.instance))
            .collect();
        let mut attached: Vec<_> = (image.attachments.values())
            .map(|attachment| {
                let Attachment { name, plugin, version, params, limits, .. } = &**attachment;
                let instance =
                    instance(earlier.get(name).copied(), name, plugin, *version, params, *limits);
                let (kind, is_enabled) =
                    (image.plugins[plugin].kind, !image.plugins[plugin].disabled);
                Arc::new(Attached {
                    attachment: attachment.clone(),
                    kind,
                    instance,
                    shadow_position: AtomicU64::new(0),
                    is_enabled,
                })
            })
            .collect();
        attached.sort_by_key(|attached| attached.attachment.target.specificity());
        let chains = image.views.values().map(|view| {
            let earlier = old.chains.get(&view.name).filter(|chain| chain.view.id == view.id);
            let filters = view.filters.iter().enumerate().map(|(step, filter)| {
                let earlier = earlier.and_then(|chain| chain.filters.get(step));
                instance(
                    earlier,
                    &view.name,
                    &filter.plugin,
                    filter.version,
                    &filter.params,
                    view.limits,
                )
            });
            let disabled = view
                .filters
                .iter()
                .map(|filter| &filter.plugin)
                .find(|name| image.plugins[*name].disabled)
                .cloned();
            (
                view.name.clone(),
                Arc::new(Chain {
                    view: view.clone(),
                    filters: filters.collect(),
                    disabled,
                    dropped_runs: DroppedRuns::default(),
                    scan_turns: ScanTurns::default(),
                }),
            )
        });
        let (checked, traffic) = (AtomicU64::new(image.revision), old.traffic.clone());
        let new = Arc::new(Live {
            image: image.clone(),
            checked,
            attached,
            chains: chains.collect(),
            rules: ArcSwap::default(),
            traffic,
        });
        self.live.store(new.clone());
        new
    }
}
