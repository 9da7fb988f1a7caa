//! UnregisterBroker.

use tidegate_metadata::Intent;
use tidegate_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};

use super::{Api, Session, split};

impl Api for UnregisterBrokerRequest {
    async fn handle(self, session: &mut Session) -> UnregisterBrokerResponse {
        let (error, ()) = split(
            session
                .node()
                .broker_admin
                .remove(&session.caller, self.broker_id, None, Intent::Apply)
                .await,
        );
        UnregisterBrokerResponse {
            error_code: error.code,
            error_message: error.message,
            ..Default::default()
        }
    }
}
