//! Finds where a JSON value ends, and checks its syntax on the way.
//!
//! With `QUICK`, a function has no loop, and also gives `None` for what is merely rare: an escape, a
//! long string, or more than one space. The caller then asks again without `QUICK`.

use super::survey::survey;
use crate::fields::chunk::{Chunk, find, find_near};
use crate::fields::error::{Result, fail};
use crate::fields::limits::deeper;

#[inline(always)]
pub fn malformed<T>() -> Result<T> {
    fail("it is not well-formed JSON")
}

#[inline(always)]
pub fn skip_space(bytes: &[u8], mut at: usize) -> usize {
    while let Some(b' ' | b'\n' | b'\r' | b'\t') = bytes.get(at) {
        at += 1;
    }
    at
}

/// The first byte from `at` on that is not a space, and its position.
#[inline(always)]
pub fn next_token<const QUICK: bool>(bytes: &[u8], at: usize) -> Option<(u8, usize)> {
    let byte = *bytes.get(at)?;
    if byte > b' ' {
        return Some((byte, at));
    }
    let at = if QUICK { at + usize::from(byte == b' ') } else { skip_space(bytes, at) };
    bytes.get(at).filter(|byte| **byte > b' ').map(|byte| (*byte, at))
}

/// Moves past `mark`, and returns the token after it.
#[inline(always)]
pub fn token_after<const QUICK: bool>(bytes: &[u8], at: usize, mark: u8) -> Option<(u8, usize)> {
    let at = if *bytes.get(at)? == mark {
        at
    } else if QUICK {
        return None;
    } else {
        Some(skip_space(bytes, at)).filter(|at| bytes.get(*at) == Some(&mark))?
    };
    next_token::<QUICK>(bytes, at + 1)
}

/// Returns the position after the value that starts at `at`.
pub fn skip_value(bytes: &[u8], at: usize, depth: u32) -> Result<usize> {
    let is_nested = matches!(bytes.get(at), Some(b'{' | b'['));
    let surveyed = if is_nested { survey(bytes, at, depth, |_| {}) } else { None };
    surveyed.map_or_else(|| skip_in_steps(bytes, at, depth), Ok)
}

/// The same, one value at a time.
pub(super) fn skip_in_steps(bytes: &[u8], at: usize, depth: u32) -> Result<usize> {
    let Some(&first) = bytes.get(at) else { return malformed() };
    if !matches!(first, b'{' | b'[') {
        return skip_scalar::<false>(bytes, at, first).map_or_else(malformed, Ok);
    }
    let (depth, mut inside) = (deeper(depth)?, Inside::new(bytes, at));
    while inside.next_name()?.is_some() {
        inside.at = skip_in_steps(bytes, inside.at, depth)?;
    }
    Ok(inside.at)
}

/// A position inside an object or an array.
pub struct Inside<'a> {
    bytes: &'a [u8],
    pub at: usize,
    is_object: bool,
    is_first: bool,
}

impl<'a> Inside<'a> {
    /// `at` is the position of the opening bracket.
    #[inline(always)]
    pub fn new(bytes: &'a [u8], at: usize) -> Self {
        Self { bytes, at: at + 1, is_object: bytes.get(at) == Some(&b'{'), is_first: true }
    }

    /// Moves to the next value, which the caller must then move past, or else past the closing
    /// bracket. Returns the member's name with its quotes, which is empty in an array.
    pub fn next_name(&mut self) -> Result<Option<&'a [u8]>> {
        let (bytes, close) = (self.bytes, if self.is_object { b'}' } else { b']' });
        let mut at = skip_space(bytes, self.at);
        match bytes.get(at) {
            Some(byte) if *byte == close => {
                self.at = at + 1;
                return Ok(None);
            }
            _ if self.is_first => self.is_first = false,
            Some(b',') => at = skip_space(bytes, at + 1),
            _ => return malformed(),
        }
        if !self.is_object {
            self.at = at;
            return Ok(Some(&[]));
        }
        let Some((name, value_start)) = take_name(bytes, at) else { return malformed() };
        self.at = value_start;
        Ok(Some(name))
    }
}

