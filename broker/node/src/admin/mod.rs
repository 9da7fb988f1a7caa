//! The operations that change the metadata.

mod access;
mod brokers;
mod configs;
mod internal_topics;
mod topics;

pub use configs::ConfigChange;
use tidegate_metadata::{Action, Command, Intent, Reply, Revision, Subject};
use tidegate_protocol::{ApiError, ErrorCode};
pub use topics::{CreatedTopic, TopicAlteration, TopicSpec};
pub(crate) use topics::{unknown_topic, writable_topic};

use crate::{Caller, Node};

/// How often a read-modify-write starts again because someone else changed the resource first.
const MAX_CONFLICTS: usize = 16;

impl Node {
    /// Returns once the change is in force on every live broker.
    pub(crate) async fn change(
        &self,
        caller: &Caller,
        command: Command,
        intent: Intent,
    ) -> Result<Reply, ApiError> {
        let submitted = self.cluster.writer.submit(command, caller.actor(), intent).await?;
        if intent == Intent::Apply {
            self.cluster.writer.await_everywhere(submitted.revision).await?;
        }
        Ok(submitted.reply)
    }

    /// Adds to the audit log a change that the metadata does not hold. The change has been made, so
    /// a failure here is only logged.
    pub(crate) async fn audit(
        &self,
        caller: &Caller,
        subject: Subject,
        action: Action,
        name: &str,
        detail: String,
    ) {
        let command = Command::Audit { subject, action, name: name.into(), detail };
        if let Err(error) = self.cluster.writer.submit(command, caller.actor(), Intent::Apply).await
        {
            tracing::warn!(%error, ?subject, ?action, name, principal = ?caller.principal, "a change is missing from the audit log");
        }
    }
}

/// Runs `attempt` again while it loses a compare-and-set, unless the caller chose the revision.
pub(crate) async fn despite_conflicts<T, F>(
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
