//! Reads JSON objects one level at a time, keeping repeated names.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// Splits off Schema Registry's prefix, a zero byte and a schema id, if the value has one.
pub fn split_prefix(value: &[u8]) -> (&[u8], &[u8]) {
    value.split_at(if matches!(value, [0, _, _, _, _, ..]) { 5 } else { 0 })
}

/// A JSON string with its escapes resolved.
#[derive(Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// A name and its value.
pub type Member<'a> = (Text<'a>, &'a RawValue);

/// The members of an object, in order, or `None` if `json` is anything but one valid object.
pub fn members(json: &str) -> Option<Vec<Member<'_>>> {
    let mut parser = serde_json::Deserializer::from_str(json);
    let members = parser.deserialize_map(Members).ok()?;
    parser.end().ok().map(|()| members)
}

struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<Member<'de>>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
