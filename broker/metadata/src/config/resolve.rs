//! Finds a setting's value through its layers.

use tidegate_protocol::NodeId;

use super::broker::BROKER_SETTINGS;
use super::setting::{Setting, ValueType};
use super::topic::RETIRED;
use super::{Durability, StaticConfig, TOPIC_SETTINGS, TopicConfig};
use crate::{Configs, Image, Topic};

/// Defaults on which the controller's elections depend. Brokers that disagreed on them could lose
/// records, so all use the controller's.
pub const AGREED_SETTINGS: [&str; 4] = [
    "log.cleanup.policy",
    "log.durability",
    "min.insync.replicas",
    "unclean.leader.election.enable",
];

/// Where a value comes from, with Kafka's codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    DynamicBroker = 2,
    DynamicDefault = 3,
    Static = 4,
    Default = 5,
}

#[derive(Clone, Debug)]
pub struct Described {
    pub name: &'static str,
    pub setting: &'static Setting,
    /// `None` for a secret, and for a synonym that is not set.
    pub value: Option<String>,
    pub source: Source,
    pub read_only: bool,
    /// Every layer that has a value, the winner first.
    pub layers: Vec<(&'static str, String, Source)>,
}

/// One broker's defaults at one revision.
#[derive(Clone, Copy)]
pub struct Layers<'a> {
    image: &'a Image,
    local: Option<&'a StaticConfig>,
}

impl<'a> Layers<'a> {
    pub fn new(image: &'a Image, local: &'a StaticConfig) -> Self {
        Self { image, local: Some(local) }
    }

    /// The values of a broker setting, the winner first.
    fn broker_values(self, key: &'static str) -> impl Iterator<Item = (&'a String, Source)> {
        let dynamic = |id: NodeId| self.image.broker_configs.get(&id)?.get(key);
        let own = self.local.and_then(|local| dynamic(NodeId(local.broker.node_id)));
        let given = match self.local {
            Some(local) if !AGREED_SETTINGS.contains(&key) => local.given.0.get(key),
            _ => self.image.agreed_defaults.get(key),
        };
        [
            (own, Source::DynamicBroker),
            (dynamic(NodeId::NONE), Source::DynamicDefault),
            (given, Source::Static),
        ]
        .into_iter()
        .filter_map(|(value, source)| Some((value?, source)))
    }

    /// The values of a topic setting in its own unit, the winner first, without the built-in one.
    fn topic_values(
        self,
        setting: &'static Setting,
        own: &'a Configs,
    ) -> impl Iterator<Item = (&'static str, String, Source)> {
        let inherited = setting.synonyms.iter().flat_map(move |&(key, unit)| {
            self.broker_values(key).map(move |(value, source)| match value.trim().parse::<i64>() {
                Ok(number) if number > 0 => (key, number.saturating_mul(unit).to_string(), source),
                _ => (key, value.clone(), source),
            })
        });
        own.get(setting.name)
            .map(|value| (setting.name, value.clone(), Source::Topic))
            .into_iter()
            .chain(inherited)
    }

    pub fn topic_config(self, own: &Configs) -> TopicConfig {
        TopicConfig::build(|setting| {
            self.topic_values(setting, own).next().map(|(_, value, _)| value)
        })
    }

    pub fn describe_topic(self, own: &Configs) -> Vec<Described> {
        let shown = TOPIC_SETTINGS
            .iter()
            .filter(|s| !RETIRED.contains(&s.name) || own.contains_key(s.name));
        let mut all: Vec<_> = shown
            .map(|setting| {
                let mut layers: Vec<_> = self.topic_values(setting, own).collect();
                let name = setting.synonyms.first().map_or(setting.name, |(name, _)| name);
                layers.push((name, setting.default.into(), Source::Default));
                described(setting.name, setting, layers, false)
            })
            .collect();
        all.sort_by_key(|config| config.name);
        all
    }

    pub fn describe_broker(self) -> Vec<Described> {
        let own = BROKER_SETTINGS
            .iter()
            .map(|setting| (setting.name, setting, Some(setting.default.to_owned())));
        let topic_defaults = TOPIC_SETTINGS.iter().flat_map(|setting| {
            setting.synonyms.iter().enumerate().map(move |(place, &(name, unit))| {
                // As in Kafka, of several synonyms only the coarsest has a default.
                let scaled =
                    setting.default.parse::<i64>().map(|number| (number / unit).to_string());
                let default = scaled.unwrap_or_else(|_| setting.default.into());
                (name, setting, (place + 1 == setting.synonyms.len()).then_some(default))
            })
        });
        let mut all: Vec<_> = (own.chain(topic_defaults))
            .map(|(name, setting, default)| {
                let set =
                    self.broker_values(name).map(|(value, source)| (name, value.clone(), source));
                let layers =
                    set.chain(default.map(|value| (name, value, Source::Default))).collect();
                described(name, setting, layers, setting.synonyms.is_empty())
            })
            .collect();
        all.sort_by_key(|config| config.name);
        all
    }

    /// The cluster-wide defaults that were set at run time.
    pub fn describe_cluster_defaults(self) -> Vec<Described> {
        let mut all = Self { local: None, ..self }.describe_broker();
        all.retain(|config| config.source == Source::DynamicDefault);
        all
    }
}

fn described(
    name: &'static str,
    setting: &'static Setting,
    mut layers: Vec<(&'static str, String, Source)>,
    read_only: bool,
) -> Described {
    let source = layers.first().map_or(Source::Default, |(_, _, source)| *source);
    if setting.value_type == ValueType::Password {
        layers.clear();
    }
    let value = layers.first().map(|(_, value, _)| value.clone());
    Described { name, setting, value, source, read_only, layers }
}

impl StaticConfig {
    pub fn agreed_defaults(&self) -> Configs {
        let mut agreed = self.given.0.clone();
        agreed.retain(|key, _| AGREED_SETTINGS.contains(&key.as_str()));
        agreed
    }
}

/// The part of a topic's config that every broker derives alike from the image.
#[derive(Clone, Copy, Debug)]
pub struct ReplicationConfig {
    pub durability: Durability,
    pub is_compacted: bool,
    pub min_insync_replicas: i32,
    pub unclean_leader_election: bool,
}

impl ReplicationConfig {
    pub fn of(image: &Image, topic: &Topic) -> Self {
        let config = Layers { image, local: None }.topic_config(&topic.configs);
        Self {
            durability: config.durability,
            is_compacted: config.cleanup_policy.compact,
            min_insync_replicas: config.min_insync_replicas,
            unclean_leader_election: config.unclean_leader_election,
        }
    }
}
