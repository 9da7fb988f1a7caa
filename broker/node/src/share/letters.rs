//! Writes a share partition's failed records to the group's dead-letter topic.

use std::sync::Arc;
use std::time::Duration;

use tidegate_cluster::{MetadataWriter, ReplicaManager, deliver_batch};
use tidegate_coordinator::group::SharePartitionId;
use tidegate_coordinator::share::{Cause, DeadRecord, LetterBatch};
use tidegate_metadata::{Command, Image, Origin, PartitionId};
use tidegate_protocol::records::{BatchBuilder, Compression, OutboxPosition, Record, Records};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, Offset, Timestamp};
use tidegate_rpc::Network;

use super::ShareReads;
use super::loaded::LoadedPartition;
use crate::caller::Caller;
use crate::dead_letters::{Annotation, LastReplayed, call_leader, queue_rule};
use crate::plugins::Reader;
use crate::telemetry::Telemetry;

const MAX_BATCH_RECORDS: usize = 500;
/// A batch ends with the record that takes it past this size.
const BATCH_TARGET_BYTES: usize = 512 << 10;
const READ_BYTES: usize = 64 << 10;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub(crate) struct LetterWriter {
    replicas: Arc<ReplicaManager>,
    network: Arc<Network>,
    writer: Arc<MetadataWriter>,
    reads: Arc<ShareReads>,
    telemetry: Arc<Telemetry>,
}

/// A batch of dead letters that is being built.
struct Letters<'a> {
    builder: BatchBuilder,
    topic: &'a str,
    id: &'a SharePartitionId,
}

impl Letters<'_> {
    /// `original` is the record as the group got it, with its timestamp.
    fn push(&mut self, dead: &DeadRecord, original: Option<(&Record<'_>, Timestamp)>) {
        let reason = match dead.cause {
            Cause::Rejected => "a consumer rejected it".into(),
            Cause::OutOfDeliveries => {
                format!("it was not accepted in {} deliveries", dead.deliveries)
            }
        };
        let annotation = Annotation {
            topic: self.topic,
            partition: self.id.partition,
            offset: dead.offset,
            rule: &queue_rule(&self.id.group_id),
            reason: &reason,
            principal: &dead.principal,
            filters: "",
            is_value_removed: original.is_none(),
        };
        let (record, time) =
            (original.map(|it| it.0), original.map_or_else(Timestamp::now, |it| it.1));
        let (key, value) = (record.and_then(|it| it.key), record.and_then(|it| it.value));
        annotation.with_headers(record, |headers| self.builder.push(time, key, value, headers));
    }
}

impl LetterWriter {
    pub fn new(
        replicas: &Arc<ReplicaManager>,
        network: &Arc<Network>,
        writer: &Arc<MetadataWriter>,
        reads: &Arc<ShareReads>,
        telemetry: &Arc<Telemetry>,
    ) -> Self {
        Self {
            replicas: replicas.clone(),
            network: network.clone(),
            writer: writer.clone(),
            reads: reads.clone(),
            telemetry: telemetry.clone(),
        }
    }

    /// Never returns. While it fails, the dead records count against the limit on locks, so the
    /// queue stops before any is lost.
    pub(super) async fn run(&self, loaded: &LoadedPartition) {
        let mut pause = FIRST_PAUSE;
        loop {
            if !loaded.inspect(|machine, _| {
                machine.has_dead_records() || machine.letter_batch().is_some()
            }) {
                loaded.has_dead_records.notified().await;
            } else if let Err(error) = Box::pin(self.write_batch(loaded)).await {
                if pause == LONGEST_PAUSE {
                    let (group, partition) = (&loaded.id.group_id, loaded.log.name());
                    tracing::warn!(group, %partition, %error, "cannot write a share group's dead letters");
                }
                tokio::time::sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            } else {
                pause = FIRST_PAUSE;
            }
        }
    }

