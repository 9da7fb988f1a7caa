//! What makes records survive power loss under `durability=write`.

use std::sync::Arc;
use std::time::Duration;

use tidegate_cluster::{Appended, MarkerEpoch, Partition};
use tidegate_metadata::Intent;
use tidegate_node::TopicSpec;
use tidegate_protocol::records::{
    Attributes, BatchBuilder, BatchHeader, Compression, Marker, TransactionOutcome,
};
use tidegate_protocol::{LeaderEpoch, ProducerEpoch, ProducerId, Timestamp};
use tidegate_storage::FakeDisk;
use tokio::time::{Instant, sleep};

use crate::broker::*;

/// Power loss spares some unsynced writes by chance, so each case runs on several disks.
const DISKS: u64 = 8;

async fn acknowledged(appended: Appended) {
    appended.commit.wait(Instant::now() + Duration::from_secs(1)).await.unwrap();
}

async fn write(partition: &Arc<Partition>, header: BatchHeader, count: usize) {
    for _ in 0..count {
        let mut batch = BatchBuilder::with_header(header, Compression::None);
        batch.push(Timestamp::now(), None, Some(b"value"), &[]);
        let guard = partition.transaction_guard(header.producer_id, header.producer_epoch);
        acknowledged(partition.append_internal(&batch.finish(), LeaderEpoch::NONE, guard).unwrap())
            .await;
    }
}

/// Whether all that `work` wrote is there after power loss, on every disk.
async fn survives(settings: &[(&str, &str)], work: impl AsyncFn(&Arc<Partition>)) -> bool {
    for seed in 0..DISKS {
        let disk = FakeDisk::new(seed);
        let node = start(&disk).await;
        let configs = configs(&[&[("durability", "write")], settings].concat());
        let spec = TopicSpec { name: "t".into(), configs, ..TopicSpec::default() };
        node.topic_admin.create(&caller(), spec, Intent::Apply).await.unwrap();
        work(&node.partition("t", 0)).await;
        let before = node.partition("t", 0).bounds(LeaderEpoch::NONE).unwrap();
        let disk = disk.after_power_loss();
        node.cluster.abandon().await;

        let node = start(&disk).await;
        let after = node.partition("t", 0).bounds(LeaderEpoch::NONE).unwrap();
        node.cluster.abandon().await;
        assert!(after.leader_epoch > before.leader_epoch, "lost offsets may be used again");
        if after.last_stable != before.log_end {
            return false;
        }
    }
    true
}

#[tokio::test(start_paused = true)]
async fn a_transaction_marker_syncs_the_log() {
    assert!(!survives(&[], async |it| write(it, BatchHeader::default(), 4).await).await);

    let (producer_id, producer_epoch) = (ProducerId(1), ProducerEpoch(0));
    let transact = async |partition: &Arc<Partition>| {
        let attributes = Attributes::TRANSACTIONAL;
        let header = BatchHeader { attributes, producer_id, producer_epoch, ..Default::default() };
        write(partition, header, 3).await;
        let outcome = TransactionOutcome::Commit;
        let marker = Marker { producer_id, producer_epoch, coordinator_epoch: 0, outcome };
        acknowledged(partition.append_marker(marker, MarkerEpoch::Any).unwrap()).await;
    };
    assert!(survives(&[], transact).await);
}

#[tokio::test(start_paused = true)]
async fn flush_messages_syncs_at_its_count() {
    for (count, is_synced) in [(4, false), (5, true)] {
        let work = async |it: &Arc<Partition>| write(it, BatchHeader::default(), count).await;
        assert_eq!(survives(&[("flush.messages", "5")], work).await, is_synced, "{count} records");
    }
}

#[tokio::test(start_paused = true)]
async fn flush_ms_syncs_on_an_otherwise_idle_broker() {
    for (flush_ms, is_synced) in [("3600000", false), ("200", true)] {
        let work = async |partition: &Arc<Partition>| {
            // Log maintenance stops while nothing changes, so the write must wake it and keep it
            // awake.
            sleep(Duration::from_secs(5)).await;
            write(partition, BatchHeader::default(), 4).await;
            sleep(Duration::from_secs(3)).await;
            // A record's age goes by the wall clock, which is not paused.
            std::thread::sleep(Duration::from_millis(200));
            sleep(Duration::from_secs(3)).await;
        };
        assert_eq!(survives(&[("flush.ms", flush_ms)], work).await, is_synced, "{flush_ms} ms");
    }
}
