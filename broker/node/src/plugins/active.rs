//! The attachments and views of one metadata image, ready to run. A batch uses one
//! [`ActivePlugins`] from start to end, so it never sees half of a change.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::ArcSwap;
use tidegate_metadata::controller::effective_partitioner;
use tidegate_metadata::{Attachment, Image, Plugin, Topic, View};
use tidegate_plugin_api::{Kind, Limits, Params};
use tidegate_protocol::{ApiError, ErrorCode, Offset, TopicId};

use super::Plugins;
use super::instance::{Attached, Instance, Setup};
use super::label::Label;
use super::log::{LogWriter, PluginLog};
use super::producer_locks::ProducerLocks;
use super::scan_state::{KeptCount, ScanPermits, ScanProgress};

/// Whether a bundled filter with these parameters may give two readers different records. Readers
/// share results if it does not, so any mention of the principal or the claims counts.
fn looks_at_reader(params: &Params) -> bool {
    let mut texts = params.iter().flat_map(|(name, value)| [name, value]);
    texts.any(|text| text.contains("principal") || text.contains("claims"))
}

/// What runs on the batches of one topic.
pub(crate) struct TopicRules {
    pub policies: Vec<Arc<Attached>>,
    pub filters: Vec<Arc<Attached>>,
    pub partitioner: Option<Arc<Attached>>,
    /// Whether an attachment would divert records to this topic.
    pub is_dead_letter_topic: bool,
    pub shadow_partitioners: Vec<Arc<Attached>>,
    pub produce_state: Arc<TopicProduceState>,
}

/// What produce keeps for a topic that has plugins. It survives changes to the topic's rules.
#[derive(Default)]
pub(crate) struct TopicProduceState {
    /// How many records the partitioner has been shown.
    pub position: AtomicU64,
    pub producer_locks: ProducerLocks,
}

/// A view's filters, in order, with the state that its readers share. That state is valid only for
/// these filters, so it is kept here and is dropped with them.
pub(crate) struct FilterChain {
    pub view: Arc<View>,
    pub filters: Vec<Arc<Instance>>,
    /// The name of the first disabled filter. A view with a disabled filter cannot be read.
    pub disabled: Option<String>,
    /// Whether two readers may get different records.
    pub depends_on_reader: bool,
    /// For a reader that gets no skip markers: the end of the run of dropped records after its
    /// offset.
    pub dropped_runs: ScanProgress<Offset>,
    /// For a group's lag: how many records the filters keep after a committed offset.
    pub kept_counts: ScanProgress<KeptCount>,
    pub scan_permits: ScanPermits,
}

#[derive(Default)]
pub(crate) struct ActivePlugins {
    image: Arc<Image>,
    /// The newest revision that is known to have the same plugins, attachments and views as
    /// `image`.
    checked: AtomicU64,
    /// In the order in which they run: those on the cluster, then on patterns, then on topics. Each
    /// group is sorted by name.
    pub attached: Vec<Arc<Attached>>,
    pub chains: HashMap<Arc<str>, Arc<FilterChain>>,
    /// A cache that fills as topics are written to. It holds `None` for a topic with no rules.
    rules: ArcSwap<imbl::HashMap<TopicId, Option<Arc<TopicRules>>>>,
    produce_state: Arc<parking_lot::Mutex<HashMap<TopicId, Arc<TopicProduceState>>>>,
}

pub(super) fn same_plugins(one: &Image, other: &Image) -> bool {
    one.plugins.ptr_eq(&other.plugins)
        && one.attachments.ptr_eq(&other.attachments)
        && one.views.ptr_eq(&other.views)
}

impl FilterChain {
    /// Loads the filters. If one is disabled or cannot be loaded, the error is one that every
    /// client retries.
    pub async fn load_filters(
        &self,
        shows_details: bool,
    ) -> Result<Vec<Arc<dyn tidegate_plugin_api::Plugin>>, ApiError> {
        let closed =
            |plugin, why| ErrorCode::KAFKA_STORAGE_ERROR.because(format!("plugin {plugin} {why}"));
        if let Some(plugin) = &self.disabled {
            return Err(closed(plugin, "is disabled"));
        }
        let mut plugins = Vec::with_capacity(self.filters.len());
        for filter in &self.filters {
            let loaded = filter.get().await.map_err(|error| {
                if shows_details { error } else { closed(&filter.plugin_name, "cannot be loaded") }
            });
            plugins.push(loaded?.clone());
        }
        Ok(plugins)
    }
}

