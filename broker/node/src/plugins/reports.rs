//! Gathers plugins' counters, faults and log lines from every live broker. It checks no ACL.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tidegate_cluster::ReplicaManager;
use tidegate_protocol::{ApiError, NodeId};
use tidegate_rpc::{Network, Rpc};

use super::Plugins;
use super::active::ActivePlugins;
use super::instance::{Attached, Instance};
use super::log::LogLine;
use super::refusals::RefusalCount;
use super::usage::{Activity, Usage};

const ASK_TIMEOUT: Duration = Duration::from_secs(2);

/// How far a reader of a plugin's log has come on each broker.
#[derive(Clone, Debug, Default)]
pub struct LogCursor(BTreeMap<NodeId, u64>);

#[derive(Serialize, Deserialize)]
struct GetUsage(String);

impl Rpc for GetUsage {
    const METHOD: &'static str = "plugin.usage.v1";
    /// By attachment, and by view.
    type Reply = [Vec<(String, Usage)>; 2];
}

#[derive(Serialize, Deserialize)]
struct GetLines(String, u64);

impl Rpc for GetLines {
    const METHOD: &'static str = "plugin.lines.v1";
    type Reply = Vec<LogLine>;
}

/// Asks for the refusals of one plugin or of all, and of one principal or of all.
#[derive(Clone, Serialize, Deserialize)]
struct GetRefusals {
    plugin: Option<String>,
    principal: Option<String>,
}

impl Rpc for GetRefusals {
    const METHOD: &'static str = "plugin.refusals.v1";
    type Reply = Vec<RefusalCount>;
}

/// Asks a broker for the activity of some rules.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum GetActivity {
    Plugin(String),
    View(String),
    /// The attachments that cover the topic.
    Topic(String),
}

/// An attachment's name, or a view's name with the index of one of its filters.
pub(crate) type RuleId = (String, Option<usize>);

impl Rpc for GetActivity {
    const METHOD: &'static str = "plugin.activity.v1";
    type Reply = Vec<(RuleId, Activity)>;
}

/// An attachment, or one filter of a view.
pub(crate) struct Rule<'a> {
    pub id: RuleId,
    pub instance: &'a Instance,
    /// `None` for a filter.
    pub attached: Option<&'a Attached>,
}

impl GetActivity {
    pub fn select<'a>(&self, active: &'a ActivePlugins) -> Vec<Rule<'a>> {
        let attachments = active.attached.iter().map(|attached| Rule {
            id: (attached.attachment.name.clone(), None),
            instance: &attached.instance,
            attached: Some(attached),
        });
        let filters = active.chains.values().flat_map(|chain| {
            chain.filters.iter().enumerate().map(|(step, instance)| Rule {
                id: (chain.view.name.to_string(), Some(step)),
                instance,
                attached: None,
            })
        });
        let is_asked = |rule: &Rule| match self {
            Self::Plugin(name) => rule.instance.plugin_name == *name,
            Self::View(name) => rule.attached.is_none() && rule.id.0 == *name,
            Self::Topic(name) => rule.attached.is_some_and(|it| it.attachment.target.covers(name)),
        };
        let mut rules: Vec<_> = attachments.chain(filters).filter(is_asked).collect();
        rules.sort_by(|one, other| one.id.cmp(&other.id));
        rules
    }
}

pub(crate) struct PluginReports {
    network: Arc<Network>,
    replicas: Arc<ReplicaManager>,
    plugins: Arc<Plugins>,
}

impl PluginReports {
    pub fn start(
        network: &Arc<Network>,
        replicas: &Arc<ReplicaManager>,
        plugins: &Arc<Plugins>,
    ) -> Arc<Self> {
        let service = Arc::new(Self {
            network: network.clone(),
            replicas: replicas.clone(),
            plugins: plugins.clone(),
        });
        let router = network.router();
        router.serve(&service, Self::serve_usage);
        router.serve(&service, Self::serve_lines);
        router.serve(&service, Self::serve_refusals);
        router.serve(&service, Self::serve_activity);
        service
    }

