//! Regular expressions that clients send.

use regex::{Regex, RegexBuilder};
use tidegate_protocol::{ApiError, ErrorCode};

const MAX_COMPILED_BYTES: usize = 1 << 20;
/// A group caches a compiled pattern only if it fits in this size, because a few bytes of pattern
/// can compile to a megabyte.
const MAX_KEPT_BYTES: usize = 16 << 10;

/// A pattern that must match a whole name.
#[derive(Debug)]
pub(crate) struct NamePattern {
    regex: Regex,
    is_small: bool,
}

impl NamePattern {
    pub fn new(pattern: &str) -> Result<Self, ApiError> {
        let ascii = with_ascii_classes(pattern);
        let whole = format!("^(?:{ascii})$");
        let within =
            |bytes| RegexBuilder::new(&whole).size_limit(bytes).dfa_size_limit(bytes).build();
        // Parse the pattern alone first, because the wrapping could balance a stray parenthesis.
        // The size limit of 0 stops it from being compiled.
        let compiled = match RegexBuilder::new(&ascii).size_limit(0).build() {
            Err(error @ regex::Error::Syntax(_)) => Err(error),
            _ => within(MAX_KEPT_BYTES).map(|regex| Self { regex, is_small: true }).or_else(|_| {
                within(MAX_COMPILED_BYTES).map(|regex| Self { regex, is_small: false })
            }),
        };
        compiled.map_err(|error| {
            ErrorCode::INVALID_REGULAR_EXPRESSION
                .because(format!("{pattern:?} is not a valid regular expression: {error}"))
        })
    }

    pub fn is_match(&self, name: &str) -> bool {
        self.regex.is_match(name)
    }

    pub fn if_small(self) -> Option<Self> {
        self.is_small.then_some(self)
    }
}

/// Rewrites `\w`, `\d`, `\s` and `\b` to match ASCII only, as in RE2. Turning Unicode off
/// altogether would make `.` match one byte, and transactional ids need not be ASCII.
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
    use super::NamePattern;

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
            assert_eq!(NamePattern::new(pattern).unwrap().is_match(name), matches, "{pattern}");
        }
        for pattern in ["a)(b", r"a\", r"(.{1000}){1000}"] {
            assert!(NamePattern::new(pattern).is_err(), "{pattern}");
        }
    }

    #[test]
    fn only_small_patterns_are_kept() {
        let is_kept = |pattern| NamePattern::new(pattern).unwrap().if_small().is_some();
        assert!(is_kept(r"(orders|payments)\.[\w-]+\.v\d+.*"));
        assert!(!is_kept(".{249}"));
    }
}
