//! The requests of transactional producers to their coordinator.

use tidegate_coordinator::partition_for;
use tidegate_coordinator::transaction::{Producer, Protocol, TransactionCoordinator};
use tidegate_metadata::{AclOperation, OFFSETS_TOPIC, ResourceType};
use tidegate_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, EndTxnRequest, EndTxnResponse,
    InitProducerIdRequest, InitProducerIdResponse,
};
use tidegate_protocol::{ErrorCode, ProducerEpoch, TopicPartition};

use super::Transactions;
use super::markers::outcome_of;
use crate::caller::Caller;
use crate::coordinators::loaded::CoordinatorContext;

const INIT_PRODUCER_FENCED_VERSION: i16 = 4;
/// The version of AddPartitionsToTxn, AddOffsetsToTxn and EndTxn that introduced `PRODUCER_FENCED`.
pub(super) const PRODUCER_FENCED_VERSION: i16 = 2;
const END_V2_VERSION: i16 = 5;

/// Older versions have another code for a fenced producer.
pub(super) fn code_for<T>(
    outcome: &Result<T, ErrorCode>,
    version: i16,
    fenced_version: i16,
) -> ErrorCode {
    match outcome {
        Ok(_) => ErrorCode::NONE,
        Err(ErrorCode::PRODUCER_FENCED) if version < fenced_version => {
            ErrorCode::INVALID_PRODUCER_EPOCH
        }
        Err(error) => *error,
    }
}

impl Transactions {
    /// Runs an operation, and runs it again with a new producer id if it turns out to need one.
    async fn update_producer(
        &self,
        caller: &Caller,
        transactional_id: &str,
        operation: impl Fn(
            &mut TransactionCoordinator,
            &CoordinatorContext<'_>,
        ) -> Result<Producer, ErrorCode>,
    ) -> Result<Producer, ErrorCode> {
        let coordinator =
            self.transaction_coordinator(caller, AclOperation::Write, transactional_id).await?;
        let outcome = coordinator.update(&operation).await;
        if outcome != Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS) {
            return outcome;
        }
        let id = self.producer_ids.next().await?;
        coordinator.apply(|locked| locked.machine.coordinator.supply_producer_id(id))?;
        coordinator.update(&operation).await
    }

    pub async fn init_producer_id(
        &self,
        caller: &Caller,
        version: i16,
        request: InitProducerIdRequest,
    ) -> InitProducerIdResponse {
        let current = Some(Producer { id: request.producer_id, epoch: request.producer_epoch })
            .filter(|current| current.id.is_set());
        let outcome = match &request.transactional_id {
            _ if request.producer_id.is_set() != request.producer_epoch.is_set() => {
                Err(ErrorCode::INVALID_REQUEST)
            }
            Some(id) => {
                self.update_producer(caller, id, |transactions, context| {
                    transactions.init_producer(
                        id,
                        request.transaction_timeout_ms,
                        current,
                        context.now,
                    )
                })
                .await
            }
            None if self.authorizer.authorize_idempotent_write(caller).is_ok() => {
                self.producer_ids.next().await.map(|id| Producer { id, epoch: ProducerEpoch(0) })
            }
            None => Err(ErrorCode::CLUSTER_AUTHORIZATION_FAILED),
        };
        let (error_code, producer) = (
            code_for(&outcome, version, INIT_PRODUCER_FENCED_VERSION),
            outcome.unwrap_or_default(),
        );
        InitProducerIdResponse {
            error_code,
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            ..Default::default()
        }
    }

    pub async fn add_offsets_to_txn(
        &self,
        caller: &Caller,
        version: i16,
        request: AddOffsetsToTxnRequest,
    ) -> AddOffsetsToTxnResponse {
        let (id, producer) = (
            &request.transactional_id,
            Producer { id: request.producer_id, epoch: request.producer_epoch },
        );
        let adding = async {
            self.authorizer.check_right(
                caller,
                AclOperation::Write,
                ResourceType::TransactionalId,
                id,
            )?;
            self.authorizer.check_right(
                caller,
                AclOperation::Read,
                ResourceType::Group,
                &request.group_id,
            )?;
            let coordinator = self.transactions.for_id(id).await?;
            // A producer may commit for a group before any consumer has looked for a coordinator.
            let partition_count = self
                .changes
                .ensure_internal_topic(OFFSETS_TOPIC)
                .await
                .map_err(|_| ErrorCode::COORDINATOR_NOT_AVAILABLE)?
                .partition_count();
            let partitions = [TopicPartition::new(
                OFFSETS_TOPIC,
                partition_for(&request.group_id, partition_count),
            )];
            coordinator
                .update(|transactions, context| {
                    transactions.add_partitions(
                        id,
                        producer,
                        &partitions,
                        Protocol::V1,
                        context.now,
                    )
                })
                .await
        };
        AddOffsetsToTxnResponse {
            error_code: code_for(&adding.await, version, PRODUCER_FENCED_VERSION),
            ..Default::default()
        }
    }

    /// The reply is sent once the decision is committed. The markers are written afterwards.
    pub async fn end_txn(
        &self,
        caller: &Caller,
        version: i16,
        request: EndTxnRequest,
    ) -> EndTxnResponse {
        let (id, producer) = (
            &request.transactional_id,
            Producer { id: request.producer_id, epoch: request.producer_epoch },
        );
        let protocol = if version >= END_V2_VERSION { Protocol::V2 } else { Protocol::V1 };
        let outcome = self
            .update_producer(caller, id, |transactions, context| {
                transactions.end(id, producer, outcome_of(request.committed), protocol, context.now)
            })
            .await;
        let (error_code, producer) =
            (code_for(&outcome, version, PRODUCER_FENCED_VERSION), outcome.unwrap_or_default());
        EndTxnResponse {
            error_code,
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            ..Default::default()
        }
    }
}
