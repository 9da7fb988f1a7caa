//! Reads what users type and save.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail};
use chrono::DateTime;
use serde::de::{DeserializeOwned, IntoDeserializer};
use tidegate_plugin_api::MAX_MODULE_BYTES;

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
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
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
    let name = text.to_lowercase().replace('_', "-");
    // Protobuf gives every enum this value, and it is not one to choose.
    let name = if name == "unspecified" { String::new() } else { name };
    T::deserialize(name.into_deserializer())
        .map_err(|error: serde::de::value::Error| error.to_string().replace("`unspecified`, ", ""))
}

/// Parses RFC 3339, or milliseconds since the Unix epoch.
pub fn time(text: &str) -> Result<i64> {
    let from_rfc3339 = |_| DateTime::parse_from_rfc3339(text).map(|time| time.timestamp_millis());
    let parsed = text.parse().or_else(from_rfc3339);
    parsed.ok().context("expected a time such as 2030-01-31T12:00:00Z, or Unix milliseconds")
}

#[test]
fn a_parameter_file_reads_the_same_however_it_was_saved() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("pins"), "\u{feff}a:1\r\nb:2\r\n\r\n").unwrap();
    assert_eq!(expand("@pins", folder.path()).unwrap(), "a:1\nb:2");
    assert_eq!(expand("@@pins", folder.path()).unwrap(), "@pins");
}
