//! Refuses records whose value breaks a JSON Schema.

mod strict;

use schemas::Validator;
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
        let json = text.trim_start_matches('\u{feff}').as_bytes();
        let schema = strict::parse(json).map_err(|why| format!("not JSON: {why}"))?;
        schemas::compile(&schema).map(Self)
    }
}

impl RecordPolicy for JsonSchema {
    const PARAMETERS: &[(&str, &str)] = &[(
        "schema",
        "Required. The JSON Schema that each value must match, usually given as `schema=@FILE`.",
    )];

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
    fn checks_formats_in_every_draft() {
        let drafts = ["", r#""$schema": "http://json-schema.org/draft-07/schema#","#];
        let cases = [
            ("email", "a@example.com"),
            ("uuid", "123e4567-e89b-12d3-a456-426614174000"),
            ("date", "2030-01-31"),
        ];
        for (draft, (format, good)) in drafts.into_iter().flat_map(|it| cases.map(|c| (it, c))) {
            let schema = format!(r#"{{{draft} "format": "{format}"}}"#);
            let plugin: JsonSchema = configure(&[("schema", &schema)]).unwrap();
            let passes = |text: &str| {
                let record = TestRecord::default().value(format!("{text:?}"));
                plugin.check(&Context::default(), &record.as_record()).is_ok()
            };
            assert!(passes(good) && !passes("neither"), "{schema}");
        }
    }

    #[test]
    fn takes_annotations_and_any_name_of_a_property() {
        let schema = r#"{"id": "a", "example": {"Type": 1}, "x-types": 1, "format": "int64",
            "properties": {"Required": {"const": {"requried": 1}}}}"#;
        assert!(configure::<JsonSchema>(&[("schema", schema)]).is_ok());
    }

    #[test]
    fn refuses_a_schema_that_it_cannot_use() {
        for schema in [
            "{",
            r#"{"type": 7}"#,
            r#"{"$ref": "other.json"}"#,
            r#"{"required": ["a"], "required": []}"#,
            r#"{"requried": ["id"]}"#,
            r#"{"properties": {"id": {"anyOf": [{"min_length": 1}]}}}"#,
            r#"{"items": {"format": "Email"}}"#,
            r#"{"format": "datetime"}"#,
        ] {
            assert!(configure::<JsonSchema>(&[("schema", schema)]).is_err(), "{schema}");
        }
    }
}
