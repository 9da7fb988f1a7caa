//! Regular expressions that clients send.

use regex::{Regex, RegexBuilder};
use tidegate_protocol::{ApiError, ErrorCode};

const MAX_COMPILED_BYTES: usize = 1 << 20;

/// Compiles a pattern that must match a whole name.
pub(crate) fn whole_name(pattern: &str) -> Result<Regex, ApiError> {
    let compile = |pattern: &str| RegexBuilder::new(pattern).size_limit(MAX_COMPILED_BYTES).build();
    // Alone first, since the wrapping could balance a stray parenthesis.
    compile(pattern).and_then(|_| compile(&format!("^(?:{pattern})$"))).map_err(|error| {
        ErrorCode::INVALID_REGULAR_EXPRESSION
            .because(format!("{pattern:?} is not a valid regular expression: {error}"))
    })
}
