//! Stage 6: builds the bytes to append. It is the only stage that chooses between the log and the
//! outbox.

use std::borrow::Cow;

use tidegate_cluster::{Destination, LogKind, OutboxEntry};
use tidegate_metadata::config::TopicConfig;
use tidegate_protocol::records::{
    Attributes, BatchHeader, Compression, Records, TimestampType, with_crc,
};
use tidegate_protocol::{ApiError, Timestamp};

use super::decide::Placement;
use super::resolve::ProduceContext;
use super::validate::{ValidBatch, check_size};
use crate::compression::CompressionPool;

/// What stage 8 appends.
pub(super) struct Encoded<'a> {
    pub log: LogKind,
    pub header: BatchHeader,
    pub payload: Cow<'a, [u8]>,
}

/// Makes a batch for the partition's log, or an entry for its outbox.
pub(super) async fn encode<'a>(
    compression: &CompressionPool,
    produce: &ProduceContext<'_>,
    valid: &ValidBatch<'a>,
    placement: Placement,
) -> Result<Encoded<'a>, ApiError> {
    match placement {
        Placement::AsSent => valid.as_stored(compression, produce.now).await,
        Placement::Routed(destinations) => {
            Box::pin(valid.as_outbox_entry(compression, destinations, produce.now)).await
        }
    }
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
            let recoding = compression.compress(codec, &self.records, move |records| {
                let mut recoded = Vec::new();
                codec.compress(records, &mut recoded);
                recoded
            });
            let recoded = Box::pin(recoding).await?;
            check_size(BatchHeader::SIZE + recoded.len(), config)?;
            (header.attributes, payload) =
                (header.attributes.with_compression(codec), recoded.into());
        }
        let header = if header == sent { sent } else { with_crc(header, &payload) };
        Ok(Encoded { log: LogKind::Main, header, payload })
    }

    /// Splits the records by destination, and keeps their order. A destination must never refuse a
    /// delivery, so its limits are checked here.
    async fn as_outbox_entry(
        &self,
        compression: &CompressionPool,
        destinations: Vec<i32>,
        now: Timestamp,
    ) -> Result<Encoded<'a>, ApiError> {
        let (sent, config) = (self.batch.header, &*self.topic.config);
        let mut entry = OutboxEntry::with_capacity(sent.size_bytes + sent.size_bytes / 16);
        if destinations.iter().all(|&destination| destination == destinations[0]) {
            let Encoded { header, payload, .. } = self.as_stored(compression, now).await?;
            entry.add(Destination::in_own_topic(destinations[0]), &header, &payload);
        } else {
            let codec = config.compression.map_or(sent.compression(), Ok)?;
            let split = Split {
                sent,
                blank: with_timestamp_type(BatchHeader::default(), config, now),
                codec,
                destinations,
            };
            let splitting = compression.compress(codec, &self.records, move |records| {
                let largest_bytes = split.add_to(&mut entry, records);
                (entry, largest_bytes)
            });
            let largest_bytes;
            (entry, largest_bytes) = splitting.await?;
            check_size(largest_bytes, config)?;
        }
        let (header, payload) = entry.finish(&with_timestamp_type(sent, config, now));
        Ok(Encoded { log: LogKind::Outbox, header, payload: payload.into() })
    }
}

/// How one batch becomes a batch for each destination.
struct Split {
    sent: BatchHeader,
    /// The header that each new batch starts from.
    blank: BatchHeader,
    codec: Compression,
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
