//! Fetch. The records are spliced into the reply as it is sent.

use tidegate_node::Fetched;
use tidegate_protocol::messages::{FetchRequest, FetchResponse};

use super::{Api, Session};

impl Api for FetchRequest {
    async fn handle(self, session: &mut Session) -> FetchResponse {
        session.request_memory = None;
        let stop_waiting = session.until_ending();
        let Fetched { response, records } =
            session.node().fetch.handle(&session.caller, session.version, self, stop_waiting).await;
        (session.records, session.throttle_ms) = (records, response.throttle_time_ms);
        response
    }
}
