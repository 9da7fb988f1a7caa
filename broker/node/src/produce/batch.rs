//! One batch's way from a request into a log.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use tidegate_cluster::{
    Admission, Appended, Commit, HostedTopic, IntakeEntry, Partition, Path, TransactionGuard,
    Write, WriteError,
};
use tidegate_metadata::config::TopicConfig;
use tidegate_metadata::{AclOperation, ResourceType};
use tidegate_protocol::records::{
    Attributes, Batch, BatchHeader, Compression, InvalidBatch, ProduceRules, Records,
    TimestampType, check_produced, reseal, validate,
};
use tidegate_protocol::{ApiError, ErrorCode, Timestamp};

use super::Produce;
use super::pending::{Traced, Written};
use crate::Node;
use crate::plugins::TopicRules;
use crate::trace::{Parents, ProduceTrace, step};

const FIRST_VERSION_WITH_ZSTD: i16 = 7;

/// A sound batch, with its records at hand.
pub(super) struct Walked<'a, 'r> {
    pub topic: &'r HostedTopic,
    pub index: i32,
    pub batch: Batch<'a>,
    pub records: &'r [u8],
    pub max_timestamp: Timestamp,
    pub trace: Option<&'r ProduceTrace>,
}

impl Node {
    pub(super) async fn produce_batch(
        &self,
        produce: &Produce<'_>,
        topic: &HostedTopic,
        index: i32,
        bytes: &Bytes,
    ) -> Result<Written, InvalidBatch> {
        let partition = topic.partition(index)?;
        let batch = check_produced(bytes)?;
        let header = &batch.header;
        if header.is_transactional() {
            let id = produce
                .transactional_id
                .ok_or(ApiError::from(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED))?;
            self.authorize(produce.caller, AclOperation::Write, ResourceType::TransactionalId, id)?;
        }
        let rules = self.plugins.rules_for(&produce.snapshot.image, &topic.topic);
        let _turn = match rules.as_ref().filter(|_| header.producer_id.is_set()) {
            Some(rules) => {
                let turns = &rules.traffic.turns;
                Some(
                    turns[(header.producer_id.0 as usize)
                        .wrapping_mul(7)
                        .wrapping_add(index as usize)
                        % turns.len()]
                    .lock()
                    .await,
                )
            }
            None => None,
        };
        let mut guard = None;
        if rules.is_some() || header.is_transactional() {
            match partition.admit(header, produce.acks)? {
                Admission::Duplicate(appended) => return Ok(Written { appended, traced: None }),
                Admission::New(needed) => guard = needed,
            }
        }
        let mut trace = None;
        let writing = self.walk_and_append(
            produce,
            topic,
            partition,
            (batch, bytes),
            (rules.as_deref(), guard),
            &mut trace,
        );
        match writing.await {
            Ok((appended, path)) => Ok(self.finish(trace, partition, appended, path)),
            Err(refusal) => {
                trace.inspect(|trace| trace.fail(refusal.error.code));
                // The retry of a stored batch succeeds, even if the topic's settings have changed since.
                match partition.admit(header, produce.acks) {
                    Ok(Admission::Duplicate(appended)) => Ok(Written { appended, traced: None }),
                    _ => Err(refusal),
                }
            }
        }
    }

