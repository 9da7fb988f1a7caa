//! The zigzag varints inside records.

#[inline(always)]
pub(super) fn take_i64(input: &mut &[u8]) -> Option<i64> {
    let (zigzag, rest) = match **input {
        [low, ref rest @ ..] if low < 0x80 => (u64::from(low), rest),
        [low, high, ref rest @ ..] if high < 0x80 => {
            (u64::from(low & 0x7f) | u64::from(high) << 7, rest)
        }
        _ => split_long(input)?,
    };
    *input = rest;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

fn split_long(input: &[u8]) -> Option<(u64, &[u8])> {
    let mut zigzag = 0;
    for (index, &byte) in input.iter().take(10).enumerate() {
        zigzag |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((zigzag, &input[index + 1..]));
        }
    }
    None
}

/// Refuses an encoding of more than five bytes, because a Java consumer could not read it.
#[inline(always)]
pub(super) fn take_i32(input: &mut &[u8]) -> Option<i32> {
    let before = input.len();
    let value = take_i64(input)?;
    if before - input.len() > 5 { None } else { value.try_into().ok() }
}

/// Takes a length and that many bytes. The inner `None` is Kafka's null.
#[inline(always)]
pub(super) fn take_nullable<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let Ok(length) = usize::try_from(take_i32(input)?) else { return Some(None) };
    input.split_off(..length).map(Some)
}

const fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63) as u64
}

#[inline]
pub(super) fn put(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

pub(super) const fn size(value: i64) -> usize {
    (64 - (zigzag(value) | 1).leading_zeros() as usize).div_ceil(7)
}

#[inline]
pub(super) fn put_nullable(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}

pub(super) fn nullable_size(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| size(bytes.len() as i64) + bytes.len())
}
