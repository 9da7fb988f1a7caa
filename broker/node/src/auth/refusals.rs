//! Reports refused calls and failed logins in the log and in the audit log.
//!
//! Anyone who can reach a port can cause a refusal, so the reports are rate-limited. They go to the
//! audit log in batches, and no call waits for that.

use std::sync::Arc;
use std::time::Duration;

use tidegate_cluster::{MetadataWriter, Tasks};
use tidegate_metadata::{Action, Command, Event, Subject};
use tidegate_protocol::Timestamp;
use tokio::sync::mpsc;

use crate::caller::{Caller, shortened};
use crate::log_limiter::LogLimiter;

/// The most refusals that may wait to be written to the audit log. Any more go only to the log.
const MAX_QUEUED: usize = 256;
const PAUSE_BETWEEN_BATCHES: Duration = Duration::from_secs(1);

pub(crate) struct Refusals {
    limiter: LogLimiter,
    queue: mpsc::Sender<Event>,
}

impl Refusals {
    pub fn start(writer: &Arc<MetadataWriter>, tasks: &Tasks) -> Arc<Self> {
        let (queue, queued) = mpsc::channel(MAX_QUEUED);
        tasks.spawn(write_audit_log(writer.clone(), queued));
        Arc::new(Self { limiter: LogLimiter::default(), queue })
    }

    pub fn report(&self, caller: &Caller, subject: Subject, name: &str, reason: &str) {
        let Caller { principal, host, call, .. } = caller;
        let cause = (call, subject as u8, name, reason);
        let Some(suppressed) = self.limiter.allow((principal, host), cause) else { return };
        let (actor, name, reason) = (caller.actor(), shortened(name), shortened(reason));
        let (principal, client_id) = (&actor.principal, &actor.client_id);
        tracing::warn!(?principal, %host, ?client_id, ?subject, ?name, ?reason, suppressed, "refused {call}");

        let mut detail = format!("{call}: {reason}");
        if suppressed > 0 {
            detail += &format!(" ({suppressed} earlier refusals were left out)");
        }
        let (time, action, name) = (Timestamp::now(), Action::Refused, name.into());
        let event = Event { revision: 0, time, actor, subject, action, name, detail };
        let _ = self.queue.try_send(event);
    }
}

async fn write_audit_log(writer: Arc<MetadataWriter>, mut queued: mpsc::Receiver<Event>) {
    let mut batch = Vec::new();
    while queued.recv_many(&mut batch, MAX_QUEUED).await > 0 {
        let (count, command) = (batch.len(), Command::AuditRefusals(std::mem::take(&mut batch)));
        if let Err(error) = writer.submit_own(command).await {
            tracing::warn!(%error, count, "refused calls are missing from the audit log");
        }
        tokio::time::sleep(PAUSE_BETWEEN_BATCHES).await;
    }
}
