//! Reads one parameter's text as the type of its field.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, Error, IntoDeserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::ParamError;

/// The name that [`Verbatim`](crate::Verbatim) has in serde.
const VERBATIM: &str = "tidegate_sdk::Verbatim";

pub(crate) struct Value<'a> {
    text: Cow<'a, str>,
    /// Set for text that is known to be one value, even if it looks like a list.
    is_literal: bool,
}

impl<'a> Value<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text: text.into(), is_literal: false }
    }

    fn literal(text: impl Into<Cow<'a, str>>) -> Self {
        Self { text: text.into(), is_literal: true }
    }

    /// A number keeps its digits, so that `1.10` does not become `1.1`.
    fn from_json(json: &'a RawValue) -> Result<Self, ParamError> {
        match json.get() {
            "null" => Err(ParamError::custom("an item has no value")),
            text => Ok(serde_json::from_str::<String>(text).map_or(Self::new(text), Self::literal)),
        }
    }

    fn separated(&self) -> impl Iterator<Item = &str> {
        self.text.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty())
    }

    /// Whether the whole text is inside one pair of brackets or braces. `[a-z],[0-9]` is not.
    fn is_bracketed(&self) -> bool {
        [('[', ']'), ('{', '}')].into_iter().any(|(open, close)| {
            let inside = self.text.trim().strip_prefix(open).and_then(|it| it.strip_suffix(close));
            inside.is_some_and(|inside| !inside.contains(close))
        })
    }

    fn json_list(&self) -> Option<Vec<&RawValue>> {
        serde_json::from_str(&self.text).ok()
    }

    fn json_map(&self) -> Option<Vec<(String, &RawValue)>> {
        let mut parser = serde_json::Deserializer::from_str(&self.text);
        let entries = parser.deserialize_map(JsonEntries).ok()?;
        parser.end().ok().map(|()| entries)
    }

    fn items(&self) -> Result<Vec<Value<'_>>, ParamError> {
        if let Some(items) = self.json_list() {
            return items.into_iter().map(Value::from_json).collect();
        }
        if self.is_bracketed() || self.json_map().is_some() {
            return Err(self.unexpected(r#"a list such as `a,b` or `["a", "b"]`"#));
        }
        Ok(self.separated().map(Value::literal).collect())
    }

    fn entries(&self) -> Result<Vec<(Value<'_>, Value<'_>)>, ParamError> {
        if let Some(entries) = self.json_map() {
            let entry = |(key, value)| Ok((Value::literal(key), Value::from_json(value)?));
            return entries.into_iter().map(entry).collect();
        }
        if self.is_bracketed() || self.json_list().is_some() {
            return Err(self.unexpected(r#"a map such as `a:1,b:2` or `{"a": 1, "b": 2}`"#));
        }
        let entries = self.separated().map(|item| match item.split_once(':') {
            Some((key, value)) => Ok((Value::literal(key.trim()), Value::literal(value.trim()))),
            None => Err(Value::new(item).unexpected("KEY:VALUE")),
        });
        entries.collect()
    }

    fn unexpected(&self, expected: &str) -> ParamError {
        ParamError::custom(format_args!("expected {expected}, not `{}`", self.text))
    }
}

/// Unlike a map, it keeps repeated keys, so that they can be refused.
struct JsonEntries;

impl<'de> Visitor<'de> for JsonEntries {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

impl<'de> IntoDeserializer<'de, ParamError> for Value<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! parsed {
    ($($method:ident $visit:ident $expected:literal)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
            let parsed = self.text.trim().to_ascii_lowercase().parse();
            visitor.$visit(parsed.map_err(|_| self.unexpected($expected))?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Value<'_> {
    type Error = ParamError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
        visitor.visit_str(&self.text)
    }

    // Serde's own visitors check that a number fits a narrower type.
    parsed! {
        deserialize_bool visit_bool "true or false"
        deserialize_i8 visit_i64 "a whole number"
        deserialize_i16 visit_i64 "a whole number"
        deserialize_i32 visit_i64 "a whole number"
        deserialize_i64 visit_i64 "a whole number"
        deserialize_u8 visit_u64 "a whole number from 0"
        deserialize_u16 visit_u64 "a whole number from 0"
        deserialize_u32 visit_u64 "a whole number from 0"
        deserialize_u64 visit_u64 "a whole number from 0"
        deserialize_f32 visit_f64 "a number"
        deserialize_f64 visit_f64 "a number"
    }

    /// A list that was taken for one value would match nothing, and nobody would be told.
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
        // Unlike `json_list`, this links little of the JSON parser into a plugin that takes no list.
        let json = serde_json::from_str::<&RawValue>(&self.text);
        if !self.is_literal && json.is_ok_and(|json| json.get().starts_with('[')) {
            return Err(ParamError::custom("expected one value, not a list"));
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
        self.deserialize_string(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, ParamError> {
        let is_literal = self.is_literal || name == VERBATIM;
        visitor.visit_newtype_struct(Self { is_literal, ..self })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ParamError> {
        let given = self.text.trim();
        let mut alike = variants.iter().filter(|variant| variant.eq_ignore_ascii_case(given));
        let name = match (alike.next(), alike.next()) {
            (Some(only), None) => only,
            _ => given,
        };
        visitor.visit_enum(name.into_deserializer())
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
        visitor.visit_seq(SeqDeserializer::new(self.items()?.into_iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
        let (entries, mut seen) = (self.entries()?, BTreeSet::new());
        if let Some((key, _)) = entries.iter().find(|(key, _)| !seen.insert(key.text.to_string())) {
            return Err(ParamError::custom(format_args!("the key `{}` is given twice", key.text)));
        }
        visitor.visit_map(MapDeserializer::new(entries.into_iter()))
    }

    serde::forward_to_deserialize_any! {
        char bytes byte_buf unit unit_struct tuple tuple_struct struct identifier ignored_any
    }
}
