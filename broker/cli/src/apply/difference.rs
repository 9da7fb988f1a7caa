//! One value that a step changes.

use serde::Serialize;
use similar::TextDiff;

/// Two values up to this long are easily compared on one line.
const MAX_INLINE_BYTES: usize = 80;
const CONTEXT_LINES: usize = 2;

#[derive(Serialize)]
#[serde(transparent)]
pub struct Difference {
    /// As `key: old -> new`.
    summary: String,
    /// For people.
    #[serde(skip)]
    pub lines: Vec<String>,
}

impl From<String> for Difference {
    fn from(summary: String) -> Self {
        Self { lines: vec![summary.clone()], summary }
    }
}

impl Difference {
    /// `was` is `None` for a resource that is new.
    pub fn new(key: &str, was: Option<&str>, is: &str) -> Self {
        let before = was.map(|was| format!("{was} -> ")).unwrap_or_default();
        let short = Self::from(format!("{key}: {before}{is}"));
        let is_long = |text: &str| text.len() > MAX_INLINE_BYTES || text.contains('\n');
        if !was.is_some_and(is_long) && !is_long(is) {
            return short;
        }
        let compared = TextDiff::from_lines(was.unwrap_or_default(), is);
        let mut lines = vec![format!("{key}:")];
        for (place, group) in compared.grouped_ops(CONTEXT_LINES).iter().enumerate() {
            lines.extend((place > 0).then(|| "    …".into()));
            let changes = group.iter().flat_map(|operation| compared.iter_changes(operation));
            lines.extend(changes.map(|it| format!("  {} {}", it.tag(), it.value().trim_end())));
        }
        Self { lines, ..short }
    }
}

#[test]
fn a_long_value_shows_only_the_lines_around_its_change() {
    let changed = Difference::new("schema", Some("a\nb\nc\nd\ne\n"), "a\nb\nc\nd\nf\n");
    assert_eq!(changed.lines, ["schema:", "    c", "    d", "  - e", "  + f"]);
    assert_eq!(Difference::new("partitions", Some("1"), "2").lines, ["partitions: 1 -> 2"]);
}
