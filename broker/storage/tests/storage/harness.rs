//! Short ways to drive a log, and the disks to drive it on.

use std::path::PathBuf;
use std::sync::Arc;

use tidegate_protocol::records::*;
use tidegate_protocol::{LeaderEpoch, Offset, ProducerEpoch, ProducerId, Timestamp};
use tidegate_storage::*;

pub const NOW: Timestamp = Timestamp(1_000_000);
pub const FOLDER: &str = "/data/t-0";

/// A disk, and a folder on it that a test may use.
pub struct Place {
    pub disk: Arc<dyn Disk>,
    pub folder: PathBuf,
    _temporary: Option<tempfile::TempDir>,
}

impl Place {
    pub fn fake(disk: &FakeDisk) -> Self {
        Self::at(disk.shared(), FOLDER)
    }

    pub fn at(disk: Arc<dyn Disk>, folder: impl Into<PathBuf>) -> Self {
        Self { disk, folder: folder.into(), _temporary: None }
    }

    pub fn real(backend: IoBackend) -> Self {
        let temporary = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        Self {
            disk: open_disk(backend).unwrap().disk,
            folder: temporary.path().join("t-0"),
            _temporary: Some(temporary),
        }
    }

    pub async fn open(&self, config: &LogConfig) -> Log {
        Log::open(self.disk.clone(), &self.folder, config.clone()).await.unwrap()
    }

    pub fn files(&self, extension: &str) -> Vec<PathBuf> {
        let names = self.disk.list(&self.folder).unwrap().into_iter().map(|entry| entry.name);
        names.filter(|name| name.ends_with(extension)).map(|name| self.folder.join(name)).collect()
    }

    pub fn overwrite(&self, path: &std::path::Path, position: u64, bytes: &[u8]) {
        self.disk.file(path).write_at(&mut [std::io::IoSlice::new(bytes)], position).unwrap();
    }
}

/// Runs each named `async fn(Place)` on both real backends and on the fake disk.
macro_rules! on_every_disk {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use super::*;

            #[cfg(target_os = "linux")]
            #[tokio::test(flavor = "multi_thread")]
            async fn uring() {
                $test(Place::real(IoBackend::Uring)).await;
            }

            #[tokio::test]
            async fn threads() {
                $test(Place::real(IoBackend::Threads)).await;
            }

            #[tokio::test(start_paused = true)]
            async fn fake() {
                $test(Place::fake(&FakeDisk::new(1))).await;
            }
        }
    )*};
}
pub(crate) use on_every_disk;

pub fn small_segments(segment_bytes: u64) -> LogConfig {
    LogConfig {
        segment_bytes,
        index_interval_bytes: 200,
        retention_ms: None,
        ..LogConfig::default()
    }
}

pub fn compacted(segment_bytes: u64) -> LogConfig {
    let cleanup_policy = CleanupPolicy { delete: false, compact: true };
    LogConfig {
        cleanup_policy,
        min_cleanable_dirty_ratio: 0.0,
        delete_retention_ms: 100,
        ..small_segments(segment_bytes)
    }
}

pub type Pair<'a> = (&'a str, Option<&'a str>);

