//! A share group (KIP-932): its members, and its progress through each partition.
//!
//! Members never wait for each other, because any number of them may read a partition. So an
//! assignment follows from the members and the topics, and is not stored.

mod assignor;
mod heartbeat;
mod offsets;
mod stored;

use std::collections::{BTreeMap, BTreeSet};

use tidegate_protocol::messages::share_group_describe as describe;
use tidegate_protocol::{ApiError, ErrorCode, Timestamp, TopicId};

pub use self::heartbeat::ShareReader;
pub use self::offsets::{LoadedProgress, ProgressVersion, SharePartitionId};
use self::stored::{GroupValue, MemberValue, PartitionValue};
use super::{Context, Group, GroupCoordinator, Membership, Step, TopicInfo, Topics};

type Assignment = BTreeMap<TopicId, Vec<i32>>;

#[derive(Debug, Default)]
pub(super) struct ShareGroup {
    stored: GroupValue,
    members: BTreeMap<String, Member>,
    partitions: BTreeMap<(TopicId, i32), PartitionValue>,
    /// The topics that the targets were computed for, and the revision that they were last found at.
    topics: BTreeMap<String, TopicInfo>,
    checked_revision: Option<u64>,
}

#[derive(Debug, Default)]
struct Member {
    details: MemberValue,
    /// 0 until its first heartbeat to this coordinator.
    epoch: i32,
    /// A member that missed a reply still has this epoch.
    previous_epoch: i32,
    target: Assignment,
    has_target: bool,
    deadline: Timestamp,
}

fn not_a_share_group(group_id: &str) -> ApiError {
    ErrorCode::GROUP_ID_NOT_FOUND.because(format!("Group {group_id} is not a share group."))
}

fn missing(group_id: &str) -> ApiError {
    ErrorCode::GROUP_ID_NOT_FOUND.because(format!("Group {group_id} not found."))
}

impl ShareGroup {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Whether it has nothing that is worth keeping.
    pub fn is_unused(&self) -> bool {
        self.members.is_empty() && self.partitions.is_empty()
    }

    pub fn state_name(&self) -> &'static str {
        if self.is_empty() { "Empty" } else { "Stable" }
    }

    fn subscribed_topics(&self) -> BTreeSet<&String> {
        self.members.values().flat_map(|member| &member.details.topic_names).collect()
    }

    /// Gives every member a new session, after a load.
    pub fn resume(&mut self, step: &mut Step<'_>) {
        for member in self.members.values_mut() {
            member.deadline = step.deadline_in(step.config.share_session_timeout_ms);
        }
        self.topics = self.existing_topics(step.topics);
        assignor::assign(&mut self.members, &self.topics);
    }

    pub fn expire(&mut self, step: &mut Step<'_>) {
        let silent = self.members.extract_if(.., |_, member| step.is_due(member.deadline));
        let silent: Vec<_> = silent.collect();
        for (member_id, _) in &silent {
            stored::remove_member(member_id, step);
        }
        self.update_targets(!silent.is_empty(), step);
    }

    fn existing_topics(&self, topics: &dyn Topics) -> BTreeMap<String, TopicInfo> {
        let names = self.subscribed_topics().into_iter();
        names.filter_map(|name| Some((name.clone(), topics.named(name)?))).collect()
    }

    /// Raises the epoch and assigns anew, if the members or their topics have changed.
    fn update_targets(&mut self, members_changed: bool, step: &mut Step<'_>) {
        let revision = Some(step.topics.revision());
        if std::mem::replace(&mut self.checked_revision, revision) == revision && !members_changed {
            return;
        }
        let topics = self.existing_topics(step.topics);
        if members_changed || topics != self.topics {
            self.topics = topics;
            self.stored.epoch += 1;
            self.write_group(step);
            assignor::assign(&mut self.members, &self.topics);
        }
    }

    fn describe(&self, topics: &dyn Topics) -> describe::DescribedGroup {
        let members = self.members.iter().map(|(member_id, member)| {
            let assigned = member.target.iter().filter_map(|(&topic_id, partitions)| {
                let topic_name = topics.name_of(topic_id)?.to_owned();
                let partitions = partitions.clone();
                Some(describe::TopicPartitions { topic_id, topic_name, partitions })
            });
            let details = member.details.clone();
            describe::Member {
                member_id: member_id.clone(),
                rack_id: details.rack_id,
                member_epoch: member.epoch,
                client_id: details.client_id,
                client_host: details.client_host,
                subscribed_topic_names: details.topic_names,
                assignment: describe::Assignment { topic_partitions: assigned.collect() },
            }
        });
        describe::DescribedGroup {
            group_state: self.state_name().to_owned(),
            group_epoch: self.stored.epoch,
            assignment_epoch: self.stored.epoch,
            assignor_name: assignor::NAME.to_owned(),
            members: members.collect(),
            ..Default::default()
        }
    }
}

impl Group {
    fn as_share(&mut self, group_id: &str) -> Result<&mut ShareGroup, ApiError> {
        let is_blank = self.is_blank();
        match &mut self.membership {
            Membership::Share(group) => Ok(group),
            _ if is_blank => Err(missing(group_id)),
            _ => Err(not_a_share_group(group_id)),
        }
    }

    /// Like [`Self::as_share`], but makes a share group of one that does not exist.
    fn make_share(&mut self, step: &mut Step<'_>) -> Result<&mut ShareGroup, ApiError> {
        if self.is_blank() {
            let group = ShareGroup::default();
            group.write_group(step);
            self.membership = Membership::Share(group);
        }
        self.as_share(step.group_id)
    }
}

impl GroupCoordinator {
    fn share_group(&self, group_id: &str) -> Result<&ShareGroup, ApiError> {
        match &self.groups.get(group_id).ok_or_else(|| missing(group_id))?.membership {
            Membership::Share(group) => Ok(group),
            _ => Err(not_a_share_group(group_id)),
        }
    }

    fn with_share_group<T>(
        &mut self,
        group_id: &str,
        context: &Context<'_>,
        operation: impl FnOnce(&mut ShareGroup, &mut Step<'_>) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        self.with_group(group_id, context, |group, step| operation(group.as_share(group_id)?, step))
    }

    /// The reply's group id is left for the caller to fill in.
    pub fn describe_share(
        &self,
        group_id: &str,
        topics: &dyn Topics,
    ) -> Result<describe::DescribedGroup, ApiError> {
        Ok(self.share_group(group_id)?.describe(topics))
    }

    /// The identity that a share group belongs to, if it does.
    pub fn share_owner(&self, group_id: &str) -> Option<&str> {
        self.share_group(group_id).ok()?.stored.owner.as_deref()
    }
}
