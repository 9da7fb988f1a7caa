//! Reads and follows the audit log.

use std::cmp::Ordering;
use std::sync::Arc;

use tidegate_cluster::ReplicaManager;
use tidegate_metadata::{AclOperation, Event, Image, Revision};
use tidegate_protocol::{ApiError, ErrorCode};
use tokio::sync::watch;

use crate::auth::Authorizer;
use crate::caller::Caller;

pub struct AuditLog {
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
}

impl AuditLog {
    pub(crate) fn new(authorizer: &Arc<Authorizer>, replicas: &Arc<ReplicaManager>) -> Arc<Self> {
        Arc::new(Self { authorizer: authorizer.clone(), replicas: replicas.clone() })
    }

    /// Lists the changes and the refusals after `revision`, oldest first.
    pub fn list(&self, caller: &Caller, revision: Revision) -> Result<Vec<Arc<Event>>, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Describe)?;
        Ok(after(&self.replicas.image(), revision, true).cloned().collect())
    }

    /// Follows the events after `revision`, or with `None` those from now on.
    pub fn watch(
        self: &Arc<Self>,
        caller: Caller,
        revision: Option<Revision>,
        include_refused: bool,
    ) -> Result<EventWatch, ApiError> {
        let revisions = self.replicas.revisions();
        let seen = revision.unwrap_or(self.replicas.image().revision);
        let watch = EventWatch { log: self.clone(), caller, seen, include_refused, revisions };
        watch.peek()?;
        Ok(watch)
    }
}

/// One caller's place in the audit log.
pub struct EventWatch {
    log: Arc<AuditLog>,
    caller: Caller,
    seen: Revision,
    include_refused: bool,
    revisions: watch::Receiver<Revision>,
}

impl EventWatch {
    /// The revision up to which the events have been returned.
    pub fn revision(&self) -> Revision {
        self.seen
    }

    /// Waits for the next revision that has events, and returns them.
    pub async fn next_events(&mut self) -> Result<Vec<Arc<Event>>, ApiError> {
        loop {
            let events = self.peek()?;
            if let Some(first) = events.first() {
                self.seen = first.revision;
                return Ok(events);
            }
            self.revisions.changed().await.map_err(|_| ErrorCode::BROKER_NOT_AVAILABLE)?;
        }
    }

    /// Authorizes each time, so that a watcher who loses the right stops seeing changes.
    fn peek(&self) -> Result<Vec<Arc<Event>>, ApiError> {
        self.log.authorizer.authorize_cluster(&self.caller, AclOperation::Describe)?;
        let image = self.log.replicas.image();
        if self.seen < image.events_forgotten_through {
            return Err(ErrorCode::OFFSET_OUT_OF_RANGE.because(format!(
                "the events up to revision {} are forgotten; list again, and watch from there",
                image.events_forgotten_through
            )));
        }
        let mut events = after(&image, self.seen, self.include_refused).peekable();
        let next = events.peek().map(|event| event.revision);
        Ok(events.take_while(|event| Some(event.revision) == next).cloned().collect())
    }
}

/// The events after `revision`, oldest first.
fn after(
    image: &Image,
    revision: Revision,
    include_refused: bool,
) -> impl Iterator<Item = &Arc<Event>> {
    let [mut changes, mut refusals] = [&image.events, &image.refusals].map(|events| {
        let side = |event: &Arc<Event>| event.revision.cmp(&revision).then(Ordering::Less);
        let (Ok(start) | Err(start)) = events.binary_search_by(side);
        (start..events.len()).map(move |index| &events[index]).peekable()
    });
    std::iter::from_fn(move || {
        let next_change = changes.peek().map_or(Revision::MAX, |change| change.revision);
        let refusal = refusals.next_if(|it| include_refused && it.revision < next_change);
        refusal.or_else(|| changes.next())
    })
}
