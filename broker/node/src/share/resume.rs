//! On a group's coordinator: has leaders write the dead letters that wait. A new leader otherwise
//! loads a share partition only when a consumer comes.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tidegate_cluster::Tasks;
use tidegate_coordinator::group::SharePartitionId;
use tidegate_metadata::PartitionId;
use tidegate_rpc::Rpc;
use tokio::time::sleep_until;

use super::loaded::ShareContext;
use crate::coordinators::LocalGroups;
use crate::dead_letters::call_leader;

const INTERVAL: Duration = Duration::from_secs(5);

/// Asks a leader to load a share partition, unless it has.
#[derive(Serialize, Deserialize)]
pub(super) struct Resume(pub SharePartitionId);

impl Rpc for Resume {
    const METHOD: &'static str = "share.resume.v1";
    type Reply = ();
}

pub(super) async fn run(context: Arc<ShareContext>, groups: Arc<LocalGroups>, tasks: Tasks) {
    let ShareContext { replicas, network, .. } = &*context;
    loop {
        sleep_until(tasks.next_tick(INTERVAL)).await;
        let image = replicas.image();
        let resuming = groups.with_dead_records().into_iter().filter_map(|id| {
            let topic = image.topic_behind(image.names.get(&id.topic_id)?)?;
            let partition = PartitionId { topic: topic.id, index: id.partition };
            Some(async move { call_leader(replicas, network, partition, &Resume(id), None).await })
        });
        // The next round tries again.
        join_all(resuming).await;
    }
}
