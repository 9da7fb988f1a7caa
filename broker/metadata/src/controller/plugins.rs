//! Keeps plugins, attachments and views consistent with each other and with the topics.

use std::sync::Arc;

use tidegate_plugin_api::{Kind, Limits};
use tidegate_protocol::{ApiError, ErrorCode};

use super::{Draft, Outcome, check_revision, put_action};
use crate::config::ReplicationConfig;
use crate::{
    Action, Attachment, Image, Mode, OnError, Plugin, Record, Reply, Revision, Subject, Target,
    View, check_name, is_internal_topic,
};

const MAX_FILTERS_PER_VIEW: usize = 16;
const MAX_PARAMS_BYTES: usize = 1 << 20;

/// The one partitioner that acts on a topic: the most specific that is enabled and not in shadow.
pub fn effective_partitioner<'a>(image: &'a Image, topic: &str) -> Option<&'a Arc<Attachment>> {
    (image.attachments.values())
        .filter(|attachment| matches!(attachment.mode, Mode::Route | Mode::Check))
        .filter(|attachment| attachment.target.covers(topic))
        .filter(|attachment| !image.plugins[&attachment.plugin].disabled)
        .min_by_key(|attachment| std::cmp::Reverse(attachment.target.specificity()))
}

impl Draft {
    pub(super) fn put_plugin(&mut self, mut plugin: Plugin, expected: Option<Revision>) -> Outcome {
        let name = plugin.name.clone();
        check_name("Plugin", &name).map_err(|error| invalid(error.to_string()))?;
        let before = self.image.plugins.get(&name).cloned();
        check_revision(&format!("plugin {name}"), before.as_ref().map(|p| p.revision), expected)?;
        if let Some(before) = before.as_ref().filter(|before| before.kind != plugin.kind) {
            return Err(invalid(format!(
                "plugin {name} is a {}, not a {}",
                before.kind, plugin.kind
            )));
        }
        let version = plugin.version(None).ok_or_else(|| no_version(&name, plugin.current))?;
        let state = if plugin.disabled { "disabled" } else { "enabled" };
        let detail = format!("version={} digest={} {state}", version.number, version.digest);
        plugin.revision = self.image.revision;
        self.emit(Record::Plugin(plugin));
        self.check_partitioners()?;
        self.audit(Subject::Plugin, put_action(before), name, detail)
    }

    pub(super) fn delete_plugin(&mut self, name: String, expected: Option<Revision>) -> Outcome {
        check_revision(
            &format!("plugin {name}"),
            Some(self.plugin(&name, None)?.revision),
            expected,
        )?;
        let attachments = (self.image.attachments.values())
            .filter(|attachment| attachment.plugin == name)
            .map(|attachment| format!("attachment {}", attachment.name));
        let views = (self.image.views.values())
            .filter(|view| view.filters.iter().any(|filter| filter.plugin == name))
            .map(|view| format!("view {}", view.name));
        let uses: Vec<_> = attachments.chain(views).collect();
        if !uses.is_empty() {
            return Err(ErrorCode::POLICY_VIOLATION
                .because(format!("plugin {name} is in use by {}", uses.join(", "))));
        }
        self.emit(Record::RemovePlugin(name.clone()));
        self.audit(Subject::Plugin, Action::Deleted, name, String::new())
    }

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
        if kind == Kind::Filter {
            return Err(invalid(format!("{plugin} is a filter; use it in a view")));
        }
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
        self.check_target(target)?;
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
        attachment.revision = self.image.revision;
        self.emit(Record::Attachment(attachment));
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

    pub(super) fn put_view(&mut self, mut view: View, expected: Option<Revision>) -> Outcome {
        let before = self.image.views.get(&view.name).cloned();
        if before.is_none() || expected == Some(0) {
            self.check_free_name("View", &view.name)?;
        }
        check_revision(
            &format!("view {}", view.name),
            before.as_ref().map(|v| v.revision),
            expected,
        )?;
        if before.as_ref().is_some_and(|before| before.topic != view.topic) {
            return Err(invalid(
                "a view cannot move to another topic, because its offsets would not",
            ));
        }
        if is_internal_topic(&view.name) {
            return Err(invalid(format!("the name {} is reserved", view.name)));
        }
        self.check_plain_topic(&view.topic)?;
        if !(1..=MAX_FILTERS_PER_VIEW).contains(&view.filters.len()) {
            return Err(invalid(format!("a view needs from 1 to {MAX_FILTERS_PER_VIEW} filters")));
        }
        for filter in &view.filters {
            let kind = self.plugin(&filter.plugin, filter.version)?.kind;
            if kind != Kind::Filter {
                return Err(invalid(format!(
                    "{} is a {kind}, and a view takes filters",
                    filter.plugin
                )));
            }
        }
        if !matches!(view.on_error, OnError::Fail | OnError::Drop) {
            return Err(invalid(
                "a view's on-error is fail or drop; passing records would leak them",
            ));
        }
        check_sandbox(view.limits, view.filters.iter().map(|filter| &filter.params))?;
        (view.id, view.revision) = before
            .as_ref()
            .map_or((self.occasion.fresh_id, 0), |before| (before.id, before.revision));
        if before.as_deref() == Some(&view) {
            return Ok(Reply::Done);
        }
        view.revision = self.image.revision;
        let chain: Vec<_> = view.filters.iter().map(|filter| &*filter.plugin).collect();
        let (name, detail) =
            (view.name.clone(), format!("{} through {}", view.topic, chain.join(", ")));
        self.emit(Record::View(view));
        self.audit(Subject::View, put_action(before), name, detail)
    }

