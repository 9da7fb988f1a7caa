//! The data folder.

use tidegate_protocol::{TopicPartition, Uuid};
use tidegate_storage::*;

use crate::harness::*;

on_every_disk!(
    it_is_locked_versioned_and_knows_how_it_was_left,
    a_recreated_topic_starts_empty,
    a_copy_of_a_partition_is_neither_listed_nor_replaced,
    a_start_removes_only_what_a_deletion_left
);

async fn it_is_locked_versioned_and_knows_how_it_was_left(place: Place) {
    let open = async || DataFolder::open(place.disk.clone(), &place.folder).await;
    let first = open().await.unwrap();
    let id = first.id();
    assert!(first.stopped_cleanly() && id.is_set());
    assert!(open().await.unwrap_err().to_string().contains("in use"));
    first.mark_clean_stop().await.unwrap();
    drop(first);
    drop(open().await.unwrap());
    for stopped_cleanly in [true, false] {
        let folder = open().await.unwrap();
        assert_eq!((folder.id(), folder.stopped_cleanly()), (id, stopped_cleanly));
        folder.mark_in_use(Uuid(7), 1).await.unwrap();
    }
    place
        .disk
        .replace_file(&place.folder.join("tidegate.json"), br#"{"format_version": 99}"#)
        .await
        .unwrap();
    assert!(open().await.unwrap_err().to_string().contains("format version 99"));
}

async fn a_recreated_topic_starts_empty(place: Place) {
    let data = DataFolder::open(place.disk.clone(), &place.folder).await.unwrap();
    let partition = TopicPartition::new(format!("a-{}", "b".repeat(247)), 3);
    for (topic_id, records) in [(1, 0), (1, 2), (2, 0)] {
        let folder = data.prepare_partition(&partition, Uuid(topic_id)).await.unwrap();
        let mut log = Log::open(place.disk.clone(), folder, LogConfig::default()).await.unwrap();
        assert_holds(&log, 0..records).await;
        fill(&mut log, 2);
        log.close().await;
        assert!(try_append(&mut log, &batch(&[("k", None)]), 0).is_err());
        assert_eq!(data.partitions().await.unwrap(), [(partition.clone(), Uuid(topic_id))]);
    }
    data.delete_partition(&partition).await.unwrap();
    assert_eq!(data.partitions().await.unwrap(), []);
}

async fn a_copy_of_a_partition_is_neither_listed_nor_replaced(place: Place) {
    let data = DataFolder::open(place.disk.clone(), &place.folder).await.unwrap();
    let original = TopicPartition::new("orders", 0);
    let folder = data.prepare_partition(&original, Uuid(1)).await.unwrap();
    for copy in ["orders-0-20261226", "orders-00", "saved-0"].map(|name| place.folder.join(name)) {
        place.disk.create_folder(&copy).unwrap();
        for entry in place.disk.list(&folder).unwrap() {
            place.disk.create(&copy.join(entry.name)).unwrap();
        }
    }
    assert!(data.holds(&original, Uuid(1)).await.unwrap());
    assert_eq!(data.partitions().await.unwrap(), [(original, Uuid(1))]);
    let namesake = TopicPartition::new("saved", 0);
    let refusal = data.prepare_partition(&namesake, Uuid(2)).await.unwrap_err();
    assert!(refusal.to_string().contains("is a copy"), "{refusal}");
    assert!(!data.holds(&namesake, Uuid(1)).await.unwrap());
}

async fn a_start_removes_only_what_a_deletion_left(place: Place) {
    let folders =
        ["photos.deleted", "0123456789abcdef.deleted"].map(|name| place.folder.join(name));
    folders.iter().for_each(|folder| place.disk.create_folder(folder).unwrap());
    for kept in [[true, true], [true, false]] {
        DataFolder::open(place.disk.clone(), &place.folder).await.unwrap();
        assert_eq!(folders.each_ref().map(|folder| place.disk.list(folder).is_ok()), kept);
    }
}

#[tokio::test]
async fn a_first_sync_makes_the_partition_and_its_outbox_durable() {
    for seed in 0..20 {
        let disk = FakeDisk::new(seed);
        let data = DataFolder::open(disk.shared(), "/var/data").await.unwrap();
        let partition = TopicPartition::new("t", 0);
        let folder = data.prepare_partition(&partition, Uuid(1)).await.unwrap().join(OUTBOX_FOLDER);
        let mut outbox = Log::open(disk.shared(), &folder, LogConfig::default()).await.unwrap();
        fill(&mut outbox, 1);
        sync(&mut outbox).await.unwrap();

        let disk = disk.after_power_loss().shared();
        let data = DataFolder::open(disk.clone(), "/var/data").await.unwrap();
        assert_eq!(data.partitions().await.unwrap(), [(partition, Uuid(1))]);
        assert_holds(&Log::open(disk, folder, LogConfig::default()).await.unwrap(), [0]).await;
    }
}
