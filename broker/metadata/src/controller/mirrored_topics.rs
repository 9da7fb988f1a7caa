//! Takes a mirrored topic through its [phases](MirrorPhase).

use std::sync::Arc;

use tidegate_plugin_api::Kind;
use tidegate_protocol::{ApiError, ErrorCode, Timestamp, TopicId};

use super::{Draft, Outcome};
use crate::{
    Action, Attachment, Command, HandOver, Image, Mirror, MirrorPhase, MirroredTopic, Mirroring,
    Mode, PartitionState, Promotion, Record, Reply, Subject, Topic,
};

type Entry = (Arc<Topic>, Arc<MirroredTopic>);

fn refused(reason: String) -> ApiError {
    ErrorCode::POLICY_VIOLATION.because(reason)
}

/// Fails for a topic that only its mirror may change in this way.
pub fn check_not_mirrored(image: &Image, topic: &str, what: &str) -> Result<(), ApiError> {
    image.mirror_of(topic).map_or(Ok(()), |it| {
        Err(refused(format!(
            "mirror {} copies {topic}, so it {what} until it is promoted",
            it.mirror
        )))
    })
}

/// A topic with such a filter cannot be mirrored. The filter promises that what it removes is never
/// stored, and a mirror stores every byte.
pub fn enforced_filter<'a>(image: &'a Image, topic: &str) -> Option<&'a Arc<Attachment>> {
    let is_filter = |it: &Attachment| image.plugins[&it.plugin].kind == Kind::Filter;
    image
        .attachments
        .values()
        .find(|it| it.mode != Mode::Shadow && is_filter(it) && it.target.covers(topic))
}

impl Draft {
    /// `change` creates or alters the topic.
    pub(super) fn follow_source(
        &mut self,
        name: &str,
        mirrored: MirroredTopic,
        change: Option<Command>,
    ) -> Outcome {
        let mirror = self.mirror(&mirrored.mirror)?;
        let phase = match (self.image.mirror_of(name), &change) {
            (Some(before), _) if before.mirror == mirror.name && before.phase.is_copied() => {
                before.phase.clone()
            }
            (None, Some(Command::CreateTopic(_)))
                if !mirror.is_closed
                    && !mirror.settings.is_paused
                    && !mirror.released.contains(name) =>
            {
                let mut promotions = self
                    .image
                    .topics_of_mirror(&mirror.name)
                    .filter_map(|(_, it)| it.phase.promotion());
                promotions
                    .find(|it| it.is_whole)
                    .map_or(MirrorPhase::Copying, MirrorPhase::Promoting)
            }
            _ => return Err(refused(format!("mirror {} does not copy {name}", mirror.name))),
        };
        let caught_up_at =
            self.image.mirror_of(name).map_or(self.context.now, |it| it.caught_up_at);
        let reply = match change {
            Some(Command::AlterTopic { id, expected, edit }) => {
                self.alter_topic(id, expected, edit)?
            }
            Some(change) => self.run(change)?,
            None => Reply::Done,
        };
        let topic = self.image.topics[name].clone();
        for (id, state) in topic.indexed_partitions().filter(|(_, it)| it.mirroring.is_none()) {
            // It is new in this change, so it has no epoch to end.
            let mirroring = Some(Mirroring::Copying);
            self.emit(Record::Partition(
                id,
                PartitionState { mirroring, ..PartitionState::clone(state) },
            ));
        }
        self.emit(Record::MirroredTopic(
            topic.id,
            MirroredTopic { phase, caught_up_at, ..mirrored },
        ));
        self.check_unfiltered([name])?;
        Ok(reply)
    }

