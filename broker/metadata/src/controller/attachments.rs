//! Attaches plugins to topics, and detaches them.

use std::sync::Arc;

use tidegate_plugin_api::Kind;
use tidegate_protocol::{ApiError, ErrorCode};

use super::plugins::{check_sandbox, invalid, not_found};
use super::rule_changes::attachment_changes;
use super::{Draft, Outcome, check_revision, put_action};
use crate::config::ReplicationConfig;
use crate::{
    Action, Attachment, Feature, Image, Mode, OnError, Record, Reply, Revision, Subject, Target,
    check_name,
};

/// The one partitioner that acts on a topic: the most specific that is enabled and not in shadow.
pub fn effective_partitioner<'a>(image: &'a Image, topic: &str) -> Option<&'a Arc<Attachment>> {
    (image.attachments.values())
        .filter(|attachment| matches!(attachment.mode, Mode::Route | Mode::Check))
        .filter(|attachment| attachment.target.covers(topic))
        .filter(|attachment| !image.plugins[&attachment.plugin].disabled)
        .min_by_key(|attachment| std::cmp::Reverse(attachment.target.specificity()))
}

/// The topic's partitioner, if it reads the position and the topic is compacted. That is unsafe:
/// compaction works within a partition, so a key must always go to the same one.
fn scattering_partitioner<'a>(image: &'a Image, topic: &str) -> Option<&'a Attachment> {
    let attachment = effective_partitioner(image, topic)?;
    (reads_position(image, attachment)
        && ReplicationConfig::of(image, image.topics.get(topic)?).is_compacted)
        .then_some(attachment)
}

fn reads_position(image: &Image, attachment: &Attachment) -> bool {
    let version = image.plugins[&attachment.plugin].version(attachment.version);
    version.is_some_and(|version| version.uses_position)
}

/// Whether the attachment checks a partitioner that reads the position. No client knows the
/// position, so the check would refuse nearly every batch.
fn checks_position(image: &Image, attachment: &Attachment) -> bool {
    attachment.mode == Mode::Check && reads_position(image, attachment)
}

