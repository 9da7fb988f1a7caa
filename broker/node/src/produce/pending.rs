//! A produce reply that is waiting for its batches to be committed.

use smallvec::SmallVec;
use tidegate_cluster::{Appended, Commit};
use tidegate_protocol::messages::ProduceResponse;
use tidegate_protocol::messages::produce::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use tidegate_protocol::records::InvalidBatch;
use tokio::time::Instant;

use super::LeaderHints;
use crate::trace::{ProduceTrace, step};

/// The most messages in one reply. Later refusals carry their code alone.
const MAX_EXPLANATIONS: usize = 10_000;

/// A batch that is in a log.
pub(super) struct Written {
    pub appended: Appended,
    pub traced: Option<Box<Traced>>,
}

pub(super) struct Traced {
    pub trace: ProduceTrace,
    /// The span of the local sync, and its end.
    pub sync: Option<(tracing::Span, Commit)>,
}

struct Wait {
    /// The topic and the partition in the reply.
    place: (usize, usize),
    commit: Commit,
    traced: Option<Box<Traced>>,
}

#[must_use]
pub struct PendingProduce {
    response: ProduceResponse,
    waits: SmallVec<[Wait; 1]>,
    deadline: Instant,
    explanations: usize,
    /// `None` for a version that has no place for them.
    leader_hints: Option<LeaderHints>,
}

impl PendingProduce {
    pub(super) fn new(
        response: ProduceResponse,
        deadline: Instant,
        leader_hints: Option<LeaderHints>,
    ) -> Self {
        Self { response, waits: SmallVec::new(), deadline, explanations: 0, leader_hints }
    }

    pub(super) fn open_topic(&mut self, topic: TopicProduceResponse) {
        self.response.responses.push(topic);
    }

    pub(super) fn current_topic(&mut self) -> &mut TopicProduceResponse {
        self.response.responses.last_mut().expect("a topic was opened")
    }

    pub(super) fn add_written(&mut self, index: i32, Written { appended, traced }: Written) {
        let Appended {
            base_offset, log_start_offset, append_time: log_append_time_ms, commit, ..
        } = appended;
        let place =
            (self.response.responses.len() - 1, self.current_topic().partition_responses.len());
        let response = PartitionProduceResponse {
            index,
            base_offset,
            log_append_time_ms,
            log_start_offset,
            ..Default::default()
        };
        self.current_topic().partition_responses.push(response);
        if !commit.is_done() {
            self.waits.push(Wait { place, commit, traced });
        }
    }

    pub(super) fn add_refused(&mut self, mut response: PartitionProduceResponse) {
        self.explanations += 1 + response.record_errors.len();
        if self.explanations > MAX_EXPLANATIONS {
            (response.error_message, response.record_errors) = (None, Vec::new());
        }
        self.current_topic().partition_responses.push(response);
    }

    pub(super) fn name_leaders(&mut self) {
        if let Some(hints) = &self.leader_hints {
            hints.add_to_produce(&mut self.response);
        }
    }

    pub(super) fn throttle(&mut self, ms: i32) {
        self.response.throttle_time_ms = ms;
    }

    /// The reply so far. Whatever is still to be committed shows as a success.
    pub fn response(&self) -> &ProduceResponse {
        &self.response
    }

    /// Whether [`PendingProduce::response`] is final.
    pub fn is_settled(&self) -> bool {
        self.waits.is_empty()
    }

    pub async fn settle(mut self) -> ProduceResponse {
        for Wait { place: (topic, partition), commit, mut traced } in
            std::mem::take(&mut self.waits)
        {
            if let Some((_span, sync)) = traced.as_mut().and_then(|traced| traced.sync.take()) {
                // The commit fails too if this does.
                let _ = sync.wait(self.deadline).await;
            }
            let trace = traced.as_ref().map(|traced| &traced.trace);
            let _span = step(trace, format_args!("wait for replicas"));
            if let Err(error) = commit.wait(self.deadline).await {
                trace.inspect(|trace| trace.fail(error.code));
                let response = &mut self.response.responses[topic].partition_responses[partition];
                *response =
                    PartitionProduceResponse { index: response.index, ..refused(error.into()) };
            }
        }
        self.name_leaders();
        self.response
    }
}

pub(super) fn refused(InvalidBatch { error, records }: InvalidBatch) -> PartitionProduceResponse {
    let record_errors = records.into_iter().map(|record| BatchIndexAndErrorMessage {
        batch_index: record.index,
        batch_index_error_message: Some(record.message),
    });
    PartitionProduceResponse {
        error_code: error.code,
        error_message: error.message,
        record_errors: record_errors.collect(),
        ..Default::default()
    }
}
