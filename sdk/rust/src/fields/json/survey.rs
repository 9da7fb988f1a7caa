//! Checks the syntax of an object or an array 64 bytes at a time, with one bit for each byte.
//!
//! It never refuses. What it cannot vouch for goes to the scanner, which also finds the reason.

use super::scan::{escape_bytes, skip_fraction, skip_scalar};
use crate::fields::chunk::{BLOCK_BYTES, Block, Chunk};
use crate::fields::limits::MAX_DEPTH;

/// The levels are the bits of one word, below a bit that marks their number.
const MAX_LEVELS: u32 = u64::BITS - 2;

/// Returns the position after the object or the array that starts at `start`, which is at `depth`.
/// `visit` gets the position of each outermost member's name, which has no escapes.
#[inline(always)]
pub fn survey(bytes: &[u8], start: usize, depth: u32, visit: impl FnMut(usize)) -> Option<usize> {
    let max_levels = MAX_DEPTH.checked_sub(depth)?.min(MAX_LEVELS);
    if bytes.len() >= BLOCK_BYTES {
        return survey_blocks(bytes, start, max_levels, visit);
    }
    let mut padded = [b' '; BLOCK_BYTES];
    padded[..bytes.len()].copy_from_slice(bytes);
    survey_blocks(&padded, start, max_levels, visit)
}

/// What one block leaves open for the next. Each `bool` says that a run goes on past its end.
#[derive(Default)]
struct Carried {
    is_escaped: bool,
    in_string: bool,
    in_name: bool,
    in_scalar: bool,
    in_digits: bool,
    needs_value: bool,
    allows_item: bool,
}

#[inline(never)]
fn survey_blocks(
    bytes: &[u8],
    mut at: usize,
    max_levels: u32,
    mut visit: impl FnMut(usize),
) -> Option<usize> {
    let mut carried = Carried { needs_value: true, ..Carried::default() };
    let mut nesting = Nesting { levels: 1, all_levels: 0 };
    loop {
        // The last block overlaps the one before, so that it stays within the bytes.
        let overlap = (at + BLOCK_BYTES).saturating_sub(bytes.len());
        if overlap >= BLOCK_BYTES {
            return None;
        }
        let block: &[u8; BLOCK_BYTES] = bytes.get(at - overlap..)?.first_chunk()?;
        let chunks = Block::load(block);
        let mut rare = Rare::default();
        if carried.is_escaped || chunks.has(|it| it.equal(b'\\').or(it.at_most(0x1f))) {
            (rare, carried.is_escaped) = Rare::of(bytes, at, overlap, carried.is_escaped)?;
        }
        // Loading them again is cheaper than keeping them across the call.
        let chunks = Block::load(block);
        let Rare { controls, escapes, line_spaces } = rare;
        let quotes = (chunks.marks(|it| it.equal(b'"')) >> overlap) & !escapes;
        if quotes | controls | escapes == 0 && carried.in_string {
            at += BLOCK_BYTES;
            continue;
        }
        let spaces = chunks.marks(|it| it.equal(b' ')) >> overlap | line_spaces;
        let digits = chunks.marks(Chunk::digits) >> overlap;
        let zeros = chunks.marks(|it| it.equal(b'0')) >> overlap;
        let colons = chunks.marks(|it| it.equal(b':')) >> overlap;
        let commas = chunks.marks(|it| it.equal(b',')) >> overlap;
        let openers = chunks.marks(|it| it.lowercase().equal(b'{')) >> overlap;
        let closers = chunks.marks(|it| it.lowercase().equal(b'}')) >> overlap;

        // From each opening quote until just before the closing one.
        let strings = odd_so_far(quotes) ^ u64::from(carried.in_string).wrapping_neg();
        carried.in_string = strings >> 63 == 1;
        let outside = !(strings | quotes);
        let [spaces, colons, commas, openers, closers] = [
            spaces & outside,
            colons & outside,
            commas & outside,
            openers & outside,
            closers & outside,
        ];
        let scalars = outside & !(spaces | colons | commas | openers | closers);
        let scalar_starts = scalars & !shifted(scalars, &mut carried.in_scalar);
        let string_starts = quotes & strings;
        let starts = string_starts | scalar_starts | openers;
        let values = token_after(colons | commas, spaces, &mut carried.needs_value);
        let items = token_after(openers | commas, spaces, &mut carried.allows_item) & !closers;
        let regions = nesting.follow(block, overlap, openers | closers)?;
        let names = items & regions.in_object;
        let name_runs = !outside | spaces;
        let past_names = run_past(names, name_runs, &mut carried.in_name);
        let mut faults = (starts ^ (values | items)) | names & !string_starts | controls & strings;
        faults |= (past_names & !name_runs) ^ colons;
        faults |= escapes & !past_names & regions.is_outermost;
        let within = regions.last.wrapping_add(regions.last).wrapping_sub(1);
        // With too many levels, the value's end would be missed, and all that follows it be read.
        if faults & within | nesting.all_levels >> max_levels >> 1 != 0 {
            return None;
        }

        // A whole number needs no second look, unless it starts with a zero.
        let digits = digits & outside;
        let past_digits = run_past(scalar_starts & digits, digits, &mut carried.in_digits);
        let odd_starts = scalar_starts & (zeros | !digits);
        let fractions = past_digits & !digits & scalars;
        if (odd_starts | fractions) & within != 0 {
            check_scalars(bytes, at, odd_starts & within, fractions & within)?;
        }
        positions(names & regions.is_outermost & within).for_each(|index| visit(at + index));
        if regions.last != 0 {
            return Some(at + regions.last.trailing_zeros() as usize + 1);
        }
        at += BLOCK_BYTES;
    }
}

