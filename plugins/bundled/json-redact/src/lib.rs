//! Removes fields from JSON values.

use matching::json::{self, Text};
use matching::{Path, Tombstones, is_spelling_of};
use serde::Deserialize;
use serde_json::value::RawValue;
use tidegate_sdk::{Context, Filter, Record, Verdict};

/// Each level is parsed once more by the level above, so deep nesting would cost its square.
const MAX_DEPTH: u32 = 32;

#[derive(Deserialize)]
struct JsonRedact {
    fields: Fields,
    #[serde(default)]
    tombstones: Tombstones,
}

#[derive(Deserialize)]
#[serde(try_from = "Vec<Path>")]
struct Fields(Vec<Path>);

impl TryFrom<Vec<Path>> for Fields {
    type Error = &'static str;

    fn try_from(paths: Vec<Path>) -> Result<Self, Self::Error> {
        if paths.is_empty() { Err("name at least one field") } else { Ok(Self(paths)) }
    }
}

impl Filter for JsonRedact {
    const PARAMETERS: &[(&str, &str)] = &[
        ("fields", "Required. The paths of the fields to remove, such as `card,customer.email`."),
        ("tombstones", "`keep` (the default) or `drop`."),
    ];

    fn filter(&self, _: &Context, record: &Record) -> Verdict {
        let Some(value) = record.value else { return self.tombstones.verdict() };
        let (prefix, json) = json::split_prefix(value);
        let paths: Vec<_> = self.fields.0.iter().map(|path| &path.0[..]).collect();
        let mut copy = Copy { out: prefix.to_vec(), removed_any: false };
        match str::from_utf8(json).ok().and_then(|json| copy.object(json, &paths, 0)) {
            Some(()) if copy.removed_any => Verdict::replace_value(copy.out),
            Some(()) => Verdict::Keep,
            None => Verdict::Unreadable(format!(
                "the value is not a JSON object of at most {MAX_DEPTH} levels"
            )),
        }
    }
}

tidegate_sdk::export!(filter: JsonRedact);

/// The rest of `path` inside a member, whose name may have dots, as in a flattened object. It is
/// empty if the member is the field or a part of it.
fn below<'a>(path: &'a [String], member: &str) -> Option<&'a [String]> {
    member.split('.').try_fold(path, |path, name| match path.split_first() {
        Some((first, rest)) => is_spelling_of(first, name).then_some(rest),
        None => Some(path),
    })
}

/// Copies JSON without the members at some paths.
struct Copy {
    out: Vec<u8>,
    removed_any: bool,
}

impl Copy {
    fn object(&mut self, json: &str, paths: &[&[String]], depth: u32) -> Option<()> {
        self.out.push(b'{');
        for (Text(name), value) in json::members(json)? {
            let below: Vec<_> = paths.iter().filter_map(|path| below(path, &name)).collect();
            if below.iter().any(|path| path.is_empty()) {
                self.removed_any = true;
                continue;
            }
            self.separate();
            serde_json::to_writer(&mut self.out, &name).ok()?;
            self.out.push(b':');
            self.value(value.get(), &below, depth + 1)?;
        }
        self.out.push(b'}');
        Some(())
    }

    /// A path goes through an array into each of its elements.
    fn array(&mut self, json: &str, paths: &[&[String]], depth: u32) -> Option<()> {
        self.out.push(b'[');
        for element in serde_json::from_str::<Vec<&RawValue>>(json).ok()? {
            self.separate();
            self.value(element.get(), paths, depth + 1)?;
        }
        self.out.push(b']');
        Some(())
    }

    fn value(&mut self, json: &str, paths: &[&[String]], depth: u32) -> Option<()> {
        match json.as_bytes().first() {
            _ if depth > MAX_DEPTH => None,
            Some(b'{') if !paths.is_empty() => self.object(json, paths, depth),
            Some(b'[') if !paths.is_empty() => self.array(json, paths, depth),
            _ => {
                self.out.extend_from_slice(json.as_bytes());
                Some(())
            }
        }
    }

    fn separate(&mut self) {
        if !matches!(self.out.last(), Some(b'{' | b'[')) {
            self.out.push(b',');
        }
    }
}

#[cfg(test)]
mod tests {
    use tidegate_sdk::{TestRecord, configure};

    use super::*;

    fn redact(value: &str) -> Verdict {
        let plugin: JsonRedact = configure(&[("fields", "ssn,card.number")]).unwrap();
        plugin.filter(&Context::default(), &TestRecord::default().value(value).as_record())
    }

    #[test]
    fn removes_every_spelling_of_a_field() {
        let cases = [
            (r#"{"ssn": 1, "id": 1.50}"#, r#"{"id":1.50}"#),
            (r#"{"ssn": 1, "a\n": 2, "ssn": {"x": 3}}"#, r#"{"a\n":2}"#),
            (r#"{"s\u0073n": 1}"#, "{}"),
            (r#"{"SSN": 1, "s_s_n": 2, "Card": {"Number": 3}}"#, r#"{"Card":{}}"#),
            (r#"{"card.number": 1, "ssn.area": 2, "card.kind": 3}"#, r#"{"card.kind":3}"#),
            (r#"{"card": {"number": 1, "kind": 2}, "card": 3}"#, r#"{"card":{"kind":2},"card":3}"#),
            (r#"{"card": [{"number": 1}, [{"number": 2}], 3]}"#, r#"{"card":[{},[{}],3]}"#),
            ("\0\0\0\0\x07{\"ssn\": 1}", "\0\0\0\0\x07{}"),
        ];
        for (value, expected) in cases {
            assert_eq!(redact(value), Verdict::replace_value(expected), "{value}");
        }
        assert_eq!(redact(r#"{"number": 1}"#), Verdict::Keep);
    }

    #[test]
    fn cannot_read_what_is_not_one_object() {
        let deep = format!(r#"{{"card": {}{}}}"#, "[".repeat(99), "]".repeat(99));
        let cases = [r#"[{"ssn": 1}]"#, r#"{"ssn": 1"#, r#"{} {"ssn": 1}"#, "ssn=1", "", &deep];
        for value in cases {
            assert!(matches!(redact(value), Verdict::Unreadable(_)), "{value}");
        }
    }

    #[test]
    fn needs_well_formed_fields() {
        for fields in ["", "[]", "a..b", "a.", "/a/b", "a[*].b", "[a.b]", "a b", r#"{"a":"b"}"#] {
            assert!(configure::<JsonRedact>(&[("fields", fields)]).is_err(), "{fields}");
        }
    }
}
