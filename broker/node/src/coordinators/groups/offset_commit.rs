//! OffsetCommit and TxnOffsetCommit.

use tidegate_coordinator::group::CommitRequest;
use tidegate_coordinator::transaction::{Producer, Protocol};
use tidegate_metadata::{AclOperation, ResourceType};
use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::txn_offset_commit::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use tidegate_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};
use tidegate_protocol::records::{Attributes, BatchHeader};

use super::Groups;
use crate::caller::Caller;

const TRANSACTION_ABORTABLE_VERSION: i16 = 4;
const TRANSACTION_V2_VERSION: i16 = 5;

impl Groups {
    pub async fn offset_commit(
        &self,
        caller: &Caller,
        version: i16,
        request: OffsetCommitRequest,
    ) -> OffsetCommitResponse {
        let request = CommitRequest::from(request);
        let group_caller = self.group_caller(caller, version, AclOperation::Read);
        let committing = async {
            let coordinator = self
                .group_coordinator(caller, AclOperation::Read, &request.offsets.group_id)
                .await?;
            coordinator
                .commit(
                    |groups, context| {
                        group_caller.with(|client| groups.prepare_commit(&request, client, context))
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
        let group_caller = self.group_caller(caller, version, AclOperation::Read);
        let committing = async {
            self.authorizer.check_right(
                caller,
                AclOperation::Write,
                ResourceType::TransactionalId,
                &transactional_id,
            )?;
            let coordinator = self
                .group_coordinator(caller, AclOperation::Read, &request.offsets.group_id)
                .await?;
            // Ask the transaction coordinator even if the transaction is already open on this
            // partition. Only it knows whether the producer belongs to the transactional id that
            // was authorized.
            let protocol =
                if version >= TRANSACTION_V2_VERSION { Protocol::V2 } else { Protocol::V1 };
            let guard = self
                .verifier
                .add_or_verify_partition(
                    &transactional_id,
                    producer,
                    &coordinator.partition,
                    protocol,
                )
                .await?;
            let header = BatchHeader {
                attributes: Attributes::TRANSACTIONAL,
                producer_id: producer.id,
                producer_epoch: producer.epoch,
                ..Default::default()
            };
            coordinator
                .commit(
                    |groups, context| {
                        group_caller.with(|client| groups.prepare_commit(&request, client, context))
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
                // This code makes every client retry at the same broker.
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
