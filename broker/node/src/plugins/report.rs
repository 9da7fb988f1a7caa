//! What the plugins have done, gathered from every live broker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tidegate_metadata::{AclOperation, Attachment, Notice, Plugin, ResourceType};
use tidegate_plugin_api::{Kind, Operation, TopicChange, TopicVerdict};
use tidegate_protocol::{ApiError, NodeId};
use tidegate_rpc::Rpc;

use super::notices::GetActivity;
use super::{LogLine, Plugins, Usage};
use crate::{Caller, Node};

const ASK_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_VIOLATIONS: usize = 1000;

#[derive(Clone, Debug)]
pub struct PluginReport {
    pub plugin: Plugin,
    pub attachments: Vec<(Arc<Attachment>, Usage)>,
    pub views: Vec<(String, Usage)>,
    pub violations: Vec<Violation>,
    pub notices: Vec<Notice>,
}

/// An existing topic that a topic policy would not let anyone create.
#[derive(Clone, Debug)]
pub struct Violation {
    pub topic: String,
    pub attachment: String,
    pub reason: String,
}

/// How far a reader of a plugin's log has come on each broker.
#[derive(Clone, Debug, Default)]
pub struct LogCursor(BTreeMap<NodeId, u64>);

#[derive(Serialize, Deserialize)]
pub(super) struct GetUsage(String);

impl Rpc for GetUsage {
    const METHOD: &'static str = "plugin.usage.v1";
    /// By attachment, and by view.
    type Reply = [Vec<(String, Usage)>; 2];
}

#[derive(Serialize, Deserialize)]
pub(super) struct GetLines(String, u64);

impl Rpc for GetLines {
    const METHOD: &'static str = "plugin.lines.v1";
    type Reply = Vec<LogLine>;
}

impl Plugins {
    pub(super) async fn serve_usage(
        self: Arc<Self>,
        GetUsage(plugin): GetUsage,
    ) -> Result<[Vec<(String, Usage)>; 2], ApiError> {
        let live = self.live(&self.cluster.replicas.image());
        let attached =
            live.attached.iter().filter(|attached| attached.instance.plugin_name == plugin);
        Ok([
            attached
                .map(|attached| {
                    (attached.attachment.name.clone(), attached.instance.counters.usage())
                })
                .collect(),
            live.filters()
                .filter(|(_, filter)| filter.plugin_name == plugin)
                .map(|(view, filter)| (view.to_string(), filter.counters.usage()))
                .collect(),
        ])
    }

    pub(super) async fn serve_lines(
        self: Arc<Self>,
        GetLines(plugin, after): GetLines,
    ) -> Result<Vec<LogLine>, ApiError> {
        Ok(self
            .journals
            .lock()
            .get(&plugin)
            .map(|journal| journal.after(after))
            .unwrap_or_default())
    }

    /// The answers of the brokers that give one.
    pub(super) async fn ask_all<R: Rpc>(&self, question: impl Fn(NodeId) -> R) -> Vec<R::Reply> {
        let questions: Vec<_> = self
            .cluster
            .replicas
            .image()
            .live_brokers()
            .map(|broker| (broker.id(), question(broker.id())))
            .collect();
        let asking = questions
            .iter()
            .map(|(broker, question)| self.cluster.network.call(*broker, question, ASK_TIMEOUT));
        join_all(asking).await.into_iter().flatten().collect()
    }
}

impl Node {
    /// The counters start again when a broker does.
    pub async fn describe_plugin(
        &self,
        caller: &Caller,
        name: &str,
    ) -> Result<PluginReport, ApiError> {
        self.authorize_cluster(caller, AclOperation::Describe)?;
        let image = self.cluster.replicas.image();
        let plugin = self.find_plugin(&image, name)?;
        let mut totals = [BTreeMap::<String, Usage>::new(), BTreeMap::new()];
        for answer in self.plugins.ask_all(|_| GetUsage(name.into())).await {
            for (total, usages) in totals.iter_mut().zip(answer) {
                usages
                    .into_iter()
                    .for_each(|(source, usage)| *total.entry(source).or_default() += usage);
            }
        }
        let [by_attachment, by_view] = totals;
        let attachments = by_attachment
            .into_iter()
            .filter_map(|(name, usage)| Some((image.attachments.get(&name)?.clone(), usage)));

        let (live, mut violations) = (self.plugins.live(&image), Vec::new());
        let judged = image.topics.values().filter(|topic| {
            plugin.kind == Kind::TopicPolicy
                && self.allows(caller, AclOperation::Describe, ResourceType::Topic, &topic.name)
        });
        for topic in judged {
            for policy in live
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
                    after: Some(self.existing_for_policy(&image, topic)),
                };
                // The notices say why a policy cannot be loaded.
                if let Ok(plugin) = policy.instance.get(&self.plugins).await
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
            plugin,
            attachments: attachments.collect(),
            views: by_view.into_iter().collect(),
            violations,
            notices: self.notices(caller, GetActivity::Plugin(name.into())).await,
        })
    }

    /// The lines after `cursor`, oldest first. Each broker keeps a plugin's last thousand. They can
    /// quote records, so reading them takes more than the right to describe.
    pub async fn plugin_logs(
        &self,
        caller: &Caller,
        name: &str,
        cursor: &mut LogCursor,
    ) -> Result<Vec<LogLine>, ApiError> {
        self.authorize_cluster(caller, AclOperation::Alter)?;
        self.find_plugin(&self.cluster.replicas.image(), name)?;
        let mut lines = self
            .plugins
            .ask_all(|broker| GetLines(name.into(), cursor.0.get(&broker).copied().unwrap_or(0)))
            .await
            .concat();
        cursor.0.extend(lines.iter().map(|line| (line.broker, line.number)));
        lines.sort_by_key(|line| line.time);
        Ok(lines)
    }
}
