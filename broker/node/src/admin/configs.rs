//! Describes and changes the settings of topics and brokers.

use tidegate_metadata::config::{ConfigEdit, Described, Layers, apply_edits};
use tidegate_metadata::{AclOperation, Command, Configs, Intent, Revision};
use tidegate_protocol::{ApiError, ErrorCode, NodeId};

use super::{despite_conflicts, unknown_topic};
use crate::{Caller, Node};

#[derive(Clone, Debug)]
pub enum ConfigChange {
    /// What is not named goes back to its default.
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

impl Node {
    /// A view shows the configs of its topic.
    pub fn describe_topic_configs(
        &self,
        caller: &Caller,
        name: &str,
    ) -> Result<Vec<Described>, ApiError> {
        self.authorize_topic(caller, AclOperation::DescribeConfigs, name)?;
        tidegate_metadata::check_name("Topic", name)?;
        let image = self.cluster.replicas.image();
        let topic = image.topic_behind(name).ok_or_else(|| unknown_topic(name))?;
        let mut configs = Layers::new(&image, &self.cluster.config)
            .for_replicas(topic.replication_factor())
            .describe_topic(&topic.configs);
        configs.iter_mut().for_each(|config| config.read_only |= *topic.name != *name);
        Ok(configs)
    }

    /// This broker's settings, or with [`NodeId::NONE`] the defaults set for all at run time.
    pub fn describe_broker_configs(
        &self,
        caller: &Caller,
        broker: NodeId,
    ) -> Result<Vec<Described>, ApiError> {
        self.authorize_cluster(caller, AclOperation::DescribeConfigs)?;
        let image = self.cluster.replicas.image();
        let layers = Layers::new(&image, &self.cluster.config);
        match self.cluster.replicas.id() {
            me if me == broker => Ok(layers.describe_broker()),
            me if broker.is_set() => Err(ErrorCode::INVALID_REQUEST
                .because(format!("this is broker {me}; ask broker {broker} for its configs"))),
            _ => Ok(layers.describe_cluster_defaults()),
        }
    }

    /// Changes one broker's defaults for topics, or with [`NodeId::NONE`] those of all.
    pub async fn alter_broker_configs(
        &self,
        caller: &Caller,
        broker: NodeId,
        change: ConfigChange,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorize_cluster(caller, AclOperation::AlterConfigs)?;
        despite_conflicts(expected, || async {
            let image = self.cluster.replicas.image();
            let before = image.broker_configs.get(&broker).cloned().unwrap_or_default();
            let after = change
                .apply(&before, &Layers::new(&image, &self.cluster.config).describe_broker())?;
            self.review_defaults(&image, caller, broker, &after).await?;
            self.change(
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