#[inline(always)]
fn positions(mut marks: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (marks != 0).then(|| marks.trailing_zeros() as usize);
        marks &= marks.wrapping_sub(1);
        lowest
    })
}

/// Marks each byte up to which, with itself, there is an odd number of marks.
#[inline(always)]
fn odd_so_far(marks: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].iter().fold(marks, |marks, step| marks ^ marks << step)
}

#[inline(always)]
fn shifted(marks: u64, carry: &mut bool) -> u64 {
    marks << 1 | u64::from(std::mem::replace(carry, marks >> 63 == 1))
}

/// Clears the rest of each run that has a start, and marks the byte after it. An addition does just
/// that, by its carries.
#[inline(always)]
fn run_past(starts: u64, runs: u64, carry: &mut bool) -> u64 {
    let sum;
    (sum, *carry) = runs.overflowing_add(starts | u64::from(*carry));
    sum
}

/// Marks the first byte after each mark that is not a space.
#[inline(always)]
fn token_after(marks: u64, spaces: u64, carry: &mut bool) -> u64 {
    let tokens = run_past(marks << 1, spaces, carry) & !spaces;
    *carry |= marks >> 63 == 1;
    tokens
}

/// The marks that most blocks do not have.
#[derive(Default)]
struct Rare {
    controls: u64,
    line_spaces: u64,
    /// The byte after the backslash of each escape.
    escapes: u64,
}

impl Rare {
    /// Checks the block's escapes. Also returns whether the next block starts within one.
    #[inline(never)]
    fn of(bytes: &[u8], at: usize, overlap: usize, is_escaped: bool) -> Option<(Self, bool)> {
        let chunks = Block::load(bytes.get(at - overlap..)?.first_chunk()?);
        let (mut escapes, mut ends_escaped) = (u64::from(is_escaped), false);
        for index in positions(chunks.marks(|it| it.equal(b'\\')) >> overlap) {
            if escapes >> index & 1 == 0 {
                escape_bytes(bytes.get(at + index..)?)?;
                (escapes, ends_escaped) = (escapes | 2 << index, index == BLOCK_BYTES - 1);
            }
        }
        let is_line_space = |it: Chunk| it.equal(b'\n').or(it.equal(b'\r')).or(it.equal(b'\t'));
        let controls = chunks.marks(|it| it.at_most(0x1f)) >> overlap;
        let line_spaces = chunks.marks(is_line_space) >> overlap;
        Some((Self { controls, line_spaces, escapes }, ends_escaped))
    }
}

/// Checks whole scalars at `starts`, and what follows the whole part of a number at `fractions`.
#[inline(never)]
fn check_scalars(bytes: &[u8], at: usize, starts: u64, fractions: u64) -> Option<()> {
    positions(starts | fractions).try_for_each(|index| {
        let end = match starts >> index & 1 {
            0 => skip_fraction::<false>(bytes, at + index),
            _ => skip_scalar::<false>(bytes, at + index, *bytes.get(at + index)?),
        };
        matches!(bytes.get(end?)?, b',' | b']' | b'}' | b' ' | b'\n' | b'\r' | b'\t').then_some(())
    })
}

struct Nesting {
    /// A bit for each open bracket, which is set for an object. The innermost is the lowest.
    levels: u64,
    /// Every bit that `levels` has had.
    all_levels: u64,
}

/// What surrounds each byte of a block. A bracket counts from the next byte on.
struct Regions {
    in_object: u64,
    is_outermost: u64,
    /// The bracket that ends the value, if it is in this block.
    last: u64,
}

