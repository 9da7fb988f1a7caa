//! Prepares a remote log's next version.

use bytes::Bytes;
use tidegate_metadata::RemoteLog;
use tidegate_protocol::records::{Batches, crc32c};
use tidegate_protocol::{LeaderEpoch, Offset, Timestamp};
use tidegate_storage::AbortedTransaction;

use crate::folder::Folder;
use crate::format::{
    BATCHES, Block, INDEX, MANIFEST, Manifest, PAGE, Part, SegmentIndex, batches_of, encode,
    new_stem,
};
use crate::objects::Result;

/// The usual size of a block. A single batch may be larger.
pub const BLOCK_BYTES: usize = 1 << 20;
/// A manifest is written anew for each segment, so it keeps only the newest few itself.
const PAGE_SEGMENTS: usize = 128;

/// The batches that follow the remote log, in blocks.
pub struct Upload {
    pub blocks: Vec<Bytes>,
    pub aborted: Vec<AbortedTransaction>,
}

#[derive(Clone, Copy)]
pub struct Retention {
    pub ms: Option<i64>,
    /// What the remote log may take, which is what the newer local records leave of the limit.
    pub bytes: Option<u64>,
    pub now: Timestamp,
}

impl Retention {
    pub fn is_due(&self, log: &RemoteLog) -> bool {
        log.start > log.listed_start
            || log
                .oldest
                .is_some_and(|(size_bytes, time)| self.drops(size_bytes, time, log.size_bytes))
    }

    fn drops(&self, oldest_bytes: u64, latest_time: Timestamp, total_bytes: u64) -> bool {
        self.ms.is_some_and(|ms| self.now.ms_since(latest_time) > ms)
            || self.bytes.is_some_and(|limit| total_bytes - oldest_bytes >= limit)
    }
}

pub struct Draft {
    folder: Folder,
    epoch: LeaderEpoch,
    log: RemoteLog,
    parts: Vec<Part>,
    /// The objects that only the last version uses.
    obsolete: Vec<String>,
}

impl Draft {
    pub async fn after(folder: &Folder, log: &RemoteLog, epoch: LeaderEpoch) -> Result<Self> {
        let (parts, obsolete) =
            (folder.manifest_of(log).await?.parts.clone(), Vec::from_iter(log.manifest.clone()));
        Ok(Self {
            folder: folder.clone(),
            epoch,
            log: RemoteLog { version: log.version + 1, ..log.clone() },
            parts,
            obsolete,
        })
    }

    async fn put(&self, name: &str, parts: Vec<Bytes>) -> Result<()> {
        self.folder.store.objects.put(&format!("{}/{name}", self.folder.path), parts).await
    }

    async fn put_manifest(&self, ending: &str, parts: Vec<Part>) -> Result<String> {
        let manifest = Manifest { start: self.log.start, parts };
        let (name, bytes) = encode(&new_stem(self.epoch, self.log.version), ending, &manifest);
        self.put(&name, vec![bytes]).await?;
        self.folder.store.keep_manifest(&self.folder.path, &name, manifest);
        Ok(name)
    }

    pub async fn add(&mut self, Upload { blocks, aborted }: Upload, now: Timestamp) -> Result<()> {
        let (mut position, mut listed) = (0, Vec::new());
        for bytes in &blocks {
            let headers = Batches::new(bytes)
                .flatten()
                .map(|batch| (batch.header.next_offset(), batch.header.max_timestamp));
            let (end, max_timestamp) = headers
                .fold((Offset::ZERO, Timestamp::NONE), |(_, latest), (end, time)| {
                    (end, time.max(latest))
                });
            listed.push(Block {
                end,
                position,
                size_bytes: bytes.len() as u32,
                crc: crc32c(bytes),
                max_timestamp,
            });
            position += bytes.len() as u64;
            tokio::task::yield_now().await;
        }
        let Some((end, max_timestamp)) =
            listed.last().map(|it| it.end).zip(listed.iter().map(|it| it.max_timestamp).max())
        else {
            return Ok(());
        };
        let aborted =
            aborted.iter().map(|it| (it.producer_id, it.first_offset, it.marker_offset)).collect();
        let (name, index) = encode(
            &new_stem(self.epoch, self.log.version),
            INDEX,
            &SegmentIndex { blocks: listed, aborted },
        );
        let batches = batches_of(&name);
        tokio::try_join!(self.put(&batches, blocks), self.put(&name, vec![index]))?;
        let latest_time = if max_timestamp.is_set() { max_timestamp } else { now };
        self.parts.push(Part { name, end, size_bytes: position, max_timestamp, latest_time });
        (self.log.end, self.log.size_bytes) = (end, self.log.size_bytes + position);
        self.fold_into_page().await
    }

