//! FindCoordinator, for groups and for transactions.

use tidegate_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};

use super::{Api, Session};

impl Api for FindCoordinatorRequest {
    fn entry_count(&self) -> usize {
        self.coordinator_keys.len()
    }

    async fn handle(self, session: &mut Session) -> FindCoordinatorResponse {
        session.node().coordinator_finder.find(&session.caller, session.version, self).await
    }
}
