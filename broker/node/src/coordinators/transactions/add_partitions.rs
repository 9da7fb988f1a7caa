//! AddPartitionsToTxn, by which a client puts partitions into its transaction itself.

use std::sync::Arc;

use tidegate_coordinator::transaction::{Producer, Protocol};
use tidegate_metadata::{AclOperation, CLUSTER_RESOURCE, ResourceType, is_internal_topic};
use tidegate_protocol::messages::add_partitions_to_txn::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopic,
    AddPartitionsToTxnTopicResult, AddPartitionsToTxnTransaction,
};
use tidegate_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};
use tidegate_protocol::{ErrorCode, TopicPartition};

use super::Transactions;
use super::local::exists;
use super::producer::{PRODUCER_FENCED_VERSION, code_for};
use crate::caller::Caller;

/// From this version on, the request is meant for brokers, and can hold several transactions.
const BROKER_VERSION: i16 = 4;

impl Transactions {
    pub async fn add_partitions_to_txn(
        &self,
        caller: &Caller,
        version: i16,
        request: AddPartitionsToTxnRequest,
    ) -> AddPartitionsToTxnResponse {
        if version < BROKER_VERSION {
            let transaction = AddPartitionsToTxnTransaction {
                transactional_id: request.v3_and_below_transactional_id,
                producer_id: request.v3_and_below_producer_id,
                producer_epoch: request.v3_and_below_producer_epoch,
                verify_only: false,
                topics: request.v3_and_below_topics,
            };
            return AddPartitionsToTxnResponse {
                results_by_topic_v3_and_below: self
                    .add_partitions(caller, version, &transaction)
                    .await,
                ..Default::default()
            };
        }
        if let Err(error_code) = self.authorizer.check_right(
            caller,
            AclOperation::ClusterAction,
            ResourceType::Cluster,
            CLUSTER_RESOURCE,
        ) {
            return AddPartitionsToTxnResponse { error_code, ..Default::default() };
        }
        let mut results_by_transaction = Vec::new();
        for transaction in request.transactions {
            let topic_results = self.add_partitions(caller, version, &transaction).await;
            results_by_transaction.push(AddPartitionsToTxnResult {
                transactional_id: transaction.transactional_id,
                topic_results,
            });
        }
        AddPartitionsToTxnResponse { results_by_transaction, ..Default::default() }
    }

    /// Adds all of the partitions, or none.
    async fn add_partitions(
        &self,
        caller: &Caller,
        version: i16,
        transaction: &AddPartitionsToTxnTransaction,
    ) -> Vec<AddPartitionsToTxnTopicResult> {
        let (id, producer) = (
            &transaction.transactional_id,
            Producer { id: transaction.producer_id, epoch: transaction.producer_epoch },
        );
        let (is_client, image) = (version < BROKER_VERSION, self.replicas.image());
        let answer = |outcome: &dyn Fn(&TopicPartition) -> Result<(), ErrorCode>| {
            results(&transaction.topics, |partition| {
                code_for(&outcome(partition), version, PRODUCER_FENCED_VERSION)
            })
        };
        if is_client
            && let Err(error) = self.authorizer.check_right(
                caller,
                AclOperation::Write,
                ResourceType::TransactionalId,
                id,
            )
        {
            return answer(&|_| Err(error));
        }
        let check = |partition: &TopicPartition| match &*partition.topic {
            topic
                if is_client
                    && (is_internal_topic(topic)
                        || self
                            .authorizer
                            .authorize_topic(caller, AclOperation::Write, topic)
                            .is_err()) =>
            {
                Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED)
            }
            topic if image.views.contains_key(topic) => Err(ErrorCode::INVALID_TOPIC_EXCEPTION),
            _ if exists(&image, partition) => Ok(()),
            _ => Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
        };
        let partitions: Vec<_> = transaction.topics.iter().flat_map(partitions_of).collect();
        if partitions.iter().any(|partition| check(partition).is_err()) {
            return answer(&|partition| {
                check(partition).and(Err(ErrorCode::OPERATION_NOT_ATTEMPTED))
            });
        }
        let adding = async {
            let coordinator = self.transactions.for_id(id).await?;
            let updating = coordinator.update(|transactions, context| {
                if transaction.verify_only {
                    return Ok(answer(&|partition| {
                        transactions.verify_partition(id, producer, partition)
                    }));
                }
                transactions
                    .add_partitions(id, producer, &partitions, Protocol::V1, context.now)
                    .map(|()| answer(&|_| Ok(())))
            });
            updating.await
        };
        adding.await.unwrap_or_else(|error| answer(&|_| Err(error)))
    }
}

fn partitions_of(topic: &AddPartitionsToTxnTopic) -> impl Iterator<Item = TopicPartition> {
    let name: Arc<str> = topic.name.as_str().into();
    topic.partitions.iter().map(move |&index| TopicPartition::new(name.clone(), index))
}

fn results(
    topics: &[AddPartitionsToTxnTopic],
    code: impl Fn(&TopicPartition) -> ErrorCode,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let result = |partition: TopicPartition| AddPartitionsToTxnPartitionResult {
        partition_index: partition.partition,
        partition_error_code: code(&partition),
    };
    topics
        .iter()
        .map(|topic| AddPartitionsToTxnTopicResult {
            name: topic.name.clone(),
            results_by_partition: partitions_of(topic).map(result).collect(),
        })
        .collect()
}
