//! Latency on three brokers while a replica moves at the default rate.

use std::time::Instant;

use anyhow::{Result, ensure};
use tidegate_compat::{Cluster, Server, wait_until};
use tidegate_protocol::NodeId;
use tidegate_protocol::messages::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic,
};

use crate::against_kafka::{STORED_BATCH_RECORDS, STORED_RECORDS};
use crate::load::Target;
use crate::machine::on_broker_core;
use crate::rounds::{Bench, RETAINED, RETENTION_CHECK};
use crate::tiered::file_bytes;

pub fn run(bench: &mut Bench) -> Result<()> {
    let mut cluster = Cluster::new(3, &[RETENTION_CHECK, "min.insync.replicas=1"]);
    on_broker_core(|| cluster.restart())?;
    let mut brokers = Target::of(cluster.iter_mut().map(|it| (it.bootstrap(), it.process().id())));
    let live = bench.create(&brokers, "live", 1, &[&RETAINED])?;
    let leader = bench.runtime.block_on(live.describe())?[0].leader_id;
    let (from, to) = (leader.0 as usize - 1, leader.0 as usize % 3);

    // The leader of the live partition sends the replica, and one of its followers takes it.
    brokers.addresses = vec![cluster[from].bootstrap()];
    let live = Target { addresses: brokers.addresses.clone(), ..live };
    cluster[from].admin(&["topic create moved --partitions 1 --replication-factor 1"]);
    let moved = Target { topic: "moved".into(), partitions: 1, ..brokers };
    reassign(bench, &moved, Some(vec![leader]))?;
    bench.runtime.block_on(moved.await_leaders())?;
    bench.fill(&moved, 4 * STORED_RECORDS, STORED_BATCH_RECORDS)?;

    let copied = || file_bytes(&cluster[to].data_dir().join("moved-0"));
    bench.comparison = "During a move / without";
    bench.compare_by("5,000 records a second to three replicas", |bench, side| {
        if side == 1 {
            return bench.p99(&live);
        }
        reassign(bench, &moved, Some(vec![leader, NodeId(to as i32 + 1)]))?;
        let (began, mut figures) = (Instant::now(), bench.p99(&live)?);
        let rate = copied() as f64 / f64::from(1 << 20) / began.elapsed().as_secs_f64();
        figures.push(("MiB moved per second", rate));
        // This fails if the move has ended, and so did not last for the whole round.
        reassign(bench, &moved, None)?;
        wait_until("the copy to go", || copied() == 0);
        Ok(figures)
    })
}

/// `None` takes back the move that is under way.
fn reassign(bench: &Bench, topic: &Target, replicas: Option<Vec<NodeId>>) -> Result<()> {
    let partitions = vec![ReassignablePartition { partition_index: 0, replicas }];
    let topics = vec![ReassignableTopic { name: topic.topic.clone(), partitions }];
    let request = AlterPartitionReassignmentsRequest { topics, ..Default::default() };
    let reply = bench
        .runtime
        .block_on(async { anyhow::Ok(topic.connect().await?.call(&request).await?) })?;
    let is_done = reply.responses.iter().any(|it| it.partitions[0].error_code.is_ok());
    ensure!(is_done, "cannot reassign: {reply:?}");
    Ok(())
}
