//! Reads manifests from YAML, JSON and TOML, and refuses a value that the format would alter.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use anyhow::{Result, anyhow};
use serde::de::{DeserializeOwned, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::manifest::{Manifest, or_empty};
use crate::input;

/// Replacements for the parsers' messages about a value of the wrong type.
const REWORDINGS: [(&str, &str); 6] = [
    ("invalid u32", "expected u32"),
    ("expected u32", "expected a whole number from 0"),
    ("expected mapping start", "expected keys with values, such as `name: orders`"),
    ("expected sequence start", "expected a list, with `- ` before each entry"),
    ("expected string scalar", "expected one value"),
    ("\n", "; "),
];

/// A line's number, and what is wrong there.
type Fault = (usize, String);

pub fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

/// Returns one manifest for each YAML document, or one for a JSON or TOML file. A file with only
/// blank lines and comments gives none.
pub fn read(path: &Path) -> Result<Vec<Manifest>> {
    let text = input::read_text(path)?;
    let parsed = if has_extension(path, "toml") { from_toml(&text) } else { from_yaml(&text) };
    parsed.map_err(|(number, reason)| {
        let line = text.lines().nth(number.saturating_sub(1)).unwrap_or_default().trim();
        let reason =
            REWORDINGS.iter().fold(reason, |reason, (theirs, ours)| reason.replace(theirs, ours));
        anyhow!("{} line {number} (`{line}`): {reason}", path.display())
    })
}

/// The top-level keys of the text, if it is YAML, JSON or TOML.
pub fn top_keys(text: &str) -> Option<Vec<String>> {
    type Top = BTreeMap<String, IgnoredAny>;
    let documents =
        yaml::<Top>(text).ok().or_else(|| Some(vec![toml::from_str::<Top>(text).ok()?]))?;
    Some(documents.into_iter().flat_map(Top::into_keys).collect())
}

fn must_quote(name: &str, format: &str) -> String {
    format!("put the value of {name} in quotes, or {format} alters it")
}

fn from_toml(text: &str) -> Result<Vec<Manifest>, Fault> {
    let line_of = |span: Option<std::ops::Range<usize>>| {
        text[..span.map_or(0, |span| span.start)].matches('\n').count() + 1
    };
    let manifest =
        toml::from_str(text).map_err(|error| (line_of(error.span()), error.message().into()))?;
    let document = toml_edit::ImDocument::parse(text)
        .map_err(|error| (line_of(error.span()), error.message().into()))?;
    let mut params = TomlParams { text, altered: None };
    toml_edit::visit::Visit::visit_table(&mut params, &document);
    match params.altered {
        Some((name, value)) => Err((line_of(value.span()), must_quote(name, "TOML"))),
        None => Ok(Vec::from_iter((!document.is_empty()).then_some(manifest))),
    }
}

/// Finds a parameter whose text TOML would change. For example, `1.10` would become `1.1`.
struct TomlParams<'a> {
    text: &'a str,
    altered: Option<(&'a str, &'a toml_edit::Value)>,
}

impl<'a> toml_edit::visit::Visit<'a> for TomlParams<'a> {
    fn visit_table_like_kv(&mut self, key: &'a str, item: &'a toml_edit::Item) {
        let Some(params) = item.as_table_like().filter(|_| key == "params") else {
            return self.visit_item(item);
        };
        for (name, value) in params.iter().filter_map(|(name, it)| Some((name, it.as_value()?))) {
            let mut scalars = value.as_array().into_iter().flatten().chain([value]);
            self.altered =
                self.altered.or(scalars.find(|it| self.is_altered(it)).map(|it| (name, it)));
        }
    }
}

