//! Sends a consumer to a replica in its own rack (KIP-392).

use tidegate_cluster::Partition;
use tidegate_metadata::{Feature, Image};
use tidegate_protocol::{NodeId, Offset};

use crate::lookup::endpoint_of;

/// On the leader: the follower that the consumer should read from, unless the leader is as near.
pub(super) fn nearest_follower(
    image: &Image,
    partition: &Partition,
    offset: Offset,
    rack: &str,
    listener: &str,
) -> Option<NodeId> {
    let is_near = |id: &NodeId| {
        image
            .brokers
            .get(id)
            .is_some_and(|it| it.is_active() && it.registration.rack.as_deref() == Some(rack))
    };
    if is_near(&image.partition(partition.id())?.leader)
        || image.feature_level < Feature::FOLLOWER_READS.level
    {
        return None;
    }
    let mut near = partition.followers_with(offset);
    near.retain(|id| is_near(id) && endpoint_of(image, listener, *id).is_some());
    // All that are in sync have every committed record, so this only spreads the load.
    near.get((partition.id().index as usize).checked_rem(near.len())?).copied()
}
