//! One look at the source, and the changes here that follow from it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidegate_cluster::Isolation;
use tidegate_metadata::{Intent, Mirror, MirrorCommand};
use tidegate_protocol::{Offset, TopicPartition};
use tokio::time::Instant;

use super::groups::{Ends, SourceGroups};
use super::promotion::{Findings, Promoter};
use super::topics::TopicSync;
use super::{SchemaSync, SyncServices, access};
use crate::mirrors::copy::progress_of;
use crate::mirrors::horizon::Marks;
use crate::mirrors::report::{MirroredGroup, Omission};
use crate::mirrors::source::Source;
use crate::offsets::LATEST_TIME;

/// What a round found.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(in crate::mirrors) struct Survey {
    /// Why it is incomplete, or empty.
    pub problem: String,
    /// For each topic that is mirrored or would be, where each of its partitions ends at the source.
    pub source_ends: BTreeMap<String, Vec<Option<Offset>>>,
    pub groups: Vec<MirroredGroup>,
    pub omissions: Vec<Omission>,
    /// For each topic, what its last promotion waited for.
    pub obstacles: BTreeMap<String, String>,
}

impl Survey {
    pub fn failed(problem: String) -> Self {
        Self { problem, ..Self::default() }
    }
}

/// What one round leaves for the next.
#[derive(Default)]
pub(super) struct Rounds {
    source: Option<Source>,
    topics: TopicSync,
    history: super::groups::OffsetHistory,
    marks: Marks,
    promoter: Promoter,
    pub schemas: std::sync::Arc<SchemaSync>,
    /// With the time at which it began.
    last: Option<(Instant, Survey)>,
}

impl Rounds {
    pub fn survey_since(&self, time: Instant) -> Option<Survey> {
        self.last.as_ref().filter(|(began, _)| *began > time).map(|(_, survey)| survey.clone())
    }

    pub async fn run(
        &mut self,
        services: &SyncServices,
        mirror: &Mirror,
        intent: Intent,
    ) -> Survey {
        let began = Instant::now();
        let mut survey =
            self.try_to_run(services, mirror, intent).await.unwrap_or_else(Survey::failed);
        survey.obstacles = self.promoter.obstacles.clone();
        survey.omissions.extend(self.schemas.omissions.lock().clone());
        let had_problem = self.last.as_ref().is_some_and(|(_, last)| !last.problem.is_empty());
        if intent == Intent::Apply && !had_problem && !survey.problem.is_empty() {
            tracing::warn!(
                mirror = mirror.name,
                reason = survey.problem,
                "cannot follow a mirror's source"
            );
        }
        self.last = Some((began, survey.clone()));
        survey
    }

    async fn try_to_run(
        &mut self,
        services: &SyncServices,
        mirror: &Mirror,
        intent: Intent,
    ) -> Result<Survey, String> {
        let source = match &mut self.source {
            Some(source) => source,
            none => none.insert(Source::of(mirror)?),
        };
        let layout = source.layout(None).await?;
        // ACLs come first, so that no topic is ever here without those that deny access to it.
        let mut omissions = access::carry_acls(services, mirror, source, &layout, intent).await?;
        let followed =
            self.topics.run(services, mirror, source, &layout, intent, &mut omissions).await?;

        // In this order, an offset is never taken to be within a copy that does not reach it.
        let mut groups = SourceGroups::read(source, &layout, &followed).await;
        groups.find_committers(&mut self.history);
        omissions.extend(groups.share_groups());
        let names = followed.iter().map(|name| &**name);
        let source_ends =
            source.offsets(&layout, names, LATEST_TIME, Isolation::ReadUncommitted).await;
        let image = services.replicas.image();
        let progress = progress_of(&services.network, &image, &mirror.name).await;
        let ends = Ends { image: &image, progress: &progress, at_source: &source_ends };
        let synced = groups.copy(services, mirror, &ends, intent).await;

        if intent == Intent::Apply {
            let copied = |at: &TopicPartition| ends.copied(at);
            let reached =
                self.marks.reached(&services.replicas, &mirror.name, &source_ends, copied);
            if !reached.is_empty() {
                // After a failure, the next round comes to the same end.
                let _ = services.submit(mirror, MirrorCommand::CaughtUp(reached)).await;
            }
            let findings = Findings {
                layout: &layout,
                ends: &ends,
                groups: &synced,
                missing: &self.topics.missing,
                schemas: &self.schemas,
            };
            self.promoter.seal_if_ready(services, mirror, source, findings).await;
        }
        let ends_of = |name: String| {
            let count = layout.topic(&name).map_or(0, |it| it.leaders.len() as i32);
            let ends = (0..count)
                .map(|index| source_ends.get(&TopicPartition::new(&*name, index)).copied())
                .collect();
            (name, ends)
        };
        let source_ends = followed.into_iter().map(ends_of).collect();
        let problem = synced.problem.unwrap_or_default();
        Ok(Survey {
            problem,
            source_ends,
            groups: synced.groups,
            omissions,
            obstacles: BTreeMap::new(),
        })
    }
}
