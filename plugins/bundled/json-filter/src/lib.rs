//! Keeps the records whose JSON value has a given field value.

use matching::json::{self, Text};
use matching::{Path, Tombstones, Values, Wanted, is_spelling_of};
use serde::Deserialize;
use tidegate_sdk::{Context, Filter, Record, Verdict};

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Params {
    field: Path,
    equals: Option<Values>,
    #[serde(default)]
    equals_principal: bool,
    tombstones: Option<Tombstones>,
}

#[derive(Deserialize)]
#[serde(try_from = "Params")]
struct JsonFilter {
    field: Path,
    wanted: Wanted,
    tombstones: Tombstones,
}

impl TryFrom<Params> for JsonFilter {
    type Error = &'static str;

    fn try_from(params: Params) -> Result<Self, Self::Error> {
        // A tombstone names no tenant, so keeping it would show its key to all of them.
        let usual = if params.equals_principal { Tombstones::Drop } else { Tombstones::Keep };
        Ok(Self {
            field: params.field,
            wanted: Wanted::new(params.equals, params.equals_principal)?,
            tombstones: params.tombstones.unwrap_or(usual),
        })
    }
}

impl Filter for JsonFilter {
    const PARAMETERS: &[(&str, &str)] = &[
        ("field", "Required. The path of the field to test, such as `customer.region`."),
        ("equals", "The value to keep, or a JSON list of them. Give this or `equals-principal`."),
        ("equals-principal", "With `true`, the value must be the reader's user name."),
        ("tombstones", "`keep` or `drop`. The default is `keep`, except with `equals-principal`."),
    ];

    fn filter(&self, context: &Context, record: &Record) -> Verdict {
        let Some(value) = record.value else { return self.tombstones.verdict() };
        match str::from_utf8(json::split_prefix(value).1).ok().and_then(json::members) {
            Some(members) => Verdict::keep_if(self.holds_among(context, &members, &self.field.0)),
            None => Verdict::Unreadable("the value is not a JSON object".into()),
        }
    }
}

tidegate_sdk::export!(filter: JsonFilter);

impl JsonFilter {
    fn holds(&self, context: &Context, json: &str, path: &[String]) -> bool {
        match json.as_bytes().first() {
            _ if !path.is_empty() => {
                self.holds_among(context, &json::members(json).unwrap_or_default(), path)
            }
            Some(b'"') => serde_json::from_str(json)
                .is_ok_and(|Text(text)| self.wanted.matches(context, text.as_bytes())),
            Some(b'{' | b'[') => false,
            _ => self.wanted.matches_literal(context, json),
        }
    }

    fn holds_among(&self, context: &Context, members: &[json::Member], path: &[String]) -> bool {
        let Some((first, rest)) = path.split_first() else { return false };
        // Parsers disagree on which of a repeated name counts, so all of them must match.
        let mut exact = members.iter().filter(|(name, _)| name.0 == *first).peekable();
        if exact.peek().is_some() {
            return exact.all(|(_, value)| self.holds(context, value.get(), rest));
        }
        let mut alike = members
            .iter()
            .filter_map(|(name, value)| Some((below(path, &name.0)?, value)))
            .peekable();
        alike.peek().is_some() && alike.all(|(rest, value)| self.holds(context, value.get(), rest))
    }
}

/// The rest of `path` inside a member, whose name may itself have dots.
fn below<'a>(path: &'a [String], member: &str) -> Option<&'a [String]> {
    member.split('.').try_fold(path, |path, name| {
        path.split_first().filter(|(first, _)| is_spelling_of(first, name)).map(|(_, rest)| rest)
    })
}

#[cfg(test)]
mod tests {
    use tidegate_sdk::{TestRecord, configure};

    use super::*;

    fn keeps(params: &[(&str, &str)], record: TestRecord) -> bool {
        let context = Context { principal: "User:7", ..Context::default() };
        let plugin: JsonFilter = configure(&[&[("field", "a.b")], params].concat()).unwrap();
        plugin.filter(&context, &record.as_record()) == Verdict::Keep
    }

    #[test]
    fn keeps_only_an_unambiguous_match() {
        let cases = [
            (r#"{"a": {"b": "7"}}"#, true),
            (r#" {"x": [], "a": {"b": 7 }} "#, true),
            (r#"{"\u0061": {"b": "\u0037"}}"#, true),
            ("\0\0\0\0\x01{\"a\": {\"b\": 7}}", true),
            (r#"{"a": {"b": 7, "b": 8}}"#, false),
            (r#"{"a": {"b": 8}, "a": {"b": 7}}"#, false),
            (r#"{"A": {"B": 7}}"#, true),
            (r#"{"a.b": 7}"#, true),
            (r#"{"A": {"b": 7}, "a": {"b": 8}}"#, false),
            (r#"{"A": {"b": 7}, "a.b": 8}"#, false),
            (r#"{"a": {"b": 77}}"#, false),
            (r#"{"a": [{"b": 7}]}"#, false),
            (r#"{"a": {"b": 7}} {}"#, false),
            (r#"{"a": {"b": 7}"#, false),
            ("{}", false),
            ("", false),
        ];
        for (value, expected) in cases {
            for wanted in [("equals", "7"), ("equals-principal", "true")] {
                assert_eq!(
                    keeps(&[wanted], TestRecord::default().value(value)),
                    expected,
                    "{value}"
                );
            }
        }
    }

    #[test]
    fn tells_what_it_cannot_read_from_what_does_not_match() {
        let plugin: JsonFilter = configure(&[("field", "a"), ("equals", "7")]).unwrap();
        let verdict = |value: &str| {
            plugin.filter(&Context::default(), &TestRecord::default().value(value).as_record())
        };
        assert_eq!(verdict("{}"), Verdict::Drop);
        for value in ["", "a=7", "[7]", r#"{"a": 7"#] {
            assert!(matches!(verdict(value), Verdict::Unreadable(_)), "{value}");
        }
    }

    #[test]
    fn any_value_of_a_list_matches() {
        let equals = [("equals", r#"["Lisbon", "Porto", 1.10, "True"]"#)];
        let kept = [r#""Lisbon""#, r#""Porto""#, "1.1", "1.100", "true", r#""1.10""#];
        let dropped = [r#""Faro""#, r#""lisbon""#, "11", r#""1.1""#, "false"];
        for value in kept.into_iter().chain(dropped) {
            let record = TestRecord::default().value(format!(r#"{{"a": {{"b": {value}}}}}"#));
            assert_eq!(keeps(&equals, record), kept.contains(&value), "{value}");
        }
    }

    #[test]
    fn tombstones_pass_unless_they_would_cross_tenants() {
        let keeps = |params: &[_]| keeps(params, TestRecord::default().key("k"));
        assert!(keeps(&[("equals", "7")]));
        assert!(!keeps(&[("equals", "7"), ("tombstones", "drop")]));
        assert!(!keeps(&[("equals-principal", "true")]));
        assert!(keeps(&[("equals-principal", "true"), ("tombstones", "keep")]));
    }
}
