//! Finds a setting's value through its layers, and checks changes to them.

use serde::{Deserialize, Serialize};
use tidegate_protocol::{ApiError, ErrorCode, NodeId};

use super::broker::{BROKER_SETTINGS, is_broker_key, topic_setting_behind};
use super::setting::{Setting, ValueType, list_items, suggestion};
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

pub fn check_topic_configs(configs: &Configs) -> Result<(), ApiError> {
    for (key, value) in configs {
        let setting =
            TOPIC_SETTINGS.iter().find(|setting| setting.name == key).ok_or_else(|| {
                let hint = suggestion(key, TOPIC_SETTINGS.iter().map(|setting| setting.name));
                invalid(format!("Unknown topic config name: {}{hint}", key.escape_debug()))
            })?;
        check_value(setting, key, value)?;
    }
    let config = TopicConfig::build(|setting| configs.get(setting.name).cloned());
    if config.min_compaction_lag_ms > config.max_compaction_lag_ms {
        return Err(invalid(
            "min.compaction.lag.ms cannot be more than max.compaction.lag.ms".into(),
        ));
    }
    Ok(())
}

/// Only the defaults for topics can change while a broker runs.
pub fn check_dynamic_broker_configs(broker: NodeId, configs: &Configs) -> Result<(), ApiError> {
    configs.iter().try_for_each(|(key, value)| match topic_setting_behind(key) {
        Some(_) if broker.is_set() && AGREED_SETTINGS.contains(&key.as_str()) => {
            Err(invalid(format!("{key} is the same on every broker; set it with --entity-default")))
        }
        Some(setting) => check_value(setting, key, value),
        None if is_broker_key(key) => Err(ErrorCode::INVALID_REQUEST
            .because(format!("Cannot update these configs dynamically: [{key}]"))),
        None => Err(invalid(format!("Tidegate has no broker config {key:?}"))),
    })
}

fn check_value(setting: &Setting, key: &str, value: &str) -> Result<(), ApiError> {
    (setting.check(value)).map_err(|fault| {
        invalid(format!("Invalid value {value:?} for configuration {key}: {fault}"))
    })
}

/// One step of IncrementalAlterConfigs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConfigEdit {
    Set(String),
    Delete,
    Append(String),
    Subtract(String),
}

/// `in_effect` holds the described values, from which an edit of an unset list starts.
pub fn apply_edits(
    mut configs: Configs,
    edits: &[(String, ConfigEdit)],
    in_effect: &[Described],
) -> Result<Configs, ApiError> {
    let mut edited = std::collections::BTreeSet::new();
    for (key, edit) in edits {
        if !edited.insert(key) {
            return Err(
                ErrorCode::INVALID_REQUEST.because(format!("config {key:?} is changed twice"))
            );
        }
        match edit {
            ConfigEdit::Set(value) => drop(configs.insert(key.clone(), value.clone())),
            ConfigEdit::Delete => drop(configs.remove(key)),
            ConfigEdit::Append(items) | ConfigEdit::Subtract(items) => {
                let list = (in_effect.iter())
                    .find(|config| {
                        config.name == key && config.setting.value_type == ValueType::List
                    })
                    .ok_or_else(|| invalid(format!("config {key:?} is not a list")))?;
                let mut list: Vec<_> =
                    list_items(list.value.as_deref().unwrap_or_default()).collect();
                for item in list_items(items) {
                    match edit {
                        ConfigEdit::Append(_) if !list.contains(&item) => list.push(item),
                        ConfigEdit::Subtract(_) => list.retain(|kept| *kept != item),
                        _ => {}
                    }
                }
                configs.insert(key.clone(), list.join(","));
            }
        }
    }
    Ok(configs)
}

/// For the audit log: `key=value` for what is set, and `-key` for what is removed.
pub fn describe_difference(before: &Configs, after: &Configs) -> String {
    let set = after.iter().filter(|(key, value)| before.get(*key) != Some(value));
    let removed = before.keys().filter(|key| !after.contains_key(*key));
    let parts = set
        .map(|(key, value)| format!("{key}={value}"))
        .chain(removed.map(|key| format!("-{key}")));
    parts.collect::<Vec<_>>().join(" ")
}

fn invalid(fault: String) -> ApiError {
    ErrorCode::INVALID_CONFIG.because(fault)
}
