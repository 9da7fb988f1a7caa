//! Cores, and what Linux says that a process has used.

use std::fs;

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_setaffinity};

const BROKER_CORE: usize = 0;
pub const LOAD_CORE: usize = 1;

pub fn pin(core: usize) -> Result<()> {
    let mut cores = CpuSet::new();
    cores.set(core);
    sched_setaffinity(None, &cores).context("the benchmark needs cores 0 and 1")
}

/// The processes that `start` spawns inherit the broker's core.
pub fn on_broker_core<T>(start: impl FnOnce() -> T) -> Result<T> {
    pin(BROKER_CORE)?;
    let started = start();
    pin(LOAD_CORE)?;
    Ok(started)
}

/// User and system time of all threads, io_uring's workers among them.
pub fn cpu_seconds(process: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let after_name = stat.rsplit_once(") ").context("unreadable process status")?.1;
    let ticks: Result<Vec<f64>, _> =
        after_name.split(' ').skip(11).take(2).map(str::parse).collect();
    Ok(ticks?.iter().sum::<f64>() / rustix::param::clock_ticks_per_second() as f64)
}

pub fn resident_mib(process: u32) -> Result<f64> {
    let statm = fs::read_to_string(format!("/proc/{process}/statm"))?;
    let pages: f64 = statm.split(' ').nth(1).context("unreadable memory status")?.parse()?;
    Ok(pages * rustix::param::page_size() as f64 / f64::from(1 << 20))
}

pub fn open_files(process: u32) -> Result<f64> {
    Ok(fs::read_dir(format!("/proc/{process}/fd"))?.count() as f64)
}
