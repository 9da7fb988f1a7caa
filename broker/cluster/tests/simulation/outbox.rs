//! Deliveries to other topics, and elections between replicas whose outboxes differ.

use std::sync::Arc;
use std::time::Duration;

use tidegate_cluster::{
    Acks, Commit, Destination, LogKind, MarkerEpoch, OutboxEntry, Partition, Write,
};
use tidegate_metadata::{Command, PartitionId};
use tidegate_protocol::records::{
    Attributes, Batch, BatchBuilder, BatchHeader, Compression, Marker, TransactionOutcome,
};
use tidegate_protocol::{Offset, ProducerEpoch, ProducerId, Timestamp};
use tidegate_storage::FakeDisk;
use tokio::time::{Instant, sleep};

use crate::bad_disk::restore;
use crate::scene::{SEGMENT, Scene};
use crate::world::{PATIENCE, TOPIC, id};

const CHECKPOINT_INTERVAL: &str = "log.flush.offset.checkpoint.interval.ms";

fn batch(sequence: i32, attributes: Attributes) -> (BatchHeader, Vec<u8>) {
    let header = BatchHeader {
        producer_id: ProducerId(7),
        producer_epoch: ProducerEpoch(0),
        base_sequence: sequence,
        attributes,
        ..BatchHeader::default()
    };
    let mut builder = BatchBuilder::with_header(header, Compression::None);
    builder.push(Timestamp::now(), None, Some(b"value"), &[]);
    let bytes = builder.finish();
    let batch = Batch::parse(&bytes).unwrap();
    (batch.header, batch.payload().to_vec())
}

fn entry_for(destination: Destination) -> OutboxEntry {
    let ((header, payload), mut entry) = (batch(0, Attributes::default()), OutboxEntry::default());
    entry.add(destination, &header, &payload);
    entry
}

fn write<'a>((header, payload): &'a (BatchHeader, Vec<u8>), log: LogKind, acks: Acks) -> Write<'a> {
    Write { header, payload, log, linked_entry: None, acks, guard: None, now: Timestamp::now() }
}

/// Appends producer 7's batch, to the outbox if it has a destination.
async fn append(to: &Arc<Partition>, sequence: i32, destination: Option<Destination>) -> Commit {
    let sent = batch(sequence, Attributes::default());
    let routed = destination.map(|destination| entry_for(destination).finish(&sent.0));
    let write = match &routed {
        Some(routed) => write(routed, LogKind::Outbox, Acks::All),
        None => write(&sent, LogKind::Main, Acks::Leader),
    };
    to.append(write, Instant::now() + PATIENCE).await.unwrap().commit
}

/// Appends producer 7's batch to the main log, with a linked entry.
async fn append_linked(
    to: &Arc<Partition>,
    sequence: i32,
    destination: Option<Destination>,
) -> Commit {
    let sent = batch(sequence, Attributes::HAS_LINKED_ENTRY);
    let entry = |_| entry_for(destination.unwrap()).into_bytes();
    let write = Write { linked_entry: Some(&entry), ..write(&sent, LogKind::Main, Acks::All) };
    to.append(write, Instant::now() + PATIENCE).await.unwrap().commit
}

async fn acknowledged(commit: Commit) {
    commit.wait(Instant::now() + PATIENCE).await.unwrap();
}

fn replica(scene: &Scene, broker: usize, topic: &str, index: i32) -> Arc<Partition> {
    let snapshot = scene.world.broker(broker).unwrap().replicas.snapshot();
    snapshot.topic(topic).unwrap().partition(index).unwrap().clone()
}

fn log_end(partition: &Partition) -> Offset {
    partition.status().bounds.log_end
}

/// A new topic of one partition, which `broker` holds alone.
async fn topic_on(scene: &Scene, broker: usize, name: &str) -> PartitionId {
    scene.world.create_topic(name, 1, &[], vec![vec![id(broker)]]).await;
    sleep(Duration::from_secs(1)).await;
    replica(scene, broker, name, 0).id()
}

