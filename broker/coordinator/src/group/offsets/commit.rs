//! OffsetCommit and TxnOffsetCommit.

use tidegate_protocol::messages::offset_commit::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic, OffsetCommitResponsePartition,
    OffsetCommitResponseTopic,
};
use tidegate_protocol::messages::{OffsetCommitRequest, TxnOffsetCommitRequest};
use tidegate_protocol::wire::Version;
use tidegate_protocol::{ErrorCode, ProducerId, Timestamp};

use super::tombstone;
use crate::Record;
use crate::group::formats::OffsetValue;
use crate::group::membership::Identity;
use crate::group::{Client, Context, Group, GroupCoordinator, Membership, Step, TopicInfo};

const TOPIC_IDS_VERSION: i16 = 10;
const EPOCH_ERRORS_VERSION: i16 = 9;
const TXN_TOPIC_IDS_VERSION: i16 = 6;
const TXN_EPOCH_ERRORS_VERSION: i16 = 6;

/// The most that one request may write. A small request can write a lot, because each record
/// repeats the group id.
const MAX_COMMIT_BYTES: usize = 8 << 20;

/// An OffsetCommit or a TxnOffsetCommit.
#[derive(Clone, Debug)]
pub struct CommitRequest {
    pub offsets: OffsetCommitRequest,
    /// The producer, if the offsets are part of its transaction.
    pub transaction: Option<ProducerId>,
}

impl From<OffsetCommitRequest> for CommitRequest {
    fn from(offsets: OffsetCommitRequest) -> Self {
        Self { offsets, transaction: None }
    }
}

impl From<TxnOffsetCommitRequest> for CommitRequest {
    fn from(request: TxnOffsetCommitRequest) -> Self {
        let topics = request.topics.into_iter().map(|topic| {
            let partitions =
                topic.partitions.into_iter().map(|partition| OffsetCommitRequestPartition {
                    partition_index: partition.partition_index,
                    committed_offset: partition.committed_offset,
                    committed_leader_epoch: partition.committed_leader_epoch,
                    committed_metadata: partition.committed_metadata,
                });
            OffsetCommitRequestTopic {
                name: topic.name,
                topic_id: topic.topic_id,
                partitions: partitions.collect(),
            }
        });
        let offsets = OffsetCommitRequest {
            group_id: request.group_id,
            generation_id_or_member_epoch: request.generation_id_or_member_epoch,
            member_id: request.member_id,
            group_instance_id: request.group_instance_id,
            topics: topics.collect(),
            ..OffsetCommitRequest::default()
        };
        Self { offsets, transaction: Some(request.producer_id) }
    }
}

impl CommitRequest {
    /// The reply that gives every partition the same error.
    pub fn refuse(&self, error: ErrorCode) -> Vec<OffsetCommitResponseTopic> {
        self.offsets.topics.iter().map(|topic| answer(topic, |_| error)).collect()
    }

    fn names_topics_by_id(&self, version: i16) -> bool {
        let is_transactional = self.transaction.is_some();
        version >= if is_transactional { TXN_TOPIC_IDS_VERSION } else { TOPIC_IDS_VERSION }
    }

    /// Maps an error to the request's version. Older versions use `ILLEGAL_GENERATION` for every
    /// kind of stale member.
    fn error_for(&self, error: ErrorCode, version: i16) -> ErrorCode {
        let is_transactional = self.transaction.is_some();
        let is_old = version
            < if is_transactional { TXN_EPOCH_ERRORS_VERSION } else { EPOCH_ERRORS_VERSION };
        match error {
            ErrorCode::GROUP_ID_NOT_FOUND | ErrorCode::STALE_MEMBER_EPOCH if is_old => {
                ErrorCode::ILLEGAL_GENERATION
            }
            other => other,
        }
    }
}

fn answer(
    topic: &OffsetCommitRequestTopic,
    mut outcome: impl FnMut(&OffsetCommitRequestPartition) -> ErrorCode,
) -> OffsetCommitResponseTopic {
    let answer = |partition: &OffsetCommitRequestPartition| OffsetCommitResponsePartition {
        partition_index: partition.partition_index,
        error_code: outcome(partition),
    };
    OffsetCommitResponseTopic {
        name: topic.name.clone(),
        topic_id: topic.topic_id,
        partitions: topic.partitions.iter().map(answer).collect(),
    }
}

/// A commit that has been checked but not applied, because the log may still refuse a fenced
/// producer. The caller appends the records as one batch, and then replays them.
#[derive(Debug, Default)]
pub struct PreparedCommit {
    pub records: Vec<Record>,
    pub topics: Vec<OffsetCommitResponseTopic>,
}

