//! Threads for the heavy calls to the store, which on the broker's own threads would hold up clients.

use std::sync::Arc;

use object_store::ObjectStore;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

/// It ends when it is dropped.
pub(crate) struct StoreThread {
    pub runtime: Handle,
    /// A client of its own, since a pooled connection is driven by the thread that opened it.
    pub store: Arc<dyn ObjectStore>,
    _alive: oneshot::Sender<()>,
}

impl StoreThread {
    pub fn start(name: &str, niceness: i32, store: Arc<dyn ObjectStore>) -> Result<Self, String> {
        let failed = |error| format!("cannot start the thread for {name}: {error}");
        let own = Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let (runtime, (_alive, dropped)) = (own.handle().clone(), oneshot::channel());
        let running = move || {
            // Only on Linux does a thread have a priority of its own. It works without, too.
            let _ = cfg!(target_os = "linux").then(|| rustix::process::nice(niceness));
            own.block_on(dropped)
        };
        std::thread::Builder::new().name(name.into()).spawn(running).map_err(failed)?;
        Ok(Self { runtime, store, _alive })
    }
}
