//! Committing, fetching and deleting a group's offsets.

use tidegate_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse,
    OffsetFetchRequest, OffsetFetchResponse, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};

use super::{Api, Session};

impl Api for OffsetCommitRequest {
    async fn handle(self, session: &mut Session) -> OffsetCommitResponse {
        session.node().offset_commit(&session.caller, session.version, self).await
    }
}

impl Api for TxnOffsetCommitRequest {
    async fn handle(self, session: &mut Session) -> TxnOffsetCommitResponse {
        session.node().txn_offset_commit(&session.caller, session.version, self).await
    }
}

impl Api for OffsetFetchRequest {
    async fn handle(self, session: &mut Session) -> OffsetFetchResponse {
        session.node().offset_fetch(&session.caller, session.version, self).await
    }
}

impl Api for OffsetDeleteRequest {
    async fn handle(self, session: &mut Session) -> OffsetDeleteResponse {
        session.node().offset_delete(&session.caller, session.version, self).await
    }
}
