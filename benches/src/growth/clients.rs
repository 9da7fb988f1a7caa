//! More connections, readers, groups and producers.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use tidegate_compat::{Record, Server, Wire, batch, wait_until};
use tidegate_protocol::Offset;
use tidegate_protocol::messages::join_group::{JoinGroupRequest, JoinGroupRequestProtocol};
use tidegate_protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use tidegate_protocol::messages::{
    ConsumerGroupHeartbeatRequest, FindCoordinatorRequest, ListGroupsRequest, SyncGroupRequest,
};
use tidegate_protocol::records::Compression;

use super::{RESTART, SCALES, crash, start};
use crate::load::{Shape, Target};
use crate::machine::{cpu_seconds, peak_resident_mib, resident_mib};
use crate::rounds::{Bench, RESIDENT, RETAINED, RETENTION_CHECK, cost, ms};

const GROWN: &str = "MiB more than idle";

/// Every connection produces, in requests of 1 KiB.
pub fn connections(bench: &mut Bench, name: &str) -> Result<()> {
    let shapes = SCALES.map(|scale| Shape { connections: scale * 500, ..Shape::of(1) });
    let new_broker = || start(bench, &[RETENTION_CHECK], 4, &RETAINED);
    let sides = [new_broker()?, new_broker()?];
    let connect = |side: usize| bench.runtime.block_on(sides[side].1.producers(shapes[side]));
    let mut producers = [connect(0)?, connect(1)?];
    bench.compare_by(name, |bench, side| {
        let topic = &sides[side].1;
        let sending =
            topic.produce_with(&mut producers[side], shapes[side], bench.length, usize::MAX);
        let mut figures = cost(topic, || bench.runtime.block_on(sending))?;
        figures.push((RESIDENT, resident_mib(topic)?));
        Ok(figures)
    })
}

/// Every consumer waits at the end of the log, and gets one record of 1 KB at a time.
pub fn waiting_consumers(bench: &mut Bench, name: &str) -> Result<()> {
    for (side, scale) in SCALES.into_iter().enumerate() {
        let (_broker, topic) = start(bench, &[], 1, &[])?;
        let (count, idle) = (scale * 500, resident_mib(&topic)?);
        bench.runtime.block_on(topic.follow(&topic, count, Shape::of(1), 40))?;
        let grown_kib = (peak_resident_mib(&topic)? - idle) * 1024.0;
        bench.record(name, "peak KiB for each", side, grown_kib / count as f64);
    }
    Ok(())
}

/// All the readers read at once. The cost is per GiB of the log that was filtered.
pub fn view_readers(bench: &mut Bench, name: &str) -> Result<()> {
    let mut sides = Vec::new();
    for _ in SCALES {
        let (broker, topic) = start(bench, &[], 1, &[])?;
        bench.fill(&topic, 16_000, 100)?;
        broker.admin(&["view create eu --topic grown --plugin header-filter --param name=region --param equals=eu"]);
        sides.push((broker, Target { topic: "eu".into(), ..topic }));
    }
    bench.compare_by(name, |bench, side| {
        let view = &sides[side].1;
        let readers = (0..SCALES[side] * 30).map(|_| view.fetch(1 << 20, bench.length, |_| {}));
        let mut figures = cost(view, || {
            let read = bench.runtime.block_on(try_join_all(readers))?;
            Ok(read.iter().map(|(_, offsets)| offsets * 1000).sum())
        })?;
        figures.push((RESIDENT, resident_mib(view)?));
        Ok(figures)
    })
}

/// Each group has one member, which joins and commits.
pub fn groups(bench: &mut Bench, name: &str) -> Result<()> {
    for (side, scale) in SCALES.into_iter().enumerate() {
        let (mut broker, mut topic) = start(bench, &["offsets.topic.num.partitions=4"], 1, &[])?;
        let (count, mut wire) = (scale * 2000, broker.wire());
        await_coordinator(&mut wire);
        let (cpu_before, idle) = (cpu_seconds(&topic)?, resident_mib(&topic)?);
        (0..count).try_for_each(|group| join_and_commit(&mut wire, group.to_string()))?;
        bench.record(name, "CPU seconds", side, cpu_seconds(&topic)? - cpu_before);
        bench.record(name, GROWN, side, resident_mib(&topic)? - idle);
        let (ready, answering) = (crash(bench, &mut broker, &mut topic)?, Instant::now());
        let mut wire = broker.wire();
        wait_until("every group", || {
            wire.call(&ListGroupsRequest::default()).groups.len() == count
        });
        bench.record(name, RESTART, side, ready + ms(answering.elapsed()));
    }
    Ok(())
}

