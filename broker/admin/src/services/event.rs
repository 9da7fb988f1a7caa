//! `EventService`.

use futures_util::stream::{self, Stream, StreamExt};
use tidegate_metadata::Event;
use tidegate_proto as proto;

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
        let all = self.node.audit_log.list(&self.caller, request.after_revision)?;
        // One revision can have several events, so the page key also has the index among them.
        let keyed = all.iter().scan((0, 0), |key, event| {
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
        let watch = self.node.audit_log.watch(
            self.caller,
            request.after_revision,
            request.include_refused,
        )?;
        let revision = watch.revision();
        let changes = stream::try_unfold(watch, |mut watch| async move {
            let events = watch.next_events().await?.iter().map(|event| to_proto(event)).collect();
            Ok(Some((proto::WatchResponse { revision: watch.revision(), events }, watch)))
        });
        Ok(stream::iter([Ok(proto::WatchResponse { revision, events: Vec::new() })]).chain(changes))
    }
}

pub(super) fn to_proto(event: &Event) -> proto::Event {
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
