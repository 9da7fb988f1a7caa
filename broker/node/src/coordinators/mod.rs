//! Runs the group and transaction coordinators on the partitions that this broker leads.

mod add_partitions;
mod asker;
mod enlist;
mod find;
mod group_admin;
mod group_calls;
mod group_machine;
mod group_operations;
mod group_readers;
mod group_reset;
mod markers;
mod membership;
mod offset_commit;
mod offset_fetch;
mod producer_ids;
mod shard;
mod shards;
mod transaction_admin;
mod transaction_machine;
mod transactions;

use std::sync::Arc;

use tidegate_cluster::Cluster;
use tidegate_coordinator::group::GroupCoordinator;
use tidegate_metadata::{AclOperation, ResourceType};
use tidegate_protocol::ErrorCode;

pub use self::group_calls::{GroupMember, GroupSummary};
use self::group_machine::Groups;
pub use self::group_operations::{GroupOffset, GroupReport};
use self::group_readers::GroupReaders;
pub use self::group_reset::{OffsetReset, ResetPosition};
use self::producer_ids::ProducerIds;
use self::shards::Shards;
use self::transaction_machine::Transactions;
use crate::{Caller, Node};

pub(crate) struct Coordinators {
    groups: Shards<Groups>,
    readers: GroupReaders,
    transactions: Shards<Transactions>,
    producer_ids: ProducerIds,
}

impl Coordinators {
    pub fn new(cluster: &Arc<Cluster>) -> Self {
        Self {
            groups: Shards::new(cluster),
            readers: GroupReaders::default(),
            transactions: Shards::new(cluster),
            producer_ids: ProducerIds::default(),
        }
    }
}

pub(crate) fn start(node: &Arc<Node>) {
    let router = node.cluster.network.router();
    router.serve(node, Node::serve_enlist);
    router.serve(node, |node, call| async move { Ok(node.write_markers(call).await) });
    router.serve(node, Node::serve_kept_counts);
    group_calls::serve(node);
    node.cluster.tasks.spawn(follow_metadata(node.clone()));
}

async fn follow_metadata(node: Arc<Node>) {
    let (mut revisions, mut before) =
        (node.cluster.replicas.revisions(), node.cluster.replicas.image());
    let Coordinators { groups, transactions, .. } = &node.coordinators;
    loop {
        groups.follow_leadership();
        transactions.follow_leadership();
        let image = node.cluster.replicas.image();
        if !before.names.ptr_eq(&image.names)
            && before.names.keys().any(|id| !image.names.contains_key(id))
        {
            for shard in groups.loaded() {
                // A shard that is closed or read-only does this when it next loads.
                let _ = shard.apply(|loaded| {
                    loaded
                        .machine
                        .with(&loaded.world, GroupCoordinator::drop_offsets_of_deleted_topics)
                });
            }
        }
        before = image;
        if revisions.changed().await.is_err() {
            return;
        }
    }
}

impl Node {
    /// For the replies that have no room for a message.
    fn check_right(
        &self,
        caller: &Caller,
        right: AclOperation,
        kind: ResourceType,
        name: &str,
    ) -> Result<(), ErrorCode> {
        self.authorize(caller, right, kind, name).map_err(|error| error.code)
    }
}

/// A listing is asked of a broker, not of a coordinator, so a client can only try the same one again.
fn listing_error(error: ErrorCode) -> ErrorCode {
    if error == ErrorCode::NOT_COORDINATOR {
        ErrorCode::COORDINATOR_LOAD_IN_PROGRESS
    } else {
        error
    }
}
