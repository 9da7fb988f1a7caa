//! Produce. [`ProduceHandler::handle`] and `write_batch` list its nine stages, and each stage has a
//! file.

mod append;
mod dead_letters;
mod decide;
mod deduplicate;
mod encode;
mod parse;
mod refuse;
mod replay;
mod reply;
mod resolve;
mod validate;
mod verify;

use std::sync::Arc;

use tidegate_cluster::{HostedTopic, ProducerCheck, ReplicaManager};
use tidegate_protocol::messages::ProduceRequest;
use tidegate_protocol::messages::produce::{TopicProduceData, TopicProduceResponse};
use tidegate_protocol::records::InvalidBatch;

use self::append::{Written, append};
use self::decide::decide;
use self::deduplicate::{deduplicate, lock_producer};
use self::encode::encode;
use self::parse::parse;
use self::refuse::{Attempt, refuse};
pub use self::reply::PendingProduce;
pub(crate) use self::resolve::Replay;
use self::resolve::{ProduceContext, resolve_topic};
use self::validate::validate;
use self::verify::verify_transaction;
use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::compression::CompressionPool;
use crate::coordinators::TransactionVerifier;
use crate::dead_letters::DeadLetterTopics;
use crate::leader_hints::LeaderHints;
use crate::plugins::Plugins;
use crate::quotas::QuotaManager;
use crate::telemetry::Telemetry;

const FIRST_VERSION_WITH_LEADER_HINTS: i16 = 10;

pub struct ProduceHandler {
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    quotas: Arc<QuotaManager>,
    plugins: Arc<Plugins>,
    compression: Arc<CompressionPool>,
    dead_letters: Arc<DeadLetterTopics>,
    verifier: Arc<TransactionVerifier>,
    telemetry: Arc<Telemetry>,
}

/// The services that stages 3 to 7 use.
pub(crate) struct Stages<'a> {
    pub plugins: &'a Arc<Plugins>,
    pub compression: &'a Arc<CompressionPool>,
    pub dead_letters: &'a Arc<DeadLetterTopics>,
    pub verifier: &'a Arc<TransactionVerifier>,
}

impl ProduceHandler {
    pub(crate) fn new(
        authorizer: &Arc<Authorizer>,
        replicas: &Arc<ReplicaManager>,
        quotas: &Arc<QuotaManager>,
        Stages { plugins, compression, dead_letters, verifier }: Stages<'_>,
        telemetry: &Arc<Telemetry>,
    ) -> Arc<Self> {
        Arc::new(Self {
            authorizer: authorizer.clone(),
            replicas: replicas.clone(),
            quotas: quotas.clone(),
            plugins: plugins.clone(),
            compression: compression.clone(),
            dead_letters: dead_letters.clone(),
            verifier: verifier.clone(),
            telemetry: telemetry.clone(),
        })
    }

    /// Appends the batches. The reply may still have to wait for disks and replicas.
    pub async fn handle(
        &self,
        caller: &Caller,
        version: i16,
        mut request: ProduceRequest,
    ) -> PendingProduce {
        // 1. Resolve: take one snapshot, check the quota, and find and authorize each topic.
        let snapshot = self.replicas.snapshot();
        let quota = self.quotas.for_produce(&snapshot.image, caller);
        let topics = std::mem::take(&mut request.topic_data);
        let produce = ProduceContext::new(caller, version, &request, &snapshot, quota.as_ref());
        let hints = (version >= FIRST_VERSION_WITH_LEADER_HINTS)
            .then(|| LeaderHints::new(&self.replicas, caller));
        let mut pending = PendingProduce::new(topics.len(), produce.deadline, hints);
        let mut received_bytes = 0;
        for data in topics {
            let topic = resolve_topic(&self.authorizer, &produce, &data);
            let TopicProduceData { name, topic_id, partition_data } = data;
            let partition_responses = Vec::with_capacity(partition_data.len());
            pending.open_topic(TopicProduceResponse { name, topic_id, partition_responses });
            for partition in partition_data {
                let (index, bytes) = (partition.index, partition.records.into_bytes());
                received_bytes += bytes.len();
                // Stages 2 to 8 run for each batch. Whichever of them refuses it, `refuse` is next.
                let mut attempt = Attempt::new(index, &bytes);
                let outcome = match &topic {
                    Ok(topic) => self.write_batch(&produce, topic, &mut attempt).await,
                    Err(error) => Err(error.clone().into()),
                };
                let outcome = outcome.or_else(|refusal| {
                    refuse(&self.replicas, &produce, pending.current_topic(), attempt, refusal)
                });
                match outcome {
                    Ok(written) => pending.add_written(caller, index, &bytes, written),
                    Err(refusal) => pending.add_refused(index, refusal),
                }
            }
        }
        // 9. Reply: charge the quota. `PendingProduce::settle` waits for the commits or deliveries.
        pending.add_leader_hints();
        self.telemetry.metrics().produced_bytes.add(received_bytes);
        let charged_bytes = if produce.is_overdrawn { 0 } else { received_bytes };
        pending.throttle(self.quotas.throttle_ms(&snapshot.image, caller, quota, charged_bytes));
        pending
    }

    async fn write_batch<'a>(
        &self,
        produce: &ProduceContext<'_>,
        topic: &'a HostedTopic,
        attempt: &mut Attempt<'a>,
    ) -> Result<Written, InvalidBatch> {
        // 2. Parse: find the partition, check the header and CRC, and authorize the transaction.
        let parsed = parse(&self.authorizer, produce, topic, attempt.index, attempt.bytes)?;
        // 3. Deduplicate: answer the retry of a stored batch before any plugin sees it.
        let rules = self.plugins.rules_for(&produce.snapshot.image, &topic.topic);
        let _lock = lock_producer(produce, rules.as_deref(), &parsed).await?;
        let guard = match deduplicate(produce, rules.as_deref(), &parsed)? {
            ProducerCheck::Duplicate(original) => return Ok(Written::untraced(original)),
            ProducerCheck::New(guard) => guard,
        };
        attempt.parsed = Some(parsed);
        // 4. Validate: check the size and the codec, decompress, and check each record.
        let (tracer, trace, mut renumbered) = (self.telemetry.tracer(), &mut attempt.trace, None);
        let valid =
            validate(&self.compression, tracer, produce, &parsed, &mut renumbered, trace).await?;
        // 5. Decide: run the policies, the filters and the partitioner.
        let decision = decide(produce, rules.as_deref(), &valid, trace.as_ref()).await?;
        // 6. Encode: make a batch for the log, an entry for the outbox, or both.
        let encoded = encode(
            &self.compression,
            &self.dead_letters,
            produce,
            parsed.partition,
            &valid,
            decision,
        )
        .await?;
        // Free the decompressed records, because the next stages may wait.
        drop(valid);
        // 7. Verify: if the batch opens a transaction on this partition, ask its coordinator.
        let guard =
            verify_transaction(&self.verifier, produce, parsed.partition, &encoded.header, guard)
                .await?;
        // 8. Append: check the producer once more and write, in one atomic step.
        let written =
            append(&self.telemetry, produce, parsed.partition, &encoded, guard, trace).await?;
        Ok(Written { ran_rules: rules.is_some(), ..written })
    }
}
