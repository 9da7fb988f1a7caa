//! Resolves a setting through its layers: the topic, the broker's dynamic configs, the cluster's
//! dynamic configs, the broker's static configs, and the built-in default.

use tidegate_protocol::NodeId;

use super::broker::DYNAMIC_SETTINGS;
use super::broker::{BROKER_SETTINGS, BrokerConfig};
use super::connections::ConnectionLimits;
use super::setting::{Setting, ValueType};
use super::topic::RETIRED;
use super::{Durability, GROUP_SETTINGS, GroupSettings, StaticConfig, TOPIC_SETTINGS, TopicConfig};
use crate::{Configs, Image, Topic};

/// The defaults that elections depend on. Every broker uses the controller's values, because
/// brokers that disagreed on them could lose records.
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
    Group = 8,
}

#[derive(Clone, Debug)]
pub struct Described {
    pub name: &'static str,
    pub setting: &'static Setting,
    /// `None` for a secret, and for a synonym that is not set.
    pub value: Option<String>,
    pub source: Source,
    pub read_only: bool,
    /// Every layer that has a value, in order of precedence.
    pub layers: Vec<(&'static str, String, Source)>,
}

/// The layers of settings, as one broker sees them at one revision.
#[derive(Clone, Copy)]
pub struct Layers<'a> {
    image: &'a Image,
    local: Option<&'a StaticConfig>,
    /// The topic's replication factor.
    replicas: usize,
}

impl<'a> Layers<'a> {
    pub fn new(image: &'a Image, local: &'a StaticConfig) -> Self {
        Self { image, local: Some(local), replicas: 1 }
    }

    /// The defaults of a topic with this replication factor.
    pub fn for_replicas(self, replicas: usize) -> Self {
        Self { replicas, ..self }
    }

    /// A setting's built-in default. `min.insync.replicas` is 2 for three or more replicas, so that
    /// each acknowledged record is on two disks and one broker can still be down.
    fn default_of(self, setting: &'static Setting) -> &'static str {
        if setting.name == "min.insync.replicas" && self.replicas >= 3 {
            "2"
        } else {
            setting.default
        }
    }

    /// The values that are set for a broker setting, in order of precedence.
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

    /// The values that are set for a topic setting, in order of precedence. They are in the units
    /// in which they were given. The built-in default is not included.
    fn topic_values(
        self,
        setting: &'static Setting,
        own: &'a Configs,
    ) -> impl Iterator<Item = (&'static str, String, Source)> {
        let inherited = setting.synonyms.iter().flat_map(move |&(key, _)| {
            self.broker_values(key).map(move |(value, source)| (key, value.clone(), source))
        });
        own.get(setting.name)
            .map(|value| (setting.name, setting.normalize(value), Source::Topic))
            .into_iter()
            .chain(inherited)
    }

    /// The value with the highest precedence, converted to the topic setting's unit.
    fn topic_value(self, setting: &'static Setting, own: &'a Configs) -> Option<String> {
        let (key, value, _) = self.topic_values(setting, own).next()?;
        let unit = setting.synonyms.iter().find(|(name, _)| *name == key).map_or(1, |it| it.1);
        Some(match value.trim().parse::<i64>() {
            Ok(number) if number > 0 => number.saturating_mul(unit).to_string(),
            _ => value,
        })
    }

    pub fn topic_config(self, own: &Configs) -> TopicConfig {
        TopicConfig::build(|setting| {
            self.topic_value(setting, own).or_else(|| Some(self.default_of(setting).into()))
        })
    }

    /// The broker's settings, with those that were changed at run time.
    fn broker_config(self) -> BrokerConfig {
        BrokerConfig::build(|setting| {
            self.broker_values(setting.name).next().map(|(value, _)| value.clone())
        })
    }

    pub fn balances_by_itself(self) -> bool {
        self.broker_config().auto_balance
    }

    pub fn replication_rates(self) -> ReplicationRates {
        let config = self.broker_config();
        let [leader, follower] = [config.leader_throttled_rate, config.follower_throttled_rate]
            .map(|rate| (rate < i64::MAX).then_some(rate as f64));
        ReplicationRates { moves: config.move_rate as f64, leader, follower }
    }

    pub fn connection_limits(self) -> ConnectionLimits {
        let config = self.broker_config();
        ConnectionLimits {
            total: config.max_connections as usize,
            per_address: config.max_connections_per_ip as usize,
            overrides: config.max_connections_overrides,
            per_second: config.max_connection_rate as u32,
        }
    }

    pub fn describe_topic(self, own: &Configs) -> Vec<Described> {
        let shown = TOPIC_SETTINGS
            .iter()
            .filter(|s| !RETIRED.contains(&s.name) || own.contains_key(s.name));
        let mut all: Vec<_> = shown
            .map(|setting| {
                let mut layers: Vec<_> = self.topic_values(setting, own).collect();
                // As in Kafka, a setting with synonyms in several units lists its default only if a
                // broker setting overrides it.
                let is_inherited = layers.iter().any(|(_, _, source)| *source != Source::Topic);
                if setting.synonyms.len() <= 1 || is_inherited {
                    let (name, unit) =
                        setting.synonyms.last().copied().unwrap_or((setting.name, 1));
                    layers.push((name, in_unit(self.default_of(setting), unit), Source::Default));
                }
                let value = self.topic_value(setting, own);
                let value =
                    Some(setting.normalize(value.as_deref().unwrap_or(self.default_of(setting))));
                Described { value, ..described(setting.name, setting, layers, false) }
            })
            .collect();
        all.sort_by_key(|config| config.name);
        all
    }

    /// `own` must have passed [`check_group_configs`](super::check_group_configs).
    pub fn group_settings(self, own: &Configs) -> GroupSettings {
        GroupSettings::build(|setting| self.topic_value(setting, own))
    }

    pub fn describe_group(self, own: &Configs) -> Vec<Described> {
        let describe = |setting: &'static Setting| {
            let set = self.topic_values(setting, own).map(|(name, value, source)| {
                (name, value, if source == Source::Topic { Source::Group } else { source })
            });
            let name = setting.synonyms.last().map_or(setting.name, |synonym| synonym.0);
            let layers = set.chain([(name, setting.default.into(), Source::Default)]).collect();
            described(setting.name, setting, layers, false)
        };
        GROUP_SETTINGS.iter().map(describe).collect()
    }

