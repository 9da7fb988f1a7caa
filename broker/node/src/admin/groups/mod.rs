//! Lists, describes and deletes groups for an operator. Unlike Kafka's requests, these operations
//! work on any broker, which calls the group's coordinator.

mod reset;
mod totals;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tidegate_cluster::ReplicaManager;
use tidegate_metadata::{AclOperation, Action, Intent, OFFSETS_TOPIC, ResourceType, Subject};
use tidegate_protocol::{ApiError, ErrorCode, TopicPartition};
use tidegate_rpc::{Network, Rpc};

pub use self::reset::{OffsetReset, ResetPosition};
use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::changes::Changes;
use crate::coordinators::{
    DeleteGroup, GroupLag, GroupMember, GroupOffset, GroupState, GroupSummary, InspectGroup,
    ListGroups, call_coordinator,
};
use crate::offsets::{LATEST_TIME, OffsetFinder};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct GroupReport {
    pub summary: GroupSummary,
    pub members: Vec<GroupMember>,
    pub offsets: Vec<GroupOffset>,
}

impl GroupReport {
    /// `None` if nothing is committed, or a partition's lag is unknown.
    pub fn lag(&self) -> Option<i64> {
        let lags = self.offsets.iter().filter(|it| it.offset.is_some()).map(|it| it.lag);
        lags.reduce(|sum, lag| Some(sum?.saturating_add(lag?))).flatten()
    }
}

fn unknown_group(name: &str) -> ApiError {
    ErrorCode::GROUP_ID_NOT_FOUND.because(format!("there is no group {name:?}"))
}

fn has_members(name: &str) -> ApiError {
    ErrorCode::NON_EMPTY_GROUP
        .because(format!("group {name:?} has members; stop its consumers first"))
}

pub struct GroupAdmin {
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    network: Arc<Network>,
    changes: Arc<Changes>,
    finder: Arc<OffsetFinder>,
    lag: Arc<GroupLag>,
}

impl GroupAdmin {
    pub(crate) fn new(
        authorizer: &Arc<Authorizer>,
        replicas: &Arc<ReplicaManager>,
        network: &Arc<Network>,
        changes: &Arc<Changes>,
        finder: &Arc<OffsetFinder>,
        lag: &Arc<GroupLag>,
    ) -> Arc<Self> {
        Arc::new(Self {
            authorizer: authorizer.clone(),
            replicas: replicas.clone(),
            network: network.clone(),
            changes: changes.clone(),
            finder: finder.clone(),
            lag: lag.clone(),
        })
    }

    async fn call_coordinator<R: Rpc>(&self, name: &str, call: &R) -> Result<R::Reply, ApiError> {
        let calling = call_coordinator(&self.replicas, &self.network, name, call);
        calling.await.map_err(|error| match error.code {
            ErrorCode::GROUP_ID_NOT_FOUND => unknown_group(name),
            ErrorCode::NON_EMPTY_GROUP => has_members(name),
            code => code.because(format!("the coordinator of group {name:?} failed: {error}")),
        })
    }

    async fn group_state(&self, name: &str) -> Result<Option<GroupState>, ApiError> {
        if !self.replicas.image().topics.contains_key(OFFSETS_TOPIC) {
            return Ok(None);
        }
        self.call_coordinator(name, &InspectGroup(name.to_owned())).await
    }

    /// Lists the groups of the whole cluster that the caller may see, sorted by name.
    pub async fn list(&self, caller: &Caller) -> Result<Vec<GroupSummary>, ApiError> {
        let image = self.replicas.image();
        let partitions =
            image.topics.get(OFFSETS_TOPIC).into_iter().flat_map(|topic| &topic.partitions);
        let leaders: BTreeSet<_> = partitions.map(|partition| partition.leader).collect();
        if leaders.iter().any(|leader| !leader.is_set()) {
            return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE
                .because(format!("a partition of {OFFSETS_TOPIC} has no leader")));
        }
        let calls =
            leaders.into_iter().map(|leader| self.network.call(leader, &ListGroups, CALL_TIMEOUT));
        let mut groups = try_join_all(calls).await?.concat();
        groups.retain(|group| self.authorizer.may_list_group(caller, &group.name));
        groups.sort_unstable_by(|left, right| left.name.cmp(&right.name));
        Ok(groups)
    }

    /// The report leaves out the topics that the caller may not describe.
    pub async fn describe(&self, caller: &Caller, name: &str) -> Result<GroupReport, ApiError> {
        self.authorizer.authorize(caller, AclOperation::Describe, ResourceType::Group, name)?;
        let GroupState { summary, mut members, offsets, reader, mut share_positions } =
            self.group_state(name).await?.ok_or_else(|| unknown_group(name))?;
        let is_visible = |partition: &TopicPartition| {
            self.authorizer.may_describe_topic(caller, &partition.topic)
        };
        members.iter_mut().for_each(|member| member.partitions.retain(is_visible));
        if summary.is_share_group() {
            share_positions.retain(|position| is_visible(&position.partition));
            share_positions.sort_by(|left, right| left.partition.cmp(&right.partition));
            let offsets = self.lag.share_backlogs(&share_positions, reader).await;
            return Ok(GroupReport { summary, members, offsets });
        }
        let assigned = members
            .iter()
            .flat_map(|member| &member.partitions)
            .map(|partition| (partition.clone(), None));
        let committed = offsets
            .into_iter()
            .filter(|(partition, _)| is_visible(partition))
            .map(|(partition, offset)| (partition, Some(offset)));
        let offsets: BTreeMap<_, _> = assigned.chain(committed).collect();
        let ends = self.finder.find(&Vec::from_iter(offsets.keys().cloned()), LATEST_TIME).await;
        let offsets = offsets.into_iter().zip(ends).map(|((partition, offset), end)| {
            GroupOffset::new(partition, offset, end.ok().flatten())
        });
        Ok(GroupReport {
            summary,
            members,
            offsets: self.lag.with_lag(offsets.collect(), reader).await,
        })
    }

    /// Deletes a group that has no members, with its offsets.
    pub async fn delete(
        &self,
        caller: &Caller,
        name: &str,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorizer.authorize(caller, AclOperation::Delete, ResourceType::Group, name)?;
        if !self.group_state(name).await?.ok_or_else(|| unknown_group(name))?.members.is_empty() {
            return Err(has_members(name));
        }
        if intent == Intent::Apply {
            self.call_coordinator(name, &DeleteGroup(name.to_owned())).await?;
            self.changes.audit(caller, Subject::Group, Action::Deleted, name, String::new()).await;
        }
        Ok(())
    }
}