    async fn write_batch(&self, loaded: &LoadedPartition) -> Result<(), ApiError> {
        let image = self.replicas.image();
        let settings = loaded.settings(&image);
        if settings.dead_letter_topic.is_empty() {
            loaded.update(|machine, _, _| machine.archive_dead_records());
            return Ok(());
        }
        let (marked, mut records) = loaded.inspect(|machine, _| {
            let records: Vec<_> = machine.dead_records().take(MAX_BATCH_RECORDS).collect();
            (machine.letter_batch().cloned(), records)
        });
        let max_bytes = if marked.is_some() { usize::MAX } else { BATCH_TARGET_BYTES };
        let builder = self.build(&image, loaded, &records, max_bytes).await?;
        records.truncate(builder.record_count());
        let batch = match marked {
            Some(batch) => batch,
            None => {
                let batch = self.next_batch(&loaded.id, &settings.dead_letter_topic).await?;
                loaded.update(|machine, _, _| machine.mark_letter_batch(batch.clone(), &records));
                batch
            }
        };
        let to = PartitionId { topic: batch.topic_id, index: batch.partition };
        if records.is_empty() || self.replicas.image().partition(to).is_none() {
            loaded.update(|machine, _, _| machine.unmark_letter_batch());
            return Ok(());
        }
        loaded.save().await?;
        let position = OutboxPosition {
            source: batch.source,
            leader_epoch: LeaderEpoch(0),
            offset: batch.position,
        };
        deliver_batch(&self.replicas, &self.network, to, position, builder.finish().into()).await?;
        loaded.update(|machine, _, _| machine.finish_letter_batch());
        self.telemetry.metrics().share_dead_letters.add(records.len());
        loaded.save().await
    }

    /// Chooses the partition and the position for a new batch.
    async fn next_batch(&self, id: &SharePartitionId, name: &str) -> Result<LetterBatch, ApiError> {
        let find = |image: &Image| {
            let source = image.queue_source_id(&id.group_id, id.topic_id, id.partition)?;
            let topic = image.topics.get(name)?;
            let to = PartitionId { topic: topic.id, index: id.partition % topic.partition_count() };
            image
                .takes_dead_letters_of(name, image.names.get(&id.topic_id)?)
                .then_some((to, source))
        };
        if find(&self.replicas.image()).is_none() {
            let (group, source, name) = (id.group_id.clone(), id.topic_id, name.to_owned());
            self.writer
                .submit_own(Command::UseQueueDeadLetterTopic { group, source, name })
                .await?;
        }
        let (to, source) =
            find(&self.replicas.image()).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
        let ((_, last), _) =
            call_leader(&self.replicas, &self.network, to, &LastReplayed(to, source), None).await?;
        // The time keeps clear of a batch that was still on its way when the group was reset.
        let position = (last + 1).max(Offset(Timestamp::now().0));
        Ok(LetterBatch { topic_id: to.topic, partition: to.index, source, position })
    }

    /// Builds the letters for the first of `records`, as the group's view shows them now.
    async fn build(
        &self,
        image: &Arc<Image>,
        loaded: &LoadedPartition,
        mut records: &[DeadRecord],
        max_bytes: usize,
    ) -> Result<BatchBuilder, ApiError> {
        let topic = image.names.get(&loaded.id.topic_id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?;
        let mut letters =
            Letters { builder: BatchBuilder::new(Compression::None), topic, id: &loaded.id };
        let reader = match self.reads.depends_on_reader(image, loaded) {
            true => loaded.owner().and_then(|owner| Reader::from_identity(&owner)),
            false => Some(Reader::default()),
        };
        let reader = reader.filter(|_| loaded.settings(image).copies_dead_records);
        let caller = &Caller::anonymous("".into(), Origin::Internal);
        let Some(reader) = &reader else {
            records.iter().for_each(|dead| letters.push(dead, None));
            return Ok(letters.builder);
        };
        while let Some(first) =
            records.first().filter(|_| letters.builder.plain_size_bytes() < max_bytes)
        {
            let scanned =
                self.reads.read(image, loaded, (caller, reader), first.offset, READ_BYTES).await?;
            if scanned.offsets.is_empty() {
                return Err(ErrorCode::OFFSET_NOT_AVAILABLE.into());
            }
            // Retention, compaction or a changed view may have taken a record away.
            let mut pass = |letters: &mut Letters<'_>, offset: Offset| {
                while let Some(dead) = records.first().filter(|dead| dead.offset < offset) {
                    letters.push(dead, None);
                    records = &records[1..];
                }
                records
                    .split_first()
                    .filter(|(dead, _)| dead.offset == offset && offset < scanned.offsets.end)
                    .map(|(dead, rest)| {
                        records = rest;
                        dead
                    })
            };
            for batch in &scanned.batches {
                for record in Records::new(&self.reads.decompress(batch).await?) {
                    let record = record?;
                    if let Some(dead) = pass(&mut letters, record.offset(&batch.header)) {
                        letters.push(dead, Some((&record, record.timestamp(&batch.header))));
                    }
                    if letters.builder.plain_size_bytes() >= max_bytes {
                        return Ok(letters.builder);
                    }
                }
            }
            pass(&mut letters, scanned.offsets.end);
        }
        Ok(letters.builder)
    }
}
