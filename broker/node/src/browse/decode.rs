//! Turns a record's bytes into text, with the schemas that the caller may read.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tidegate_metadata::SchemaReference;
use tidegate_protocol::{ApiError, Uuid};
use tidegate_schema::{
    Framed, Import, KEY_SCHEMA_HEADER, MAX_REFERENCES, Parsed, SchemaKey, VALUE_SCHEMA_HEADER,
};

use super::record::{Content, Encoding, ShownRecord, StoredRecord};
use crate::caller::Caller;
use crate::schemas::{RegistryError, SchemaName, SchemaRegistry};

/// Binary values that start with a zero each seem to name another schema.
const MAX_SCHEMAS: usize = 32;

/// It lives for one call, so it never shows a schema to another caller.
pub(super) struct Decoder<'a> {
    registry: &'a SchemaRegistry,
    caller: &'a Caller,
    schemas: HashMap<SchemaKey, Result<Parsed, String>>,
}

impl<'a> Decoder<'a> {
    pub fn new(registry: &'a SchemaRegistry, caller: &'a Caller) -> Self {
        Self { registry, caller, schemas: HashMap::new() }
    }

    pub async fn show(&mut self, record: &StoredRecord) -> ShownRecord {
        let header = |name: &str| {
            record.headers.iter().rfind(|(key, _)| key == name.as_bytes())?.1.as_deref()
        };
        let key = self.content(header(KEY_SCHEMA_HEADER), record.key.as_deref()).await;
        let value = self.content(header(VALUE_SCHEMA_HEADER), record.value.as_deref()).await;
        shown(record, key, value)
    }

    async fn content(&mut self, header: Option<&[u8]>, bytes: Option<&[u8]>) -> Option<Content> {
        let bytes = bytes?;
        let Some(framed) = Framed::parse(header, bytes) else { return Some(plain(bytes)) };
        if !self.schemas.contains_key(&framed.schema) && self.schemas.len() < MAX_SCHEMAS {
            let name = match &framed.schema {
                SchemaKey::Id(id) => SchemaName::Id(*id),
                SchemaKey::Guid(guid) => SchemaName::Guid(Uuid(u128::from_be_bytes(*guid))),
            };
            let found = load(self.registry, self.caller, name).await;
            self.schemas.insert(framed.schema, found.map(|(_, schema)| schema));
        }
        let decoded = match self.schemas.get(&framed.schema) {
            Some(Ok(schema)) => schema.decode(&framed),
            Some(Err(fault)) => Err(fault.clone()),
            None => Err(format!("these records name more than {MAX_SCHEMAS} schemas")),
        };
        Some(match decoded {
            Ok(text) => {
                Content { text, encoding: Encoding::Schema, size_bytes: bytes.len(), fault: None }
            }
            Err(fault) => Content { fault: Some(fault), ..plain(bytes) },
        })
    }
}

/// The record without the help of any schema.
pub(super) fn show_raw(record: &StoredRecord) -> ShownRecord {
    shown(record, record.key.as_deref().map(plain), record.value.as_deref().map(plain))
}

fn shown(record: &StoredRecord, key: Option<Content>, value: Option<Content>) -> ShownRecord {
    let StoredRecord { partition, offset, timestamp, .. } = *record;
    let headers = (record.headers.iter())
        .map(|(name, it)| (String::from_utf8_lossy(name).into(), it.as_deref().map(plain)));
    ShownRecord { partition, offset, timestamp, key, value, headers: headers.collect() }
}

fn plain(bytes: &[u8]) -> Content {
    let (text, encoding) = match str::from_utf8(bytes) {
        Ok(text) => (text.into(), Encoding::Text),
        Err(_) => (BASE64_STANDARD.encode(bytes), Encoding::Base64),
    };
    Content { text, encoding, size_bytes: bytes.len(), fault: None }
}

/// Finds a schema with all that it refers to, and returns it with its id.
pub(super) async fn load(
    registry: &SchemaRegistry,
    caller: &Caller,
    name: SchemaName<'_>,
) -> Result<(u32, Parsed), String> {
    let schema = registry.for_records(caller, name).await.map_err(explain)?;
    let mut imports = Vec::new();
    add_imports(registry, caller, &schema.content.references, &mut imports, 0).await?;
    let parsing = tokio::task::spawn_blocking(move || {
        Ok((schema.id, Parsed::new(schema.content.format, &schema.content.text, &imports)?))
    });
    parsing.await.map_err(|error| error.to_string())?
}

async fn add_imports(
    registry: &SchemaRegistry,
    caller: &Caller,
    references: &[SchemaReference],
    imports: &mut Vec<Import>,
    depth: usize,
) -> Result<(), String> {
    for SchemaReference { name, subject, version } in references {
        if depth.max(imports.len()) > MAX_REFERENCES {
            return Err("the schema's references do not end".into());
        }
        if imports.iter().all(|import| import.name != *name) {
            let finding =
                registry.for_records(caller, SchemaName::Version(subject, Some(*version)));
            let content = &finding.await.map_err(explain)?.content;
            Box::pin(add_imports(registry, caller, &content.references, imports, depth + 1))
                .await?;
            imports.push(Import { name: name.clone(), text: content.text.clone() });
        }
    }
    Ok(())
}

fn explain(error: RegistryError) -> String {
    ApiError::from(error).to_string()
}