impl TomlParams<'_> {
    fn is_altered(&self, value: &toml_edit::Value) -> bool {
        let read = match value {
            toml_edit::Value::Integer(number) => Value::from(*number.value()),
            toml_edit::Value::Float(number) => Value::from(*number.value()),
            other => return other.is_datetime(),
        };
        // In TOML, `86_400_000` is only ever meant as a number.
        let typed = value.span().map(|span| self.text[span].replace('_', ""));
        typed != Some(read.to_string())
    }
}

fn from_yaml(text: &str) -> Result<Vec<Manifest>, Fault> {
    let fault = |error: serde_saphyr::Error| {
        let reason = error.without_snippet().to_string();
        let reason = reason.rsplit_once(" at line ").map_or(&*reason, |(reason, _)| reason);
        (error.location().map_or(1, |place| place.line() as usize), reason.into())
    };
    let manifests = yaml(text).map_err(fault)?;
    match yaml::<Outline>(text)
        .map_err(fault)?
        .iter()
        .find_map(|outline| outline.altered_param(text))
    {
        Some((line, name)) => Err((line, must_quote(name, "YAML"))),
        None => Ok(manifests),
    }
}

/// Only `true` and `false` are booleans, so `NO` and `on` stay text.
fn yaml<T: DeserializeOwned>(source: &str) -> Result<Vec<T>, serde_saphyr::Error> {
    serde_saphyr::from_multiple_with_options(
        source,
        serde_saphyr::options! { strict_booleans: true },
    )
}

/// A YAML document or entry, reduced to its parameters and their positions in the text.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outline {
    #[serde(deserialize_with = "or_empty")]
    attachments: Vec<Self>,
    #[serde(deserialize_with = "or_empty")]
    views: Vec<Self>,
    #[serde(deserialize_with = "or_empty")]
    filters: Vec<Self>,
    #[serde(deserialize_with = "or_empty")]
    params: BTreeMap<String, Spanned<Param>>,
}

impl Outline {
    /// The line and name of a parameter whose text YAML would change. For example, `1.10` would
    /// become `1.1`.
    fn altered_param(&self, source: &str) -> Option<(usize, &str)> {
        let own =
            self.params.iter().find_map(|(name, it)| Some((altered_line(it, source)?, &**name)));
        let mut entries = self.attachments.iter().chain(&self.views).chain(&self.filters);
        own.or_else(|| entries.find_map(|entry| entry.altered_param(source)))
    }
}

enum Param {
    /// A null, a boolean or a number, as it would be stored.
    Converted(Value),
    List(Vec<Spanned<Param>>),
    /// Text, or a structure such as a schema, in which a number is a number.
    Other,
}

fn altered_line(Spanned { value, defined, .. }: &Spanned<Param>, source: &str) -> Option<usize> {
    match value {
        // Refuse `null`, which is what a template writes for a missing value.
        Param::Converted(Value::Null) => Some(defined.line() as usize),
        Param::Converted(stored) => {
            let (start, length) = (defined.span().byte_offset(), defined.span().byte_len());
            let typed =
                start.zip(length).and_then(|(at, n)| source.get(at as usize..(at + n) as usize));
            (typed != Some(&stored.to_string())).then_some(defined.line() as usize)
        }
        Param::List(items) => items.iter().find_map(|item| altered_line(item, source)),
        Param::Other => None,
    }
}

impl<'de> Deserialize<'de> for Param {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ParamVisitor)
    }
}

struct ParamVisitor;

macro_rules! converted {
    ($($method:ident($type:ty))*) => {$(
        fn $method<E>(self, value: $type) -> Result<Param, E> {
            Ok(Param::Converted(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for ParamVisitor {
    type Value = Param;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a parameter's value")
    }

    converted!(visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64));

    fn visit_unit<E>(self) -> Result<Param, E> {
        Ok(Param::Converted(Value::Null))
    }

    fn visit_str<E>(self, _: &str) -> Result<Param, E> {
        Ok(Param::Other)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Param, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Param::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Param, A::Error> {
        IgnoredAny.visit_map(entries).map(|_| Param::Other)
    }
}
