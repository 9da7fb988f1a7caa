//! Share groups, and a share partition against a model that tracks each record by itself.

use std::collections::BTreeMap;

use tidegate_coordinator::group::{ProgressVersion, SharePartitionId, ShareReader, Topics};
use tidegate_coordinator::share::{
    Acquisition, Holder, Offer, Progress, ShareLimits, SharePartition,
};
use tidegate_protocol::messages::ShareGroupHeartbeatRequest;
use tidegate_protocol::messages::share_acknowledge::AcknowledgementBatch;
use tidegate_protocol::{ErrorCode, LeaderEpoch, Offset, Timestamp};

use crate::harness::Harness;

const LIMITS: ShareLimits = ShareLimits {
    lock_duration_ms: 40,
    delivery_count_limit: 4,
    max_record_locks: 12,
    allows_renewal: true,
    has_dead_letters: false,
};
const END: i64 = 400;

/// A record that is not done with.
#[derive(Clone, Copy, Default)]
struct Open {
    deliveries: i16,
    lock: Option<(u64, Timestamp)>,
}

fn release(model: &mut BTreeMap<i64, Open>, is_due: impl Fn(i64, (u64, Timestamp)) -> bool) {
    model.retain(|&offset, record| {
        record.lock.take_if(|lock| is_due(offset, *lock)).is_none()
            || record.deliveries < LIMITS.delivery_count_limit
    });
}

/// Reads batches of five offsets, as a leader does.
fn fetch(partition: &mut SharePartition, log: &[i64], taking: &mut Acquisition, now: Timestamp) {
    let mut position = Offset::ZERO;
    while let Some(from) =
        partition.next_to_read(position, &LIMITS).filter(|it| it.0 < END && taking.room() > 0)
    {
        let scanned = from..Offset(from.0 / 5 * 5 + 5);
        let kept = log.iter().map(|&offset| Offset(offset)).filter(|it| scanned.contains(it));
        let runs: Vec<_> = kept.map(|offset| offset..offset + 1).collect();
        partition.acquire(Offer { scanned: &scanned, runs: &runs }, taking, now, &LIMITS);
        position = scanned.end;
    }
}

#[test]
fn every_record_is_delivered_until_it_is_done_and_the_state_stays_bounded() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let log: Vec<i64> = (0..END).filter(|_| random.u8(..4) > 0).collect();
        let mut model: BTreeMap<_, _> =
            log.iter().map(|&offset| (offset, Open::default())).collect();
        let mut partition = SharePartition::new(Progress::starting_at(Offset::ZERO));
        for now in (0..20_000).map(Timestamp) {
            let holder = Holder { session: random.u64(..3), principal: "User:a".into() };
            let until = now.plus_ms(LIMITS.lock_duration_ms.into());
            partition.expire_locks(now, &LIMITS);
            release(&mut model, |_, lock| lock.1 <= now);
            match random.u8(..100) {
                0 => {
                    partition = SharePartition::new(partition.progress());
                    model
                        .values_mut()
                        .for_each(|it| it.deliveries -= i16::from(it.lock.take().is_some()));
                }
                1 => {
                    partition.release_all(&holder, &LIMITS);
                    release(&mut model, |_, lock| lock.0 == holder.session);
                }
                2..25 => {
                    let (max_records, is_strict) = (random.i64(1..8), random.bool());
                    let mut taking = Acquisition::new(holder.clone(), max_records, is_strict);
                    fetch(&mut partition, &log, &mut taking, now);
                    let count = taking.count();
                    assert!(count <= max_records + if is_strict { 0 } else { 4 }, "seed {seed}");
                    for range in taking.into_records() {
                        assert!(range.delivery_count < LIMITS.delivery_count_limit || count == 1);
                        for offset in range.first_offset.0..=range.last_offset.0 {
                            let record = model.get_mut(&offset).expect("it is not done with");
                            assert_eq!(record.lock.replace((holder.session, until)), None);
                            record.deliveries += 1;
                            assert_eq!(record.deliveries, range.delivery_count, "seed {seed}");
                        }
                    }
                }
                _ => {
                    let Some(&offset) = model.keys().nth(random.usize(..14)) else { continue };
                    let (kind, at) = (random.i8(1..=4), Offset(offset));
                    let batch = AcknowledgementBatch {
                        first_offset: at,
                        last_offset: at,
                        acknowledge_types: vec![kind],
                    };
                    let outcome = partition.acknowledge(&holder, &[batch], true, now, &LIMITS);
                    let is_held = model[&offset].lock.is_some_and(|lock| lock.0 == holder.session);
                    assert_eq!(outcome.is_ok(), is_held, "seed {seed}, offset {offset}");
                    match kind {
                        _ if !is_held => {}
                        2 => release(&mut model, |other, _| other == offset),
                        4 => model.get_mut(&offset).unwrap().lock = Some((holder.session, until)),
                        _ => _ = model.remove(&offset),
                    }
                }
            }
            let progress = partition.progress();
            assert!(progress.unfinished_count() <= LIMITS.max_record_locks, "seed {seed}");
            assert_eq!(
                progress.unfinished_count(),
                model.range(..progress.next_offset.0).count() as i64
            );
            if model.is_empty() {
                break;
            }
        }
        assert!(model.is_empty(), "seed {seed}: the queue has stalled");
    }
}

