//! Puts a change of a topic before its policies.

use std::sync::Arc;

use tidegate_metadata::{Configs, Image};
use tidegate_plugin_api::{Amendment, Kind, LogLevel, Operation, Topic, TopicChange, TopicVerdict};
use tidegate_protocol::{ApiError, ErrorCode, NodeId};

use super::{Attached, Plugins};
use crate::{Caller, Node};

impl Plugins {
    pub fn has_topic_policies(&self, image: &Arc<Image>, topic: &str) -> bool {
        self.live(image).covering(topic, Kind::TopicPolicy).next().is_some()
    }

    /// Returns `after` with the policies' amendments. Each policy sees those of the ones before it.
    pub async fn review_topic(
        &self,
        image: &Arc<Image>,
        caller: &Caller,
        operation: Operation,
        before: Option<Topic>,
        after: Option<Topic>,
    ) -> Result<Option<Topic>, ApiError> {
        let name =
            before.iter().chain(&after).next().map(|topic| topic.name.clone()).unwrap_or_default();
        let (principal, client_id) = (caller.principal.to_string(), caller.client_id.to_string());
        let mut change = TopicChange { operation, principal, client_id, before, after };
        let live = self.live(image);
        let policies: Vec<_> = live.covering(&name, Kind::TopicPolicy).collect();
        let mut amenders = Vec::new();
        for (place, policy) in policies.iter().enumerate() {
            match policy.call(self, caller, 0, |plugin| plugin.review_topic(&change)).await? {
                Some(TopicVerdict::Amend(amendment)) if policy.is_shadow() => {
                    policy.instance.log_for(
                        LogLevel::Info,
                        caller,
                        &format!("would amend topic {name}: {amendment:?}"),
                    );
                }
                Some(TopicVerdict::Amend(amendment)) => {
                    if let Some(topic) = amended(&change, amendment) {
                        change.after = Some(topic);
                        amenders.push(place);
                    }
                }
                verdict => heed(policy, caller, &change, &name, verdict)?,
            }
        }
        // A later policy's amendment must not get past an earlier policy, so those look again.
        let earlier = policies.iter().enumerate().take(amenders.last().copied().unwrap_or(0));
        for (place, policy) in earlier.filter(|(_, policy)| !policy.is_shadow()) {
            let verdict =
                match policy.call(self, caller, 0, |plugin| plugin.review_topic(&change)).await? {
                    // It enforces by amending, and neither policy may overrule the other.
                    Some(TopicVerdict::Amend(amendment)) => amended(&change, amendment).map(|_| {
                        let later = amenders.iter().filter(|&&later| later > place);
                        TopicVerdict::Deny(conflict(policy, later.map(|&later| &**policies[later])))
                    }),
                    verdict => verdict,
                };
            heed(policy, caller, &change, &name, verdict)?;
        }
        Ok(change.after)
    }
}

impl Node {
    /// Puts new defaults, for one broker or for all, before the policies of each topic that would
    /// inherit a change. Amendments are ignored, since no topic is altered.
    pub(crate) async fn review_defaults(
        &self,
        image: &Arc<Image>,
        caller: &Caller,
        broker: NodeId,
        configs: &Configs,
    ) -> Result<(), ApiError> {
        let as_seen_by_broker = |configs: Option<&Configs>| {
            let (mut image, me) = (Image::clone(image), self.cluster.replicas.id());
            image.broker_configs.remove(&me);
            let layer = if broker.is_set() { me } else { NodeId::NONE };
            image.broker_configs.insert(layer, configs.cloned().unwrap_or_default());
            image
        };
        let images = [image.broker_configs.get(&broker), Some(configs)].map(as_seen_by_broker);
        for topic in
            image.topics.values().filter(|it| self.plugins.has_topic_policies(image, &it.name))
        {
            let [before, after] = images.each_ref().map(|it| self.existing_for_policy(it, topic));
            let is_inherited = |(name, value): (&String, &String)| {
                before.defaults.get(name) != Some(value) && !after.configs.contains_key(name)
            };
            if after.defaults.iter().any(is_inherited) {
                let reviewing = self.plugins.review_topic(
                    image,
                    caller,
                    Operation::AlterConfig,
                    Some(before),
                    Some(after),
                );
                reviewing.await.map_err(|error| {
                    error
                        .code
                        .because(format!("topic {} would inherit the change: {error}", topic.name))
                })?;
            }
        }
        Ok(())
    }
}

/// The topic with the amendment, if that changes it.
fn amended(change: &TopicChange, amendment: Amendment) -> Option<Topic> {
    let mut topic = change.after.clone()?;
    amendment.apply_to(&mut topic);
    Some(topic).filter(|topic| change.after.as_ref() != Some(topic))
}

fn conflict<'a>(policy: &Attached, later: impl Iterator<Item = &'a Attached>) -> String {
    let named = |other: &Attached| {
        format!("{} (attachment {})", other.instance.plugin_name, other.attachment.name)
    };
    let later: Vec<_> = later.map(named).collect();
    format!(
        "attachment {} disagrees with the amendments of {}",
        policy.attachment.name,
        later.join(", ")
    )
}

fn heed(
    policy: &Attached,
    caller: &Caller,
    change: &TopicChange,
    name: &str,
    verdict: Option<TopicVerdict>,
) -> Result<(), ApiError> {
    let Some(TopicVerdict::Deny(reason)) = verdict else { return Ok(()) };
    let what = match change.operation {
        Operation::Create => "the creation",
        Operation::AutoCreate => "the auto-creation",
        Operation::AlterConfig => "a change",
        Operation::AddPartitions => "more partitions",
        Operation::Delete => "the deletion",
    };
    policy.note_refusal(caller, 1, &format!("{what} of topic {name}: {reason}"));
    if policy.is_shadow() {
        return Ok(());
    }
    Err(ErrorCode::POLICY_VIOLATION.because(format!("{}: {reason}", policy.instance.plugin_name)))
}
