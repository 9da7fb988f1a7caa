//! Finds where a JSON value ends, and checks its syntax on the way.
//!
//! With `QUICK`, a function has no loop, and also gives `None` for what is merely rare: an escape, a
//! long string, or more than one space. The caller then asks again without `QUICK`.

use std::ops::Range;

use crate::fields::chunk::{Chunk, find, find_near};
use crate::fields::error::{Result, fail};
use crate::fields::limits::{MAX_DEPTH, TOO_DEEP};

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
    let Some(&first) = bytes.get(at) else { return malformed() };
    if is_opening(first) {
        return skip_nested(bytes, at, depth, |_| {});
    }
    skip_scalar::<false>(bytes, at, first).map_or_else(malformed, Ok)
}

#[inline(always)]
fn is_opening(byte: u8) -> bool {
    byte | 0x20 == b'{'
}

/// A member of an object.
pub struct Member {
    /// Without its quotes.
    pub name: Range<usize>,
    pub has_escapes: bool,
    pub value_start: usize,
}

/// Returns the position after the object or the array that starts at `at`. `visit` gets the
/// outermost members.
#[inline(always)]
pub fn skip_nested(
    bytes: &[u8],
    at: usize,
    depth: u32,
    mut visit: impl FnMut(Member),
) -> Result<usize> {
    let mut closers = [0; MAX_DEPTH as usize + 1];
    let closers = &mut closers[depth.min(MAX_DEPTH) as usize..];
    let mut walk = Walk { at, level: 0, closer: b']', is_first: true };
    loop {
        if walk.take_quick_steps(bytes, closers, &mut visit) {
            return Ok(walk.at);
        }
        match walk.step::<false>(bytes, closers, &mut visit) {
            Some(Walk { at, level: 0, .. }) => return Ok(at),
            Some(Walk { level, .. }) if level == closers.len() => return fail(TOO_DEEP),
            Some(next) => walk = next,
            None => return malformed(),
        }
    }
}

/// A position between two values, at any level.
#[derive(Clone, Copy)]
struct Walk {
    at: usize,
    level: usize,
    /// The bracket that ends this level. `closers` has that of each level.
    closer: u8,
    is_first: bool,
}

impl Walk {
    /// Returns whether it has reached the end.
    #[inline(never)]
    fn take_quick_steps(
        &mut self,
        bytes: &[u8],
        closers: &mut [u8],
        visit: &mut impl FnMut(Member),
    ) -> bool {
        let (mut walk, mut is_done) = (*self, false);
        while !is_done && let Some(next) = walk.step::<true>(bytes, closers, visit) {
            (walk, is_done) = (next, next.level == 0);
        }
        *self = walk;
        is_done
    }

    /// Moves past a closing bracket, past a scalar, or into a nested value.
    #[inline(always)]
    fn step<const QUICK: bool>(
        self,
        bytes: &[u8],
        closers: &mut [u8],
        visit: &mut impl FnMut(Member),
    ) -> Option<Self> {
        let Self { level, closer, .. } = self;
        let (mut byte, mut at) = next_token::<QUICK>(bytes, self.at)?;
        if byte == closer {
            let level = level.checked_sub(1)?;
            return Some(Self { at: at + 1, level, closer: *closers.get(level)?, is_first: false });
        }
        if !self.is_first {
            (byte, at) = next_token::<QUICK>(bytes, (byte == b',').then_some(at + 1)?)?;
        }
        let (mut name, mut has_escapes) = (0..0, false);
        if closer == b'}' {
            let start = (byte == b'"').then_some(at + 1)?;
            name = start..find_quote::<QUICK>(bytes, start, &mut has_escapes)?;
            (byte, at) = token_after::<QUICK>(bytes, name.end + 1, b':')?;
        }
        let next = if is_opening(byte) {
            let inner = Self { at: at + 1, level: level + 1, closer: byte + 2, is_first: true };
            match closers.get_mut(inner.level) {
                Some(closer) => *closer = inner.closer,
                None if QUICK => return None,
                None => {}
            }
            inner
        } else {
            Self { at: skip_scalar::<QUICK>(bytes, at, byte)?, is_first: false, ..self }
        };
        if level == 1 && closer == b'}' {
            visit(Member { name, has_escapes, value_start: at });
        }
        Some(next)
    }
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
    Some(find_quote::<QUICK>(bytes, opening_quote + 1, &mut false)? + 1)
}

/// Finds the end of a string.
#[inline(always)]
fn find_quote<const QUICK: bool>(
    bytes: &[u8],
    mut at: usize,
    has_escapes: &mut bool,
) -> Option<usize> {
    let special = |it: Chunk| it.equal(b'"').or(it.equal(b'\\')).or(it.at_most(0x1f));
    if QUICK {
        return find_near::<48>(bytes, at, special).filter(|at| bytes.get(*at) == Some(&b'"'));
    }
    loop {
        at = find(bytes, at, bytes.len(), special);
        at += match bytes.get(at..)? {
            [b'"', ..] => return Some(at),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            [b'\\', b'u', rest @ ..] if rest.get(..4)?.iter().all(u8::is_ascii_hexdigit) => 6,
            _ => return None,
        };
        *has_escapes = true;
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
fn skip_fraction<const QUICK: bool>(bytes: &[u8], mut at: usize) -> Option<usize> {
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
    let other = |it: Chunk| it.at_most(b'0' - 1).or(it.at_most(b'9').others());
    let end = match QUICK {
        true => find_near::<24>(bytes, at, other)?,
        false => find(bytes, at, bytes.len(), other),
    };
    (end > at).then_some(end)
}
