//! Stage 9: builds the reply, which may have to wait until its batches are committed or delivered.

use smallvec::SmallVec;
use tidegate_cluster::{Appended, Commit};
use tidegate_protocol::Offset;
use tidegate_protocol::messages::ProduceResponse;
use tidegate_protocol::messages::produce::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use tidegate_protocol::records::{BatchHeader, InvalidBatch};
use tokio::time::Instant;

use super::append::{Traced, Written};
use crate::caller::Caller;
use crate::leader_hints::LeaderHints;
use crate::telemetry::step_span;

/// The most error messages in one reply. Later refusals carry only their code.
const MAX_EXPLANATIONS: usize = 10_000;

/// The libraries that report -1 for every record if the batch's offset is -1. They must get exactly
/// -1: Java's `hasOffset`, which MirrorMaker relies on, takes any other number for a real offset.
const KNOW_UNKNOWN_OFFSET: [&str; 3] = ["apache-kafka-java", "kafka-python", "kgo"];

struct Wait {
    /// The indexes of the topic and of the partition in the reply.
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
    ran_rules: bool,
    /// `None` if the request's version has no field for them.
    leader_hints: Option<LeaderHints>,
}

impl PendingProduce {
    pub(super) fn new(
        topic_count: usize,
        deadline: Instant,
        leader_hints: Option<LeaderHints>,
    ) -> Self {
        let response =
            ProduceResponse { responses: Vec::with_capacity(topic_count), ..Default::default() };
        Self {
            response,
            waits: SmallVec::new(),
            deadline,
            explanations: 0,
            ran_rules: false,
            leader_hints,
        }
    }

    pub(super) fn open_topic(&mut self, topic: TopicProduceResponse) {
        self.response.responses.push(topic);
    }

    pub(super) fn current_topic(&mut self) -> &mut TopicProduceResponse {
        self.response.responses.last_mut().expect("a topic was opened")
    }

    pub(super) fn add_written(
        &mut self,
        caller: &Caller,
        index: i32,
        batch: &[u8],
        Written { appended, traced, ran_rules }: Written,
    ) {
        let Appended {
            base_offset, log_start_offset, append_time: log_append_time_ms, commit, ..
        } = appended;
        let place =
            (self.response.responses.len() - 1, self.current_topic().partition_responses.len());
        let response = PartitionProduceResponse {
            index,
            base_offset: if base_offset.is_set() {
                base_offset
            } else {
                unknown_offset(caller, batch)
            },
            log_append_time_ms,
            log_start_offset,
            ..Default::default()
        };
        self.current_topic().partition_responses.push(response);
        if !commit.is_done() {
            self.waits.push(Wait { place, commit, traced });
            // A routed batch waits for a round of deliveries, which is meant to be full.
            self.ran_rules |= ran_rules && base_offset.is_set();
        }
    }

    pub(super) fn add_refused(&mut self, index: i32, refusal: InvalidBatch) {
        let mut response = refused(index, refusal);
        self.explanations += 1 + response.record_errors.len();
        if self.explanations > MAX_EXPLANATIONS {
            (response.error_message, response.record_errors) = (None, Vec::new());
        }
        self.current_topic().partition_responses.push(response);
    }

    pub(super) fn add_leader_hints(&mut self) {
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

    /// Whether rules ran on a batch that now waits for its partition to commit it.
    pub fn ran_rules(&self) -> bool {
        self.ran_rules
    }

    /// Waits for every commit or delivery, and returns the final reply.
    pub async fn settle(mut self) -> ProduceResponse {
        for Wait { place: (topic, partition), commit, mut traced } in
            std::mem::take(&mut self.waits)
        {
            if let Some((_span, sync)) = traced.as_mut().and_then(|traced| traced.sync.take()) {
                // Ignore an error here, because the commit below then fails too.
                let _ = sync.wait(self.deadline).await;
            }
            let trace = traced.as_ref().map(|traced| &traced.trace);
            let _span = step_span(trace, format_args!("wait for replicas"));
            if let Err(error) = commit.wait(self.deadline).await {
                trace.inspect(|trace| trace.fail(error.code));
                let response = &mut self.response.responses[topic].partition_responses[partition];
                *response = refused(response.index, error.into());
            }
        }
        self.add_leader_hints();
        self.response
    }
}

fn refused(index: i32, InvalidBatch { error, records }: InvalidBatch) -> PartitionProduceResponse {
    let record_errors = records.into_iter().map(|record| BatchIndexAndErrorMessage {
        batch_index: record.index,
        batch_index_error_message: Some(record.message),
    });
    PartitionProduceResponse {
        index,
        error_code: error.code,
        error_message: error.message,
        record_errors: record_errors.collect(),
        ..Default::default()
    }
}

/// The offset to report for a routed batch, whose records went to other partitions. Most clients
/// add each record's index to it, so it is low enough for every sum to be negative.
fn unknown_offset(caller: &Caller, batch: &[u8]) -> Offset {
    if KNOW_UNKNOWN_OFFSET.contains(&&*caller.software_name) {
        return Offset::NONE;
    }
    BatchHeader::parse(batch)
        .map_or(Offset::NONE, |header| Offset(-i64::from(header.record_count.max(1))))
}