/// Returns a member's name with its quotes, and the position of its value.
pub fn take_name(bytes: &[u8], at: usize) -> Option<(&[u8], usize)> {
    let end = skip_string::<false>(bytes, (*bytes.get(at)? == b'"').then_some(at)?)?;
    Some((&bytes[at..end], token_after::<false>(bytes, end, b':')?.1))
}

/// `first` is the byte at `at`.
#[inline(always)]
pub fn skip_scalar<const QUICK: bool>(bytes: &[u8], at: usize, first: u8) -> Option<usize> {
    if first == b'"' {
        return skip_string::<QUICK>(bytes, at);
    }
    if first <= b'9' {
        let end = skip_integer::<QUICK>(bytes, at, first)?;
        return if ends_number(bytes, end) {
            Some(end)
        } else {
            skip_fraction::<QUICK>(bytes, end)
        };
    }
    let is_false = first == b'f';
    let at = at + usize::from(is_false);
    let word = bytes.get(at..)?.first_chunk()?;
    (if is_false { word == b"alse" } else { word == b"true" || word == b"null" }).then_some(at + 4)
}

#[inline(always)]
pub fn skip_string<const QUICK: bool>(bytes: &[u8], opening_quote: usize) -> Option<usize> {
    let special = |it: Chunk| it.equal(b'"').or(it.equal(b'\\')).or(it.at_most(0x1f));
    let mut at = opening_quote + 1;
    if QUICK {
        let at = find_near::<48>(bytes, at, special)?;
        return (bytes.get(at) == Some(&b'"')).then_some(at + 1);
    }
    loop {
        at = find(bytes, at, bytes.len(), special);
        at += match bytes.get(at..)? {
            [b'"', ..] => return Some(at + 1),
            escape => escape_bytes(escape)?,
        };
    }
}

/// The length of the escape that these bytes start with.
#[inline(always)]
pub(super) fn escape_bytes(bytes: &[u8]) -> Option<usize> {
    match bytes {
        [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => Some(2),
        [b'\\', b'u', rest @ ..] => rest.get(..4)?.iter().all(u8::is_ascii_hexdigit).then_some(6),
        _ => None,
    }
}

/// Moves past a number's sign and its whole part. `first` is the byte at `at`.
#[inline(always)]
pub fn skip_integer<const QUICK: bool>(bytes: &[u8], at: usize, first: u8) -> Option<usize> {
    let (first, at) = if first == b'-' { (*bytes.get(at + 1)?, at + 1) } else { (first, at) };
    if first == b'0' { Some(at + 1) } else { skip_digits::<QUICK>(bytes, at) }
}

/// Whether no fraction and no exponent is at `at`.
#[inline(always)]
pub fn ends_number(bytes: &[u8], at: usize) -> bool {
    bytes.get(at).is_none_or(|next| *next != b'.' && next | 0x20 != b'e')
}

#[inline(always)]
pub(super) fn skip_fraction<const QUICK: bool>(bytes: &[u8], mut at: usize) -> Option<usize> {
    if bytes.get(at) == Some(&b'.') {
        at = skip_digits::<QUICK>(bytes, at + 1)?;
    }
    if bytes.get(at).is_none_or(|next| next | 0x20 != b'e') {
        return Some(at);
    }
    let has_sign = matches!(bytes.get(at + 1).filter(|_| !QUICK)?, b'+' | b'-');
    skip_digits::<QUICK>(bytes, at + 1 + usize::from(has_sign))
}

/// There must be at least one.
#[inline(always)]
fn skip_digits<const QUICK: bool>(bytes: &[u8], at: usize) -> Option<usize> {
    let other = |it: Chunk| it.digits().others();
    let end = match QUICK {
        true => find_near::<24>(bytes, at, other)?,
        false => find(bytes, at, bytes.len(), other),
    };
    (end > at).then_some(end)
}
