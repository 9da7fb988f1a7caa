//! Finds out whether stored records may need a subject's schemas.

use std::sync::Arc;

use tidegate_metadata::{Image, is_internal_topic};
use tidegate_protocol::TopicPartition;

use super::rights::topic_of;
use crate::offsets::{EARLIEST_TIME, LATEST_TIME, OffsetFinder};

pub(super) struct RetainedRecords(pub Arc<OffsetFinder>);

impl RetainedRecords {
    /// Reads no records, so it errs towards `true`. Any record of the subject's topic counts, or of
    /// any topic if the subject names none. So does a partition whose leader does not answer.
    pub async fn may_need(&self, image: &Image, subject: &str) -> bool {
        let may_use = |name: &str| match topic_of(subject) {
            Some(topic) => name == topic || image.takes_dead_letters_of(name, topic),
            None => !is_internal_topic(name),
        };
        let partitions: Vec<_> = (image.topics.values().filter(|topic| may_use(&topic.name)))
            .flat_map(|topic| {
                let named = |partition| TopicPartition { topic: (&*topic.name).into(), partition };
                (0..topic.partition_count()).map(named)
            })
            .collect();
        let starts = self.0.find(&partitions, EARLIEST_TIME).await;
        let ends = self.0.find(&partitions, LATEST_TIME).await;
        starts.iter().zip(&ends).any(|(start, end)| start.is_err() || start != end)
    }
}
