//! Bounds what all logs together have written and not synced.
//!
//! Linux puts a writer to sleep when too many pages are dirty. Appends run on the threads that also
//! send heartbeats, so a broker that reached that limit would be fenced for being busy.

use std::path::Path;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

const PAGE_BYTES: u64 = 4096;
/// For a system that does not say how much memory it has.
const FALLBACK_LIMIT_BYTES: u64 = 256 << 20;

pub struct UnsyncedBudget {
    limit_pages: i64,
    pages: AtomicI64,
}

impl UnsyncedBudget {
    /// A negative limit stands for half of the kernel's limit.
    pub fn new(limit_bytes: i64) -> Self {
        let halved = || kernel_limit_bytes().map_or(FALLBACK_LIMIT_BYTES, |bytes| bytes / 2);
        let limit_bytes = u64::try_from(limit_bytes).unwrap_or_else(|_| halved());
        Self { limit_pages: (limit_bytes / PAGE_BYTES) as i64, pages: AtomicI64::new(0) }
    }

    /// How much the journal may hold. Those bytes are synced, but their segments' pages are dirty.
    pub fn journal_share_bytes(&self) -> u64 {
        self.limit_pages as u64 * PAGE_BYTES / 4
    }

    /// Changes one partition's share, which it keeps in `counted_pages`.
    #[inline]
    pub fn account(&self, counted_pages: &mut i64, unsynced_bytes: u64) {
        let pages = (unsynced_bytes / PAGE_BYTES) as i64;
        if pages != *counted_pages {
            self.pages.fetch_add(pages - std::mem::replace(counted_pages, pages), Relaxed);
        }
    }

    #[inline]
    pub fn is_spent(&self) -> bool {
        self.pages.load(Relaxed) > self.limit_pages
    }
}

/// `vm.dirty_bytes`, or `vm.dirty_ratio` of the memory that this process's cgroup may use.
fn kernel_limit_bytes() -> Option<u64> {
    let read = |path: &Path| std::fs::read_to_string(path).ok();
    let number = |path: &Path| read(path)?.trim().parse::<u64>().ok();
    let memory = read("/proc/meminfo".as_ref())?;
    let total_kib =
        memory.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse::<u64>().ok()?;
    let groups = read("/proc/self/cgroup".as_ref()).unwrap_or_default();
    let group = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let limits = Path::new(group)
        .ancestors()
        .filter_map(|group| number(&Path::new("/sys/fs/cgroup").join(group).join("memory.max")));
    let share = limits.fold(total_kib << 10, u64::min) as f64 / (total_kib << 10) as f64;
    let whole_machine = match number("/proc/sys/vm/dirty_bytes".as_ref())? {
        0 => (total_kib << 10) / 100 * number("/proc/sys/vm/dirty_ratio".as_ref())?,
        bytes => bytes,
    };
    Some((whole_machine as f64 * share) as u64)
}
