//! ShareGroupHeartbeat, by which a member joins, stays and leaves.

use tidegate_protocol::messages::share_group_heartbeat::{Assignment, TopicPartitions};
use tidegate_protocol::messages::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse};
use tidegate_protocol::{ApiError, ErrorCode};

use super::{MemberValue, ShareGroup, stored};
use crate::group::{Client, Context, GroupCoordinator, Step, consumer};

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;

/// Who a member is to the filters of views.
#[derive(Clone, Copy)]
pub struct ShareReader<'a> {
    /// Members with the same identity get the same records from every view.
    pub identity: &'a str,
    /// Whether this name is a view whose records depend on the identity.
    pub depends_on_reader: &'a dyn Fn(&str) -> bool,
}

fn check(request: &ShareGroupHeartbeatRequest, client: &Client<'_>) -> Result<(), ApiError> {
    let topics = request.subscribed_topic_names.as_deref().unwrap_or_default();
    let fault = if request.member_id.trim().is_empty() {
        "MemberId can't be empty."
    } else if request.group_id.trim().is_empty() {
        "GroupId can't be empty."
    } else if request.rack_id.as_ref().is_some_and(|rack| rack.trim().is_empty()) {
        "RackId can't be empty."
    } else if request.member_epoch == JOIN_EPOCH && topics.is_empty() {
        "SubscribedTopicNames must be set in first request."
    } else if request.member_epoch < LEAVE_EPOCH {
        "MemberEpoch is invalid."
    } else if topics.iter().all(|topic| (client.may_use_topic)(topic)) {
        return Ok(());
    } else {
        return Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED.into());
    };
    Err(ErrorCode::INVALID_REQUEST.because(fault))
}

impl GroupCoordinator {
    pub fn share_heartbeat(
        &mut self,
        request: &ShareGroupHeartbeatRequest,
        client: &Client<'_>,
        reader: ShareReader<'_>,
        context: &Context<'_>,
    ) -> Result<ShareGroupHeartbeatResponse, ApiError> {
        check(request, client)?;
        let topic_names = request.subscribed_topic_names.as_deref().unwrap_or_default();
        consumer::check_size(topic_names, 0, context.config)?;
        self.with_group(&request.group_id, context, |group, step| {
            let group = match request.member_epoch {
                JOIN_EPOCH => group.make_share(step)?,
                _ => group.as_share(step.group_id)?,
            };
            group.heartbeat(request, client, reader, step)
        })
    }

    /// Makes a share group belong to `identity`, unless it belongs to another.
    pub fn claim_share_group(
        &mut self,
        group_id: &str,
        identity: &str,
        context: &Context<'_>,
    ) -> Result<(), ApiError> {
        self.with_share_group(group_id, context, |group, step| {
            group.check_owner(identity, step)?;
            group.claim(identity, step);
            Ok(())
        })
    }
}

impl ShareGroup {
    fn check_owner(&self, identity: &str, step: &Step<'_>) -> Result<(), ApiError> {
        if self.stored.owner.as_ref().is_none_or(|owner| owner == identity) {
            return Ok(());
        }
        Err(ErrorCode::GROUP_AUTHORIZATION_FAILED.because(format!(
            "share group {:?} reads a view that depends on the reader, and belongs to another \
             identity; use a group of your own",
            step.group_id
        )))
    }

    fn claim(&mut self, identity: &str, step: &mut Step<'_>) {
        if self.stored.owner.is_none() {
            self.stored.owner = Some(identity.to_owned());
            self.write_group(step);
        }
    }

