//! Reads one page of a topic's dead letters.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use bytes::Bytes;
use tidegate_cluster::HostedTopic;
use tidegate_coordinator::group::SharePartitionId;
use tidegate_coordinator::share::Place;
use tidegate_metadata::{Image, PartitionId};
use tidegate_protocol::records::{Batches, OutboxPosition, Record, Records};
use tidegate_protocol::{ApiError, ErrorCode, Offset, Timestamp, TopicId};

use super::leaders::{Leaders, Read};
use crate::coordinators::GetLastReplayed;
use crate::dead_letters::{Annotation, LastReplayed};

/// The topic or view whose dead letters are asked for.
pub(super) struct Source {
    pub image: Arc<Image>,
    pub name: Arc<str>,
    pub id: TopicId,
    /// The topic itself, or the one that the view reads.
    pub hosted: Arc<HostedTopic>,
}

impl Source {
    pub fn is_view(&self) -> bool {
        self.id != self.hosted.topic.id
    }

    pub fn share_partition(&self, group: &str, partition: i32) -> SharePartitionId {
        SharePartitionId { group_id: group.into(), topic_id: self.id, partition }
    }
}

/// Where a listing or a replay goes on. Its text is the page token.
#[derive(Clone, Default)]
struct Cursor {
    topic: Arc<str>,
    partition: i32,
    offset: Offset,
    /// The partition's end when it was first read. A replay must not reach the dead letters that it
    /// adds itself.
    end: Option<Offset>,
}

impl Cursor {
    fn parse(token: &str) -> Option<Self> {
        let [topic, partition, offset, end] =
            token.split('/').collect::<Vec<_>>().try_into().ok()?;
        let (partition, offset) = (partition.parse().ok()?, Offset(offset.parse().ok()?));
        Some(Self { topic: topic.into(), partition, offset, end: end.parse().ok().map(Offset) })
    }

    fn to_token(&self) -> String {
        let end = self.end.map(|end| end.to_string()).unwrap_or_default();
        format!("{}/{}/{}/{end}", self.topic, self.partition, self.offset)
    }
}

/// Some batches from one partition of one dead-letter topic.
#[derive(Default)]
pub(super) struct Page {
    pub dead_letter_topic: Arc<str>,
    /// The id under which replays from that partition are remembered.
    pub source_id: i32,
    batches: Bytes,
    end: Offset,
    /// Empty after the last page.
    pub next_token: String,
}

pub(super) struct Letter<'a> {
    pub record: Record<'a>,
    /// In the dead-letter topic.
    pub place: Place,
    pub timestamp: Timestamp,
    pub annotation: Annotation<'a>,
    /// The partition that a replay writes it to.
    pub home: PartitionId,
    /// False if a diverted record's value was not kept, its topic has been deleted since, or a share
    /// group no longer reads the partition that the record came from.
    pub can_be_replayed: bool,
}

impl Page {
    pub async fn read(leaders: &Leaders, source: &Source, token: &str) -> Result<Self, ApiError> {
        let image = &source.image;
        let cursor = if token.is_empty() { Some(Cursor::default()) } else { Cursor::parse(token) };
        let cursor = cursor
            .ok_or_else(|| ErrorCode::INVALID_REQUEST.because("the page token is malformed"))?;
        let mut partitions = Vec::new();
        for topic in image.dead_letter_topics_of(&source.name) {
            partitions.extend(topic.indexed_partitions().map(|(id, _)| (&topic.name, id)));
        }
        partitions.retain(|(name, id)| (*name, id.index) >= (&cursor.topic, cursor.partition));
        let mut partitions = partitions.into_iter();
        let Some((name, id)) = partitions.next() else { return Ok(Self::default()) };
        let start_of = |name: &Arc<str>, id: PartitionId| Cursor {
            topic: name.clone(),
            partition: id.index,
            offset: Offset::ZERO,
            end: None,
        };
        let cursor = if (name, id.index) == (&cursor.topic, cursor.partition) {
            cursor.clone()
        } else {
            start_of(name, id)
        };

        let ((offset, high_watermark), batches) =
            leaders.call(id, &Read(id, cursor.offset), None).await?;
        let end = cursor.end.unwrap_or(high_watermark).min(high_watermark);
        let next = match offset < end {
            true => Some(Cursor { offset, end: Some(end), ..cursor }),
            false => partitions.next().map(|(name, id)| start_of(name, id)),
        };
        Ok(Self {
            dead_letter_topic: name.clone(),
            source_id: image.source_id(id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?,
            batches,
            end,
            next_token: next.map(|next| next.to_token()).unwrap_or_default(),
        })
    }

    /// The dead letters of `source` that have not been replayed, in order.
    pub async fn pending(
        &self,
        leaders: &Leaders,
        source: &Source,
    ) -> Result<Vec<Letter<'_>>, ApiError> {
        let (mut letters, mut last_replayed) = (Vec::new(), BTreeMap::new());
        for batch in Batches::new(&self.batches) {
            let batch = batch?;
            batch.verify_crc()?;
            // Producers may have written to the topic too, but cannot give a batch such a position.
            let sender = OutboxPosition::of(&batch.header).map(|position| position.source);
            if !sender.is_some_and(Image::is_other_topics_source) {
                continue;
            }
            for record in Records::new(batch.payload()).map_while(Result::ok) {
                let (offset, timestamp) =
                    (record.offset(&batch.header), record.timestamp(&batch.header));
                let annotation = Annotation::of(&record).filter(|it| *it.topic == *source.name);
                let Some(annotation) = annotation.filter(|_| offset < self.end) else { continue };
                let (topic, group) = (&source.hosted.topic, annotation.share_group());
                let index = annotation.partition % topic.partition_count();
                let home = PartitionId { topic: topic.id, index };
                let replayed = match last_replayed.entry((group, home)) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(unknown) => {
                        *unknown.insert(self.last_replayed(leaders, source, group, home).await?)
                    }
                };
                // What was replayed is not known to a later topic or view of the same name.
                let present_sender = match group {
                    Some(group) => source.image.queue_source_id(group, source.id, index),
                    None => source.image.source_id(home).filter(|_| !annotation.is_value_removed),
                };
                let can_be_replayed = replayed.is_some() && present_sender == sender;
                let place = (batch.header.leader_epoch, offset);
                if Some(place) > replayed || !can_be_replayed {
                    letters.push(Letter {
                        record,
                        place,
                        timestamp,
                        annotation,
                        home,
                        can_be_replayed,
                    });
                }
            }
        }
        Ok(letters)
    }

    /// The last place in this page's partition that was replayed to `home`, or to a share group
    /// that reads it. `None` if nothing can be.
    async fn last_replayed(
        &self,
        leaders: &Leaders,
        source: &Source,
        group: Option<&str>,
        home: PartitionId,
    ) -> Result<Option<Place>, ApiError> {
        match group {
            Some(group) => {
                let id = source.share_partition(group, home.index);
                leaders.last_redelivered(GetLastReplayed(id, self.source_id)).await
            }
            None if source.is_view() => Ok(None),
            None => {
                Ok(Some(leaders.call(home, &LastReplayed(home, self.source_id), None).await?.0))
            }
        }
    }
}
