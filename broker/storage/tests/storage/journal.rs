//! Many logs that share one journal.

use std::path::{Path, PathBuf};

use tidegate_protocol::{Offset, TopicId, TopicPartition};
use tidegate_storage::*;

use crate::harness::*;

const LIMIT_BYTES: u64 = 1 << 20;
/// Its groups have room for more than a log may give them.
const ROOMY_LIMIT_BYTES: u64 = 64 << 20;

struct Broker {
    folder: DataFolder,
    logs: Vec<Log>,
}

impl Broker {
    /// Each log has had its first sync, which cannot use the journal.
    async fn start(disk: std::sync::Arc<dyn Disk>, path: &Path, logs: i32) -> Self {
        let folder = DataFolder::open(disk, path).await.unwrap();
        folder.journal().set_limit(LIMIT_BYTES);
        let mut broker = Self { folder, logs: Vec::new() };
        for index in 0..logs {
            let name = TopicPartition::new("t", index);
            let path = broker.folder.prepare_partition(&name, TopicId::default()).await.unwrap();
            broker.logs.push(Log::open(broker.folder.store(), path, config()).await.unwrap());
        }
        assert_eq!(broker.write(1).await, logs as usize);
        broker
    }

    async fn on(disk: &FakeDisk, logs: i32) -> Self {
        Self::start(disk.shared(), "/data".as_ref(), logs).await
    }

    /// Adds records to every log and syncs them. Returns how many logs synced their own files.
    async fn write(&mut self, records: usize) -> usize {
        self.logs.iter_mut().for_each(|log| fill(log, records));
        sync_in_round(self.folder.journal(), &mut self.logs).await.unwrap()
    }

    /// The same, for the first log alone.
    async fn write_sized(&mut self, batches: usize, value_bytes: usize) -> usize {
        let sized = batch(&[("k", Some(&"v".repeat(value_bytes)))]);
        (0..batches).for_each(|_| _ = append(&mut self.logs[0], &sized));
        self.write(0).await
    }

    async fn trim(&mut self) {
        self.folder.journal().begin_trim();
        for log in self.logs.iter_mut().filter(|log| log.wants_flush()) {
            flush(log).await.unwrap();
        }
        self.folder.journal().remove_unused_files().await.unwrap();
    }
}

fn config() -> LogConfig {
    small_segments(20_000)
}

fn journal_files(disk: &FakeDisk) -> Vec<(PathBuf, u64)> {
    let folder = Path::new("/data/journal");
    let entries = disk.shared().list(folder).unwrap_or_default().into_iter();
    entries.map(|entry| (folder.join(entry.name), entry.size_bytes)).collect()
}

async fn reopen(disk: &FakeDisk, index: usize, point: RecoveryPoint) -> Result<Log> {
    let folder = DataFolder::open(disk.shared(), "/data").await.unwrap();
    Log::open_at(folder.store(), format!("/data/t-{index}"), config(), point).await
}

async fn assert_survives_power_loss(disk: &FakeDisk, logs: &[Log]) {
    let disk = disk.after_power_loss();
    for (index, log) in logs.iter().enumerate() {
        let reopened = reopen(&disk, index, log.recovery_point()).await.unwrap();
        assert_holds(&reopened, 0..log.end_offset().0).await;
    }
}

/// Emptying the segments stands in for a power loss.
async fn the_journal_restores_what_segments_lose(place: Place) {
    let mut broker = Broker::start(place.disk.clone(), &place.folder, 3).await;
    let first_bytes = broker.logs[0].size_bytes();
    for _ in 0..100 {
        assert_eq!(broker.write(3).await, 0);
    }
    for log in &broker.logs {
        let place = Place::at(place.disk.clone(), log.folder());
        let segments = place.files(".log");
        assert!(segments.len() > 1);
        place.disk.file(&segments[0]).truncate(first_bytes).unwrap();
        segments[1..].iter().for_each(|path| place.disk.remove_file(path).unwrap());
    }
    drop(broker);
    for log in &Broker::start(place.disk.clone(), &place.folder, 3).await.logs {
        assert_holds(log, 0..302).await;
    }
}

