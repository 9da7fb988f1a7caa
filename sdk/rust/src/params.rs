//! Turns `--param KEY=VALUE` pairs into a plugin, through serde.

use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};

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
}

/// Builds a plugin from its parameters, as the broker does.
///
/// A field can be a string, a number, a `bool`, an enum of unit variants, an `Option`, a list
/// (`a,b,c`) or a map (`a:1,b:2`). A parameter with no field is an error. To check or prepare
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
        self.0.first().map(|(name, _)| seed.deserialize(Text(name))).transpose()
    }

    fn next_value_seed<S>(&mut self, seed: S) -> Result<S::Value, ParamError>
    where
        S: DeserializeSeed<'de>,
    {
        let (name, value) = self.0.split_off_first().expect("serde reads a key before its value");
        seed.deserialize(Text(value))
            .map_err(|why| ParamError(format!("parameter `{name}`: {why}")))
    }
}

/// One value, read as whatever type its field has.
struct Text<'a>(&'a str);

impl<'a> Text<'a> {
    fn items(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.0.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty())
    }
}

impl<'de> IntoDeserializer<'de, ParamError> for Text<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! parsed {
    ($($method:ident $visit:ident $expected:literal)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
            let wrong = |_| ParamError(format!("expected {}, not `{}`", $expected, self.0));
            visitor.$visit(self.0.trim().parse().map_err(wrong)?)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Text<'_> {
    type Error = ParamError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
        visitor.visit_str(self.0)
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

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, ParamError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ParamError> {
        visitor.visit_enum(self.0.trim().into_deserializer())
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
        visitor.visit_seq(SeqDeserializer::new(self.items().map(Text)))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
        let entries = self.items().map(|item| match item.split_once(':') {
            Some((key, value)) => Ok((Text(key.trim()), Text(value.trim()))),
            None => Err(ParamError(format!("expected KEY:VALUE, not `{item}`"))),
        });
        let entries = entries.collect::<Result<Vec<_>, _>>()?;
        visitor.visit_map(MapDeserializer::new(entries.into_iter()))
    }

    serde::forward_to_deserialize_any! {
        char str string bytes byte_buf unit unit_struct tuple tuple_struct struct identifier
        ignored_any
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
        };
        assert_eq!(configure(&params), Ok(expected));
    }

    #[test]
    fn an_error_names_the_parameter() {
        let cases = [
            (("strict", "true"), "the parameter `name` is missing"),
            (("nmae", "x"), "unknown parameter `nmae`; this plugin takes name, max-size"),
            (("strict", "yes"), "parameter `strict`: expected true or false, not `yes`"),
            (("max-size", "256"), "parameter `max-size`: invalid value: integer `256`"),
            (("pins", "x"), "parameter `pins`: expected KEY:VALUE, not `x`"),
        ];
        for (param, expected) in cases {
            let error = configure::<Plugin>(&[param]).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
