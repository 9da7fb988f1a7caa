//! Enforces the names, sizes and retention of topics.

mod pattern;

use serde::Deserialize;
use tidegate_sdk::{Decision, Topic, TopicChange, TopicPolicy};

use crate::pattern::Pattern;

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

/// Read as the broker reads it: a signed number, so that "-0" is 0, and no limit below that.
fn limit(topic: &Topic, config: &str) -> u64 {
    let signed = topic.config(config).and_then(|value| value.trim().parse::<i64>().ok());
    signed.and_then(|value| value.try_into().ok()).unwrap_or(UNLIMITED)
}

/// The config whose change would let the broker remove records that it now keeps.
fn removes_records(before: &Topic, after: &Topic) -> Option<&'static str> {
    let cleans = |topic: &Topic, way: &str| {
        let policy = topic.config("cleanup.policy").unwrap_or("delete");
        policy.split(',').any(|listed| listed.trim().eq_ignore_ascii_case(way))
    };
    if ["delete", "compact"].iter().any(|way| cleans(after, way) && !cleans(before, way)) {
        return Some("cleanup.policy");
    }
    let is_lowered = |config: &&str| limit(after, config) < limit(before, config);
    ["retention.ms", "retention.bytes"].into_iter().find(is_lowered)
}

impl TryFrom<Rules> for TopicRules {
    type Error = String;

    fn try_from(rules: Rules) -> Result<Self, String> {
        // In `protect`, such a star only widens what is protected.
        if rules.name_pattern.as_ref().is_some_and(Pattern::ends_in_glob_star) {
            return Err("`name-pattern` is a regular expression: write `.*` for any text".into());
        }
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
                measure: |topic| limit(topic, "retention.ms"),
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
    const PARAMETERS: &[(&str, &str)] = &[
        (
            "name-pattern",
            "A regular expression, or a list of them, that a new topic's name must match.",
        ),
        (
            "protect",
            "A regular expression, or a list of them, for topics whose records may not be deleted.",
        ),
        ("min-partitions", "The fewest partitions that a topic may have."),
        ("max-partitions", "The most partitions that a topic may have."),
        ("min-replication", "The fewest replicas that a topic may have."),
        ("min-retention-ms", "The least `retention.ms` that a topic may have."),
        ("max-retention-ms", "The greatest `retention.ms` that a topic may have."),
    ];

    fn review(&self, change: &TopicChange) -> Decision {
        let mut complaints = Vec::new();
        match (&change.before, &change.after, &self.name_pattern, &self.protect) {
            (None, Some(new), Some(pattern), _) if !pattern.is_match(&new.name) => {
                complaints.push(format!("the name must match {pattern}"));
            }
            (Some(old), None, _, Some(pattern)) if pattern.is_match(&old.name) => {
                complaints.push(format!("topics that match {pattern} are protected from deletion"));
            }
            (Some(old), Some(new), _, Some(pattern)) if pattern.is_match(&old.name) => {
                complaints.extend(removes_records(old, new).map(|config| {
                    format!("topics that match {pattern} are protected, and this {config} would remove records")
                }));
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
    fn protects_records_from_retention_and_compaction() {
        let plugin: TopicRules = configure(&[("protect", r#"["^audit$", "^ledger$"]"#)]).unwrap();
        let allows = |name, config: &str, value: &str| {
            let (before, mut after) = (topic(name, 1, "1000"), topic(name, 1, "1000"));
            after.as_mut().unwrap().configs.insert(config.into(), value.into());
            plugin.review(&TopicChange { before, after, ..Default::default() }) == Decision::Allow
        };
        for (config, value, is_harmless) in [
            ("retention.ms", "999", false),
            ("retention.ms", "-1", true),
            ("retention.bytes", "0", false),
            ("retention.bytes", "-1", true),
            ("cleanup.policy", "delete, compact", false),
            ("cleanup.policy", "", true),
        ] {
            assert_eq!(allows("ledger", config, value), is_harmless, "{config}={value}");
            assert!(allows("other", config, value));
        }
    }

    #[test]
    fn refuses_rules_that_make_no_sense() {
        let void =
            ["(", "a,b", "[a, b]", "a b", "/^a/", "'a'", "True", "[]", "*.a", "a-*-b", "a\nb"];
        for pattern in void {
            assert!(configure::<TopicRules>(&[("protect", pattern)]).is_err(), "{pattern}");
        }
        assert!(configure::<TopicRules>(&[("name-pattern", "app-*")]).is_err());
        for pattern in [r"^[a-z]{2,5}\.(?:a|b)*\w*.*$", "[123]", r"^[^/ ]+$"] {
            assert!(configure::<TopicRules>(&[("name-pattern", pattern)]).is_ok(), "{pattern}");
        }
        assert!(
            configure::<TopicRules>(&[("min-partitions", "3"), ("max-partitions", "2")]).is_err()
        );
    }
}
