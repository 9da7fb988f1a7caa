//! Members that still use the classic protocol, in a group that has become a consumer group.
//!
//! JoinGroup reconciles such a member, and returns its epoch as the generation. The member is never
//! the leader, and SyncGroup returns what the broker assigned. A heartbeat tells the member to join
//! again whenever it could move closer to its target.

use std::collections::BTreeSet;

use bytes::Bytes;
use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::consumer_protocol::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicPartition,
};
use tidegate_protocol::messages::{
    JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
};

use super::check::check_size;
use super::heartbeat::topic_set;
use super::member::{Member, Progress, by_topic};
use super::{ConsumerGroup, Partition};
use crate::group::classic::{MEMBER_ID_REQUIRED_VERSION, protocols_bytes};
use crate::group::formats::{ClassicDetails, MemberValue};
use crate::group::membership::Identity;
use crate::group::{Client, Reply, Step, Ticket, Topics, embedded};

pub(super) fn by_id(named: &[TopicPartition], topics: &dyn Topics) -> BTreeSet<Partition> {
    let known =
        named.iter().filter_map(|topic| Some((topics.named(&topic.topic)?.id, &topic.partitions)));
    known.flat_map(|(id, partitions)| partitions.iter().map(move |&index| (id, index))).collect()
}

/// A classic member's details, without its instance id and client.
pub(super) fn subscribed(
    subscription: &ConsumerProtocolSubscription,
    classic: ClassicDetails,
    rebalance_timeout_ms: i32,
) -> MemberValue {
    MemberValue {
        rack_id: subscription.rack_id.clone(),
        topic_names: topic_set(&subscription.topics),
        rebalance_timeout_ms,
        classic: Some(classic),
        ..MemberValue::default()
    }
}

impl Member {
    pub(super) fn classic_assignment(&self, topics: &dyn Topics) -> Bytes {
        let named = by_topic(self.assigned.keys()).into_iter().filter_map(|topic| {
            Some(TopicPartition {
                topic: topics.name_of(topic.topic_id)?.to_owned(),
                partitions: topic.partitions,
            })
        });
        let subscription =
            self.details.classic.as_ref().and_then(|classic| classic.protocols.first());
        let assignment =
            ConsumerProtocolAssignment { assigned_partitions: named.collect(), user_data: None };
        embedded::encode_assignment(
            &assignment,
            subscription.map_or(&[], |protocol| &protocol.metadata),
        )
    }
}