impl Draft {
    pub(super) fn put_attachment(
        &mut self,
        mut attachment: Attachment,
        expected: Option<Revision>,
    ) -> Outcome {
        let name = attachment.name.clone();
        if !(1..=512).contains(&name.len()) || !name.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(invalid(format!(
                "attachment name {name:?} is not 1 to 512 visible ASCII characters"
            )));
        }
        let before = self.image.attachments.get(&name).cloned();
        check_revision(
            &format!("attachment {name}"),
            before.as_ref().map(|a| a.revision),
            expected,
        )?;
        let Attachment { plugin, target, mode, .. } = &attachment;
        let kind = self.plugin(plugin, attachment.version)?.kind;
        if kind == Kind::Filter || *mode == Mode::Divert {
            self.image.require(Feature::DEAD_LETTERS)?;
        }
        if kind == Kind::Filter && attachment.on_error == OnError::Pass {
            return Err(invalid(
                "on-error pass would store what the filter is to remove; use fail or retry",
            ));
        }
        self.check_dead_letter_topic(&attachment)?;
        if !Mode::offered(kind).contains(mode) {
            let offered: Vec<_> = Mode::offered(kind).iter().map(|mode| mode.name()).collect();
            return Err(invalid(format!(
                "a {kind} has the modes {}, not {}",
                offered.join(", "),
                mode.name()
            )));
        }
        if attachment.on_error == OnError::Drop {
            return Err(invalid(
                "on-error drop is for views; an attachment takes fail, retry or pass",
            ));
        }
        check_sandbox(attachment.limits, [&attachment.params])?;
        if before.as_ref().is_none_or(|before| before.target != *target) {
            self.check_target(target)?;
        }
        attachment.revision = before.as_ref().map_or(0, |before| before.revision);
        if before.as_deref() == Some(&attachment) {
            return Ok(Reply::Done);
        }
        let detail = format!(
            "{} on {} in mode {}",
            attachment.plugin,
            attachment.target,
            attachment.mode.name()
        );
        let detail = detail + &attachment_changes(before.as_deref(), &attachment);
        attachment.revision = self.image.revision;
        self.emit(Record::Attachment(attachment));
        self.check_unfiltered(self.image.mirrored.keys().map(|id| &*self.image.names[id]))?;
        self.check_partitioners()?;
        self.audit(Subject::Attachment, put_action(before), name, detail)
    }

    pub(super) fn delete_attachment(
        &mut self,
        name: String,
        expected: Option<Revision>,
    ) -> Outcome {
        let attachment =
            self.image.attachments.get(&name).ok_or_else(|| not_found("attachment", &name))?;
        check_revision(&format!("attachment {name}"), Some(attachment.revision), expected)?;
        let detail = format!("{} on {}", attachment.plugin, attachment.target);
        self.emit(Record::RemoveAttachment(name.clone()));
        self.check_partitioners()?;
        self.audit(Subject::Attachment, Action::Deleted, name, detail)
    }

    pub(super) fn check_partitioners(&self) -> Result<(), ApiError> {
        self.image.attachments.values().try_for_each(|attachment| self.check_mode(attachment))?;
        self.image.topics.keys().try_for_each(|topic| self.check_partitioner_of(topic))
    }

    /// Refuses mode `check` for a partitioner that reads the position. An attachment that was
    /// already like this is accepted, so that it does not block unrelated changes.
    fn check_mode(&self, attachment: &Attachment) -> Result<(), ApiError> {
        let Attachment { name, plugin, .. } = attachment;
        let was_so =
            |old: &Arc<Attachment>| old.plugin == *plugin && checks_position(&self.before, old);
        if !checks_position(&self.image, attachment)
            || self.before.attachments.get(name).is_some_and(was_so)
        {
            return Ok(());
        }
        Err(invalid(format!(
            "partitioner {plugin} (attachment {name}) reads the position, which no client can \
             follow, so mode check would refuse nearly every batch; use route or shadow"
        )))
    }

    /// Refuses a partitioner that would scatter a compacted topic's keys, unless it already did
    /// before this command. A restart with another `log.cleanup.policy` can create that state and
    /// cannot be refused, so the state must not block unrelated changes.
    pub(super) fn check_partitioner_of(&self, topic: &str) -> Result<(), ApiError> {
        let Some(attachment) = scattering_partitioner(&self.image, topic) else { return Ok(()) };
        if scattering_partitioner(&self.before, topic)
            .is_some_and(|old| old.name == attachment.name && old.plugin == attachment.plugin)
        {
            return Ok(());
        }
        Err(ErrorCode::POLICY_VIOLATION.because(format!(
            "partitioner {} (attachment {}) reads the position, which would scatter the keys \
             of compacted topic {topic}",
            attachment.plugin, attachment.name
        )))
    }

    fn check_dead_letter_topic(&self, attachment: &Attachment) -> Result<(), ApiError> {
        if attachment.dead_letter_topic.is_some() && attachment.mode != Mode::Divert {
            return Err(invalid("a dead-letter topic is for mode divert"));
        }
        let name = match &attachment.target {
            Target::Topic(topic) => attachment.dead_letter_topic_for(topic),
            _ => attachment.dead_letter_topic.clone(),
        };
        let Some(name) = name else { return Ok(()) };
        if attachment.target == Target::Topic(name.clone()) {
            return Err(invalid("a topic cannot be its own dead-letter topic"));
        }
        let topic = self.image.topics.get(&*name);
        if topic.is_some_and(|topic| ReplicationConfig::of(&self.image, topic).is_compacted) {
            return Err(invalid(format!("{name} is compacted, so it would lose dead letters")));
        }
        check_name("Dead-letter topic", &name).and(self.check_plain_name(&name))
    }

    fn check_target(&self, target: &Target) -> Result<(), ApiError> {
        match target {
            Target::Cluster => Ok(()),
            // An attachment outlives its topic, so the topic need not exist.
            Target::Topic(name) => check_name("Topic", name).and(self.check_plain_name(name)),
            Target::Pattern(glob) => check_glob(glob),
        }
    }
}

pub(super) fn check_glob(glob: &str) -> Result<(), ApiError> {
    if glob.starts_with(".*")
        || glob.contains(['^', '$', '+', '|', '\\', '(', ')', '[', ']', '{', '}'])
    {
        return Err(invalid(format!(
            "pattern {glob:?} is written as a regular expression, but a topic pattern is a glob: * is \
             any text, ? is one character, and a dot is a dot"
        )));
    }
    check_name("Pattern", &glob.replace(['*', '?'], "x"))
        .map_err(|_| invalid(format!("pattern {glob:?} is not a topic name with * and ?")))
}
