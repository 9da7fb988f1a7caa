//! Creates, alters and deletes topics.

use std::ops::Bound;
use std::sync::Arc;

use imbl::OrdMap;
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, NodeId, TopicId};

use super::placement::{Placer, check_replicas};
use super::{Draft, Outcome, check_revision};
use crate::{
    Action, Feature, MAX_PARTITIONS_PER_TOPIC, NewTopic, PartitionId, PartitionState, Record,
    Reply, Revision, Subject, Topic, TopicEdit, check_name, config,
};

impl Draft {
    pub(super) fn create_topic(&mut self, topic: NewTopic) -> Outcome {
        let NewTopic { name, partitions, replication_factor, assignment, configs } = topic;
        self.check_free_name("Topic", &name)?;
        config::check_topic_configs(&configs)?;
        if replication_factor < 1 {
            return Err(ErrorCode::INVALID_REPLICATION_FACTOR.because(
                "Replication factor must be larger than 0, or -1 to use the default value.",
            ));
        }
        let id = self.context.fresh_id;
        let overrides = config::describe_difference(&Default::default(), &configs);
        let detail = format!("partitions={partitions} replicas={replication_factor} {overrides}");
        self.emit(Record::Topic { id, name: name.clone(), configs });
        let assignment = Some(assignment).filter(|chosen| !chosen.is_empty());
        self.add_partitions(id, 0, partitions, replication_factor as usize, assignment)?;
        self.check_partitioner_of(&name)?;
        self.check_tiering(&name, &Default::default())?;
        self.audit(Subject::Topic, Action::Created, name, detail.trim_end().into())?;
        Ok(Reply::Created(id))
    }

    pub(super) fn alter_topic(
        &mut self,
        id: TopicId,
        expected: Revision,
        edit: TopicEdit,
    ) -> Outcome {
        let topic = self.topic_at(id, expected)?;
        let mut detail = config::describe_difference(&topic.configs, &edit.configs);
        if edit.configs != topic.configs {
            config::check_topic_configs(&edit.configs)?;
            self.reconfigure(Record::Topic {
                id,
                name: topic.name.to_string(),
                configs: edit.configs,
            });
            self.check_partitioner_of(&topic.name)?;
            self.check_tiering(&topic.name, &topic.configs)?;
        }
        if let Some(total) = edit.partitions {
            let current = topic.partition_count();
            if total <= current {
                return Err(ErrorCode::INVALID_PARTITIONS.because(format!(
                    "The topic {} currently has {current} partition(s); {total} would not be an increase.",
                    topic.name
                )));
            }
            self.add_partitions(id, current, total, topic.replication_factor(), edit.assignment)?;
            detail = format!("partitions={total} {detail}");
        }
        if detail.is_empty() {
            return Ok(Reply::Done);
        }
        self.audit(Subject::Topic, Action::Updated, topic.name, detail.trim_end().into())
    }

    pub(super) fn delete_topic(&mut self, id: TopicId, expected: Revision) -> Outcome {
        let name = self.topic_at(id, expected)?.name;
        let views = self.image.views.values().filter(|view| view.topic == name);
        let views: Vec<_> = views.map(|view| &*view.name).collect();
        if !views.is_empty() {
            return Err(ErrorCode::POLICY_VIOLATION.because(format!(
                "topic {name} has views; delete them first: {}",
                views.join(", ")
            )));
        }
        if self.image.topics[&name].is_tiered() {
            self.emit(Record::DiscardedRemote(id, Some(self.context.now)));
        }
        self.emit(Record::RemoveTopic(id));
        self.audit(Subject::Topic, Action::Deleted, name, String::new())
    }

    pub(super) fn allocate_source_ids(&mut self, topic: TopicId) -> Outcome {
        self.image.require(Feature::OUTBOX_TO_OTHER_TOPICS)?;
        self.image.topic_by_id(topic).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?;
        if !self.image.source_id_blocks.contains_key(&topic) {
            self.emit(Record::SourceIdBlock(topic, self.next_source_id_block()?));
        }
        Ok(Reply::Done)
    }

