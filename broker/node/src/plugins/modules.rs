//! Plugin modules, stored by digest on every broker, outside the metadata.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt, Shared, join_all};
use serde::{Deserialize, Serialize};
use tidegate_cluster::ReplicaManager;
use tidegate_metadata::Image;
use tidegate_plugin_api::{Bundled, Engine, Module};
use tidegate_protocol::{ApiError, ErrorCode};
use tidegate_rpc::{Network, Rpc};
use tidegate_storage::{Chunk, DataFolder, StorageError};
use tokio::time::Instant;

const FOLDER: &str = "plugins";
const FETCH_TIMEOUT: Duration = Duration::from_secs(20);
/// A module that embeds an interpreter takes many seconds to compile.
const PREPARE_TIMEOUT: Duration = Duration::from_secs(180);
/// How long a stored module is kept if the metadata does not name it. Any deploy ends long before.
pub(super) const KEEP_UNNAMED_FOR: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
struct GetModule(String);

impl Rpc for GetModule {
    const METHOD: &'static str = "plugin.get-module.v1";
    type Reply = ();
}

/// Asks a broker to store and compile the module in the body, before the metadata names it.
#[derive(Serialize, Deserialize)]
struct PutModule;

impl Rpc for PutModule {
    const METHOD: &'static str = "plugin.put-module.v1";
    type Reply = ();
}

/// The digests of all versions of all plugins.
pub(crate) fn named_modules(image: &Image) -> BTreeSet<String> {
    let versions = image.plugins.values().flat_map(|plugin| &plugin.versions);
    versions.map(|version| version.digest.clone()).collect()
}

const KEEP_TRIED_FOR: Duration = Duration::from_secs(60);

type Loading = Shared<BoxFuture<'static, Result<Arc<dyn Module>, ApiError>>>;

pub(crate) struct ModuleStore {
    engine: Arc<dyn Engine>,
    folder: Arc<DataFolder>,
    network: Arc<Network>,
    replicas: Arc<ReplicaManager>,
    /// When each module was stored that the metadata does not name yet. This lock is also held
    /// while module files are written or removed.
    arrivals: tokio::sync::Mutex<HashMap<String, Instant>>,
    /// The modules that were recently loaded for a trial or a search, by digest.
    tried: parking_lot::Mutex<HashMap<String, Loading>>,
}

impl ModuleStore {
    pub fn start(
        engine: &Arc<dyn Engine>,
        folder: &Arc<DataFolder>,
        network: &Arc<Network>,
        replicas: &Arc<ReplicaManager>,
    ) -> Arc<Self> {
        let service = Arc::new(Self {
            engine: engine.clone(),
            folder: folder.clone(),
            network: network.clone(),
            replicas: replicas.clone(),
            arrivals: Default::default(),
            tried: Default::default(),
        });
        network.router().serve_with_body(&service, Self::serve_module);
        network.router().serve_with_body(&service, Self::accept_module);
        service
    }

    pub fn bundled(&self) -> &[Bundled] {
        self.engine.bundled()
    }

    /// Removes a module's compiled code.
    pub async fn evict(&self, digest: &str) {
        self.engine.evict(digest).await;
    }

    pub async fn load(&self, digest: &str) -> Result<Arc<dyn Module>, ApiError> {
        self.compile(self.bytes(digest).await?).await
    }

    /// Like [`Self::load`], for callers that come again and again, and often give up: someone who is
    /// typing drops a call with each key. They share one compilation, which outlasts them.
    pub async fn load_to_try(self: &Arc<Self>, digest: &str) -> Result<Arc<dyn Module>, ApiError> {
        let begin = || {
            let (store, wanted) = (self.clone(), digest.to_owned());
            let loading = async move { store.load(&wanted).await }.boxed().shared();
            let (store, wanted, own) = (Arc::downgrade(self), digest.to_owned(), loading.clone());
            tokio::spawn(async move {
                if own.await.is_ok() {
                    tokio::time::sleep(KEEP_TRIED_FOR).await;
                }
                if let Some(store) = store.upgrade() {
                    store.tried.lock().remove(&wanted);
                }
            });
            loading
        };
        let loading = self.tried.lock().entry(digest.into()).or_insert_with(begin).clone();
        loading.await
    }

    pub async fn compile(&self, bytes: Bytes) -> Result<Arc<dyn Module>, ApiError> {
        self.engine.load(bytes).await.map_err(|reason| ErrorCode::INVALID_REQUEST.because(reason.0))
    }

