//! What a request has done in each partition, and the replies that say so.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidegate_protocol::messages::share_fetch::AcquiredRecords;
use tidegate_protocol::messages::{
    ShareAcknowledgeResponse, ShareFetchResponse, share_acknowledge, share_fetch,
};
use tidegate_protocol::wire::RecordSet;
use tidegate_protocol::{ApiError, ErrorCode};
use tidegate_storage::Chunk;

use super::{LoadedPartition, PartitionKey};
use crate::leader_hints::LeaderHints;

/// A reply, and the bytes for each of its deferred record sets, in order.
#[derive(Default)]
pub struct ShareFetched {
    pub response: ShareFetchResponse,
    pub records: Vec<Vec<Chunk>>,
}

#[derive(Default)]
pub(super) struct Outcome {
    /// Set if the acknowledgements were applied, to the share partition that must now be saved.
    pub acknowledged: Option<Arc<LoadedPartition>>,
    pub acknowledge_error: ApiError,
    pub delivery: Option<Delivery>,
    pub fetch_error: ApiError,
}

pub(super) struct Delivery {
    pub from: Arc<LoadedPartition>,
    pub records: Vec<AcquiredRecords>,
    pub count: i64,
    pub chunks: Vec<Chunk>,
}

impl Delivery {
    pub fn size_bytes(&self) -> usize {
        self.chunks.iter().map(Chunk::size_bytes).sum()
    }
}

pub(super) type Outcomes = BTreeMap<PartitionKey, Outcome>;

/// Java's client gives up for good on a code that it does not expect for a partition.
pub(super) fn fetch_error(error: ApiError) -> ApiError {
    let code = match error.code {
        ErrorCode::FENCED_LEADER_EPOCH | ErrorCode::UNKNOWN_LEADER_EPOCH => {
            ErrorCode::NOT_LEADER_OR_FOLLOWER
        }
        ErrorCode::GROUP_AUTHORIZATION_FAILED => ErrorCode::TOPIC_AUTHORIZATION_FAILED,
        ErrorCode::GROUP_ID_NOT_FOUND => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        ErrorCode::NOT_LEADER_OR_FOLLOWER
        | ErrorCode::TOPIC_AUTHORIZATION_FAILED
        | ErrorCode::UNKNOWN_TOPIC_ID
        | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => error.code,
        _ => ErrorCode::KAFKA_STORAGE_ERROR,
    };
    ApiError { code, ..error }
}

pub(super) fn fetch_reply(outcomes: Outcomes, hints: &LeaderHints) -> ShareFetched {
    let ShareFetched { mut response, mut records } = ShareFetched::default();
    for (key @ (topic_id, partition_index), outcome) in outcomes {
        let Outcome { acknowledge_error, delivery, fetch_error, .. } = outcome;
        let error =
            if fetch_error.code.is_ok() { acknowledge_error.code } else { fetch_error.code };
        let mut data = share_fetch::PartitionData {
            partition_index,
            error_code: fetch_error.code,
            error_message: fetch_error.message,
            acknowledge_error_code: acknowledge_error.code,
            acknowledge_error_message: acknowledge_error.message,
            current_leader: hints.for_share(error, key, &mut response.node_endpoints),
            ..Default::default()
        };
        if let Some(delivery) = delivery {
            data.records = RecordSet::Deferred(delivery.size_bytes());
            data.acquired_records = delivery.records;
            records.push(delivery.chunks);
        }
        match response.responses.last_mut() {
            Some(topic) if topic.topic_id == topic_id => topic.partitions.push(data),
            _ => response.responses.push(share_fetch::ShareFetchableTopicResponse {
                topic_id,
                partitions: vec![data],
            }),
        }
    }
    ShareFetched { response, records }
}

pub(super) fn acknowledge_reply(
    outcomes: Outcomes,
    hints: &LeaderHints,
) -> ShareAcknowledgeResponse {
    let mut response = ShareAcknowledgeResponse::default();
    for (key @ (topic_id, partition_index), Outcome { acknowledge_error: error, .. }) in outcomes {
        let data = share_acknowledge::PartitionData {
            partition_index,
            current_leader: hints.for_share(error.code, key, &mut response.node_endpoints),
            error_code: error.code,
            error_message: error.message,
        };
        match response.responses.last_mut() {
            Some(topic) if topic.topic_id == topic_id => topic.partitions.push(data),
            _ => response.responses.push(share_acknowledge::ShareAcknowledgeTopicResponse {
                topic_id,
                partitions: vec![data],
            }),
        }
    }
    response
}