impl GroupCoordinator {
    pub fn prepare_commit(
        &mut self,
        request: &CommitRequest,
        client: &Client<'_>,
        context: &Context<'_>,
    ) -> PreparedCommit {
        let group_id = &request.offsets.group_id;
        let committer = self.with_group(group_id, context, |group, step| {
            group.check_committer(request, context, step)
        });
        let committer = committer.map_err(|error| request.error_for(error, client.version));

        let (mut prepared, mut size_bytes) = (PreparedCommit::default(), 0);
        for topic in &request.offsets.topics {
            let found = resolve(topic, request.names_topics_by_id(client.version), client, context);
            let mut prepare = |partition: &OffsetCommitRequestPartition| {
                let (name, info) = found?;
                if !(0..info.partition_count).contains(&partition.partition_index) {
                    return Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
                }
                committer?;
                if size_bytes > MAX_COMMIT_BYTES {
                    return Err(ErrorCode::INVALID_COMMIT_OFFSET_SIZE);
                }
                let metadata = partition.committed_metadata.clone().unwrap_or_default();
                // Despite the setting's name, Kafka counts the UTF-16 units of a Java string.
                if metadata.encode_utf16().count() > context.config.offset_metadata_max_bytes {
                    return Err(ErrorCode::OFFSET_METADATA_TOO_LARGE);
                }
                let retention_ms = request.offsets.retention_time_ms;
                let value = OffsetValue {
                    offset: partition.committed_offset,
                    leader_epoch: partition.committed_leader_epoch,
                    metadata,
                    commit_time: context.now,
                    expire_time: if retention_ms < 0 {
                        Timestamp::NONE
                    } else {
                        context.now.plus_ms(retention_ms)
                    },
                };
                let version = Version::classic(if value.expire_time.is_set() { 1 } else { 3 });
                let mut record =
                    tombstone(group_id, name, partition.partition_index).with(version, &value);
                record.topic_id = info.id;
                size_bytes += record.size_bytes();
                prepared.records.push(record);
                Ok(())
            };
            let answered = answer(topic, |partition| prepare(partition).err().unwrap_or_default());
            prepared.topics.push(answered);
            if size_bytes > MAX_COMMIT_BYTES {
                return PreparedCommit {
                    records: Vec::new(),
                    topics: request.refuse(ErrorCode::INVALID_COMMIT_OFFSET_SIZE),
                };
            }
        }
        prepared
    }
}

fn resolve<'a>(
    topic: &'a OffsetCommitRequestTopic,
    by_id: bool,
    client: &Client<'_>,
    context: &Context<'a>,
) -> Result<(&'a str, TopicInfo), ErrorCode> {
    let name = if by_id {
        context.topics.name_of(topic.topic_id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?
    } else {
        &topic.name
    };
    if !(client.may_use_topic)(name) {
        return Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    }
    Ok((name, context.topics.named(name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?))
}

impl Group {
    fn check_committer(
        &mut self,
        request: &CommitRequest,
        context: &Context<'_>,
        step: &mut Step<'_>,
    ) -> Result<(), ErrorCode> {
        let offsets = &request.offsets;
        let (identity, generation) = (
            Identity::new(&offsets.member_id, &offsets.group_instance_id),
            offsets.generation_id_or_member_epoch,
        );
        if generation < 0 && !matches!(self.membership, Membership::Share(_)) {
            // A transactional commit need not name a member, because the producer's epoch fences
            // it.
            let is_anonymous = identity.member_id.is_empty() && identity.instance_id.is_none();
            if self.membership.is_empty() || is_anonymous && request.transaction.is_some() {
                return Ok(());
            }
        }
        if self.is_blank() {
            return Err(ErrorCode::GROUP_ID_NOT_FOUND);
        }
        match &mut self.membership {
            Membership::Classic(group) => {
                group.check_committer(identity, generation, step)?;
                if group.awaits_assignment() && request.transaction.is_none() {
                    Err(ErrorCode::REBALANCE_IN_PROGRESS)
                } else {
                    Ok(())
                }
            }
            Membership::Share(_) => Err(ErrorCode::GROUP_ID_NOT_FOUND),
            Membership::Consumer(group) => {
                let partitions = offsets.topics.iter().flat_map(|topic| {
                    let id =
                        context.topics.named(&topic.name).map_or(topic.topic_id, |info| info.id);
                    topic.partitions.iter().map(move |partition| (id, partition.partition_index))
                });
                group.check_committer(identity.member_id, generation, partitions)
            }
        }
    }
}
