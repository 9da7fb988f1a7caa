//! One broker's access to the store, with its caches.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tidegate_budget::{Budget, Share};
use tidegate_metadata::config::BrokerConfig;
use tidegate_storage::MemoryFile;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::cache::{Cache, Loading};
use crate::download::{Download, Wanted};
use crate::format::{Block, Manifest, SegmentIndex, decode, size_of_named};
use crate::objects::{Objects, RemoteError, Traffic};

const CONCURRENT_DOWNLOADS: usize = 64;
const MAX_READ_AHEAD_BYTES: usize = 64 << 20;
/// A partition counts as being read for this long after a read.
const READER_LIFETIME: Duration = Duration::from_secs(5);
/// How long a block waits for memory before the cache gives up all of its own.
const MEMORY_PATIENCE: Duration = Duration::from_millis(100);

pub struct RemoteStore {
    pub(crate) objects: Objects,
    manifests: Cache<Manifest>,
    indexes: Cache<SegmentIndex>,
    blocks: Cache<MemoryFile>,
    /// For all blocks: cached, being downloaded, or in a reply that is not yet sent.
    memory: Budget,
    cache_bytes: usize,
    downloads: Budget,
    /// When each partition's folder was last read.
    readers: Mutex<HashMap<Arc<str>, Instant>>,
}

impl RemoteStore {
    /// `None` if the settings name no store.
    pub fn open(config: &BrokerConfig) -> Result<Option<Arc<Self>>, String> {
        if config.remote_url.is_empty() {
            return Ok(None);
        }
        let eighth = config.remote_cache_bytes as usize / 8;
        Ok(Some(Arc::new(Self {
            objects: Objects::new(config)?,
            manifests: Cache::new(eighth / 2),
            indexes: Cache::new(eighth / 2),
            blocks: Cache::new(eighth * 4),
            memory: Budget::new(eighth * 7),
            cache_bytes: eighth * 4,
            downloads: Budget::new(CONCURRENT_DOWNLOADS),
            readers: Mutex::default(),
        })))
    }

    pub fn traffic(&self) -> &Traffic {
        &self.objects.traffic
    }

    pub(crate) fn manifest(self: &Arc<Self>, folder: &str, name: &str) -> Loading<Manifest> {
        self.described(&self.manifests, folder, name)
    }

    /// Caches one that was just written, so that no reader waits for it.
    pub(crate) fn keep_manifest(&self, folder: &str, name: &str, manifest: Manifest) {
        let path = format!("{folder}/{name}");
        drop(self.manifests.get(&path, size_of_named(name), || std::future::ready(Ok(manifest))));
    }

    pub(crate) fn index(self: &Arc<Self>, folder: &str, name: &str) -> Loading<SegmentIndex> {
        self.described(&self.indexes, folder, name)
    }

    fn described<T: DeserializeOwned + Send + Sync + 'static>(
        self: &Arc<Self>,
        cache: &Cache<T>,
        folder: &str,
        name: &str,
    ) -> Loading<T> {
        let path = format!("{folder}/{name}");
        cache.get(&path, size_of_named(name), || {
            let (store, path, name) = (self.clone(), path.clone(), name.to_owned());
            async move {
                let _turn = store.downloads.take(1).await;
                decode(&name, &store.objects.get(&path).await?)
                    .ok_or_else(|| store.objects.damaged(&path))
            }
        })
    }

    /// Begins to load these blocks of one object. Neighbours share a call, because a store spends
    /// more on a call than on a block's bytes.
    pub(crate) fn blocks(
        self: &Arc<Self>,
        path: &str,
        blocks: &[Block],
    ) -> Vec<Loading<MemoryFile>> {
        let mut runs = Vec::<Vec<Wanted>>::new();
        let loadings = blocks.iter().map(|&block| {
            self.blocks.get(
                &format!("{path}@{}", block.position),
                block.size_bytes as usize,
                || {
                    let (sender, receiver) = oneshot::channel();
                    match runs.last_mut() {
                        Some(run) if run[run.len() - 1].0.end_position() == block.position => {
                            run.push((block, sender))
                        }
                        _ => runs.push(vec![(block, sender)]),
                    }
                    async {
                        receiver.await.unwrap_or_else(|_| {
                            Err(RemoteError("the download was cut short".into()))
                        })
                    }
                },
            )
        });
        let loadings = loadings.collect();
        for run in runs {
            self.objects.downloads.runtime.spawn(self.clone().download(path.to_owned(), run));
        }
        loadings
    }

    async fn download(self: Arc<Self>, path: String, run: Vec<Wanted>) {
        let range = run[0].0.position..run[run.len() - 1].0.end_position();
        // Unsent replies may hold the memory for long, and manifests must not wait for them.
        let memory = self.take_memory((range.end - range.start) as usize).await;
        let _turn = self.downloads.take(1).await;
        let mut download = Download::new(run, memory, || self.objects.damaged(&path));
        let outcome = self.objects.stream(&path, range, |part| download.add(part)).await;
        download.end(outcome.err());
    }

    async fn take_memory(&self, size_bytes: usize) -> Share {
        let mut taking = std::pin::pin!(self.memory.take(size_bytes));
        loop {
            match tokio::time::timeout(MEMORY_PATIENCE, &mut taking).await {
                Ok(share) => return share,
                Err(_) => self.blocks.clear(),
            }
        }
    }

    /// How far to read ahead for this partition. All together stay within half of the cache, so that
    /// no block is dropped before it is used.
    pub(crate) fn read_ahead_bytes(&self, folder: &Arc<str>) -> usize {
        let (readers, now) = (&mut *self.readers.lock(), Instant::now());
        readers.insert(folder.clone(), now);
        readers.retain(|_, read_at| now - *read_at < READER_LIFETIME);
        (self.cache_bytes / 2 / readers.len()).min(MAX_READ_AHEAD_BYTES)
    }
}