    pub fn describe_broker(self) -> Vec<Described> {
        let own = BROKER_SETTINGS
            .iter()
            .map(|setting| (setting.name, setting, Some(setting.default.to_owned())));
        let topic_defaults = TOPIC_SETTINGS.iter().flat_map(|setting| {
            setting.synonyms.iter().enumerate().map(move |(index, &(name, unit))| {
                // As in Kafka, only the synonym with the largest unit has a default.
                let is_coarsest = index + 1 == setting.synonyms.len();
                (name, setting, is_coarsest.then(|| in_unit(setting.default, unit)))
            })
        });
        let mut all: Vec<_> = (own.chain(topic_defaults))
            .map(|(name, setting, default)| {
                let set =
                    self.broker_values(name).map(|(value, source)| (name, value.clone(), source));
                let layers =
                    set.chain(default.map(|value| (name, value, Source::Default))).collect();
                let is_dynamic = !setting.synonyms.is_empty() || DYNAMIC_SETTINGS.contains(&name);
                described(name, setting, layers, !is_dynamic)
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

/// A topic setting's default, in the unit of one of its synonyms.
fn in_unit(default: &str, unit: i64) -> String {
    let scaled = default.parse::<i64>().map(|number| (number / unit).to_string());
    scaled.unwrap_or_else(|_| default.into())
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
    let value = layers.first().map(|(_, value, _)| setting.normalize(value));
    Described { name, setting, value, source, read_only, layers }
}

impl StaticConfig {
    pub fn agreed_defaults(&self) -> Configs {
        let mut agreed = self.given.0.clone();
        agreed.retain(|key, _| AGREED_SETTINGS.contains(&key.as_str()));
        agreed
    }
}

/// The part of a topic's config that every broker derives identically from the image.
#[derive(Clone, Copy, Debug)]
pub struct ReplicationConfig {
    pub durability: Durability,
    pub is_compacted: bool,
    pub min_insync_replicas: i32,
    pub unclean_leader_election: bool,
}

impl ReplicationConfig {
    pub fn of(image: &Image, topic: &Topic) -> Self {
        let config = Layers { image, local: None, replicas: topic.replication_factor() }
            .topic_config(&topic.configs);
        Self {
            durability: config.durability,
            is_compacted: config.cleanup_policy.compact,
            min_insync_replicas: config.min_insync_replicas,
            unclean_leader_election: config.unclean_leader_election,
        }
    }
}

/// The limits on replicas that are out of sync, in bytes a second.
#[derive(Clone, Copy, Debug)]
pub struct ReplicationRates {
    pub moves: f64,
    pub leader: Option<f64>,
    pub follower: Option<f64>,
}