impl ConsumerGroup {
    pub fn join_classic(
        &mut self,
        request: &JoinGroupRequest,
        client: &Client<'_>,
        ticket: Ticket,
        step: &mut Step<'_>,
    ) -> Result<(), ErrorCode> {
        // All classic members must share a protocol, so that the group can become a classic group
        // again.
        let classic = || self.members.values().filter_map(|member| member.details.classic.as_ref());
        let is_shared = |name: &String| {
            classic().all(|other| other.protocols.iter().any(|protocol| protocol.name == *name))
        };
        let is_compatible = request.protocol_type == embedded::CONSUMER
            && request.protocols.iter().any(|protocol| is_shared(&protocol.name));
        let first = request
            .protocols
            .first()
            .filter(|_| is_compatible)
            .ok_or(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)?;
        let subscription = embedded::subscription(&first.metadata)
            .ok_or(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)?;
        check_size(&subscription.topics, protocols_bytes(&request.protocols), &step.config)
            .map_err(|error| error.code)?;

        let instance_id = request.group_instance_id.as_deref();
        let is_new = request.member_id.is_empty();
        let member_id = if is_new {
            step.new_member_id(instance_id.unwrap_or(client.id))
        } else {
            request.member_id.clone()
        };
        let identity = Identity { member_id: &member_id, instance_id };
        if is_new && instance_id.is_none() && client.version >= MEMBER_ID_REQUIRED_VERSION {
            step.reply(Some(ticket), || {
                Reply::join_error(ErrorCode::MEMBER_ID_REQUIRED, &member_id)
            });
            return Ok(());
        }
        if !is_new && instance_id.is_some() {
            self.identified(identity)?;
        }
        self.prepare_join(identity, |_| true, step).map_err(|error| error.code)?;

        let classic = ClassicDetails {
            session_timeout_ms: request.session_timeout_ms,
            protocols: request.protocols.clone(),
        };
        let details = MemberValue {
            instance_id: request.group_instance_id.clone(),
            client_id: client.id.to_owned(),
            client_host: client.host.to_owned(),
            ..subscribed(&subscription, classic, request.rebalance_timeout_ms)
        };
        let has_changed = self.update_details(&member_id, details, step);
        self.update_target(has_changed, step);
        self.reconcile(&member_id, Some(&by_id(&subscription.owned_partitions, step.topics)), step);

        let member = self.members.get_mut(&member_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        member.keep_alive(step);
        member.start_rebalance_timer(step);
        let response = JoinGroupResponse {
            generation_id: member.epoch,
            protocol_type: Some(request.protocol_type.clone()),
            protocol_name: Some(first.name.clone()),
            member_id,
            ..JoinGroupResponse::default()
        };
        step.reply(Some(ticket), || Reply::Join(response));
        Ok(())
    }

    pub fn check_classic(&self, identity: Identity<'_>, generation: i32) -> Result<(), ErrorCode> {
        if !self.identified(identity)?.is_classic() {
            return Err(ErrorCode::UNKNOWN_MEMBER_ID);
        }
        self.check_epoch(identity.member_id, generation)
    }

    fn classic_member(
        &mut self,
        identity: Identity<'_>,
        generation: i32,
    ) -> Result<&mut Member, ErrorCode> {
        self.check_classic(identity, generation)?;
        self.members.get_mut(identity.member_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
    }

    pub fn sync_classic(
        &mut self,
        request: &SyncGroupRequest,
        ticket: Ticket,
        step: &mut Step<'_>,
    ) -> Result<(), ErrorCode> {
        let group_epoch = self.epoch;
        let member = self.classic_member(
            Identity::new(&request.member_id, &request.group_instance_id),
            request.generation_id,
        )?;
        member.keep_alive(step);
        // A member that must revoke partitions still gets its assignment, which tells it what to
        // keep.
        if member.epoch < group_epoch && member.progress != Progress::Revoking {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        member.rebalance_deadline = None;
        let response = SyncGroupResponse {
            protocol_type: request.protocol_type.clone(),
            protocol_name: request.protocol_name.clone(),
            assignment: member.classic_assignment(step.topics),
            ..SyncGroupResponse::default()
        };
        step.reply(Some(ticket), || Reply::Sync(response));
        Ok(())
    }

    pub fn heartbeat_classic(
        &mut self,
        identity: Identity<'_>,
        generation: i32,
        step: &mut Step<'_>,
    ) -> Result<(), ErrorCode> {
        self.classic_member(identity, generation)?.keep_alive(step);
        let member = self.member(identity.member_id)?;
        if member.epoch == self.epoch
            && member.progress != Progress::Revoking
            && !self.can_advance(member)
        {
            return Ok(());
        }
        let member = self.classic_member(identity, generation)?;
        if member.rebalance_deadline.is_none() {
            member.start_rebalance_timer(step);
        }
        Err(ErrorCode::REBALANCE_IN_PROGRESS)
    }

    /// LeaveGroup, which administrators also use to remove any member by its instance id.
    pub fn leave_classic(
        &mut self,
        identity: Identity<'_>,
        step: &mut Step<'_>,
    ) -> Result<(), ErrorCode> {
        let member_id = identity.leaving_member_id(|instance_id| self.holder_of(instance_id))?;
        self.member(&member_id)?;
        self.remove(&member_id, "it left", step);
        Ok(())
    }
}
