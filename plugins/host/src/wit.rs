//! The WIT's types, in the form that wasmtime passes. Wasmtime checks them against each component
//! that it links.
//!
//! They are written by hand because `bindgen!` reads the WIT from a path, and a packaged crate
//! cannot name a path in another crate.

use std::collections::BTreeMap;

use tidegate_plugin_api::{self as api, LogLevel, Operation as ApiOperation};
use wasmtime::component::{ComponentType, Lift, Lower};

pub(crate) type Pairs<'a> = Vec<(&'a str, &'a str)>;

pub(crate) fn pairs(map: &BTreeMap<String, String>) -> Pairs<'_> {
    map.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect()
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct Context<'a> {
    topic: &'a str,
    partition: u32,
    principal: &'a str,
    #[component(name = "client-id")]
    client_id: &'a str,
}

impl<'a> From<api::Context<'a>> for Context<'a> {
    fn from(api::Context { topic, partition, principal, client_id, .. }: api::Context<'a>) -> Self {
        Self { topic, partition: partition.cast_unsigned(), principal, client_id }
    }
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct Batch<'a> {
    records: &'a [u8],
    count: u32,
    #[component(name = "base-offset")]
    base_offset: i64,
    #[component(name = "base-timestamp")]
    base_timestamp: i64,
    #[component(name = "append-time")]
    append_time: i64,
}

impl<'a> From<api::Batch<'a>> for Batch<'a> {
    fn from(batch: api::Batch<'a>) -> Self {
        Self {
            records: batch.records,
            count: batch.count,
            base_offset: batch.base_offset.0,
            base_timestamp: batch.base_timestamp.0,
            append_time: batch.append_time.unwrap_or_default().0,
        }
    }
}

/// Declares a WIT enum, and its conversion to or from the API enum that has the same variants.
macro_rules! mirrored_enum {
    ($name:ident: $from:ident => $to:ident { $($variant:ident $wit:literal),* }) => {
        #[derive(Clone, Copy, ComponentType, Lift, Lower)]
        #[component(enum)]
        #[repr(u8)]
        #[allow(dead_code, reason = "wasmtime makes the variants from their numbers")]
        pub(crate) enum $name {
            $(#[component(name = $wit)] $variant),*
        }

        impl From<$from> for $to {
            fn from(value: $from) -> Self {
                match value { $($from::$variant => Self::$variant),* }
            }
        }
    };
}

mirrored_enum!(Level: Level => LogLevel { Debug "debug", Info "info", Warn "warn", Error "error" });
mirrored_enum!(Operation: ApiOperation => Operation {
    Create "create",
    AutoCreate "auto-create",
    AlterConfig "alter-config",
    AddPartitions "add-partitions",
    Delete "delete"
});

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct Topic<'a> {
    name: &'a str,
    partitions: u32,
    #[component(name = "replication-factor")]
    replication_factor: u32,
    configs: Pairs<'a>,
    defaults: Pairs<'a>,
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct Change<'a> {
    operation: Operation,
    principal: &'a str,
    #[component(name = "client-id")]
    client_id: &'a str,
    before: Option<Topic<'a>>,
    after: Option<Topic<'a>>,
}

impl<'a> From<&'a api::TopicChange> for Change<'a> {
    fn from(change: &'a api::TopicChange) -> Self {
        let topic = |topic: &'a api::Topic| Topic {
            name: &topic.name,
            partitions: topic.partitions,
            replication_factor: topic.replication_factor,
            configs: pairs(&topic.configs),
            defaults: pairs(&topic.defaults),
        };
        Self {
            operation: change.operation.into(),
            principal: &change.principal,
            client_id: &change.client_id,
            before: change.before.as_ref().map(topic),
            after: change.after.as_ref().map(topic),
        }
    }
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub(crate) struct Amendment {
    pub partitions: Option<u32>,
    #[component(name = "replication-factor")]
    pub replication_factor: Option<u32>,
    pub configs: Vec<(String, String)>,
}

#[derive(ComponentType, Lift)]
#[component(variant)]
pub(crate) enum Decision {
    #[component(name = "allow")]
    Allow,
    #[component(name = "amend")]
    Amend(Amendment),
    #[component(name = "deny")]
    Deny(String),
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub(crate) struct Rejection {
    pub index: u32,
    pub reason: String,
}

#[derive(Clone, Copy, ComponentType, Lift)]
#[component(enum)]
#[repr(u8)]
#[allow(dead_code, reason = "wasmtime makes the variants from their numbers")]
pub(crate) enum Verdict {
    #[component(name = "keep")]
    Keep,
    #[component(name = "drop")]
    Drop,
    #[component(name = "replace")]
    Replace,
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub(crate) struct Header {
    pub name: String,
    pub value: Option<Vec<u8>>,
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub(crate) struct Replacement {
    pub value: Option<Vec<u8>>,
    pub headers: Option<Vec<Header>>,
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub(crate) struct Answer {
    pub verdicts: Vec<Verdict>,
    pub replacements: Vec<Replacement>,
}

#[derive(Clone, Copy, ComponentType, Lower)]
#[component(enum)]
#[repr(u8)]
pub(crate) enum Format {
    #[component(name = "avro")]
    Avro,
    #[component(name = "protobuf")]
    Protobuf,
    #[component(name = "json-schema")]
    JsonSchema,
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct Schema {
    id: u32,
    format: Format,
    definition: Vec<u8>,
    references: Vec<(String, String)>,
}

impl From<&api::Schema> for Schema {
    fn from(schema: &api::Schema) -> Self {
        let (format, definition, references) = match schema.definition.clone() {
            api::Definition::Avro(text) => (Format::Avro, text.into(), Vec::new()),
            api::Definition::Protobuf(files) => (Format::Protobuf, files, Vec::new()),
            api::Definition::Json { text, references } => {
                (Format::JsonSchema, text.into(), references)
            }
        };
        Self { id: schema.id, format, definition, references }
    }
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub(crate) struct Parameter {
    pub name: String,
    pub meaning: String,
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct Target<'a> {
    topic: Option<&'a str>,
    #[component(name = "is-view")]
    is_view: bool,
    #[component(name = "is-compacted")]
    is_compacted: bool,
}

impl<'a> From<api::Placement<'a>> for Target<'a> {
    fn from(api::Placement { topic, is_view, is_compacted }: api::Placement<'a>) -> Self {
        Self { topic, is_view, is_compacted }
    }
}
