//! OffsetCommit and TxnOffsetCommit.

use std::sync::Arc;

use tidegate_cluster::TransactionGuard;
use tidegate_coordinator::Record;
use tidegate_coordinator::group::{CommitRequest, Context, GroupCoordinator, PreparedCommit};
use tidegate_coordinator::transaction::{Producer, Protocol};
use tidegate_metadata::{AclOperation, ResourceType};
use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::offset_commit::OffsetCommitResponseTopic;
use tidegate_protocol::messages::txn_offset_commit::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use tidegate_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};
use tidegate_protocol::records::{Attributes, BatchHeader};

use super::asker::Asker;
use super::group_machine::Groups;
use super::shard::{Machine, Shard, coordinator_error};
use crate::{Caller, Node};

const TRANSACTION_ABORTABLE_VERSION: i16 = 4;
const TRANSACTION_V2_VERSION: i16 = 5;

impl Shard<Groups> {
    /// Writes the offsets in one batch with the producer fields of `header`, and then applies them.
    pub(super) async fn commit(
        self: &Arc<Self>,
        prepare: impl FnOnce(&mut GroupCoordinator, &Context<'_>) -> PreparedCommit,
        header: BatchHeader,
        guard: Option<TransactionGuard>,
    ) -> Result<Vec<OffsetCommitResponseTopic>, ErrorCode> {
        let committing = self.call(|loaded| {
            let prepared = loaded.machine.with(&loaded.world, prepare);
            if !prepared.records.is_empty() {
                loaded
                    .append(&Record::batch(&prepared.records, header, loaded.world.now), guard)
                    .map_err(|error| match error.code {
                    ErrorCode::INVALID_PRODUCER_EPOCH | ErrorCode::INVALID_TXN_STATE => error.code,
                    ErrorCode::RECORD_LIST_TOO_LARGE => ErrorCode::INVALID_COMMIT_OFFSET_SIZE,
                    _ => coordinator_error(&error),
                })?;
            }
            for record in &prepared.records {
                loaded
                    .machine
                    .replay(&header, record)
                    .expect("the coordinator reads its own records");
            }
            Ok(prepared.topics)
        });
        committing.await?
    }
}

impl Node {
    pub async fn offset_commit(
        &self,
        caller: &Caller,
        version: i16,
        request: OffsetCommitRequest,
    ) -> OffsetCommitResponse {
        let request = CommitRequest::from(request);
        let asker = Asker { node: self, caller, version, topic_right: AclOperation::Read };
        let committing = async {
            let shard =
                self.group_shard(caller, AclOperation::Read, &request.offsets.group_id).await?;
            shard
                .commit(
                    |groups, context| {
                        asker.with(|client| groups.prepare_commit(&request, client, context))
                    },
                    BatchHeader::default(),
                    None,
                )
                .await
        };
        OffsetCommitResponse {
            topics: committing.await.unwrap_or_else(|error| request.refuse(error)),
            ..Default::default()
        }
    }

    pub async fn txn_offset_commit(
        &self,
        caller: &Caller,
        version: i16,
        mut request: TxnOffsetCommitRequest,
    ) -> TxnOffsetCommitResponse {
        let transactional_id = std::mem::take(&mut request.transactional_id);
        let producer = Producer { id: request.producer_id, epoch: request.producer_epoch };
        let request = CommitRequest::from(request);
        let asker = Asker { node: self, caller, version, topic_right: AclOperation::Read };
        let committing = async {
            self.check_right(
                caller,
                AclOperation::Write,
                ResourceType::TransactionalId,
                &transactional_id,
            )?;
            let shard =
                self.group_shard(caller, AclOperation::Read, &request.offsets.group_id).await?;
            // The coordinator is asked even if the transaction is open here already, since only it
            // knows that the producer belongs to the id on which the caller has rights.
            let protocol =
                if version >= TRANSACTION_V2_VERSION { Protocol::V2 } else { Protocol::V1 };
            let guard =
                self.enlist(&transactional_id, producer, &shard.partition, protocol).await?;
            let header = BatchHeader {
                attributes: Attributes::TRANSACTIONAL,
                producer_id: producer.id,
                producer_epoch: producer.epoch,
                ..Default::default()
            };
            shard
                .commit(
                    |groups, context| {
                        asker.with(|client| groups.prepare_commit(&request, client, context))
                    },
                    header,
                    guard,
                )
                .await
        };
        let topics = committing.await.unwrap_or_else(|error| {
            request.refuse(match error {
                ErrorCode::PRODUCER_FENCED => ErrorCode::INVALID_PRODUCER_EPOCH,
                ErrorCode::TRANSACTION_ABORTABLE if version < TRANSACTION_ABORTABLE_VERSION => {
                    ErrorCode::INVALID_TXN_STATE
                }
                // It makes every client retry at the same broker.
                ErrorCode::CONCURRENT_TRANSACTIONS => ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
                other => other,
            })
        });
        let topics = topics.into_iter().map(|topic| {
            let partitions =
                topic.partitions.iter().map(|partition| TxnOffsetCommitResponsePartition {
                    partition_index: partition.partition_index,
                    error_code: partition.error_code,
                });
            TxnOffsetCommitResponseTopic {
                name: topic.name,
                topic_id: topic.topic_id,
                partitions: partitions.collect(),
            }
        });
        TxnOffsetCommitResponse { topics: topics.collect(), ..Default::default() }
    }
}