    pub(super) fn check_unfiltered<'a>(
        &self,
        topics: impl IntoIterator<Item = &'a str>,
    ) -> Result<(), ApiError> {
        for topic in topics {
            if let Some(filter) = enforced_filter(&self.image, topic) {
                let what = format!("cannot have the filter {}", filter.name);
                check_not_mirrored(&self.image, topic, &what)?;
            }
        }
        Ok(())
    }

    pub(super) fn stop_copying(&mut self, id: TopicId, reason: String) -> Outcome {
        let entry = self.image.topic_by_id(id).cloned().zip(self.image.mirrored.get(&id).cloned());
        let Some(entry) = entry.filter(|(_, it)| it.phase.is_copied()) else {
            return Ok(Reply::Done);
        };
        let detail = format!("stopped {}: {reason}", entry.0.name);
        if entry.1.phase.promotion().is_some() {
            for other in self.in_phase(&*self.mirror(&entry.1.mirror)?, |it| *it == entry.1.phase) {
                self.enter(&other, MirrorPhase::Copying);
            }
        }
        self.enter(&entry, MirrorPhase::Stopped(reason));
        self.audit(Subject::Mirror, Action::Updated, &entry.1.mirror, detail)
    }

    pub(super) fn note_caught_up(&mut self, topics: Vec<(TopicId, Timestamp)>) -> Outcome {
        for (id, caught_up_at) in topics {
            if let Some(mirrored) = self.image.mirrored.get(&id).map(|it| MirroredTopic::clone(it))
            {
                self.emit(Record::MirroredTopic(id, MirroredTopic { caught_up_at, ..mirrored }));
            }
        }
        Ok(Reply::Done)
    }

    pub(super) fn restart_copying(&mut self, mirror: &Mirror) -> Outcome {
        for entry in self.in_phase(mirror, |it| matches!(it, MirrorPhase::Stopped(_))) {
            self.enter(&entry, MirrorPhase::Copying);
        }
        Ok(Reply::Done)
    }

    pub(super) fn promote(
        &mut self,
        mirror: &Mirror,
        topic: Option<String>,
        until: Timestamp,
    ) -> Outcome {
        for entry in self.chosen(mirror, topic.as_deref())? {
            match &entry.1.phase {
                MirrorPhase::Stopped(reason) => {
                    let name = &entry.0.name;
                    return Err(refused(format!(
                        "{name} has stopped: {reason}; fail it over, or delete it"
                    )));
                }
                MirrorPhase::Sealed | MirrorPhase::Promoted(_) => {}
                _ if mirror.settings.is_paused => {
                    return Err(refused(format!(
                        "mirror {} is paused; resume it first",
                        mirror.name
                    )));
                }
                _ => self.enter(
                    &entry,
                    MirrorPhase::Promoting(Promotion { until, is_whole: topic.is_none() }),
                ),
            }
        }
        let detail = format!("promoting {}", topic.as_deref().unwrap_or("all topics"));
        self.audit(Subject::Mirror, Action::Updated, &mirror.name, detail)
    }

    pub(super) fn expire_promotions(&mut self, mirror: &Mirror) -> Outcome {
        let now = self.context.now;
        for entry in self.in_phase(mirror, |it| it.promotion().is_some_and(|it| it.until <= now)) {
            self.enter(&entry, MirrorPhase::Copying);
        }
        Ok(Reply::Done)
    }

    pub(super) fn seal_promoting(&mut self, mirror: &Mirror, promotion: Promotion) -> Outcome {
        let entries = self.in_phase(mirror, |it| it.promotion() == Some(promotion));
        let is_whole = promotion.is_whole && !entries.is_empty();
        self.seal(mirror, entries, is_whole)
    }

    pub(super) fn fail_over(&mut self, mirror: &Mirror, topic: Option<String>) -> Outcome {
        let mut entries = self.chosen(mirror, topic.as_deref())?;
        entries
            .retain(|(_, it)| !matches!(it.phase, MirrorPhase::Sealed | MirrorPhase::Promoted(_)));
        self.seal(mirror, entries, topic.is_none())?;
        let detail = format!("failing over {}", topic.as_deref().unwrap_or("all topics"));
        self.audit(Subject::Mirror, Action::Updated, &mirror.name, detail)
    }

    fn seal(&mut self, mirror: &Mirror, entries: Vec<Entry>, is_whole: bool) -> Outcome {
        let mut mirror = mirror.clone();
        for entry in entries {
            for (id, state) in entry.0.indexed_partitions() {
                let mirroring = Some(Mirroring::Sealed(state.leader_epoch));
                self.change_partition(
                    id,
                    PartitionState { mirroring, ..PartitionState::clone(state) },
                );
            }
            self.enter(&entry, MirrorPhase::Sealed);
            mirror.released.insert(entry.0.name.to_string());
        }
        mirror.is_closed |= is_whole;
        self.emit(Record::Mirror(mirror.into()));
        Ok(Reply::Done)
    }

    pub(super) fn hand_over(
        &mut self,
        mirror: &Mirror,
        topics: Vec<(TopicId, Vec<HandOver>)>,
    ) -> Outcome {
        for (id, ends) in topics {
            let entry =
                self.image.topic_by_id(id).cloned().zip(self.image.mirrored.get(&id).cloned());
            let Some(entry) = entry.filter(|(_, it)| it.phase == MirrorPhase::Sealed) else {
                continue;
            };
            for (id, state) in entry.0.indexed_partitions() {
                let leader_epoch = state.leader_epoch.max(entry.1.promoted_epoch);
                self.change_partition(
                    id,
                    PartitionState {
                        mirroring: None,
                        leader_epoch,
                        ..PartitionState::clone(state)
                    },
                );
            }
            self.enter(&entry, MirrorPhase::Promoted(ends));
            let detail = format!("promoted {}", entry.0.name);
            self.audit(Subject::Mirror, Action::Updated, &mirror.name, detail)?;
        }
        Ok(Reply::Done)
    }

    /// The topic with this name, or with `None` all of the mirror's.
    fn chosen(&self, mirror: &Mirror, name: Option<&str>) -> Result<Vec<Entry>, ApiError> {
        let mut entries = self.in_phase(mirror, |_| true);
        entries.retain(|(topic, _)| name.is_none_or(|name| *topic.name == *name));
        if entries.is_empty() {
            let what = name.map_or("topics".into(), |name| format!("topic {name:?}"));
            return Err(ErrorCode::RESOURCE_NOT_FOUND
                .because(format!("mirror {} has no {what}", mirror.name)));
        }
        Ok(entries)
    }

    fn in_phase(&self, mirror: &Mirror, is_wanted: impl Fn(&MirrorPhase) -> bool) -> Vec<Entry> {
        let wanted =
            self.image.topics_of_mirror(&mirror.name).filter(|(_, it)| is_wanted(&it.phase));
        wanted.map(|(topic, mirrored)| (topic.clone(), mirrored.clone())).collect()
    }

    fn enter(&mut self, (topic, mirrored): &Entry, phase: MirrorPhase) {
        self.emit(Record::MirroredTopic(
            topic.id,
            MirroredTopic {
                has_diverged: mirrored.has_diverged
                    || phase == MirrorPhase::Sealed
                        && matches!(mirrored.phase, MirrorPhase::Stopped(_)),
                phase,
                ..MirroredTopic::clone(mirrored)
            },
        ));
    }
}
