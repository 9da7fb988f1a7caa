//! Cores, the page cache, and what Linux says that a process has used.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Advice, fadvise};
use rustix::thread::{CpuSet, sched_setaffinity};
use tidegate_compat::Stopping;

use crate::load::Target;

/// Of cores 0 and 1, the brokers get the one that takes more of the disks' completions, and the load
/// gets the other. The kernel finishes each sync on that core, where it would otherwise wait behind
/// the load. The load on a real broker comes from other machines.
pub static BROKER_CORE: LazyLock<usize> = LazyLock::new(|| {
    let softirqs = fs::read_to_string("/proc/softirqs").unwrap_or_default();
    let line = softirqs.lines().find_map(|line| line.trim_start().strip_prefix("BLOCK:"));
    let mut counts = line.unwrap_or_default().split_whitespace().map(|it| it.parse::<u64>().ok());
    usize::from(counts.next() < counts.next())
});
pub static LOAD_CORE: LazyLock<usize> = LazyLock::new(|| 1 - *BROKER_CORE);

pub fn pin(core: usize) -> Result<()> {
    let mut cores = CpuSet::new();
    cores.set(core);
    sched_setaffinity(None, &cores).context("the benchmark needs cores 0 and 1")
}

/// The processes that `start` spawns inherit the broker's core.
pub fn on_broker_core<T>(start: impl FnOnce() -> T) -> Result<T> {
    pin(*BROKER_CORE)?;
    let started = start();
    pin(*LOAD_CORE)?;
    Ok(started)
}

/// Runs `work` at the lowest priority, which the threads and processes that it starts inherit.
pub fn in_background<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    // Unlike a thread that is only nice, an idle one gives way at once.
    on_thread(|| {
        ensure!(set_policy(["--idle", "--pid", "0"])?, "chrt cannot lower a thread's priority");
        work()
    })
}

/// Runs `work` ahead of all else on its core. Otherwise even an idle thread sometimes keeps the core
/// until the next tick. This takes root's rights, and without them `work` runs as usual.
pub fn in_foreground<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    on_thread(|| {
        if !set_policy(["--fifo", "--pid", "1"])? {
            eprintln!("Without `chrt --fifo`, the load's own threads may delay each other.");
        }
        work()
    })
}

/// Runs `work` while other brokers have the lowest priority. Even with no load, a JVM takes 2% of its
/// core in bursts, which would set the p99 of the broker beside it. This takes root's rights too.
pub fn while_resting<T>(brokers: &Target, work: impl FnOnce() -> Result<T>) -> Result<T> {
    static CAN_RETURN: LazyLock<bool> = LazyLock::new(|| {
        let can_return = in_background(|| set_policy(["--other", "--pid", "0"])).unwrap_or(false);
        if !can_return {
            eprintln!("Without `chrt --other`, the side that rests may delay the other.");
        }
        can_return
    });
    if !*CAN_RETURN {
        return work();
    }
    set_policy_of_all(brokers, "--idle")?;
    let outcome = work();
    set_policy_of_all(brokers, "--other").and(outcome)
}

fn set_policy_of_all(brokers: &Target, policy: &str) -> Result<()> {
    /// A try fails if a thread ends meanwhile.
    const TRIES: usize = 20;
    brokers.processes.iter().try_for_each(|process| {
        let mut chrt = Command::new("chrt");
        chrt.args(["--all-tasks", policy, "--pid", "0", &process.to_string()]);
        // The second pass reaches the threads that began during the first.
        let passes = (0..TRIES).filter(|_| chrt.output().is_ok_and(|it| it.status.success()));
        ensure!(passes.take(2).count() == 2, "chrt cannot give process {process} {policy}");
        Ok(())
    })
}

/// For this thread. Returns whether that is allowed.
fn set_policy(chrt: [&str; 3]) -> Result<bool> {
    let thread = rustix::thread::gettid().as_raw_nonzero().to_string();
    Ok(Command::new("chrt").args(chrt).arg(thread).status()?.success())
}

fn on_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| scope.spawn(work).join().expect("the work does not panic"))
}

/// Runs `work`, and meanwhile `other` in the background, again and again.
pub fn beside<T>(
    other: impl Fn() -> Result<()> + Sync,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let is_over = &AtomicBool::new(false);
    let repeat = || {
        while !is_over.load(Ordering::Relaxed) {
            other()?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let (repeating, stopping) = (scope.spawn(|| in_background(repeat)), Stopping(is_over));
        let outcome = work();
        drop(stopping);
        repeating.join().expect("the work does not panic").and(outcome)
    })
}

/// User and system time of all threads, io_uring's workers among them. `/proc` has it only in ticks
/// of 10 ms, which is too coarse for a short workload.
#[allow(unsafe_code)]
pub fn cpu_seconds(brokers: &Target) -> Result<f64> {
    sum(brokers, |process| {
        let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: each call writes only to the local variable that it is given.
        let is_read = unsafe {
            libc::clock_getcpuclockid(process as i32, &mut clock) == 0
                && libc::clock_gettime(clock, &mut time) == 0
        };
        ensure!(is_read, "process {process} has ended");
        Ok(time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
    })
}

pub fn resident_mib(brokers: &Target) -> Result<f64> {
    sum(brokers, |process| status_mib(process, "VmRSS:"))
}

pub fn peak_resident_mib(brokers: &Target) -> Result<f64> {
    sum(brokers, |process| status_mib(process, "VmHWM:"))
}

/// The part of the resident memory that maps files, such as the program itself. The kernel can take
/// it back at any time.
pub fn resident_file_mib(brokers: &Target) -> Result<f64> {
    sum(brokers, |process| status_mib(process, "RssFile:"))
}

pub fn open_files(brokers: &Target) -> Result<f64> {
    sum(brokers, |process| Ok(fs::read_dir(format!("/proc/{process}/fd"))?.count() as f64))
}

fn sum(brokers: &Target, figure: impl Fn(u32) -> Result<f64>) -> Result<f64> {
    brokers.processes.iter().copied().map(figure).sum()
}

fn status_mib(process: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    Ok(kib.context("unreadable memory status")?.trim().parse::<f64>()? / 1024.0)
}

/// Drops a partition's segments from the page cache.
pub fn evict(partition: &Path) -> Result<()> {
    for entry in fs::read_dir(partition)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "log") {
            let segment = fs::File::open(path)?;
            segment.sync_data()?;
            fadvise(segment, 0, None, Advice::DontNeed)?;
        }
    }
    Ok(())
}

/// Runs `work` while four threads spin on each of the two cores.
pub fn while_overloaded<T>(work: impl FnOnce() -> T) -> T {
    let is_over = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _stopping = Stopping(is_over);
        for core in [*BROKER_CORE, *LOAD_CORE].repeat(4) {
            scope.spawn(move || {
                pin(core).expect("the benchmark already runs on this core");
                while !is_over.load(Ordering::Relaxed) {}
            });
        }
        work()
    })
}
