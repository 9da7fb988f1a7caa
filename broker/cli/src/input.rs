//! Reads what users type and save.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail};
use chrono::{DateTime, NaiveDateTime};
use java_properties::PropertiesIter;
use serde::de::{DeserializeOwned, Error, IntoDeserializer};
use serde::{Deserialize, Deserializer};
use tidegate_plugin_api::MAX_MODULE_BYTES;

use crate::error::Mistake;

/// Reads a file, or stdin for `-`.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    const LIMIT_BYTES: usize = MAX_MODULE_BYTES;
    let read = || {
        let source: Box<dyn Read> = match path.to_str() {
            Some("-") => Box::new(std::io::stdin()),
            _ => Box::new(std::fs::File::open(path)?),
        };
        let mut bytes = Vec::new();
        source.take(LIMIT_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    let bytes = read().with_context(|| format!("cannot read {}", path.display()))?;
    if bytes.len() > LIMIT_BYTES {
        bail!("{} is larger than {} MiB", path.display(), LIMIT_BYTES >> 20);
    }
    Ok(bytes)
}

/// Reads text as if it had been saved with no byte-order mark and with plain line feeds.
pub fn read_text(path: &Path) -> Result<String> {
    let Ok(text) = String::from_utf8(read_bytes(path)?) else {
        bail!("{} is not UTF-8 text; save it as UTF-8", path.display());
    };
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// Reads a Java properties file. As in Kafka, the last of two values counts, and values are trimmed.
pub fn read_properties(path: &Path) -> Result<BTreeMap<String, String>> {
    // Java reads these files as Latin-1, but editors have saved them as UTF-8 for years.
    let (text, mut properties) = (read_text(path)?, BTreeMap::new());
    PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
        .read_into(|key, value| drop(properties.insert(key, value.trim().to_owned())))
        .with_context(|| path.display().to_string())?;
    Ok(properties)
}

pub fn json_object(text: &str) -> Result<std::sync::Arc<str>, serde_json::Error> {
    serde_json::from_str::<serde_json::Map<_, _>>(text).map(|_| text.into())
}

/// The lines that are not blank, with their numbers.
pub fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty())
}

/// Parses `KEY=VALUE`.
pub fn pair(text: &str) -> Result<(String, String)> {
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
        _ => bail!("expected KEY=VALUE"),
    }
}

/// Collects the pairs of a repeated flag. A key with two different values is an error, because
/// keeping the last would silently drop the other.
pub fn distinct(
    flag: &str,
    pairs: Vec<(String, String)>,
) -> Result<BTreeMap<String, String>, Mistake> {
    let mut all = BTreeMap::new();
    for (key, value) in pairs {
        if all.insert(key.clone(), value).is_some_and(|earlier| earlier != all[&key]) {
            return Err(Mistake(format!(
                "{flag} {key} is given twice; give it once, with a list if it takes one"
            )));
        }
    }
    Ok(all)
}

/// Parses `KEY=VALUE` or `KEY=@FILE`.
pub fn param(text: &str) -> Result<(String, String), String> {
    let parse = || pair(text).and_then(|(key, value)| Ok((key, expand(&value, Path::new(""))?)));
    parse().map_err(|error| format!("{error:#}"))
}

/// Replaces `@FILE` with the text of that file in `folder`. `@@` stands for one `@`.
pub fn expand(value: &str, folder: &Path) -> Result<String> {
    match value.strip_prefix('@') {
        Some(literal) if literal.starts_with('@') => Ok(literal.into()),
        Some(file) => Ok(read_text(&folder.join(file))?.trim_end_matches('\n').into()),
        None => Ok(value.into()),
    }
}

/// Parses the name of one of the admin API's enum values, such as `shadow` or `describe-configs`.
pub fn named<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let mut name = String::new();
    for (before, letter) in " ".chars().chain(text.trim().chars()).zip(text.trim().chars()) {
        // Kafka's tools write `DescribeConfigs`.
        name.extend((before.is_lowercase() && letter.is_uppercase()).then_some('-'));
        name.push(if letter == '_' { '-' } else { letter.to_ascii_lowercase() });
    }
    // Refuse `unspecified`, which protobuf adds to every enum.
    let name = if name == "unspecified" { String::new() } else { name };
    T::deserialize(name.into_deserializer())
        .map_err(|error: serde::de::value::Error| error.to_string().replace("`unspecified`, ", ""))
}

/// Reads one of the admin API's enum values from a file, as [`named`] does from a flag.
pub struct Named<T>(pub T);

impl<'de, T: DeserializeOwned> Deserialize<'de> for Named<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        named(&String::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

/// Reads the values that [`Named`] does, as a list or as one comma-separated string.
pub fn named_list<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a name, or a list of names")]
    enum Names {
        One(String),
        Several(Vec<String>),
    }
    let text = match Names::deserialize(deserializer)? {
        Names::One(text) => text,
        Names::Several(names) => names.join(","),
    };
    text.split_terminator(',').map(|name| named(name).map_err(D::Error::custom)).collect()
}

/// Parses RFC 3339, or milliseconds since the Unix epoch. As in Kafka's tools, no zone means UTC.
pub fn time(text: &str) -> Result<i64> {
    /// From 1973 to the year 5138. A number outside this range is in another unit.
    const LIKELY_MS: std::ops::Range<i64> = 100_000_000_000..100_000_000_000_000;
    match text.parse() {
        Ok(ms) if ms == 0 || LIKELY_MS.contains(&ms) => return Ok(ms),
        Ok(_) => {
            bail!("a number is read as Unix milliseconds, which have 13 digits; add 000 to seconds")
        }
        Err(_) => {}
    }
    let zoned = DateTime::parse_from_rfc3339(text)
        .or_else(|_| DateTime::parse_from_str(text, "%FT%T%.f%#z"));
    let parsed = zoned
        .map(|time| time.naive_utc())
        .or_else(|_| text.replace(' ', "T").parse::<NaiveDateTime>());
    let time = parsed
        .ok()
        .context("expected a time such as 2030-01-31T12:00:00Z, or Unix milliseconds")?;
    Ok(time.and_utc().timestamp_millis())
}

#[test]
fn a_time_is_read_as_kafkas_tools_read_it_or_refused() {
    let same = [
        "2026-12-31T07:00:00.000",
        "2026-12-31 07:00:00",
        "2026-12-31T07:00:00Z",
        "2026-12-31T08:00:00.000+01",
        "2026-12-31T08:00:00.000+0100",
        "1798700400000",
    ];
    for text in same {
        assert_eq!(time(text).unwrap(), 1_798_700_400_000, "{text}");
    }
    for text in ["1798700400", "1798700400000000", "20261231", "-5", "31/12/2026"] {
        assert!(time(text).is_err(), "{text}");
    }
}

#[test]
fn a_parameter_file_reads_the_same_however_it_was_saved() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("pins"), "\u{feff}a:1\r\nb:2\rc:3\r\n\r\n").unwrap();
    assert_eq!(expand("@pins", folder.path()).unwrap(), "a:1\nb:2\nc:3");
    assert_eq!(expand("@@pins", folder.path()).unwrap(), "@pins");
}
