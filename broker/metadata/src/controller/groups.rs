//! The configs of single groups.

use tidegate_protocol::ErrorCode;

use super::{Draft, Outcome};
use crate::{Action, Configs, Feature, Record, Reply, Subject, config};

const MAX_NAME_BYTES: usize = 255;
const MAX_VALUE_BYTES: usize = 255;
const MAX_CONFIGURED_GROUPS: usize = 10_000;

impl Draft {
    pub(super) fn put_group_configs(&mut self, group: String, configs: Configs) -> Outcome {
        self.image.require(Feature::GROUP_CONFIGS)?;
        if !(1..=MAX_NAME_BYTES).contains(&group.len()) {
            return Err(ErrorCode::INVALID_REQUEST.because(format!(
                "the name of a group with configs has 1 to {MAX_NAME_BYTES} bytes"
            )));
        }
        if let Some((key, _)) = configs.iter().find(|(_, value)| value.len() > MAX_VALUE_BYTES) {
            return Err(ErrorCode::INVALID_CONFIG
                .because(format!("the value of {key} has more than {MAX_VALUE_BYTES} bytes")));
        }
        config::check_group_configs(&configs)?;
        let before = self.image.group_configs.get(&group).cloned().unwrap_or_default();
        if before == configs {
            return Ok(Reply::Done);
        }
        if let Some(topic) = configs.get("errors.deadletterqueue.topic.name") {
            super::check_not_mirrored(&self.image, topic.trim(), "takes no dead letters")?;
        }
        if before.is_empty() && self.image.group_configs.len() >= MAX_CONFIGURED_GROUPS {
            return Err(ErrorCode::POLICY_VIOLATION.because(format!(
                "{MAX_CONFIGURED_GROUPS} groups have configs already, which is the limit"
            )));
        }
        let detail = config::describe_difference(&before, &configs);
        self.emit(Record::GroupConfigs(group.clone(), configs));
        self.audit(Subject::Group, Action::Updated, group, detail)
    }
}
