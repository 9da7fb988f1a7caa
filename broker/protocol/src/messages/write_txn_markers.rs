//! The WriteTxnMarkers request and its reply.

use crate::{ErrorCode, ProducerEpoch, ProducerId, wire_structs};

wire_structs! {
    WriteTxnMarkersRequest {
        markers: Vec<WritableTxnMarker>,
    }

    WritableTxnMarker {
        producer_id: ProducerId,
        producer_epoch: ProducerEpoch,
        transaction_result: bool,
        topics: Vec<WritableTxnMarkerTopic>,
        coordinator_epoch: i32,
        transaction_version: i8 [2..],
    }

    WritableTxnMarkerTopic {
        name: String,
        partition_indexes: Vec<i32>,
    }

    WriteTxnMarkersResponse {
        markers: Vec<WritableTxnMarkerResult>,
    }

    WritableTxnMarkerResult {
        producer_id: ProducerId,
        topics: Vec<WritableTxnMarkerTopicResult>,
    }

    WritableTxnMarkerTopicResult {
        name: String,
        partitions: Vec<WritableTxnMarkerPartitionResult>,
    }

    WritableTxnMarkerPartitionResult {
        partition_index: i32,
        error_code: ErrorCode,
    }
}
