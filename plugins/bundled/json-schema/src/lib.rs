//! Refuses records whose value breaks a JSON Schema.

mod strict;

use jsonschema::Validator;
use serde::Deserialize;
use tidegate_sdk::{Context, Record, RecordPolicy};

#[derive(Deserialize)]
struct JsonSchema {
    schema: Schema,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Schema(Validator);

impl TryFrom<String> for Schema {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let schema = serde_json::from_str(&text).map_err(|why| format!("not JSON: {why}"))?;
        let validator = jsonschema::validator_for(&schema);
        validator.map(Self).map_err(|why| format!("not a usable JSON Schema: {why}"))
    }
}

impl RecordPolicy for JsonSchema {
    fn check(&self, _: &Context, record: &Record) -> Result<(), String> {
        let Some(value) = record.value else { return Ok(()) };
        let json = matching::json::split_prefix(value).1;
        let value = strict::parse(json).map_err(|why| match why.is_data() {
            true => format!("the value is ambiguous: {why}"),
            false => format!("the value is not JSON: {why}"),
        })?;
        // Reasons reach the plugin's log, whose readers may have no right to the records.
        self.schema.0.validate(&value).map_err(|why| match why.instance_path().as_str() {
            "" => why.masked().to_string(),
            path => format!("at {path}: {}", why.masked()),
        })
    }
}

tidegate_sdk::export!(record_policy: JsonSchema);

/// The validator seeds its hash maps from this. The sandbox has no randomness to offer, and its
/// time limit bounds what colliding keys can cost.
#[cfg(target_arch = "wasm32")]
#[unsafe(no_mangle)]
unsafe extern "Rust" fn __getrandom_v03_custom(
    buffer: *mut u8,
    length: usize,
) -> Result<(), getrandom::Error> {
    // SAFETY: getrandom passes a buffer of `length` bytes.
    unsafe { buffer.write_bytes(0x5a, length) };
    Ok(())
}

#[cfg(test)]
mod tests {
    use tidegate_sdk::{TestRecord, configure};

    use super::*;

    fn check(record: TestRecord) -> Result<(), String> {
        let schema = r#"{"required": ["id"], "properties": {"id": {"type": "integer"}}}"#;
        let plugin: JsonSchema = configure(&[("schema", schema)]).unwrap();
        plugin.check(&Context::default(), &record.as_record())
    }

    #[test]
    fn accepts_valid_values_and_tombstones() {
        assert_eq!(check(TestRecord::default().value(r#"{"id": 1}"#)), Ok(()));
        assert_eq!(check(TestRecord::default().value("\0\0\0\0\x01{\"id\": 1}")), Ok(()));
        assert_eq!(check(TestRecord::default()), Ok(()));
    }

    #[test]
    fn says_what_is_wrong_without_quoting_the_value() {
        let reason = |value: &str| check(TestRecord::default().value(value)).unwrap_err();
        assert_eq!(reason("{}"), r#""id" is a required property"#);
        assert_eq!(reason(r#"{"id": "secret"}"#), r#"at /id: value is not of type "integer""#);
        assert!(reason("{").starts_with("the value is not JSON"));
    }

    #[test]
    fn reads_every_kind_of_value() {
        let json = r#"{"a": [null, true, -1, 18446744073709551615, 1.5e3, "\u00e9"], "b": {}}"#;
        let usual: serde_json::Value = serde_json::from_str(json).unwrap();
        assert_eq!(strict::parse(json.as_bytes()).unwrap(), usual);
    }

    #[test]
    fn refuses_a_schema_that_it_cannot_use() {
        for schema in ["{", r#"{"type": 7}"#, r#"{"$ref": "other.json"}"#] {
            assert!(configure::<JsonSchema>(&[("schema", schema)]).is_err(), "{schema}");
        }
    }
}
