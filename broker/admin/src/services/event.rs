//! `EventService`.

use std::cmp::Ordering;
use std::sync::Arc;

use futures_util::stream::{self, Stream, StreamExt};
use tidegate_metadata::{AclOperation, Event, Image, Revision};
use tidegate_proto as proto;
use tidegate_protocol::ErrorCode;

use super::{Call, Outcome, asked_page};
use crate::enums::Numbered;
use crate::page::page;

service!(
    event_service_server::EventService { list_events(ListEventsRequest) -> ListEventsResponse, }
    streams WatchStream: watch(WatchRequest) -> WatchResponse
);

impl Call {
    async fn list_events(
        &self,
        request: proto::ListEventsRequest,
    ) -> Outcome<proto::ListEventsResponse> {
        self.node.authorize_cluster(&self.caller, AclOperation::Describe)?;
        let image = self.image();
        // A revision's events are told apart by their place in it.
        let keyed = after(&image, request.after_revision, true).scan((0, 0), |key, event| {
            *key = (event.revision, if key.0 == event.revision { key.1 + 1 } else { 0_u32 });
            Some((*key, event))
        });
        let (found, next_page_token) = page(keyed, |(key, _)| *key, asked_page!(request))?;
        let events = found.into_iter().map(|(_, event)| to_proto(event)).collect();
        Ok(proto::ListEventsResponse { events, next_page_token })
    }

    async fn watch(
        self,
        request: proto::WatchRequest,
    ) -> Outcome<impl Stream<Item = Outcome<proto::WatchResponse>> + use<>> {
        let revision = request.after_revision.unwrap_or(self.image().revision);
        let include_refused = request.include_refused;
        self.next_change(revision, include_refused)?;
        let changes = stream::try_unfold((self, revision), move |(call, seen)| async move {
            let mut revisions = call.node.cluster().replicas.revisions();
            loop {
                if let Some(change) = call.next_change(seen, include_refused)? {
                    let seen = change.revision;
                    return Ok(Some((change, (call, seen))));
                }
                revisions.changed().await.map_err(|_| ErrorCode::BROKER_NOT_AVAILABLE)?;
            }
        });
        Ok(stream::iter([Ok(proto::WatchResponse { revision, events: Vec::new() })]).chain(changes))
    }

    /// Authorizes each time, so that a watcher who loses the right stops seeing changes.
    fn next_change(
        &self,
        seen: Revision,
        include_refused: bool,
    ) -> Outcome<Option<proto::WatchResponse>> {
        self.node.authorize_cluster(&self.caller, AclOperation::Describe)?;
        let image = self.image();
        if seen < image.events_forgotten_through {
            return Err(ErrorCode::OFFSET_OUT_OF_RANGE.because(format!(
                "the events up to revision {} are forgotten; list again, and watch from there",
                image.events_forgotten_through
            )));
        }
        Ok(after(&image, seen, include_refused).next().map(|&Event { revision, .. }| {
            let events =
                after(&image, seen, include_refused).take_while(|event| event.revision == revision);
            proto::WatchResponse { revision, events: events.map(to_proto).collect() }
        }))
    }
}

/// The events after `revision`, oldest first.
fn after(image: &Image, revision: Revision, include_refused: bool) -> impl Iterator<Item = &Event> {
    let [mut changes, mut refusals] = [&image.events, &image.refusals].map(|events| {
        let side = |event: &Arc<Event>| event.revision.cmp(&revision).then(Ordering::Less);
        let (Ok(start) | Err(start)) = events.binary_search_by(side);
        (start..events.len()).map(move |index| &*events[index]).peekable()
    });
    std::iter::from_fn(move || {
        let next_change = changes.peek().map_or(Revision::MAX, |change| change.revision);
        let refusal = refusals.next_if(|it| include_refused && it.revision < next_change);
        refusal.or_else(|| changes.next())
    })
}

fn to_proto(event: &Event) -> proto::Event {
    let Event { revision, time, actor, subject, action, name, detail } = event.clone();
    proto::Event {
        revision,
        time_unix_ms: time.0,
        principal: actor.principal,
        host: actor.host,
        client_id: actor.client_id,
        face: actor.origin.number(),
        action: action.number(),
        subject: subject.number(),
        name,
        detail,
    }
}
