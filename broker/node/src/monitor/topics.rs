//! The figures of topics and views. A view shows nothing of its topic's size or traffic.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidegate_metadata::{AclOperation, Image, ResourceType};
use tidegate_protocol::ApiError;

use super::Monitor;
use super::local::{GetFigures, PartitionFigures};
use crate::caller::Caller;
use crate::lookup::unknown_topic;

#[derive(Clone, Debug, Default)]
pub struct TopicFigures {
    pub name: Arc<str>,
    pub is_view: bool,
    /// The topic under a view, if the caller may describe it.
    pub view_of: Option<Arc<str>>,
    pub partition_count: i32,
    /// Those whose leaders answered, by index.
    pub partitions: Vec<PartitionFigures>,
    /// The names of the attachments that cover it.
    pub rules: Vec<String>,
    pub views: Vec<Arc<str>>,
    /// Sorted by name.
    pub groups: Vec<String>,
    pub is_readable: bool,
}

impl Monitor {
    /// The topics and views that the caller may describe, sorted. `is_wanted` gets each name, and
    /// whether it is a view's.
    pub fn names(&self, caller: &Caller, is_wanted: impl Fn(&str, bool) -> bool) -> Vec<Arc<str>> {
        let image = self.replicas.image();
        let topics = image.topics.keys().filter(|name| is_wanted(name, false));
        let all = topics.chain(image.views.keys().filter(|name| is_wanted(name, true)));
        let visible = all.filter(|name| self.authorizer.may_describe_topic(caller, name));
        let mut names: Vec<_> = visible.cloned().collect();
        names.sort();
        names
    }

    pub async fn topic(&self, caller: &Caller, name: &str) -> Result<TopicFigures, ApiError> {
        self.authorizer.authorize_topic(caller, AclOperation::Describe, name)?;
        self.topics(caller, &[name.into()]).await?.pop().ok_or_else(|| unknown_topic(name))
    }

    /// Leaves out the names that do not exist, or that the caller may not describe.
    pub async fn topics(
        &self,
        caller: &Caller,
        names: &[Arc<str>],
    ) -> Result<Vec<TopicFigures>, ApiError> {
        let image = self.replicas.image();
        let visible = names.iter().filter(|name| self.authorizer.may_describe_topic(caller, name));
        let mut found: BTreeMap<_, _> = visible
            .filter_map(|name| Some((name.clone(), self.metadata_of(caller, &image, name)?)))
            .collect();
        let replies = self.ask_all(&GetFigures(found.keys().cloned().collect())).await?;
        for reply in replies.into_iter().filter_map(|(_, reply)| reply) {
            for (name, partition) in reply.partitions {
                found.entry(name).and_modify(|topic| topic.partitions.push(partition));
            }
            for (name, group) in reply.readers {
                if self.authorizer.allows(
                    caller,
                    AclOperation::Describe,
                    ResourceType::Group,
                    &group,
                ) {
                    found.entry(name).and_modify(|topic| topic.groups.push(group));
                }
            }
        }
        for topic in found.values_mut() {
            // Two brokers may both claim a partition or a group while it moves.
            topic.partitions.sort_by_key(|it| it.index);
            topic.partitions.dedup_by_key(|it| it.index);
            topic.groups.sort_unstable();
            topic.groups.dedup();
        }
        Ok(found.into_values().collect())
    }

    fn metadata_of(&self, caller: &Caller, image: &Image, name: &Arc<str>) -> Option<TopicFigures> {
        let (topic, authorizer) = (image.topic_behind(name)?, &self.authorizer);
        let is_view = topic.name != *name;
        let is_visible = |name: &Arc<str>| authorizer.may_describe_topic(caller, name);
        let shows_rules = !is_view && authorizer.allows_cluster(caller, AclOperation::Describe);
        let rules = image.attachments.values().filter(|it| shows_rules && it.target.covers(name));
        let views = image.views.values().filter(|it| it.topic == *name && is_visible(&it.name));
        Some(TopicFigures {
            name: name.clone(),
            is_view,
            view_of: (is_view && is_visible(&topic.name)).then(|| topic.name.clone()),
            partition_count: topic.partition_count(),
            rules: rules.map(|it| it.name.clone()).collect(),
            views: views.map(|it| it.name.clone()).collect(),
            is_readable: authorizer.allows(caller, AclOperation::Read, ResourceType::Topic, name),
            ..TopicFigures::default()
        })
    }
}
