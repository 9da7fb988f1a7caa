//! The setting `ssl.principal.mapping.rules`, which turns a certificate's subject into a name.

use std::str::FromStr;
use std::sync::LazyLock;

use regex::{Captures, Regex};

static RULE: LazyLock<Regex> = LazyLock::new(|| {
    let part = r"((?:\\.|[^\\/])*)";
    Regex::new(&format!(r"^\s*(?:DEFAULT|RULE:{part}/{part}/([LU]?))\s*(?:,|$)"))
        .expect("it is valid")
});
/// In a Java replacement: an escaped character, or a group by its number or its name.
static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\\(.)|\$(\d+)|\$\{(\w+)\}").expect("it is valid"));

/// The first rule whose pattern matches the whole subject applies.
pub(crate) struct PrincipalRules(Vec<Rule>);

enum Rule {
    Default,
    Replace { whole: Regex, pattern: Regex, replacement: String, case: String },
}

impl FromStr for PrincipalRules {
    type Err = String;

    fn from_str(mut text: &str) -> Result<Self, String> {
        let mut rules = Vec::new();
        while !text.trim().is_empty() {
            let found = RULE.captures(text).ok_or_else(|| {
                format!(
                    "{:?} is neither DEFAULT nor RULE:PATTERN/REPLACEMENT/[L or U]",
                    text.trim()
                )
            })?;
            let compile = |it: &str| Regex::new(it).map_err(|fault| fault.to_string());
            rules.push(match found.get(1) {
                None => Rule::Default,
                Some(pattern) => Rule::Replace {
                    whole: compile(&format!("^(?:{})$", pattern.as_str()))?,
                    pattern: compile(pattern.as_str())?,
                    replacement: found[2].into(),
                    case: found[3].into(),
                },
            });
            text = &text[found[0].len()..];
        }
        Ok(Self(if rules.is_empty() { vec![Rule::Default] } else { rules }))
    }
}

impl PrincipalRules {
    /// `None` if no rule matches.
    pub fn name_for(&self, subject: &str) -> Option<String> {
        self.0.iter().find_map(|rule| match rule {
            Rule::Default => Some(subject.into()),
            Rule::Replace { whole, .. } if !whole.is_match(subject) => None,
            Rule::Replace { pattern, replacement, case, .. } => {
                let name =
                    pattern.replace_all(subject, |it: &Captures<'_>| expand(replacement, it));
                Some(match &**case {
                    "L" => name.to_lowercase(),
                    "U" => name.to_uppercase(),
                    _ => name.into(),
                })
            }
        })
    }
}

/// As in Kafka, a group's number takes as many digits as still name a group, and a number that
/// names none stays as text.
fn expand(replacement: &str, groups: &Captures<'_>) -> String {
    let text = |group: Option<regex::Match<'_>>| group.map_or("", |it| it.as_str()).to_owned();
    let by_number = |digits: &str| {
        (1..=digits.len()).rev().find_map(|length| {
            let number = digits[..length].parse().ok().filter(|&it| it < groups.len())?;
            Some(text(groups.get(number)) + &digits[length..])
        })
    };
    let resolve = |found: &Captures<'_>| match (found.get(2), found.get(3)) {
        (Some(digits), _) => by_number(digits.as_str()).unwrap_or_else(|| found[0].into()),
        (_, Some(name)) => text(groups.name(name.as_str())),
        _ => found[1].into(),
    };
    REFERENCE.replace_all(replacement, resolve).into()
}

#[test]
fn the_first_rule_that_matches_the_whole_subject_gives_the_name() {
    let rules = r"RULE:^CN=(.*?),OU=Services.*$/$1/, RULE:^CN=(\w+),OU=(\w+)$/$1@$2x\/$3/L,
                  RULE:CN=(a)/$10/U";
    let name = |rules: &str, subject| rules.parse::<PrincipalRules>().unwrap().name_for(subject);
    assert_eq!(name(rules, "CN=shop,OU=Services,O=x").unwrap(), "shop");
    assert_eq!(name(rules, "CN=Ann,OU=Staff").unwrap(), "ann@staffx/$3");
    assert_eq!(name(rules, "CN=a").unwrap(), "A0");
    assert_eq!(name(rules, "CN=ab"), None);
    assert_eq!(name(&format!("{rules},DEFAULT"), "CN=ab").unwrap(), "CN=ab");
    assert!(
        "RULE:(/x/".parse::<PrincipalRules>().is_err()
            && "RULE:x".parse::<PrincipalRules>().is_err()
    );
}
