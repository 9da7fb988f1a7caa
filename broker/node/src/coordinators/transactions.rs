//! The requests of transactional producers to their coordinator.

use std::sync::Arc;

use tidegate_coordinator::partition_for;
use tidegate_coordinator::transaction::{Producer, Protocol, TransactionCoordinator};
use tidegate_metadata::{AclOperation, OFFSETS_TOPIC, ResourceType};
use tidegate_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, EndTxnRequest, EndTxnResponse,
    InitProducerIdRequest, InitProducerIdResponse,
};
use tidegate_protocol::{ErrorCode, ProducerEpoch, TopicPartition};

use super::markers::outcome_of;
use super::shard::{Shard, World};
use super::transaction_machine::Transactions;
use crate::{Caller, Node};

const INIT_PRODUCER_FENCED_VERSION: i16 = 4;
/// Of AddPartitionsToTxn, AddOffsetsToTxn and EndTxn.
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

impl Node {
    /// The coordinator of a transactional id on which the caller has the right.
    pub(super) async fn transaction_shard(
        &self,
        caller: &Caller,
        right: AclOperation,
        transactional_id: &str,
    ) -> Result<Arc<Shard<Transactions>>, ErrorCode> {
        self.check_right(caller, right, ResourceType::TransactionalId, transactional_id)?;
        self.coordinators.transactions.for_key(transactional_id).await
    }

    /// Runs an operation, and runs it again with a new producer id if it turns out to need one.
    async fn ask_for_producer(
        &self,
        caller: &Caller,
        transactional_id: &str,
        operation: impl Fn(&mut TransactionCoordinator, &World<'_>) -> Result<Producer, ErrorCode>,
    ) -> Result<Producer, ErrorCode> {
        let shard = self.transaction_shard(caller, AclOperation::Write, transactional_id).await?;
        let outcome = shard.ask(&operation).await;
        if outcome != Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS) {
            return outcome;
        }
        let id = self.coordinators.producer_ids.next(&self.cluster).await?;
        shard.apply(|loaded| loaded.machine.coordinator.supply_producer_id(id))?;
        shard.ask(&operation).await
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
                self.ask_for_producer(caller, id, |transactions, world| {
                    transactions.init_producer(
                        id,
                        request.transaction_timeout_ms,
                        current,
                        world.now,
                    )
                })
                .await
            }
            None if self.authorize_idempotent_write(caller).is_ok() => self
                .coordinators
                .producer_ids
                .next(&self.cluster)
                .await
                .map(|id| Producer { id, epoch: ProducerEpoch(0) }),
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
            self.check_right(caller, AclOperation::Write, ResourceType::TransactionalId, id)?;
            self.check_right(caller, AclOperation::Read, ResourceType::Group, &request.group_id)?;
            let shard = self.coordinators.transactions.for_key(id).await?;
            // A producer may commit for a group before any consumer has looked for a coordinator.
            let partition_count = self
                .ensure_internal_topic(OFFSETS_TOPIC)
                .await
                .map_err(|_| ErrorCode::COORDINATOR_NOT_AVAILABLE)?
                .partition_count();
            let partitions = [TopicPartition::new(
                OFFSETS_TOPIC,
                partition_for(&request.group_id, partition_count),
            )];
            shard
                .ask(|transactions, world| {
                    transactions.add_partitions(id, producer, &partitions, Protocol::V1, world.now)
                })
                .await
        };
        AddOffsetsToTxnResponse {
            error_code: code_for(&adding.await, version, PRODUCER_FENCED_VERSION),
            ..Default::default()
        }
    }

    /// It is answered once the decision is committed. The markers follow.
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
            .ask_for_producer(caller, id, |transactions, world| {
                transactions.end(id, producer, outcome_of(request.committed), protocol, world.now)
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
