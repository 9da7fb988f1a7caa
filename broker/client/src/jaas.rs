//! Reads the setting `sasl.jaas.config`.

use std::str::FromStr;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::Properties;

const OPTION: &str =
    r#"([^\s=;"']+|"[^"]*")\s*=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s;"']+))"#;

static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
    let flag = "(?i:required|requisite|sufficient|optional)";
    Regex::new(&format!(r"^\s*([\w.$]+)\s+{flag}((?:\s*{OPTION})*)\s*;\s*$")).expect("it is valid")
});
static OPTIONS: LazyLock<Regex> = LazyLock::new(|| Regex::new(OPTION).expect("it is valid"));
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\(.)").expect("it is valid"));

/// One login module, with its options.
pub struct Jaas {
    pub module: String,
    pub options: Properties,
}

impl FromStr for Jaas {
    type Err = String;

    /// The error does not quote the text, which holds passwords.
    fn from_str(text: &str) -> Result<Self, String> {
        let entry = ENTRY.captures(text).ok_or(
            r#"sasl.jaas.config must have the form MODULE required NAME="VALUE" ...; with its semicolon"#,
        )?;
        let option = |found: Captures<'_>| {
            let value = (2..=4).find_map(|group| found.get(group)).map_or("", |it| it.as_str());
            (found[1].trim_matches('"').to_owned(), unescape(value))
        };
        let options = OPTIONS.captures_iter(&entry[2]).map(option).collect();
        Ok(Self { module: entry[1].into(), options })
    }
}

fn unescape(quoted: &str) -> String {
    let plain = |found: &Captures<'_>| match &found[1] {
        "n" => "\n".to_owned(),
        "r" => "\r".to_owned(),
        "t" => "\t".to_owned(),
        other => other.to_owned(),
    };
    ESCAPE.replace_all(quoted, plain).into_owned()
}

#[test]
fn options_are_read_in_each_of_their_spellings() {
    let text = "a.b.Module REQUIRED\n username = 'ann' password=\"p\\\"; =x\"token=true \"user_a@b\"=\"\";";
    let Jaas { module, options } = text.parse().unwrap();
    let options: Vec<_> = options.iter().map(|(name, value)| (&**name, &**value)).collect();
    assert_eq!(module, "a.b.Module");
    assert_eq!(
        options,
        [("password", "p\"; =x"), ("token", "true"), ("user_a@b", ""), ("username", "ann")]
    );
    let error = "Module required password=\"hunter2\"".parse::<Jaas>().err().unwrap();
    assert!(error.contains("semicolon") && !error.contains("hunter2"));
}
