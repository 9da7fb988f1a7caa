//! Moves quickly past the usual fields of a message.
//!
//! It never refuses. It stops at a field that it cannot vouch for, which the full reader then takes.

use super::schema::{Field, Kind, Protobuf};
use super::wire::Wire;
use crate::fields::chunk::unrolled;
use crate::fields::limits::MAX_DEPTH;
use crate::fields::walk::{Ascii, Texts, Unchecked, Utf8, Walk};

const MAX_LEVELS: usize = 4;
/// A message's table covers at most this many numbers that stand for no field.
const MAX_GAPS: usize = 32;

/// What follows a tag. Each kind has a bit, because a `match` jumps through a table, which is slower.
#[derive(Clone, Copy)]
pub struct Expected(u16);

impl Expected {
    /// The full reader must take it.
    const OTHER: Self = Self(0);
    const TEXT: Self = Self(1);
    const VARINT: Self = Self(2);
    const BINARY: Self = Self(4);
    /// The message's index is in the higher bits.
    const MESSAGE: Self = Self(8);

    fn message(index: u32) -> Self {
        u16::try_from(index << 4).map_or(Self::OTHER, |index| Self(index | Self::MESSAGE.0))
    }

    #[inline(always)]
    fn is(self, kind: Self) -> bool {
        self.0 & kind.0 != 0
    }
}

/// Moves past the value of a field, whose content is not looked at.
#[inline(always)]
fn skip_value(walk: &mut Walk<impl Texts>, tag: usize) -> Option<()> {
    if tag & 7 == Wire::Sized as usize {
        let size = walk.short_varint()?;
        walk.skip_binary(size)
    } else if tag & 5 == 0 {
        walk.skip_varint(64)
    } else if tag & 3 == 1 {
        walk.skip_binary(8 - (tag & 4))
    } else {
        None
    }
}

/// The size of the first fields, as long as they have another number.
#[inline(never)]
pub fn other_fields_bytes(message: &[u8], number: u32) -> usize {
    let mut walk = Walk::<Unchecked>::new(message);
    let is_other = |tag: &usize| *tag >= 8 && tag >> 3 != number as usize;
    loop {
        let start = walk.at;
        let skipped = walk.short_varint().filter(is_other).and_then(|it| skip_value(&mut walk, it));
        if skipped.is_none() {
            return start;
        }
    }
}

/// Moves past the next field, if that is a short string or a small number with a tag of one byte.
#[inline(always)]
fn skip_usual(table: &[Expected], walk: &mut Walk<impl Texts>) -> bool {
    walk.attempt(
        #[inline(always)]
        |walk| {
            let expected = *table.get(walk.byte().filter(|tag| *tag < 0x80)?)?;
            if expected.is(Expected::TEXT) {
                let size = walk.byte().filter(|size| *size < 0x80)?;
                walk.skip_text(size)
            } else if expected.is(Expected::VARINT) {
                walk.skip_small_varint()
            } else {
                None
            }
        },
    )
}

impl Protobuf {
    /// A message's table, by tag.
    pub(super) fn expectations(&self, message: u32) -> Vec<Expected> {
        let expect = |field: &Field| match (field.kind, field.wire) {
            (Kind::String, _) => Expected::TEXT,
            (Kind::Message(inner), Wire::Sized) if !self.message(inner).has_required => {
                Expected::message(inner)
            }
            (Kind::Message(_), _) => Expected::OTHER,
            (_, Wire::Varint) => Expected::VARINT,
            _ => Expected::BINARY,
        };
        let fields = self.fields_of(message);
        let last = fields.last().map_or(0, |it| it.number as usize).min(fields.len() + MAX_GAPS);
        let mut table = vec![Expected::OTHER; (last + 1) << 3];
        for field in fields.iter().take_while(|it| it.number as usize <= last) {
            table[(field.number as usize) << 3 | field.wire as usize] = expect(field);
        }
        table
    }

    /// The size of the first fields, as long as they are valid. `depth` is theirs.
    #[inline(always)]
    pub(super) fn valid_fields_bytes(&self, message: u32, bytes: &[u8], depth: u32) -> usize {
        if depth + MAX_LEVELS as u32 >= MAX_DEPTH {
            return 0;
        }
        let walked = self.walk::<Ascii>(message, bytes);
        walked.or_else(|| self.walk::<Utf8>(message, bytes)).unwrap_or(0)
    }

    /// `None` if the strings are not all as `T` hopes.
    #[inline(never)]
    fn walk<T: Texts>(&self, message: u32, bytes: &[u8]) -> Option<usize> {
        let table_of = |message: u32| self.tables.get(message as usize).map(Vec::as_slice);
        let mut walk = Walk::<T>::new(bytes);
        let (mut table, mut level) = (table_of(message)?, 0);
        let mut outer = [(&[][..], 0); MAX_LEVELS];
        // The start of the latest field of the outermost message.
        let mut valid = walk;
        let mut go = || -> Option<()> {
            loop {
                if unrolled!(skip_usual(table, &mut walk)) {
                    continue;
                }
                if level > 0 && walk.at == walk.bytes.len() {
                    level -= 1;
                    let end;
                    (table, end) = outer[level % MAX_LEVELS];
                    walk.bytes = bytes.get(..end)?;
                }
                if level == 0 {
                    valid.move_to(walk);
                } else if walk.at == walk.bytes.len() {
                    continue;
                }
                let tag = walk.short_varint()?;
                let expected = *table.get(tag)?;
                if expected.is(Expected::MESSAGE) {
                    let size = walk.short_varint()?;
                    *outer.get_mut(level)? = (table, walk.bytes.len());
                    walk.bytes = walk.bytes.get(..walk.at + size)?;
                    (table, level) = (table_of((expected.0 >> 4).into())?, level + 1);
                } else if expected.is(Expected::TEXT) {
                    let size = walk.short_varint()?;
                    walk.skip_text(size)?;
                } else {
                    (expected.0 != Expected::OTHER.0).then(|| skip_value(&mut walk, tag))??;
                }
            }
        };
        go();
        valid.finish()
    }
}
