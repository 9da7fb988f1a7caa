//! Shows an operator what a plugin has done, on all live brokers together.

use std::sync::Arc;

use tidegate_cluster::ReplicaManager;
use tidegate_metadata::{AclOperation, Attachment, Feature, Notice, Plugin};
use tidegate_plugin_api::{Kind, Operation, Parameter, TopicChange, TopicVerdict};
use tidegate_protocol::ApiError;

use super::warnings::RuleWarnings;
use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::plugins::{
    GetActivity, LogCursor, LogLine, PluginReports, Plugins, RefusalCount, TopicPolicies, Usage,
};

const MAX_VIOLATIONS: usize = 1000;

#[derive(Clone, Debug)]
pub struct PluginReport {
    pub plugin: Plugin,
    pub parameters: Vec<Parameter>,
    pub attachments: Vec<(Arc<Attachment>, Usage)>,
    pub views: Vec<(String, Usage)>,
    pub violations: Vec<Violation>,
    pub warnings: Vec<Notice>,
}

/// An existing topic that a topic policy would not let anyone create.
#[derive(Clone, Debug)]
pub struct Violation {
    pub topic: String,
    pub attachment: String,
    pub reason: String,
}

pub struct PluginInspector {
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    plugins: Arc<Plugins>,
    policies: Arc<TopicPolicies>,
    reports: Arc<PluginReports>,
    warnings: Arc<RuleWarnings>,
}

impl PluginInspector {
    pub(crate) fn new(
        authorizer: &Arc<Authorizer>,
        replicas: &Arc<ReplicaManager>,
        plugins: &Arc<Plugins>,
        policies: &Arc<TopicPolicies>,
        reports: &Arc<PluginReports>,
        warnings: &Arc<RuleWarnings>,
    ) -> Arc<Self> {
        Arc::new(Self {
            authorizer: authorizer.clone(),
            replicas: replicas.clone(),
            plugins: plugins.clone(),
            policies: policies.clone(),
            reports: reports.clone(),
            warnings: warnings.clone(),
        })
    }

    /// A broker's counters start from zero when it restarts.
    pub async fn describe(&self, caller: &Caller, name: &str) -> Result<PluginReport, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Describe)?;
        let image = self.replicas.image();
        let plugin = self.plugins.find(&image, name)?;
        let [by_attachment, by_view] = self.reports.usage(name).await;
        let attachments = by_attachment
            .into_iter()
            .filter_map(|(name, usage)| Some((image.attachments.get(&name)?.clone(), usage)));

        let (active, mut violations) = (self.plugins.active(&image), Vec::new());
        let judged = image.topics.values().filter(|topic| {
            plugin.kind == Kind::TopicPolicy
                && self.authorizer.may_describe_topic(caller, &topic.name)
        });
        for topic in judged {
            for policy in active
                .covering(&topic.name, Kind::TopicPolicy)
                .filter(|policy| policy.instance.plugin_name == name)
            {
                let (principal, client_id) =
                    (caller.principal.to_string(), caller.client_id.to_string());
                let change = TopicChange {
                    operation: Operation::Create,
                    principal,
                    client_id,
                    before: None,
                    after: Some(self.policies.existing(&image, topic)),
                };
                // The warnings say why a policy cannot be loaded.
                if let Ok(plugin) = policy.instance.get().await
                    && let Ok(TopicVerdict::Deny(reason)) = plugin.review_topic(&change).await
                    && violations.len() < MAX_VIOLATIONS
                {
                    violations.push(Violation {
                        topic: topic.name.to_string(),
                        attachment: policy.attachment.name.clone(),
                        reason,
                    });
                }
            }
        }
        Ok(PluginReport {
            parameters: self.plugins.parameters(&plugin).await,
            plugin,
            attachments: attachments.collect(),
            views: by_view.into_iter().collect(),
            violations,
            warnings: self.warnings.find(caller, GetActivity::Plugin(name.into())).await,
        })
    }

    /// The refusals of one plugin's attachments, or of all. An example can quote a record, so a
    /// caller without `Alter` gets only its own.
    pub async fn refusals(
        &self,
        caller: &Caller,
        plugin: Option<&str>,
    ) -> Result<Vec<RefusalCount>, ApiError> {
        let image = self.replicas.image();
        image.require(Feature::REFUSAL_COUNTS)?;
        let sees_all = self.authorizer.allows_cluster(caller, AclOperation::Alter);
        if let Some(name) = plugin.filter(|_| sees_all) {
            self.plugins.find(&image, name)?;
        }
        Ok(self.reports.refusals(plugin, (!sees_all).then_some(&*caller.principal)).await)
    }

    /// Returns the lines after `cursor`, oldest first. Each broker keeps a plugin's last thousand
    /// lines. They can quote records, so reading them needs `Alter` and not just `Describe`.
    pub async fn logs(
        &self,
        caller: &Caller,
        name: &str,
        cursor: &mut LogCursor,
    ) -> Result<Vec<LogLine>, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        self.plugins.find(&self.replicas.image(), name)?;
        Ok(self.reports.lines(name, cursor).await)
    }
}
