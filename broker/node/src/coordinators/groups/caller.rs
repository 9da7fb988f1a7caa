//! Describes a caller to the group coordinator, which knows nothing of ACLs.

use tidegate_coordinator::group::Client;
use tidegate_metadata::{AclOperation, ResourceType};

use crate::auth::Authorizer;
use crate::caller::Caller;

pub(super) struct GroupCaller<'a> {
    pub authorizer: &'a Authorizer,
    pub caller: &'a Caller,
    pub version: i16,
    /// The right that the caller needs on each topic that its request names.
    pub topic_right: AclOperation,
}

impl GroupCaller<'_> {
    pub fn with<T>(&self, operation: impl FnOnce(&Client<'_>) -> T) -> T {
        let Self { authorizer, caller, version, topic_right } = *self;
        // `Describe` also filters the topics of a listing or a pattern. That is no refusal, so it
        // is not reported.
        let may_use_topic = &|topic: &str| match topic_right {
            AclOperation::Describe => {
                authorizer.allows(caller, topic_right, ResourceType::Topic, topic)
            }
            _ => authorizer.authorize_topic(caller, topic_right, topic).is_ok(),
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
