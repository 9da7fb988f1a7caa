//! The checks of a member's request that do not depend on its group.

use tidegate_protocol::messages::ConsumerGroupHeartbeatRequest as Request;
use tidegate_protocol::{ApiError, ErrorCode};

use super::assignor::Assignor;
use super::heartbeat::JOIN_EPOCH;
use super::member::AWAY_EPOCH;
use crate::group::{Client, GroupConfig};
use crate::pattern::NamePattern;

/// A heartbeat that has passed the checks that do not depend on its group. Those checks can be
/// slow, so they run before the coordinator is locked.
#[derive(Debug)]
pub struct CheckedHeartbeat<'a> {
    pub(in crate::group) request: &'a Request,
    /// The request's pattern, compiled.
    pub(super) regex: Option<NamePattern>,
}

impl<'a> CheckedHeartbeat<'a> {
    pub fn new(request: &'a Request, client: &Client<'_>) -> Result<Self, ApiError> {
        check_fields(request, client)?;
        let text = request.subscribed_topic_regex.as_deref().filter(|text| !text.is_empty());
        Ok(Self { request, regex: text.map(NamePattern::new).transpose()? })
    }
}

fn check_fields(request: &Request, client: &Client<'_>) -> Result<(), ApiError> {
    let is_joining = request.member_epoch == JOIN_EPOCH;
    let is_blank = |text: &Option<String>| text.as_ref().is_some_and(|text| text.trim().is_empty());
    let faults = [
        (request.group_id.trim().is_empty(), "the group id is empty"),
        (
            request.member_id.is_empty() && (client.version > 0 || !is_joining),
            "the member id is empty",
        ),
        (is_blank(&request.instance_id), "the instance id is empty"),
        (is_blank(&request.rack_id), "the rack id is empty"),
        (request.member_epoch < AWAY_EPOCH, "the member epoch is below -2"),
        (
            request.member_epoch == AWAY_EPOCH && request.instance_id.is_none(),
            "only a static member can leave for a while",
        ),
        (
            is_joining && request.rebalance_timeout_ms < 0,
            "a joining member must give its rebalance timeout",
        ),
        (
            is_joining && request.topic_partitions.as_ref().is_none_or(|owned| !owned.is_empty()),
            "a joining member must own no partitions",
        ),
        (
            is_joining
                && request.subscribed_topic_names.is_none()
                && request.subscribed_topic_regex.is_none(),
            "a joining member must subscribe by names or by a pattern",
        ),
    ];
    if let Some((_, fault)) = faults.into_iter().find(|fault| fault.0) {
        return Err(ErrorCode::INVALID_REQUEST.because(fault));
    }
    if let Some(name) =
        request.server_assignor.as_ref().filter(|name| Assignor::named(name).is_none())
    {
        return Err(ErrorCode::UNSUPPORTED_ASSIGNOR
            .because(format!("there is no assignor {name:?}; there are uniform and range")));
    }
    if request.subscribed_topic_names.iter().flatten().any(|name| !(client.may_use_topic)(name)) {
        return Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED.into());
    }
    Ok(())
}

/// Checks that a member's record, with these topic names and `other_bytes` more, is small enough to
/// store.
pub(in crate::group) fn check_size(
    topic_names: &[String],
    other_bytes: usize,
    config: &GroupConfig,
) -> Result<(), ApiError> {
    const LENGTH_BYTES: usize = 2;
    let names_bytes: usize = topic_names.iter().map(|name| LENGTH_BYTES + name.len()).sum();
    let max_bytes = config.max_change_bytes();
    if names_bytes + other_bytes > max_bytes {
        return Err(ErrorCode::GROUP_MAX_SIZE_REACHED
            .because(format!("the subscription takes more than {max_bytes} bytes")));
    }
    Ok(())
}
