//! DescribeTopicPartitions: topics in name order, a page of partitions at a time.

use tidegate_metadata::{ResourceType, is_internal_topic};
use tidegate_protocol::messages::describe_topic_partitions::*;

use super::{Discovery, leader_of, offline_replicas};
use crate::caller::Caller;

const MAX_PAGE_PARTITIONS: i32 = 2000;

impl Discovery {
    pub fn describe_topic_partitions(
        &self,
        caller: &Caller,
        request: DescribeTopicPartitionsRequest,
    ) -> DescribeTopicPartitionsResponse {
        let image = self.replicas.image();
        let mut names: Vec<_> = request.topics.into_iter().map(|topic| topic.name).collect();
        if names.is_empty() {
            names.extend(self.visible_topics(caller, &image).iter().map(|name| name.to_string()));
        }
        names.sort();
        names.dedup();
        let cursor = request.cursor.unwrap_or_default();
        let mut remaining = request.response_partition_limit.clamp(1, MAX_PAGE_PARTITIONS);
        let mut response = DescribeTopicPartitionsResponse::default();
        for name in names.into_iter().filter(|name| *name >= cursor.topic_name) {
            let first = if name == cursor.topic_name { cursor.partition_index.max(0) } else { 0 };
            let mut described = DescribeTopicPartitionsResponseTopic {
                name: Some(name.clone()),
                is_internal: is_internal_topic(&name),
                ..Default::default()
            };
            described.error_code =
                self.check_visible(caller, &image, &name).err().unwrap_or_default().code;
            if let Some(topic) = image.topic_behind(&name).filter(|_| described.error_code.is_ok())
            {
                described.topic_id = image.id_of(&name).unwrap_or_default();
                described.topic_authorized_operations =
                    self.authorizer.authorized_operations(caller, ResourceType::Topic, &name);
                let page = topic.indexed_partitions().skip(first as usize).take(remaining as usize);
                described.partitions.extend(page.map(|(id, state)| {
                    DescribeTopicPartitionsResponsePartition {
                        partition_index: id.index,
                        leader_id: leader_of(&image, &caller.listener, state).1,
                        leader_epoch: state.leader_epoch,
                        replica_nodes: state.replicas.clone(),
                        isr_nodes: state.isr.clone(),
                        eligible_leader_replicas: Some(state.eligible.clone()),
                        last_known_elr: Some(Vec::new()),
                        offline_replicas: offline_replicas(&image, &caller.listener, state),
                        ..Default::default()
                    }
                }));
                let partition_index = first.saturating_add(remaining);
                remaining -= described.partitions.len() as i32;
                if partition_index < topic.partition_count() {
                    response.topics.extend((!described.partitions.is_empty()).then_some(described));
                    response.next_cursor = Some(Cursor { topic_name: name, partition_index });
                    break;
                }
            }
            response.topics.push(described);
        }
        response
    }
}
