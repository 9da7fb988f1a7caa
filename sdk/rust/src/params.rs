//! Turns `--param KEY=VALUE` pairs into a plugin, through serde.

use std::fmt;

use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};

use crate::value::Value;

/// Why a plugin refuses its parameters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParamError(String);

impl fmt::Display for ParamError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ParamError {}

impl de::Error for ParamError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self(message.to_string())
    }

    fn missing_field(name: &'static str) -> Self {
        Self(format!("the parameter `{name}` is missing"))
    }

    fn duplicate_field(name: &'static str) -> Self {
        Self(format!("the parameter `{name}` is given twice"))
    }
}

/// A parameter's text as it was given, for a plugin that parses it itself. Unlike a `String`, it
/// takes text that is a JSON list.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename = "tidegate_sdk::Verbatim")]
pub struct Verbatim(pub String);

/// Builds a plugin from its parameters, as the broker does.
///
/// A field can be a string, a number, a `bool`, an enum of unit variants, an `Option`, a list
/// (`a,b` or `["a", "b"]`) or a map (`a:1,b:2` or `{"a": 1}`). A parameter with no field is an
/// error, and so is a list for a field that takes one value. To check or prepare
/// the values, put `#[serde(try_from = "Params")]` on the plugin.
pub fn configure<T: DeserializeOwned>(params: &[(&str, &str)]) -> Result<T, ParamError> {
    T::deserialize(Params(params))
}

/// The parameters that are not read yet.
struct Params<'a>(&'a [(&'a str, &'a str)]);

impl Params<'_> {
    fn refuse_all_but(&self, known: &[&str]) -> Result<(), ParamError> {
        let Some((name, _)) = self.0.iter().find(|(name, _)| !known.contains(name)) else {
            return Ok(());
        };
        let known = if known.is_empty() { "none".into() } else { known.join(", ") };
        Err(ParamError(format!("unknown parameter `{name}`; this plugin takes {known}")))
    }
}

impl<'de> de::Deserializer<'de> for Params<'_> {
    type Error = ParamError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
        visitor.visit_map(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ParamError> {
        self.refuse_all_but(fields)?;
        visitor.visit_map(self)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, ParamError> {
        self.refuse_all_but(&[])?;
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, ParamError> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit seq
        tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de> de::MapAccess<'de> for Params<'_> {
    type Error = ParamError;

    fn next_key_seed<S>(&mut self, seed: S) -> Result<Option<S::Value>, ParamError>
    where
        S: DeserializeSeed<'de>,
    {
        self.0.first().map(|(name, _)| seed.deserialize(name.into_deserializer())).transpose()
    }

    fn next_value_seed<S>(&mut self, seed: S) -> Result<S::Value, ParamError>
    where
        S: DeserializeSeed<'de>,
    {
        let (name, value) = self.0.split_off_first().expect("serde reads a key before its value");
        seed.deserialize(Value::new(value))
            .map_err(|why| ParamError(format!("parameter `{name}`: {why}")))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::configure;

    #[derive(Debug, Default, PartialEq, serde::Deserialize)]
    #[serde(rename_all = "kebab-case")]
    struct Plugin {
        name: String,
        max_size: Option<u8>,
        strict: Option<bool>,
        fields: Option<Vec<String>>,
        pins: Option<BTreeMap<String, u32>>,
        side: Option<Side>,
        raw: Option<super::Verbatim>,
    }

    #[derive(Debug, PartialEq, serde::Deserialize)]
    #[serde(rename_all = "kebab-case")]
    enum Side {
        Left,
    }

    #[test]
    fn reads_each_value_as_its_field_type() {
        let params = [
            ("name", "12"),
            ("max-size", "12"),
            ("strict", "true"),
            ("fields", "a, b.c"),
            ("pins", "x:1\r\n\r\ny: 2\r\n"),
        ];
        let expected = Plugin {
            name: "12".into(),
            max_size: Some(12),
            strict: Some(true),
            fields: Some(vec!["a".into(), "b.c".into()]),
            pins: Some([("x".into(), 1), ("y".into(), 2)].into()),
            ..Plugin::default()
        };
        assert_eq!(configure(&params), Ok(expected));
    }

    #[test]
    fn reads_json_lists_and_maps_and_any_letter_case() {
        let params = [
            ("name", "[a-z]"),
            ("strict", "True"),
            ("side", "LEFT"),
            ("fields", r#"["a,b", 1.10, "[1]"]"#),
            ("pins", r#"{"x:y": 1, "z": "2"}"#),
            ("raw", "[1]"),
        ];
        let expected = Plugin {
            name: "[a-z]".into(),
            max_size: None,
            strict: Some(true),
            fields: Some(vec!["a,b".into(), "1.10".into(), "[1]".into()]),
            pins: Some([("x:y".into(), 1), ("z".into(), 2)].into()),
            side: Some(Side::Left),
            raw: Some(super::Verbatim("[1]".into())),
        };
        assert_eq!(configure(&params), Ok(expected));
    }

    #[test]
    fn refuses_a_parameter_that_is_given_twice() {
        let error = configure::<Plugin>(&[("name", "a"), ("name", "b")]).unwrap_err();
        assert_eq!(error.to_string(), "the parameter `name` is given twice");
    }

    #[test]
    fn an_error_names_the_parameter() {
        let cases = [
            (("strict", "true"), "the parameter `name` is missing"),
            (("nmae", "x"), "unknown parameter `nmae`; this plugin takes name, max-size"),
            (("strict", "yes"), "parameter `strict`: expected true or false, not `yes`"),
            (("max-size", "256"), "parameter `max-size`: invalid value: integer `256`"),
            (("pins", "x"), "parameter `pins`: expected KEY:VALUE, not `x`"),
            (("pins", "x:1,x:2"), "parameter `pins`: the key `x` is given twice"),
            (("pins", r#"{"x":1,"x":2}"#), "parameter `pins`: the key `x` is given twice"),
            (("pins", "{x: 1}"), "parameter `pins`: expected a map"),
            (("name", r#"["a", "b"]"#), "parameter `name`: expected one value, not a list"),
            (("fields", "[a, b]"), "parameter `fields`: expected a list"),
            (("fields", r#"{"a": "b"}"#), "parameter `fields`: expected a list"),
            (("fields", r#"[["a"]]"#), "parameter `fields`: expected one value, not a list"),
            (("fields", "[null]"), "parameter `fields`: an item has no value"),
        ];
        for (param, expected) in cases {
            let error = configure::<Plugin>(&[param]).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
