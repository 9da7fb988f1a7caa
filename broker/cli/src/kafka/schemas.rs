//! Fetches schemas from the admin port, for `produce` and `consume`.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tidegate_metadata::SchemaFormat;
use tidegate_proto::{self as proto, GetSchemaRequest};
use tidegate_schema::{Framed, Import, MAX_REFERENCES, Parsed, SchemaKey, VALUE_SCHEMA_HEADER};

use super::record::{JsonRecord, bytes};
use crate::admin::Admin;
use crate::error::explain;
use crate::output;

/// The id and the schema of a subject's latest version.
pub async fn latest(admin: &Admin, subject: &str) -> Result<(u32, Parsed)> {
    fetch(admin, GetSchemaRequest { subject: subject.into(), ..Default::default() }).await
}

async fn fetch(admin: &Admin, request: GetSchemaRequest) -> Result<(u32, Parsed)> {
    let (id, schema) = get(admin, request).await?;
    let format = match schema.format() {
        proto::SchemaFormat::Avro => SchemaFormat::Avro,
        proto::SchemaFormat::Protobuf => SchemaFormat::Protobuf,
        proto::SchemaFormat::Json => SchemaFormat::Json,
        proto::SchemaFormat::Unspecified => bail!("this release does not know the schema's format"),
    };
    let mut imports = Vec::new();
    add_imports(admin, schema.references, &mut imports, 0).await?;
    Ok((id, Parsed::new(format, &schema.text, &imports).map_err(|fault| anyhow!(fault))?))
}

async fn get(admin: &Admin, request: GetSchemaRequest) -> Result<(u32, proto::Schema)> {
    let request = GetSchemaRequest { for_records: true, ..request };
    let reply = admin.schemas().await?.get_schema(request).await?.into_inner();
    Ok((reply.id, reply.schema.context("the broker sent no schema")?))
}

async fn add_imports(
    admin: &Admin,
    references: Vec<proto::SchemaReference>,
    imports: &mut Vec<Import>,
    depth: usize,
) -> Result<()> {
    ensure!(depth <= MAX_REFERENCES, "the schema's references do not end");
    for proto::SchemaReference { name, subject, version } in references {
        if imports.iter().all(|import| import.name != name) {
            let request =
                GetSchemaRequest { subject, version: Some(version), ..Default::default() };
            let (_, schema) = get(admin, request).await?;
            Box::pin(add_imports(admin, schema.references, imports, depth + 1)).await?;
            imports.push(Import { name, text: schema.text.into() });
        }
    }
    Ok(())
}

/// Turns values that name a schema into JSON.
#[derive(Default)]
pub struct Decoder {
    /// `None` for a schema that the registry would not give.
    schemas: HashMap<SchemaKey, Option<Parsed>>,
    /// The admin port could not be reached, and each further try would wait as long.
    is_cut_off: bool,
    has_warned: bool,
}

impl Decoder {
    /// `None` if the value must be shown as it is.
    pub async fn decode(&mut self, admin: &Admin, record: &JsonRecord) -> Option<String> {
        let header = record.headers.0.iter().rfind(|(name, _)| name == VALUE_SCHEMA_HEADER);
        let framed = Framed::parse(header.and_then(|it| bytes(&it.1)), bytes(&record.value)?)?;
        if !self.is_cut_off && !self.schemas.contains_key(&framed.schema) {
            let request = match framed.schema {
                SchemaKey::Id(id) => GetSchemaRequest { id: Some(id), ..Default::default() },
                SchemaKey::Guid(it) => {
                    GetSchemaRequest { guid: Some(it.into()), ..Default::default() }
                }
            };
            let fetched = fetch(admin, request).await.inspect_err(|error| {
                self.is_cut_off = !error.is::<tonic::Status>();
                self.warn(record, &explain(error));
            });
            self.schemas.insert(framed.schema, fetched.ok().map(|(_, schema)| schema));
        }
        let decoded = self.schemas.get(&framed.schema)?.as_ref()?.decode(&framed);
        decoded.inspect_err(|reason| self.warn(record, reason)).ok()
    }

    fn warn(&mut self, JsonRecord { partition, offset, .. }: &JsonRecord, reason: &str) {
        if !std::mem::replace(&mut self.has_warned, true) {
            output::warn(&format!(
                "printing values that cannot be decoded as they are; the first is at offset \
                 {offset} of partition {partition}: {reason}"
            ));
        }
    }
}
