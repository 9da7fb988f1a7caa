//! Serves share groups on the partitions that this broker leads: ShareFetch and ShareAcknowledge.
//!
//! A request changes a share partition in memory, and saves it with the group's coordinator before
//! it replies. That holds for a delivery too, so a leader that has been replaced delivers nothing.

mod acknowledge;
mod fetch;
mod letters;
mod loaded;
mod min_bytes;
mod partitions;
mod read;
mod reply;
mod resume;
mod session;

use std::sync::Arc;

use tidegate_cluster::ReplicaManager;
use tidegate_coordinator::group::SharePartitionId;
use tidegate_metadata::config::StaticConfig;
use tidegate_metadata::{AclOperation, Image, ResourceType};
use tidegate_protocol::{ApiError, ErrorCode, TopicId};

pub(crate) use self::letters::LetterWriter;
use self::loaded::LoadedPartition;
pub(crate) use self::partitions::{Redeliver, SharePartitions};
pub(crate) use self::read::ShareReads;
pub use self::reply::ShareFetched;
pub use self::session::ShareConnection;
use self::session::{SessionKey, ShareSession, ShareSessions};
use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::quotas::QuotaManager;
use crate::telemetry::Telemetry;

/// A partition of a topic or a view, as requests name it.
type PartitionKey = (TopicId, i32);

/// The limit in Kafka, whose clients use a UUID.
const MAX_MEMBER_ID_BYTES: usize = 36;

pub struct ShareHandler {
    config: Arc<StaticConfig>,
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    quotas: Arc<QuotaManager>,
    partitions: Arc<SharePartitions>,
    reads: Arc<ShareReads>,
    telemetry: Arc<Telemetry>,
    sessions: Arc<ShareSessions>,
}

impl ShareHandler {
    pub(crate) fn new(
        config: &Arc<StaticConfig>,
        authorizer: &Arc<Authorizer>,
        replicas: &Arc<ReplicaManager>,
        quotas: &Arc<QuotaManager>,
        partitions: &Arc<SharePartitions>,
        reads: &Arc<ShareReads>,
        telemetry: &Arc<Telemetry>,
    ) -> Arc<Self> {
        Arc::new(Self {
            config: config.clone(),
            authorizer: authorizer.clone(),
            replicas: replicas.clone(),
            quotas: quotas.clone(),
            partitions: partitions.clone(),
            reads: reads.clone(),
            telemetry: telemetry.clone(),
            sessions: ShareSessions::new(config.broker.share_max_sessions as usize),
        })
    }

    /// Authorizes the caller on the group, and names its session.
    fn session_key(
        &self,
        caller: &Caller,
        group_id: Option<String>,
        member_id: Option<String>,
    ) -> Result<SessionKey, ApiError> {
        let group_id = group_id
            .filter(|id| !id.is_empty())
            .ok_or_else(|| ErrorCode::INVALID_REQUEST.because("the request names no group"))?;
        self.authorizer.authorize(caller, AclOperation::Read, ResourceType::Group, &group_id)?;
        let member_id = member_id
            .filter(|id| (1..=MAX_MEMBER_ID_BYTES).contains(&id.len()))
            .ok_or_else(|| {
                ErrorCode::INVALID_REQUEST
                    .because(format!("a member's id has 1 to {MAX_MEMBER_ID_BYTES} bytes"))
            })?;
        Ok(SessionKey { group_id, member_id, principal: caller.principal.clone() })
    }

    /// Checks that the partition exists, and that the caller may read it.
    fn authorize(
        &self,
        caller: &Caller,
        image: &Image,
        (topic_id, index): PartitionKey,
    ) -> Result<(), ApiError> {
        let name = image.names.get(&topic_id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?;
        self.authorizer.authorize_topic(caller, AclOperation::Read, name)?;
        let partition = image.topic_behind(name).and_then(|topic| topic.partition(index));
        Ok(partition.map(drop).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?)
    }

    /// The share partition that a session works with, which is loaded if need be.
    async fn attach(
        &self,
        session: &ShareSession,
        key @ (topic_id, partition): PartitionKey,
    ) -> Result<Arc<LoadedPartition>, ApiError> {
        if let Some(loaded) = session.attached(key) {
            return Ok(loaded);
        }
        let id = SharePartitionId { group_id: session.key.group_id.clone(), topic_id, partition };
        let loaded = Box::pin(self.partitions.current(&id)).await?;
        session.attach(key, &loaded);
        Ok(loaded)
    }
}
