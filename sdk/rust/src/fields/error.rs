//! Why a key or a value cannot be read.

use std::borrow::Cow;
use std::fmt;

use super::chunk::{Block, is_ascii};

pub(super) type Result<T> = std::result::Result<T, Unreadable>;

/// Why a key or a value cannot be read. It quotes only the schema and never the record, so it is
/// safe to log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreadable(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    /// Field names from the inside out.
    path: Vec<String>,
    reason: Cow<'static, str>,
}

/// A recursive schema would otherwise fill the reason with one name.
const MAX_NAMES: usize = 8;

impl Unreadable {
    #[cold]
    #[inline(never)]
    pub fn new(reason: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new(Details { path: Vec::new(), reason: reason.into() }))
    }

    /// Says that the fault is inside this field.
    #[cold]
    #[inline(never)]
    pub(super) fn within(mut self, field: &str) -> Self {
        self.0.path.push(field.into());
        self
    }
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { path, reason } = &*self.0;
        for (index, name) in path.iter().rev().take(MAX_NAMES).enumerate() {
            write!(f, "{}{name}", if index == 0 { "at " } else { "." })?;
        }
        match path.len() {
            0 => f.write_str(reason),
            1..=MAX_NAMES => write!(f, ": {reason}"),
            _ => write!(f, "…: {reason}"),
        }
    }
}

impl std::error::Error for Unreadable {}

#[inline(always)]
pub(super) fn fail<T>(reason: &'static str) -> Result<T> {
    Err(Unreadable::new(reason))
}

#[inline(always)]
pub(super) fn utf8(bytes: &[u8]) -> Result<&str> {
    // The standard library reads a short string byte by byte.
    let (blocks, rest) = bytes.as_chunks();
    if !blocks.iter().any(|block| Block::load(block).has(|chunk| chunk))
        && is_ascii(bytes, bytes.len() - rest.len(), bytes.len())
    {
        // SAFETY: ASCII is UTF-8.
        return Ok(unsafe { str::from_utf8_unchecked(bytes) });
    }
    str::from_utf8(bytes).or_else(|_| fail("a string is not UTF-8"))
}
