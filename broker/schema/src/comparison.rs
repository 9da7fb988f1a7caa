//! What the formats share when they compare two versions.

use crate::limits::MAX_STEPS;

/// Why a reader cannot read a writer's data. It starts with the place in the schema.
pub(crate) type Verdict = Result<(), String>;

/// What messages call the two versions, such as "the new schema" and "version 3".
#[derive(Clone, Copy)]
pub(crate) struct Roles<'a> {
    pub reader: &'a str,
    pub writer: &'a str,
}

/// Counts work. Small schemas can have very many pairs of parts to compare.
#[derive(Default)]
pub(crate) struct Steps(usize);

impl Steps {
    pub fn take(&mut self, count: usize) -> Verdict {
        self.0 += count;
        if self.0 > MAX_STEPS {
            return Err(format!("comparing the schemas takes more than {MAX_STEPS} steps"));
        }
        Ok(())
    }
}

/// The path to a field. A long one keeps only its end.
pub(crate) fn child(path: &str, field: &str) -> String {
    const MAX_BYTES: usize = 200;
    let field = &field[..field.floor_char_boundary(MAX_BYTES)];
    let whole = if path.is_empty() { field.into() } else { format!("{path}.{field}") };
    match whole.len().saturating_sub(MAX_BYTES) {
        0 => whole,
        excess => format!("...{}", &whole[whole.ceil_char_boundary(excess)..]),
    }
}

pub(crate) fn refuse(path: &str, reason: impl std::fmt::Display) -> Verdict {
    Err(if path.is_empty() { reason.to_string() } else { format!("field {path}: {reason}") })
}
