//! Keeps a cluster that has started from a backup from giving out an id that remote storage has.

use std::sync::Arc;
use std::time::Duration;

use tidegate_cluster::ReplicaManager;
use tidegate_remote::RemoteStore;
use tokio::sync::OnceCell;
use tokio::time::timeout;

/// For the store, and then for each of its schemas. A store that is out of reach must not stop
/// registrations. Schemas that then clash are set aside.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct StoredIds {
    replicas: Arc<ReplicaManager>,
    store: Option<Arc<RemoteStore>>,
    /// Every broker restarts for a backup, so once in its run is enough.
    awaited: OnceCell<()>,
}

impl StoredIds {
    pub fn new(replicas: &Arc<ReplicaManager>, store: &Option<Arc<RemoteStore>>) -> Self {
        Self { replicas: replicas.clone(), store: store.clone(), awaited: OnceCell::new() }
    }

    /// Waits until the controller has taken in the store's schemas.
    pub(super) async fn until_adopted(&self) {
        self.awaited.get_or_init(async || _ = self.follow_adoption().await).await;
    }

    async fn follow_adoption(&self) -> Option<()> {
        let reading = self.store.as_ref()?.schemas_if_whole(self.replicas.image().cluster_id);
        let stored_id = timeout(LONGEST_WAIT, reading).await.ok()?.ok()??.schemas.get_max()?.0;
        let mut revisions = self.replicas.revisions();
        let last_id = || self.replicas.image().registry.last_id;
        while let Some(reached) = Some(last_id()).filter(|id| *id < stored_id) {
            let next = async { while last_id() == reached && revisions.changed().await.is_ok() {} };
            timeout(LONGEST_WAIT, next).await.ok().filter(|()| last_id() > reached)?;
        }
        Some(())
    }
}
