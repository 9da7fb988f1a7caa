//! Runs plugins in wasmtime, and carries the bundled ones.

mod answers;
mod breaker;
mod bundled;
mod compile;
mod contract;
mod imports;
mod instance;
mod log;
mod plugin;
mod sandbox;
mod size;
mod slots;
mod ticker;
mod wit;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tidegate_plugin_api::{Bundled, Engine, LoadError, MAX_MODULE_BYTES, Module};
use tokio::sync::{OnceCell, Semaphore};

use crate::compile::{Code, Compiler};
use crate::plugin::WasmModule;

/// More than one, so that a small plugin does not wait behind a large one.
const CONCURRENT_COMPILES: usize = 2;

/// Locked while its module loads, so that concurrent loads compile once.
type Slot = Arc<tokio::sync::Mutex<Weak<Code>>>;

/// The WebAssembly [`Engine`]. It costs nothing until the first module is loaded.
pub struct Host {
    cache_dir: Option<PathBuf>,
    compiler: OnceCell<Arc<Compiler>>,
    compiles: Arc<Semaphore>,
    modules: Mutex<HashMap<String, Slot>>,
}

impl Host {
    /// Compiled code is kept in `cache_dir`, which is made when needed. Whoever can write to
    /// that folder can run native code in this process.
    pub fn new(cache_dir: Option<PathBuf>) -> Self {
        Self {
            cache_dir,
            compiler: OnceCell::new(),
            compiles: Arc::new(Semaphore::new(CONCURRENT_COMPILES)),
            modules: Mutex::default(),
        }
    }

    fn slot(&self, digest: &str) -> Slot {
        let mut modules = self.modules.lock();
        modules.retain(|_, slot| {
            Arc::strong_count(slot) > 1 || slot.try_lock().is_ok_and(|it| it.strong_count() > 0)
        });
        modules.entry(digest.into()).or_default().clone()
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, LoadError> {
        let permit = self.compiles.clone().acquire_owned().await;
        let task = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work()
        });
        task.await.map_err(|error| LoadError(format!("the compiler stopped: {error}")))
    }
}

#[async_trait]
impl Engine for Host {
    fn bundled(&self) -> &[Bundled] {
        &bundled::BUNDLED
    }

    async fn load(&self, bytes: Bytes) -> Result<Arc<dyn Module>, LoadError> {
        if bytes.len() > MAX_MODULE_BYTES {
            let limit_mib = MAX_MODULE_BYTES >> 20;
            return Err(LoadError(format!("the module is larger than {limit_mib} MiB")));
        }
        let (digest, bytes) =
            self.blocking(move || (tidegate_plugin_api::digest(&bytes), bytes)).await?;
        let mut slot = self.slot(&digest).lock_owned().await;
        if let Some(code) = slot.upgrade() {
            return Ok(Arc::new(WasmModule { code }));
        }
        let start = || async { Compiler::new(self.cache_dir.clone()).map(Arc::new) };
        let compiler = self.compiler.get_or_try_init(start).await?.clone();
        let code = self.blocking(move || compiler.compile(digest, &bytes)).await??;
        let module = WasmModule::probe(code).await?;
        *slot = Arc::downgrade(&module.code);
        Ok(Arc::new(module))
    }

    async fn evict(&self, digest: &str) {
        if let Some(cache_dir) = self.cache_dir.clone() {
            let digest = digest.to_owned();
            // Ignore errors, because a file that is left behind only takes up space.
            let _ = self.blocking(move || compile::evict(&cache_dir, &digest)).await;
        }
    }
}