fn heartbeat(harness: &mut Harness, member: usize, member_epoch: i32) -> Vec<i32> {
    let request = ShareGroupHeartbeatRequest {
        group_id: "queue".into(),
        member_id: member.to_string(),
        member_epoch,
        subscribed_topic_names: Some(vec!["t".into()]),
        ..Default::default()
    };
    let reader = ShareReader { identity: "", depends_on_reader: &|_| false };
    let reply =
        harness.run(|groups, client, at| groups.share_heartbeat(&request, client, reader, at));
    let topics = reply.unwrap().assignment.unwrap_or_default().topic_partitions;
    topics.into_iter().flat_map(|topic| topic.partitions).collect()
}

#[test]
fn every_member_has_a_partition_and_every_partition_a_member_also_after_a_failover() {
    let mut harness = Harness::new();
    for size in 1..15 {
        heartbeat(&mut harness, size - 1, 0);
        let shares: Vec<_> = (0..size).map(|member| heartbeat(&mut harness, member, 0)).collect();
        let readers = (0..6).map(|index| shares.iter().filter(|it| it.contains(&index)).count());
        assert!(
            readers.clone().all(|count| count == size.div_ceil(6) || count == (size / 6).max(1))
        );
        assert!(
            shares
                .iter()
                .all(|it| (6 / size).max(1) <= it.len() && it.len() <= 6_usize.div_ceil(size))
        );
        harness.compact(harness.log.len());
        harness.reload();
        assert_eq!(
            shares,
            Vec::from_iter((0..size).map(|member| heartbeat(&mut harness, member, 1)))
        );
    }
}

#[test]
fn only_the_latest_load_saves_and_a_late_save_undoes_nothing() {
    let mut harness = Harness::new();
    heartbeat(&mut harness, 0, 0);
    let topic_id = harness.topics.named("t").unwrap().id;
    let id = &SharePartitionId { group_id: "queue".into(), topic_id, partition: 0 };
    let load = |harness: &mut Harness, epoch| {
        let loaded = harness
            .run(|groups, _, at| groups.load_share_progress(id, LeaderEpoch(epoch), Offset(1), at));
        loaded.map(|it| (it.load_id, it.progress.next_offset.0)).map_err(|error| error.code)
    };
    let save = |harness: &mut Harness, load_id, sequence| {
        let (version, progress) =
            (ProgressVersion { load_id, sequence }, Progress::starting_at(Offset(sequence)));
        harness
            .run(|groups, _, at| groups.save_share_progress(id, version, progress, at))
            .map_err(|it| it.code)
    };
    let (old, _) = load(&mut harness, 3).unwrap();
    assert_eq!(save(&mut harness, old, 9), Ok(()));
    harness.reload();
    assert_eq!(save(&mut harness, old, 5), Ok(()));
    assert_eq!(load(&mut harness, 4).unwrap().1, 9);
    assert_eq!(save(&mut harness, old, 20), Err(ErrorCode::FENCED_STATE_EPOCH));
    assert_eq!(load(&mut harness, 3), Err(ErrorCode::FENCED_LEADER_EPOCH));

    heartbeat(&mut harness, 0, -1);
    harness.run(|groups, _, at| groups.delete("queue", at)).unwrap();
    harness.reload();
    assert_eq!(harness.coordinator.group_ids().count(), 0);
}