    async fn walk_and_append(
        &self,
        produce: &Produce<'_>,
        topic: &HostedTopic,
        partition: &Arc<Partition>,
        (batch, source): (Batch<'_>, &Bytes),
        (rules, guard): (Option<&TopicRules>, Option<TransactionGuard>),
        trace: &mut Option<ProduceTrace>,
    ) -> Result<(Appended, Path), InvalidBatch> {
        let (header, config, index) = (&batch.header, &*topic.config, partition.id().index);
        check_size(header.size_bytes, config)?;
        let codec = header.compression()?;
        if codec == Compression::Zstd && produce.version < FIRST_VERSION_WITH_ZSTD {
            return Err(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE
                .because("zstd needs Produce v7 or later")
                .into());
        }
        let records = self.inflater.inflate(codec, source, batch.payload()).await?;
        let limits = record_limits(config, produce.now);
        let validated = match &self.tracer {
            None => validate(header, &records, &limits, |_| {})?,
            Some(tracer) => {
                let mut parents = Parents::default();
                let validated =
                    validate(header, &records, &limits, |record| parents.visit(record))?;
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
        let walked = Walked {
            topic,
            index,
            batch,
            records: &records,
            max_timestamp: validated.max_timestamp,
            trace: trace.as_ref(),
        };
        let destinations = match rules {
            Some(rules) => Box::pin(self.apply_rules(produce, rules, &walked)).await?,
            None => None,
        };
        let (path, (header, payload)) = match destinations {
            None => (Path::Direct, walked.as_stored(produce.now)?),
            Some(destinations) => {
                (Path::Routed, walked.as_intake_entry(&destinations, produce.now)?)
            }
        };
        drop(records);
        if path == Path::Routed {
            partition.ensure_intake().await?;
        }
        let guard = match (guard, produce.transactional_id) {
            (Some(_), Some(id)) => {
                Box::pin(self.verify_transaction(id, &header, partition, produce.version)).await?
            }
            _ => guard,
        };
        let write = Write {
            header: &header,
            payload: &payload,
            path,
            acks: produce.acks,
            guard,
            now: produce.now,
        };
        let _span = step(trace.as_ref(), format_args!("append"));
        loop {
            match partition.append(write) {
                Ok(mut appended) => {
                    // The batch is stored whatever comes of this wait.
                    let _ = std::mem::replace(&mut appended.backpressure, Commit::DONE)
                        .wait(produce.deadline)
                        .await;
                    self.metrics.produced_records.add(header.record_count as usize);
                    return Ok((appended, path));
                }
                Err(WriteError::Switching(other_path)) => other_path.wait(produce.deadline).await?,
                Err(WriteError::Refused(error)) => return Err(error.into()),
            }
        }
    }

    fn finish(
        &self,
        trace: Option<ProduceTrace>,
        partition: &Partition,
        appended: Appended,
        path: Path,
    ) -> Written {
        let traced = trace.zip(self.tracer.as_ref()).map(|(trace, tracer)| {
            if path == Path::Direct {
                tracer.remember(&trace, partition.id(), appended.base_offset..appended.end_offset);
            }
            let awaited = Some(&trace).filter(|_| !appended.commit.is_done());
            let sync = step(awaited, format_args!("sync"))
                .map(|span| (span, partition.when_synced(path, appended.end_offset)));
            Box::new(Traced { trace, sync })
        });
        Written { appended, traced }
    }
}

type Sealed<'a> = (BatchHeader, Cow<'a, [u8]>);

impl<'a> Walked<'a, '_> {
    /// The batch as it came, unless the topic or a wrong max timestamp calls for another header.
    fn as_stored(&self, now: Timestamp) -> Result<Sealed<'a>, ApiError> {
        let (sent, config) = (self.batch.header, &*self.topic.config);
        let mut header =
            stamped(BatchHeader { max_timestamp: self.max_timestamp, ..sent }, config, now);
        let mut payload = Cow::Borrowed(self.batch.payload());
        if let Some(codec) = config.compression.filter(|&codec| Ok(codec) != sent.compression()) {
            let mut recoded = Vec::new();
            codec.compress(self.records, &mut recoded);
            check_size(BatchHeader::SIZE + recoded.len(), config)?;
            (header.attributes, payload) =
                (header.attributes.with_compression(codec), recoded.into());
        }
        Ok((if header == sent { sent } else { reseal(header, &payload) }, payload))
    }

    /// Splits the records by destination, in their order. All that a destination could refuse is
    /// checked here, since it must not.
    fn as_intake_entry(
        &self,
        destinations: &[i32],
        now: Timestamp,
    ) -> Result<Sealed<'a>, ApiError> {
        let (sent, config) = (&self.batch.header, &*self.topic.config);
        let mut entry = IntakeEntry::with_capacity(sent.size_bytes + sent.size_bytes / 16);
        if destinations.iter().all(|&destination| destination == destinations[0]) {
            let (header, payload) = self.as_stored(now)?;
            entry.add(destinations[0], &header, &payload);
        } else {
            let codec = config.compression.map_or(sent.compression(), Ok)?;
            let blank = stamped(BatchHeader::default(), config, now);
            let places = places_by_destination(self.records, destinations);
            for share in places.chunk_by(|one, next| one.0 == next.0) {
                let size_bytes = entry.build(share[0].0, (blank, codec), |builder| {
                    for &(_, position) in share {
                        let record = Records::new(&self.records[position..]).flatten().next();
                        builder.push_copy(sent, &record.expect("the records were validated"));
                    }
                });
                check_size(size_bytes, config)?;
            }
        }
        let (header, payload) = entry.finish(&stamped(*sent, config, now));
        Ok((header, payload.into()))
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

fn record_limits(config: &TopicConfig, now: Timestamp) -> ProduceRules {
    let mut limits =
        ProduceRules { key_required: config.cleanup_policy.compact, ..ProduceRules::default() };
    if config.timestamp_type == TimestampType::CreateTime {
        limits.min_timestamp = now.plus_ms(-config.timestamp_before_max_ms);
        limits.max_timestamp = now.plus_ms(config.timestamp_after_max_ms);
    }
    limits
}

fn check_size(size_bytes: usize, config: &TopicConfig) -> Result<(), ApiError> {
    let (code, setting, limit) = if size_bytes > config.max_message_bytes as usize {
        (ErrorCode::MESSAGE_TOO_LARGE, "max.message.bytes", config.max_message_bytes)
    } else if size_bytes > config.segment_bytes as usize {
        (ErrorCode::RECORD_LIST_TOO_LARGE, "segment.bytes", config.segment_bytes)
    } else {
        return Ok(());
    };
    Err(code.because(format!("the batch has {size_bytes} bytes, more than {setting} ({limit})")))
}
