//! The part of stage 6 that makes a batch's dead letters into batches for their topics.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidegate_cluster::{Destination, OutboxEntry, Partition};
use tidegate_protocol::records::{BatchHeader, Compression, Records};
use tidegate_protocol::{ApiError, ErrorCode, Offset, TopicPartition};

use super::decide::DeadLetter;
use crate::dead_letters::{Annotation, DeadLetterTopics};

/// The most that one batch's dead letters may take. They are stored uncompressed, because their
/// offsets are known only under the partition's mutex.
const MAX_BYTES: usize = 16 << 20;
/// More than a destination and a batch's header take in an outbox entry.
const BYTES_PER_DESTINATION: usize = 2 * BatchHeader::SIZE;

pub(super) struct DeadLetterBatches {
    source: TopicPartition,
    sent: BatchHeader,
    principal: Arc<str>,
    by_destination: Vec<(Destination, Vec<DeadLetter>)>,
}

impl DeadLetterBatches {
    /// `None` if there is no dead letter.
    pub async fn new(
        topics: &DeadLetterTopics,
        (source, sent): (&Partition, BatchHeader),
        principal: &Arc<str>,
        letters: Vec<DeadLetter>,
    ) -> Result<Option<Self>, ApiError> {
        let mut by_topic = BTreeMap::<_, Vec<_>>::new();
        letters.into_iter().for_each(|it| by_topic.entry(it.topic.clone()).or_default().push(it));
        let mut by_destination = Vec::new();
        for (topic, letters) in by_topic {
            by_destination.push((topics.destination(source, &topic).await?, letters));
        }
        let batches = Self {
            source: source.name().clone(),
            sent,
            principal: principal.clone(),
            by_destination,
        };
        match batches.letters_bytes() {
            0 => Ok(None),
            1..=MAX_BYTES => Ok(Some(batches)),
            bytes => Err(ErrorCode::MESSAGE_TOO_LARGE.because(format!(
                "the batch's dead letters would take {bytes} bytes, more than {MAX_BYTES}"
            ))),
        }
    }

    fn letters_bytes(&self) -> usize {
        let letters = self.by_destination.iter().flat_map(|(_, letters)| letters);
        letters.map(|it| it.record.len() + self.annotate(it, Offset::NONE).size_bytes()).sum()
    }

    /// About what [`Self::add_to`] adds.
    pub fn entry_bytes(&self) -> usize {
        self.letters_bytes() + self.by_destination.len() * BYTES_PER_DESTINATION
    }

    /// `base_offset` is that of the batch that they came in, if it has one.
    pub fn add_to(&self, entry: &mut OutboxEntry, base_offset: Offset) {
        for (destination, letters) in &self.by_destination {
            entry.build(*destination, (BatchHeader::default(), Compression::None), |builder| {
                for letter in letters {
                    let record = Records::new(&letter.record).flatten().next();
                    let record = record.expect("the records were validated");
                    let offset = if base_offset.is_set() {
                        base_offset + record.offset_delta.into()
                    } else {
                        base_offset
                    };
                    let value = record.value.filter(|_| !letter.is_value_removed);
                    self.annotate(letter, offset).with_headers(Some(&record), |headers| {
                        builder.push(record.timestamp(&self.sent), record.key, value, headers);
                    });
                }
            });
        }
    }

    fn annotate<'a>(&'a self, letter: &'a DeadLetter, offset: Offset) -> Annotation<'a> {
        Annotation {
            topic: &self.source.topic,
            partition: self.source.partition,
            offset,
            rule: &letter.rule,
            reason: &letter.reason,
            principal: &self.principal,
            filters: &letter.filters,
            is_value_removed: letter.is_value_removed,
        }
    }
}
