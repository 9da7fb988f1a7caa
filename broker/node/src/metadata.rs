//! Finds the topics that a client asks about, and creates those that it may.

use std::sync::Arc;

use tidegate_metadata::{AclOperation, Image, Intent, ResourceType, check_name, is_internal_topic};
use tidegate_plugin_api::Operation;
use tidegate_protocol::{ApiError, ErrorCode};

use crate::{Caller, Node, TopicSpec};

impl Node {
    /// The names of the topics and views that the caller may describe, sorted.
    pub fn visible_topics(&self, caller: &Caller, image: &Image) -> Vec<Arc<str>> {
        let names = image.topics.keys().chain(image.views.keys());
        let mut names: Vec<_> = names
            .filter(|name| self.allows(caller, AclOperation::Describe, ResourceType::Topic, name))
            .cloned()
            .collect();
        names.sort();
        names
    }

    /// Checks that the caller may describe the topic or view, and that it exists.
    pub fn check_visible(
        &self,
        caller: &Caller,
        image: &Image,
        name: &str,
    ) -> Result<(), ApiError> {
        self.authorize_topic(caller, AclOperation::Describe, name)?;
        check_name("Topic", name)?;
        image.id_of(name).map(drop).ok_or_else(|| crate::admin::unknown_topic(name))
    }

    /// Creates a missing topic that a client has asked about, if the broker is set to, and returns
    /// the error for the reply. As on Kafka, only the client's next request finds the topic.
    pub async fn auto_create(&self, caller: &Caller, name: &str) -> ErrorCode {
        if !self.config().auto_create_topics {
            return ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
        }
        let outcome = if is_internal_topic(name) {
            self.ensure_internal_topic(name).await.map(drop)
        } else {
            let spec = TopicSpec { name: name.into(), ..TopicSpec::default() };
            self.create_topic_as(caller, spec, Operation::AutoCreate, Intent::Apply).await.map(drop)
        };
        match outcome.map_err(|error| error.code) {
            Ok(()) => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            Err(ErrorCode::TOPIC_ALREADY_EXISTS) => match self.await_topic(name).await {
                Some(_) => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                None => ErrorCode::LEADER_NOT_AVAILABLE,
            },
            Err(ErrorCode::REQUEST_TIMED_OUT | ErrorCode::KAFKA_STORAGE_ERROR) => {
                ErrorCode::LEADER_NOT_AVAILABLE
            }
            Err(code) => code,
        }
    }
}
