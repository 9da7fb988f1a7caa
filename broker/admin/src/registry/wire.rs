//! How requests and replies spell schemas, versions and GUIDs.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tidegate_metadata::{Contract, ImportedAs, SchemaReference, StoredSchema};
use tidegate_node::{NewSchema, RegisteredSchema};
use tidegate_protocol::Uuid;

use super::error::{HttpError, INVALID_SCHEMA, INVALID_VERSION, Outcome};

/// Clients write "none" as a missing field, as `null`, or for a number as 0 or -1.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SchemaRequest {
    schema: Option<String>,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
    metadata: Option<Map<String, Value>>,
    rule_set: Option<Map<String, Value>>,
    id: Option<i32>,
    guid: Option<String>,
    version: Option<i32>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i32,
}

impl Reference {
    fn read(self) -> Outcome<SchemaReference> {
        let version =
            parse_version(&self.version.to_string())?.unwrap_or(NewSchema::LATEST_VERSION);
        Ok(SchemaReference { name: self.name, subject: self.subject.into(), version })
    }
}

impl SchemaRequest {
    pub fn import(&self) -> Outcome<Option<ImportedAs>> {
        let given = |number: Option<i32>| number.filter(|it| *it > 0).map(i32::unsigned_abs);
        let Some(id) = given(self.id) else { return Ok(None) };
        let guid = self.guid.as_deref().filter(|it| !it.is_empty()).map(parse_guid).transpose()?;
        Ok(Some(ImportedAs { id, guid, version: given(self.version) }))
    }

    pub fn into_schema(self, normalize: bool) -> Outcome<NewSchema> {
        let invalid = |fault| HttpError::new(INVALID_SCHEMA, format!("Invalid schema: {fault}"));
        let format = self.schema_type.filter(|it| !it.is_empty()).map(|it| it.parse()).transpose();
        let text = |mut object: Map<String, Value>| {
            object.retain(|_, value| !value.is_null());
            (!object.is_empty()).then(|| Value::from(object).to_string())
        };
        Ok(NewSchema {
            format: format.map_err(invalid)?.unwrap_or_default(),
            text: self.schema.ok_or_else(|| invalid("the field \"schema\" is missing".into()))?,
            references: self
                .references
                .into_iter()
                .flatten()
                .map(Reference::read)
                .collect::<Outcome<_>>()?,
            contract: Contract {
                metadata: self.metadata.and_then(text),
                rule_set: self.rule_set.and_then(text),
            },
            // Serializers always send the flag, so `false` must not override the subject's setting.
            normalize: normalize.then_some(true),
        })
    }
}

pub(super) fn schema_json(StoredSchema { id, guid, content }: &StoredSchema) -> Value {
    let mut json = json!({
        "id": id,
        "guid": format_guid(*guid),
        "schemaType": content.format,
        "schema": content.text,
    });
    if !content.references.is_empty() {
        json["references"] = json!(content.references);
    }
    let Contract { metadata, rule_set } = &content.contract;
    for (key, text) in [("metadata", metadata), ("ruleSet", rule_set)] {
        if let Some(value) = text.as_deref().and_then(|text| serde_json::from_str(text).ok()) {
            json[key] = value;
        }
    }
    json
}

pub(super) fn version_json(found: &RegisteredSchema) -> Value {
    let mut json = schema_json(&found.schema);
    (json["subject"], json["version"]) = (json!(found.subject), json!(found.version));
    if found.is_deleted {
        json["deleted"] = true.into();
    }
    json
}

/// `None` is the latest.
pub(super) fn parse_version(text: &str) -> Outcome<Option<u32>> {
    match text.parse::<i32>() {
        Ok(number @ 1..) => Ok(Some(number.unsigned_abs())),
        _ if matches!(text, "latest" | "-1") => Ok(None),
        _ => {
            Err(HttpError::new(INVALID_VERSION, "a version is \"latest\", or from 1 to 2147483647"))
        }
    }
}

pub(super) fn parse_guid(text: &str) -> Outcome<Uuid> {
    let digits = text.replace('-', "");
    let is_guid = digits.len() == 32 && digits.bytes().all(|it| it.is_ascii_hexdigit());
    let bits = u128::from_str_radix(&digits, 16).ok().filter(|_| is_guid);
    bits.map(Uuid).ok_or_else(|| HttpError::new(422, "a GUID has 32 hexadecimal digits"))
}

fn format_guid(guid: Uuid) -> String {
    let digits = format!("{:032x}", guid.0);
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-")
}
