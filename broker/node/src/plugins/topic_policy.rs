//! Puts a change of a topic before its policies.

use std::sync::Arc;

use tidegate_metadata::Image;
use tidegate_plugin_api::{Kind, LogLevel, Operation, Topic, TopicChange, TopicVerdict};
use tidegate_protocol::{ApiError, ErrorCode};

use super::Plugins;
use crate::Caller;

impl Plugins {
    pub fn has_topic_policies(&self, image: &Arc<Image>, topic: &str) -> bool {
        self.live(image).covering(topic, Kind::TopicPolicy).next().is_some()
    }

    /// Returns `after` with the policies' amendments. Each policy sees those of the ones before it.
    pub async fn review_topic(
        &self,
        image: &Arc<Image>,
        caller: &Caller,
        operation: Operation,
        before: Option<Topic>,
        after: Option<Topic>,
    ) -> Result<Option<Topic>, ApiError> {
        let name =
            before.iter().chain(&after).next().map(|topic| topic.name.clone()).unwrap_or_default();
        let (principal, client_id) = (caller.principal.to_string(), caller.client_id.to_string());
        let mut change = TopicChange { operation, principal, client_id, before, after };
        let live = self.live(image);
        let policies: Vec<_> = live.covering(&name, Kind::TopicPolicy).collect();
        // A later policy's amendment must not get past an earlier policy, so those look again.
        let mut last_amender = 0;
        for (place, policy) in policies.iter().enumerate() {
            match policy.call(self, caller, 0, |plugin| plugin.review_topic(&change)).await? {
                Some(TopicVerdict::Amend(amendment)) if policy.is_shadow() => {
                    policy.instance.log_for(
                        LogLevel::Info,
                        caller,
                        &format!("would amend topic {name}: {amendment:?}"),
                    );
                }
                Some(TopicVerdict::Amend(amendment)) => {
                    change.after.iter_mut().for_each(|topic| amendment.clone().apply_to(topic));
                    last_amender = place;
                }
                verdict => heed(policy, caller, &change, &name, verdict)?,
            }
        }
        for policy in policies[..last_amender].iter().filter(|policy| !policy.is_shadow()) {
            let verdict =
                policy.call(self, caller, 0, |plugin| plugin.review_topic(&change)).await?;
            heed(policy, caller, &change, &name, verdict)?;
        }
        Ok(change.after)
    }
}

fn heed(
    policy: &super::Attached,
    caller: &Caller,
    change: &TopicChange,
    name: &str,
    verdict: Option<TopicVerdict>,
) -> Result<(), ApiError> {
    let what = match change.operation {
        Operation::Create => "the creation",
        Operation::AutoCreate => "the auto-creation",
        Operation::AlterConfig => "a change",
        Operation::AddPartitions => "more partitions",
        Operation::Delete => "the deletion",
    };
    match verdict {
        Some(TopicVerdict::Deny(reason))
            if policy.refuses(caller, 1, &format!("{what} of topic {name}: {reason}")) =>
        {
            Err(ErrorCode::POLICY_VIOLATION
                .because(format!("{}: {reason}", policy.instance.plugin_name)))
        }
        _ => Ok(()),
    }
}
