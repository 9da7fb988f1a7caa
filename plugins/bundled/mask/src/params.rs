//! Reads the parameters, and sorts the paths by the part of a record that they name.

use serde::Deserialize;
use tidegate_sdk::fields::{Path, Selection};

use crate::replacement::Replacement;

#[derive(Deserialize)]
pub struct Params {
    fields: Option<Vec<Path>>,
    keep: Option<Vec<Path>>,
    secret: Option<String>,
}

/// What the paths name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sense {
    Masked,
    Kept,
}

/// Each path is within its part, so an empty one is the whole part.
pub struct Paths {
    pub sense: Sense,
    pub key: Vec<Path>,
    pub value: Vec<Path>,
    pub headers: Vec<Path>,
}

impl Params {
    pub fn read(self) -> Result<(Paths, Replacement), String> {
        let (sense, all) = match (self.fields, self.keep) {
            (Some(fields), None) => (Sense::Masked, fields),
            (None, Some(keep)) => (Sense::Kept, keep),
            _ => return Err("give either `fields` or `keep`".into()),
        };
        if !(1..=Selection::MAX_PATHS).contains(&all.len()) {
            return Err(format!("name from 1 to {} fields", Selection::MAX_PATHS));
        }
        let mut paths = Paths { sense, key: Vec::new(), value: Vec::new(), headers: Vec::new() };
        for Path(names) in all {
            let (part, start) = match &*names[0] {
                "key" => (&mut paths.key, 1),
                "headers" => (&mut paths.headers, 1),
                first => (&mut paths.value, usize::from(first == "value")),
            };
            part.push(Path(names[start..].to_vec()));
        }
        Ok((paths, self.secret.map_or(Replacement::Blank, |secret| Replacement::Hash { secret })))
    }
}
