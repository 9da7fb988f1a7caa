//! How a caller reaches a group's coordinator.

use std::sync::Arc;

use tidegate_coordinator::group::Client;
use tidegate_metadata::{AclOperation, ResourceType};
use tidegate_protocol::ErrorCode;

use super::group_machine::Groups;
use super::shard::Shard;
use crate::{Caller, Node};

/// A caller, as the group coordinator is told of it.
pub(super) struct Asker<'a> {
    pub node: &'a Node,
    pub caller: &'a Caller,
    pub version: i16,
    /// What it must be allowed on the topics that it names.
    pub topic_right: AclOperation,
}

impl Asker<'_> {
    pub fn with<T>(&self, operation: impl FnOnce(&Client<'_>) -> T) -> T {
        let Self { node, caller, version, topic_right } = *self;
        // `Describe` also filters the topics of a listing or a pattern, which refuses nothing.
        let may_use_topic = &|topic: &str| match topic_right {
            AclOperation::Describe => node.allows(caller, topic_right, ResourceType::Topic, topic),
            _ => node.authorize_topic(caller, topic_right, topic).is_ok(),
        };
        // Kafka shows a host as Java prints an address.
        operation(&Client {
            id: &caller.client_id,
            host: &format!("/{}", caller.host),
            version,
            may_use_topic,
        })
    }
}

impl Node {
    /// The coordinator of a group on which the caller has the right.
    pub(super) async fn group_shard(
        &self,
        caller: &Caller,
        right: AclOperation,
        group_id: &str,
    ) -> Result<Arc<Shard<Groups>>, ErrorCode> {
        self.check_right(caller, right, ResourceType::Group, group_id)?;
        self.coordinators.groups.for_key(group_id).await
    }
}
