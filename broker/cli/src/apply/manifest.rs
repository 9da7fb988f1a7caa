//! The files that `apply` reads and `export` writes.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_saphyr::Spanned;
use tidegate_proto::{Mode, OnError};

use crate::commands::acl::Rule;
use crate::input;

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
        plugins: Vec<PluginEntry>,
        topics: Vec<TopicEntry>,
        attachments: Vec<AttachmentEntry>,
        views: Vec<ViewEntry>,
        acls: Vec<Rule>,
        quotas: Vec<QuotaEntry>,
    }
    PluginEntry {
        name,;
        file: Option<PathBuf>,
        digest: Option<String>,
    }
    TopicEntry {
        name,;
        partitions: Option<u32>,
        replication_factor: Option<u32>,
        #[serde(deserialize_with = "configs")]
        configs: Pairs,
    }
    AttachmentEntry {
        plugin,;
        name: Option<String>,
        version: Option<u32>,
        topic: Option<String>,
        topic_pattern: Option<String>,
        cluster: bool,
        mode: Option<Mode>,
        on_error: Option<OnError>,
        timeout_ms: Option<u32>,
        memory_mib: Option<u32>,
        #[serde(deserialize_with = "params")]
        params: Pairs,
    }
    ViewEntry {
        name, topic,;
        on_error: Option<OnError>,
        timeout_ms: Option<u32>,
        memory_mib: Option<u32>,
        skip_markers: Option<bool>,
        filters: Vec<FilterEntry>,
    }
    FilterEntry {
        plugin,;
        version: Option<u32>,
        #[serde(deserialize_with = "params")]
        params: Pairs,
    }
    QuotaEntry {
        ;
        user: Option<String>,
        client_id: Option<String>,
        producer_byte_rate: Option<f64>,
        consumer_byte_rate: Option<f64>,
    }
}

fn is_empty<T: Default + Serialize>(field: &T) -> bool {
    serde_json::to_value(field).ok() == serde_json::to_value(T::default()).ok()
}

fn text(value: Value) -> String {
    if let Value::String(text) = value { text } else { value.to_string() }
}

/// A value need not be quoted, and a structure, such as a schema, becomes JSON.
fn params<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Pairs, D::Error> {
    let params = BTreeMap::<String, Value>::deserialize(deserializer)?;
    Ok(params.into_iter().map(|(key, value)| (key, text(value))).collect())
}

/// A YAML document or entry, for where its parameters stand in the text.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outline {
    attachments: Vec<Self>,
    views: Vec<Self>,
    filters: Vec<Self>,
    params: BTreeMap<String, Spanned<Value>>,
}

impl Outline {
    /// The line and name of a parameter that YAML reads as other than it is typed, such as `1.10`.
    fn altered_param(&self, source: &str) -> Option<(usize, &str)> {
        let own = self.params.iter().find_map(|(name, Spanned { value, defined, .. })| {
            let (start, length) = (defined.span().byte_offset(), defined.span().byte_len());
            let typed =
                start.zip(length).and_then(|(at, n)| source.get(at as usize..(at + n) as usize));
            let is_read = matches!(value, Value::Null | Value::Bool(_) | Value::Number(_));
            (is_read && typed != Some(&value.to_string()))
                .then_some((defined.line() as usize, &**name))
        });
        let mut entries = self.attachments.iter().chain(&self.views).chain(&self.filters);
        own.or_else(|| entries.find_map(|entry| entry.altered_param(source)))
    }
}

/// Only `true` and `false` are booleans, so `NO` and `on` stay text.
fn yaml<T: DeserializeOwned>(source: &str) -> Result<Vec<T>, serde_saphyr::Error> {
    serde_saphyr::from_multiple_with_options(
        source,
        serde_saphyr::options! { strict_booleans: true },
    )
}

/// TOML reads an unquoted `retention.ms` as a table within a table, so those are joined again.
fn configs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Pairs, D::Error> {
    let mut pending = Vec::from_iter(BTreeMap::<String, Value>::deserialize(deserializer)?);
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

/// The files at a path: itself, or the YAML and TOML files in and below a folder, by name.
pub fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let (mut folders, mut files) = (vec![path.to_owned()], Vec::new());
    // Links are followed, and may lead to a folder twice or in a circle.
    let mut visited = HashSet::new();
    let cannot_read = |path: &Path| format!("cannot read {}", path.display());
    while let Some(folder) = folders.pop() {
        if !visited.insert(folder.canonicalize().with_context(|| cannot_read(&folder))?) {
            continue;
        }
        for entry in folder.read_dir().with_context(|| cannot_read(&folder))? {
            let entry = entry?;
            let path = entry.path();
            // A mounted ConfigMap has each file again in hidden folders. A plugin's project may
            // lie beside the files that deploy it.
            if entry.file_name().to_string_lossy().starts_with('.')
                || path.join("Cargo.toml").exists()
            {
                continue;
            } else if path.metadata().with_context(|| cannot_read(&path))?.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|it| it == "yaml" || it == "yml" || it == "toml")
            {
                files.push(path);
            }
        }
    }
    ensure!(!files.is_empty(), "{} holds no .yaml, .yml or .toml file", path.display());
    files.sort();
    Ok(files)
}

impl Manifest {
    /// One for each YAML document, or one for a TOML file. Mere blanks and comments give none.
    pub fn read(path: &Path) -> Result<Vec<Self>> {
        let text = input::read_text(path)?;
        let mistake = |number: usize, reason: &str| {
            let line = text.lines().nth(number.saturating_sub(1)).unwrap_or_default().trim();
            let reason = reason.replace("invalid u32", "expected u32").replace('\n', "; ");
            let reason = reason.replace("expected u32", "expected a whole number from 0");
            anyhow!("{} line {number} (`{line}`): {reason}", path.display())
        };
        if path.extension().is_some_and(|extension| extension == "toml") {
            if text.parse::<toml::Table>().is_ok_and(|table| table.is_empty()) {
                return Ok(Vec::new());
            }
            return toml::from_str(&text).map(|manifest| vec![manifest]).map_err(|error| {
                let start = error.span().map_or(0, |span| span.start);
                mistake(text[..start].matches('\n').count() + 1, error.message())
            });
        }
        let yaml_mistake = |error: serde_saphyr::Error| {
            let reason = error.without_snippet().to_string();
            let reason = reason.rsplit_once(" at line ").map_or(&*reason, |(reason, _)| reason);
            mistake(error.location().map_or(1, |place| place.line() as usize), reason)
        };
        let manifests = yaml(&text).map_err(yaml_mistake)?;
        let outlines = yaml::<Outline>(&text).map_err(yaml_mistake)?;
        match outlines.iter().find_map(|outline| outline.altered_param(&text)) {
            Some((line, name)) => {
                Err(mistake(line, &format!("put the value of {name} in quotes, or YAML alters it")))
            }
            None => Ok(manifests),
        }
    }
}
