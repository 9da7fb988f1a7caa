//! Gives a sound batch the form in which it is appended.

use std::borrow::Cow;

use tidegate_cluster::{Destination, OutboxEntry};
use tidegate_metadata::config::TopicConfig;
use tidegate_protocol::records::{
    Attributes, BatchHeader, Compression, Records, TimestampType, with_crc,
};
use tidegate_protocol::{ApiError, ErrorCode, Timestamp};

use super::batch::Walked;
use crate::inflate::Inflater;

type Sealed<'a> = (BatchHeader, Cow<'a, [u8]>);

impl<'a> Walked<'a, '_> {
    /// The batch as it came, unless the topic or a wrong max timestamp calls for another header.
    pub async fn as_stored(
        &self,
        inflater: &Inflater,
        now: Timestamp,
    ) -> Result<Sealed<'a>, ApiError> {
        let (sent, config) = (self.batch.header, &*self.topic.config);
        let mut header =
            stamped(BatchHeader { max_timestamp: self.max_timestamp, ..sent }, config, now);
        let mut payload = Cow::Borrowed(self.batch.payload());
        if let Some(codec) = config.compression.filter(|&codec| Ok(codec) != sent.compression()) {
            let recoding = inflater.deflate(codec, self.records, move |records| {
                let mut recoded = Vec::new();
                codec.compress(records, &mut recoded);
                recoded
            });
            let recoded = Box::pin(recoding).await?;
            check_size(BatchHeader::SIZE + recoded.len(), config)?;
            (header.attributes, payload) =
                (header.attributes.with_compression(codec), recoded.into());
        }
        Ok((if header == sent { sent } else { with_crc(header, &payload) }, payload))
    }

    /// Splits the records by destination, in their order. All that a destination could refuse is
    /// checked here, since it must not.
    pub async fn as_outbox_entry(
        &self,
        inflater: &Inflater,
        destinations: Vec<i32>,
        now: Timestamp,
    ) -> Result<Sealed<'a>, ApiError> {
        let (sent, config) = (self.batch.header, &*self.topic.config);
        let mut entry = OutboxEntry::with_capacity(sent.size_bytes + sent.size_bytes / 16);
        if destinations.iter().all(|&destination| destination == destinations[0]) {
            let (header, payload) = self.as_stored(inflater, now).await?;
            entry.add(Destination::in_own_topic(destinations[0]), &header, &payload);
        } else {
            let codec = config.compression.map_or(sent.compression(), Ok)?;
            let split = Split {
                sent,
                blank: stamped(BatchHeader::default(), config, now),
                codec,
                destinations,
            };
            let splitting = inflater.deflate(codec, self.records, move |records| {
                let largest_bytes = split.add_to(&mut entry, records);
                (entry, largest_bytes)
            });
            let largest_bytes;
            (entry, largest_bytes) = splitting.await?;
            check_size(largest_bytes, config)?;
        }
        let (header, payload) = entry.finish(&stamped(sent, config, now));
        Ok((header, payload.into()))
    }
}

/// How one batch becomes a batch for each destination.
struct Split {
    sent: BatchHeader,
    /// What each new batch's header starts from.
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

/// Each record's destination and where it starts, sorted.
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

fn stamped(header: BatchHeader, config: &TopicConfig, now: Timestamp) -> BatchHeader {
    match config.timestamp_type {
        TimestampType::CreateTime => header,
        TimestampType::LogAppendTime => BatchHeader {
            attributes: header.attributes.with(Attributes::LOG_APPEND_TIME),
            max_timestamp: now,
            ..header
        },
    }
}

pub(super) fn check_size(size_bytes: usize, config: &TopicConfig) -> Result<(), ApiError> {
    let (code, setting, limit) = if size_bytes > config.max_message_bytes as usize {
        (ErrorCode::MESSAGE_TOO_LARGE, "max.message.bytes", config.max_message_bytes)
    } else if size_bytes > config.segment_bytes as usize {
        (ErrorCode::RECORD_LIST_TOO_LARGE, "segment.bytes", config.segment_bytes)
    } else {
        return Ok(());
    };
    Err(code.because(format!("the batch has {size_bytes} bytes, more than {setting} ({limit})")))
}
