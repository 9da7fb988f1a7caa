//! Finds the rules that cover nothing, have never matched anything, or fail.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidegate_metadata::controller::effective_partitioner;
use tidegate_metadata::{AclOperation, Attachment, Coverage, Image, Notice, ResourceType, Target};
use tidegate_plugin_api::{Failure, Kind};
use tidegate_protocol::{ApiError, Timestamp};
use tidegate_rpc::Rpc;

use super::instance::Instance;
use super::{Attached, Live, Plugins};
use crate::{Caller, Node};

const MAX_NEAR_MISSES_NAMED: usize = 5;

/// What one use of a plugin has done since its module or its parameters last changed.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Activity {
    pub calls: u64,
    pub records: u64,
    pub refusals: u64,
    pub rewrites: u64,
    pub last_fault: Option<Fault>,
}

/// Both texts read on from the plugin's name.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Fault {
    time: Timestamp,
    summary: String,
    /// It may quote a record or a parameter.
    pub details: String,
}

impl Fault {
    pub fn of_loading(reason: &str) -> Self {
        let summary = "cannot be loaded".to_owned();
        Self { time: Timestamp::now(), details: format!("{summary}: {reason}"), summary }
    }

    pub fn of_call(failure: &Failure, place: &str) -> Self {
        let (summary, details) = (failure.summary() + place, format!("{failure}{place}"));
        Self { time: Timestamp::now(), summary, details }
    }
}

impl Activity {
    fn add(&mut self, other: Self) {
        self.calls += other.calls;
        self.records += other.records;
        self.refusals += other.refusals;
        self.rewrites += other.rewrites;
        let faults = self.last_fault.take().into_iter().chain(other.last_fault);
        self.last_fault = faults.max_by_key(|fault| fault.time);
    }
}

/// Asks a broker for the activity of some rules.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum GetActivity {
    Plugin(String),
    View(String),
    /// The attachments that cover it.
    Topic(String),
}

/// An attachment's name, or a view's with the place of a filter in its chain.
type RuleId = (String, Option<usize>);

impl Rpc for GetActivity {
    const METHOD: &'static str = "plugin.activity.v1";
    type Reply = Vec<(RuleId, Activity)>;
}

struct Rule<'a> {
    id: RuleId,
    instance: &'a Instance,
    /// `None` for a filter.
    attached: Option<&'a Attached>,
}

