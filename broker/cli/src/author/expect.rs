//! `plugin test --expect`.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};

use crate::input;

/// Compares verdicts with a file: either an earlier `--output json`, or one line per sample with
/// a verdict's name, a partition, or an object of the fields that matter.
pub fn check(path: &Path, verdicts: &[Value]) -> Result<()> {
    let expected = parse(&input::read_text(path)?).with_context(|| path.display().to_string())?;
    let (path, wanted, got) = (path.display(), expected.len(), verdicts.len());
    ensure!(wanted == got, "{path} expects {wanted} verdicts, but there are {got} samples");
    let mut wrong = (1..).zip(expected.iter().zip(verdicts)).filter(|(_, (fields, verdict))| {
        fields.iter().any(|(name, value)| verdict.get(name) != Some(value))
    });
    if let Some((number, (expected, verdict))) = wrong.next() {
        let (count, expected) = (wrong.count() + 1, json!(expected));
        bail!(
            "{count} of {got} verdicts differ from {path}; sample {number} got {verdict}, not {expected}"
        );
    }
    Ok(())
}

fn parse(text: &str) -> Result<Vec<Map<String, Value>>> {
    #[derive(serde::Deserialize)]
    struct Report {
        verdicts: Vec<Map<String, Value>>,
    }
    if let Ok(Report { verdicts }) = serde_json::from_str(text) {
        return Ok(verdicts);
    }
    let field = |name: &str, value| Map::from_iter([(name.into(), value)]);
    let parse_line = |(number, line): (usize, &str)| match serde_json::from_str(line) {
        Ok(Value::Object(fields)) if !fields.is_empty() => Ok(fields),
        Ok(partition @ Value::Number(_)) => Ok(field("partition", partition)),
        Ok(name @ Value::String(_)) => Ok(field("verdict", name)),
        _ if line.chars().all(char::is_alphabetic) => Ok(field("verdict", line.into())),
        _ => {
            bail!("line {number}: expected a verdict such as `keep`, a partition, or a JSON object")
        }
    };
    input::numbered_lines(text).map(parse_line).collect()
}