/// Members join one group of the consumer protocol, one after the other. Its topic has 1,000
/// partitions.
pub fn members(bench: &mut Bench, name: &str) -> Result<()> {
    for (side, scale) in SCALES.into_iter().enumerate() {
        let (broker, topic) = start(bench, &["offsets.topic.num.partitions=1"], 1000, &[])?;
        let mut wire = broker.wire();
        await_coordinator(&mut wire);
        let cpu_before = cpu_seconds(&topic)?;
        for number in 0..scale * 1000 {
            let joined = wire.call(&ConsumerGroupHeartbeatRequest {
                group_id: "crowd".into(),
                member_id: number.to_string(),
                rebalance_timeout_ms: 60_000,
                subscribed_topic_names: Some(vec!["grown".into()]),
                topic_partitions: Some(Vec::new()),
                ..Default::default()
            });
            ensure!(joined.error_code.is_ok(), "a member failed: {joined:?}");
        }
        bench.record(name, "CPU seconds", side, cpu_seconds(&topic)? - cpu_before);
    }
    Ok(())
}

pub fn await_coordinator(wire: &mut Wire) {
    let find = FindCoordinatorRequest { key: "0".into(), ..Default::default() };
    wait_until("a coordinator", || wire.call_at(0, &find).error_code.is_ok());
    wait_until("it to load", || wire.call(&ListGroupsRequest::default()).error_code.is_ok());
}

pub fn join_and_commit(wire: &mut Wire, group_id: String) -> Result<()> {
    let join = JoinGroupRequest {
        group_id: group_id.clone(),
        session_timeout_ms: 600_000,
        rebalance_timeout_ms: 60_000,
        protocol_type: "bench".into(),
        protocols: vec![JoinGroupRequestProtocol { name: "any".into(), ..Default::default() }],
        ..Default::default()
    };
    // Version 3 is the last that needs no second call to get a member id.
    let joined = wire.call_at(3, &join);
    let (generation_id, member_id) = (joined.generation_id, joined.member_id);
    let sync = SyncGroupRequest { group_id, generation_id, member_id, ..Default::default() };
    let synced = wire.call_at(3, &sync);
    let partitions =
        vec![OffsetCommitRequestPartition { committed_offset: Offset::ZERO, ..Default::default() }];
    let commit = OffsetCommitRequest {
        group_id: sync.group_id,
        generation_id_or_member_epoch: generation_id,
        member_id: sync.member_id,
        topics: vec![OffsetCommitRequestTopic {
            name: "grown".into(),
            partitions,
            ..Default::default()
        }],
        ..Default::default()
    };
    let committed = wire.call_at(8, &commit).topics[0].partitions[0].error_code;
    let codes = [joined.error_code, synced.error_code, committed];
    ensure!(codes.iter().all(|code| code.is_ok()), "a group failed: {codes:?}");
    Ok(())
}

/// Each idempotent producer writes one batch, all to one partition.
pub fn producers(bench: &mut Bench, name: &str) -> Result<()> {
    for (side, scale) in SCALES.into_iter().enumerate() {
        let (mut broker, mut topic) = start(bench, &[], 1, &[])?;
        let (mut wire, cpu_before, idle) =
            (broker.wire(), cpu_seconds(&topic)?, resident_mib(&topic)?);
        for number in 0..scale * 10_000 {
            let first = batch(wire.new_producer(), Compression::None, &[Record::new(number)]);
            ensure!(
                wire.produce("grown", 0, &first).error_code.is_ok(),
                "producer {number} failed"
            );
        }
        let figures = vec![
            ("CPU seconds", cpu_seconds(&topic)? - cpu_before),
            (GROWN, resident_mib(&topic)? - idle),
            (RESTART, crash(bench, &mut broker, &mut topic)?),
        ];
        bench.record_all(name, side, figures);
    }
    Ok(())
}
