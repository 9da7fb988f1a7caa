//! Finds where a JSON value ends, and checks its syntax on the way.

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

/// Returns the position after the value that starts at `at`.
#[inline(always)]
pub fn skip_value(bytes: &[u8], at: usize, depth: u32) -> Result<usize> {
    let word =
        |word: &[u8]| if bytes[at..].starts_with(word) { Ok(at + word.len()) } else { malformed() };
    match bytes.get(at) {
        Some(b'"') => skip_string(bytes, at),
        Some(b'-' | b'0'..=b'9') => skip_number(bytes, at),
        Some(b'{' | b'[') => skip_nested(bytes, at, depth),
        Some(b't') => word(b"true"),
        Some(b'f') => word(b"false"),
        Some(b'n') => word(b"null"),
        _ => malformed(),
    }
}

fn skip_nested(bytes: &[u8], at: usize, depth: u32) -> Result<usize> {
    let (depth, mut inside) = (deeper(depth)?, Inside::new(bytes, at));
    while inside.next_name()?.is_some() {
        inside.at = skip_value(bytes, inside.at, depth)?;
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
    #[inline(always)]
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
        if bytes.get(at) != Some(&b'"') {
            return malformed();
        }
        let end = skip_string(bytes, at)?;
        let colon = skip_space(bytes, end);
        if bytes.get(colon) != Some(&b':') {
            return malformed();
        }
        self.at = skip_space(bytes, colon + 1);
        Ok(Some(&bytes[at..end]))
    }
}

#[inline(always)]
pub fn skip_string(bytes: &[u8], opening_quote: usize) -> Result<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    let mut at = opening_quote + 1;
    loop {
        // Look at eight bytes at once for the first that ends the plain text.
        if let Some(chunk) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
            let word = u64::from_le_bytes(*chunk);
            let special =
                (equal(word, b'"') | equal(word, b'\\') | below(word, b' ')) & (ONES << 7);
            if special == 0 {
                at += 8;
                continue;
            }
            at += special.trailing_zeros() as usize / 8;
        }
        match bytes.get(at) {
            Some(b'"') => return Ok(at + 1),
            Some(b'\\') => at = skip_escape(bytes, at)?,
            Some(b' '..) => at += 1,
            _ => return malformed(),
        }
    }
}

fn skip_escape(bytes: &[u8], at: usize) -> Result<usize> {
    let is_hex = |digits: &[u8]| digits.iter().all(u8::is_ascii_hexdigit);
    match bytes.get(at + 1) {
        Some(b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't') => Ok(at + 2),
        Some(b'u') if bytes.get(at + 2..at + 6).is_some_and(is_hex) => Ok(at + 6),
        _ => malformed(),
    }
}

fn skip_number(bytes: &[u8], mut at: usize) -> Result<usize> {
    let digits = |from: usize| {
        let count = bytes[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        if count > 0 { Ok(from + count) } else { malformed() }
    };
    at += usize::from(bytes[at] == b'-');
    at = if bytes.get(at) == Some(&b'0') { at + 1 } else { digits(at)? };
    if bytes.get(at) == Some(&b'.') {
        at = digits(at + 1)?;
    }
    if let Some(b'e' | b'E') = bytes.get(at) {
        at = digits(at + 1 + usize::from(matches!(bytes.get(at + 1), Some(b'+' | b'-'))))?;
    }
    Ok(at)
}
