//! What the members of a group subscribe to, by name and by pattern.

use std::collections::BTreeMap;

use tidegate_protocol::wire::Version;

use super::stored::part_tombstone;
use crate::Record;
use crate::group::formats::{MemberValue, PatternValue, kind};
use crate::group::{Client, Step};
use crate::pattern::NamePattern;

#[derive(Debug, Default)]
struct Pattern {
    subscribers: usize,
    topic_names: Vec<String>,
    /// The revision of the topics that the pattern was last matched against.
    matched_at: Option<u64>,
    compiled: Option<NamePattern>,
}

#[derive(Debug, Default)]
pub(super) struct Subscriptions {
    /// How many members name each topic.
    names: BTreeMap<String, usize>,
    patterns: BTreeMap<String, Pattern>,
}

fn tombstone(pattern: &str, step: &Step<'_>) -> Record {
    part_tombstone(kind::PATTERN, pattern, step)
}

fn pattern_of(member: &MemberValue) -> Option<&String> {
    member.topic_pattern.as_ref().filter(|pattern| !pattern.is_empty())
}

impl Subscriptions {
    pub fn add(&mut self, member: &MemberValue) {
        for name in &member.topic_names {
            *self.names.entry(name.clone()).or_default() += 1;
        }
        if let Some(pattern) = pattern_of(member) {
            self.patterns.entry(pattern.clone()).or_default().subscribers += 1;
        }
    }

    /// A pattern with no subscriber stays until [`Subscriptions::drop_unused_patterns`].
    pub fn remove(&mut self, member: &MemberValue) {
        for name in &member.topic_names {
            if let Some((name, count)) = self.names.remove_entry(name).filter(|entry| entry.1 > 1) {
                self.names.insert(name, count - 1);
            }
        }
        if let Some(pattern) = pattern_of(member).and_then(|text| self.patterns.get_mut(text)) {
            pattern.subscribers -= 1;
        }
    }

    /// The topics that any member subscribes to. Names may repeat.
    pub fn topic_names(&self) -> impl Iterator<Item = &str> {
        self.names
            .keys()
            .chain(self.patterns.values().flat_map(|pattern| &pattern.topic_names))
            .map(String::as_str)
    }

    /// The topics that this member subscribes to. Names may repeat.
    pub fn topic_names_of<'a>(&'a self, member: &'a MemberValue) -> impl Iterator<Item = &'a str> {
        let pattern = pattern_of(member).and_then(|pattern| self.patterns.get(pattern));
        member
            .topic_names
            .iter()
            .chain(pattern.into_iter().flat_map(|pattern| &pattern.topic_names))
            .map(String::as_str)
    }

    /// Matches the member's pattern against the topics that its client may see, if the topics have
    /// changed since the last match. Returns whether the result changed. `compiled` is the compiled
    /// pattern, if the request included it.
    pub fn refresh_pattern(
        &mut self,
        member: &MemberValue,
        compiled: Option<NamePattern>,
        client: &Client<'_>,
        step: &mut Step<'_>,
    ) -> bool {
        let revision = step.topics.revision();
        let Some((text, pattern)) =
            pattern_of(member).and_then(|text| Some((text, self.patterns.get_mut(text)?)))
        else {
            return false;
        };
        if pattern.matched_at == Some(revision) {
            return false;
        }
        let Some(regex) =
            pattern.compiled.take().or(compiled).or_else(|| NamePattern::new(text).ok())
        else {
            return false;
        };
        let matching =
            step.topics.names().filter(|name| regex.is_match(name) && (client.may_use_topic)(name));
        let topic_names: Vec<_> = matching.map(str::to_owned).collect();
        (pattern.matched_at, pattern.compiled) = (Some(revision), regex.if_small());
        if topic_names == pattern.topic_names {
            return false;
        }
        pattern.topic_names.clone_from(&topic_names);
        let value = PatternValue { topic_names, revision: revision as i64, time: step.now };
        step.effects.pending_records.push(tombstone(text, step).with(Version::flexible(0), &value));
        true
    }

    pub fn replay_pattern(&mut self, pattern: String, value: Option<PatternValue>) {
        self.patterns.entry(pattern).or_default().topic_names =
            value.map(|value| value.topic_names).unwrap_or_default();
        self.patterns
            .retain(|_, pattern| pattern.subscribers > 0 || !pattern.topic_names.is_empty());
    }

    pub fn drop_unused_patterns(&mut self, step: &mut Step<'_>) {
        for (text, _) in self.patterns.extract_if(.., |_, pattern| pattern.subscribers == 0) {
            step.effects.pending_records.push(tombstone(&text, step));
        }
    }

    pub fn write_tombstones(&self, step: &mut Step<'_>) {
        self.patterns
            .keys()
            .for_each(|text| step.effects.pending_records.push(tombstone(text, step)));
    }
}
