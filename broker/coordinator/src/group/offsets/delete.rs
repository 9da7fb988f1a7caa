//! Deletes offsets: on request, when their topic is deleted, and when they expire.

use std::collections::BTreeSet;

use tidegate_protocol::messages::OffsetDeleteRequest;
use tidegate_protocol::messages::offset_delete::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use tidegate_protocol::{ErrorCode, Timestamp};

use super::{Committed, entries};
use crate::group::membership::check_group_id;
use crate::group::{Client, Context, Group, GroupCoordinator, Membership, Step};

impl GroupCoordinator {
    pub fn delete_offsets(
        &mut self,
        request: &OffsetDeleteRequest,
        client: &Client<'_>,
        context: &Context<'_>,
    ) -> Result<Vec<OffsetDeleteResponseTopic>, ErrorCode> {
        check_group_id(&request.group_id)?;
        self.with_group(&request.group_id, context, |group, step| {
            if group.is_blank() || matches!(group.membership, Membership::Share(_)) {
                return Err(ErrorCode::GROUP_ID_NOT_FOUND);
            }
            let subscribed =
                group.membership.subscribed_topics().ok_or(ErrorCode::NON_EMPTY_GROUP)?;
            let mut to_delete = BTreeSet::new();
            let topics = request.topics.iter().map(|topic| {
                let partition_count =
                    context.topics.named(&topic.name).map_or(0, |info| info.partition_count);
                let may_delete = (client.may_use_topic)(&topic.name);
                let partitions =
                    topic.partitions.iter().map(|partition| partition.partition_index).map(
                        |partition_index| {
                            let error_code = if !may_delete {
                                ErrorCode::TOPIC_AUTHORIZATION_FAILED
                            } else if !(0..partition_count).contains(&partition_index) {
                                ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                            } else if subscribed.contains(&topic.name) {
                                ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC
                            } else {
                                to_delete.insert((&*topic.name, partition_index));
                                ErrorCode::NONE
                            };
                            OffsetDeleteResponsePartition { partition_index, error_code }
                        },
                    );
                OffsetDeleteResponseTopic {
                    name: topic.name.clone(),
                    partitions: partitions.collect(),
                }
            });
            let topics = topics.collect();
            group
                .offsets
                .delete_where(step, |topic, partition, _| to_delete.contains(&(topic, partition)));
            Ok(topics)
        })
    }

    fn with_each_group(
        &mut self,
        context: &Context<'_>,
        operation: impl Fn(&mut Group, &mut Step<'_>),
    ) {
        self.groups.retain(|group_id, group| {
            operation(group, &mut Step::new(group_id, context, &mut self.effects));
            self.effects.pending_records.allow_split();
            !group.is_blank()
        });
    }

    /// Call this after a topic is deleted. Until then, the topic's offsets are hidden but still
    /// stored.
    pub fn drop_offsets_of_deleted_topics(&mut self, context: &Context<'_>) {
        self.with_each_group(context, |group, step| {
            group.offsets.delete_where(step, |topic, _, committed| {
                committed.is_orphan(topic, context.topics)
            });
            if let Membership::Share(group) = &mut group.membership {
                group.delete_topics(step, |id| context.topics.name_of(id).is_none());
            }
        });
    }

    pub(in crate::group) fn expire_offsets(&mut self, context: &Context<'_>) {
        self.with_each_group(context, Group::expire_offsets);
    }
}

impl Group {
    /// Expires old offsets of the topics that no member subscribes to. An empty group is deleted
    /// with its last offset.
    fn expire_offsets(&mut self, step: &mut Step<'_>) {
        let (empty_since, is_awaited) = match &self.membership {
            Membership::Classic(group) => (group.empty_since(), group.has_pending_members()),
            Membership::Consumer(group) => (group.empty_since(), false),
            // As in Kafka, a share group's progress never expires.
            Membership::Share(group) if group.is_unused() => return self.delete(step),
            Membership::Share(_) => return,
        };
        let Some(subscribed) = self.membership.subscribed_topics() else { return };
        let is_old = |committed: &Committed| {
            let value = &committed.value;
            let idle_since = value.commit_time.max(empty_since.unwrap_or(Timestamp::NONE));
            step.now
                >= if value.expire_time.is_set() {
                    value.expire_time
                } else {
                    idle_since.plus_ms(step.config.offsets_retention_ms)
                }
        };
        let expired = entries(&self.offsets.committed).filter(|&(topic, partition, committed)| {
            !subscribed.contains(topic)
                && is_old(committed)
                && !self.offsets.is_pending(topic, partition)
        });
        let expired: BTreeSet<_> = expired.map(|(_, _, committed)| committed.order).collect();
        self.offsets.delete_where(step, |_, _, committed| expired.contains(&committed.order));
        if self.membership.is_empty() && self.offsets.is_empty() && !is_awaited {
            self.delete(step);
        }
    }
}