    /// The oldest segment always stays in the manifest itself, for [`RemoteLog::oldest`].
    async fn fold_into_page(&mut self) -> Result<()> {
        let first = self.parts.iter().rposition(Part::is_page).unwrap_or(0) + 1;
        if self.parts.len() < first + PAGE_SEGMENTS {
            return Ok(());
        }
        let segments = self.parts.split_off(first);
        let latest = |time: fn(&Part) -> Timestamp| {
            segments.iter().map(time).fold(Timestamp::NONE, Ord::max)
        };
        let (max_timestamp, latest_time) =
            (latest(|it| it.max_timestamp), latest(|it| it.latest_time));
        let size_bytes = segments.iter().map(|it| it.size_bytes).sum();
        let name = self.put_manifest(PAGE, segments).await?;
        self.parts.push(Part { name, end: self.log.end, size_bytes, max_timestamp, latest_time });
        Ok(())
    }

    /// Drops the oldest segments that are below the start or past retention.
    pub async fn trim(&mut self, retention: Retention) -> Result<()> {
        while let Some(oldest) = self.parts.first().cloned() {
            if oldest.is_page() {
                let page = self.folder.store.manifest(&self.folder.path, &oldest.name).await?;
                self.parts.splice(..1, page.parts.clone());
            } else if oldest.end <= self.log.start
                || retention.drops(oldest.size_bytes, oldest.latest_time, self.log.size_bytes)
            {
                (self.log.start, self.log.size_bytes) =
                    (self.log.start.max(oldest.end), self.log.size_bytes - oldest.size_bytes);
                self.obsolete.push(batches_of(&self.parts.remove(0).name));
            } else {
                break;
            }
            self.obsolete.push(oldest.name);
        }
        Ok(())
    }

    /// The log's new start, and the objects that hold the batches below it, oldest first.
    pub fn dropped_batches(&self) -> (Offset, Vec<String>) {
        let names = self.obsolete.iter().filter(|name| name.ends_with(BATCHES));
        (self.log.start, names.cloned().collect())
    }

