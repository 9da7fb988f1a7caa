//! ConsumerGroupDescribe.

use tidegate_protocol::messages::consumer_group_describe::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};

use super::member::by_topic;
use super::{ConsumerGroup, Partition};
use crate::group::Topics;

const CLASSIC_MEMBER: i8 = 0;
const CONSUMER_MEMBER: i8 = 1;

fn named<'a>(
    partitions: impl IntoIterator<Item = &'a Partition>,
    topics: &dyn Topics,
) -> Assignment {
    let existing = by_topic(partitions).into_iter().filter_map(|topic| {
        Some(TopicPartitions {
            topic_id: topic.topic_id,
            topic_name: topics.name_of(topic.topic_id)?.to_owned(),
            partitions: topic.partitions,
        })
    });
    Assignment { topic_partitions: existing.collect() }
}

impl ConsumerGroup {
    pub fn describe(&self, topics: &dyn Topics) -> DescribedGroup {
        let members = self.members.iter().map(|(member_id, member)| {
            let details = member.details.clone();
            Member {
                member_id: member_id.clone(),
                instance_id: details.instance_id,
                rack_id: details.rack_id,
                member_epoch: member.epoch,
                client_id: details.client_id,
                client_host: details.client_host,
                subscribed_topic_names: details.topic_names,
                subscribed_topic_regex: Some(details.topic_pattern.unwrap_or_default()),
                assignment: named(member.assigned.keys(), topics),
                target_assignment: named(&member.target, topics),
                member_type: if member.is_classic() { CLASSIC_MEMBER } else { CONSUMER_MEMBER },
            }
        });
        DescribedGroup {
            group_state: self.state_name().to_owned(),
            group_epoch: self.epoch,
            assignment_epoch: self.target_epoch,
            assignor_name: self.assignor().name().to_owned(),
            members: members.collect(),
            ..DescribedGroup::default()
        }
    }
}
