//! The format of the files that `apply` reads and `export` writes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use tidegate_proto::{Compatibility, Mode, OnError, SchemaFormat};

use crate::commands::acl::Rule;
use crate::input::Named;

pub type Pairs = BTreeMap<String, String>;

/// Declares the entries of a file, whose keys are in kebab case and left out when empty.
macro_rules! entries {
    ($($name:ident { $($required:ident,)* ; $($(#[$extra:meta])* $field:ident: $type:ty,)* })*) => {$(
        #[derive(Default, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case", deny_unknown_fields)]
        pub struct $name {
            $(pub $required: String,)*
            $(
                $(#[$extra])*
                #[serde(default, skip_serializing_if = "is_empty")]
                pub $field: $type,
            )*
        }
    )*};
}

entries! {
    Manifest {
        ;
        #[serde(deserialize_with = "named")]
        schema_compatibility: Option<Compatibility>,
        #[serde(deserialize_with = "or_empty")]
        schemas: Vec<SubjectEntry>,
        #[serde(deserialize_with = "or_empty")]
        plugins: Vec<PluginEntry>,
        #[serde(deserialize_with = "or_empty")]
        topics: Vec<TopicEntry>,
        #[serde(deserialize_with = "or_empty")]
        mirrors: Vec<MirrorEntry>,
        #[serde(deserialize_with = "or_empty")]
        attachments: Vec<AttachmentEntry>,
        #[serde(deserialize_with = "or_empty")]
        views: Vec<ViewEntry>,
        #[serde(deserialize_with = "or_empty")]
        acls: Vec<Rule>,
        #[serde(deserialize_with = "or_empty")]
        quotas: Vec<QuotaEntry>,
        #[serde(deserialize_with = "or_empty")]
        groups: Vec<GroupEntry>,
    }
    SubjectEntry {
        subject,;
        #[serde(deserialize_with = "named")]
        compatibility: Option<Compatibility>,
        #[serde(deserialize_with = "or_empty")]
        versions: Vec<VersionEntry>,
    }
    VersionEntry {
        ;
        #[serde(deserialize_with = "named")]
        format: Option<SchemaFormat>,
        file: Option<String>,
        text: Option<String>,
        #[serde(deserialize_with = "or_empty")]
        references: Vec<ReferenceEntry>,
        metadata: Option<String>,
        rule_set: Option<String>,
    }
    ReferenceEntry {
        name, subject,;
        version: Option<u32>,
        entry: Option<u32>,
    }
    PluginEntry {
        name,;
        file: Option<PathBuf>,
        digest: Option<String>,
        disabled: Option<bool>,
    }
    TopicEntry {
        name,;
        partitions: Option<u32>,
        replication_factor: Option<u32>,
        #[serde(deserialize_with = "configs")]
        configs: Pairs,
    }
    MirrorEntry {
        name, from,;
        #[serde(deserialize_with = "or_empty")]
        topic_patterns: Vec<String>,
        #[serde(deserialize_with = "or_empty")]
        exclude: Vec<String>,
        source_config: Option<String>,
        acls: bool,
        schema_registry: Option<String>,
        rate_limit: Option<u64>,
        replication_factor: Option<u32>,
        paused: Option<bool>,
    }
    GroupEntry {
        name,;
        #[serde(deserialize_with = "configs")]
        configs: Pairs,
    }
    AttachmentEntry {
        plugin,;
        name: Option<String>,
        version: Option<u32>,
        digest: Option<String>,
        topic: Option<String>,
        allow_missing_topic: bool,
        topic_pattern: Option<String>,
        cluster: bool,
        #[serde(deserialize_with = "named")]
        mode: Option<Mode>,
        dead_letter_topic: Option<String>,
        #[serde(deserialize_with = "named")]
        on_error: Option<OnError>,
        timeout_ms: Option<u32>,
        memory_mib: Option<u32>,
        #[serde(deserialize_with = "params")]
        params: Pairs,
    }
    ViewEntry {
        name, topic,;
        #[serde(deserialize_with = "named")]
        on_error: Option<OnError>,
        timeout_ms: Option<u32>,
        memory_mib: Option<u32>,
        skip_markers: Option<bool>,
        #[serde(deserialize_with = "or_empty")]
        filters: Vec<FilterEntry>,
    }
    FilterEntry {
        plugin,;
        version: Option<u32>,
        digest: Option<String>,
        #[serde(deserialize_with = "params")]
        params: Pairs,
    }
    QuotaEntry {
        ;
        user: Option<String>,
        client_id: Option<String>,
        producer_byte_rate: Option<f64>,
        consumer_byte_rate: Option<f64>,
        request_percentage: Option<f64>,
        controller_mutation_rate: Option<f64>,
    }
}

fn is_empty<T: Default + Serialize>(field: &T) -> bool {
    serde_json::to_value(field).ok() == serde_json::to_value(T::default()).ok()
}

/// A key with nothing under it is an empty list or map.
pub fn or_empty<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

fn named<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    Ok(Option::deserialize(deserializer)?.map(|Named(value)| value))
}

fn text(value: Value) -> String {
    if let Value::String(text) = value { text } else { value.to_string() }
}

/// Reads parameters as text. A scalar need not be quoted, and a structure such as a schema becomes
/// JSON.
fn params<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Pairs, D::Error> {
    let params: BTreeMap<String, Value> = or_empty(deserializer)?;
    Ok(params.into_iter().map(|(key, value)| (key, text(value))).collect())
}

/// Reads topic configs. TOML parses an unquoted `retention.ms` as nested tables, so nested keys are
/// joined with dots again.
fn configs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Pairs, D::Error> {
    let mut pending = Vec::from_iter(or_empty::<_, BTreeMap<String, Value>>(deserializer)?);
    let mut configs = Pairs::new();
    while let Some((key, value)) = pending.pop() {
        match value {
            Value::Object(inner) => {
                pending.extend(inner.into_iter().map(|(rest, it)| (format!("{key}.{rest}"), it)));
            }
            Value::Array(items) => {
                configs.insert(key, items.into_iter().map(text).collect::<Vec<_>>().join(","));
            }
            Value::Null => {
                return Err(D::Error::custom(format!(
                    "{key} has no value; give one, or empty quotes"
                )));
            }
            scalar => drop(configs.insert(key, text(scalar))),
        }
    }
    Ok(configs)
}

impl Manifest {
    /// The keys at the top of a file.
    pub const KEYS: [&str; 10] = [
        "schema-compatibility",
        "schemas",
        "plugins",
        "topics",
        "mirrors",
        "attachments",
        "views",
        "acls",
        "quotas",
        "groups",
    ];

    /// The files that parameters, schemas and credentials are read from, relative to the manifest.
    pub fn param_files(&self) -> impl Iterator<Item = &str> {
        let filters = self.views.iter().flat_map(|view| &view.filters).map(|filter| &filter.params);
        let all = self.attachments.iter().map(|attachment| &attachment.params).chain(filters);
        let versions = self.schemas.iter().flat_map(|subject| &subject.versions);
        let params = all.flat_map(Pairs::values).filter_map(|value| value.strip_prefix('@'));
        let credentials = self.mirrors.iter().filter_map(|mirror| mirror.source_config.as_deref());
        params.chain(versions.filter_map(|version| version.file.as_deref())).chain(credentials)
    }
}
