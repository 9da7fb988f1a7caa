//! Describes and changes the settings of topics, groups and brokers.

use std::sync::Arc;

use tidegate_cluster::ReplicaManager;
use tidegate_metadata::config::{
    ConfigEdit, Described, Layers, StaticConfig, apply_edits, check_group_configs,
};
use tidegate_metadata::controller::check_revision;
use tidegate_metadata::{
    AclOperation, Command, Configs, Image, Intent, ResourceType, Revision, RevisionKey,
};
use tidegate_protocol::{ApiError, ErrorCode, NodeId};

use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::changes::{Changes, retry_conflicts};
use crate::lookup::unknown_topic;
use crate::plugins::TopicPolicies;

#[derive(Clone, Debug)]
pub enum ConfigChange {
    /// Every config that is not named goes back to its default.
    Replace(Configs),
    Edit(Vec<(String, ConfigEdit)>),
}

impl ConfigChange {
    pub(super) fn apply(
        &self,
        current: &Configs,
        in_effect: &[Described],
    ) -> Result<Configs, ApiError> {
        match self {
            Self::Replace(configs) => Ok(configs.clone()),
            Self::Edit(edits) => apply_edits(current.clone(), edits, in_effect),
        }
    }
}

pub struct ConfigAdmin {
    config: Arc<StaticConfig>,
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    changes: Arc<Changes>,
    policies: Arc<TopicPolicies>,
}

impl ConfigAdmin {
    pub(crate) fn new(
        config: &Arc<StaticConfig>,
        authorizer: &Arc<Authorizer>,
        replicas: &Arc<ReplicaManager>,
        changes: &Arc<Changes>,
        policies: &Arc<TopicPolicies>,
    ) -> Arc<Self> {
        Arc::new(Self {
            config: config.clone(),
            authorizer: authorizer.clone(),
            replicas: replicas.clone(),
            changes: changes.clone(),
            policies: policies.clone(),
        })
    }

