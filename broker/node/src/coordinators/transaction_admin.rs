//! The requests behind `kafka-transactions`.

use tidegate_coordinator::transaction::TransactionFilter;
use tidegate_metadata::{AclOperation, ResourceType};
use tidegate_protocol::messages::describe_transactions::TransactionState;
use tidegate_protocol::messages::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, ListTransactionsRequest,
    ListTransactionsResponse,
};

use crate::{Caller, Node};

impl Node {
    pub async fn describe_transactions(
        &self,
        caller: &Caller,
        request: DescribeTransactionsRequest,
    ) -> DescribeTransactionsResponse {
        let mut transaction_states = Vec::new();
        for transactional_id in
            tidegate_protocol::distinct(request.transactional_ids, String::clone)
        {
            let describing = async {
                let shard = self
                    .transaction_shard(caller, AclOperation::Describe, &transactional_id)
                    .await?;
                shard.read(|machine, _| machine.coordinator.describe(&transactional_id)).await?
            };
            let mut state = describing.await.unwrap_or_else(|error_code| TransactionState {
                error_code,
                transactional_id,
                ..Default::default()
            });
            state.topics.retain(|topic| {
                self.allows(caller, AclOperation::Describe, ResourceType::Topic, &topic.topic)
            });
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
            for shard in self.coordinators.transactions.all().await? {
                transaction_states.extend(
                    shard
                        .read(|machine, world| machine.coordinator.list(&filter, world.now))
                        .await?,
                );
            }
            transaction_states.retain(|state| {
                self.allows(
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
            error_code: super::listing_error(error_code),
            ..Default::default()
        })
    }
}