on_every_disk!(the_journal_restores_what_segments_lose);

#[tokio::test(start_paused = true)]
async fn one_sync_answers_every_log() {
    let disk = FakeDisk::new(1);
    let mut broker = Broker::on(&disk, 50).await;
    broker.write(1).await;
    let before = disk.steps();
    assert_eq!(broker.write(1).await, 0);
    assert_eq!(disk.steps() - before, 50 + 2, "an append to each log, one write and one sync");
    assert_survives_power_loss(&disk, &broker.logs).await;
}

#[tokio::test(start_paused = true)]
async fn a_large_batch_is_written_once() {
    let disk = FakeDisk::new(1);
    let mut broker = Broker::on(&disk, 1).await;
    broker.folder.journal().set_limit(ROOMY_LIMIT_BYTES);
    for _ in 0..3 {
        assert_eq!(broker.write_sized(1, 200_000).await, 0);
    }
    let before = broker.folder.journal().written_bytes();
    assert_eq!(broker.write_sized(1, 300_000).await, 1);
    assert_eq!(broker.folder.journal().written_bytes(), before);
    assert_eq!(broker.write(1).await, 0);
    assert_survives_power_loss(&disk, &broker.logs).await;
}

#[tokio::test(start_paused = true)]
async fn a_burst_does_not_wait_for_a_flush_of_more_than_itself() {
    let disk = FakeDisk::new(1);
    let mut broker = Broker::on(&disk, 1).await;
    broker.folder.journal().set_limit(ROOMY_LIMIT_BYTES);
    // Each is the number of batches, and whether the log syncs its own files.
    for (batches, alone) in [(20, 0), (20, 0), (30, 0), (50, 0), (60, 1), (20, 0), (30, 1)] {
        assert_eq!(broker.write_sized(batches, 10_000).await, alone, "{batches}");
        assert_survives_power_loss(&disk.copy(), &broker.logs).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_journal_stays_within_its_limit_whether_or_not_it_is_trimmed() {
    for is_trimmed in [true, false] {
        let disk = FakeDisk::new(1);
        let mut broker = Broker::on(&disk, 4).await;
        // This log pins the first file, and is never written again.
        broker.write(1).await;
        let mut quiet = broker.logs.split_off(3);
        let mut alone = 0;
        for _ in 0..600 {
            alone += broker.write(1).await;
            if is_trimmed {
                broker.logs.append(&mut quiet);
                broker.trim().await;
                quiet = broker.logs.split_off(3);
            }
            assert!(journal_files(&disk).iter().map(|file| file.1).sum::<u64>() <= LIMIT_BYTES);
        }
        assert!(broker.folder.journal().written_bytes() > 2 * LIMIT_BYTES);
        assert_eq!(alone == 0, is_trimmed, "{alone}");
        broker.logs.append(&mut quiet);
        assert_survives_power_loss(&disk, &broker.logs).await;
    }
}

#[tokio::test(start_paused = true)]
async fn logs_sync_their_own_files_while_the_journal_cannot_be_written() {
    let disk = FakeDisk::new(1);
    let mut broker = Broker::on(&disk, 3).await;
    broker.write(1).await;
    disk.fail_syncs(1);
    assert_eq!(broker.write(1).await, 3);
    assert_eq!(broker.write(1).await, 3);
    tokio::time::sleep(std::time::Duration::from_secs(11)).await;
    assert_eq!(broker.write(1).await, 0);
    assert_survives_power_loss(&disk, &broker.logs).await;
}

#[tokio::test(start_paused = true)]
async fn a_nearly_full_disk_gets_the_journals_space_back() {
    let disk = FakeDisk::new(1);
    let mut broker = Broker::on(&disk, 2).await;
    for _ in 0..40 {
        broker.write(1).await;
    }
    assert!(journal_files(&disk).len() > 1);
    disk.set_capacity(Some(disk.used_bytes() + LIMIT_BYTES / 2));
    for _ in 0..40 {
        broker.write(1).await;
        broker.trim().await;
    }
    assert_eq!(journal_files(&disk), []);
    assert_survives_power_loss(&disk, &broker.logs).await;
}

#[tokio::test(start_paused = true)]
async fn a_failed_flush_is_repaired_from_the_journal() {
    for is_killed in [false, true] {
        let disk = FakeDisk::new(1);
        let mut broker = Broker::on(&disk, 1).await;
        broker.write(9).await;
        let log = &mut broker.logs[0];
        disk.fail_syncs(1);
        flush(log).await.unwrap_err();
        // The kernel drops the pages that it could not write.
        disk.shared().file(&Place::fake(&disk).files(".log")[0]).truncate(100).unwrap();
        if is_killed {
            let disk = disk.after_kill();
            reopen(&disk, 0, log.recovery_point()).await.unwrap();
            assert_survives_power_loss(&disk, &broker.logs).await;
        } else {
            let repair = log.begin_repair().unwrap();
            log.finish_repair(repair.run().await).unwrap();
            assert_eq!(log.end_offset(), Offset(10));
            assert_survives_power_loss(&disk, &broker.logs).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_truncation_reads_no_journal_and_its_records_stay_gone() {
    for seed in 0..20 {
        let disk = FakeDisk::new(seed);
        let mut broker = Broker::on(&disk, 1).await;
        for _ in 0..9 {
            broker.write(1).await;
        }
        let before = disk.bytes_read();
        truncate(&mut broker.logs[0], Offset(4)).await.unwrap();
        assert!(disk.bytes_read() - before < 4096);
        assert_survives_power_loss(&disk, &broker.logs).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_partition_frees_its_files_and_does_not_return() {
    let disk = FakeDisk::new(1);
    let mut broker = Broker::on(&disk, 1).await;
    for _ in 0..40 {
        broker.write(1).await;
    }
    let (journal, name) = (broker.folder.journal(), TopicPartition::new("t", 0));
    broker.logs[0].close().await;
    assert!(journal.used_bytes() > LIMIT_BYTES / 16);
    broker.folder.delete_partition(&name).await.unwrap();
    assert_eq!(journal.used_bytes(), LIMIT_BYTES / 16, "only the file that is being written");
    broker.folder.prepare_partition(&name, TopicId::default()).await.unwrap();
    let reopened = reopen(&disk.after_kill(), 0, RecoveryPoint::default()).await.unwrap();
    assert_eq!(reopened.end_offset(), Offset::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_clean_stop_removes_the_journal_unless_a_log_needs_it() {
    for is_checkpointed in [true, false] {
        let disk = FakeDisk::new(1);
        let mut broker = Broker::on(&disk, 1).await;
        broker.write(5).await;
        if is_checkpointed {
            checkpoint(&mut broker.logs[0]).await.unwrap();
        }
        let point = broker.logs[0].recovery_point();
        broker.logs[0].close().await;
        broker.folder.mark_clean_stop().await.unwrap();
        assert_eq!(journal_files(&disk).is_empty(), is_checkpointed);
        assert_holds(&reopen(&disk.after_power_loss(), 0, point).await.unwrap(), 0..6).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_flipped_bit_is_reported_as_damage_to_one_log_at_most() {
    let disk = FakeDisk::new(1);
    let mut broker = Broker::on(&disk, 2).await;
    let first_bytes = broker.logs[0].size_bytes();
    broker.write(1).await;
    broker.write(1).await;
    let mut damaged = 0;
    for byte in (0..300).chain(4096..4400) {
        let disk = disk.copy().after_kill();
        disk.flip_bit(&journal_files(&disk)[0].0, byte * 8 + byte % 8).unwrap();
        let segment = |index| PathBuf::from(format!("/data/t-{index}/{:020}.log", 0));
        (0..2).for_each(|index| disk.shared().file(&segment(index)).truncate(first_bytes).unwrap());
        let before = damaged;
        for (index, log) in broker.logs.iter().enumerate() {
            match reopen(&disk, index, log.recovery_point()).await {
                Ok(reopened) => assert_holds(&reopened, 0..3).await,
                Err(error) => {
                    assert!(error.is_damage(), "{error}");
                    damaged += 1;
                }
            }
        }
        assert!(damaged - before <= 1, "byte {byte}");
    }
    assert!(damaged > 400, "{damaged}");
}

#[tokio::test(start_paused = true)]
async fn old_entries_spare_a_compacted_segment_even_if_the_checkpoint_is_lost() {
    let disk = FakeDisk::new(1);
    let mut broker = Broker::on(&disk, 1).await;
    broker.logs[0].set_config(compacted(400));
    for _ in 0..20 {
        assert_eq!(broker.write(1).await, 0);
    }
    assert!(compact(&mut broker.logs[0], NOW).await.unwrap());
    checkpoint(&mut broker.logs[0]).await.unwrap();
    let disk = disk.after_kill();
    let place = Place::fake(&disk);
    place.disk.remove_file(&place.folder.join("checkpoint")).unwrap();
    let before = place.disk.list(&place.folder).unwrap();
    DataFolder::open(disk.shared(), "/data").await.unwrap();
    assert_eq!(place.disk.list(&place.folder).unwrap(), before);
}

/// A log that uses the journal, with ten unsynced batches of which nine are gathered.
async fn with_gathered_batches(disk: &FakeDisk) -> Broker {
    let mut broker = Broker::on(disk, 1).await;
    broker.write(1).await;
    let before = disk.steps();
    for offset in 2..12 {
        let bytes = batch(&[("k", Some(&format!("{offset:04}")))]);
        append_for_sync(&mut broker.logs[0], &bytes, 0).unwrap();
    }
    assert_eq!(disk.steps() - before, 1);
    broker
}

#[tokio::test(start_paused = true)]
async fn whatever_needs_gathered_batches_writes_them_first() {
    for need in ["sync", "read", "append", "roll", "file check", "checkpoint", "truncation"] {
        let disk = FakeDisk::new(1);
        let mut broker = with_gathered_batches(&disk).await;
        let log = &mut broker.logs[0];
        match need {
            "sync" => assert_eq!(broker.write(0).await, 0),
            "read" => assert_holds(log, 0..12).await,
            "append" => fill(log, 1),
            "roll" => {
                log.set_config(small_segments(100));
                fill(log, 1);
            }
            "file check" => {
                let done = log.begin_file_check().unwrap().run().await;
                assert!(log.finish_file_check(done).unwrap().unwrap());
            }
            "checkpoint" => checkpoint(log).await.unwrap(),
            _ => truncate(log, Offset(11)).await.unwrap(),
        }
        let reopened = reopen(&disk.after_kill(), 0, RecoveryPoint::default()).await.unwrap();
        assert_holds(&reopened, 0..broker.logs[0].end_offset().0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_round_reads_back_only_the_batches_that_were_not_gathered() {
    let disk = FakeDisk::new(1);
    let mut broker = with_gathered_batches(&disk).await;
    let (before, batch_bytes) = (disk.bytes_read(), broker.logs[0].unsynced_bytes() / 10);
    assert_eq!(broker.write(0).await, 0);
    assert_eq!(disk.bytes_read() - before, batch_bytes);
    assert_survives_power_loss(&disk, &broker.logs).await;
}

#[tokio::test(start_paused = true)]
async fn gathered_batches_that_cannot_be_written_fail_their_sync_and_cost_no_other() {
    let disk = FakeDisk::new(1);
    let mut broker = with_gathered_batches(&disk).await;
    disk.set_capacity(Some(disk.used_bytes() + 100));
    sync_in_round(broker.folder.journal(), &mut broker.logs).await.unwrap_err();
    let log = &mut broker.logs[0];
    assert_eq!(log.synced_offset(), Offset(2));
    let repair = log.begin_repair().unwrap();
    log.finish_repair(repair.run().await).unwrap();
    assert_holds(log, 0..3).await;
}
