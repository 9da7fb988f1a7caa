//! A record as one line of JSON: what `consume` prints and `plugin test` reads.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use tidegate_protocol::records::{BatchHeader, Header, Record};

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JsonRecord {
    pub partition: i32,
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<Content>,
    pub value: Option<Content>,
    pub headers: Headers,
}

impl JsonRecord {
    pub fn new(partition: i32, batch: &BatchHeader, record: &Record) -> Self {
        let content = |bytes: Option<&[u8]>| bytes.map(|bytes| Content(bytes.into()));
        let header = |it: Header| (String::from_utf8_lossy(it.key).into(), content(it.value));
        Self {
            partition,
            offset: record.offset(batch).0,
            timestamp: record.timestamp(batch).0,
            key: content(record.key),
            value: content(record.value),
            headers: Headers(record.headers().map(header).collect()),
        }
    }
}

/// A key or value in JSON. UTF-8 text is a string, and other bytes are `{"base64": "..."}`. When
/// reading, any other JSON value is taken as its own text.
pub struct Content(pub Vec<u8>);

pub fn bytes(content: &Option<Content>) -> Option<&[u8]> {
    content.as_ref().map(|content| &content.0[..])
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Binary {
    base64: String,
}

impl Serialize for Content {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => text.serialize(serializer),
            Err(_) => Binary { base64: BASE64_STANDARD.encode(&self.0) }.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?.get();
        if let Ok(text) = serde_json::from_str::<String>(json) {
            return Ok(Self(text.into()));
        }
        match serde_json::from_str(json) {
            Ok(Binary { base64 }) if json.starts_with('{') => {
                BASE64_STANDARD.decode(base64).map(Self).map_err(de::Error::custom)
            }
            _ => Ok(Self(json.into())),
        }
    }
}

/// A record's headers. They are written as a list of pairs, because names may repeat. They can also
/// be read from an object.
#[derive(Default, Serialize)]
pub struct Headers(pub Vec<(String, Option<Content>)>);

impl Headers {
    pub fn borrowed(&self) -> Vec<Header<'_>> {
        self.0
            .iter()
            .map(|(key, value)| Header { key: key.as_bytes(), value: bytes(value) })
            .collect()
    }
}

impl<'de> Deserialize<'de> for Headers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Headers {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("headers as an object, or as a list of [name, value] pairs")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Self)
    }
}

#[test]
fn reads_each_form_and_what_it_writes() {
    let line = r#"{"key": {"base64": "/w=="}, "value": {"b": 1, "b": 2}, "headers": {"h": null}}"#;
    let record: JsonRecord = serde_json::from_str(line).unwrap();
    let again: JsonRecord = serde_json::from_str(&serde_json::to_string(&record).unwrap()).unwrap();
    for record in [record, again] {
        assert_eq!(bytes(&record.key), Some(&[0xff][..]));
        assert_eq!(bytes(&record.value), Some(&br#"{"b": 1, "b": 2}"#[..]));
        assert_eq!(record.headers.borrowed(), [Header { key: b"h", value: None }]);
    }
}
