//! Looks at several bytes at once: 16 in a module that is built with `simd128`, and otherwise 8.
//!
//! The sandbox may pause a plugin at any loop or call, and keeps in memory whatever is needed after
//! one. So the readers' inner loops have as few as they can, and leave what is rare to their callers.

pub use self::lanes::Chunk;
use self::lanes::{BITS_PER_BYTE, WIDTH};

/// Whether a condition holds several times in a row, which saves that many turns of a loop.
macro_rules! unrolled {
    ($step:expr) => {
        $step && $step && $step && $step && $step && $step
    };
}
pub(super) use unrolled;

/// The methods of a chunk mark some of its bytes, by setting their top bits.
#[cfg(target_feature = "simd128")]
mod lanes {
    use std::arch::wasm32::{
        i8x16_lt, u8x16_add, u8x16_bitmask, u8x16_eq, u8x16_splat, u8x16_sub_sat, v128, v128_and,
        v128_any_true, v128_load, v128_not, v128_or, v128_xor,
    };

    pub const WIDTH: usize = 16;
    pub const BITS_PER_BYTE: usize = 1;

    #[derive(Clone, Copy)]
    pub struct Chunk(v128);

    impl Chunk {
        pub(super) fn load(bytes: &[u8; WIDTH]) -> Self {
            // SAFETY: the array is as large as a vector, and the load needs no alignment.
            Self(unsafe { v128_load(bytes.as_ptr().cast()) })
        }

        pub(super) fn splat(byte: u8) -> Self {
            Self(u8x16_splat(byte))
        }

        pub(super) fn marks(self) -> u32 {
            u8x16_bitmask(self.0).into()
        }

        /// With one bit for each byte.
        pub(super) fn packed_marks(self) -> u64 {
            self.marks().into()
        }

        pub fn digits(self) -> Self {
            Self(i8x16_lt(u8x16_add(self.0, u8x16_splat(0x80 - b'0')), u8x16_splat(0x80 + 10)))
        }

        pub fn equal(self, byte: u8) -> Self {
            Self(u8x16_eq(self.0, u8x16_splat(byte)))
        }

        pub fn at_most(self, ascii: u8) -> Self {
            Self(u8x16_sub_sat(u8x16_splat(0x80 + ascii), self.0))
        }

        pub fn or(self, other: Self) -> Self {
            Self(v128_or(self.0, other.0))
        }

        pub fn others(self) -> Self {
            Self(v128_not(self.0))
        }

        /// Not a mark: the bits of `mask` in which the two differ.
        pub(super) fn differences(self, other: Self, mask: Self) -> Self {
            Self(v128_and(v128_xor(self.0, other.0), mask.0))
        }

        pub(super) fn is_zero(self) -> bool {
            !v128_any_true(self.0)
        }
    }
}

#[cfg(not(target_feature = "simd128"))]
mod lanes {
    pub const WIDTH: usize = 8;
    pub const BITS_PER_BYTE: usize = 8;

    #[derive(Clone, Copy)]
    pub struct Chunk(u64);

    impl Chunk {
        pub(super) fn load(bytes: &[u8; WIDTH]) -> Self {
            Self(u64::from_le_bytes(*bytes))
        }

        pub(super) fn splat(byte: u8) -> Self {
            Self::load(&[byte; WIDTH])
        }

        pub(super) fn marks(self) -> u64 {
            self.0 & Self::splat(0x80).0
        }

        pub(super) fn packed_marks(self) -> u64 {
            // The product has a copy of each mark in its top byte.
            self.marks().wrapping_mul(0x0002_0408_1020_4081) >> 56
        }

        pub fn digits(self) -> Self {
            Self(self.0 ^ Self::splat(b'0').0).at_most(9)
        }

        pub fn equal(self, byte: u8) -> Self {
            Self(self.0 ^ Self::splat(byte).0).at_most(0)
        }

        pub fn at_most(self, ascii: u8) -> Self {
            Self((self.0 & Self::splat(0x7f).0) + Self::splat(0x7f - ascii).0).or(self).others()
        }

        pub fn or(self, other: Self) -> Self {
            Self(self.0 | other.0)
        }

        pub fn others(self) -> Self {
            Self(!self.0)
        }

        pub(super) fn differences(self, other: Self, mask: Self) -> Self {
            Self((self.0 ^ other.0) & mask.0)
        }

        pub(super) fn is_zero(self) -> bool {
            self.0 == 0
        }
    }
}

impl Chunk {
    /// Not a mark: it turns capitals into small letters, and square brackets into curly ones.
    pub fn lowercase(self) -> Self {
        self.or(Self::splat(0x20))
    }
}

pub const BLOCK_BYTES: usize = u64::BITS as usize;

/// As many bytes as a word has bits.
#[derive(Clone, Copy)]
pub struct Block([Chunk; BLOCK_BYTES / WIDTH]);

