//! Lists and describes mirrors.

use std::collections::BTreeMap;

use tidegate_metadata::{
    AclOperation, Mirror, MirrorPhase, MirroredTopic, PartitionId, ResourceType, Topic,
};
use tidegate_protocol::{ApiError, Offset};

use super::MirrorAdmin;
use crate::caller::Caller;
use crate::lookup::not_found;
use crate::mirrors::copy::{Progress, progress_of};
use crate::mirrors::report::{MirrorReport, MirrorState, MirroredPartition, MirroredTopicReport};
use crate::mirrors::sync::Survey;

impl MirrorAdmin {
    /// Sorted by name. It asks no source, so the reports have no groups and no omissions.
    pub async fn list(&self, caller: &Caller) -> Result<Vec<MirrorReport>, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Describe)?;
        let mut reports = Vec::new();
        for name in Vec::from_iter(self.replicas.image().mirrors.keys().cloned()) {
            reports.extend(self.report(caller, &name, Survey::default()).await);
        }
        Ok(reports)
    }

    pub async fn describe(&self, caller: &Caller, name: &str) -> Result<MirrorReport, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Describe)?;
        self.replicas.image().mirrors.get(name).ok_or_else(|| not_found("mirror", name))?;
        self.report(caller, name, self.syncer.survey(name).await).await
    }

    pub(super) async fn report(
        &self,
        caller: &Caller,
        name: &str,
        mut survey: Survey,
    ) -> Result<MirrorReport, ApiError> {
        let image = self.replicas.image();
        let mirror = image.mirrors.get(name).ok_or_else(|| not_found("mirror", name))?;
        let progress = progress_of(&self.network, &image, name).await;
        let visible = image
            .topics_of_mirror(name)
            .filter(|(it, _)| self.authorizer.may_describe_topic(caller, &it.name));
        let mut topics: Vec<_> = visible
            .map(|(topic, it)| topic_report(mirror, topic, it, &progress, &survey))
            .collect();
        topics.sort_by(|one, other| one.name.cmp(&other.name));
        survey.groups.retain(|it| {
            self.authorizer.allows(caller, AclOperation::Describe, ResourceType::Group, &it.name)
        });
        if !self.authorizer.allows_cluster(caller, AclOperation::Alter) {
            // They name topics, users and ACLs of the source.
            survey.omissions.clear();
        }
        Ok(assemble(mirror, topics, survey))
    }
}

/// The report for a mirror that does not exist yet.
pub(super) fn planned(mirror: &Mirror, survey: Survey) -> MirrorReport {
    let topics = survey.source_ends.iter().map(|(name, ends)| {
        let partition = |&source_end: &Option<Offset>| MirroredPartition {
            copied_end: Some(Offset::ZERO),
            source_end,
            is_source_end_current: source_end.is_some(),
            aborted_transactions: 0,
        };
        let partitions = ends.iter().map(partition).collect();
        MirroredTopicReport {
            name: name.clone(),
            state: MirrorState::Copying,
            problem: String::new(),
            partitions,
        }
    });
    assemble(mirror, topics.collect(), survey)
}

fn assemble(mirror: &Mirror, topics: Vec<MirroredTopicReport>, survey: Survey) -> MirrorReport {
    let Survey { problem, groups, omissions, .. } = survey;
    let (name, revision, settings) =
        (mirror.name.clone(), mirror.revision, mirror.settings.clone());
    MirrorReport { name, revision, settings, problem, topics, groups, omissions }
}

fn topic_report(
    mirror: &Mirror,
    topic: &Topic,
    mirrored: &MirroredTopic,
    progress: &BTreeMap<PartitionId, Progress>,
    survey: &Survey,
) -> MirroredTopicReport {
    let progress: Vec<_> = topic.indexed_partitions().map(|(id, _)| progress.get(&id)).collect();
    let mut partitions: Vec<_> = match &mirrored.phase {
        MirrorPhase::Promoted(ends) => ends
            .iter()
            .map(|it| MirroredPartition {
                copied_end: Some(it.copied_end),
                source_end: it.source_end,
                is_source_end_current: false,
                aborted_transactions: it.aborted_transactions,
            })
            .collect(),
        _ => progress
            .iter()
            .map(|it| MirroredPartition {
                copied_end: it.map(|it| it.copied_end),
                source_end: it.and_then(|it| it.source_end),
                ..Default::default()
            })
            .collect(),
    };
    let surveyed = survey.source_ends.get(&*topic.name).map_or(&[][..], |ends| ends);
    let uncopied = MirroredPartition { copied_end: Some(Offset::ZERO), ..Default::default() };
    partitions.resize(partitions.len().max(surveyed.len()), uncopied);
    for (partition, &end) in partitions.iter_mut().zip(surveyed) {
        partition.source_end = partition.source_end.max(end);
        partition.is_source_end_current = end.is_some();
    }
    let holdup = progress.iter().flatten().map(|it| it.problem.clone()).find(|it| !it.is_empty());
    let (state, problem) = match &mirrored.phase {
        MirrorPhase::Stopped(reason) => (MirrorState::Stopped, Some(reason.clone())),
        MirrorPhase::Promoted(_) => (MirrorState::Promoted, None),
        MirrorPhase::Sealed => {
            (MirrorState::Promoting, Some("its partitions have yet to commit their ends".into()))
        }
        _ if mirror.settings.is_paused => (MirrorState::Paused, None),
        MirrorPhase::Promoting(_) => {
            (MirrorState::Promoting, holdup.or(survey.obstacles.get(&*topic.name).cloned()))
        }
        MirrorPhase::Copying => (MirrorState::Copying, holdup),
    };
    let mut report = MirroredTopicReport {
        name: topic.name.to_string(),
        state,
        problem: problem.unwrap_or_default(),
        partitions,
    };
    if state == MirrorState::Promoted && report.lag().is_some_and(|lag| lag > 0) {
        report.problem = "the source has records that were not copied".into();
    }
    report
}
