//! Makes up a short text that is likely to match a regular expression. The caller checks it.

use std::iter::Peekable;
use std::str::Chars;

use crate::fields::limits::MAX_BLANK_BYTES;

type Pattern<'a> = Peekable<Chars<'a>>;

/// `open_repeats` is how often to repeat what has no upper bound, to reach a least length.
pub fn sample(pattern: &str, open_repeats: usize) -> Option<String> {
    first_alternative(&mut pattern.chars().peekable(), open_repeats)
}

/// Reads to the end of a group.
fn first_alternative(pattern: &mut Pattern, open_repeats: usize) -> Option<String> {
    let (mut text, mut is_first) = (String::new(), true);
    while let Some(next) = pattern.next().filter(|c| *c != ')') {
        let atom = match next {
            '|' => {
                is_first = false;
                continue;
            }
            '^' | '$' => continue,
            '(' => {
                if pattern.next_if_eq(&'?').is_some()
                    && pattern.find(|c| ":>)".contains(*c))? == ')'
                {
                    continue;
                }
                first_alternative(pattern, open_repeats)?
            }
            '[' => class(pattern)?.into(),
            '\\' => escape(pattern.next()?).into_iter().collect(),
            '.' => "x".into(),
            literal => literal.to_string(),
        };
        let count = repeats(pattern, open_repeats)?;
        if atom.len().checked_mul(count)? > MAX_BLANK_BYTES - text.len() {
            return None;
        }
        if is_first {
            text += &atom.repeat(count);
        }
    }
    Some(text)
}

fn escape(letter: char) -> Option<char> {
    match letter {
        'd' => Some('0'),
        'w' | 'D' | 'S' => Some('x'),
        's' | 'W' => Some(' '),
        'b' | 'B' | 'A' | 'z' => None,
        literal => Some(literal),
    }
}

fn class(pattern: &mut Pattern) -> Option<char> {
    let (is_negated, mut first) = (pattern.next_if_eq(&'^').is_some(), None);
    loop {
        let member = match pattern.next()? {
            ']' => return if is_negated { Some('x') } else { first },
            '\\' => escape(pattern.next()?),
            literal => Some(literal),
        };
        first = first.or(member);
    }
}

fn repeats(pattern: &mut Pattern, open_repeats: usize) -> Option<usize> {
    let count = match pattern.next_if(|c| "?*+{".contains(*c)) {
        None => return Some(1),
        Some('?') => 0,
        Some('*') => open_repeats,
        Some('+') => open_repeats.max(1),
        Some(_) => {
            let bounds: String = pattern.take_while(|c| *c != '}').collect();
            let (least, most) = bounds.split_once(',').unwrap_or((&bounds, &bounds));
            open_repeats.min(most.parse().unwrap_or(usize::MAX)).max(least.parse().ok()?)
        }
    };
    pattern.next_if_eq(&'?');
    Some(count)
}

#[test]
fn a_sample_matches_its_pattern() {
    for pattern in [
        r"^\d{3}-\d{2}-\d{4}$",
        r"^[^@]+@[a-z]+\.(?:com|org)$",
        r"^\+?[1-9]\d{1,14}$",
        "^(a|b)*c.+?$",
    ] {
        let text = sample(pattern, 0).unwrap();
        assert!(regex_lite::Regex::new(pattern).unwrap().is_match(&text), "{pattern}: {text}");
    }
    assert_eq!(sample("(x{1000}){1000}", 0), None);
}
