//! Sends records from remote storage on a thread of low priority. Unlike a segment's, they must be
//! copied into the socket, which on the broker's own threads would hold up live clients.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidegate_storage::FileRange;
use tokio::sync::oneshot;

const NICENESS: i32 = 10;
/// With no other reply for this long, there is nobody to give way to.
const QUIET: Duration = Duration::from_millis(100);

static HAS_LIVE_REPLY: AtomicBool = AtomicBool::new(false);
static LAST_LIVE_REPLY: Mutex<Option<Instant>> = Mutex::new(None);

/// Call it for each reply that has no records from remote storage.
#[inline]
pub(crate) fn note_live_reply() {
    // Most calls only read, so the cores do not fight over the flag.
    if !HAS_LIVE_REPLY.load(Relaxed) {
        HAS_LIVE_REPLY.store(true, Relaxed);
    }
}

/// The hand-over to another thread slows a reader by about 5%, so it is only worth it if this holds.
pub(crate) fn has_live_clients() -> bool {
    let last = &mut *LAST_LIVE_REPLY.lock();
    if HAS_LIVE_REPLY.swap(false, Relaxed) {
        *last = Some(Instant::now());
    }
    last.is_some_and(|at| at.elapsed() < QUIET)
}

/// It needs no limit, because a connection has one job at a time.
static JOBS: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
    let (jobs, queue) = mpsc::channel::<Job>();
    let running = move || {
        // Only on Linux does a thread have a priority of its own. It works without, too.
        let _ = cfg!(target_os = "linux").then(|| rustix::process::nice(NICENESS));
        queue.into_iter().for_each(Job::run);
    };
    // If the thread cannot start, the queue is closed, and each send fails.
    let _ = std::thread::Builder::new().name("remote-sends".into()).spawn(running);
    jobs
});

struct Job {
    range: FileRange,
    socket: Arc<OwnedFd>,
    reply: oneshot::Sender<io::Result<usize>>,
}

impl Job {
    fn run(self) {
        let mut sent = 0;
        while sent < self.range.len {
            match self.range.send_to(self.socket.as_fd(), sent) {
                Ok(0) => break,
                Ok(more) => sent += more,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => return drop(self.reply.send(Err(error))),
            }
            // Linux may otherwise leave a thread of low priority on its core until the next tick.
            std::thread::yield_now();
        }
        let _ = self.reply.send(Ok(sent));
    }
}

/// Returns how much of the range the socket had room for, which may be none.
pub(crate) async fn send_in_background(
    range: FileRange,
    socket: Arc<OwnedFd>,
) -> io::Result<usize> {
    let (reply, outcome) = oneshot::channel();
    JOBS.send(Job { range, socket, reply }).map_err(|_| io::ErrorKind::BrokenPipe)?;
    outcome.await.map_err(|_| io::ErrorKind::BrokenPipe)?
}
