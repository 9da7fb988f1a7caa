//! Bounds on what one key or value can cost.

use super::error::{Result, fail};

pub(super) const MAX_DEPTH: u32 = 100;
const MAX_ITEMS: usize = 100_000;
/// The largest value that is made up to stand for a blanked field.
pub(super) const MAX_BLANK_BYTES: usize = 64 << 10;

/// The depth of what is inside a value at `depth`.
#[inline(always)]
pub(super) fn deeper(depth: u32) -> Result<u32> {
    if depth < MAX_DEPTH { Ok(depth + 1) } else { fail("it is nested more than 100 levels deep") }
}

/// Adds to the items of a list or a map that is read as a whole.
pub(super) fn push_item<T>(items: &mut Vec<T>, item: T) -> Result<()> {
    if items.len() == MAX_ITEMS {
        return fail("a list or a map has more than 100,000 items");
    }
    items.push(item);
    Ok(())
}

/// The steps that one pass over a payload may take. A payload's size alone does not bound them,
/// because some Avro types take no bytes, and a JSON Schema can try one value many times.
#[derive(Clone, Copy)]
pub(super) struct Steps(u64);

impl Steps {
    #[inline]
    pub fn for_payload(bytes: &[u8]) -> Self {
        Self(2048 + 32 * bytes.len() as u64)
    }

    #[inline(always)]
    pub fn take(&mut self, count: u64) -> Result<()> {
        let Some(left) = self.0.checked_sub(count) else {
            return fail("it takes more than 2,048 steps, plus 32 for each of its bytes");
        };
        self.0 = left;
        Ok(())
    }
}