impl Block {
    #[inline(always)]
    pub fn load(bytes: &[u8; BLOCK_BYTES]) -> Self {
        Self(std::array::from_fn(|index| Chunk::load(&bytes.as_chunks().0[index])))
    }

    /// One bit for each byte, with the first as the lowest.
    #[inline(always)]
    pub fn marks(self, mark: impl Fn(Chunk) -> Chunk) -> u64 {
        self.0.iter().rfold(0, |all, chunk| all << WIDTH | mark(*chunk).packed_marks())
    }

    #[inline(always)]
    pub fn has(self, mark: impl Fn(Chunk) -> Chunk) -> bool {
        self.0.iter().fold(Chunk::splat(0), |all, chunk| all.or(mark(*chunk))).marks() != 0
    }
}

/// The position of the first marked byte in one chunk from `at` on. There is none in bytes that are
/// shorter than a chunk.
#[inline(always)]
fn find_in_chunk(bytes: &[u8], at: usize, mark: impl Fn(Chunk) -> Chunk) -> Option<usize> {
    let marks = match bytes.get(at..)?.first_chunk() {
        Some(chunk) => mark(Chunk::load(chunk)).marks(),
        None => {
            let passed = (at + WIDTH - bytes.len()) * BITS_PER_BYTE;
            mark(Chunk::load(bytes.last_chunk()?)).marks().checked_shr(passed as u32)?
        }
    };
    (marks != 0).then(|| at + marks.trailing_zeros() as usize / BITS_PER_BYTE)
}

/// The position of the first marked byte from `at` on, if it is within about `REACH` bytes. This
/// compiles to no loop.
#[inline(always)]
pub fn find_near<const REACH: usize>(
    bytes: &[u8],
    at: usize,
    mark: impl Fn(Chunk) -> Chunk,
) -> Option<usize> {
    for chunk in 0..REACH.div_ceil(WIDTH) {
        if let Some(found) = find_in_chunk(bytes, at + chunk * WIDTH, &mark) {
            return Some(found);
        }
    }
    None
}

/// The position of the first marked byte from `at` on. If there is none before `end`, the answer is
/// `end` or more. `end` must be within the bytes.
#[inline(always)]
pub fn find(bytes: &[u8], mut at: usize, end: usize, mark: impl Fn(Chunk) -> Chunk) -> usize {
    while at < end {
        if bytes.len() < WIDTH {
            if bytes.get(at).is_none_or(|byte| mark(Chunk::splat(*byte)).marks() != 0) {
                return at;
            }
            at += 1;
        } else if let Some(found) = find_in_chunk(bytes, at, &mark) {
            return found;
        } else {
            at += WIDTH;
        }
    }
    end
}

/// The range must lie within the bytes.
#[inline(always)]
pub fn is_ascii(bytes: &[u8], start: usize, end: usize) -> bool {
    find(bytes, start, end, |chunk| chunk) >= end
}

pub const TOP_BITS: u64 = u64::from_le_bytes([0x80; 8]);

/// How many of its bytes are over 127.
#[inline(always)]
pub fn count_in_word(word: u64) -> usize {
    (word & TOP_BITS).count_ones() as usize
}

#[inline(never)]
pub fn count_non_ascii(bytes: &[u8]) -> usize {
    let marks = |block| Block::load(block).marks(|chunk| chunk);
    if let Some(last) = bytes.last_chunk() {
        let (blocks, rest) = bytes.as_chunks();
        let of_rest = marks(last).unbounded_shr((BLOCK_BYTES - rest.len()) as u32).count_ones();
        blocks.iter().fold(of_rest, |sum, block| sum + marks(block).count_ones()) as usize
    } else {
        let (words, rest) = bytes.as_chunks();
        let of_rest = rest.iter().fold(0, |sum, byte| sum + usize::from(byte >> 7));
        words.iter().fold(of_rest, |sum, word| sum + count_in_word(u64::from_le_bytes(*word)))
    }
}

/// How many bytes a [`Windows`] shows.
const WINDOW_BYTES: usize = 128;

/// Shows a fixed number of bytes from any position on, so that a reader needs no checks of bounds
/// within them. Zeros follow the last byte.
pub struct Windows<'a> {
    bytes: &'a [u8],
    /// The last bytes end in its middle.
    tail: [u8; 2 * WINDOW_BYTES],
}

impl<'a> Windows<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> Self {
        let mut tail = [0; 2 * WINDOW_BYTES];
        // A copy of a fixed size needs no call to the host.
        match bytes.last_chunk::<WINDOW_BYTES>() {
            Some(last) => tail[..WINDOW_BYTES].copy_from_slice(last),
            None => tail[WINDOW_BYTES - bytes.len()..WINDOW_BYTES].copy_from_slice(bytes),
        }
        Self { bytes, tail }
    }

    #[inline(always)]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// At least a window's worth of bytes.
    #[inline(always)]
    pub fn from(&self, at: usize) -> Option<&[u8]> {
        let rest = self.bytes.get(at..)?;
        if rest.len() >= WINDOW_BYTES {
            return Some(rest);
        }
        std::hint::cold_path();
        Some(&self.tail[WINDOW_BYTES - rest.len()..])
    }

    #[inline(always)]
    pub fn at(&self, at: usize) -> Option<&[u8; WINDOW_BYTES]> {
        self.from(at)?.first_chunk()
    }
}

