//! Moves tiered topics' records to remote storage, and deletes what is no longer needed there.

mod catalog;
mod stored_schemas;
mod uploader;

use std::sync::Arc;
use std::time::Duration;

use tidegate_remote::RemoteStore;

pub use self::uploader::upload_backlogs;
use crate::control::ControllerClient;
use crate::replica::{MetadataWriter, ReplicaManager};
use crate::tasks::Tasks;

const TICK: Duration = Duration::from_secs(1);

pub(crate) fn start(
    store: &Arc<RemoteStore>,
    replicas: &Arc<ReplicaManager>,
    writer: &Arc<MetadataWriter>,
    controller: &Arc<ControllerClient>,
    tasks: &Tasks,
) {
    tasks.spawn(uploader::Uploader::new(replicas, writer).run(tasks.clone()));
    let catalog = catalog::Catalog {
        store: store.clone(),
        replicas: replicas.clone(),
        writer: writer.clone(),
        controller: controller.clone(),
    };
    tasks.spawn(catalog.run(tasks.clone()));
}
