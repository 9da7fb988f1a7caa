//! The subscriptions and assignments that classic consumers wrap in bytes.

use bytes::Bytes;
use tidegate_protocol::TopicPartition;
use tidegate_protocol::messages::consumer_protocol::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription,
};
use tidegate_protocol::wire::{Decoder, Version, Wire};

use crate::record;

/// The protocol type of groups whose members are Kafka consumers.
pub(super) const CONSUMER: &str = "consumer";
const NEWEST_VERSION: i16 = 3;

/// Decodes within a request's memory budget, because the bytes come from a client. A version above
/// `newest` is read as `newest`, since new versions only add fields at the end.
fn decode<T: Wire>(bytes: &Bytes, newest: i16) -> Option<T> {
    let decoder = Decoder::new(bytes, Version::classic(0));
    record::decode(decoder, |version| Version::classic(version.clamp(0, newest))).ok()
}

pub(super) fn subscription(bytes: &Bytes) -> Option<ConsumerProtocolSubscription> {
    // Some clients state a version whose later fields they do not send.
    decode(bytes, NEWEST_VERSION).or_else(|| decode(bytes, 0))
}

/// Decodes an assignment. Empty bytes count as an empty assignment.
pub(super) fn assignment(bytes: &Bytes) -> Option<ConsumerProtocolAssignment> {
    if bytes.is_empty() {
        Some(ConsumerProtocolAssignment::default())
    } else {
        decode(bytes, NEWEST_VERSION)
    }
}

/// The partitions in a classic member's assignment. The result is empty unless the protocol type is
/// `consumer`, because other types have their own formats.
pub fn partitions_in(protocol_type: &str, bytes: &Bytes) -> Vec<TopicPartition> {
    let topics = assignment(bytes)
        .filter(|_| protocol_type == CONSUMER)
        .unwrap_or_default()
        .assigned_partitions;
    topics
        .iter()
        .flat_map(|topic| {
            topic.partitions.iter().map(|&index| TopicPartition::new(&*topic.topic, index))
        })
        .collect()
}

/// Encodes an assignment at the version of the member's subscription.
pub(super) fn encode_assignment(
    assignment: &ConsumerProtocolAssignment,
    subscription: &[u8],
) -> Bytes {
    let version = record::prefix_of(subscription).unwrap_or(0).clamp(0, NEWEST_VERSION);
    record::encode(version, Version::classic(version), assignment)
}
