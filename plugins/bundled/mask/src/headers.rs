//! Masks a record's headers.

use tidegate_sdk::fields::{Part, Path, is_spelling_of};
use tidegate_sdk::{Header, Record};

use crate::params::Sense;
use crate::replacement::Replacement;

pub struct HeaderMask {
    sense: Sense,
    /// An empty name stands for all.
    names: Vec<String>,
}

/// Without such a header, the key or the value would no longer decode.
fn is_schema_id(name: &str) -> bool {
    name == Part::Key.id_header() || name == Part::Value.id_header()
}

impl HeaderMask {
    pub fn new(sense: Sense, paths: Vec<Path>) -> Result<Self, String> {
        let names: Vec<_> = paths.iter().map(Path::to_string).collect();
        match names.iter().find(|name| sense == Sense::Masked && is_schema_id(name)) {
            Some(name) => Err(format!(
                "the header `{name}` cannot be masked, because consumers need it to decode"
            )),
            None => Ok(Self { sense, names }),
        }
    }

    fn masks(&self, name: &str) -> bool {
        !is_schema_id(name)
            && match self.sense {
                Sense::Masked => {
                    self.names.iter().any(|it| it.is_empty() || is_spelling_of(it, name))
                }
                Sense::Kept => !self.names.iter().any(|it| it.is_empty() || it == name),
            }
    }

    /// The new headers, if they differ.
    pub fn apply(&self, record: &Record, replacement: &Replacement) -> Option<Vec<Header>> {
        record.headers().find(|(name, _)| self.masks(name))?;
        let masked = record.headers().filter_map(|(name, value)| {
            let value = if self.masks(&name) {
                Some(replacement.header(value)?)
            } else {
                value.map(Vec::from)
            };
            Some(Header { name: name.into(), value })
        });
        Some(masked.collect())
    }
}
