//! Lists, inspects and deletes any group through any broker, for an operator.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::try_join_all;
use tidegate_metadata::{AclOperation, Action, Intent, OFFSETS_TOPIC, ResourceType, Subject};
use tidegate_protocol::{ApiError, ErrorCode, Offset, TopicPartition};
use tidegate_rpc::Rpc;

use super::group_calls::{
    DeleteGroup, GroupMember, GroupState, GroupSummary, InspectGroup, ListGroups,
};
use super::shards::coordinator_of;
use crate::fetch::{Backlog, Reader};
use crate::offsets::LATEST_TIME;
use crate::{Caller, Node};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct GroupOffset {
    pub partition: TopicPartition,
    /// `None` for a partition that is assigned, but has no commit yet.
    pub offset: Option<Offset>,
    /// `None` while the partition is unavailable.
    pub end_offset: Option<Offset>,
    /// On a view, only the records that the group would get.
    pub lag: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct GroupReport {
    pub summary: GroupSummary,
    pub members: Vec<GroupMember>,
    pub offsets: Vec<GroupOffset>,
}

fn not_found(name: &str) -> ApiError {
    ErrorCode::GROUP_ID_NOT_FOUND.because(format!("there is no group {name:?}"))
}

pub(super) fn has_members(name: &str) -> ApiError {
    ErrorCode::NON_EMPTY_GROUP
        .because(format!("group {name:?} has members; stop its consumers first"))
}

impl Node {
    pub(super) async fn call_coordinator<R: Rpc>(
        &self,
        name: &str,
        call: &R,
    ) -> Result<R::Reply, ApiError> {
        let calling = async {
            let coordinator = coordinator_of(&self.cluster.replicas.image(), OFFSETS_TOPIC, name)?;
            let calling = self.cluster.network.call(coordinator, call, CALL_TIMEOUT);
            self.cluster.replicas.unless_fenced(coordinator, calling).await
        };
        calling.await.map_err(|error| match error.code {
            ErrorCode::GROUP_ID_NOT_FOUND => not_found(name),
            ErrorCode::NON_EMPTY_GROUP => has_members(name),
            code => code.because(format!("the coordinator of group {name:?} failed: {error}")),
        })
    }

    pub(super) async fn group_state(&self, name: &str) -> Result<Option<GroupState>, ApiError> {
        if !self.cluster.replicas.image().topics.contains_key(OFFSETS_TOPIC) {
            return Ok(None);
        }
        self.call_coordinator(name, &InspectGroup(name.to_owned())).await
    }

    /// The groups of the whole cluster that the caller may see, by name.
    pub async fn all_groups(&self, caller: &Caller) -> Result<Vec<GroupSummary>, ApiError> {
        let image = self.cluster.replicas.image();
        let partitions =
            image.topics.get(OFFSETS_TOPIC).into_iter().flat_map(|topic| &topic.partitions);
        let leaders: BTreeSet<_> = partitions.map(|partition| partition.leader).collect();
        if leaders.iter().any(|leader| !leader.is_set()) {
            return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE
                .because(format!("a partition of {OFFSETS_TOPIC} has no leader")));
        }
        let calls = leaders
            .into_iter()
            .map(|leader| self.cluster.network.call(leader, &ListGroups, CALL_TIMEOUT));
        let mut groups = try_join_all(calls).await?.concat();
        groups.retain(|group| self.may_list_group(caller, &group.name));
        groups.sort_unstable_by(|left, right| left.name.cmp(&right.name));
        Ok(groups)
    }

    /// It leaves out the topics that the caller may not describe.
    pub async fn group_report(&self, caller: &Caller, name: &str) -> Result<GroupReport, ApiError> {
        self.authorize(caller, AclOperation::Describe, ResourceType::Group, name)?;
        let GroupState { summary, mut members, offsets, reader } =
            self.group_state(name).await?.ok_or_else(|| not_found(name))?;
        let is_visible = |partition: &TopicPartition| {
            self.allows(caller, AclOperation::Describe, ResourceType::Topic, &partition.topic)
        };
        members.iter_mut().for_each(|member| member.partitions.retain(is_visible));
        let assigned = members
            .iter()
            .flat_map(|member| &member.partitions)
            .map(|partition| (partition.clone(), None));
        let committed = offsets
            .into_iter()
            .filter(|(partition, _)| is_visible(partition))
            .map(|(partition, offset)| (partition, Some(offset)));
        let offsets: BTreeMap<_, _> = assigned.chain(committed).collect();
        let ends = self.find_offsets(&Vec::from_iter(offsets.keys().cloned()), LATEST_TIME).await;
        let offsets = offsets.into_iter().zip(ends).map(|((partition, offset), end)| GroupOffset {
            partition,
            offset,
            end_offset: end.ok().flatten(),
            lag: None,
        });
        Ok(GroupReport {
            summary,
            members,
            offsets: self.with_lag(offsets.collect(), reader).await,
        })
    }

    pub(super) async fn with_lag(
        &self,
        mut offsets: Vec<GroupOffset>,
        reader: Option<Reader>,
    ) -> Vec<GroupOffset> {
        let known = offsets.iter_mut().filter_map(|it| {
            let (partition, reader) = (it.partition.clone(), reader.clone());
            Some((
                &mut it.lag,
                Backlog { partition, committed: it.offset?, end: it.end_offset?, reader },
            ))
        });
        let (places, backlogs): (Vec<_>, Vec<_>) = known.unzip();
        for (place, lag) in places.into_iter().zip(self.lags(backlogs).await) {
            *place = Some(lag);
        }
        offsets
    }

    /// For the metric: each group that this broker coordinates, with a partition and its lag.
    pub(crate) async fn local_lags(&self) -> Vec<((String, TopicPartition), i64)> {
        let committed = self.committed_offsets();
        let partitions: Vec<_> =
            committed.iter().map(|(_, partition, _)| partition.clone()).collect();
        let ends = self.find_offsets(&partitions, LATEST_TIME).await;
        let known =
            committed.into_iter().zip(ends).filter_map(|((group, partition, committed), end)| {
                let (end, reader) = (end.ok()??, self.coordinators.readers.get(&group));
                Some(((group, partition.clone()), Backlog { partition, committed, end, reader }))
            });
        let (places, backlogs): (Vec<_>, Vec<_>) = known.unzip();
        places.into_iter().zip(self.lags(backlogs).await).collect()
    }

    /// Deletes a group that has no members, with its offsets.
    pub async fn delete_group(
        &self,
        caller: &Caller,
        name: &str,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.run_group_deletion(caller, name, intent, async {
            if !self.group_state(name).await?.ok_or_else(|| not_found(name))?.members.is_empty() {
                return Err(has_members(name));
            }
            if intent == Intent::Apply {
                self.call_coordinator(name, &DeleteGroup(name.to_owned())).await?;
            }
            Ok(())
        })
        .await
    }

    /// Authorizes and audits a deletion for both faces. They differ in how `deletion` reaches the
    /// coordinator: a Kafka client must have come to it.
    pub(super) async fn run_group_deletion(
        &self,
        caller: &Caller,
        name: &str,
        intent: Intent,
        deletion: impl Future<Output = Result<(), ApiError>>,
    ) -> Result<(), ApiError> {
        self.authorize(caller, AclOperation::Delete, ResourceType::Group, name)?;
        deletion.await?;
        if intent == Intent::Apply {
            self.audit(caller, Subject::Group, Action::Deleted, name, String::new()).await;
        }
        Ok(())
    }

    /// Deletes a group that this broker coordinates.
    pub(super) async fn delete_local_group(&self, name: &str) -> Result<(), ApiError> {
        let shard = self.coordinators.groups.for_key(name).await?;
        Ok(shard.ask(|groups, context| groups.delete(name, context)).await??)
    }
}
