//! Copies the offsets of the source's groups.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tidegate_coordinator::group::{CopiedOffset, Presence};
use tidegate_metadata::{
    Image, Intent, Mirror, MirrorCommand, MirrorPhase, OFFSETS_TOPIC, PartitionId,
};
use tidegate_protocol::messages::ListGroupsRequest;
use tidegate_protocol::{ApiError, ErrorCode, Offset, TopicPartition};
use tokio::time::Instant;

use super::SyncServices;
use crate::coordinators::{CopyOffsets, coordinator_of};
use crate::mirrors::copy::Progress;
use crate::mirrors::report::{GroupReadiness, MirroredGroup, Omission};
use crate::mirrors::source::{Layout, Source};

/// Twice the time between a Java consumer's automatic commits.
const STILL_TIME: Duration = Duration::from_secs(10);
const CONCURRENT_GROUPS: usize = 32;
const CALL_LIMIT: Duration = Duration::from_secs(5);

/// Where the mirrored partitions end, on both sides.
pub(super) struct Ends<'a> {
    pub image: &'a Image,
    pub progress: &'a BTreeMap<PartitionId, Progress>,
    pub at_source: &'a BTreeMap<TopicPartition, Offset>,
}

impl Ends<'_> {
    pub fn copied(&self, at: &TopicPartition) -> Option<Offset> {
        let topic = self.image.topics.get(&at.topic)?.id;
        match &self.image.mirrored.get(&topic)?.phase {
            MirrorPhase::Promoted(ends) => Some(ends.get(at.partition as usize)?.copied_end),
            _ => Some(self.progress.get(&PartitionId { topic, index: at.partition })?.copied_end),
        }
    }
}

/// A group that has offsets in the mirrored topics.
#[derive(Default)]
struct SourceGroup {
    name: String,
    has_members: bool,
    offsets: Vec<CopiedOffset>,
    /// Where a transaction may still change its offset.
    unstable: Vec<TopicPartition>,
    /// The topics that it also reads, and that this mirror does not follow.
    other_topics: Vec<String>,
    /// It has no members, but its offsets keep changing, as with Flink or `assign()`.
    is_committing: bool,
}

/// For each group without members: its offsets in the last round, and when they last changed.
#[derive(Default)]
pub(super) struct OffsetHistory(BTreeMap<String, (Vec<Offset>, Option<Instant>)>);

pub(super) struct SourceGroups {
    groups: Vec<SourceGroup>,
    share_groups: Vec<String>,
    /// Why some groups may be missing.
    problem: Option<String>,
}

pub(super) struct SyncedGroups {
    pub groups: Vec<MirroredGroup>,
    /// For each topic whose offsets are not all here, the name of a group that lacks some.
    pub behind: BTreeMap<Arc<str>, String>,
    pub problem: Option<String>,
}

impl SourceGroups {
    pub async fn read(source: &mut Source, layout: &Layout, topics: &BTreeSet<String>) -> Self {
        let mut found = Self { groups: Vec::new(), share_groups: Vec::new(), problem: None };
        for broker in layout.brokers.iter().filter(|_| !topics.is_empty()) {
            if let Err(problem) = found.read_from(source, broker, topics).await {
                found.problem = Some(format!("some groups cannot be read: {problem}"));
            }
        }
        found.groups.sort_by(|one, other| one.name.cmp(&other.name));
        found
    }

    pub fn share_groups(&self) -> impl Iterator<Item = Omission> {
        let reason = "its progress is not copied; let it finish at the source, and give it \
            share.auto.offset.reset here";
        self.share_groups.iter().map(move |name| Omission::new("share group", name, reason))
    }

    /// Marks the groups without members whose offsets have changed lately.
    pub fn find_committers(&mut self, history: &mut OffsetHistory) {
        let before = std::mem::take(&mut history.0);
        for group in self.groups.iter_mut().filter(|it| !it.has_members) {
            let offsets: Vec<_> = group.offsets.iter().map(|(_, offset, _)| *offset).collect();
            let changed_at = before
                .get(&group.name)
                .and_then(|(seen, at)| if *seen == offsets { *at } else { Some(Instant::now()) });
            group.is_committing = changed_at.is_some_and(|at| at.elapsed() < STILL_TIME);
            history.0.insert(group.name.clone(), (offsets, changed_at));
        }
    }

    async fn read_from(
        &mut self,
        source: &mut Source,
        broker: &str,
        topics: &BTreeSet<String>,
    ) -> Result<(), String> {
        let listed = source.call(broker, &ListGroupsRequest::default(), i16::MAX).await?;
        let mut failure = listed.error_code;
        let (share_groups, mut listed): (Vec<_>, Vec<_>) =
            listed.groups.into_iter().partition(|it| it.protocol_type == "share");
        self.share_groups.extend(share_groups.into_iter().map(|it| it.group_id));
        listed.retain(|it| {
            ["consumer", ""].contains(&&*it.protocol_type) || it.group_type == "streams"
        });
        let names: Vec<_> = listed.iter().map(|it| &*it.group_id).collect();
        let mut replies = source.group_offsets(broker, &names).await?;
        for listed in listed {
            let Some(reply) = replies.remove(&listed.group_id) else { continue };
            if ![
                ErrorCode::NONE,
                ErrorCode::GROUP_ID_NOT_FOUND,
                ErrorCode::GROUP_AUTHORIZATION_FAILED,
            ]
            .contains(&reply.error_code)
            {
                failure = reply.error_code;
            }
            let has_members = !["Empty", "Dead"].contains(&&*listed.group_state);
            let mut group =
                SourceGroup { name: listed.group_id, has_members, ..Default::default() };
            for topic in reply.topics {
                if !topics.contains(&topic.name) {
                    group.other_topics.push(topic.name);
                    continue;
                }
                for it in topic.partitions {
                    let at = TopicPartition::new(&*topic.name, it.partition_index);
                    if !it.error_code.is_ok() {
                        group.unstable.push(at);
                    } else if it.committed_offset.is_set() {
                        group.offsets.push((
                            at,
                            it.committed_offset,
                            it.metadata.unwrap_or_default(),
                        ));
                    }
                }
            }
            if !group.offsets.is_empty() || !group.unstable.is_empty() {
                self.groups.push(group);
            }
        }
        if failure.is_ok() { Ok(()) } else { Err(format!("{broker} answers {failure}")) }
    }

