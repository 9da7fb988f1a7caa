//! Committing, fetching and deleting a group's offsets.

use tidegate_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse,
    OffsetFetchRequest, OffsetFetchResponse, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};

use super::{Api, Session};

impl Api for OffsetCommitRequest {
    async fn handle(self, session: &mut Session) -> OffsetCommitResponse {
        session.node().groups.offset_commit(&session.caller, session.version, self).await
    }
}

impl Api for TxnOffsetCommitRequest {
    async fn handle(self, session: &mut Session) -> TxnOffsetCommitResponse {
        session.node().groups.txn_offset_commit(&session.caller, session.version, self).await
    }
}

impl Api for OffsetFetchRequest {
    fn entry_count(&self) -> usize {
        let single = self.topics.iter().flatten().map(|topic| topic.partition_indexes.len());
        let batched = self.groups.iter().flat_map(|group| group.topics.iter().flatten());
        single.chain(batched.map(|topic| topic.partition_indexes.len())).sum()
    }

    async fn handle(self, session: &mut Session) -> OffsetFetchResponse {
        session.node().groups.offset_fetch(&session.caller, session.version, self).await
    }
}

impl Api for OffsetDeleteRequest {
    async fn handle(self, session: &mut Session) -> OffsetDeleteResponse {
        session.node().groups.offset_delete(&session.caller, session.version, self).await
    }
}
