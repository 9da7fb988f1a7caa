//! AlterPartitionReassignments and ListPartitionReassignments.

use tidegate_metadata::AclOperation;
use tidegate_protocol::messages::alter_partition_reassignments::*;
use tidegate_protocol::messages::list_partition_reassignments::*;

use super::{Api, Session};

impl Api for AlterPartitionReassignmentsRequest {
    fn entry_count(&self) -> usize {
        self.topics.iter().map(|topic| topic.partitions.len()).sum()
    }

    async fn handle(self, session: &mut Session) -> AlterPartitionReassignmentsResponse {
        let (node, allow_replication_factor_change) =
            (session.node(), self.allow_replication_factor_change);
        if let Err(error) = node.authorize_cluster(&session.caller, AclOperation::Alter) {
            return AlterPartitionReassignmentsResponse {
                error_code: error.code,
                error_message: error.message,
                ..Default::default()
            };
        }
        let mut responses = Vec::new();
        for ReassignableTopic { name, partitions } in self.topics {
            let targets = partitions
                .iter()
                .map(|partition| (partition.partition_index, partition.replicas.clone()))
                .collect();
            let outcome = node
                .reassign(&session.caller, &name, targets, !allow_replication_factor_change)
                .await;
            let errors = outcome.unwrap_or_else(|error| vec![error; partitions.len()]);
            let partitions = partitions.iter().zip(errors).map(|(partition, error)| {
                ReassignablePartitionResponse {
                    partition_index: partition.partition_index,
                    error_code: error.code,
                    error_message: error.message,
                }
            });
            responses.push(ReassignableTopicResponse { name, partitions: partitions.collect() });
        }
        AlterPartitionReassignmentsResponse {
            allow_replication_factor_change,
            responses,
            ..Default::default()
        }
    }
}

impl Api for ListPartitionReassignmentsRequest {
    fn entry_count(&self) -> usize {
        self.topics.iter().flatten().map(|topic| topic.partition_indexes.len()).sum()
    }

    async fn handle(self, session: &mut Session) -> ListPartitionReassignmentsResponse {
        if let Err(error) =
            session.node().authorize_cluster(&session.caller, AclOperation::Describe)
        {
            return ListPartitionReassignmentsResponse {
                error_code: error.code,
                error_message: error.message,
                ..Default::default()
            };
        }
        let is_asked = |name: &str, index| {
            self.topics.as_ref().is_none_or(|all| {
                all.iter()
                    .any(|asked| asked.name == name && asked.partition_indexes.contains(&index))
            })
        };
        let image = session.node().cluster().replicas.image();
        let topics = image.topics.values().map(|topic| {
            let moving = topic
                .indexed_partitions()
                .filter(|(id, state)| state.is_reassigning() && is_asked(&topic.name, id.index));
            let partitions = moving.map(|(id, state)| OngoingPartitionReassignment {
                partition_index: id.index,
                replicas: state.replicas.clone(),
                adding_replicas: state.adding.clone(),
                removing_replicas: state.removing.clone(),
            });
            OngoingTopicReassignment {
                name: topic.name.to_string(),
                partitions: partitions.collect(),
            }
        });
        ListPartitionReassignmentsResponse {
            topics: topics.filter(|topic| !topic.partitions.is_empty()).collect(),
            ..Default::default()
        }
    }
}
