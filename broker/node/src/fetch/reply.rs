//! Stage 8: builds the reply, and chooses the partitions that the next fetch reads again.

use tidegate_cluster::TopicKey;
use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::FetchResponse;
use tidegate_protocol::messages::fetch::FetchableTopicResponse;
use tidegate_protocol::wire::RecordSet;
use tidegate_storage::Chunk;

use super::open::FetchContext;
use super::result::PartitionResult;
use super::session::FetchSession;
use crate::telemetry::Tracer;

/// A reply, and the bytes for each of its deferred record sets, in order.
#[derive(Default)]
pub struct Fetched {
    pub response: FetchResponse,
    pub records: Vec<Vec<Chunk>>,
}

impl Fetched {
    pub(super) fn failed(error_code: ErrorCode) -> Self {
        Self { response: FetchResponse { error_code, ..Default::default() }, records: Vec::new() }
    }

    pub(super) fn has_partition_error(&self) -> bool {
        let mut partitions = self.response.responses.iter().flat_map(|topic| &topic.partitions);
        partitions.any(|it| !it.error_code.is_ok())
    }
}

/// Leaves out each partition that has nothing to tell that the session has not sent before.
pub(super) fn build_reply(
    fetch: &FetchContext<'_>,
    tracer: Option<&Tracer>,
    session: &mut FetchSession,
    results: Vec<PartitionResult>,
) -> Fetched {
    let (mut fetched, mut served) = (Fetched::default(), Vec::new());
    let mut last_topic = None;
    for (token, mut result) in std::mem::take(&mut session.active).into_iter().zip(results) {
        let entry = &mut session.entries[token];
        let has_records = !result.chunks.is_empty();
        let has_error = !result.data.error_code.is_ok();
        // A partition that was served goes to the back, so that full replies starve no other
        // partition.
        if has_records {
            served.push(token);
        } else if has_error || result.has_more {
            session.active.push(token);
        } else {
            entry.is_active = false;
        }
        let bounds = [
            result.data.high_watermark,
            result.data.last_stable_offset,
            result.data.log_start_offset,
        ];
        if entry.last_sent.replace(bounds) == Some(bounds) && !has_records && !has_error {
            continue;
        }
        if has_records {
            result.data.records = RecordSet::Deferred(result.size_bytes());
            if let Some((tracer, (name, partition))) = tracer.zip(result.traced) {
                tracer.fetch(fetch.caller, &name, partition, result.offsets);
            }
        }
        let topics = &mut fetched.response.responses;
        if last_topic.as_ref() != Some(&entry.topic) {
            topics.push(match last_topic.insert(entry.topic.clone()) {
                TopicKey::Name(name) => {
                    FetchableTopicResponse { topic: name.to_string(), ..Default::default() }
                }
                TopicKey::Id(id) => FetchableTopicResponse { topic_id: *id, ..Default::default() },
            });
        }
        topics.last_mut().expect("a topic was pushed").partitions.push(result.data);
        fetched.records.extend(has_records.then_some(result.chunks));
    }
    session.active.append(&mut served);
    fetched
}
