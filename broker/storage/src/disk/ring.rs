//! The task that owns the io_uring.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use io_uring::types::{Fd, FsyncFlags};
use io_uring::{IoUring, Probe, opcode};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{mpsc, oneshot};

use super::descriptors::{Descriptor, MAX_IN_FLIGHT};
use super::real::SlowCall;

const MAX_READ_BYTES: usize = 1 << 30;
const URGENT_WRITE_BYTES: usize = 256 << 10;
const SUBMIT_RETRY_DELAY: Duration = Duration::from_millis(1);

#[derive(Debug)]
struct Request {
    descriptor: Arc<Descriptor>,
    call: SlowCall,
    /// What the kernel reads into.
    buffer: Vec<u8>,
    reply: oneshot::Sender<io::Result<Vec<u8>>>,
}

/// A handle on the task that owns the ring. The task ends when the handle is dropped. The queue
/// needs no limit, because each caller holds a descriptor permit.
#[derive(Debug)]
pub(super) struct Ring {
    requests: mpsc::UnboundedSender<Request>,
}

impl Ring {
    pub fn start() -> io::Result<Self> {
        let ring = IoUring::new(MAX_IN_FLIGHT as u32)?;
        let mut probe = Probe::new();
        ring.submitter().register_probe(&mut probe)?;
        if ![opcode::Read::CODE, opcode::Write::CODE, opcode::Fsync::CODE]
            .iter()
            .all(|&code| probe.is_supported(code))
        {
            return Err(io::ErrorKind::Unsupported.into());
        }
        // A seccomp profile may allow setting a ring up, and still forbid entering it.
        ring.submit()?;
        let driver = Driver {
            // SAFETY: the ring owns its descriptor, and is never replaced through `get_mut`.
            ring: unsafe { AsyncFd::register_with_interest(ring, Interest::READABLE) }?,
            in_flight: std::iter::repeat_with(|| None).take(MAX_IN_FLIGHT).collect(),
            free_slots: (0..MAX_IN_FLIGHT).collect(),
        };
        let (requests, receiver) = mpsc::unbounded_channel();
        tokio::spawn(driver.run(receiver));
        Ok(Self { requests })
    }

    pub async fn call(&self, descriptor: Arc<Descriptor>, call: SlowCall) -> io::Result<Vec<u8>> {
        let (reply, outcome) = oneshot::channel();
        // If the task is gone, the request is dropped and the wait below ends.
        let _ = self.requests.send(Request { descriptor, call, buffer: Vec::new(), reply });
        outcome.await.unwrap_or_else(|_| Err(io::Error::other("the io_uring task has stopped")))
    }
}

struct Driver {
    ring: AsyncFd<IoUring>,
    in_flight: Vec<Option<Request>>,
    free_slots: Vec<usize>,
}

impl Driver {
    async fn run(mut self, mut requests: mpsc::UnboundedReceiver<Request>) {
        loop {
            let first = tokio::select! {
                biased;
                ready = self.ring.readable() => {
                    let Ok(mut ready) = ready else { return };
                    ready.clear_ready();
                    None
                }
                request = requests.recv(), if !self.free_slots.is_empty() => {
                    let Some(request) = request else { return };
                    Some(request)
                }
            };
            if let Some(first) = first {
                // The ready tasks may have milliseconds of work, which the disk should overlap.
                let is_urgent = matches!(&first.call, SlowCall::Write { blocks, .. } if blocks.contents().len() >= URGENT_WRITE_BYTES);
                self.push(first);
                if !is_urgent {
                    let_ready_tasks_run().await;
                }
                while !self.free_slots.is_empty()
                    && let Ok(request) = requests.try_recv()
                {
                    self.push(request);
                }
                if let Err(error) = self.submit().await {
                    return tracing::error!(%error, "io_uring refuses submissions; restart with io.backend=threads");
                }
                if is_urgent {
                    // A kernel thread starts the write, and may be waiting for this core.
                    std::thread::yield_now();
                }
            }
            self.reap();
        }
    }

    fn push(&mut self, mut request: Request) {
        let slot = self.free_slots.pop().expect("the caller saw a free slot");
        let file = Fd(request.descriptor.file.as_raw_fd());
        let entry = match request.call {
            SlowCall::Read { position, length } => {
                let length = length.min(MAX_READ_BYTES);
                request.buffer.reserve_exact(length);
                opcode::Read::new(file, request.buffer.as_mut_ptr(), length as u32)
                    .offset(position)
                    .build()
            }
            SlowCall::Write { ref blocks, position } => {
                let bytes = blocks.contents();
                opcode::Write::new(file, bytes.as_ptr(), bytes.len() as u32)
                    .offset(position)
                    .build()
            }
            SlowCall::SyncData => opcode::Fsync::new(file).flags(FsyncFlags::DATASYNC).build(),
            SlowCall::SyncAll => opcode::Fsync::new(file).build(),
        };
        self.in_flight[slot] = Some(request);
        // SAFETY: the slot keeps the descriptor and the buffers' allocations until the entry
        // completes, and `drop` leaks them if it never does.
        unsafe { self.ring.get_mut().submission().push(&entry.user_data(slot as u64)) }
            .expect("the submission queue has room for every slot");
    }

    async fn submit(&mut self) -> io::Result<()> {
        while !self.ring.get_mut().submission().is_empty() {
            if let Err(error) = self.ring.get_ref().submit() {
                if !matches!(
                    error.raw_os_error(),
                    Some(libc::EINTR | libc::EAGAIN | libc::EBUSY | libc::ENOMEM)
                ) {
                    return Err(error);
                }
                self.reap();
                tokio::time::sleep(SUBMIT_RETRY_DELAY).await;
            }
        }
        Ok(())
    }

    fn reap(&mut self) {
        for completion in self.ring.get_mut().completion() {
            let slot = completion.user_data() as usize;
            let Request { call, mut buffer, reply, .. } =
                self.in_flight[slot].take().expect("a slot completes once");
            self.free_slots.push(slot);
            let outcome = match (usize::try_from(completion.result()), call) {
                (Err(_), _) => Err(io::Error::from_raw_os_error(-completion.result())),
                (Ok(read_bytes), SlowCall::Read { .. }) => {
                    // SAFETY: the kernel filled this many bytes, at most the length that `push` reserved.
                    unsafe { buffer.set_len(read_bytes) };
                    Ok(buffer)
                }
                (Ok(written), SlowCall::Write { blocks, .. })
                    if written < blocks.contents().len() =>
                {
                    Err(io::ErrorKind::WriteZero.into())
                }
                (Ok(_), _) => Ok(buffer),
            };
            let _ = reply.send(outcome);
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // Leak the buffers, because the kernel may still use them.
        self.in_flight.drain(..).flatten().for_each(|it| std::mem::forget((it.buffer, it.call)));
    }
}

/// Yields to the other ready tasks, so that their requests share one system call with this one.
/// `tokio::task::yield_now` would also poll the sockets, which costs a second system call.
async fn let_ready_tasks_run() {
    let mut yielded = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
