//! The fields of a message as they are on the wire, with no schema.

use crate::fields::error::{Result, fail};
use crate::fields::limits::deeper;

const CUT_SHORT: &str = "it ends too soon";
const MAX_FIELD_NUMBER: u64 = (1 << 29) - 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wire {
    Varint = 0,
    Fixed64 = 1,
    Sized = 2,
    Group = 3,
    GroupEnd = 4,
    Fixed32 = 5,
}

/// One occurrence of a field.
#[derive(Clone, Copy)]
pub struct Occurrence<'a> {
    pub number: u32,
    pub wire: Wire,
    /// The value of a varint or a fixed number.
    pub bits: u64,
    /// The content of a sized field or a group.
    pub bytes: &'a [u8],
}

impl<'a> Occurrence<'a> {
    /// Stands for a field that is left out.
    pub const ZERO: Self = Self { number: 0, wire: Wire::Varint, bits: 0, bytes: &[] };

    /// Takes the next field off a message that is not empty.
    #[inline(always)]
    pub fn take(rest: &mut &'a [u8], depth: u32) -> Result<Self> {
        let (number, wire) = take_tag(rest)?;
        Self::take_value(rest, number, wire, depth)
    }

    #[inline(always)]
    pub fn take_value(rest: &mut &'a [u8], number: u32, wire: Wire, depth: u32) -> Result<Self> {
        let (bits, bytes) = match wire {
            Wire::Varint => (take_varint(rest)?, &[][..]),
            Wire::Fixed64 => (u64::from_le_bytes(take_array(rest)?), &[][..]),
            Wire::Fixed32 => (u32::from_le_bytes(take_array(rest)?).into(), &[][..]),
            Wire::Sized => {
                let size = usize::try_from(take_varint(rest)?).unwrap_or(usize::MAX);
                let Some(bytes) = rest.split_off(..size) else { return fail(CUT_SHORT) };
                (0, bytes)
            }
            Wire::Group => {
                let (content, after) = split_group(rest, number, depth)?;
                *rest = after;
                (0, content)
            }
            Wire::GroupEnd => return fail("a group ends that did not begin"),
        };
        Ok(Self { number, wire, bits, bytes })
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let tag = u64::from(self.number) << 3;
        put_varint(tag | self.wire as u64, out);
        match self.wire {
            Wire::Varint => put_varint(self.bits, out),
            Wire::Fixed64 => out.extend(self.bits.to_le_bytes()),
            Wire::Fixed32 => out.extend((self.bits as u32).to_le_bytes()),
            Wire::Sized => {
                put_varint(self.bytes.len() as u64, out);
                out.extend_from_slice(self.bytes);
            }
            Wire::Group | Wire::GroupEnd => {
                out.extend_from_slice(self.bytes);
                put_varint(tag | Wire::GroupEnd as u64, out);
            }
        }
    }
}

#[inline(always)]
pub fn for_each<'a>(
    mut message: &'a [u8],
    mut visit: impl FnMut(Occurrence<'a>) -> Result<()>,
) -> Result<()> {
    while !message.is_empty() {
        visit(Occurrence::take(&mut message, 0)?)?;
    }
    Ok(())
}

/// The last occurrence of a field, which is the one that counts for a scalar.
pub fn last(message: &[u8], number: u32) -> Result<Option<Occurrence<'_>>> {
    let mut found = None;
    for_each(message, |it| {
        if it.number == number {
            found = Some(it);
        }
        Ok(())
    })?;
    Ok(found)
}

#[inline(always)]
fn take_tag(rest: &mut &[u8]) -> Result<(u32, Wire)> {
    let tag = take_varint(rest)?;
    let wire = match tag & 7 {
        0 => Wire::Varint,
        1 => Wire::Fixed64,
        2 => Wire::Sized,
        3 => Wire::Group,
        4 => Wire::GroupEnd,
        5 => Wire::Fixed32,
        _ => return fail("a field has an unknown wire type"),
    };
    match tag >> 3 {
        number @ 1..=MAX_FIELD_NUMBER => Ok((number as u32, wire)),
        _ => fail("a field's number is out of range"),
    }
}

/// Returns a group's content, and what follows its end.
#[cold]
fn split_group(start: &[u8], group: u32, depth: u32) -> Result<(&[u8], &[u8])> {
    let (mut rest, depth) = (start, deeper(depth)?);
    loop {
        let content = &start[..start.len() - rest.len()];
        match take_tag(&mut rest)? {
            (number, Wire::GroupEnd) if number == group => return Ok((content, rest)),
            (number, wire) => Occurrence::take_value(&mut rest, number, wire, depth)?,
        };
    }
}

#[inline(always)]
fn take_array<const SIZE: usize>(rest: &mut &[u8]) -> Result<[u8; SIZE]> {
    let Some((array, after)) = rest.split_first_chunk() else { return fail(CUT_SHORT) };
    *rest = after;
    Ok(*array)
}

#[inline(always)]
pub fn take_varint(rest: &mut &[u8]) -> Result<u64> {
    let (number, size) = match **rest {
        [low @ ..0x80, ..] => (low.into(), 1),
        [low, high @ ..0x80, ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, 2),
        _ => long_varint(rest)?,
    };
    *rest = &rest[size..];
    Ok(number)
}

fn long_varint(bytes: &[u8]) -> Result<(u64, usize)> {
    let mut all = 0;
    for (index, &byte) in bytes.iter().enumerate() {
        if index == 9 && byte > 1 {
            return fail("a number has more than 64 bits");
        }
        all |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Ok((all, index + 1));
        }
    }
    fail(CUT_SHORT)
}

fn put_varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub fn unzigzag(bits: u64) -> i64 {
    (bits >> 1).cast_signed() ^ -(bits & 1).cast_signed()
}
