//! Stage 1: reads what applies to the whole request, and finds each topic.

use tidegate_cluster::{Acks, HostedTopic, Snapshot};
use tidegate_metadata::{AclOperation, is_internal_topic};
use tidegate_protocol::messages::ProduceRequest;
use tidegate_protocol::messages::produce::TopicProduceData;
use tidegate_protocol::{ApiError, ErrorCode, Timestamp, millis};
use tokio::time::Instant;

use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::lookup::writable_topic;
use crate::quotas::Quota;

/// The longest that a reply waits for replicas, whatever the request allows.
const MAX_WAIT_MS: i32 = 300_000;
const REPLAY_WAIT_MS: i32 = 10_000;

pub(super) const FIRST_VERSION_WITH_IDS: i16 = 13;

/// What the batches of one request share.
pub(super) struct ProduceContext<'a> {
    pub caller: &'a Caller,
    pub snapshot: &'a Snapshot,
    pub version: i16,
    pub transactional_id: Option<&'a str>,
    pub acks: Acks,
    has_valid_acks: bool,
    /// Whether the client is so far over its quota that every batch is refused.
    pub is_overdrawn: bool,
    pub now: Timestamp,
    pub deadline: Instant,
    pub replay: Option<Replay<'a>>,
}

/// Where replayed records come from.
#[derive(Clone, Copy)]
pub(crate) struct Replay<'a> {
    /// The dead-letter topic.
    pub topic: &'a str,
    /// The names of the filters that the records have already been through, with spaces between.
    pub filters: &'a str,
}

impl<'a> ProduceContext<'a> {
    pub fn new(
        caller: &'a Caller,
        version: i16,
        request: &'a ProduceRequest,
        snapshot: &'a Snapshot,
        quota: Option<&Quota<'_>>,
    ) -> Self {
        Self {
            caller,
            snapshot,
            version,
            transactional_id: request.transactional_id.as_deref(),
            acks: if request.acks == -1 { Acks::All } else { Acks::Leader },
            has_valid_acks: (-1..=1).contains(&request.acks),
            // With acks=0 a refusal would lose the records, so the connection waits for the quota.
            is_overdrawn: request.acks != 0 && quota.is_some_and(Quota::is_overdrawn),
            now: Timestamp::now(),
            deadline: Instant::now() + millis(request.timeout_ms.min(MAX_WAIT_MS)),
            replay: None,
        }
    }

    pub fn for_replay(caller: &'a Caller, snapshot: &'a Snapshot, replay: Replay<'a>) -> Self {
        Self {
            caller,
            snapshot,
            version: FIRST_VERSION_WITH_IDS,
            transactional_id: None,
            acks: Acks::All,
            has_valid_acks: true,
            is_overdrawn: false,
            now: Timestamp::now(),
            deadline: Instant::now() + millis(REPLAY_WAIT_MS),
            replay: Some(replay),
        }
    }
}

/// Finds and authorizes a topic. An error refuses each of the topic's batches.
pub(super) fn resolve_topic<'a>(
    authorizer: &Authorizer,
    produce: &ProduceContext<'a>,
    data: &TopicProduceData,
) -> Result<&'a HostedTopic, ApiError> {
    let image = &produce.snapshot.image;
    let name = match produce.version {
        FIRST_VERSION_WITH_IDS.. => {
            image.names.get(&data.topic_id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?
        }
        _ => data.name.as_str(),
    };
    authorizer.authorize_topic(produce.caller, AclOperation::Write, name)?;
    if is_internal_topic(name) {
        return Err(ErrorCode::INVALID_TOPIC_EXCEPTION
            .because(format!("Cannot append to internal topic {name}")));
    }
    let topic = produce
        .snapshot
        .topic(name)
        .ok_or_else(|| writable_topic(image, name, None).err().unwrap_or_default())?;
    if !produce.has_valid_acks {
        return Err(ErrorCode::INVALID_REQUIRED_ACKS.into());
    }
    if produce.is_overdrawn {
        // Even old clients know this code, and retry after it.
        return Err(ErrorCode::REQUEST_TIMED_OUT
            .because("the client is too far over its producer_byte_rate"));
    }
    Ok(topic)
}
