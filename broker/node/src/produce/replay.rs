//! Writes dead letters to their topic again. They pass through stages 4 to 6 and 8 of produce.

use bytes::Bytes;
use tidegate_cluster::HostedTopic;
use tidegate_protocol::ApiError;
use tidegate_protocol::records::{Batch, InvalidBatch};

use super::ProduceHandler;
use super::append::append;
use super::decide::decide;
use super::encode::encode;
use super::parse::ParsedBatch;
use super::resolve::{ProduceContext, Replay};
use super::validate::validate;
use crate::caller::Caller;

impl ProduceHandler {
    /// `source` is a batch that carries its position in the dead-letter topic, so that it is stored
    /// only once. The caller has been authorized. Returns how many records were diverted again.
    pub(crate) async fn replay(
        &self,
        first_producer: &Caller,
        replay: Replay<'_>,
        (topic, index): (&HostedTopic, i32),
        source: &Bytes,
    ) -> Result<usize, ApiError> {
        let snapshot = self.replicas.snapshot();
        let produce = &ProduceContext::for_replay(first_producer, &snapshot, replay);
        let (partition, batch) = (topic.partition(index)?, Batch::parse(source)?);
        let parsed = ParsedBatch { topic, partition, batch, source };
        let rules = self.plugins.rules_for(&snapshot.image, &topic.topic);
        let writing = async {
            let (mut renumbered, trace) = (None, &mut None);
            let valid =
                validate(&self.compression, None, produce, &parsed, &mut renumbered, trace).await?;
            let decision = decide(produce, rules.as_deref(), &valid, None).await?;
            let diverted = decision.as_ref().map_or(0, |decision| decision.dead_letters.len());
            let encoded =
                encode(&self.compression, &self.dead_letters, produce, partition, &valid, decision)
                    .await?;
            let written =
                append(&self.telemetry, produce, partition, &encoded, None, trace).await?;
            Ok::<_, InvalidBatch>((written.appended.commit, diverted))
        };
        let (commit, diverted) = writing.await.map_err(|refusal| refusal.error)?;
        commit.wait(produce.deadline).await.map(|()| diverted)
    }
}
