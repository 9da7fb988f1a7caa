//! Sets of JSON's types, with one bit for each.

use super::scan::{ends_number, skip_integer, skip_scalar, skip_string};

/// The bit of each name in a schema's keyword `type` is its position here.
pub const TYPE_NAMES: [&str; 7] =
    ["null", "boolean", "integer", "number", "string", "array", "object"];
pub const NULL: u8 = 1;
pub const BOOLEAN: u8 = 1 << 1;
pub const INTEGER: u8 = 1 << 2;
pub const NUMBER: u8 = 1 << 3;
pub const STRING: u8 = 1 << 4;
pub const ARRAY: u8 = 1 << 5;
pub const OBJECT: u8 = 1 << 6;
pub const ALL_TYPES: u8 = (1 << 7) - 1;

/// Returns the position after a scalar of one of the types. `first` is the byte at `at`.
#[inline(always)]
pub fn skip_one_of<const QUICK: bool>(
    types: u8,
    bytes: &[u8],
    at: usize,
    first: u8,
) -> Option<usize> {
    let allows = |kind| types & kind != 0;
    match first {
        b'"' if allows(STRING) => skip_string::<QUICK>(bytes, at),
        b'"' => None,
        ..=b'9' if !allows(NUMBER) => skip_integer::<QUICK>(bytes, at, first)
            .filter(|end| allows(INTEGER) && ends_number(bytes, *end)),
        b':'.. if !allows(if first == b'n' { NULL } else { BOOLEAN }) => None,
        _ => skip_scalar::<QUICK>(bytes, at, first),
    }
}
