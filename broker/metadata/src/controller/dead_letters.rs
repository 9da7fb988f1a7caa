//! Prepares a topic to take another's dead letters.

use tidegate_protocol::{ApiError, ErrorCode, TopicId};

use super::{Draft, Outcome};
use crate::{Feature, NewTopic, Record, Reply, Topic, is_internal_topic};

/// A new dead-letter topic has as many partitions as its first source, up to this many.
const MAX_PARTITIONS: i32 = 8;
/// A dead letter is as safe as the records that it was sent with.
const INHERITED: [&str; 3] =
    ["durability", "min.insync.replicas", "unclean.leader.election.enable"];
const NO_LOOPS: &str = "a dead-letter topic has no dead letters of its own";

impl Draft {
    pub(super) fn use_dead_letter_topic(&mut self, source: TopicId, name: String) -> Outcome {
        self.image.require(Feature::DEAD_LETTERS)?;
        let source = self.image.topic_by_id(source).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?.clone();
        if self.image.dead_letter_topics.contains_key(&source.id) {
            return Err(ErrorCode::POLICY_VIOLATION.because(NO_LOOPS));
        }
        self.open_dead_letter_topic(&source, &source.name, name)?;
        self.allocate_source_ids(source.id)
    }

    pub(super) fn use_queue_dead_letter_topic(
        &mut self,
        group: String,
        source: TopicId,
        name: String,
    ) -> Outcome {
        self.image.require(Feature::SHARE_GROUPS)?;
        let read_as = self.image.names.get(&source).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?.clone();
        let topic = self.image.topic_behind(&read_as).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?.clone();
        self.open_dead_letter_topic(&topic, &read_as, name)?;
        if self.image.queue_source_id(&group, source, 0).is_none() {
            let block = self.next_source_id_block()?;
            self.emit(Record::QueueSourceIdBlock(source, group, block));
        }
        Ok(Reply::Done)
    }

    /// `known_as` is the name of `source`, or of a view of it.
    fn open_dead_letter_topic(
        &mut self,
        source: &Topic,
        known_as: &str,
        name: String,
    ) -> Result<(), ApiError> {
        let refuse = |why: &str| Err(ErrorCode::POLICY_VIOLATION.because(why));
        if is_internal_topic(&name) || self.image.views.contains_key(&*name) {
            return refuse("a dead-letter topic cannot be a view or an internal topic");
        }
        if *source.name == name {
            return refuse(NO_LOOPS);
        }
        super::check_not_mirrored(&self.image, &name, "takes no dead letters")?;
        if !self.image.topics.contains_key(&*name) {
            let brokers = self.image.brokers.values().filter(|broker| !broker.draining).count();
            let mut configs = source.configs.clone();
            configs.retain(|key, _| INHERITED.contains(&&**key));
            // Compaction would drop all but the last dead letter of each key.
            configs.insert("cleanup.policy".into(), "delete".into());
            self.create_topic(NewTopic {
                name: name.clone(),
                partitions: source.partition_count().min(MAX_PARTITIONS),
                replication_factor: source.replication_factor().min(brokers) as i32,
                assignment: Vec::new(),
                configs,
            })?;
        }
        let id = self.image.topics[&*name].id;
        // A replay is remembered under the dead-letter topic's own source ids.
        self.allocate_source_ids(id)?;
        if !self.image.takes_dead_letters_of(&name, known_as) {
            self.emit(Record::DeadLetterSource(id, known_as.into()));
        }
        Ok(())
    }
}
