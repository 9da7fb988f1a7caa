//! The limits on Kafka connections that are in force.

use std::sync::Arc;

use parking_lot::Mutex;
use tidegate_cluster::ReplicaManager;
use tidegate_metadata::Revision;
use tidegate_metadata::config::{ConnectionLimits, Layers, StaticConfig};

pub struct CurrentConnectionLimits {
    config: Arc<StaticConfig>,
    replicas: Arc<ReplicaManager>,
    known: Mutex<Option<(Revision, Arc<ConnectionLimits>)>>,
}

impl CurrentConnectionLimits {
    pub(crate) fn new(config: &Arc<StaticConfig>, replicas: &Arc<ReplicaManager>) -> Arc<Self> {
        Arc::new(Self {
            config: config.clone(),
            replicas: replicas.clone(),
            known: Mutex::default(),
        })
    }

    pub fn current(&self) -> Arc<ConnectionLimits> {
        let (image, mut known) = (self.replicas.image(), self.known.lock());
        known.take_if(|(revision, _)| *revision != image.revision);
        let read =
            || (image.revision, Layers::new(&image, &self.config).connection_limits().into());
        known.get_or_insert_with(read).1.clone()
    }
}
