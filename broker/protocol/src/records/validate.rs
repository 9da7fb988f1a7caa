//! The checks on a batch that a client produced.

use super::{
    Attributes, Batch, BatchError, BatchHeader, OutboxPosition, Record, Records, TimestampType,
};
use crate::{ApiError, ErrorCode, Timestamp};

/// The most per-record errors that one refusal carries.
pub const MAX_RECORD_ERRORS: usize = 1000;

/// A topic's rules for produced records. The default accepts every record.
#[derive(Clone, Copy, Debug)]
pub struct ProduceRules {
    /// Set on compacted topics.
    pub key_required: bool,
    /// The bounds are inclusive. A record with no timestamp (-1) always passes.
    pub min_timestamp: Timestamp,
    pub max_timestamp: Timestamp,
}

impl Default for ProduceRules {
    fn default() -> Self {
        Self {
            key_required: false,
            min_timestamp: Timestamp(i64::MIN),
            max_timestamp: Timestamp(i64::MAX),
        }
    }
}

/// What [`validate`] found in a valid batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validated {
    /// The latest timestamp of any record. Some clients leave the header's field unset. If the two
    /// differ, store this one and recompute the CRC.
    pub max_timestamp: Timestamp,
}

/// One refused record, as KIP-467 reports it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordError {
    pub index: i32,
    pub message: String,
}

/// A refused batch, with the records at fault if there are any.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{error}")]
pub struct InvalidBatch {
    pub error: ApiError,
    pub records: Vec<RecordError>,
}

impl From<ApiError> for InvalidBatch {
    fn from(error: ApiError) -> Self {
        Self { error, records: Vec::new() }
    }
}

impl From<BatchError> for InvalidBatch {
    fn from(error: BatchError) -> Self {
        ApiError::from(error).into()
    }
}

#[cold]
fn invalid(message: impl Into<String>) -> ApiError {
    ErrorCode::INVALID_RECORD.because(message)
}

/// Makes every check that needs no decompression: `bytes` must be exactly one batch, with a correct
/// CRC and a header that a client may send.
pub fn check_produced(bytes: &[u8]) -> Result<Batch<'_>, ApiError> {
    if bytes.is_empty() {
        return Err(invalid(
            "a produce request needs one record batch per partition, and has none",
        ));
    }
    let batch = Batch::parse(bytes)?;
    let header = &batch.header;
    if header.size_bytes != bytes.len() {
        return Err(invalid("a produce request may have only one record batch per partition"));
    }
    batch.verify_crc()?;
    header.compression()?;
    if header.record_count <= 0 || header.last_offset_delta != header.record_count - 1 {
        return Err(invalid(format!(
            "the batch states {} records and a last offset delta of {}",
            header.record_count, header.last_offset_delta
        )));
    }
    if header.is_control() || header.attributes.has(Attributes::DELETE_HORIZON) {
        return Err(invalid("clients may not write control batches or set a delete horizon"));
    }
    if header.attributes.has(Attributes::HAS_LINKED_ENTRY) {
        return Err(invalid("clients may not set bit 14 of a batch's attributes"));
    }
    if header.timestamp_type() == TimestampType::LogAppendTime {
        return Err(ErrorCode::INVALID_TIMESTAMP
            .because("a producer may not set the timestamp type to LogAppendTime"));
    }
    if header.producer_id.is_set() {
        if header.base_sequence < 0
            || !header.producer_epoch.is_set()
            || OutboxPosition::of(header).is_some()
        {
            return Err(invalid(format!(
                "producer id {}, epoch {} and sequence {} are not all in range",
                header.producer_id, header.producer_epoch, header.base_sequence
            )));
        }
    } else if header.is_transactional() {
        return Err(invalid("a transactional batch needs a producer id"));
    }
    Ok(batch)
}

/// Checks the records of a batch that passed [`check_produced`], in one pass. Each well-formed
/// record is also given to `visit`. If the batch is refused, the caller must discard what `visit`
/// collected.
#[inline]
pub fn validate<'a>(
    header: &BatchHeader,
    decompressed: &'a [u8],
    rules: &ProduceRules,
    mut visit: impl FnMut(&Record<'a>),
) -> Result<Validated, InvalidBatch> {
    let mut max_timestamp = Timestamp::NONE;
    let mut refusal = None;
    let mut count = 0;
    let mut records = Records::new(decompressed);
    while let Some(record) = records.next() {
        let record = record?;
        if !record.has_sound_headers() {
            return Err(
                BatchError::BadRecord { position: records.position() - record.raw.len() }.into()
            );
        }
        if record.offset_delta != count {
            return Err(invalid(format!(
                "record {count} of the batch has offset delta {}",
                record.offset_delta
            ))
            .into());
        }
        let timestamp = record.create_time(header);
        if rules.key_required && record.key.is_none() {
            refuse(
                &mut refusal,
                count,
                invalid("a compacted topic cannot accept a record without a key"),
            );
        } else if (timestamp < rules.min_timestamp || timestamp > rules.max_timestamp)
            && timestamp != Timestamp::NONE
        {
            refuse(&mut refusal, count, out_of_range(timestamp, rules));
        }
        max_timestamp = max_timestamp.max(timestamp);
        count += 1;
        visit(&record);
    }
    if count != header.record_count {
        return Err(invalid(format!(
            "the batch states {} records, but holds {count}",
            header.record_count
        ))
        .into());
    }
    refusal.map_or(Ok(Validated { max_timestamp }), Err)
}

#[cold]
fn out_of_range(timestamp: Timestamp, rules: &ProduceRules) -> ApiError {
    ErrorCode::INVALID_TIMESTAMP.because(format!(
        "timestamp {timestamp} is out of range; the topic accepts {} to {}",
        rules.min_timestamp, rules.max_timestamp
    ))
}

#[cold]
fn refuse(refusal: &mut Option<InvalidBatch>, index: i32, error: ApiError) {
    let refusal = refusal.get_or_insert_with(|| error.clone().into());
    if refusal.records.len() < MAX_RECORD_ERRORS {
        refusal.records.push(RecordError { index, message: error.to_string() });
    }
    // As in Kafka, a bad timestamp decides the error code of the whole batch.
    if error.code == ErrorCode::INVALID_TIMESTAMP && refusal.error.code != error.code {
        refusal.error = error;
    }
}