impl ActivePlugins {
    pub fn instances(&self) -> impl Iterator<Item = &Arc<Instance>> {
        let attached = self
            .attached
            .iter()
            .filter(|attached| attached.is_enabled)
            .map(|attached| &attached.instance);
        attached.chain(self.filters().map(|(_, filter)| filter))
    }

    /// The filters of all views, each with its view's name.
    pub fn filters(&self) -> impl Iterator<Item = (&str, &Arc<Instance>)> {
        let chains = self.chains.values();
        chains.flat_map(|chain| chain.filters.iter().map(|filter| (&*chain.view.name, filter)))
    }

    pub fn enabled(&self, kind: Kind) -> impl Iterator<Item = &Arc<Attached>> {
        self.attached.iter().filter(move |attached| attached.kind == kind && attached.is_enabled)
    }

    pub fn covering(&self, topic: &str, kind: Kind) -> impl Iterator<Item = &Arc<Attached>> {
        self.enabled(kind).filter(move |attached| attached.attachment.target.covers(topic))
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
        // A disabled filter stays in the list, and stops the topic's writes.
        let filters: Vec<_> = (self.attached.iter())
            .filter(|it| it.kind == Kind::Filter && it.attachment.target.covers(&topic.name))
            .filter(|it| it.is_enabled || !it.is_shadow())
            .cloned()
            .collect();
        let is_dead_letter_topic =
            self.attached.iter().any(|it| it.attachment.diverts_to(&topic.name));
        let mut produce_state = self.produce_state.lock();
        let rules = (!policies.is_empty()
            || !filters.is_empty()
            || is_dead_letter_topic
            || partitioner.is_some()
            || !shadow_partitioners.is_empty())
        .then(|| {
            let produce_state = produce_state.entry(topic.id).or_default().clone();
            Arc::new(TopicRules {
                policies,
                filters,
                is_dead_letter_topic,
                partitioner,
                shadow_partitioners,
                produce_state,
            })
        });
        let mut known = self.rules.load().update(topic.id, rules.clone());
        if known.len() > image.topics.len() * 2 {
            known.retain(|id, _| image.names.contains_key(id));
            produce_state.retain(|id, _| image.names.contains_key(id));
        }
        self.rules.store(Arc::new(known));
        rules
    }
}

impl Plugins {
    pub fn rules_for(&self, image: &Arc<Image>, topic: &Topic) -> Option<Arc<TopicRules>> {
        if image.attachments.is_empty() { None } else { self.active(image).rules_for(image, topic) }
    }

    /// Returns the plugins in force at `image`, or at a later image.
    pub fn active(&self, image: &Arc<Image>) -> Arc<ActivePlugins> {
        let current = self.active.load_full();
        if current.checked.load(Ordering::Relaxed) >= image.revision {
            return current;
        }
        let mut logs = self.logs.lock();
        let old = self.active.load_full();
        if old.checked.load(Ordering::Relaxed) >= image.revision || same_plugins(&old.image, image)
        {
            old.checked.fetch_max(image.revision, Ordering::Relaxed);
            return old;
        }
        logs.retain(|name, _| image.plugins.contains_key(name));
        let mut builder = Builder { image, old: &old, logs: &mut logs, plugins: self };
        let new = Arc::new(ActivePlugins {
            image: image.clone(),
            checked: AtomicU64::new(image.revision),
            attached: builder.attached(),
            chains: image
                .views
                .values()
                .map(|view| (view.name.clone(), builder.chain(view)))
                .collect(),
            rules: ArcSwap::default(),
            produce_state: old.produce_state.clone(),
        });
        self.active.store(new.clone());
        new
    }
}

/// Builds a new [`ActivePlugins`], and reuses the old one's instances where nothing has changed.
struct Builder<'a> {
    image: &'a Image,
    old: &'a ActivePlugins,
    logs: &'a mut HashMap<String, Arc<PluginLog>>,
    plugins: &'a Plugins,
}