impl Nesting {
    /// `None` if brackets do not match.
    #[inline(always)]
    fn follow(
        &mut self,
        block: &[u8; BLOCK_BYTES],
        overlap: usize,
        mut brackets: u64,
    ) -> Option<Regions> {
        let all_if = |flag: bool| u64::from(flag).wrapping_neg();
        let mut in_object = all_if(self.levels & 1 == 1);
        let (mut is_outermost, mut last) = (all_if(self.levels < 4), 0);
        while brackets != 0 {
            let bracket = block[(brackets.trailing_zeros() as usize + overlap) % BLOCK_BYTES];
            let (is_curly, before) = (u64::from(bracket >> 5 & 1), self.levels);
            if bracket & 2 != 0 {
                self.levels = before << 1 | is_curly;
                self.all_levels |= self.levels;
            } else if before & 1 == is_curly {
                self.levels = before >> 1;
            } else {
                return None;
            }
            let later = brackets ^ brackets.wrapping_neg();
            if self.levels == 1 {
                last = brackets & !later;
                break;
            }
            in_object ^= later & all_if((before ^ self.levels) & 1 == 1);
            is_outermost ^= later & all_if((before < 4) != (self.levels < 4));
            brackets &= later;
        }
        Some(Regions { in_object, is_outermost, last })
    }
}

#[cfg(test)]
mod tests {
    use super::super::scan::skip_in_steps;
    use super::*;

    /// Also checks that the survey vouches for all that is well formed.
    fn assert_agrees(text: &[u8]) {
        let expected = skip_in_steps(text, 0, 0).ok();
        assert_eq!(survey(text, 0, 0, |_| {}), expected, "{}", text.escape_ascii());
    }

    #[test]
    fn agrees_with_the_scanner_on_every_short_sequence_of_tokens() {
        let tokens = ["{", "}", "[", "]", ":", ",", " ", "\"a\"", "7", "\"b\":"];
        for length in 0..=5 {
            for number in 0..tokens.len().pow(length) {
                let pick = |place| tokens[number / tokens.len().pow(place) % tokens.len()];
                let body: String = (0..length).map(pick).collect();
                let spaces = " ".repeat(52 + number % 13);
                assert_agrees(format!("[{spaces}{body}]").as_bytes());
                assert_agrees(format!("{{{spaces}{body}}}").as_bytes());
            }
        }
    }

    #[test]
    fn agrees_with_the_scanner_on_any_changed_byte_on_either_side_of_a_block() {
        let body = r#"{"a" : [10,-0.5e+3,0, true,null],"b\"\\":"\u00e9}","c":{}, "d":12.5}"#;
        for spaces in 0..BLOCK_BYTES {
            let text = format!("[{}{body},\nfalse]", " ".repeat(spaces)).into_bytes();
            assert_eq!(survey(&text, 0, 0, |_| {}), Some(text.len()));
            for at in 1 + spaces..text.len() {
                assert_agrees(&text[..at]);
                for byte in *b"\"\\{}[]:, \n\x0001e.-x\xff" {
                    let mut changed = text.clone();
                    changed[at] = byte;
                    // A bad escape after an early end is left to the scanner.
                    if skip_in_steps(&changed, 0, 0).is_ok_and(|end| end < text.len()) {
                        changed.retain(|byte| *byte != b'\\');
                    }
                    assert_agrees(&changed);
                }
            }
        }
    }

    #[test]
    fn visits_the_outermost_names_unless_one_has_an_escape() {
        for spaces in (0..BLOCK_BYTES).map(|count| " ".repeat(count)) {
            let names = |members: &str| {
                let (text, mut names) = (format!("{{{spaces}{members}}},\"z\":1"), String::new());
                survey(text.as_bytes(), 0, 0, |at| names += &text[at + 1..at + 2]).map(|_| names)
            };
            assert_eq!(names(r#""a":{"\u0078":["y"]},"b":"w\n","c":[{"x":1}]"#).unwrap(), "abc");
            assert_eq!(names(r#""a":1,"\u0061":2"#), None);
        }
    }

    #[test]
    fn vouches_for_nothing_that_is_too_deep() {
        for (levels, depth) in (1..200).flat_map(|levels| [0, 60, 99, 100].map(|it| (levels, it))) {
            let text = "[".repeat(levels as usize) + &"]".repeat(levels as usize);
            let is_shallow = levels <= MAX_LEVELS && depth + levels <= MAX_DEPTH;
            assert_eq!(survey(text.as_bytes(), 0, depth, |_| {}), is_shallow.then_some(text.len()));
        }
    }
}
