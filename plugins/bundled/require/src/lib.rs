//! Refuses records for which an expression is not true.

use expression::{Expression, Failure, Purpose};
use serde::Deserialize;
use tidegate_sdk::{Context, Record, RecordPolicy, Target};

#[derive(Deserialize)]
#[serde(try_from = "Params")]
struct Require {
    expr: Expression,
    reason: String,
}

#[derive(Deserialize)]
struct Params {
    expr: Expression,
    message: Option<String>,
}

impl TryFrom<Params> for Require {
    type Error = String;

    fn try_from(Params { expr, message }: Params) -> Result<Self, String> {
        expr.check(Purpose::Condition, None)?;
        Ok(Self {
            reason: message.unwrap_or_else(|| format!("`{}` is false", expr.text().trim())),
            expr,
        })
    }
}

impl RecordPolicy for Require {
    const PARAMETERS: &[(&str, &str)] = &[
        (
            "expr",
            expression::describe!(
                "Required. What must be true of each record, such as `value.amount > 0`."
            ),
        ),
        (
            "message",
            "The reason that a producer gets when the expression is false. By default it quotes the expression.",
        ),
    ];

    fn validate(&self, target: &Target) -> Result<(), String> {
        self.expr.check(Purpose::Condition, target.topic)
    }

    fn check(&self, context: &Context, record: &Record) -> Result<(), String> {
        match self.expr.is_true(context, record) {
            Ok(true) | Err(Failure::Tombstone) => Ok(()),
            Ok(false) => Err(self.reason.clone()),
            Err(Failure::Unreadable(reason)) => Err(reason),
            Err(Failure::Undefined(reason)) => Err(format!("the expression fails {reason}")),
        }
    }
}

tidegate_sdk::export!(record_policy: Require);

#[cfg(test)]
mod tests {
    use tidegate_sdk::fields::test_registry::{add_avro, with_prefix};
    use tidegate_sdk::{TestRecord, configure};

    use super::*;

    fn check(expr: &str, record: TestRecord) -> Result<(), String> {
        configure::<Require>(&[("expr", expr)])
            .unwrap()
            .check(&Context::default(), &record.as_record())
    }

    #[test]
    fn says_why_without_quoting_the_record() {
        let reason = |value: &str| {
            check("value.amount > 0", TestRecord::default().value(value)).unwrap_err()
        };
        assert_eq!(reason(r#"{"amount": -7}"#), "`value.amount > 0` is false");
        assert_eq!(reason("{}"), "the expression fails at column 7: there is no field `amount`");
        assert_eq!(
            reason(r#"{"amount": "secret"}"#),
            "the expression fails at column 14: the operator does not take string and int"
        );
        assert_eq!(reason("secret"), "the value cannot be read: it is not well-formed JSON");
    }

    #[test]
    fn a_header_cannot_have_json_read_as_avro() {
        let fields = r#"[{"name": "pad", "type": "long"}, {"name": "amount", "type": "long"}]"#;
        let schema = format!(r#"{{"type": "record", "name": "R", "fields": {fields}}}"#);
        let header = with_prefix(add_avro("other", &schema), []);
        let named = |value: &[u8]| {
            let record = TestRecord::default().value(value);
            check("value.amount != 0", record.header("__value_schema_id", header.clone()))
        };
        for json in [r#"{"amount":0}"#, " {\n\"amount\":0} x"] {
            assert!(named(json.as_bytes()).unwrap_err().contains("it is JSON"), "{json}");
        }
        for binary in [&b"{}"[..], b"{\"", br#" {"amount":-5555}"#] {
            assert_eq!(named(binary), Ok(()));
        }
    }

    #[test]
    fn a_long_in_the_key_is_not_taken_for_a_schemas_id() {
        let id = add_avro("other", r#""string""#);
        let long = (i64::from(id) << 24 | 0x31_2d00).to_be_bytes();
        assert_eq!(check("size(key) == 8", TestRecord::default().key(long)), Ok(()));
        let text = with_prefix(id, b"\x04ab");
        assert_eq!(check("key == 'ab'", TestRecord::default().key(text)), Ok(()));
    }

    #[test]
    fn a_tombstone_is_judged_by_what_it_has() {
        let tombstone = || TestRecord::default().key("k");
        assert!(check("value.amount > 0 && has(value.id) && key == 'k'", tombstone()).is_ok());
        assert!(check("value.amount > 0 || headers.trace != ''", tombstone()).is_ok());
        assert!(check("value.amount > 0 ? key == 'k' : false", tombstone()).is_ok());
        for refusing in [
            "value.amount > 0 ? key == 'a' : key == 'b'",
            "value.amount > 0 ? headers.a == '' : headers.b == ''",
            "value.amount > 0 ? headers.a == '' : key == 'b'",
            "type(value) != null_type",
            "value.amount > 0 && key == 'other'",
            "value.amount > 0 && headers.trace != ''",
            "value != null",
        ] {
            assert!(check(refusing, tombstone()).is_err(), "{refusing}");
        }
    }
}
