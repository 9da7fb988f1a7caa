//! What a log remembers of producers and their transactions.

use tidegate_protocol::records::*;
use tidegate_protocol::{LeaderEpoch, Offset, ProducerId, Timestamp};
use tidegate_storage::*;

use crate::harness::*;

#[tokio::test]
async fn producers_keep_five_batches_and_expire_unless_in_a_transaction() {
    let place = Place::fake(&FakeDisk::new(1));
    let config = LogConfig { producer_id_expiration_ms: 100, ..LogConfig::default() };
    let mut log = place.open(&config).await;
    let sequences = [i32::MAX - 4, i32::MAX - 2, i32::MAX, 1, 3, 5];
    let batches = sequences.map(|sequence| {
        batch_with(idempotent(1, sequence), Compression::None, Timestamp(1), &[("k", None); 2])
    });
    batches.iter().for_each(|bytes| _ = append(&mut log, bytes));
    append(&mut log, &transactional(2, 0, &[("k", None)]));
    let position = OutboxPosition { source: 4, leader_epoch: LeaderEpoch(1), offset: Offset(8) };
    append(&mut log, &routed(position, &[("k", None)]));
    checkpoint(&mut log).await.unwrap();

    let mut log = place.open(&config).await;
    let entry = log.producer(ProducerId(1)).unwrap();
    let first_offsets = batches.map(|bytes| {
        entry.duplicate_of(&BatchHeader::parse(&bytes).unwrap()).map(|batch| batch.first_offset.0)
    });
    assert_eq!(first_offsets, [None, Some(2), Some(4), Some(6), Some(8), Some(10)]);
    assert_eq!(entry.batches[1].last_sequence, 0);
    for (idle_ms, left) in [(99, 2), (100, 1)] {
        log.enforce_retention(log.end_offset(), NOW.plus_ms(idle_ms));
        assert_eq!(log.producers().len(), left);
    }
    assert_eq!(
        (log.last_stable_offset(Offset(14)), log.delivered_position(4)),
        (Offset(12), Some((position, Offset(13))))
    );
}

#[tokio::test]
async fn a_transaction_is_stable_once_its_marker_is_committed() {
    let mut log = Place::fake(&FakeDisk::new(1)).open(&LogConfig::default()).await;
    let abort = |id| marker(id, TransactionOutcome::Abort);
    let write = |id| transactional(id, 0, &[("k", None)]);
    for bytes in
        [write(1), write(2), abort(2), write(3), abort(1), marker(3, TransactionOutcome::Commit)]
    {
        append(&mut log, &bytes);
    }
    assert_eq!(
        [3, 4, 5, 6].map(|watermark| log.last_stable_offset(Offset(watermark)).0),
        [0, 0, 3, 6]
    );
    let aborted = |from, until| {
        Vec::from_iter(
            log.aborted_transactions(Offset(from), Offset(until))
                .iter()
                .map(|aborted| aborted.producer_id.0),
        )
    };
    assert_eq!(
        [aborted(0, 6), aborted(0, 1), aborted(3, 6), aborted(5, 6)],
        [vec![1, 2], vec![1], vec![1], vec![]]
    );
}
