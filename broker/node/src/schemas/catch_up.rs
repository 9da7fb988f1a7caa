//! Lets a broker be sure that a schema is unknown, and not merely late.

use std::sync::Arc;
use std::time::Duration;

use tidegate_cluster::{MetadataWriter, ReplicaManager};
use tidegate_metadata::{Command, Feature, Image, RegistryCommand};
use tidegate_protocol::{ApiError, ErrorCode};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

const LIMIT: Duration = Duration::from_secs(3);

pub(crate) struct CatchUp {
    replicas: Arc<ReplicaManager>,
    writer: Arc<MetadataWriter>,
    /// When the last call that succeeded began. Those who wait for the lock share the next call, so
    /// a flood of unknown ids puts one at a time on the controller.
    last_began: Mutex<Option<Instant>>,
}

impl CatchUp {
    pub fn new(replicas: &Arc<ReplicaManager>, writer: &Arc<MetadataWriter>) -> Arc<Self> {
        let (replicas, writer) = (replicas.clone(), writer.clone());
        Arc::new(Self { replicas, writer, last_began: Mutex::default() })
    }

    /// An image with every change that the controller had made before this call.
    pub async fn image(&self) -> Result<Arc<Image>, ApiError> {
        let asked = Instant::now();
        let asking = async {
            let mut last_began = self.last_began.lock().await;
            if last_began.is_none_or(|began| began <= asked) {
                let began = Instant::now();
                self.writer.submit_own(Command::Registry(RegistryCommand::CatchUp)).await?;
                *last_began = Some(began);
            }
            Ok::<_, ApiError>(())
        };
        if self.replicas.image().feature_level >= Feature::SCHEMA_REGISTRY.level {
            timeout(LIMIT, asking).await.map_err(|_| {
                ErrorCode::REQUEST_TIMED_OUT
                    .because("this broker cannot reach the controller to ask for newer schemas")
            })??;
        }
        Ok(self.replicas.image())
    }
}
