//! Paths to fields, and the spellings of their names.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

/// Field names from the outside in, written with dots. A parameter can have this type.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Path(pub Vec<String>);

impl TryFrom<String> for Path {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}

impl FromStr for Path {
    type Err = String;

    /// Another tool's syntax would name no field, so unusual characters must be in quotes.
    fn from_str(text: &str) -> Result<Self, String> {
        let refuse =
            |why: &str| Err(format!("`{text}` is not a path such as `customer.email`: {why}"));
        let dotted = text.trim();
        let dotted = dotted.strip_prefix("$.").unwrap_or(dotted);
        let parts: Vec<_> = dotted.split('"').collect();
        if parts.len() % 2 == 0 {
            return refuse("a quote is not closed");
        }
        let is_usual = |c: char| c.is_alphanumeric() || "._-@$".contains(c);
        match parts.iter().step_by(2).flat_map(|unquoted| unquoted.chars()).find(|c| !is_usual(*c))
        {
            Some('[' | ']' | '*') => return refuse("it takes no indexes or wildcards"),
            Some(odd) => return refuse(&format!("put a name that has {odd:?} in double quotes")),
            None => {}
        }
        let names: Vec<_> = parts.concat().split('.').map(String::from).collect();
        if names.iter().any(|name| name.is_empty() || name == "$") {
            return refuse("a name is missing");
        }
        if dotted.split('.').any(|name| name.bytes().all(|byte| byte.is_ascii_digit())) {
            return refuse("it takes no indexes; put a name that is a number in double quotes");
        }
        Ok(Self(names))
    }
}

/// Whether two names differ only in letter case, and in `_` and `-` after the first character.
pub fn is_spelling_of(one: &str, other: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        let kept = name.char_indices().filter(|&(at, c)| at == 0 || !matches!(c, '_' | '-'));
        kept.map(|(_, c)| c)
    }
    // Going through upper case equates what Go's decoder does, such as `s` and `ſ`.
    let folded = |name| letters(name).flat_map(char::to_uppercase).flat_map(char::to_lowercase);
    if one.is_ascii() && other.is_ascii() {
        let lower = |name| letters(name).map(|c| c.to_ascii_lowercase());
        return lower(one).eq(lower(other));
    }
    folded(one).eq(folded(other))
}

#[test]
fn a_path_is_understood_or_refused() {
    let parse = |text: &str| Path::try_from(text.to_owned()).map(|path| path.0.join("|"));
    for (text, names) in [
        ("a.b", "a|b"),
        (" $.a.b ", "a|b"),
        ("\"a.b\"", "a|b"),
        ("a.\"b c\".\"0\"", "a|b c|0"),
        ("@type.$ref.größe", "@type|$ref|größe"),
    ] {
        assert_eq!(parse(text).as_deref(), Ok(names));
    }
    let refused =
        "|$|a..b|a.|.a|$..a|/a/b|a/b|a[0].b|a[*].b|a.*|a.0.b|$['a']|'a'|a b|a;b|a:b|a->b|\"a";
    for text in refused.split('|') {
        assert!(parse(text).is_err(), "{text}");
    }
}

#[test]
fn spellings_differ_in_case_and_separators() {
    for other in ["CardNumber", "card-number", "CARD_NUMBER"] {
        assert!(is_spelling_of("card_number", other), "{other}");
    }
    assert!(is_spelling_of("ssn", "ſSN") && is_spelling_of("é", "É"));
    assert!(!is_spelling_of("id", "_id") && !is_spelling_of("id", "ids"));
}