    /// Lists the topics and the brokers, which are the resources that have configs.
    pub fn list_resources(
        &self,
        caller: &Caller,
    ) -> Result<(Vec<Arc<str>>, Vec<NodeId>), ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::DescribeConfigs)?;
        let image = self.replicas.image();
        Ok((image.topics.keys().cloned().collect(), image.brokers.keys().copied().collect()))
    }

    /// A view shows the configs of its topic.
    pub fn describe_topic(&self, caller: &Caller, name: &str) -> Result<Vec<Described>, ApiError> {
        self.authorizer.authorize_topic(caller, AclOperation::DescribeConfigs, name)?;
        tidegate_metadata::check_name("Topic", name)?;
        let image = self.replicas.image();
        let topic = image.topic_behind(name).ok_or_else(|| unknown_topic(name))?;
        let mut configs = Layers::new(&image, &self.config)
            .for_replicas(topic.replication_factor())
            .describe_topic(&topic.configs);
        configs.iter_mut().for_each(|config| config.read_only |= *topic.name != *name);
        Ok(configs)
    }

    /// Returns this broker's settings, and their revision. With [`NodeId::NONE`], returns the
    /// defaults that were set for all brokers at run time.
    pub fn describe_broker(
        &self,
        caller: &Caller,
        broker: NodeId,
    ) -> Result<(Vec<Described>, Revision), ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::DescribeConfigs)?;
        let image = self.replicas.image();
        let layers = Layers::new(&image, &self.config);
        let revision = image.revision_of(&RevisionKey::BrokerConfigs(broker));
        match self.replicas.id() {
            me if me == broker => Ok((layers.describe_broker(), revision)),
            me if broker.is_set() => Err(ErrorCode::INVALID_REQUEST
                .because(format!("this is broker {me}; ask broker {broker} for its configs"))),
            _ => Ok((layers.describe_cluster_defaults(), revision)),
        }
    }

    /// The groups that have configs of their own and whose configs the caller may see, by name.
    pub fn list_groups(&self, caller: &Caller) -> Vec<(String, Configs, Revision)> {
        let image = self.replicas.image();
        let visible = image.group_configs.iter().filter(|(name, _)| {
            self.authorizer.allows(caller, AclOperation::DescribeConfigs, ResourceType::Group, name)
        });
        let revision = |name: &String| image.revision_of(&RevisionKey::GroupConfigs(name.clone()));
        visible.map(|(name, configs)| (name.clone(), configs.clone(), revision(name))).collect()
    }

    /// Returns a group's settings, and their revision. The group need not exist.
    pub fn describe_group(
        &self,
        caller: &Caller,
        name: &str,
    ) -> Result<(Vec<Described>, Revision), ApiError> {
        self.authorizer.authorize(
            caller,
            AclOperation::DescribeConfigs,
            ResourceType::Group,
            name,
        )?;
        if name.is_empty() {
            return Err(ErrorCode::INVALID_REQUEST.because("Group name must not be empty"));
        }
        let image = self.replicas.image();
        let own = image.group_configs.get(name).cloned().unwrap_or_default();
        let revision = image.revision_of(&RevisionKey::GroupConfigs(name.into()));
        Ok((Layers::new(&image, &self.config).describe_group(&own), revision))
    }

    /// Changes a group's own configs. The group need not exist.
    pub async fn alter_group(
        &self,
        caller: &Caller,
        name: &str,
        change: ConfigChange,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorizer.authorize(caller, AclOperation::AlterConfigs, ResourceType::Group, name)?;
        retry_conflicts(expected, || async {
            let (image, key) = (self.replicas.image(), RevisionKey::GroupConfigs(name.into()));
            let (layers, revision) = (Layers::new(&image, &self.config), image.revision_of(&key));
            check_revision(&key.to_string(), Some(revision), expected)?;
            let before = image.group_configs.get(name).cloned().unwrap_or_default();
            let configs = change.apply(&before, &layers.describe_group(&before))?;
            check_group_configs(&configs)?;
            let settings = layers.group_settings(&configs);
            settings.check(&self.config.broker)?;
            let earlier = layers.group_settings(&before);
            let (topic, copies) = (&settings.dead_letter_topic, settings.copies_dead_records);
            if *topic != earlier.dead_letter_topic || copies && !earlier.copies_dead_records {
                self.authorize_dead_letters(caller, &image, topic, copies).map_err(|refusal| {
                    refusal.code.because(format!("dead letters cannot go to {topic}: {refusal}"))
                })?;
            }
            let command =
                Command::PutGroupConfigs { group: name.into(), configs, expected: revision };
            self.changes.submit(caller, command, intent).await.map(drop)
        })
        .await
    }

    /// The broker will write to the topic, and create it, on the caller's word.
    fn authorize_dead_letters(
        &self,
        caller: &Caller,
        image: &Image,
        topic: &str,
        copies_records: bool,
    ) -> Result<(), ApiError> {
        if topic.is_empty() {
            return Ok(());
        }
        // The group may come to read any topic, so no right on one topic covers copying from it.
        if copies_records {
            self.authorizer.authorize_cluster(caller, AclOperation::Alter).map_err(|refusal| {
                refusal.code.because(
                    "copying a group's records takes Alter on the cluster; for their headers alone, \
                     set errors.deadletterqueue.copy.record.enable=false",
                )
            })?;
        }
        self.authorizer.authorize_topic(caller, AclOperation::Write, topic)?;
        if image.views.contains_key(topic) || tidegate_metadata::is_internal_topic(topic) {
            return Err(ErrorCode::INVALID_CONFIG
                .because("a dead-letter topic cannot be a view or an internal topic"));
        }
        if image.topics.contains_key(topic)
            || self.authorizer.allows_cluster(caller, AclOperation::Create)
        {
            return Ok(());
        }
        self.authorizer.authorize_topic(caller, AclOperation::Create, topic)
    }

    /// Changes one broker's defaults for topics, or with [`NodeId::NONE`] those of all brokers.
    pub async fn alter_broker(
        &self,
        caller: &Caller,
        broker: NodeId,
        change: ConfigChange,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::AlterConfigs)?;
        retry_conflicts(expected, || async {
            let image = self.replicas.image();
            let before = image.broker_configs.get(&broker).cloned().unwrap_or_default();
            let after =
                change.apply(&before, &Layers::new(&image, &self.config).describe_broker())?;
            self.policies.review_defaults(&image, caller, broker, &after).await?;
            self.changes
                .submit(
                    caller,
                    Command::PutBrokerConfigs { broker, before, after, expected },
                    intent,
                )
                .await
                .map(drop)
        })
        .await
    }
}
