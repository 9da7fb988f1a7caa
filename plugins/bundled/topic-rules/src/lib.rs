//! Enforces the names, sizes and retention of topics.

use regex_lite::Regex;
use serde::Deserialize;
use tidegate_sdk::{Decision, Topic, TopicChange, TopicPolicy};

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Rules {
    name_pattern: Option<Pattern>,
    min_partitions: Option<u64>,
    max_partitions: Option<u64>,
    min_replication: Option<u64>,
    min_retention_ms: Option<u64>,
    max_retention_ms: Option<u64>,
    protect: Option<Pattern>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Pattern(Regex);

impl TryFrom<String> for Pattern {
    type Error = regex_lite::Error;

    fn try_from(pattern: String) -> Result<Self, Self::Error> {
        Regex::new(&pattern).map(Self)
    }
}

/// A number that every topic has, and the range that it must stay in.
struct Bound {
    what: &'static str,
    measure: fn(&Topic) -> u64,
    least: Option<u64>,
    most: Option<u64>,
}

#[derive(Deserialize)]
#[serde(try_from = "Rules")]
struct TopicRules {
    name_pattern: Option<Pattern>,
    protect: Option<Pattern>,
    bounds: [Bound; 3],
}

const UNLIMITED: u64 = u64::MAX;

/// Read as the broker reads it: a signed number, so that "-0" is 0, and "for ever" below that.
fn retention_ms(topic: &Topic) -> u64 {
    let signed = topic.config("retention.ms").and_then(|ms| ms.trim().parse::<i64>().ok());
    signed.and_then(|ms| ms.try_into().ok()).unwrap_or(UNLIMITED)
}

impl TryFrom<Rules> for TopicRules {
    type Error = String;

    fn try_from(rules: Rules) -> Result<Self, String> {
        let bounds = [
            Bound {
                what: "the number of partitions",
                measure: |topic| topic.partitions.into(),
                least: rules.min_partitions,
                most: rules.max_partitions,
            },
            Bound {
                what: "the replication factor",
                measure: |topic| topic.replication_factor.into(),
                least: rules.min_replication,
                most: None,
            },
            Bound {
                what: "retention.ms",
                measure: retention_ms,
                least: rules.min_retention_ms,
                most: rules.max_retention_ms,
            },
        ];
        match bounds.iter().find(|bound| bound.most.is_some() && bound.least > bound.most) {
            Some(bound) => Err(format!("the minimum for {} is above its maximum", bound.what)),
            None => Ok(Self { name_pattern: rules.name_pattern, protect: rules.protect, bounds }),
        }
    }
}

impl Bound {
    /// Only a value that changes is judged, so that an older topic can be put right step by step.
    fn complaint(&self, before: Option<&Topic>, after: &Topic) -> Option<String> {
        let value = (self.measure)(after);
        let (side, limit) = match (self.least, self.most) {
            _ if before.map(self.measure) == Some(value) => return None,
            (Some(least), _) if value < least => ("least", least),
            (_, Some(most)) if value > most => ("most", most),
            _ => return None,
        };
        let value = if value == UNLIMITED { "unlimited".into() } else { value.to_string() };
        Some(format!("{} must be at {side} {limit}, not {value}", self.what))
    }
}

impl TopicPolicy for TopicRules {
    fn review(&self, change: &TopicChange) -> Decision {
        let mut complaints = Vec::new();
        match (&change.before, &change.after, &self.name_pattern, &self.protect) {
            (None, Some(new), Some(Pattern(pattern)), _) if !pattern.is_match(&new.name) => {
                complaints.push(format!("the name must match {pattern}"));
            }
            (Some(old), None, _, Some(Pattern(pattern))) if pattern.is_match(&old.name) => {
                complaints.push(format!("topics that match {pattern} are protected from deletion"));
            }
            _ => {}
        }
        if let Some(after) = &change.after {
            let before = change.before.as_ref();
            complaints.extend(self.bounds.iter().filter_map(|it| it.complaint(before, after)));
        }
        if complaints.is_empty() { Decision::Allow } else { Decision::Deny(complaints.join("; ")) }
    }
}

tidegate_sdk::export!(topic_policy: TopicRules);

#[cfg(test)]
mod tests {
    use tidegate_sdk::configure;

    use super::*;

    fn topic(name: &str, partitions: u32, retention_ms: &str) -> Option<Topic> {
        let defaults = [("retention.ms".into(), retention_ms.into())].into();
        Some(Topic { name: name.into(), partitions, defaults, ..Topic::default() })
    }

    #[test]
    fn judges_what_a_change_brings_about() {
        let plugin: TopicRules = configure(&[
            ("name-pattern", r"^app\."),
            ("min-partitions", "2"),
            ("max-partitions", "4"),
            ("max-retention-ms", "1000"),
            ("protect", "ledger"),
        ])
        .unwrap();
        let cases = [
            (None, topic("app.a", 2, "1000"), ""),
            (None, topic("a", 2, "1"), r"the name must match ^app\."),
            (None, topic("app.a", 1, "1"), "the number of partitions must be at least 2, not 1"),
            (None, topic("app.a", 2, "-1"), "retention.ms must be at most 1000, not unlimited"),
            (topic("old", 9, "-1"), topic("old", 9, "5"), ""),
            (
                topic("a", 4, "1"),
                topic("a", 5, "1"),
                "the number of partitions must be at most 4, not 5",
            ),
            (topic("a", 1, "1"), None, ""),
            (
                topic("a.ledger", 1, "1"),
                None,
                "topics that match ledger are protected from deletion",
            ),
        ];
        for (before, after, reason) in cases {
            let expected =
                if reason.is_empty() { Decision::Allow } else { Decision::Deny(reason.into()) };
            assert_eq!(
                plugin.review(&TopicChange { before, after, ..Default::default() }),
                expected
            );
        }
    }

    #[test]
    fn refuses_rules_that_make_no_sense() {
        assert!(configure::<TopicRules>(&[("protect", "(")]).is_err());
        assert!(
            configure::<TopicRules>(&[("min-partitions", "3"), ("max-partitions", "2")]).is_err()
        );
    }
}
