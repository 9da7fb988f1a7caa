//! The JSON in which Avro and JSON Schema are written.

use std::collections::HashMap;

use serde_json::{Number, Value};

use crate::limits::MAX_JSON_DEPTH;
use crate::numeral::Numeral;

pub(crate) fn parse(text: &str) -> Result<Value, String> {
    let mut depth = 0usize;
    for (character, _) in characters(text).filter(|(_, is_quoted)| !is_quoted) {
        match character {
            '{' | '[' => depth += 1,
            '}' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        check_depth(depth)?;
    }
    serde_json::from_str(text).map_err(|fault| format!("it is not JSON: {fault}"))
}

pub(crate) fn check_depth(depth: usize) -> Result<(), String> {
    if depth > MAX_JSON_DEPTH {
        return Err(format!("it is nested more than {MAX_JSON_DEPTH} levels deep"));
    }
    Ok(())
}

/// Drops the white space, and keeps the author's order of keys.
pub(crate) fn compact(text: &str) -> String {
    let kept = characters(text).filter(|(it, is_quoted)| *is_quoted || !it.is_ascii_whitespace());
    kept.map(|(character, _)| character).collect()
}

/// With the keys in order.
pub(crate) fn sorted(mut value: Value) -> String {
    value.sort_all_objects();
    value.to_string()
}

/// How a document spells its numbers, which may have more digits than a `Number` keeps.
pub(crate) struct Numerals(HashMap<Number, Option<Numeral>>);

impl Numerals {
    pub fn of(text: &str) -> Self {
        let bare = characters(text).map(|(it, is_quoted)| if is_quoted { ' ' } else { it });
        let mut all = HashMap::new();
        for word in
            String::from_iter(bare).split(|it: char| !it.is_alphanumeric() && !"+-.".contains(it))
        {
            let Ok(number) = word.parse::<Number>() else { continue };
            let exact = Numeral::parse(word);
            all.entry(number)
                .or_insert_with(|| exact.clone())
                .take_if(|it| Some(&*it) != exact.as_ref());
        }
        Self(all)
    }

    /// `None` if several different numerals have become this number.
    pub fn get(&self, number: &Number) -> Option<&Numeral> {
        self.0.get(number)?.as_ref()
    }
}

/// Each character, and whether it is inside a string.
fn characters(text: &str) -> impl Iterator<Item = (char, bool)> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    text.chars().map(move |character| {
        is_quoted ^= character == '"' && !is_escaped;
        is_escaped = is_quoted && character == '\\' && !is_escaped;
        (character, is_quoted)
    })
}
