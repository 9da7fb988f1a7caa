//! Three real brokers on a paused clock, fake disks and a fake network, under seeded faults.
//!
//! `TIDEGATE_SCHEDULES=FIRST..END` runs other seeds. A seed fixes the faults and the workload, but
//! openraft draws its election timeouts by itself, so a failure may need several runs to recur.

mod bad_disk;
mod damage;
mod failover;
mod folders;
mod history;
mod hosting;
mod network;
mod outbox;
mod queue;
mod quorum;
mod repairs;
mod scene;
mod workload;
mod world;

use std::sync::Arc;
use std::time::Duration;

use history::History;
use tidegate_cluster::Acks;
use tokio::time::sleep;
use world::World;

const FAULTS_PER_SCHEDULE: usize = 8;

fn run(seed: u64, acks: Acks) -> Result<(), String> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async {
        let (world, history) = (World::start(seed).await, Arc::new(History::default()));
        let clients = workload::start(&world, &history, seed, acks);
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..FAULTS_PER_SCHEDULE {
            sleep(Duration::from_millis(random.u64(..3000))).await;
            world.inject_fault(&mut random).await;
        }
        world.heal().await;
        let finished = tokio::select! {
            finished = clients.finish() => finished,
            never = world.supervise() => never,
        };
        if let Err(fault) = finished {
            println!("{}", world.describe().await);
            return Err(fault);
        }
        history.check(&world.stop().await)
    })
}

/// The seeds in `TIDEGATE_SCHEDULES`, or else the first `count`.
fn schedules(count: u64) -> impl Iterator<Item = u64> {
    let seeds = std::env::var("TIDEGATE_SCHEDULES").unwrap_or(format!("0..{count}"));
    let (first, end) = seeds.split_once("..").expect("FIRST..END");
    (first.parse().unwrap()..end.parse().unwrap()).inspect(|seed| println!("seed {seed}"))
}

#[test]
fn no_schedule_loses_repeats_or_reorders_an_acknowledged_record() {
    for seed in schedules(8) {
        assert_eq!(run(seed, Acks::All), Ok(()), "seed {seed}");
    }
}

#[test]
fn the_checker_catches_a_leader_that_acknowledges_alone() {
    let faults = (0..50).filter_map(|seed| run(seed, Acks::Leader).err());
    let mut faults = faults.inspect(|fault| println!("{fault}"));
    assert!(faults.any(|fault| fault.contains("is lost")), "no schedule lost a record");
}
