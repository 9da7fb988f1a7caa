//! The calls to the store. Each has a time limit, and is counted.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, PutPayload};
use tidegate_metadata::config::BrokerConfig;
use tidegate_protocol::{ApiError, ErrorCode};
use tidegate_storage::StorageError;

use crate::connect::connect;
use crate::thread::StoreThread;

/// Live traffic goes before the readers of old records.
const DOWNLOAD_NICENESS: i32 = 10;
/// The clouds' usual stores never answer this soon.
const NEAR_ANSWER: Duration = Duration::from_millis(5);
const READ_LIMIT: Duration = Duration::from_secs(15);
const WRITE_LIMIT: Duration = Duration::from_secs(120);
const CONCURRENT_DELETES: usize = 16;
/// No write to a folder takes this long.
const STAGING_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug)]
pub struct RemoteError(pub(crate) String);

pub(crate) type Result<T> = std::result::Result<T, RemoteError>;

impl From<RemoteError> for StorageError {
    fn from(RemoteError(reason): RemoteError) -> Self {
        Self::Unavailable { folder: "remote storage".into(), reason }
    }
}

impl From<RemoteError> for ApiError {
    fn from(RemoteError(reason): RemoteError) -> Self {
        ErrorCode::KAFKA_STORAGE_ERROR.because(format!("remote storage: {reason}"))
    }
}

#[derive(Debug, Default)]
pub struct Traffic {
    pub uploaded_bytes: AtomicU64,
    pub downloaded_bytes: AtomicU64,
    /// Calls that failed, and objects that did not match their checksums.
    pub failures: AtomicU64,
}

pub(crate) struct Objects {
    store: Arc<dyn ObjectStore>,
    /// Set if the store is a folder.
    root: Option<PathBuf>,
    pub traffic: Traffic,
    /// Only a change of this is logged.
    is_failing: AtomicBool,
    is_near: AtomicBool,
    /// Signing an upload hashes all of it in one step.
    uploads: StoreThread,
    pub downloads: StoreThread,
}

impl Objects {
    pub fn new(config: &BrokerConfig) -> std::result::Result<Self, String> {
        let connect = || connect(config).map_err(|fault| format!("remote.storage.url: {fault}"));
        let (store, root) = connect()?;
        Ok(Self {
            store,
            root,
            traffic: Traffic::default(),
            is_failing: false.into(),
            is_near: false.into(),
            uploads: StoreThread::start("uploads", 0, connect()?.0)?,
            downloads: StoreThread::start("downloads", DOWNLOAD_NICENESS, connect()?.0)?,
        })
    }

    async fn call<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        let outcome = match tokio::time::timeout(limit, call).await {
            Ok(outcome) => outcome.map_err(|error| error.to_string()),
            Err(_) => Err(format!("there was no answer within {limit:?}")),
        };
        self.traffic.failures.fetch_add(outcome.is_err().into(), Relaxed);
        match (self.is_failing.swap(outcome.is_err(), Relaxed), &outcome) {
            (false, Err(reason)) => tracing::warn!(reason, "a call to remote storage has failed"),
            (true, Ok(_)) => tracing::info!("remote storage answers again"),
            _ => {}
        }
        outcome.map_err(RemoteError)
    }

    /// Whether the store has ever answered as quickly as only one on the same network can.
    pub fn is_near(&self) -> bool {
        self.is_near.load(Relaxed)
    }

    pub fn damaged(&self, path: &str) -> RemoteError {
        self.traffic.failures.fetch_add(1, Relaxed);
        RemoteError(format!("the object {path} is damaged"))
    }

    pub async fn put(&self, path: &str, parts: Vec<Bytes>) -> Result<()> {
        let payload = PutPayload::from_iter(parts);
        let size_bytes = payload.content_length() as u64;
        let (store, path) = (self.uploads.store.clone(), Path::from(path));
        // The upload is cancelled when its handle is dropped.
        let (putting, outcome) = async move { store.put(&path, payload).await }.remote_handle();
        self.uploads.runtime.spawn(putting);
        self.call(WRITE_LIMIT, outcome).await?;
        self.traffic.uploaded_bytes.fetch_add(size_bytes, Relaxed);
        Ok(())
    }

    pub async fn get(&self, path: &str) -> Result<Bytes> {
        let getting = async { self.store.get(&Path::from(path)).await?.bytes().await };
        let started = Instant::now();
        let bytes = self.call(READ_LIMIT, getting).await?;
        self.is_near.fetch_or(started.elapsed() < NEAR_ANSWER, Relaxed);
        self.traffic.downloaded_bytes.fetch_add(bytes.len() as u64, Relaxed);
        Ok(bytes)
    }

    /// Gets a range in one call, and gives `take` its bytes as they arrive. It runs on `downloads`.
    pub async fn stream(
        &self,
        path: &str,
        range: Range<u64>,
        mut take: impl FnMut(&[u8]),
    ) -> Result<()> {
        let options = GetOptions { range: Some(range.into()), ..Default::default() };
        let path = Path::from(path);
        let getting = self.downloads.store.get_opts(&path, options);
        let mut parts = self.call(READ_LIMIT, getting).await?.into_stream();
        while let Some(part) = self.call(READ_LIMIT, parts.try_next()).await? {
            self.traffic.downloaded_bytes.fetch_add(part.len() as u64, Relaxed);
            take(&part);
        }
        Ok(())
    }

    pub async fn copy(&self, from: String, to: String) -> Result<()> {
        self.call(WRITE_LIMIT, self.store.copy(&Path::from(from), &Path::from(to))).await
    }

    /// The names of the objects and of the folders that are directly in `folder`.
    pub async fn list(&self, folder: &str) -> Result<(Vec<String>, Vec<String>)> {
        let listed = self
            .call(WRITE_LIMIT, self.store.list_with_delimiter(Some(&Path::from(folder))))
            .await?;
        let name = |path: &Path| path.filename().map(String::from);
        Ok((
            listed.objects.iter().filter_map(|it| name(&it.location)).collect(),
            listed.common_prefixes.iter().filter_map(name).collect(),
        ))
    }

    pub async fn delete(&self, folder: &str, names: Vec<String>) -> Result<()> {
        let deleting = stream::iter(names).map(|name| {
            let path = Path::from(format!("{folder}/{name}"));
            self.call(READ_LIMIT, async move {
                match self.store.delete(&path).await {
                    Err(object_store::Error::NotFound { .. }) => Ok(()),
                    outcome => outcome,
                }
            })
        });
        deleting.buffer_unordered(CONCURRENT_DELETES).try_collect().await
    }

    /// In a folder store, removes what no listing shows: the half-written files of brokers that
    /// crashed, and with `is_discarded` the folder itself.
    pub async fn tidy(&self, folder: &str, is_discarded: bool) {
        let Some(folder) = self.root.as_ref().map(|root| root.join(folder)) else { return };
        let tidying = tokio::task::spawn_blocking(move || {
            if is_discarded {
                return std::fs::remove_dir_all(folder);
            }
            for file in std::fs::read_dir(folder)?
                .flatten()
                .filter(|it| it.file_name().to_string_lossy().contains('#'))
            {
                if file.metadata()?.modified()?.elapsed().is_ok_and(|age| age > STAGING_LIFETIME) {
                    std::fs::remove_file(file.path())?;
                }
            }
            Ok(())
        });
        // The next sweep tries again.
        let _ = tidying.await;
    }
}