    fn heartbeat(
        &mut self,
        request: &ShareGroupHeartbeatRequest,
        client: &Client<'_>,
        reader: ShareReader<'_>,
        step: &mut Step<'_>,
    ) -> Result<ShareGroupHeartbeatResponse, ApiError> {
        let member_id = &request.member_id;
        let mut response = ShareGroupHeartbeatResponse {
            member_id: Some(member_id.clone()),
            ..Default::default()
        };
        self.check_owner(reader.identity, step)?;
        self.check_member(request, step)?;
        if request.member_epoch == LEAVE_EPOCH {
            self.members.remove(member_id);
            stored::remove_member(member_id, step);
            self.update_targets(true, step);
            return Ok(ShareGroupHeartbeatResponse { member_epoch: LEAVE_EPOCH, ..response });
        }
        let has_new_topics = self.update_details(request, client, step);
        self.update_targets(has_new_topics, step);
        let topic_names = &self.members[member_id].details.topic_names;
        if topic_names.iter().any(|name| (reader.depends_on_reader)(name)) {
            self.claim(reader.identity, step);
        }

        let member = self.members.get_mut(member_id).expect("the member was added");
        member.deadline = step.deadline_in(step.config.share_session_timeout_ms);
        let is_behind = request.member_epoch != member.epoch || request.member_epoch == JOIN_EPOCH;
        if member.epoch != self.stored.epoch {
            (member.previous_epoch, member.epoch) = (request.member_epoch, self.stored.epoch);
        }
        let is_full_request = request.subscribed_topic_names.is_some();
        if !std::mem::replace(&mut member.has_target, true) || is_behind || is_full_request {
            let topics = member.target.clone().into_iter();
            let topics =
                topics.map(|(topic_id, partitions)| TopicPartitions { topic_id, partitions });
            response.assignment = Some(Assignment { topic_partitions: topics.collect() });
        }
        response.member_epoch = member.epoch;
        response.heartbeat_interval_ms = step.config.share_heartbeat_interval_ms;
        Ok(response)
    }

    fn check_member(
        &self,
        request: &ShareGroupHeartbeatRequest,
        step: &Step<'_>,
    ) -> Result<(), ApiError> {
        let (member_id, max_size) = (&request.member_id, step.config.share_max_size);
        match (self.members.get(member_id), request.member_epoch) {
            (None, JOIN_EPOCH) if self.members.len() >= max_size => {
                Err(ErrorCode::GROUP_MAX_SIZE_REACHED.because(format!(
                    "the share group has {max_size} members, which is group.share.max.size"
                )))
            }
            (_, JOIN_EPOCH) | (Some(_), LEAVE_EPOCH) => Ok(()),
            (None, _) => Err(ErrorCode::UNKNOWN_MEMBER_ID.because(format!(
                "Member {member_id} is not a member of group {}.",
                step.group_id
            ))),
            (Some(member), epoch)
                if [member.epoch, member.previous_epoch].contains(&epoch)
                    || member.epoch == 0 && epoch <= self.stored.epoch =>
            {
                Ok(())
            }
            (Some(member), epoch) => Err(ErrorCode::FENCED_MEMBER_EPOCH
                .because(format!("the member is at epoch {}, not {epoch}", member.epoch))),
        }
    }

    /// Adds or updates the member, and returns whether its subscription has changed.
    fn update_details(
        &mut self,
        request: &ShareGroupHeartbeatRequest,
        client: &Client<'_>,
        step: &mut Step<'_>,
    ) -> bool {
        let is_new = !self.members.contains_key(&request.member_id);
        let member = self.members.entry(request.member_id.clone()).or_default();
        let old = &member.details;
        let mut topic_names =
            request.subscribed_topic_names.as_ref().unwrap_or(&old.topic_names).clone();
        topic_names.sort_unstable();
        topic_names.dedup();
        let details = MemberValue {
            rack_id: request.rack_id.clone().or_else(|| old.rack_id.clone()),
            client_id: client.id.to_owned(),
            client_host: client.host.to_owned(),
            topic_names,
            joined_in_epoch: if is_new { self.stored.epoch } else { old.joined_in_epoch },
        };
        let has_new_topics = details.topic_names != old.topic_names;
        if details != *old {
            stored::write_member(&request.member_id, &details, step);
            member.details = details;
        }
        has_new_topics
    }
}
