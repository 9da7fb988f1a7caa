//! AlterPartitionReassignments and ListPartitionReassignments.

use tidegate_protocol::messages::alter_partition_reassignments::*;
use tidegate_protocol::messages::list_partition_reassignments::*;

use super::{Api, Session, split};

impl Api for AlterPartitionReassignmentsRequest {
    fn entry_count(&self) -> usize {
        self.topics.iter().map(|topic| topic.partitions.len()).sum()
    }

    async fn handle(self, session: &mut Session) -> AlterPartitionReassignmentsResponse {
        let allow_replication_factor_change = self.allow_replication_factor_change;
        let topics = self.topics.into_iter().map(|ReassignableTopic { name, partitions }| {
            (name, partitions.into_iter().map(|it| (it.partition_index, it.replicas)).collect())
        });
        let reassigning = session.node().partition_admin.reassign(
            &session.caller,
            topics.collect(),
            !allow_replication_factor_change,
        );
        let topics = match reassigning.await {
            Ok(topics) => topics,
            Err(error) => {
                return AlterPartitionReassignmentsResponse {
                    error_code: error.code,
                    error_message: error.message,
                    ..Default::default()
                };
            }
        };
        let responses = topics.into_iter().map(|(name, results)| {
            let partitions =
                results.into_iter().map(|(partition_index, error)| ReassignablePartitionResponse {
                    partition_index,
                    error_code: error.code,
                    error_message: error.message,
                });
            ReassignableTopicResponse { name, partitions: partitions.collect() }
        });
        AlterPartitionReassignmentsResponse {
            allow_replication_factor_change,
            responses: responses.collect(),
            ..Default::default()
        }
    }
}

impl Api for ListPartitionReassignmentsRequest {
    fn entry_count(&self) -> usize {
        self.topics.iter().flatten().map(|topic| topic.partition_indexes.len()).sum()
    }

    async fn handle(self, session: &mut Session) -> ListPartitionReassignmentsResponse {
        let (error, topics) =
            split(session.node().partition_admin.list_reassignments(&session.caller));
        let is_asked = |name: &str, index| {
            self.topics.as_ref().is_none_or(|all| {
                all.iter()
                    .any(|asked| asked.name == name && asked.partition_indexes.contains(&index))
            })
        };
        let topics = topics.into_iter().map(|(name, moving)| {
            let asked = moving.into_iter().filter(|(index, _)| is_asked(&name, *index));
            let partitions = asked.map(|(partition_index, state)| OngoingPartitionReassignment {
                partition_index,
                adding_replicas: state.incoming(),
                replicas: state.replicas,
                removing_replicas: state.removing,
            });
            OngoingTopicReassignment { partitions: partitions.collect(), name }
        });
        ListPartitionReassignmentsResponse {
            error_code: error.code,
            error_message: error.message,
            topics: topics.filter(|topic| !topic.partitions.is_empty()).collect(),
            ..Default::default()
        }
    }
}