/// A short text that is quick to compare with the start of a window.
#[derive(Clone, Copy, PartialEq)]
pub struct Prefix {
    text: [u8; Self::MAX_BYTES],
    mask: [u8; Self::MAX_BYTES],
    length: u8,
}

impl Prefix {
    pub const MAX_BYTES: usize = 32;

    /// `None` if the text is too long.
    pub fn new(given: &[u8]) -> Option<Self> {
        let (mut text, mut mask) = ([0; Self::MAX_BYTES], [0; Self::MAX_BYTES]);
        text.get_mut(..given.len())?.copy_from_slice(given);
        mask[..given.len()].fill(0xff);
        Some(Self { text, mask, length: given.len() as u8 })
    }

    /// Its length, if the window starts with it.
    #[inline(always)]
    pub fn length_in(&self, window: &[u8; WINDOW_BYTES]) -> Option<usize> {
        const HALF_BYTES: usize = Prefix::MAX_BYTES / 2;
        let chunk = |bytes: &[u8], index: usize| Chunk::load(&bytes.as_chunks().0[index]);
        let has_same_half = |half: usize| {
            let differences =
                (half * HALF_BYTES / WIDTH..(half + 1) * HALF_BYTES / WIDTH).map(|it| {
                    chunk(window, it).differences(chunk(&self.text, it), chunk(&self.mask, it))
                });
            differences.reduce(Chunk::or).is_some_and(Chunk::is_zero)
        };
        // The upper bound always holds, and shows the compiler that the length is small.
        let length = usize::from(self.length);
        let has_same_rest =
            || length <= HALF_BYTES || length <= Self::MAX_BYTES && has_same_half(1);
        (has_same_half(0) && has_same_rest()).then_some(length)
    }
}

/// Like `==`, which in WebAssembly is a call that compares one byte at a time.
#[inline(always)]
pub fn is_same(one: &[u8], other: &[u8]) -> bool {
    if one.len() > SHORT_BYTES { one == other } else { is_same_and_short(one, other) }
}

const SHORT_BYTES: usize = 32;

#[inline(always)]
pub fn is_same_and_short(one: &[u8], other: &[u8]) -> bool {
    macro_rules! have_same_ends {
        ($word:ty) => {{
            let word = |chunk: Option<&_>| chunk.copied().map(<$word>::from_le_bytes);
            word(one.first_chunk()) == word(other.first_chunk())
                && word(one.last_chunk()) == word(other.last_chunk())
        }};
    }
    one.len() == other.len()
        && match one.len() {
            0..4 => have_same_ends!(u16) && one.first() == other.first(),
            4..8 => have_same_ends!(u32),
            8..16 => have_same_ends!(u64),
            length => length <= SHORT_BYTES && have_same_ends!(u128),
        }
}

#[test]
fn one_odd_byte_is_found_wherever_it_is() {
    for length in 1..40 {
        let plain = vec![b'a'; length];
        assert!(is_ascii(&plain, 0, length) && is_same(&plain, &plain.clone()));
        for odd in 0..length {
            let mut bytes = plain.clone();
            bytes[odd] = 0x80;
            assert!(!is_same(&plain, &bytes));
            for (start, end) in (0..=length).flat_map(|end| (0..=end).map(move |at| (at, end))) {
                assert_eq!(is_ascii(&bytes, start, end), !(start..end).contains(&odd));
            }
        }
    }
}

#[test]
fn bytes_over_127_are_counted_at_any_length() {
    let bytes: Vec<u8> = (0..200_u8).map(|index| index.wrapping_mul(167)).collect();
    for part in (0..=bytes.len()).map(|length| &bytes[..length]) {
        assert_eq!(count_non_ascii(part), part.iter().filter(|it| !it.is_ascii()).count());
    }
}

#[test]
fn each_byte_is_marked_alone() {
    for (byte, neighbour) in (0..=255).flat_map(|byte| (0..=255).map(move |it| (byte, it))) {
        let mut bytes = [neighbour; WIDTH];
        bytes[1] = byte;
        assert_eq!(find(&bytes, 1, 2, |it| it.equal(b'"')) == 1, byte == b'"');
        assert_eq!(find(&bytes, 1, 2, |it| it.at_most(0x1f)) == 1, byte <= 0x1f);
        assert_eq!(find(&bytes, 1, 2, Chunk::digits) == 1, byte.is_ascii_digit());
    }
}
