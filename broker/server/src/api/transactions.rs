//! Producer ids and transactions.

use tidegate_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse, DescribeTransactionsRequest, DescribeTransactionsResponse,
    EndTxnRequest, EndTxnResponse, InitProducerIdRequest, InitProducerIdResponse,
    ListTransactionsRequest, ListTransactionsResponse, WriteTxnMarkersRequest,
    WriteTxnMarkersResponse,
};

use super::{Api, Session};

impl Api for InitProducerIdRequest {
    async fn handle(self, session: &mut Session) -> InitProducerIdResponse {
        session.node().transactions.init_producer_id(&session.caller, session.version, self).await
    }
}

impl Api for AddPartitionsToTxnRequest {
    fn entry_count(&self) -> usize {
        let batched = self.transactions.iter().flat_map(|transaction| &transaction.topics);
        batched.chain(&self.v3_and_below_topics).map(|topic| topic.partitions.len()).sum()
    }

    async fn handle(self, session: &mut Session) -> AddPartitionsToTxnResponse {
        session
            .node()
            .transactions
            .add_partitions_to_txn(&session.caller, session.version, self)
            .await
    }
}

impl Api for AddOffsetsToTxnRequest {
    async fn handle(self, session: &mut Session) -> AddOffsetsToTxnResponse {
        session.node().transactions.add_offsets_to_txn(&session.caller, session.version, self).await
    }
}

impl Api for EndTxnRequest {
    async fn handle(self, session: &mut Session) -> EndTxnResponse {
        session.node().transactions.end_txn(&session.caller, session.version, self).await
    }
}

impl Api for WriteTxnMarkersRequest {
    fn entry_count(&self) -> usize {
        let topics = self.markers.iter().flat_map(|marker| &marker.topics);
        topics.map(|topic| topic.partition_indexes.len()).sum()
    }

    async fn handle(self, session: &mut Session) -> WriteTxnMarkersResponse {
        session.node().transactions.write_txn_markers(&session.caller, self).await
    }
}

impl Api for DescribeTransactionsRequest {
    fn entry_count(&self) -> usize {
        self.transactional_ids.len()
    }

    async fn handle(self, session: &mut Session) -> DescribeTransactionsResponse {
        session.node().transactions.describe_transactions(&session.caller, self).await
    }
}

impl Api for ListTransactionsRequest {
    async fn handle(self, session: &mut Session) -> ListTransactionsResponse {
        session.node().transactions.list_transactions(&session.caller, self).await
    }
}