    pub async fn copy(
        self,
        services: &SyncServices,
        mirror: &Mirror,
        ends: &Ends<'_>,
        intent: Intent,
    ) -> SyncedGroups {
        let mut synced =
            SyncedGroups { groups: Vec::new(), behind: BTreeMap::new(), problem: self.problem };
        if intent == Intent::Apply && !self.groups.is_empty() {
            // If it fails, so does each group.
            let _ = services.changes.ensure_internal_topic(OFFSETS_TOPIC).await;
        }
        let copying: Vec<_> =
            self.groups.into_iter().map(|it| it.copy(services, mirror, ends, intent)).collect();
        let mut copying = stream::iter(copying).buffered(CONCURRENT_GROUPS);
        let mut moved = Vec::new();
        while let Some((group, behind, committed_here)) = copying.next().await {
            let topics = committed_here.iter().filter_map(|topic| ends.image.id_of(topic));
            moved.extend(topics.map(|topic| (group.name.clone(), topic)));
            synced.behind.extend(behind.into_iter().map(|at| (at.topic, group.name.clone())));
            synced.groups.push(group);
        }
        if intent == Intent::Apply && !moved.is_empty() {
            // After a failure, the next round finds the same.
            let _ = services.submit(mirror, MirrorCommand::GroupsMoved(moved)).await;
        }
        synced
    }
}

impl SourceGroup {
    /// Also returns the partitions whose offsets are not yet here, and the topics that the group is
    /// newly found to have committed for here.
    async fn copy(
        self,
        services: &SyncServices,
        mirror: &Mirror,
        ends: &Ends<'_>,
        intent: Intent,
    ) -> (MirroredGroup, Vec<TopicPartition>, BTreeSet<String>) {
        let Self { name, has_members, offsets, unstable: mut behind, other_topics, is_committing } =
            self;
        let mut detail =
            behind.first().map(|at| format!("a transaction has yet to commit its offset in {at}"));
        let (mut copies, mut has_moved) = (Vec::new(), false);
        for (at, offset, metadata) in offsets {
            let topic = ends.image.id_of(&at.topic);
            if topic.is_some_and(|topic| mirror.moved_groups.contains(&(name.clone(), topic))) {
                has_moved = true;
                continue;
            }
            let end = ends.copied(&at);
            let wanted =
                ends.at_source.get(&at).map_or(offset, |&source_end| offset.min(source_end));
            if end.is_none_or(|end| end < wanted) {
                detail.get_or_insert_with(|| {
                    format!("the copy of {at} has not reached its offset, {offset}")
                });
                behind.push(at.clone());
            }
            // Past the end, a consumer would reset its position, and might skip records.
            copies.extend(end.map(|end| (at, offset.min(end), metadata)));
        }
        let partitions: Vec<_> = copies.iter().map(|(at, ..)| at.clone()).collect();
        let outcome =
            write(services, CopyOffsets { group: name.clone(), offsets: copies, intent }).await;
        if let Err(error) = &outcome {
            detail = Some(format!("its offsets cannot be written: {error}"));
            behind.extend(partitions);
        }
        let has_other_mirror = |topic: &String| {
            ends.image
                .id_of(topic)
                .and_then(|id| ends.image.mirrored.get(&id))
                .is_some_and(|it| it.mirror != mirror.name)
        };
        let elsewhere = other_topics.into_iter().find(|topic| !has_other_mirror(topic));
        let Presence { is_active: is_active_here, topics: committed_here } =
            outcome.unwrap_or_default();
        let (readiness, detail) = match (detail, elsewhere) {
            _ if has_moved || is_active_here || !committed_here.is_empty() => {
                behind.clear();
                (
                    GroupReadiness::Moved,
                    if has_members { "it also has members at the source" } else { "" }.into(),
                )
            }
            _ if has_members || is_committing => {
                (GroupReadiness::Active, "stop its consumers at the source".into())
            }
            _ if intent != Intent::Apply => {
                (GroupReadiness::Behind, format!("mirror {} is not running", mirror.name))
            }
            (Some(detail), _) => (GroupReadiness::Behind, detail),
            (_, Some(topic)) => (
                GroupReadiness::Behind,
                format!("it also reads {topic}, whose offsets are not synced"),
            ),
            _ => (GroupReadiness::SafeToMove, String::new()),
        };
        (MirroredGroup { name, readiness, detail }, behind, committed_here)
    }
}

async fn write(services: &SyncServices, call: CopyOffsets) -> Result<Presence, ApiError> {
    let coordinator = coordinator_of(&services.replicas.image(), OFFSETS_TOPIC, &call.group)?;
    services.network.call(coordinator, &call, CALL_LIMIT).await
}