    pub(super) fn next_source_id_block(&self) -> Result<i32, ApiError> {
        let block = self.image.last_source_id_block + 1;
        if block >= i32::MAX / MAX_PARTITIONS_PER_TOPIC {
            return Err(ErrorCode::POLICY_VIOLATION
                .because("the cluster has no source ids left for another topic's outbox"));
        }
        Ok(block)
    }

    /// Checks that the name is valid and unused. Topics and views share one namespace.
    pub(super) fn check_free_name(&self, kind: &str, name: &str) -> Result<(), ApiError> {
        check_name(kind, name)?;
        if self.image.id_of(name).is_some() {
            let kind = if self.image.views.contains_key(name) { "View" } else { "Topic" };
            return Err(
                ErrorCode::TOPIC_ALREADY_EXISTS.because(format!("{kind} '{name}' already exists."))
            );
        }
        // Kafka's metric names cannot tell '.' from '_', so its tools expect this refusal.
        match lookalike(&self.image.topics, name).or_else(|| lookalike(&self.image.views, name)) {
            Some(other) => Err(ErrorCode::INVALID_TOPIC_EXCEPTION
                .because(format!("Topic '{name}' collides with existing topic: {other}"))),
            None => Ok(()),
        }
    }

    fn topic_at(&self, id: TopicId, expected: Revision) -> Result<Topic, ApiError> {
        let topic = (self.image.topic_by_id(id)).ok_or_else(|| {
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.because("the topic was just deleted")
        })?;
        check_revision(&format!("topic {}", topic.name), Some(topic.revision), Some(expected))?;
        Ok(Topic::clone(topic))
    }

    fn add_partitions(
        &mut self,
        topic: TopicId,
        current: i32,
        total: i32,
        replication_factor: usize,
        assignment: Option<Vec<Vec<NodeId>>>,
    ) -> Result<(), ApiError> {
        if !(1..=MAX_PARTITIONS_PER_TOPIC).contains(&total) {
            return Err(ErrorCode::INVALID_PARTITIONS.because(format!(
                "The number of partitions must be from 1 to {MAX_PARTITIONS_PER_TOPIC}, not {total}."
            )));
        }
        let added = (total - current) as usize;
        let assignment = match assignment {
            Some(chosen)
                if chosen.len() != added
                    || chosen.iter().any(|r| r.len() != replication_factor) =>
            {
                return Err(ErrorCode::INVALID_REPLICA_ASSIGNMENT.because(format!(
                    "the assignment must list {added} partition(s) of {replication_factor} replica(s) each"
                )));
            }
            Some(chosen) => chosen,
            None => {
                let mut placer = Placer::new(&self.image);
                (0..added)
                    .map(|_| placer.fill(Vec::new(), replication_factor, &[]))
                    .collect::<Result<_, _>>()?
            }
        };
        for (index, replicas) in (current..).zip(assignment) {
            check_replicas(&self.image, &replicas)?;
            let isr: Vec<_> =
                replicas.iter().copied().filter(|&id| self.image.is_active(id)).collect();
            let leader = *isr.first().ok_or_else(|| {
                ErrorCode::INVALID_REPLICA_ASSIGNMENT
                    .because(format!("no broker of partition {index} is running"))
            })?;
            let leader_epoch = LeaderEpoch(0);
            let state =
                PartitionState { replicas, isr, leader, leader_epoch, ..Default::default() };
            self.emit(Record::Partition(PartitionId { topic, index }, state));
        }
        Ok(())
    }
}

/// A key that equals `name` if '.' and '_' count as one character. Only the spellings with which
/// some key begins are followed, so the search neither reads every key nor tries every spelling.
fn lookalike<T>(named: &OrdMap<Arc<str>, T>, name: &str) -> Option<String> {
    let begins_a_key = |prefix: &String| {
        let mut later = named.range::<_, str>((Bound::Included(&**prefix), Bound::Unbounded));
        later.next().is_some_and(|(key, _)| key.starts_with(prefix))
    };
    let mut parts = name.split(['.', '_']);
    let mut spellings = Vec::from_iter(parts.next().map(String::from));
    for part in parts {
        let longer = spellings.iter().flat_map(|it| ['.', '_'].map(|c| format!("{it}{c}{part}")));
        spellings = longer.filter(begins_a_key).collect();
    }
    spellings.into_iter().find(|spelling| named.contains_key(&**spelling))
}