impl GetActivity {
    fn select<'a>(&self, live: &'a Live) -> Vec<Rule<'a>> {
        let attachments = live.attached.iter().map(|attached| Rule {
            id: (attached.attachment.name.clone(), None),
            instance: &attached.instance,
            attached: Some(attached),
        });
        let filters = live.chains.values().flat_map(|chain| {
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

impl Plugins {
    pub(super) async fn serve_activity(
        self: Arc<Self>,
        question: GetActivity,
    ) -> Result<Vec<(RuleId, Activity)>, ApiError> {
        let live = self.live(&self.cluster.replicas.image());
        Ok(question.select(&live).into_iter().map(|it| (it.id, it.instance.activity())).collect())
    }
}

impl Node {
    /// It leaves out the topics that the caller may not describe.
    pub fn coverage(&self, caller: &Caller, target: &Target) -> Coverage {
        let image = self.cluster.replicas.image();
        let named = |is_wanted: fn(&Target, &str) -> bool| {
            let wanted = image.topics.keys().filter(|name| is_wanted(target, name));
            let visible = wanted.filter(|name| {
                self.allows(caller, AclOperation::Describe, ResourceType::Topic, name)
            });
            visible.cloned().collect()
        };
        Coverage { topics: named(Target::covers), near_misses: named(Target::nearly_covers) }
    }

    /// The attachments that cover a topic, in the order in which they run. `None` for a caller who
    /// may not see attachments.
    pub async fn topic_rules(
        &self,
        caller: &Caller,
        topic: &str,
    ) -> Option<(Vec<Arc<Attachment>>, Vec<Notice>)> {
        if !self.allows_cluster(caller, AclOperation::Describe) {
            return None;
        }
        let live = self.plugins.live(&self.cluster.replicas.image());
        let attachments = live.attached.iter().map(|attached| &attached.attachment);
        let covering = attachments.filter(|it| it.target.covers(topic)).cloned().collect();
        Some((covering, self.notices(caller, GetActivity::Topic(topic.into())).await))
    }

    /// For a caller who may see the view's definition.
    pub async fn view_notices(&self, caller: &Caller, view: &str) -> Vec<Notice> {
        self.notices(caller, GetActivity::View(view.into())).await
    }

    /// The same right as for a plugin's log, since a fault's details can quote records.
    pub(crate) fn may_see_fault_details(&self, caller: &Caller) -> bool {
        self.allows_cluster(caller, AclOperation::Alter)
    }

    pub(super) async fn notices(&self, caller: &Caller, question: GetActivity) -> Vec<Notice> {
        let image = self.cluster.replicas.image();
        let live = self.plugins.live(&image);
        let rules = question.select(&live);
        if rules.is_empty() {
            return Vec::new();
        }
        let mut activities = BTreeMap::<RuleId, Activity>::new();
        for (id, activity) in self.plugins.ask_all(|_| question.clone()).await.into_iter().flatten()
        {
            activities.entry(id).or_default().add(activity);
        }
        let notice = |rule: Rule| {
            let (plugin, activity) = (&rule.instance.plugin_name, activities.remove(&rule.id)?);
            let message = match (&activity.last_fault, rule.attached) {
                _ if image.plugins.get(plugin)?.disabled => "is disabled".into(),
                (Some(fault), _) => self.describe_fault(caller, fault),
                (None, Some(attached)) => {
                    self.idle_attachment(caller, &image, attached, &question, &activity)?
                }
                (None, None) => idle_filter(
                    &activity,
                    self.plugins.bundled(plugin).is_some_and(|it| it.rewrites),
                )?,
            };
            Some(Notice { source: rule.id.0, plugin: plugin.clone(), message })
        };
        rules.into_iter().filter_map(notice).collect()
    }

    fn describe_fault(&self, caller: &Caller, fault: &Fault) -> String {
        let text = if self.may_see_fault_details(caller) { &fault.details } else { &fault.summary };
        format!("{text} ({} s ago)", Timestamp::now().ms_since(fault.time).max(0) / 1000)
    }

    fn idle_attachment(
        &self,
        caller: &Caller,
        image: &Image,
        attached: &Attached,
        question: &GetActivity,
        activity: &Activity,
    ) -> Option<String> {
        let Attachment { name, target, .. } = &*attached.attachment;
        if let GetActivity::Topic(topic) = question
            && attached.kind == Kind::Partitioner
            && !attached.is_shadow()
            && let Some(acting) = effective_partitioner(image, topic).filter(|it| it.name != *name)
        {
            return Some(format!("does not act on this topic, because {} does", acting.name));
        }
        if !image.topics.keys().any(|topic| target.covers(topic)) {
            let mut near_misses = self.coverage(caller, target).near_misses;
            near_misses.truncate(MAX_NEAR_MISSES_NAMED);
            return Some(match near_misses.join(", ").as_str() {
                "" => "matches no topic".into(),
                names => format!("matches no topic; as a glob, it misses {names}"),
            });
        }
        (activity.calls == 0).then(|| "has never matched anything: it has not been called".into())
    }
}

fn idle_filter(activity: &Activity, is_meant_to_rewrite: bool) -> Option<String> {
    let Activity { records, refusals: dropped, rewrites, .. } = *activity;
    let outcome = if records == 0 {
        return Some("has never matched anything: no record has reached it".into());
    } else if dropped >= records {
        "kept"
    } else if rewrites == 0 && is_meant_to_rewrite {
        "changed"
    } else if rewrites == 0 && dropped == 0 {
        return Some(format!("has neither dropped nor changed any of {records} records"));
    } else {
        return None;
    };
    Some(format!("has never matched anything: it has {outcome} none of {records} records"))
}
