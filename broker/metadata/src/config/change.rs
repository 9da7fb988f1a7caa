//! Edits configs, checks the result, and describes the difference.

use serde::{Deserialize, Serialize};
use tidegate_protocol::{ApiError, ErrorCode, NodeId};

use super::broker::DYNAMIC_SETTINGS;
use super::broker::{find, is_broker_key, topic_setting_behind};
use super::setting::{Setting, ValueType, list_items, suggestion};
use super::{AGREED_SETTINGS, Described, GROUP_SETTINGS, TOPIC_SETTINGS, TopicConfig};
use crate::Configs;

fn check_each(kind: &str, table: &[Setting], configs: &Configs) -> Result<(), ApiError> {
    configs.iter().try_for_each(|(key, value)| {
        let setting = table.iter().find(|setting| setting.name == key).ok_or_else(|| {
            let hint = suggestion(key, table.iter().map(|setting| setting.name));
            invalid(format!("Unknown {kind} config name: {}{hint}", key.escape_debug()))
        })?;
        check_value(setting, key, value)
    })
}

pub fn check_group_configs(configs: &Configs) -> Result<(), ApiError> {
    check_each("group", GROUP_SETTINGS, configs)
}

pub fn check_topic_configs(configs: &Configs) -> Result<(), ApiError> {
    check_each("topic", TOPIC_SETTINGS, configs)?;
    let config = TopicConfig::build(|setting| configs.get(setting.name).cloned());
    if config.min_compaction_lag_ms > config.max_compaction_lag_ms {
        return Err(invalid(
            "min.compaction.lag.ms cannot be more than max.compaction.lag.ms".into(),
        ));
    }
    Ok(())
}

/// Checks configs that are set while brokers run.
pub fn check_dynamic_broker_configs(broker: NodeId, configs: &Configs) -> Result<(), ApiError> {
    let is_set = |key| configs.get(key).map(|value: &String| value.trim());
    if is_set("max.connections.per.ip") == Some("0")
        && is_set("max.connections.per.ip.overrides").is_none_or(str::is_empty)
    {
        return Err(invalid("max.connections.per.ip can be 0 only if there are overrides".into()));
    }
    let dynamic = |key: &str| {
        topic_setting_behind(key).or_else(|| find(key).filter(|_| DYNAMIC_SETTINGS.contains(&key)))
    };
    configs.iter().try_for_each(|(key, value)| match dynamic(key) {
        Some(_) if broker.is_set() && AGREED_SETTINGS.contains(&key.as_str()) => {
            Err(invalid(format!("{key} is the same on every broker; set it for the whole cluster (--entity-default in kafka-configs)")))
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

/// Applies the edits to `configs`. An edit of a list starts from the list's value in `in_effect`,
/// which includes defaults.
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
pub(crate) fn describe_difference(before: &Configs, after: &Configs) -> String {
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
