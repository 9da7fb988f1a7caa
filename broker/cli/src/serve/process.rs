//! What a broker changes about its own process.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::debug!("the limit on open files stays at {:?}: {error}", limit.current);
    }
}

/// glibc would give the buffers of one batch back to the kernel, and fault them in for the next.
/// Call it before any thread starts.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
pub fn keep_freed_memory() {
    const OWN_MAPPING_FROM_BYTES: i32 = 4 << 20;
    const KEPT_PER_ARENA_BYTES: i32 = 16 << 20;
    // SAFETY: the calls take plain numbers, and no other thread is allocating yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, OWN_MAPPING_FROM_BYTES);
        libc::mallopt(libc::M_TRIM_THRESHOLD, KEPT_PER_ARENA_BYTES);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn keep_freed_memory() {}