pub fn batch_with(
    header: BatchHeader,
    codec: Compression,
    time: Timestamp,
    pairs: &[Pair<'_>],
) -> Vec<u8> {
    let mut builder = BatchBuilder::with_header(header, codec);
    pairs.iter().for_each(|(key, value)| {
        builder.push(time, Some(key.as_bytes()), value.map(str::as_bytes), &[])
    });
    builder.finish()
}

pub fn batch(pairs: &[Pair<'_>]) -> Vec<u8> {
    batch_with(BatchHeader::default(), Compression::None, NOW, pairs)
}

pub fn idempotent(id: i64, base_sequence: i32) -> BatchHeader {
    BatchHeader {
        producer_id: ProducerId(id),
        producer_epoch: ProducerEpoch(0),
        base_sequence,
        ..BatchHeader::default()
    }
}

pub fn transactional(id: i64, base_sequence: i32, pairs: &[Pair<'_>]) -> Vec<u8> {
    batch_with(
        BatchHeader { attributes: Attributes::TRANSACTIONAL, ..idempotent(id, base_sequence) },
        Compression::None,
        NOW,
        pairs,
    )
}

pub fn marker(id: i64, outcome: TransactionOutcome) -> Vec<u8> {
    Marker {
        producer_id: ProducerId(id),
        producer_epoch: ProducerEpoch(0),
        coordinator_epoch: 3,
        outcome,
    }
    .to_batch(NOW)
}

pub fn routed(position: OutboxPosition, pairs: &[Pair<'_>]) -> Vec<u8> {
    let mut header = BatchHeader::default();
    position.stamp(&mut header);
    batch_with(header, Compression::None, NOW, pairs)
}

pub fn try_append(log: &mut Log, bytes: &[u8], epoch: i32) -> Result<Offset> {
    let batch = Batch::parse(bytes).unwrap();
    Ok(log.append(&batch.header, batch.payload(), LeaderEpoch(epoch), NOW)?.base_offset)
}

pub fn append_for_sync(log: &mut Log, bytes: &[u8], epoch: i32) -> Result<Offset> {
    let Batch { header, .. } = Batch::parse(bytes).unwrap();
    let payload = &bytes[BatchHeader::SIZE..];
    Ok(log.append_for_sync(&header, payload, LeaderEpoch(epoch), NOW)?.base_offset)
}

pub fn append(log: &mut Log, bytes: &[u8]) -> Offset {
    try_append(log, bytes, 0).unwrap()
}

/// Appends `count` batches of one record each, whose value is its offset.
pub fn fill(log: &mut Log, count: usize) {
    for _ in 0..count {
        append(log, &batch(&[("k", Some(&format!("{:04}", log.end_offset().0)))]));
    }
}

pub async fn sync(log: &mut Log) -> Result<()> {
    let Some(job) = log.begin_sync() else { return Ok(()) };
    log.finish_sync(job.run().await).map(drop)
}

/// Syncs the logs through the journal. Returns how many had to sync their own files.
pub async fn sync_in_round(journal: &Arc<Journal>, logs: &mut [Log]) -> Result<usize> {
    let (mut round, mut alone) = (SyncRound::new(journal.clone()), Vec::new());
    for (index, log) in logs.iter().enumerate() {
        alone.extend(log.begin_sync().and_then(|job| round.add(index, job)));
    }
    match round.run().await {
        Ok(finished) => finished
            .into_iter()
            .try_for_each(|(index, done)| logs[index].finish_sync(done).map(drop))?,
        Err(refused) => alone.extend(refused),
    }
    let count = alone.len();
    for (index, job) in alone {
        logs[index].finish_sync(job.run().await)?;
    }
    Ok(count)
}

pub async fn flush(log: &mut Log) -> Result<()> {
    let Some(job) = log.begin_flush() else { return Ok(()) };
    log.finish_sync(job.run().await).map(drop)
}

pub async fn checkpoint(log: &mut Log) -> Result<()> {
    let Some(job) = log.begin_checkpoint(log.end_offset()) else { return Ok(()) };
    log.finish_checkpoint(job.run().await)
}

pub async fn release(log: &mut Log) -> Result<()> {
    let Some(job) = log.begin_release(log.end_offset()) else { return Ok(()) };
    log.finish_checkpoint(job.run().await)
}

pub async fn truncate(log: &mut Log, offset: Offset) -> Result<()> {
    let Some(job) = log.begin_truncate(offset) else { return Ok(()) };
    log.finish_repair(job.run().await)
}

/// Returns whether there was anything to compact.
pub async fn compact(log: &mut Log, now: Timestamp) -> Result<bool> {
    let Some(job) = log.begin_compaction(log.end_offset(), now) else { return Ok(false) };
    log.finish_compaction(job.run().await).map(|()| true)
}

pub fn everything_from(offset: Offset) -> ReadRequest {
    ReadRequest {
        offset,
        max_bytes: usize::MAX,
        end_offset: Offset::MAX,
        first_batch: FirstBatch::AnySize,
    }
}

pub async fn locate(log: &Log, request: ReadRequest) -> Option<Located> {
    log.begin_read(request).unwrap().run().await.unwrap()
}

/// The batches of the whole log, from the start of its first segment.
pub async fn stored_bytes(log: &Log) -> Vec<u8> {
    let (mut bytes, mut offset) = (Vec::new(), log.first_segment_offset());
    let request = |offset| ReadRequest { max_bytes: 700, ..everything_from(offset) };
    while let Some(located) = log.begin_replica_read(request(offset)).unwrap().run().await.unwrap()
    {
        bytes.extend_from_slice(&located.range.read().await.unwrap());
        offset = located.next_offset;
    }
    bytes
}

/// A record's offset, key and value.
pub type Row = (i64, String, Option<String>);

pub fn rows_of(batch: &Batch<'_>) -> Vec<Row> {
    batch.verify_crc().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut scratch = Vec::new();
    let records = batch.records(&mut scratch, 1 << 20).unwrap().map(Result::unwrap);
    records
        .map(|record| {
            (record.offset(&batch.header).0, text(record.key.unwrap()), record.value.map(text))
        })
        .collect()
}

/// The offsets of the records and markers that can be read.
pub async fn offsets(log: &Log) -> Vec<i64> {
    let bytes = stored_bytes(log).await;
    let rows = Batches::new(&bytes).flat_map(|batch| rows_of(&batch.unwrap()));
    rows.map(|row| row.0).filter(|&offset| offset >= log.start_offset().0).collect()
}

pub async fn assert_holds(log: &Log, expected: impl IntoIterator<Item = i64>) {
    assert_eq!(offsets(log).await, Vec::from_iter(expected));
}