    /// Returns a plugin's totals by attachment, and by view.
    pub async fn usage(&self, plugin: &str) -> [BTreeMap<String, Usage>; 2] {
        let mut totals = [BTreeMap::<String, Usage>::new(), BTreeMap::new()];
        for answer in self.ask_all(|_| GetUsage(plugin.into())).await {
            for (total, usages) in totals.iter_mut().zip(answer) {
                for (source, usage) in usages {
                    *total.entry(source).or_default() += usage;
                }
            }
        }
        totals
    }

    /// Returns a plugin's lines after `cursor`, oldest first, and moves the cursor past them.
    pub async fn lines(&self, plugin: &str, cursor: &mut LogCursor) -> Vec<LogLine> {
        let question =
            |broker| GetLines(plugin.into(), cursor.0.get(&broker).copied().unwrap_or(0));
        let mut lines = self.ask_all(question).await.concat();
        cursor.0.extend(lines.iter().map(|line| (line.broker, line.number)));
        lines.sort_by_key(|line| line.time);
        lines
    }

    /// Returns the totals, sorted by attachment, principal and client id.
    pub async fn refusals(
        &self,
        plugin: Option<&str>,
        principal: Option<&str>,
    ) -> Vec<RefusalCount> {
        let question =
            GetRefusals { plugin: plugin.map(Into::into), principal: principal.map(Into::into) };
        let mut totals = BTreeMap::<_, RefusalCount>::new();
        for count in self.ask_all(|_| question.clone()).await.into_iter().flatten() {
            let key = (count.attachment.clone(), count.principal.clone(), count.client_id.clone());
            totals.entry(key).or_default().add(count);
        }
        totals.into_values().collect()
    }

    pub async fn activity(&self, question: &GetActivity) -> BTreeMap<RuleId, Activity> {
        let mut totals = BTreeMap::<RuleId, Activity>::new();
        for (id, activity) in self.ask_all(|_| question.clone()).await.into_iter().flatten() {
            totals.entry(id).or_default().add(activity);
        }
        totals
    }

    /// Asks every live broker, and leaves out those that do not answer.
    async fn ask_all<R: Rpc>(&self, question: impl Fn(NodeId) -> R) -> Vec<R::Reply> {
        let questions: Vec<_> = self
            .replicas
            .image()
            .live_brokers()
            .map(|broker| (broker.id(), question(broker.id())))
            .collect();
        let asking = questions
            .iter()
            .map(|(broker, question)| self.network.call(*broker, question, ASK_TIMEOUT));
        join_all(asking).await.into_iter().flatten().collect()
    }

    async fn serve_usage(
        self: Arc<Self>,
        GetUsage(plugin): GetUsage,
    ) -> Result<[Vec<(String, Usage)>; 2], ApiError> {
        let active = self.plugins.active(&self.replicas.image());
        let attached =
            active.attached.iter().filter(|attached| attached.instance.plugin_name == plugin);
        Ok([
            attached
                .map(|attached| {
                    (attached.attachment.name.clone(), attached.instance.counters.usage())
                })
                .collect(),
            active
                .filters()
                .filter(|(_, filter)| filter.plugin_name == plugin)
                .map(|(view, filter)| (view.to_string(), filter.counters.usage()))
                .collect(),
        ])
    }

    async fn serve_refusals(
        self: Arc<Self>,
        GetRefusals { plugin, principal }: GetRefusals,
    ) -> Result<Vec<RefusalCount>, ApiError> {
        let active = self.plugins.active(&self.replicas.image());
        let instances = active.attached.iter().map(|attached| &attached.instance);
        let chosen =
            instances.filter(|it| plugin.as_ref().is_none_or(|name| *name == it.plugin_name));
        Ok(chosen.flat_map(|it| it.refusals.list(principal.as_deref())).collect())
    }

    async fn serve_lines(
        self: Arc<Self>,
        GetLines(plugin, after): GetLines,
    ) -> Result<Vec<LogLine>, ApiError> {
        Ok(self.plugins.logs.lock().get(&plugin).map(|log| log.after(after)).unwrap_or_default())
    }

    async fn serve_activity(
        self: Arc<Self>,
        question: GetActivity,
    ) -> Result<Vec<(RuleId, Activity)>, ApiError> {
        let active = self.plugins.active(&self.replicas.image());
        Ok(question.select(&active).into_iter().map(|it| (it.id, it.instance.activity())).collect())
    }
}