    pub(super) fn delete_view(&mut self, name: String, expected: Option<Revision>) -> Outcome {
        let view = self.image.views.get(&*name).ok_or_else(|| not_found("view", &name))?;
        check_revision(&format!("view {name}"), Some(view.revision), expected)?;
        self.emit(Record::RemoveView(name.clone()));
        self.audit(Subject::View, Action::Deleted, name, String::new())
    }

    fn check_partitioners(&self) -> Result<(), ApiError> {
        self.image.topics.keys().try_for_each(|topic| self.check_partitioner_of(topic))
    }

    /// Compaction keeps a key's last value per partition, so one key must stay in one partition.
    pub(super) fn check_partitioner_of(&self, topic: &str) -> Result<(), ApiError> {
        let Some(attachment) = effective_partitioner(&self.image, topic) else { return Ok(()) };
        let version = self.image.plugins[&attachment.plugin].version(attachment.version);
        if version.is_some_and(|version| version.uses_position)
            && ReplicationConfig::of(&self.image, &self.image.topics[topic]).is_compacted
        {
            return Err(ErrorCode::POLICY_VIOLATION.because(format!(
                "partitioner {} (attachment {}) reads the position, which would scatter the keys \
                 of compacted topic {topic}",
                attachment.plugin, attachment.name
            )));
        }
        Ok(())
    }

    fn check_target(&self, target: &Target) -> Result<(), ApiError> {
        match target {
            Target::Cluster => Ok(()),
            Target::Topic(name) => self.check_plain_topic(name),
            Target::Pattern(glob) => check_name("Pattern", &glob.replace(['*', '?'], "x"))
                .map_err(|_| invalid(format!("pattern {glob:?} is not a topic name with * and ?"))),
        }
    }

    fn check_plain_topic(&self, name: &str) -> Result<(), ApiError> {
        if self.image.views.contains_key(name) {
            return Err(invalid(format!("{name} is a view; name the topic under it")));
        }
        if is_internal_topic(name) {
            return Err(invalid(format!("{name} is internal, and plugins do not run on it")));
        }
        if !self.image.topics.contains_key(name) {
            return Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                .because(format!("there is no topic {name:?}")));
        }
        Ok(())
    }

    fn plugin(&self, name: &str, version: Option<u32>) -> Result<&Plugin, ApiError> {
        let plugin = self.image.plugins.get(name).ok_or_else(|| not_found("plugin", name))?;
        plugin
            .version(version)
            .ok_or_else(|| no_version(name, version.unwrap_or(plugin.current)))?;
        Ok(plugin)
    }
}

fn check_sandbox<'a>(
    limits: Limits,
    params: impl IntoIterator<Item = &'a tidegate_plugin_api::Params>,
) -> Result<(), ApiError> {
    let bytes: usize =
        params.into_iter().flatten().map(|(key, value)| key.len() + value.len()).sum();
    if bytes > MAX_PARAMS_BYTES {
        return Err(invalid(format!(
            "the parameters have {bytes} bytes; the limit is {MAX_PARAMS_BYTES}"
        )));
    }
    limits.validate().map_err(invalid)
}

fn invalid(fault: impl Into<String>) -> ApiError {
    ErrorCode::INVALID_REQUEST.because(fault)
}

fn not_found(kind: &str, name: &str) -> ApiError {
    ErrorCode::RESOURCE_NOT_FOUND.because(format!("there is no {kind} {name:?}"))
}

fn no_version(plugin: &str, version: u32) -> ApiError {
    ErrorCode::RESOURCE_NOT_FOUND.because(format!("plugin {plugin} has no version {version}"))
}
