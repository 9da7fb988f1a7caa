//! What followers do: copy, truncate and start over.

use tidegate_protocol::records::*;
use tidegate_protocol::{LeaderEpoch, Offset, ProducerId};
use tidegate_storage::*;

use crate::harness::*;

on_every_disk!(
    replicated_batches_keep_their_offsets,
    truncation_rolls_state_back,
    a_fork_below_the_start_offset_is_still_found,
    a_follower_restarts_with_the_leaders_state
);

fn at(offset: i64) -> Vec<u8> {
    batch_with(
        BatchHeader { base_offset: Offset(offset), ..BatchHeader::default() },
        Compression::None,
        NOW,
        &[("k", Some("0000"))],
    )
}

async fn replicated_batches_keep_their_offsets(place: Place) {
    let mut log = place.open(&small_segments(200)).await;
    let copied = [3, 4, 9, 20, 1 << 33, (1 << 33) + 1];
    log.append_replicated(&copied.map(at).concat(), NOW).unwrap();
    let mut damaged = at(1 << 35);
    damaged[70] ^= 1;
    for refused in [damaged, at(5), at(1 << 35)[..70].to_vec()] {
        assert!(log.append_replicated(&[at(1 << 34), refused].concat(), NOW).is_err());
    }
    let log = place.open(&small_segments(200)).await;
    assert_holds(&log, copied).await;
    let after_gap =
        locate(&log, everything_from(Offset(10))).await.unwrap().range.read().await.unwrap();
    assert_eq!(BatchHeader::parse(&after_gap).unwrap().base_offset, Offset(20));
}

async fn truncation_rolls_state_back(place: Place) {
    let mut log = place.open(&small_segments(730)).await;
    fill(&mut log, 12);
    try_append(&mut log, &transactional(1, 0, &[("k", None)]), 2).unwrap();
    try_append(&mut log, &transactional(1, 1, &[("k", None); 3]), 2).unwrap();
    try_append(&mut log, &marker(1, TransactionOutcome::Abort), 5).unwrap();
    log.assign_epoch(LeaderEpoch(7));
    let ends = [0, 1, 2, 6, 7, 8].map(|epoch| {
        log.end_offset_for_epoch(LeaderEpoch(epoch)).map(|(epoch, end)| (epoch.0, end.0))
    });
    assert_eq!(
        ends,
        [Some((0, 12)), Some((0, 12)), Some((2, 16)), Some((5, 17)), Some((7, 17)), None]
    );
    checkpoint(&mut log).await.unwrap();
    let promised = locate(&log, everything_from(Offset(13))).await.unwrap().range;
    try_append(&mut log, &batch(&[("k", None)]), 7).unwrap();
    let (overtaken_sync, overtaken_checkpoint) =
        (log.begin_sync().unwrap(), log.begin_checkpoint(Offset(17)).unwrap());

    truncate(&mut log, Offset(15)).await.unwrap();
    assert_eq!(log.finish_sync(overtaken_sync.run().await).unwrap(), Offset(13));
    assert!(log.finish_checkpoint(overtaken_checkpoint.run().await).is_err());
    for log in [&mut place.open(&small_segments(730)).await, &mut log] {
        assert_eq!(
            (log.end_offset(), log.epoch_at(Offset::MAX)),
            (Offset(13), Some(LeaderEpoch(2)))
        );
        assert_eq!(log.producer(ProducerId(1)).unwrap().last_sequence(), Some(0));
        assert_eq!(
            (log.last_stable_offset(Offset(13)), log.aborted_transactions(Offset(0), Offset(20))),
            (Offset(12), vec![])
        );
    }
    fill(&mut log, 5);
    assert!(promised.read().await.is_err(), "new batches never appear in an old range");
}

async fn a_fork_below_the_start_offset_is_still_found(place: Place) {
    let mut log = place.open(&LogConfig::default()).await;
    for epoch in [1, 1, 2, 2, 2] {
        try_append(&mut log, &batch(&[("k", None)]), epoch).unwrap();
    }
    log.advance_start_offset(Offset(4), Offset(5), NOW).unwrap();
    checkpoint(&mut log).await.unwrap();
    for log in [&place.open(&LogConfig::default()).await, &log] {
        assert_eq!(log.end_offset_for_epoch(LeaderEpoch(1)), Some((LeaderEpoch(1), Offset(2))));
    }
}

async fn a_follower_restarts_with_the_leaders_state(place: Place) {
    let config = small_segments(730);
    let mut leader = Place::fake(&FakeDisk::new(1)).open(&config).await;
    let position = OutboxPosition { source: 1, leader_epoch: LeaderEpoch(0), offset: Offset(5) };
    append(&mut leader, &routed(position, &[("k", None)]));
    append(&mut leader, &transactional(1, 0, &[("k", None)]));
    fill(&mut leader, 20);
    append(&mut leader, &marker(1, TransactionOutcome::Abort));
    leader.advance_start_offset(Offset(15), Offset(23), NOW).unwrap();
    checkpoint(&mut leader).await.unwrap();

    let mut follower = place.open(&config).await;
    fill(&mut follower, 3);
    let (offset, state) = leader.state_at_start().await.unwrap();
    assert!(follower.begin_reset(offset, &state[1..]).is_err());
    let job = follower.begin_reset(offset, &state).unwrap();
    follower.finish_repair(job.run().await).unwrap();
    assert_eq!(
        (follower.end_offset(), follower.last_batch_epoch()),
        (Offset(10), Some(LeaderEpoch(0)))
    );
    follower.append_replicated(&stored_bytes(&leader).await, NOW).unwrap();

    let follower = place.open(&config).await;
    assert_holds(&follower, 10..23).await;
    assert_eq!(follower.delivered_position(1), Some((position, Offset(0))));
    assert_eq!(
        follower.producer(ProducerId(1)).unwrap().batches,
        leader.producer(ProducerId(1)).unwrap().batches
    );
    assert_eq!(follower.aborted_transactions(Offset(10), Offset(23))[0].first_offset, Offset(1));
}
