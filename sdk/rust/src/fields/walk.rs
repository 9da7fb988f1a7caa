//! A position in Avro or Protobuf, for the loops that move quickly past plain fields.
//!
//! A method gives `None` for what is wrong, and also for what is merely rare.

use std::marker::PhantomData;

use super::chunk::{TOP_BITS, count_in_word, count_non_ascii};
use super::error::utf8;

/// How a walk makes sure that strings are UTF-8.
pub trait Texts {
    const ARE_COUNTED: bool = false;
    const ARE_DECODED: bool = false;
}

pub struct Unchecked;
impl Texts for Unchecked {}

/// Looks at no string. If the bytes over 127 outside strings are as many as in the whole payload,
/// then every string is ASCII.
pub struct Ascii;
impl Texts for Ascii {
    const ARE_COUNTED: bool = true;
}

pub struct Utf8;
impl Texts for Utf8 {
    const ARE_DECODED: bool = true;
}

pub struct Walk<'a, T> {
    /// A walk shortens them while it is inside a value that has a size.
    pub bytes: &'a [u8],
    /// After a string, it may be past the end. The next read then fails.
    pub at: usize,
    /// The bytes over 127 that were outside strings.
    non_ascii: usize,
    texts: PhantomData<T>,
}

impl<T> Clone for Walk<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Walk<'_, T> {}

impl<'a, T: Texts> Walk<'a, T> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0, non_ascii: 0, texts: PhantomData }
    }

    #[inline(always)]
    pub fn byte(&mut self) -> Option<usize> {
        let byte = *self.bytes.get(self.at)?;
        self.at += 1;
        Some(byte.into())
    }

    /// Takes a varint of one or two bytes.
    #[inline(always)]
    pub fn short_varint(&mut self) -> Option<usize> {
        let low = self.byte()?;
        if low < 0x80 {
            return Some(low);
        }
        let high = self.byte()?;
        self.non_ascii += 1;
        (high < 0x80).then_some(low & 0x7f | high << 7)
    }

    /// Moves past a varint of up to four bytes, which fits a number of any type.
    #[inline(always)]
    pub fn skip_small_varint(&mut self) -> Option<()> {
        if self.byte()? >= 0x80 {
            self.non_ascii += 1;
            if self.byte()? >= 0x80 {
                self.non_ascii += 1;
                if self.byte()? >= 0x80 {
                    self.non_ascii += 1;
                    self.byte().filter(|last| *last < 0x80)?;
                }
            }
        }
        Some(())
    }

    /// Moves past a varint of at most `bits`, which is 32 or 64.
    #[inline(always)]
    pub fn skip_varint(&mut self, bits: usize) -> Option<()> {
        let rest = self.bytes.get(self.at..)?;
        let ends = rest.first_chunk().map_or(0, |word| !u64::from_le_bytes(*word) & TOP_BITS);
        let mut last = ends.trailing_zeros() as usize / 8;
        if last >= (bits / 7).min(8) {
            last = last_of_varint(rest, bits);
            rest.get(last)?;
        }
        (self.at, self.non_ascii) = (self.at + last + 1, self.non_ascii + last);
        Some(())
    }

    #[inline(always)]
    pub fn move_to(&mut self, other: Self) {
        (self.at, self.non_ascii) = (other.at, other.non_ascii);
    }

    /// Moves past whatever `skip` does, or else stays where it is.
    #[inline(always)]
    pub fn attempt(&mut self, skip: impl FnOnce(&mut Self) -> Option<()>) -> bool {
        let mut moved = *self;
        skip(&mut moved).map(|()| *self = moved).is_some()
    }

    #[inline(always)]
    pub fn skip_text(&mut self, size: usize) -> Option<()> {
        if T::ARE_DECODED {
            utf8(self.bytes.get(self.at..self.at + size)?).ok()?;
        }
        self.at += size;
        Some(())
    }

    #[inline(always)]
    pub fn skip_binary(&mut self, size: usize) -> Option<()> {
        let binary = self.bytes.get(self.at..self.at + size)?;
        if T::ARE_COUNTED {
            // Floats and doubles are not worth a call.
            self.non_ascii += match (binary.as_array(), binary.as_array()) {
                (Some(float), _) => count_in_word(u32::from_le_bytes(*float).into()),
                (_, Some(double)) => count_in_word(u64::from_le_bytes(*double)),
                _ => count_non_ascii(binary),
            };
        }
        self.at += size;
        Some(())
    }

    /// The position, if all before it is sound.
    #[inline(always)]
    pub fn finish(self) -> Option<usize> {
        let walked = self.bytes.get(..self.at)?;
        (!T::ARE_COUNTED || count_non_ascii(walked) == self.non_ascii).then_some(self.at)
    }
}

/// The index of the first varint's last byte. It is past the end if the varint is cut short, or has
/// more than `bits`.
#[inline(never)]
fn last_of_varint(bytes: &[u8], bits: usize) -> usize {
    let longest = bits / 7;
    let last = bytes.iter().take(longest + 1).position(|byte| *byte < 0x80);
    last.filter(|last| *last < longest || bytes[*last] >> (bits % 7) == 0).unwrap_or(usize::MAX)
}

#[test]
fn a_varint_is_skipped_if_it_has_few_enough_bits() {
    for (bits, padding) in [(32, 0), (32, 9), (64, 0), (64, 9)] {
        for used_bits in 1..=70 {
            let mut bytes = vec![0xff; (used_bits - 1) / 7];
            bytes.push(1 << ((used_bits - 1) % 7));
            let size = bytes.len();
            bytes.extend(vec![0x80; padding]);
            let skip = |bytes| {
                let mut walk = Walk::<Ascii>::new(bytes);
                walk.skip_varint(bits).and_then(|()| walk.finish())
            };
            assert_eq!(skip(&bytes), (used_bits <= bits).then_some(size));
            assert_eq!(skip(&bytes[..size - 1]), None);
        }
    }
}

/// Otherwise an array of them could make the position wrap around.
#[test]
fn no_walk_passes_binary_that_is_not_there() {
    assert_eq!(Walk::<Unchecked>::new(&[0; 7]).skip_binary(8), None);
    assert_eq!(Walk::<Ascii>::new(&[0; 7]).skip_binary(8), None);
    assert_eq!(Walk::<Utf8>::new(&[0; 7]).skip_binary(8), None);
}
