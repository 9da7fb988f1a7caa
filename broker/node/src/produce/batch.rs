//! One batch's way from a request into a log.

use std::sync::Arc;

use bytes::Bytes;
use tidegate_cluster::{
    Appended, Commit, HostedTopic, LogKind, Partition, ProducerCheck, TransactionGuard, Write,
};
use tidegate_metadata::config::TopicConfig;
use tidegate_metadata::{AclOperation, ResourceType};
use tidegate_protocol::records::{
    Batch, Compression, InvalidBatch, ProduceRules, TimestampType, check_produced, renumbered,
    validate,
};
use tidegate_protocol::{ApiError, ErrorCode, Timestamp};

use super::Produce;
use super::pending::{Traced, Written};
use super::seal::check_size;
use crate::Node;
use crate::inflate::Inflated;
use crate::plugins::TopicRules;
use crate::trace::{Parents, ProduceTrace, step};

const FIRST_VERSION_WITH_ZSTD: i16 = 7;

/// A batch that may be written if its records pass.
struct Admitted<'a> {
    topic: &'a HostedTopic,
    partition: &'a Arc<Partition>,
    batch: Batch<'a>,
    /// The buffer that `batch` is in.
    source: &'a Bytes,
    rules: Option<&'a TopicRules>,
    guard: Option<TransactionGuard>,
}

/// A sound batch, with its records at hand.
pub(super) struct Walked<'a, 'r> {
    pub topic: &'r HostedTopic,
    pub index: i32,
    pub batch: Batch<'a>,
    pub records: &'r Inflated<'a>,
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
        let _lock = match rules.as_ref().filter(|_| header.producer_id.is_set()) {
            Some(rules) => Some(
                rules
                    .traffic
                    .producer_locks
                    .lock(header.producer_id, index, produce.deadline)
                    .await?,
            ),
            None => None,
        };
        let mut guard = None;
        if rules.is_some() || header.is_transactional() {
            match partition.check_producer(header, produce.acks)? {
                ProducerCheck::Duplicate(appended) => {
                    return Ok(Written { appended, traced: None });
                }
                ProducerCheck::New(needed) => guard = needed,
            }
        }
        let mut trace = None;
        let admitted =
            Admitted { topic, partition, batch, source: bytes, rules: rules.as_deref(), guard };
        let mut outcome = self.walk_and_append(produce, admitted, &mut trace).await;
        if outcome
            .as_ref()
            .is_err_and(|it| it.error.code == ErrorCode::INVALID_RECORD && it.records.is_empty())
            && let Some(mended) = Box::pin(self.renumber(&batch, bytes)).await?
        {
            let (batch, source) = (check_produced(&mended)?, &mended);
            let admitted =
                Admitted { topic, partition, batch, source, rules: rules.as_deref(), guard };
            outcome = Box::pin(self.walk_and_append(produce, admitted, &mut trace)).await;
        }
        match outcome {
            Ok((appended, path)) => Ok(self.finish(trace, partition, appended, path)),
            Err(refusal) => {
                trace.inspect(|trace| trace.fail(refusal.error.code));
                // The retry of a stored batch succeeds, even if the topic's settings have changed since.
                match partition.check_producer(header, produce.acks) {
                    Ok(ProducerCheck::Duplicate(appended)) => {
                        Ok(Written { appended, traced: None })
                    }
                    _ => Err(refusal),
                }
            }
        }
    }

    /// Kafka takes records with the wrong offset deltas. They are rare, so they are looked for only
    /// after a refusal.
    async fn renumber(
        &self,
        batch: &Batch<'_>,
        source: &Bytes,
    ) -> Result<Option<Bytes>, InvalidBatch> {
        let (header, codec) = (batch.header, batch.header.compression()?);
        let records = self.inflater.inflate(codec, source, batch.payload()).await?;
        let mending =
            self.inflater.deflate(codec, &records, move |records| renumbered(&header, records));
        Ok(mending.await?.map(Bytes::from))
    }

    async fn walk_and_append(
        &self,
        produce: &Produce<'_>,
        Admitted { topic, partition, batch, source, rules, guard }: Admitted<'_>,
        trace: &mut Option<ProduceTrace>,
    ) -> Result<(Appended, LogKind), InvalidBatch> {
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
            None => (LogKind::Main, walked.as_stored(&self.inflater, produce.now).await?),
            Some(destinations) => {
                let entry = walked.as_outbox_entry(&self.inflater, destinations, produce.now);
                (LogKind::Outbox, Box::pin(entry).await?)
            }
        };
        drop(records);
        let guard = match (guard, produce.transactional_id) {
            (Some(_), Some(id)) => {
                Box::pin(self.verify_transaction(id, &header, partition, produce.version)).await?
            }
            _ => guard,
        };
        let write = Write {
            header: &header,
            payload: &payload,
            log: path,
            acks: produce.acks,
            guard,
            now: produce.now,
        };
        let _span = step(trace.as_ref(), format_args!("append"));
        let mut appended = partition.append(write, produce.deadline).await?;
        // The batch is stored whatever comes of this wait.
        let _ = std::mem::replace(&mut appended.backpressure, Commit::DONE)
            .wait(produce.deadline)
            .await;
        self.metrics.produced_records.add(header.record_count as usize);
        Ok((appended, path))
    }

    fn finish(
        &self,
        trace: Option<ProduceTrace>,
        partition: &Partition,
        appended: Appended,
        path: LogKind,
    ) -> Written {
        let traced = trace.zip(self.tracer.as_ref()).map(|(trace, tracer)| {
            if path == LogKind::Main {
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

fn record_limits(config: &TopicConfig, now: Timestamp) -> ProduceRules {
    let mut limits =
        ProduceRules { key_required: config.cleanup_policy.compact, ..ProduceRules::default() };
    if config.timestamp_type == TimestampType::CreateTime {
        limits.min_timestamp = now.plus_ms(-config.timestamp_before_max_ms);
        limits.max_timestamp = now.plus_ms(config.timestamp_after_max_ms);
    }
    limits
}
