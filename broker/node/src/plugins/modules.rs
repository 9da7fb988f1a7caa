//! Plugin modules, stored by digest on every broker, outside the metadata.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tidegate_metadata::Image;
use tidegate_plugin_api::Module;
use tidegate_protocol::{ApiError, ErrorCode};
use tidegate_rpc::Rpc;
use tidegate_storage::{Chunk, StorageError};
use tokio::time::Instant;

use super::Plugins;

const FOLDER: &str = "plugins";
const FETCH_TIMEOUT: Duration = Duration::from_secs(20);
/// A module that embeds an interpreter takes many seconds to compile.
const PREPARE_TIMEOUT: Duration = Duration::from_secs(180);
/// How long a module is kept for the metadata to name it. A deploy has long ended by then.
pub(super) const UNNAMED_FOR: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
pub(super) struct GetModule(String);

impl Rpc for GetModule {
    const METHOD: &'static str = "plugin.get-module.v1";
    type Reply = ();
}

/// The body is a module, to be stored and compiled before the metadata names it.
#[derive(Serialize, Deserialize)]
pub(super) struct PutModule;

impl Rpc for PutModule {
    const METHOD: &'static str = "plugin.put-module.v1";
    type Reply = ();
}

/// The digests of all versions of all plugins.
pub(super) fn named_modules(image: &Image) -> BTreeSet<String> {
    let versions = image.plugins.values().flat_map(|plugin| &plugin.versions);
    versions.map(|version| version.digest.clone()).collect()
}

impl Plugins {
    pub(super) async fn load(&self, digest: &str) -> Result<Arc<dyn Module>, ApiError> {
        self.compile(self.module_bytes(digest).await?).await
    }

    pub(super) async fn compile(&self, bytes: Bytes) -> Result<Arc<dyn Module>, ApiError> {
        self.engine.load(bytes).await.map_err(|reason| ErrorCode::INVALID_REQUEST.because(reason.0))
    }

    /// From this broker's store, or else from the binary or another broker, which fills the store.
    pub(super) async fn module_bytes(&self, digest: &str) -> Result<Bytes, ApiError> {
        if let Some(bytes) = self.stored_module(digest).await? {
            return Ok(bytes);
        }
        let bundled = self.engine.bundled().iter().find(|bundled| bundled.digest == digest);
        let mut found = bundled.map(|bundled| Bytes::from_static(bundled.bytes));
        let image = self.cluster.replicas.image();
        let mut others =
            image.live_brokers().filter(|broker| broker.id() != self.cluster.replicas.id());
        while found.is_none()
            && let Some(broker) = others.next()
        {
            let asking = self
                .cluster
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
        // A full disk must not keep a module that is at hand from running.
        if let Err(error) = self.store_module(digest, &bytes).await {
            tracing::warn!("cannot store a plugin's module: {error}");
        }
        Ok(bytes)
    }

    /// Has every active broker store and compile the module.
    pub(super) async fn distribute(&self, bytes: &Bytes) -> Result<(), ApiError> {
        let image = self.cluster.replicas.image();
        let calls = image.live_brokers().map(|broker| async {
            let (id, body) = (broker.id(), vec![Chunk::Memory(bytes.clone())]);
            let outcome =
                self.cluster.network.call_with_body(id, &PutModule, body, PREPARE_TIMEOUT).await;
            (outcome.map(drop)).map_err(|error| {
                error.code.because(format!("broker {id} cannot take the module: {error}"))
            })
        });
        join_all(calls).await.into_iter().collect()
    }

    /// Removes the modules that no plugin names and no deploy is about to, with their compiled
    /// code. Returns those that are named. The metadata must have caught up since the start.
    pub(super) async fn sweep_modules(&self) -> BTreeSet<String> {
        let mut arrivals = self.arrivals.lock().await;
        let named = named_modules(&self.cluster.replicas.image());
        arrivals.retain(|digest, at| !named.contains(digest) && at.elapsed() < UNNAMED_FOR);
        let (disk, folder) = (self.cluster.folder.disk(), self.cluster.folder.path().join(FOLDER));
        // The folder is made with the first module.
        for file in disk.list(&folder).unwrap_or_default() {
            // A write that a crash cut short has a longer suffix.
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

    pub(super) async fn serve_module(
        self: Arc<Self>,
        GetModule(digest): GetModule,
        _: Vec<Chunk>,
    ) -> Result<((), Vec<Chunk>), ApiError> {
        let is_digest = digest.len() == 64 && digest.bytes().all(|byte| byte.is_ascii_hexdigit());
        let bytes = if is_digest { self.stored_module(&digest).await? } else { None };
        Ok(((), bytes.map(Chunk::Memory).into_iter().collect()))
    }

    pub(super) async fn accept_module(
        self: Arc<Self>,
        _: PutModule,
        mut body: Vec<Chunk>,
    ) -> Result<((), Vec<Chunk>), ApiError> {
        let bytes = body.pop().ok_or(ErrorCode::INVALID_REQUEST)?.into_bytes().await?;
        let module = self.compile(bytes.clone()).await?;
        self.store_module(module.digest(), &bytes).await?;
        Ok(((), Vec::new()))
    }

    /// A damaged file counts as missing, so that a sound copy takes its place.
    async fn stored_module(&self, digest: &str) -> Result<Option<Bytes>, ApiError> {
        let (disk, path, digest) =
            (self.cluster.folder.disk().clone(), self.path_of(digest), digest.to_owned());
        let reading = async move {
            let bytes = disk.read_file(&path).await?;
            let is_sound =
                bytes.as_ref().is_none_or(|bytes| tidegate_plugin_api::digest(bytes) == digest);
            if !is_sound {
                tracing::error!(path = %path.display(), "the module does not match its digest");
            }
            Ok(bytes.filter(|_| is_sound).map(Bytes::from))
        };
        Ok(self.cluster.folder.disk().offload(reading).await?)
    }

    async fn store_module(&self, digest: &str, bytes: &[u8]) -> Result<(), StorageError> {
        let mut arrivals = self.arrivals.lock().await;
        arrivals.insert(digest.into(), Instant::now());
        let folder = &self.cluster.folder;
        folder.disk().create_folder(&folder.path().join(FOLDER))?;
        folder.disk().sync_folder(folder.path()).await?;
        folder.disk().replace_file(&self.path_of(digest), bytes).await
    }

    fn path_of(&self, digest: &str) -> PathBuf {
        self.cluster.folder.path().join(FOLDER).join(format!("{digest}.wasm"))
    }
}
