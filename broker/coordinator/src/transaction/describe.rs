//! DescribeTransactions and ListTransactions.

use std::collections::HashSet;

use tidegate_protocol::messages::{
    ListTransactionsRequest, describe_transactions, list_transactions,
};
use tidegate_protocol::{ErrorCode, ProducerId, Timestamp};

use super::stored::{STATES, by_topic};
use super::{State, TransactionCoordinator};
use crate::pattern::NamePattern;

/// Kafka states that this coordinator never uses. A filter may still name them.
const UNUSED_STATE_NAMES: [&str; 2] = ["Dead", "PrepareEpochFence"];

impl State {
    fn name(self) -> &'static str {
        STATES[self.id()].1
    }
}

/// The conditions of a ListTransactions request.
#[derive(Debug)]
pub struct TransactionFilter {
    states: HashSet<String>,
    producer_ids: HashSet<ProducerId>,
    longer_than_ms: i64,
    pattern: Option<NamePattern>,
}

impl TransactionFilter {
    pub fn new(request: &ListTransactionsRequest) -> Result<Self, ErrorCode> {
        let pattern =
            request.transactional_id_pattern.as_deref().filter(|pattern| !pattern.is_empty());
        Ok(Self {
            states: request.state_filters.iter().cloned().collect(),
            producer_ids: request.producer_id_filters.iter().copied().collect(),
            longer_than_ms: request.duration_filter,
            pattern: pattern.map(NamePattern::new).transpose().map_err(|error| error.code)?,
        })
    }

    pub fn unknown_states(&self) -> Vec<String> {
        let is_known = |name: &str| {
            UNUSED_STATE_NAMES.contains(&name) || STATES.iter().any(|state| state.1 == name)
        };
        let mut unknown: Vec<_> =
            self.states.iter().filter(|name| !is_known(name)).cloned().collect();
        unknown.sort_unstable();
        unknown
    }
}

impl TransactionCoordinator {
    pub fn describe(
        &self,
        transactional_id: &str,
    ) -> Result<describe_transactions::TransactionState, ErrorCode> {
        let transaction = self.get(transactional_id).map_err(|error| match error {
            ErrorCode::INVALID_PRODUCER_ID_MAPPING => ErrorCode::TRANSACTIONAL_ID_NOT_FOUND,
            other => other,
        })?;
        Ok(describe_transactions::TransactionState {
            error_code: ErrorCode::NONE,
            transactional_id: transactional_id.to_owned(),
            transaction_state: transaction.state.name().to_owned(),
            transaction_timeout_ms: transaction.timeout_ms,
            transaction_start_time_ms: transaction.start_time,
            producer_id: transaction.producer.id,
            producer_epoch: transaction.producer.epoch,
            topics: by_topic(&transaction.partitions)
                .map(|(topic, partitions)| describe_transactions::TopicData { topic, partitions })
                .collect(),
        })
    }

    pub fn list(
        &self,
        filter: &TransactionFilter,
        now: Timestamp,
    ) -> Vec<list_transactions::TransactionState> {
        let matching = self.transactions.iter().filter(|(transactional_id, transaction)| {
            (filter.states.is_empty() || filter.states.contains(transaction.state.name()))
                && (filter.producer_ids.is_empty()
                    || filter.producer_ids.contains(&transaction.producer.id))
                && (filter.longer_than_ms < 0
                    || now.ms_since(transaction.start_time) > filter.longer_than_ms)
                && filter.pattern.as_ref().is_none_or(|pattern| pattern.is_match(transactional_id))
        });
        let listed =
            matching.map(|(transactional_id, transaction)| list_transactions::TransactionState {
                transactional_id: transactional_id.clone(),
                producer_id: transaction.producer.id,
                transaction_state: transaction.state.name().to_owned(),
            });
        listed.collect()
    }
}
