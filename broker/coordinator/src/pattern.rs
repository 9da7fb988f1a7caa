//! Regular expressions that clients send.

use regex::{Regex, RegexBuilder};
use tidegate_protocol::{ApiError, ErrorCode};

const MAX_COMPILED_BYTES: usize = 1 << 20;

/// Compiles a pattern that must match a whole name.
pub(crate) fn whole_name(pattern: &str) -> Result<Regex, ApiError> {
    let ascii = with_ascii_classes(pattern);
    // Alone first, since the wrapping could balance a stray parenthesis. With no room, it is only parsed.
    let compiled = match RegexBuilder::new(&ascii).size_limit(0).build() {
        Err(error @ regex::Error::Syntax(_)) => Err(error),
        _ => RegexBuilder::new(&format!("^(?:{ascii})$")).size_limit(MAX_COMPILED_BYTES).build(),
    };
    compiled.map_err(|error| {
        ErrorCode::INVALID_REGULAR_EXPRESSION
            .because(format!("{pattern:?} is not a valid regular expression: {error}"))
    })
}

/// Gives `\w` and its kin the meaning that they have in RE2. Turning Unicode off as a whole would
/// make `.` match one byte, and transactional ids need not be ASCII.
fn with_ascii_classes(pattern: &str) -> String {
    let (mut rewritten, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        let escaped = if character == '\\' { characters.next() } else { None };
        match escaped {
            Some('w') => rewritten.push_str("[0-9A-Za-z_]"),
            Some('W') => rewritten.push_str("[^0-9A-Za-z_]"),
            Some('d') => rewritten.push_str("[0-9]"),
            Some('D') => rewritten.push_str("[^0-9]"),
            Some('s') => rewritten.push_str(r"[\t\n\f\r\x20]"),
            Some('S') => rewritten.push_str(r"[^\t\n\f\r\x20]"),
            Some('b') => rewritten.push_str(r"(?-u:\b)"),
            Some('B') => rewritten.push_str(r"(?-u:\B)"),
            _ => rewritten.extend([character].into_iter().chain(escaped)),
        }
    }
    rewritten
}

#[cfg(test)]
mod tests {
    use super::whole_name;

    #[test]
    fn classes_are_ascii_and_other_characters_are_not() {
        let long = format!("orders-{}", "a_1Z".repeat(50));
        for (pattern, name, matches) in [
            (r"orders-\w{200}", &*long, true),
            (r"[\w.-]{1,249}", &long, true),
            (r"\w", "é", false),
            (r"\W\D\S", "é٣\u{a0}", true),
            (r"\d", "٣", false),
            (r"[^\d\s]", "٣", true),
            (r"[^\W]\s\d", "a 1", true),
            (r"a\bé\Bé", "aéé", true),
            (r"zahlung-.[^a]", "zahlung-üß", true),
            (r"(?i)é\pL", "Éü", true),
            (r"\\w", r"\w", true),
            (r"a|b", "ab", false),
        ] {
            assert_eq!(whole_name(pattern).unwrap().is_match(name), matches, "{pattern}");
        }
        for pattern in ["a)(b", r"a\", r"(.{1000}){1000}"] {
            assert!(whole_name(pattern).is_err(), "{pattern}");
        }
    }
}
