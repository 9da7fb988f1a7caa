//! What a sole replica does after its disk reports an error.

use std::sync::Arc;
use std::time::Duration;

use tidegate_cluster::Partition;
use tidegate_metadata::Intent;
use tidegate_node::TopicSpec;
use tidegate_protocol::records::{BatchBuilder, Compression};
use tidegate_protocol::{ApiError, LeaderEpoch, Offset, Timestamp};
use tidegate_storage::{DataFolder, FakeDisk};
use tokio::time::{Instant, sleep};

use crate::broker::*;

async fn write(partition: &Arc<Partition>) -> Result<(), ApiError> {
    let mut batch = BatchBuilder::new(Compression::None);
    batch.push(Timestamp::now(), None, Some(b"value"), &[]);
    let appended = partition.append_internal(&batch.finish(), LeaderEpoch::NONE, None)?;
    appended.commit.wait(Instant::now() + Duration::from_secs(1)).await
}

async fn after_a_failed_sync(disk: &FakeDisk) -> (Broker, Arc<Partition>) {
    let node = start(disk).await;
    create_topic(&node, "t", 1).await;
    let partition = node.partition("t", 0);
    write(&partition).await.unwrap();
    // The journal fails first, and then the log's own file.
    disk.fail_syncs(2);
    assert!(write(&partition).await.is_err());
    (node, partition)
}

#[tokio::test(start_paused = true)]
async fn a_stop_is_clean_only_once_the_log_has_recovered() {
    for (wait_s, is_clean) in [(0, false), (5, true)] {
        let disk = FakeDisk::new(1);
        let (node, _) = after_a_failed_sync(&disk).await;
        sleep(Duration::from_secs(wait_s)).await;
        node.cluster.stop().await.unwrap();
        let folder = DataFolder::open(disk.after_power_loss().shared(), "/data").await.unwrap();
        assert_eq!(folder.stopped_cleanly(), is_clean);
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_broker_soon_writes_a_failed_checkpoint_again() {
    let disk = FakeDisk::new(1);
    let node = start(&disk).await;
    create_topic(&node, "t", 1).await;
    let partition = node.partition("t", 0);
    write(&partition).await.unwrap();
    write(&partition).await.unwrap();
    sleep(Duration::from_secs(5)).await;
    disk.fail_syncs(1);
    let first = partition.await_deletable(Offset(1), Instant::now()).await.unwrap();
    partition.delete_records(first, Instant::now()).await.unwrap_err();
    sleep(Duration::from_secs(5)).await;

    let restarted = start(&disk.after_power_loss()).await.partition("t", 0);
    assert_eq!(restarted.bounds(LeaderEpoch::NONE).unwrap().log_start, Offset(1));
}

#[tokio::test(start_paused = true)]
async fn the_metadata_log_outlives_a_failed_sync_a_kill_and_a_power_loss() {
    let disk = FakeDisk::new(1);
    let node = start(&disk).await;
    create_topic(&node, "before", 1).await;
    disk.fail_syncs(1);
    let doomed = TopicSpec { name: "doomed".into(), ..TopicSpec::default() };
    assert!(node.topic_admin.create(&caller(), doomed, Intent::Apply).await.is_err());

    let disk = disk.after_kill();
    create_topic(&*start(&disk).await, "after", 1).await;
    let image = start(&disk.after_power_loss()).await.cluster.replicas.image();
    assert!(image.topics.contains_key("before") && image.topics.contains_key("after"));
}

#[tokio::test(start_paused = true)]
async fn offsets_that_were_lost_are_used_again_only_in_a_new_epoch() {
    for loses_the_batch in [false, true] {
        let disk = FakeDisk::new(1);
        let (node, partition) = after_a_failed_sync(&disk).await;
        let epoch = partition.leader_epoch();
        if loses_the_batch {
            let folder = node.cluster.folder.partition_path(partition.name());
            let segment = disk.shared().file(&folder.join(format!("{:020}.log", 0)));
            segment.truncate(segment.size_bytes().unwrap() / 2).unwrap();
        }
        sleep(Duration::from_secs(5)).await;
        write(&partition).await.unwrap();
        assert_eq!(partition.leader_epoch() > epoch, loses_the_batch);
    }
}
