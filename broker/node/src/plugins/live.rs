//! The attachments and views of one image, ready to run. A batch uses one `Live` from start to end,
//! which is what makes a swap atomic.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::ArcSwap;
use tidegate_metadata::controller::effective_partitioner;
use tidegate_metadata::{Attachment, Image, Plugin, Topic, View};
use tidegate_plugin_api::{Kind, Limits, Params};
use tidegate_protocol::{Offset, TopicId};

use super::Plugins;
use super::instance::{Attached, Instance, Setup};
use super::journal::{Journal, Pen};
use crate::fetch::{KeptCount, ScanProgress, ScanTurns};
use crate::produce::ProducerLocks;

/// A bundled filter looks at its reader only when it has this parameter.
const READER_PARAM: &str = "equals-principal";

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
    pub producer_locks: ProducerLocks,
}

/// A view's filters, in order, with what its readers share.
pub(crate) struct Chain {
    pub view: Arc<View>,
    pub filters: Vec<Arc<Instance>>,
    /// The first filter that is disabled, which closes the view.
    pub disabled: Option<String>,
    /// Whether two readers may get different records.
    pub depends_on_reader: bool,
    /// Where the dropped run ends that a reader without skip markers stands before.
    pub dropped_runs: ScanProgress<Offset>,
    /// For lag: the records that are kept after a committed offset.
    pub kept_counts: ScanProgress<KeptCount>,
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
        attached.chain(self.filters().map(|(_, filter)| filter))
    }

    /// The filters of all views, each with its view's name.
    pub fn filters(&self) -> impl Iterator<Item = (&str, &Arc<Instance>)> {
        let chains = self.chains.values();
        chains.flat_map(|chain| chain.filters.iter().map(|filter| (&*chain.view.name, filter)))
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
        let mut builder = Builder { image, old: &old, journals: &mut journals, plugins: self };
        let new = Arc::new(Live {
            image: image.clone(),
            checked: AtomicU64::new(image.revision),
            attached: builder.attached(),
            chains: image
                .views
                .values()
                .map(|view| (view.name.clone(), builder.chain(view)))
                .collect(),
            rules: ArcSwap::default(),
            traffic: old.traffic.clone(),
        });
        self.live.store(new.clone());
        new
    }
}

/// Makes the parts of a new [`Live`], keeping the instances of the old one that still fit.
struct Builder<'a> {
    image: &'a Image,
    old: &'a Live,
    journals: &'a mut HashMap<String, Arc<Journal>>,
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
            Arc::new(Attached {
                attachment: attachment.clone(),
                kind: plugin.kind,
                uses_position: plugin.version(*version).is_some_and(|it| it.uses_position),
                instance: self.instance(earlier.get(name).copied(), name, plugin, setup),
                shadow_position: AtomicU64::new(0),
                is_enabled: !plugin.disabled,
            })
        };
        let mut attached: Vec<_> = image.attachments.values().map(attach).collect();
        attached.sort_by_key(|attached| attached.attachment.target.specificity());
        attached
    }

    fn chain(&mut self, view: &Arc<View>) -> Arc<Chain> {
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
            )
        });
        let mut names = view.filters.iter().map(|filter| &filter.plugin);
        let depends_on_reader = view.filters.iter().any(|filter| {
            let version = plugins[&filter.plugin].version(filter.version);
            filter.params.contains_key(READER_PARAM) || !version.is_some_and(|it| it.bundled)
        });
        Arc::new(Chain {
            view: view.clone(),
            filters: filters.collect(),
            disabled: names.find(|name| plugins[*name].disabled).cloned(),
            depends_on_reader,
            dropped_runs: ScanProgress::default(),
            kept_counts: ScanProgress::default(),
            scan_turns: ScanTurns::default(),
        })
    }

    /// `source` is the attachment or the view, for the plugin's log.
    fn instance(
        &mut self,
        earlier: Option<&Arc<Instance>>,
        source: &str,
        plugin: &Plugin,
        setup: Setup,
    ) -> Arc<Instance> {
        Instance::reuse_or_new(earlier, &plugin.name, setup, || {
            let new = || Arc::new(Journal::new(self.plugins.cluster.replicas.id()));
            let journal = self.journals.entry(plugin.name.clone()).or_insert_with(new).clone();
            Pen { journal, source: source.into() }
        })
    }

    /// A bundled plugin's fixes apply from this broker's first request, before the metadata has them.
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
