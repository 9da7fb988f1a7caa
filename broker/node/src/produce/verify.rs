//! Stage 7: makes sure that a transactional batch will get a marker (KIP-890).

use tidegate_cluster::{Partition, TransactionGuard};
use tidegate_coordinator::transaction::{Producer, Protocol};
use tidegate_protocol::records::BatchHeader;
use tidegate_protocol::{ApiError, ErrorCode};

use super::resolve::ProduceContext;
use crate::coordinators::TransactionVerifier;

const PRODUCE_ABORTABLE_VERSION: i16 = 11;
const PRODUCE_V2_VERSION: i16 = 12;

/// If stage 3 gave a guard, has the coordinator confirm that the transaction includes the
/// partition. From Produce v12 on, this call is what adds the partition. Returns the guard to
/// append with.
pub(super) async fn verify_transaction(
    verifier: &TransactionVerifier,
    produce: &ProduceContext<'_>,
    partition: &Partition,
    header: &BatchHeader,
    guard: Option<TransactionGuard>,
) -> Result<Option<TransactionGuard>, ApiError> {
    let (Some(_), Some(id)) = (guard, produce.transactional_id) else { return Ok(guard) };
    let producer = Producer { id: header.producer_id, epoch: header.producer_epoch };
    let protocol = if produce.version >= PRODUCE_V2_VERSION { Protocol::V2 } else { Protocol::V1 };
    let verified =
        Box::pin(verifier.add_or_verify_partition(id, producer, partition, protocol)).await;
    verified.map_err(|error| error_for_producer(error, partition, produce.version))
}

fn error_for_producer(error: ErrorCode, partition: &Partition, produce_version: i16) -> ApiError {
    match error {
        ErrorCode::PRODUCER_FENCED => ErrorCode::INVALID_PRODUCER_EPOCH
            .because("the producer's epoch is not its transaction's"),
        ErrorCode::TRANSACTION_ABORTABLE => {
            let code = if produce_version >= PRODUCE_ABORTABLE_VERSION {
                error
            } else {
                ErrorCode::INVALID_TXN_STATE
            };
            code.because(format!("{} was not added to the transaction", partition.name()))
        }
        // This is the only code that makes old and new producers alike simply send again.
        ErrorCode::COORDINATOR_NOT_AVAILABLE | ErrorCode::CONCURRENT_TRANSACTIONS => {
            ErrorCode::NOT_ENOUGH_REPLICAS
                .because(format!("the transaction cannot be confirmed yet: {error}"))
        }
        other => other.into(),
    }
}
