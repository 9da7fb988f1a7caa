//! The requests behind `kafka-transactions`.

use std::sync::Arc;

use tidegate_coordinator::transaction::TransactionFilter;
use tidegate_metadata::{AclOperation, ResourceType};
use tidegate_protocol::messages::describe_transactions::TransactionState;
use tidegate_protocol::messages::write_txn_markers::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use tidegate_protocol::messages::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, ListTransactionsRequest,
    ListTransactionsResponse, WriteTxnMarkersRequest, WriteTxnMarkersResponse,
};
use tidegate_protocol::{ErrorCode, TopicPartition, distinct};

use super::Transactions;
use super::markers::WriteMarkers;
use crate::caller::Caller;
use crate::coordinators::set::listing_error;

const TRANSACTION_V2: i8 = 2;

impl Transactions {
    pub async fn describe_transactions(
        &self,
        caller: &Caller,
        request: DescribeTransactionsRequest,
    ) -> DescribeTransactionsResponse {
        let mut transaction_states = Vec::new();
        for transactional_id in distinct(request.transactional_ids, String::clone) {
            let describing = async {
                let coordinator = self
                    .transaction_coordinator(caller, AclOperation::Describe, &transactional_id)
                    .await?;
                coordinator
                    .read(|machine, _| machine.coordinator.describe(&transactional_id))
                    .await?
            };
            let mut state = describing.await.unwrap_or_else(|error_code| TransactionState {
                error_code,
                transactional_id,
                ..Default::default()
            });
            state.topics.retain(|topic| self.authorizer.may_describe_topic(caller, &topic.topic));
            transaction_states.push(state);
        }
        DescribeTransactionsResponse { transaction_states, ..Default::default() }
    }

    /// The transactions that this broker coordinates.
    pub async fn list_transactions(
        &self,
        caller: &Caller,
        request: ListTransactionsRequest,
    ) -> ListTransactionsResponse {
        let listing = async {
            let filter = TransactionFilter::new(&request)?;
            let mut transaction_states = Vec::new();
            for coordinator in self.transactions.all().await? {
                transaction_states.extend(
                    coordinator
                        .read(|machine, context| machine.coordinator.list(&filter, context.now))
                        .await?,
                );
            }
            transaction_states.retain(|state| {
                self.authorizer.allows(
                    caller,
                    AclOperation::Describe,
                    ResourceType::TransactionalId,
                    &state.transactional_id,
                )
            });
            Ok(ListTransactionsResponse {
                transaction_states,
                unknown_state_filters: filter.unknown_states(),
                ..Default::default()
            })
        };
        listing.await.unwrap_or_else(|error_code| ListTransactionsResponse {
            error_code: listing_error(error_code),
            ..Default::default()
        })
    }

    /// Brokers do not use this request. It is how an operator aborts a hanging transaction.
    pub async fn write_txn_markers(
        &self,
        caller: &Caller,
        request: WriteTxnMarkersRequest,
    ) -> WriteTxnMarkersResponse {
        let is_allowed = self.authorizer.allows_cluster(caller, AclOperation::ClusterAction)
            || self.authorizer.authorize_cluster(caller, AclOperation::Alter).is_ok();
        let mut markers = Vec::new();
        for marker in request.markers {
            let mut topics = Vec::new();
            for topic in marker.topics {
                let name: Arc<str> = topic.name.as_str().into();
                let indexes = Vec::from_iter(distinct(topic.partition_indexes, |&index| index));
                let call = || WriteMarkers {
                    producer_id: marker.producer_id,
                    producer_epoch: marker.producer_epoch,
                    coordinator_epoch: marker.coordinator_epoch,
                    committed: marker.transaction_result,
                    epoch_is_raised: marker.transaction_version >= TRANSACTION_V2,
                    partitions: indexes
                        .iter()
                        .map(|&index| TopicPartition::new(name.clone(), index))
                        .collect(),
                };
                let codes =
                    if is_allowed { self.markers.write_markers(call()).await } else { Vec::new() };
                let codes = codes
                    .into_iter()
                    .chain(std::iter::repeat(ErrorCode::CLUSTER_AUTHORIZATION_FAILED));
                let partitions =
                    indexes.into_iter().zip(codes).map(|(partition_index, error_code)| {
                        WritableTxnMarkerPartitionResult { partition_index, error_code }
                    });
                topics.push(WritableTxnMarkerTopicResult {
                    name: topic.name,
                    partitions: partitions.collect(),
                });
            }
            markers.push(WritableTxnMarkerResult { producer_id: marker.producer_id, topics });
        }
        WriteTxnMarkersResponse { markers }
    }
}
