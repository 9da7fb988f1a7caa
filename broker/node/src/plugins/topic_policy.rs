//! Runs the topic policies on a change to a topic.

use std::sync::Arc;

use tidegate_cluster::ReplicaManager;
use tidegate_metadata::config::{
    Layers, StaticConfig, check_dynamic_broker_configs, check_topic_configs,
};
use tidegate_metadata::controller::effective_partitioner;
use tidegate_metadata::{Configs, Image, Intent, Subject};
use tidegate_plugin_api::{
    Amendment, Kind, LogLevel, Operation, Placement, Topic, TopicChange, TopicVerdict,
};
use tidegate_protocol::{ApiError, ErrorCode, NodeId};

use super::Plugins;
use super::instance::Attached;
use crate::auth::Refusals;
use crate::caller::Caller;

pub(crate) struct TopicPolicies {
    config: Arc<StaticConfig>,
    replicas: Arc<ReplicaManager>,
    plugins: Arc<Plugins>,
    refusals: Arc<Refusals>,
}

impl TopicPolicies {
    pub fn new(
        config: &Arc<StaticConfig>,
        replicas: &Arc<ReplicaManager>,
        plugins: &Arc<Plugins>,
        refusals: &Arc<Refusals>,
    ) -> Arc<Self> {
        Arc::new(Self {
            config: config.clone(),
            replicas: replicas.clone(),
            plugins: plugins.clone(),
            refusals: refusals.clone(),
        })
    }

    /// Puts a policy's refusal in the audit log. A dry run only asks whether a change would pass, so
    /// its refusal is not reported.
    pub fn report_refusal(&self, caller: &Caller, topic: &str, intent: Intent, error: &ApiError) {
        if intent == Intent::Apply {
            self.refusals.report(caller, Subject::Topic, topic, &error.to_string());
        }
    }

    /// Refuses to turn compaction on where the partitioner would part a key from its tombstone.
    pub async fn check_compaction(
        &self,
        image: &Arc<Image>,
        topic: &str,
        before: Option<&Configs>,
        after: &Configs,
    ) -> Result<(), ApiError> {
        let compacts =
            |configs| Layers::new(image, &self.config).topic_config(configs).cleanup_policy.compact;
        // Only valid configs can be resolved. The controller refuses the others.
        if check_topic_configs(after).is_err() || !compacts(after) || before.is_some_and(compacts) {
            return Ok(());
        }
        self.check_partitioner_compacts(image, topic).await
    }

    async fn check_partitioner_compacts(
        &self,
        image: &Arc<Image>,
        topic: &str,
    ) -> Result<(), ApiError> {
        let Some(chosen) = effective_partitioner(image, topic) else { return Ok(()) };
        let active = self.plugins.active(image);
        let mut partitioners = active.covering(topic, Kind::Partitioner);
        let Some(partitioner) = partitioners.find(|it| it.attachment == *chosen) else {
            return Ok(());
        };
        let plugin = partitioner.instance.get().await?;
        let objection = async |is_compacted| {
            let placement = Placement { topic: Some(topic), is_view: false, is_compacted };
            plugin.validate(placement).await.ok()?.err()
        };
        match objection(true).await {
            Some(reason) if objection(false).await.as_ref() != Some(&reason) => {
                let cause = format!("attachment {} cannot work: {reason}", chosen.name);
                Err(ErrorCode::POLICY_VIOLATION.because(cause))
            }
            _ => Ok(()),
        }
    }

    pub fn apply_to(&self, image: &Arc<Image>, topic: &str) -> bool {
        self.plugins.active(image).covering(topic, Kind::TopicPolicy).next().is_some()
    }