    /// Writes the manifest. Returns the new version, and the objects to delete once it is recorded.
    pub async fn finish(self) -> Result<(RemoteLog, Vec<String>)> {
        let name = self.put_manifest(MANIFEST, self.parts.clone()).await?;
        let manifest = Manifest { start: self.log.start, parts: self.parts };
        Ok((manifest.sum_up(name, self.log), self.obsolete))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tidegate_metadata::PartitionId;
    use tidegate_metadata::config::StaticConfig;
    use tidegate_protocol::Uuid;
    use tidegate_protocol::records::{BatchBuilder, BatchHeader, Compression};
    use tidegate_storage::{FirstBatch, ReadRequest, TimeQuery};

    use super::*;
    use crate::RemoteStore;

    const EPOCH: LeaderEpoch = LeaderEpoch(3);
    const KEEP: Retention = Retention { ms: None, bytes: None, now: Timestamp(0) };

    /// One record, whose time is ten times its offset. That of offset 5 is the latest of all.
    fn segment(offset: i64) -> Upload {
        let header = BatchHeader { base_offset: Offset(offset), ..Default::default() };
        let mut builder = BatchBuilder::with_header(header, Compression::None);
        builder.push(
            Timestamp(if offset == 5 { 99_999 } else { offset * 10 }),
            None,
            Some(b"value"),
            &[],
        );
        Upload { blocks: vec![builder.finish().into()], aborted: Vec::new() }
    }

    async fn change(
        folder: &Folder,
        log: &RemoteLog,
        added: std::ops::Range<i64>,
        retention: Retention,
    ) -> RemoteLog {
        let mut draft = Draft::after(folder, log, EPOCH).await.unwrap();
        for offset in added {
            draft.add(segment(offset), Timestamp(0)).await.unwrap();
        }
        draft.trim(retention).await.unwrap();
        let (log, obsolete) = draft.finish().await.unwrap();
        folder.delete(obsolete).await.unwrap();
        log
    }

    fn store_in(root: &tempfile::TempDir) -> Arc<RemoteStore> {
        let url = [("remote.storage.url".into(), format!("file://{}", root.path().display()))];
        RemoteStore::open(&StaticConfig::new(url.into()).unwrap().broker).unwrap().unwrap()
    }

    #[tokio::test]
    async fn a_copy_starts_after_the_oldest_segments_that_are_gone_and_fails_for_any_other() {
        let root = tempfile::tempdir().unwrap();
        let [source, copy] = [2, 3].map(|topic| {
            Folder::new(&store_in(&root), Uuid(1), PartitionId { topic: Uuid(topic), index: 0 })
        });
        let log = change(&source, &RemoteLog::default(), 0..5, KEEP).await;
        let mut draft = Draft::after(&source, &log, EPOCH).await.unwrap();
        draft.trim(Retention { bytes: Some(log.size_bytes / 5), ..KEEP }).await.unwrap();
        let (start, dropped) = draft.dropped_batches();
        assert_eq!((start, dropped.len()), (Offset(4), 4));

        source.delete_in_order(dropped[..2].into()).await.unwrap();
        let copied = copy.copy_from(&source).await.unwrap().1.unwrap();
        assert_eq!((copied.start, copied.end), (Offset(2), Offset(5)));
        source.delete_in_order(dropped[3..].into()).await.unwrap();
        assert!(copy.copy_from(&source).await.is_err());
    }

    #[tokio::test]
    async fn a_long_log_has_a_short_manifest_and_is_read_and_trimmed_through_its_pages() {
        let root = tempfile::tempdir().unwrap();
        let store = store_in(&root);
        let folder = Folder::new(&store, Uuid(1), PartitionId { topic: Uuid(2), index: 0 });
        let mut log = change(&folder, &RemoteLog::default(), 0..270, KEEP).await;
        assert_eq!(folder.manifest_of(&log).await.unwrap().parts.len(), 1 + 2 + 13);
        for offset in (0..270).map(Offset) {
            let request = ReadRequest {
                offset,
                max_bytes: 1,
                end_offset: Offset::MAX,
                first_batch: FirstBatch::AnySize,
            };
            assert_eq!(
                folder.read(&Arc::new(log.clone()), request).await.unwrap().unwrap().next_offset,
                offset + 1
            );
        }
        for (query, start, expected) in [
            (TimeQuery::AtOrAfter(Timestamp(1995)), 6, 200),
            (TimeQuery::Max, 0, 5),
            (TimeQuery::Max, 6, 269),
        ] {
            let found = folder.lookup(&log, query, Offset(start)..log.end, 1 << 20).await.unwrap();
            assert_eq!(found.unwrap().offset, Offset(expected), "{query:?} from {start}");
        }

        // A leader that fails leaves objects that nothing lists. A later one's are not this one's to delete.
        for epoch in [EPOCH, LeaderEpoch(4)] {
            Draft::after(&folder, &log, epoch)
                .await
                .unwrap()
                .add(segment(270), Timestamp(0))
                .await
                .unwrap();
        }
        let retention = Retention { bytes: Some(log.size_bytes / 270 * 100), ..KEEP };
        assert!(retention.is_due(&log) && !KEEP.is_due(&log));
        log = change(&folder, &log, 0..0, retention).await;
        assert_eq!((log.start, retention.is_due(&log)), (Offset(170), false));
        let names = folder.own_objects(&log).await.unwrap();
        folder.delete(folder.orphans(names, &log, EPOCH).await.unwrap()).await.unwrap();
        assert_eq!(store.objects.list(&folder.path).await.unwrap().0.len(), 100 * 2 + 1 + 2);

        let retention = Retention { ms: Some(500), now: Timestamp(2500), ..KEEP };
        assert!(retention.is_due(&log));
        log = change(&folder, &log, 0..0, retention).await;
        assert_eq!((log.start, retention.is_due(&log)), (Offset(200), false));
    }
}
