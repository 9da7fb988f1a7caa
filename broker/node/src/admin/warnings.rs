//! Warns of rules that cover no topic, have never matched anything, or fail. The admin API calls
//! such a warning a `Notice`.

use std::sync::Arc;

use tidegate_cluster::ReplicaManager;
use tidegate_metadata::controller::effective_partitioner;
use tidegate_metadata::{Attachment, Coverage, Image, Notice, Target};
use tidegate_plugin_api::{Kind, Placement};
use tidegate_protocol::Timestamp;

use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::plugins::{Activity, Attached, Fault, GetActivity, PluginReports, Plugins, Rule};

const MAX_NEAR_MISSES_NAMED: usize = 5;

pub(crate) struct RuleWarnings {
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    plugins: Arc<Plugins>,
    reports: Arc<PluginReports>,
}

impl RuleWarnings {
    pub fn new(
        authorizer: &Arc<Authorizer>,
        replicas: &Arc<ReplicaManager>,
        plugins: &Arc<Plugins>,
        reports: &Arc<PluginReports>,
    ) -> Arc<Self> {
        Arc::new(Self {
            authorizer: authorizer.clone(),
            replicas: replicas.clone(),
            plugins: plugins.clone(),
            reports: reports.clone(),
        })
    }

    /// Finds the topics that `target` covers or nearly covers, among those that the caller may
    /// describe.
    pub fn coverage(&self, caller: &Caller, target: &Target) -> Coverage {
        let image = self.replicas.image();
        let named = |is_wanted: fn(&Target, &str) -> bool| {
            let wanted = image.topics.keys().filter(|name| is_wanted(target, name));
            let visible = wanted.filter(|name| self.authorizer.may_describe_topic(caller, name));
            visible.cloned().collect()
        };
        Coverage { topics: named(Target::covers), near_misses: named(Target::nearly_covers) }
    }

    /// The caller must already be allowed to see the rules that `question` selects.
    pub async fn find(&self, caller: &Caller, question: GetActivity) -> Vec<Notice> {
        let image = self.replicas.image();
        let active = self.plugins.active(&image);
        let rules = question.select(&active);
        if rules.is_empty() {
            return Vec::new();
        }
        let mut activities = self.reports.activity(&question).await;
        let mut misfits = Vec::new();
        for rule in &rules {
            misfits.push(self.misfit(caller, &image, rule, &question).await);
        }
        let warning = |(rule, misfit): (Rule, Option<String>)| {
            let (plugin, activity) = (&rule.instance.plugin_name, activities.remove(&rule.id)?);
            let message = match (&activity.last_fault, rule.attached) {
                _ if image.plugins.get(plugin)?.disabled => "is disabled".into(),
                (Some(fault), _) => self.describe_fault(caller, fault),
                _ if misfit.is_some() => misfit?,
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
        rules.into_iter().zip(misfits).filter_map(warning).collect()
    }

    /// Asks a rule's plugin again whether its parameters suit its topic, whose schema or settings
    /// may have changed since the rule was made.
    async fn misfit(
        &self,
        caller: &Caller,
        image: &Image,
        rule: &Rule<'_>,
        question: &GetActivity,
    ) -> Option<String> {
        let topic: &str = match (rule.attached.map(|it| &it.attachment.target), question) {
            (None, _) => &image.views.get(&*rule.id.0)?.topic,
            (Some(Target::Topic(topic)), _) | (_, GetActivity::Topic(topic)) => topic,
            _ => return None,
        };
        let is_compacted = self.replicas.snapshot().topic(topic)?.config.cleanup_policy.compact;
        let placement =
            Placement { topic: Some(topic), is_view: rule.attached.is_none(), is_compacted };
        let reason = rule.instance.loaded()?.validate(placement).await.ok()?.err()?;
        let summary = "has parameters that no longer suit its topic";
        Some(if self.authorizer.may_see_fault_details(caller) {
            format!("{summary}: {reason}")
        } else {
            summary.into()
        })
    }

    fn describe_fault(&self, caller: &Caller, fault: &Fault) -> String {
        let text = if self.authorizer.may_see_fault_details(caller) {
            &fault.details
        } else {
            &fault.summary
        };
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