async fn destination(scene: &Scene, source: PartitionId, to: PartitionId) -> Option<Destination> {
    Some(scene.world.broker(0).unwrap().destinations.find(source, to).await.unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_destination_tells_apart_sources_with_the_same_index_epoch_and_offset() {
    let scene = Scene::start(&[]).await;
    let shared = replica(&scene, 0, TOPIC, 1);
    topic_on(&scene, 0, "u").await;
    topic_on(&scene, 0, "v").await;
    for topic in [TOPIC, "u", "v"] {
        let source = replica(&scene, 0, topic, 0);
        let to = destination(&scene, source.id(), shared.id()).await;
        for sequence in [0, 0, 1] {
            acknowledged(append(&source, sequence, to).await).await;
        }
    }
    assert_eq!(log_end(&shared), Offset(6));
}

#[tokio::test(start_paused = true)]
async fn a_kill_loses_no_unsynced_write_behind_a_batch_whose_entry_waits_for_its_sync() {
    let scene = Scene::start_on(&[0], &[("durability", "sync")], &[]).await;
    let source = replica(&scene, 0, TOPIC, 0);
    let to = Some(Destination::in_own_topic(1));
    // A log gathers its batches only once it has used the journal.
    for sequence in 0..3 {
        acknowledged(append_linked(&source, sequence, to).await).await;
    }
    scene.world.disk(0).set_sync_latency(Duration::from_secs(1));
    for sequence in 3..6 {
        let _ = append_linked(&source, sequence, to).await;
    }
    acknowledged(append(&source, 6, None).await).await;
    scene.world.kill(0).await;
    scene.world.heal().await;
    assert_eq!(log_end(&replica(&scene, 0, TOPIC, 0)), Offset(7));
}

#[tokio::test(start_paused = true)]
async fn an_outbox_waits_for_an_offline_destination_until_its_topic_is_deleted() {
    let scene = Scene::start(&[]).await;
    let (source, gone) = (replica(&scene, 0, TOPIC, 0), topic_on(&scene, 2, "gone").await);
    let to = destination(&scene, source.id(), gone).await;
    scene.stop(2).await;
    let commit = append(&source, 0, to).await;
    sleep(Duration::from_secs(30)).await;
    assert!(source.status().route_backlog_bytes > 0);
    let expected = scene.image().topics["gone"].revision;
    scene.submit(0, Command::DeleteTopic { id: gone.topic, expected }).await;
    acknowledged(commit).await;
    assert_eq!(source.status().route_backlog_bytes, 0);
}

#[tokio::test(start_paused = true)]
async fn a_delivered_batch_is_not_routed_again_by_a_longer_log_that_lost_its_outbox() {
    let mut scene = Scene::start_on(&[0, 1], &[], &[]).await;
    let (source, elsewhere) = (replica(&scene, 0, TOPIC, 0), topic_on(&scene, 2, "other").await);
    let to = destination(&scene, source.id(), elsewhere).await;
    acknowledged(append(&source, 0, to).await).await;
    sleep(Duration::from_secs(3)).await;
    let earlier = [0, 1].map(|broker| scene.world.disk(broker).copy());
    acknowledged(append(&source, 1, to).await).await;
    scene.block(0, "replica.fetch");
    sleep(Duration::from_secs(1)).await;
    drop(scene.send(0, LogKind::Main).await);
    sleep(Duration::from_millis(100)).await;

    // Neither broker's recovery points have reached the disk, and the leader's entry is gone too.
    for (broker, earlier) in earlier.iter().enumerate() {
        scene.world.crash(broker, FakeDisk::after_kill).await;
        restore(&scene.world.disk(broker), earlier, "/data/recovery-points".as_ref()).await;
    }
    restore(&scene.world.disk(0), &earlier[0], "/data/t-0/intake".as_ref()).await;
    restore(&scene.world.disk(1), &earlier[1], "/data/t-0/intake/checkpoint".as_ref()).await;
    scene.unblock();
    scene.world.heal().await;

    assert_eq!(scene.leader(), Some(0));
    acknowledged(append(&replica(&scene, 0, TOPIC, 0), 1, to).await).await;
    assert_eq!(log_end(&replica(&scene, 2, "other", 0)), Offset(2));
}

#[tokio::test(start_paused = true)]
async fn a_trickle_of_entries_shares_one_segment_until_a_checkpoint_is_due() {
    let scene = Scene::start_on(&[0, 1], &[], &[(CHECKPOINT_INTERVAL, "60000")]).await;
    let (source, elsewhere) = (replica(&scene, 0, TOPIC, 0), topic_on(&scene, 2, "other").await);
    let to = destination(&scene, source.id(), elsewhere).await;
    let sizes =
        || [0, 1].map(|broker| scene.file(broker, &format!("intake/{SEGMENT}")).size_bytes().ok());
    let mut before = [Some(0); 2];
    for sequence in 0..3 {
        acknowledged(append(&source, sequence, to).await).await;
        sleep(Duration::from_secs(3)).await;
        assert!(sizes().iter().zip(&before).all(|(now, before)| now > before), "{:?}", sizes());
        before = sizes();
    }
    // The follower's checkpoint comes after the leader's.
    sleep(Duration::from_secs(2 * 60)).await;
    assert_eq!(sizes(), [None; 2]);
}

#[tokio::test(start_paused = true)]
async fn an_election_does_not_adopt_an_entry_whose_retry_is_in_the_main_log() {
    let scene = Scene::start_on(&[0, 1], &[("min.insync.replicas", "2")], &[]).await;
    let (source, elsewhere) = (replica(&scene, 0, TOPIC, 0), topic_on(&scene, 2, "other").await);
    let to = destination(&scene, source.id(), elsewhere).await;
    // Broker 0 alone has the batch in its outbox, and broker 1 alone in its main log.
    scene.block(0, "replica.fetch");
    scene.block(1, "replica.fetch");
    sleep(Duration::from_secs(1)).await;
    drop(append(&source, 0, to).await);
    sleep(Duration::from_millis(100)).await;
    scene.world.crash(0, FakeDisk::after_kill).await;
    scene.until("the failover", |scene| scene.leader() == Some(1)).await;
    drop(append(&replica(&scene, 1, TOPIC, 0), 0, None).await);
    sleep(Duration::from_millis(100)).await;
    scene.world.crash(1, FakeDisk::after_kill).await;
    scene.unblock();
    scene.world.heal().await;

    sleep(Duration::from_secs(3)).await;
    let ends =
        [replica(&scene, 1, TOPIC, 0), replica(&scene, 2, "other", 0)].map(|it| log_end(&it));
    assert_eq!(ends, [Offset(1), Offset(0)]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_and_its_linked_entry_are_stored_once_whichever_a_crash_loses() {
    for lost in ["/data/t-0/intake", "/data/t-0/00000000000000000000.log"] {
        let no_checkpoints = [(CHECKPOINT_INTERVAL, "3600000")];
        let scene = Scene::start_on(&[0], &[], &no_checkpoints).await;
        let (source, elsewhere) =
            (replica(&scene, 0, TOPIC, 0), topic_on(&scene, 2, "other").await);
        let to = destination(&scene, source.id(), elsewhere).await;
        acknowledged(append_linked(&source, 0, to).await).await;
        sleep(Duration::from_secs(3)).await;
        let earlier = scene.world.disk(0).copy();
        drop(append_linked(&source, 1, to).await);
        scene.world.crash(0, FakeDisk::after_kill).await;
        restore(&scene.world.disk(0), &earlier, lost.as_ref()).await;
        scene.world.heal().await;

        let (source, other) = (replica(&scene, 0, TOPIC, 0), replica(&scene, 2, "other", 0));
        sleep(Duration::from_secs(3)).await;
        assert_eq!([log_end(&source), log_end(&other)], [Offset(1); 2], "{lost}");
        acknowledged(append_linked(&source, 1, to).await).await;
        sleep(Duration::from_secs(3)).await;
        assert_eq!([log_end(&source), log_end(&other)], [Offset(2); 2], "{lost}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_offline_destination_of_linked_entries_holds_up_no_write() {
    let scene = Scene::start_on(&[0, 1], &[], &[]).await;
    let (source, elsewhere) = (replica(&scene, 0, TOPIC, 0), topic_on(&scene, 2, "other").await);
    let to = destination(&scene, source.id(), elsewhere).await;
    scene.stop(2).await;
    acknowledged(append_linked(&source, 0, to).await).await;
    acknowledged(append(&source, 1, None).await).await;
    acknowledged(append_linked(&source, 2, to).await).await;
    scene.world.heal().await;
    sleep(Duration::from_secs(3)).await;
    assert_eq!(log_end(&replica(&scene, 2, "other", 0)), Offset(2));
}

#[tokio::test(start_paused = true)]
async fn an_aborted_entry_stays_discarded_after_a_compaction_and_a_kill() {
    let compacted = [
        ("cleanup.policy", "compact"),
        ("max.compaction.lag.ms", "1"),
        ("delete.retention.ms", "0"),
    ];
    let settings = [(CHECKPOINT_INTERVAL, "3600000"), ("log.cleaner.backoff.ms", "10")];
    let (producer_id, producer_epoch) = (ProducerId(7), ProducerEpoch(0));
    let scene = Scene::start_on(&[0], &compacted, &settings).await;
    let (source, elsewhere) = (replica(&scene, 0, TOPIC, 0), topic_on(&scene, 2, "other").await);
    let to = destination(&scene, source.id(), elsewhere).await;
    // Compaction keeps a producer's last transaction, so a second one follows.
    for sequence in [0, 1] {
        let sent = batch(sequence, Attributes::HAS_LINKED_ENTRY.with(Attributes::TRANSACTIONAL));
        let entry = |_| entry_for(to.unwrap()).into_bytes();
        let write = Write {
            linked_entry: Some(&entry),
            guard: source.transaction_guard(producer_id, producer_epoch),
            ..write(&sent, LogKind::Main, Acks::All)
        };
        acknowledged(source.append(write, Instant::now() + PATIENCE).await.unwrap().commit).await;
        let outcome = TransactionOutcome::Abort;
        let marker = Marker { producer_id, producer_epoch, coordinator_epoch: 0, outcome };
        acknowledged(source.append_marker(marker, MarkerEpoch::Any).unwrap().commit).await;
    }
    let has_forgotten_the_abort = |_: &Scene| {
        // Compaction goes by the real clock.
        std::thread::sleep(Duration::from_millis(1));
        let bounds = source.status().bounds;
        source.aborted_transactions(&bounds, Offset(0), Offset(1)).is_some_and(|it| it.is_empty())
    };
    scene.until("the compaction", has_forgotten_the_abort).await;
    sleep(Duration::from_millis(100)).await;
    scene.world.crash(0, FakeDisk::after_kill).await;
    scene.world.heal().await;
    sleep(Duration::from_secs(3)).await;
    assert_eq!(log_end(&replica(&scene, 2, "other", 0)), Offset(0));
}
