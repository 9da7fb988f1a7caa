//! Where an outbox entry's batch goes.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use tidegate_metadata::{Command, Feature, PartitionId};
use tidegate_protocol::{ApiError, ErrorCode, TopicId, Uuid};

use crate::replica::{MetadataWriter, ReplicaManager};

/// In an entry, this stands in place of an index for a destination in another topic.
const OTHER_TOPIC: i32 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    index: i32,
    /// The destination's topic and the source's id there, unless that is the source's own topic.
    other_topic: Option<(TopicId, i32)>,
}

impl Destination {
    pub fn in_own_topic(index: i32) -> Self {
        assert!(index >= 0, "{index} is not a partition");
        Self { index, other_topic: None }
    }

    /// The partition, and the id under which it knows `source`.
    pub(super) fn resolve(self, source: PartitionId) -> (PartitionId, i32) {
        let (topic, source_id) = self.other_topic.unwrap_or((source.topic, source.index));
        (PartitionId { topic, index: self.index }, source_id)
    }

    /// The source id is stored too, so that every delivery of an entry uses the same one.
    pub(super) fn put(self, out: &mut Vec<u8>) {
        if let Some((topic, source_id)) = self.other_topic {
            out.put_i32(OTHER_TOPIC);
            out.put_u128(topic.0);
            out.put_i32(source_id);
        }
        out.put_i32(self.index);
    }

    pub(super) fn take(input: &mut Bytes) -> Option<Self> {
        match input.try_get_i32().ok()? {
            OTHER_TOPIC => {
                let other_topic = (Uuid(input.try_get_u128().ok()?), input.try_get_i32().ok()?);
                Some(Self { index: input.try_get_i32().ok()?, other_topic: Some(other_topic) })
            }
            index => Some(Self { index, other_topic: None }),
        }
    }
}

/// Finds destinations in other topics.
#[derive(Clone)]
pub struct Destinations {
    replicas: Arc<ReplicaManager>,
    writer: Arc<MetadataWriter>,
}

impl Destinations {
    pub(crate) fn new(replicas: &Arc<ReplicaManager>, writer: &Arc<MetadataWriter>) -> Self {
        Self { replicas: replicas.clone(), writer: writer.clone() }
    }

    /// The partition `to`, for an entry in the outbox of `source`. The first call for a source's
    /// topic has the controller give that topic its source ids.
    pub async fn find(
        &self,
        source: PartitionId,
        to: PartitionId,
    ) -> Result<Destination, ApiError> {
        let image = self.replicas.image();
        image.partition(to).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
        if to.topic == source.topic {
            return Ok(Destination::in_own_topic(to.index));
        }
        if image.source_id(source).is_none() {
            image.require(Feature::OUTBOX_TO_OTHER_TOPICS)?;
            Box::pin(self.writer.submit_own(Command::AllocateSourceIds { topic: source.topic }))
                .await?;
        }
        let source_id =
            self.replicas.image().source_id(source).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?;
        Ok(Destination { index: to.index, other_topic: Some((to.topic, source_id)) })
    }
}
