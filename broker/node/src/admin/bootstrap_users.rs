//! Creates the users that the broker's own settings name.

use std::sync::Arc;

use tidegate_cluster::{MetadataWriter, ReplicaManager};
use tidegate_metadata::Command;
use tidegate_metadata::config::StaticConfig;
use tidegate_protocol::{ApiError, ErrorCode};

use super::users::credentials_for;

/// A step of the start. It has no caller, and acts only on the settings.
pub struct BootstrapUsers {
    config: Arc<StaticConfig>,
    replicas: Arc<ReplicaManager>,
    writer: Arc<MetadataWriter>,
}

impl BootstrapUsers {
    pub(crate) fn new(
        config: &Arc<StaticConfig>,
        replicas: &Arc<ReplicaManager>,
        writer: &Arc<MetadataWriter>,
    ) -> Arc<Self> {
        Arc::new(Self {
            config: config.clone(),
            replicas: replicas.clone(),
            writer: writer.clone(),
        })
    }

    /// Creates those of `bootstrap.users` that do not exist. Each entry is applied once, so that a
    /// restart does not bring a deleted user back with its first password.
    pub async fn create(&self) -> Result<(), ApiError> {
        for entry in
            self.config.broker.bootstrap_users.0.split(',').filter(|entry| !entry.trim().is_empty())
        {
            let (name, password) = (entry.trim().split_once(':')).ok_or_else(|| {
                ErrorCode::INVALID_CONFIG.because("each of bootstrap.users must be NAME:PASSWORD")
            })?;
            let applied = self.replicas.image().bootstrapped.get(name).cloned();
            if !applied.is_some_and(|verifier| verifier.matches_password(password)) {
                let (name, edits) = (name.into(), credentials_for(password).await?);
                let command = Command::BootstrapUser { name, edits };
                self.writer.submit_own(command).await?;
            }
        }
        Ok(())
    }
}
