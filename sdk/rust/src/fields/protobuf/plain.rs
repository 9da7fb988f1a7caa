//! Moves quickly past the usual fields of a message.
//!
//! It never refuses. It stops at a field that it cannot vouch for, which the full reader then takes.

use super::schema::{Field, Kind, Protobuf};
use super::wire::Wire;
use crate::fields::chunk::{is_ascii, short_varint, skip_varint};
use crate::fields::limits::MAX_DEPTH;

const MAX_LEVELS: usize = 4;
/// A message's table has at most this many entries that stand for no field.
const MAX_GAPS: usize = 64;

/// What a field of one number must be like.
#[derive(Clone, Copy)]
pub struct Expected {
    /// `None` if the full reader must take it.
    wire: Option<Wire>,
    is_text: bool,
    /// The message that it holds.
    inner: Option<u32>,
}

/// A field's tag, and where its value starts and ends. The end is not checked.
#[inline(always)]
fn next_field(bytes: &[u8], at: usize) -> Option<(usize, usize, usize)> {
    let (tag, start) = short_varint(bytes, at)?;
    // These test single bits of the wire type. A `match` would jump through a table, which is slower.
    if tag & 7 == Wire::Sized as usize {
        let (size, start) = short_varint(bytes, start)?;
        Some((tag, start, start + size))
    } else if tag & 5 == 0 {
        Some((tag, start, skip_varint(bytes, start)?))
    } else {
        let is_fixed = tag & 3 == 1;
        is_fixed.then_some((tag, start, start + 8 - (tag & 4)))
    }
}

/// Leaves out the first fields, as long as they have another number.
#[inline(never)]
pub fn skip_other_fields(message: &[u8], number: u32) -> &[u8] {
    let mut at = 0;
    while let Some((tag @ 8.., _, end)) = next_field(message, at)
        && tag >> 3 != number as usize
        && end <= message.len()
    {
        at = end;
    }
    message.get(at..).unwrap_or(message)
}

impl Protobuf {
    /// A message's table, by field number.
    pub(super) fn expectations(&self, message: u32) -> Vec<Expected> {
        let expect = |field: Option<&Field>| {
            let kind = field.map(|it| it.kind);
            let inner = if let Some(Kind::Message(inner)) = kind { Some(inner) } else { None };
            let is_plain = inner.is_none_or(|inner| !self.message(inner).has_required);
            let wire = field.map(|it| it.wire).filter(|_| is_plain);
            let is_text = kind == Some(Kind::String);
            Expected { wire, is_text, inner }
        };
        let fields = self.fields_of(message);
        let last = fields.last().map_or(0, |it| it.number).min((fields.len() + MAX_GAPS) as u32);
        let numbered = (1..=last).map(|number| self.numbered(message, number));
        [None].into_iter().chain(numbered).map(expect).collect()
    }

    /// Leaves out the first fields, as long as they are valid. `depth` is theirs.
    #[inline(never)]
    pub(super) fn skip_valid_fields<'a>(
        &self,
        message: u32,
        bytes: &'a [u8],
        depth: u32,
    ) -> &'a [u8] {
        let table_of = |message: u32| self.tables.get(message as usize).map(Vec::as_slice);
        let mut valid_bytes = 0;
        let mut walk = || {
            let mut outer = [(&[][..], 0); MAX_LEVELS];
            let (mut table, mut end, mut level, mut at) = (table_of(message)?, bytes.len(), 0, 0);
            loop {
                let (tag, start, after) = next_field(bytes, at).filter(|it| it.2 <= end)?;
                let expected = table
                    .get(tag >> 3)
                    .filter(|it| it.wire.map(|it| it as usize) == Some(tag & 7))?;
                at = after;
                if let Some(inner) = expected.inner.filter(|_| start < after) {
                    *outer.get_mut(level)? = (table, end);
                    (table, end, level, at) = (table_of(inner)?, after, level + 1, start);
                    continue;
                }
                if expected.is_text && !is_ascii(bytes, start, after) {
                    return None::<()>;
                }
                while at == end && level > 0 {
                    level -= 1;
                    (table, end) = *outer.get(level)?;
                }
                if level == 0 {
                    valid_bytes = at;
                }
            }
        };
        if depth + (MAX_LEVELS as u32) < MAX_DEPTH {
            walk();
        }
        bytes.get(valid_bytes..).unwrap_or(bytes)
    }
}
