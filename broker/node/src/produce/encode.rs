//! Stage 6: builds the bytes to append. It is the only stage that chooses between the log and the
//! outbox.

use std::borrow::Cow;

use tidegate_cluster::{Destination, LogKind, OutboxEntry, Partition};
use tidegate_metadata::config::TopicConfig;
use tidegate_protocol::records::{
    Attributes, BatchHeader, Compression, Records, TimestampType, with_crc,
};
use tidegate_protocol::{ApiError, Offset, Timestamp};

use super::dead_letters::DeadLetterBatches;
use super::decide::Decision;
use super::resolve::ProduceContext;
use super::validate::{ValidBatch, check_size};
use crate::compression::{CompressionPool, Decompressed};
use crate::dead_letters::DeadLetterTopics;

/// What stage 8 appends.
pub(super) struct Encoded<'a> {
    pub log: LogKind,
    pub header: BatchHeader,
    pub payload: Cow<'a, [u8]>,
    /// For a batch in the main log. They become its linked entry, once its offset is known.
    pub dead_letters: Option<Box<DeadLetterBatches>>,
}

/// Makes a batch for the partition's log, an entry for its outbox, or both.
pub(super) async fn encode<'a>(
    compression: &CompressionPool,
    topics: &DeadLetterTopics,
    produce: &ProduceContext<'_>,
    partition: &Partition,
    valid: &ValidBatch<'a>,
    decision: Option<Box<Decision>>,
) -> Result<Encoded<'a>, ApiError> {
    let Some(decision) = decision else { return valid.as_stored(compression, produce.now).await };
    Box::pin(async move {
        let Decision { rewritten, routed_to, dead_letters } = *decision;
        let (source, principal) = ((partition, valid.batch.header), &produce.caller.principal);
        let dead_letters = DeadLetterBatches::new(topics, source, principal, dead_letters).await?;
        match (routed_to, rewritten) {
            (None, None) => valid.as_stored(compression, produce.now).await,
            (None, Some(records)) => {
                valid.as_rewritten(compression, records, dead_letters, produce.now).await
            }
            (Some(destinations), rewritten) => {
                let records = rewritten.map(|(records, _)| Decompressed::Shared(records.into()));
                let mut entry =
                    valid.route(compression, records.as_ref(), destinations, produce.now).await?;
                dead_letters.inspect(|letters| letters.add_to(&mut entry, Offset::NONE));
                let sent =
                    with_timestamp_type(valid.batch.header, &valid.topic.config, produce.now);
                let (header, payload) = entry.finish(&sent);
                Ok(Encoded {
                    log: LogKind::Outbox,
                    header,
                    payload: payload.into(),
                    dead_letters: None,
                })
            }
        }
    })
    .await
}

