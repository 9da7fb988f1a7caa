//! Stage 4: checks a batch's size, its codec and each of its records.

use bytes::Bytes;
use tidegate_cluster::HostedTopic;
use tidegate_metadata::config::TopicConfig;
use tidegate_protocol::records::{
    Batch, Compression, InvalidBatch, ProduceRules, TimestampType, check_produced, renumbered,
    validate as validate_records,
};
use tidegate_protocol::{ApiError, ErrorCode, Timestamp};

use super::parse::ParsedBatch;
use super::resolve::ProduceContext;
use crate::compression::{CompressionPool, Decompressed};
use crate::telemetry::{Parents, ProduceTrace, Tracer};

const FIRST_VERSION_WITH_ZSTD: i16 = 7;

/// A batch whose records are well formed, with those records decompressed.
pub(super) struct ValidBatch<'a> {
    pub topic: &'a HostedTopic,
    pub index: i32,
    pub batch: Batch<'a>,
    pub records: Decompressed<'a>,
    pub max_timestamp: Timestamp,
}

/// Checks the batch, and starts its trace if it is sampled.
///
/// Kafka accepts records with wrong offset deltas, and renumbers them. They are rare, so this looks
/// for them only after the check has failed. `buffer` then holds the renumbered batch.
pub(super) async fn validate<'a>(
    compression: &CompressionPool,
    tracer: Option<&Tracer>,
    produce: &ProduceContext<'_>,
    parsed: &ParsedBatch<'a>,
    buffer: &'a mut Option<Bytes>,
    trace: &mut Option<ProduceTrace>,
) -> Result<ValidBatch<'a>, InvalidBatch> {
    let refusal = match check(compression, tracer, produce, parsed, trace).await {
        Err(it) if it.error.code == ErrorCode::INVALID_RECORD && it.records.is_empty() => it,
        outcome => return outcome,
    };
    Box::pin(async move {
        let source = &*buffer.insert(renumber(compression, parsed).await?.ok_or(refusal)?);
        let parsed = ParsedBatch { batch: check_produced(source)?, source, ..*parsed };
        check(compression, tracer, produce, &parsed, trace).await
    })
    .await
}

async fn check<'a>(
    compression: &CompressionPool,
    tracer: Option<&Tracer>,
    produce: &ProduceContext<'_>,
    parsed: &ParsedBatch<'a>,
    trace: &mut Option<ProduceTrace>,
) -> Result<ValidBatch<'a>, InvalidBatch> {
    let (topic, header, index) = (parsed.topic, &parsed.batch.header, parsed.partition.id().index);
    check_size(header.size_bytes, &topic.config)?;
    let codec = header.compression()?;
    if codec == Compression::Zstd && produce.version < FIRST_VERSION_WITH_ZSTD {
        return Err(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE
            .because("zstd needs Produce v7 or later")
            .into());
    }
    let records = compression.decompress(codec, parsed.source, parsed.batch.payload()).await?;
    let mut limits = record_limits(&topic.config, produce.now);
    if produce.replay.is_some() {
        // A dead letter's timestamp was within the limit when it was first sent.
        limits.min_timestamp = ProduceRules::default().min_timestamp;
    }
    let validated = match tracer {
        None => validate_records(header, &records, &limits, |_| {})?,
        Some(tracer) => {
            let mut parents = Parents::default();
            let validated =
                validate_records(header, &records, &limits, |record| parents.visit(record))?;
            *trace = tracer.produce(
                produce.caller,
                &topic.topic.name,
                index,
                header.record_count,
                parents,
            );
            validated
        }
    };
    Ok(ValidBatch {
        topic,
        index,
        batch: parsed.batch,
        records,
        max_timestamp: validated.max_timestamp,
    })
}

/// Returns the batch with consecutive offset deltas, or `None` if that would not repair it.
async fn renumber(
    compression: &CompressionPool,
    parsed: &ParsedBatch<'_>,
) -> Result<Option<Bytes>, InvalidBatch> {
    let (header, codec) = (parsed.batch.header, parsed.batch.header.compression()?);
    let records = compression.decompress(codec, parsed.source, parsed.batch.payload()).await?;
    let renumbering =
        compression.compress(codec, &records, move |records| renumbered(&header, records));
    Ok(renumbering.await?.map(Bytes::from))
}

fn record_limits(config: &TopicConfig, now: Timestamp) -> ProduceRules {
    let mut limits =
        ProduceRules { key_required: config.cleanup_policy.compact, ..ProduceRules::default() };
    if config.timestamp_type == TimestampType::CreateTime {
        limits.min_timestamp = now.plus_ms(-config.timestamp_before_max_ms);
        limits.max_timestamp = now.plus_ms(config.timestamp_after_max_ms);
    }
    limits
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