impl Builder<'_> {
    fn attached(&mut self) -> Vec<Arc<Attached>> {
        let (image, old) = (self.image, self.old);
        let earlier: HashMap<_, _> = (old.attached.iter())
            .map(|attached| (&attached.attachment.name, &attached.instance))
            .collect();
        let attach = |attachment: &Arc<Attachment>| {
            let Attachment { name, version, params, limits, .. } = &**attachment;
            let plugin = &image.plugins[&attachment.plugin];
            let setup = self.setup(plugin, *version, params, *limits);
            let version = plugin.version(*version);
            let is_bundled = version.is_some_and(|it| it.bundled);
            let bundled = self.plugins.bundled(&plugin.name).filter(|_| is_bundled);
            let own_digest = version.filter(|_| !is_bundled).map(|it| &it.digest);
            Arc::new(Attached {
                attachment: attachment.clone(),
                label: Label::new(attachment, own_digest, bundled.is_none_or(|it| it.rewrites)),
                kind: plugin.kind,
                uses_position: version.is_some_and(|it| it.uses_position),
                validates_values: bundled.is_some_and(|it| (it.validates_values)(params)),
                instance: self.instance(earlier.get(name).copied(), name, plugin, setup, None),
                shadow_position: AtomicU64::new(0),
                is_enabled: !plugin.disabled,
            })
        };
        let mut attached: Vec<_> = image.attachments.values().map(attach).collect();
        attached.sort_by_key(|attached| attached.attachment.target.specificity());
        attached
    }

    fn chain(&mut self, view: &Arc<View>) -> Arc<FilterChain> {
        let (plugins, old) = (&self.image.plugins, self.old);
        let earlier = old.chains.get(&view.name).filter(|chain| chain.view.id == view.id);
        let filters = view.filters.iter().enumerate().map(|(step, filter)| {
            let plugin = &plugins[&filter.plugin];
            let setup = self.setup(plugin, filter.version, &filter.params, view.limits);
            self.instance(
                earlier.and_then(|chain| chain.filters.get(step)),
                &view.name,
                plugin,
                setup,
                Some(&view.topic),
            )
        });
        let mut names = view.filters.iter().map(|filter| &filter.plugin);
        let depends_on_reader = view.filters.iter().any(|filter| {
            let version = plugins[&filter.plugin].version(filter.version);
            looks_at_reader(&filter.params) || !version.is_some_and(|it| it.bundled)
        });
        Arc::new(FilterChain {
            view: view.clone(),
            filters: filters.collect(),
            disabled: names.find(|name| plugins[*name].disabled).cloned(),
            depends_on_reader,
            dropped_runs: ScanProgress::default(),
            kept_counts: ScanProgress::default(),
            scan_permits: ScanPermits::default(),
        })
    }

    /// `source` is the attachment or the view, for the plugin's log.
    fn instance(
        &mut self,
        earlier: Option<&Arc<Instance>>,
        source: &str,
        plugin: &Plugin,
        setup: Setup,
        viewed_topic: Option<&Arc<str>>,
    ) -> Arc<Instance> {
        let environment = self.plugins.environment(viewed_topic);
        Instance::reuse_or_new(
            earlier,
            &plugin.name,
            setup,
            &self.plugins.modules,
            environment,
            || {
                let new = || Arc::new(PluginLog::new(self.plugins.replicas.id()));
                let log = self.logs.entry(plugin.name.clone()).or_insert_with(new).clone();
                LogWriter { target: log, source: source.into() }
            },
        )
    }

    /// Uses this binary's version of a bundled plugin even before the metadata records the upgrade,
    /// so that its fixes apply from the first request.
    fn setup(
        &self,
        plugin: &Plugin,
        version: Option<u32>,
        params: &Params,
        limits: Limits,
    ) -> Setup {
        let upgraded = self.plugins.upgraded(plugin);
        let version = upgraded.as_ref().unwrap_or(plugin).version(version);
        let digest = version.map(|version| version.digest.clone()).unwrap_or_default();
        Setup { digest, params: params.clone(), limits }
    }
}