impl<'a> ValidBatch<'a> {
    /// Returns the batch as it was sent, without a copy. Only the topic's codec, its timestamp type
    /// or a wrong max timestamp makes it differ.
    async fn as_stored(
        &self,
        compression: &CompressionPool,
        now: Timestamp,
    ) -> Result<Encoded<'a>, ApiError> {
        let (sent, config) = (self.batch.header, &*self.topic.config);
        let mut header = with_timestamp_type(
            BatchHeader { max_timestamp: self.max_timestamp, ..sent },
            config,
            now,
        );
        let mut payload = Cow::Borrowed(self.batch.payload());
        if let Some(codec) = config.compression.filter(|&codec| Ok(codec) != sent.compression()) {
            let recoding = compression.compress(codec, &self.records, compressor(codec, config));
            let recoded = Box::pin(recoding).await?;
            check_size(BatchHeader::SIZE + recoded.len(), config)?;
            (header.attributes, payload) =
                (header.attributes.with_compression(codec), recoded.into());
        }
        let header = if header == sent { sent } else { with_crc(header, &payload) };
        Ok(Encoded { log: LogKind::Main, header, payload, dead_letters: None })
    }

    /// Returns the batch with other records. It keeps its span of offsets and sequences, even if it
    /// has no record left, so the producer's offsets stay true and its retries are recognized.
    async fn as_rewritten(
        &self,
        compression: &CompressionPool,
        (records, record_count): (Vec<u8>, i32),
        dead_letters: Option<DeadLetterBatches>,
        now: Timestamp,
    ) -> Result<Encoded<'a>, ApiError> {
        let (sent, config) = (self.batch.header, &*self.topic.config);
        let codec = match record_count {
            0 => Compression::None,
            _ => config.compression.map_or(sent.compression(), Ok)?,
        };
        let max_timestamp = self.max_timestamp_among(&records);
        let payload = if codec == Compression::None {
            records
        } else {
            let records = Decompressed::Shared(records.into());
            compression.compress(codec, &records, compressor(codec, config)).await?
        };
        check_size(BatchHeader::SIZE + payload.len(), config)?;
        let mut attributes = sent.attributes.with_compression(codec);
        if dead_letters.is_some() {
            attributes = attributes.with(Attributes::HAS_LINKED_ENTRY);
        }
        let header = BatchHeader { attributes, record_count, max_timestamp, ..sent };
        let header = with_crc(with_timestamp_type(header, config, now), &payload);
        Ok(Encoded {
            log: LogKind::Main,
            header,
            payload: payload.into(),
            dead_letters: dead_letters.map(Box::new),
        })
    }

    /// For some of the batch's records. With none, it is the whole batch's.
    fn max_timestamp_among(&self, records: &[u8]) -> Timestamp {
        let mut latest = None;
        for record in Records::new(records).flatten() {
            latest = latest.max(Some(record.timestamp(&self.batch.header)));
            // No record is later, and a busy producer has many in one millisecond.
            if latest == Some(self.max_timestamp) {
                break;
            }
        }
        latest.unwrap_or(self.max_timestamp)
    }

    /// Splits the records by destination, and keeps their order. A destination must never refuse a
    /// delivery, so its limits are checked here.
    async fn route(
        &self,
        compression: &CompressionPool,
        rewritten: Option<&Decompressed<'_>>,
        destinations: Vec<i32>,
        now: Timestamp,
    ) -> Result<OutboxEntry, ApiError> {
        let (sent, config) = (self.batch.header, &*self.topic.config);
        let mut entry = OutboxEntry::with_capacity(sent.size_bytes + sent.size_bytes / 16);
        if rewritten.is_none()
            && destinations.iter().all(|&destination| destination == destinations[0])
        {
            let Encoded { header, payload, .. } = self.as_stored(compression, now).await?;
            entry.add(Destination::in_own_topic(destinations[0]), &header, &payload);
        } else {
            let codec = config.compression.map_or(sent.compression(), Ok)?;
            let split = Split {
                sent,
                blank: with_timestamp_type(BatchHeader::default(), config, now),
                codec,
                level: config.compression_level(),
                destinations,
            };
            let splitting =
                compression.compress(codec, rewritten.unwrap_or(&self.records), move |records| {
                    let largest_bytes = split.add_to(&mut entry, records);
                    (entry, largest_bytes)
                });
            let largest_bytes;
            (entry, largest_bytes) = splitting.await?;
            check_size(largest_bytes, config)?;
        }
        Ok(entry)
    }
}

fn compressor(codec: Compression, config: &TopicConfig) -> impl FnOnce(&[u8]) -> Vec<u8> + use<> {
    let level = config.compression_level();
    move |records| {
        let mut payload = Vec::new();
        codec.compress_at(level, records, &mut payload);
        payload
    }
}

/// How one batch becomes a batch for each destination.
struct Split {
    sent: BatchHeader,
    /// The header that each new batch starts from.
    blank: BatchHeader,
    codec: Compression,
    level: Option<i32>,
    destinations: Vec<i32>,
}

impl Split {
    /// Returns the size of the largest batch.
    fn add_to(&self, entry: &mut OutboxEntry, records: &[u8]) -> usize {
        let places = places_by_destination(records, &self.destinations);
        let sizes = places.chunk_by(|one, next| one.0 == next.0).map(|share| {
            entry.build(
                Destination::in_own_topic(share[0].0),
                (self.blank, self.codec),
                |builder| {
                    builder.set_compression_level(self.level);
                    for &(_, position) in share {
                        let record = Records::new(&records[position..]).flatten().next();
                        builder.push_copy(&self.sent, &record.expect("the records were validated"));
                    }
                },
            )
        });
        sizes.max().unwrap_or(0)
    }
}

/// Returns each record's destination and byte position, sorted.
fn places_by_destination(records: &[u8], destinations: &[i32]) -> Vec<(i32, usize)> {
    let mut records = Records::new(records);
    let place = |&destination| {
        let position = records.position();
        records.next();
        (destination, position)
    };
    let mut places: Vec<_> = destinations.iter().map(place).collect();
    places.sort_unstable();
    places
}

fn with_timestamp_type(header: BatchHeader, config: &TopicConfig, now: Timestamp) -> BatchHeader {
    match config.timestamp_type {
        TimestampType::CreateTime => header,
        TimestampType::LogAppendTime => BatchHeader {
            attributes: header.attributes.with(Attributes::LOG_APPEND_TIME),
            max_timestamp: now,
            ..header
        },
    }
}
