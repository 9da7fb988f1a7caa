//! A regular expression for topic names.

use std::fmt;

use regex_lite::Regex;
use serde::Deserialize;
use tidegate_sdk::Verbatim;

/// One expression, or a JSON list of which any may match.
#[derive(Deserialize)]
#[serde(try_from = "Verbatim")]
pub struct Pattern(Vec<Regex>);

impl TryFrom<Verbatim> for Pattern {
    type Error = String;

    fn try_from(Verbatim(text): Verbatim) -> Result<Self, String> {
        let listed = serde_json::from_str::<Vec<String>>(&text).unwrap_or_else(|_| vec![text]);
        if listed.is_empty() {
            return Err("an empty list matches nothing".into());
        }
        let compile = |text: &String| match other_syntax(text) {
            Some(advice) => Err(format!("`{text}` is read as a regular expression: {advice}")),
            None => {
                Regex::new(text).map_err(|why| format!("`{text}` is no regular expression: {why}"))
            }
        };
        listed.iter().map(compile).collect::<Result<_, _>>().map(Self)
    }
}

impl Pattern {
    pub fn is_match(&self, name: &str) -> bool {
        self.0.iter().any(|regex| regex.is_match(name))
    }

    pub fn ends_in_glob_star(&self) -> bool {
        self.0.iter().any(|regex| regex.as_str().strip_suffix('*').is_some_and(ends_in_literal))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Regex::as_str).collect::<Vec<_>>().join(" or "))
    }
}

/// Advice for text that was meant as a list, a glob or a switch, and would miss its topics.
fn other_syntax(text: &str) -> Option<&'static str> {
    if ["true", "false", "yes", "no"].iter().any(|word| word.eq_ignore_ascii_case(text)) {
        return Some("give the names of the topics, or `.*` for all");
    }
    let (mut in_count, mut in_negation) = (false, false);
    for (at, c) in text.char_indices() {
        match c {
            '{' | '}' => in_count = c == '{',
            '[' | ']' => in_negation = text[at..].starts_with("[^"),
            _ if in_count || in_negation => {}
            ',' | ';' | ' ' | '\n' => return Some("write `a|b` for either of two"),
            '/' | '"' | '\'' => return Some("leave out the slashes and quotes"),
            '*' if at + 1 < text.len() && ends_in_literal(&text[..at]) => {
                return Some("write `.*` for any text");
            }
            _ => {}
        }
    }
    None
}

/// Whether a star after `text` would repeat one plain character.
fn ends_in_literal(text: &str) -> bool {
    match text.as_bytes() {
        [.., b'\\', last] => !last.is_ascii_alphabetic(),
        [.., last] => last.is_ascii_alphanumeric() || b"-_".contains(last),
        [] => false,
    }
}
