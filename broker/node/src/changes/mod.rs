//! Submits changes to the metadata, and writes the audit log. Its users authorize the caller first.

mod internal_topics;

use std::sync::Arc;

use tidegate_cluster::{MetadataWriter, ReplicaManager};
use tidegate_metadata::config::StaticConfig;
use tidegate_metadata::{Action, Command, Intent, Reply, Revision, Subject};
use tidegate_protocol::{ApiError, ErrorCode};

use crate::caller::Caller;

/// How often a read-modify-write starts again because someone else changed the resource first.
const MAX_CONFLICTS: usize = 16;

pub(crate) struct Changes {
    config: Arc<StaticConfig>,
    replicas: Arc<ReplicaManager>,
    writer: Arc<MetadataWriter>,
}

impl Changes {
    pub fn new(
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

    /// Returns once the change is in force on every live broker.
    pub async fn submit(
        &self,
        caller: &Caller,
        command: Command,
        intent: Intent,
    ) -> Result<Reply, ApiError> {
        let submitted = self.writer.submit(command, caller.actor(), intent).await?;
        if intent == Intent::Apply {
            self.writer.await_everywhere(submitted.revision).await?;
        }
        Ok(submitted.reply)
    }

    /// Returns once what this broker acts on is in force on every live broker.
    pub async fn await_current_everywhere(&self) -> Result<(), ApiError> {
        self.writer.await_everywhere(self.replicas.image().revision).await
    }

    /// Audits a change that is not stored in the metadata. The change has already been made, so a
    /// failure here is only logged.
    pub async fn audit(
        &self,
        caller: &Caller,
        subject: Subject,
        action: Action,
        name: &str,
        detail: String,
    ) {
        let command = Command::Audit { subject, action, name: name.into(), detail };
        if let Err(error) = self.writer.submit(command, caller.actor(), Intent::Apply).await {
            tracing::warn!(%error, ?subject, ?action, name, principal = ?caller.principal, "a change is missing from the audit log");
        }
    }
}

/// Repeats `attempt` while it loses a compare-and-set. If the caller gave the revision that it
/// expects, there is only one attempt.
pub(crate) async fn retry_conflicts<T, F>(
    expected: Option<Revision>,
    mut attempt: impl FnMut() -> F,
) -> Result<T, ApiError>
where
    F: Future<Output = Result<T, ApiError>>,
{
    for conflicts in (1..).take(if expected.is_some() { 0 } else { MAX_CONFLICTS }) {
        match attempt().await {
            Err(error) if error.code == ErrorCode::INVALID_UPDATE_VERSION => {
                let pause_ms = fastrand::i64(0..conflicts * 10);
                tokio::time::sleep(tidegate_protocol::millis(pause_ms)).await;
            }
            outcome => return outcome,
        }
    }
    attempt().await
}