    /// Reads a module from this broker's store. If it is missing there, takes it from the binary or
    /// from another broker, and stores it.
    pub async fn bytes(&self, digest: &str) -> Result<Bytes, ApiError> {
        if let Some(bytes) = self.stored_module(digest).await? {
            return Ok(bytes);
        }
        let bundled = self.engine.bundled().iter().find(|bundled| bundled.digest == digest);
        let mut found = bundled.map(|bundled| Bytes::from_static(bundled.bytes));
        let image = self.replicas.image();
        let mut others = image.live_brokers().filter(|broker| broker.id() != self.replicas.id());
        while found.is_none()
            && let Some(broker) = others.next()
        {
            let asking = self
                .network
                .call_with_body(broker.id(), &GetModule(digest.into()), Vec::new(), FETCH_TIMEOUT)
                .await;
            if let Some(chunk) = asking.ok().and_then(|((), mut body)| body.pop()) {
                found = Some(chunk.into_bytes().await?)
                    .filter(|bytes| tidegate_plugin_api::digest(bytes) == digest);
            }
        }
        let bytes = found.ok_or_else(|| {
            ErrorCode::KAFKA_STORAGE_ERROR.because(format!("no running broker has module {digest}"))
        })?;
        // Only log a failure. A full disk must not stop a module from running.
        if let Err(error) = self.store_module(digest, &bytes).await {
            tracing::warn!("cannot store a plugin's module: {error}");
        }
        Ok(bytes)
    }

    /// Has every active broker store and compile the module.
    pub async fn distribute(&self, bytes: &Bytes) -> Result<(), ApiError> {
        let image = self.replicas.image();
        let calls = image.live_brokers().map(|broker| async {
            let (id, body) = (broker.id(), vec![Chunk::Memory(bytes.clone())]);
            let outcome = self.network.call_with_body(id, &PutModule, body, PREPARE_TIMEOUT).await;
            (outcome.map(drop)).map_err(|error| {
                error.code.because(format!("broker {id} cannot take the module: {error}"))
            })
        });
        join_all(calls).await.into_iter().collect()
    }

    /// Removes the modules, and their compiled code, that neither a plugin nor a running deploy
    /// needs. Returns the digests that the metadata names. Call it only once the metadata has
    /// caught up.
    pub async fn remove_unused(&self) -> BTreeSet<String> {
        let mut arrivals = self.arrivals.lock().await;
        let named = named_modules(&self.replicas.image());
        arrivals.retain(|digest, at| !named.contains(digest) && at.elapsed() < KEEP_UNNAMED_FOR);
        let (disk, folder) = (self.folder.disk(), self.folder.path().join(FOLDER));
        // The folder is made with the first module.
        for file in disk.list(&folder).unwrap_or_default() {
            // The temporary file of an interrupted write has more text after ".wasm".
            let Some((digest, _)) = file.name.split_once(".wasm") else { continue };
            if !named.contains(digest) && !arrivals.contains_key(digest) {
                self.engine.evict(digest).await;
                if let Err(error) = disk.remove_file(&folder.join(&file.name)) {
                    tracing::warn!("cannot remove a module that no plugin uses: {error}");
                }
            }
        }
        named
    }

    async fn serve_module(
        self: Arc<Self>,
        GetModule(digest): GetModule,
        _: Vec<Chunk>,
    ) -> Result<((), Vec<Chunk>), ApiError> {
        let is_digest = digest.len() == 64 && digest.bytes().all(|byte| byte.is_ascii_hexdigit());
        let bytes = if is_digest { self.stored_module(&digest).await? } else { None };
        Ok(((), bytes.map(Chunk::Memory).into_iter().collect()))
    }

    async fn accept_module(
        self: Arc<Self>,
        _: PutModule,
        mut body: Vec<Chunk>,
    ) -> Result<((), Vec<Chunk>), ApiError> {
        let bytes = body.pop().ok_or(ErrorCode::INVALID_REQUEST)?.into_bytes().await?;
        let module = self.compile(bytes.clone()).await?;
        self.store_module(module.digest(), &bytes).await?;
        Ok(((), Vec::new()))
    }

    /// A damaged file counts as missing, so that an intact copy replaces it.
    async fn stored_module(&self, digest: &str) -> Result<Option<Bytes>, ApiError> {
        let (disk, path, digest) =
            (self.folder.disk().clone(), self.path_of(digest), digest.to_owned());
        let reading = async move {
            let bytes = disk.read_file(&path).await?;
            let is_intact =
                bytes.as_ref().is_none_or(|bytes| tidegate_plugin_api::digest(bytes) == digest);
            if !is_intact {
                tracing::error!(path = %path.display(), "the module does not match its digest");
            }
            Ok(bytes.filter(|_| is_intact).map(Bytes::from))
        };
        Ok(self.folder.disk().offload(reading).await?)
    }

    async fn store_module(&self, digest: &str, bytes: &[u8]) -> Result<(), StorageError> {
        let mut arrivals = self.arrivals.lock().await;
        arrivals.insert(digest.into(), Instant::now());
        let folder = &self.folder;
        folder.disk().create_folder(&folder.path().join(FOLDER))?;
        folder.disk().sync_folder(folder.path()).await?;
        folder.disk().replace_file(&self.path_of(digest), bytes).await
    }

    fn path_of(&self, digest: &str) -> PathBuf {
        self.folder.path().join(FOLDER).join(format!("{digest}.wasm"))
    }
}