    /// Returns `after` with the policies' amendments. Each policy sees the amendments of earlier
    /// ones.
    pub async fn review(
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
        let active = self.plugins.active(image);
        let policies: Vec<_> = active.covering(&name, Kind::TopicPolicy).collect();
        let mut amenders = Vec::new();
        for (place, policy) in policies.iter().enumerate() {
            match policy.call(caller, 0, |plugin| plugin.review_topic(&change)).await? {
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
                verdict => enforce(policy, caller, &change, &name, verdict)?,
            }
        }
        // Run the earlier policies again, so that a later policy's amendment cannot bypass them.
        let earlier = policies.iter().enumerate().take(amenders.last().copied().unwrap_or(0));
        for (place, policy) in earlier.filter(|(_, policy)| !policy.is_shadow()) {
            let verdict =
                match policy.call(caller, 0, |plugin| plugin.review_topic(&change)).await? {
                    // This policy wants to amend the result again. Neither policy may overrule the
                    // other, so the change is denied.
                    Some(TopicVerdict::Amend(amendment)) => amended(&change, amendment).map(|_| {
                        let later = amenders.iter().filter(|&&later| later > place);
                        TopicVerdict::Deny(conflict(policy, later.map(|&later| &**policies[later])))
                    }),
                    verdict => verdict,
                };
            enforce(policy, caller, &change, &name, verdict)?;
        }
        Ok(change.after)
    }

    /// Describes a stored topic for a policy.
    pub fn existing(&self, image: &Image, topic: &tidegate_metadata::Topic) -> Topic {
        self.proposed(
            image,
            &topic.name,
            topic.partition_count(),
            topic.replication_factor(),
            topic.configs.clone(),
        )
    }

    /// Describes a topic for a policy, with the defaults that it would inherit.
    pub fn proposed(
        &self,
        image: &Image,
        name: &str,
        partitions: i32,
        replicas: usize,
        configs: Configs,
    ) -> Topic {
        let defaults =
            Layers::new(image, &self.config).for_replicas(replicas).describe_topic(&Configs::new());
        let defaults = defaults
            .into_iter()
            .filter_map(|config| Some((config.name.into(), config.value?)))
            .collect();
        Topic {
            name: name.into(),
            partitions: partitions as u32,
            replication_factor: replicas as u32,
            configs,
            defaults,
        }
    }

    /// Asks the policies and the partitioner of each topic that would inherit a change to the
    /// defaults, of one broker or of all. Amendments are ignored, because no topic is altered.
    pub async fn review_defaults(
        &self,
        image: &Arc<Image>,
        caller: &Caller,
        broker: NodeId,
        configs: &Configs,
    ) -> Result<(), ApiError> {
        check_dynamic_broker_configs(broker, configs)?;
        let as_seen_by_broker = |configs: Option<&Configs>| {
            let (mut image, me) = (Image::clone(image), self.replicas.id());
            image.broker_configs.remove(&me);
            let layer = if broker.is_set() { me } else { NodeId::NONE };
            image.broker_configs.insert(layer, configs.cloned().unwrap_or_default());
            image
        };
        let images = [image.broker_configs.get(&broker), Some(configs)].map(as_seen_by_broker);
        for topic in image.topics.values() {
            self.review_inherited(image, caller, topic, &images).await.map_err(|error| {
                let cause = format!("topic {} would inherit the change: {error}", topic.name);
                error.code.because(cause)
            })?;
        }
        Ok(())
    }

    /// `images` have the defaults before and after the change.
    async fn review_inherited(
        &self,
        image: &Arc<Image>,
        caller: &Caller,
        topic: &tidegate_metadata::Topic,
        images: &[Image; 2],
    ) -> Result<(), ApiError> {
        let compacts =
            |it| Layers::new(it, &self.config).topic_config(&topic.configs).cleanup_policy.compact;
        let is_routed = effective_partitioner(image, &topic.name).is_some();
        if is_routed && images.each_ref().map(compacts) == [false, true] {
            self.check_partitioner_compacts(image, &topic.name).await?;
        }
        if !self.apply_to(image, &topic.name) {
            return Ok(());
        }
        let [before, after] = images.each_ref().map(|it| self.existing(it, topic));
        let is_inherited = |(name, value): (&String, &String)| {
            before.defaults.get(name) != Some(value) && !after.configs.contains_key(name)
        };
        if after.defaults.iter().any(is_inherited) {
            self.review(image, caller, Operation::AlterConfig, Some(before), Some(after)).await?;
        }
        Ok(())
    }
}

/// Returns the amended topic, or `None` if the amendment changes nothing.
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

/// Turns a denial into an error, unless the policy is in shadow mode.
fn enforce(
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
