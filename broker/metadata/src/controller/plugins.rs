//! Plugins, and the checks that attachments and views share.

use tidegate_plugin_api::Limits;
use tidegate_protocol::{ApiError, ErrorCode};

use super::{Draft, Outcome, check_revision, put_action};
use crate::{Action, Plugin, Record, Revision, Subject, check_name, is_internal_topic};

const MAX_PARAMS_BYTES: usize = 1 << 20;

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

    pub(super) fn check_plain_name(&self, name: &str) -> Result<(), ApiError> {
        if self.image.views.contains_key(name) {
            return Err(invalid(format!("{name} is a view; name the topic under it")));
        }
        if is_internal_topic(name) {
            return Err(invalid(format!("{name} is internal, and plugins do not run on it")));
        }
        Ok(())
    }

    pub(super) fn check_plain_topic(&self, name: &str) -> Result<(), ApiError> {
        self.check_plain_name(name)?;
        if !self.image.topics.contains_key(name) {
            return Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                .because(format!("there is no topic {name:?}")));
        }
        Ok(())
    }

    pub(super) fn plugin(&self, name: &str, version: Option<u32>) -> Result<&Plugin, ApiError> {
        let plugin = self.image.plugins.get(name).ok_or_else(|| not_found("plugin", name))?;
        plugin
            .version(version)
            .ok_or_else(|| no_version(name, version.unwrap_or(plugin.current)))?;
        Ok(plugin)
    }
}

pub(super) fn check_sandbox<'a>(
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

pub(super) fn invalid(fault: impl Into<String>) -> ApiError {
    ErrorCode::INVALID_REQUEST.because(fault)
}

pub(super) fn not_found(kind: &str, name: &str) -> ApiError {
    ErrorCode::RESOURCE_NOT_FOUND.because(format!("there is no {kind} {name:?}"))
}

fn no_version(plugin: &str, version: u32) -> ApiError {
    ErrorCode::RESOURCE_NOT_FOUND.because(format!("plugin {plugin} has no version {version}"))
}
