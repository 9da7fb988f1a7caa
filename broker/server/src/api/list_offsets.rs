//! ListOffsets.

use tidegate_protocol::messages::list_offsets::*;

use super::{Api, Session};

impl Api for ListOffsetsRequest {
    async fn handle(self, session: &mut Session) -> ListOffsetsResponse {
        session.node().offsets.list_offsets(&session.caller, session.version, self).await
    }
}
