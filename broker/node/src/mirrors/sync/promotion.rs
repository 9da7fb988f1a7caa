//! Seals topics once their source is quiet and copied, and hands sealed topics over.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tidegate_cluster::Isolation;
use tidegate_metadata::{Intent, Mirror, MirrorCommand, MirrorPhase, Topic};
use tidegate_protocol::{Offset, Timestamp, TopicPartition};
use tokio::time::Instant;

use super::groups::{Ends, SyncedGroups};
use super::{SchemaSync, SyncServices};
use crate::mirrors::copy::hand_overs;
use crate::mirrors::source::{Layout, Source};
use crate::offsets::LATEST_TIME;

/// How long a partition at the source must have been without writes.
const QUIET_TIME: Duration = Duration::from_secs(2);

pub(super) struct Findings<'a> {
    pub layout: &'a Layout,
    pub ends: &'a Ends<'a>,
    pub groups: &'a SyncedGroups,
    pub schemas: &'a SchemaSync,
    /// Why a topic that should have a copy has none.
    pub missing: &'a Option<String>,
}

#[derive(Default)]
pub(super) struct Promoter {
    /// Each partition's end at the source, and since when it is known to be there.
    seen: BTreeMap<TopicPartition, (Offset, Instant)>,
    /// When the last pass over the schemas for a promotion began.
    schemas_copied_at: Option<Instant>,
    /// For each topic, what its last promotion waited for.
    pub obstacles: BTreeMap<String, String>,
}

impl Promoter {
    pub async fn seal_if_ready(
        &mut self,
        services: &SyncServices,
        mirror: &Mirror,
        source: &mut Source,
        findings: Findings<'_>,
    ) {
        let (Ends { image, at_source, .. }, now) = (findings.ends, Instant::now());
        let since = |at, end| {
            self.seen.get(at).filter(|(seen, _)| *seen == end).map_or(now, |(_, since)| *since)
        };
        self.seen =
            at_source.iter().map(|(at, &end)| (at.clone(), (end, since(at, end)))).collect();

        let promoting: Vec<_> = image
            .topics_of_mirror(&mirror.name)
            .filter_map(|(topic, it)| Some((topic, it.phase.promotion()?)))
            .collect();
        let names: Vec<_> = promoting.iter().map(|(topic, _)| &*topic.name).collect();
        let stable = source
            .offsets(findings.layout, names.into_iter(), LATEST_TIME, Isolation::ReadCommitted)
            .await;
        let mut ready: BTreeSet<_> = promoting.iter().map(|(_, promotion)| *promotion).collect();
        for (topic, promotion) in &promoting {
            self.obstacles.remove(&*topic.name);
            let missing = findings.missing.clone().filter(|_| promotion.is_whole);
            if let Err(obstacle) =
                missing.map_or_else(|| self.check(topic, &findings, &stable, now), Err)
            {
                self.obstacles.insert(topic.name.to_string(), obstacle);
                ready.remove(promotion);
            }
        }
        // The last records may have brought new schemas. Copying those takes time, so the next round
        // looks at the source again.
        let is_chosen =
            |at: &TopicPartition| promoting.iter().any(|(topic, _)| topic.name == at.topic);
        let last_write =
            || self.seen.iter().filter(|(at, _)| is_chosen(at)).map(|(_, (_, since))| *since).max();
        if !ready.is_empty()
            && !mirror.settings.schema_registry.is_empty()
            && self.schemas_copied_at < last_write()
        {
            match findings.schemas.run(services, mirror, Intent::Apply).await {
                Ok(()) => self.schemas_copied_at = Some(now),
                Err(why) => self.obstacles.extend(
                    promoting.iter().map(|(topic, _)| (topic.name.to_string(), why.clone())),
                ),
            }
            return;
        }
        for promotion in ready {
            // After a failure, the next round comes to the same end.
            let _ = services.submit(mirror, MirrorCommand::SealPromoting(promotion)).await;
        }
    }

    fn check(
        &self,
        topic: &Topic,
        findings: &Findings<'_>,
        stable: &BTreeMap<TopicPartition, Offset>,
        now: Instant,
    ) -> Result<(), String> {
        let at_source = findings
            .layout
            .topic(&topic.name)
            .map_err(|code| format!("the source answers {code}"))?;
        if at_source.leaders.len() != topic.partitions.len() {
            return Err(format!(
                "{} has {} partitions at the source",
                topic.name,
                at_source.leaders.len()
            ));
        }
        for at in
            (0..topic.partition_count()).map(|index| TopicPartition::new(topic.name.clone(), index))
        {
            let &(end, since) = self
                .seen
                .get(&at)
                .ok_or_else(|| format!("the source does not say where {at} ends"))?;
            if now - since < QUIET_TIME || stable.get(&at) > Some(&end) {
                return Err(format!("{at} is still written to at the source"));
            } else if stable.get(&at) != Some(&end) {
                return Err(format!("{at} has an open transaction at the source"));
            } else if findings.ends.copied(&at) != Some(end) {
                return Err(format!("the copy of {at} has not reached offset {end}"));
            }
        }
        let behind = findings
            .groups
            .behind
            .get(&topic.name)
            .map(|group| format!("the offsets of group {group} are not yet here"));
        findings.groups.problem.clone().or(behind).map_or(Ok(()), Err)
    }
}

/// Takes the steps that need no source. Returns whether a promotion is under way.
pub(super) async fn conclude(services: &SyncServices, mirror: &Mirror) -> bool {
    let image = services.replicas.image();
    let topics = || image.topics_of_mirror(&mirror.name);
    let first_to_expire = topics().filter_map(|(_, it)| it.phase.promotion()).min();
    if first_to_expire.is_some_and(|it| it.until <= Timestamp::now()) {
        let _ = services.submit(mirror, MirrorCommand::ExpirePromotions).await;
    }
    let sealed: Vec<_> = topics()
        .filter(|(_, it)| it.phase == MirrorPhase::Sealed)
        .map(|(topic, _)| topic)
        .collect();
    let prepared = hand_overs(&services.network, sealed.clone()).await;
    let whole = sealed.iter().filter_map(|topic| {
        let ends = topic.indexed_partitions().map(|(id, _)| prepared.get(&id).copied());
        Some((topic.id, ends.collect::<Option<_>>()?))
    });
    let whole: Vec<_> = whole.collect();
    if !whole.is_empty() {
        let _ = services.submit(mirror, MirrorCommand::HandOver(whole)).await;
    }
    first_to_expire.is_some() || !sealed.is_empty()
}
