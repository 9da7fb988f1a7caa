//! DescribeProducers, with which `kafka-transactions` finds hanging transactions.

use tidegate_protocol::messages::describe_producers::*;

use super::{Api, Session, distinct, split};

impl Api for DescribeProducersRequest {
    fn entry_count(&self) -> usize {
        self.topics.iter().map(|topic| topic.partition_indexes.len()).sum()
    }

    async fn handle(self, session: &mut Session) -> DescribeProducersResponse {
        let topics = distinct(self.topics, |topic| topic.name.clone()).map(
            |TopicRequest { name, partition_indexes }| {
                let partitions =
                    distinct(partition_indexes, |index| *index).map(|partition_index| {
                        let (error, producers) = split(session.node().offsets.describe_producers(
                            &session.caller,
                            &name,
                            partition_index,
                        ));
                        let active_producers =
                            producers.into_iter().map(|(producer_id, entry)| ProducerState {
                                producer_id,
                                producer_epoch: entry.epoch.0.into(),
                                last_sequence: entry.last_sequence().unwrap_or(-1),
                                last_timestamp: entry.last_timestamp,
                                coordinator_epoch: entry.coordinator_epoch,
                                current_txn_start_offset: entry
                                    .transaction_first_offset
                                    .unwrap_or_default(),
                            });
                        PartitionResponse {
                            partition_index,
                            error_code: error.code,
                            error_message: error.message,
                            active_producers: active_producers.collect(),
                        }
                    });
                TopicResponse { partitions: partitions.collect(), name }
            },
        );
        DescribeProducersResponse { topics: topics.collect(), ..Default::default() }
    }
}
