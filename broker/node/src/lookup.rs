//! Looks names up in the metadata. Nothing here checks ACLs.

use std::sync::Arc;

use tidegate_metadata::controller::check_revision;
use tidegate_metadata::{Endpoint, Image, Revision, Topic};
use tidegate_protocol::{ApiError, ErrorCode, NodeId};

/// Finds a topic, and checks its revision. The error for a view says that views are read-only.
pub(crate) fn writable_topic<'a>(
    image: &'a Image,
    name: &str,
    expected: Option<Revision>,
) -> Result<&'a Arc<Topic>, ApiError> {
    if let Some(view) = image.views.get(name) {
        return Err(ErrorCode::INVALID_TOPIC_EXCEPTION.because(format!(
            "{name} is a read-only view of {}; manage it with `tidegate view`",
            view.topic
        )));
    }
    let topic = image.topics.get(name).ok_or_else(|| unknown_topic(name))?;
    check_revision(&format!("topic {name}"), Some(topic.revision), expected)?;
    Ok(topic)
}

pub(crate) fn unknown_topic(name: &str) -> ApiError {
    let name = &name[..name.floor_char_boundary(256)];
    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.because(format!("there is no topic {name:?}"))
}

/// A broker's address on one listener, unless the broker is fenced.
pub(crate) fn endpoint_of<'a>(
    image: &'a Image,
    listener: &str,
    broker: NodeId,
) -> Option<&'a Endpoint> {
    image.brokers.get(&broker).filter(|it| it.is_live())?.registration.listeners.get(listener)
}

pub(crate) fn not_found(kind: &str, name: &str) -> ApiError {
    ErrorCode::RESOURCE_NOT_FOUND.because(format!("there is no {kind} {name:?}"))
}
