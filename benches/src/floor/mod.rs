//! Bare servers, which do only what no broker can avoid. They show how low a ratio can go on this machine.

mod synced;

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::time::{ClockId, clock_gettime};
use tidegate_protocol::records::crc32c;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub use self::synced::{Method, SyncedServer};
use crate::load::IN_FLIGHT;
use crate::machine::{BROKER_CORE, pin};
use crate::rounds::{Figures, new_runtime, per_gib, throughput};

const STORED_BATCH_BYTES: usize = 16 << 10;
const STORED_BYTES: usize = 256 << 20;
/// As in the brokers' topics: segments of 64 MiB, of which four partitions keep two each.
const SEGMENT_BYTES: usize = 64 << 20;
const KEPT_SEGMENTS: usize = 8;
const RETENTION_CHECK: Duration = Duration::from_millis(500);

pub struct BareServer {
    folder: PathBuf,
    stored: File,
    segments: VecDeque<PathBuf>,
}

impl BareServer {
    pub fn new(folder: &Path) -> Result<Self> {
        fs::create_dir(folder)?;
        let mut stored = File::create_new(folder.join("stored"))?;
        (0..STORED_BYTES / STORED_BATCH_BYTES)
            .try_for_each(|_| stored.write_all(&[7; STORED_BATCH_BYTES]))?;
        stored.sync_data()?;
        Ok(Self { folder: folder.into(), stored, segments: VecDeque::new() })
    }

    /// Measures a server that receives a request, checks its CRC, appends it and replies.
    pub fn produce(&mut self, request_bytes: usize, length: Duration) -> Result<Figures> {
        let request = vec![7; request_bytes];
        let (crc, mut received) = (crc32c(&request), request.clone());
        let serve = |mut socket: TcpStream| {
            let mut checked = Instant::now();
            'serving: loop {
                let path = self.folder.join(fastrand::u64(..).to_string());
                let mut segment = File::create_new(&path)?;
                self.segments.push_back(path);
                for _ in 0..SEGMENT_BYTES / request_bytes {
                    if socket.read_exact(&mut received).is_err() {
                        break 'serving self.enforce_retention();
                    }
                    ensure!(crc32c(&received) == crc, "a request was damaged");
                    segment.write_all(&received)?;
                    socket.write_all(&[0])?;
                }
                if checked.elapsed() >= RETENTION_CHECK {
                    checked = Instant::now();
                    self.enforce_retention()?;
                }
            }
        };
        measure(serve, |mut socket| {
            let (started, mut answered) = (Instant::now(), 0);
            (0..IN_FLIGHT).try_for_each(|_| socket.write_all(&request))?;
            while started.elapsed() < length {
                socket.read_exact(&mut [0])?;
                socket.write_all(&request)?;
                answered += 1;
            }
            socket.read_exact(&mut [0; IN_FLIGHT])?;
            Ok((answered + IN_FLIGHT) * request_bytes)
        })
    }

    fn enforce_retention(&mut self) -> Result<()> {
        let expired = self.segments.len().saturating_sub(KEPT_SEGMENTS);
        Ok(self.segments.drain(..expired).try_for_each(fs::remove_file)?)
    }

    /// Measures a server that answers each one-byte request with one `sendfile`.
    pub fn fetch(
        &mut self,
        reply_bytes: usize,
        in_flight: usize,
        length: Duration,
    ) -> Result<Figures> {
        let serve = |mut socket: TcpStream| {
            let mut position = 0;
            while socket.read(&mut [0])? > 0 {
                rustix::fs::sendfile(&socket, &self.stored, Some(&mut position), reply_bytes)?;
                position %= STORED_BYTES as u64;
            }
            Ok(())
        };
        // It waits as the brokers' reader does, since waking the reader is part of a sender's cost.
        let read = async |socket: TcpStream| {
            socket.set_nonblocking(true)?;
            let mut socket = tokio::net::TcpStream::from_std(socket)?;
            let mut reply = vec![7; reply_bytes];
            let (started, crc, mut bytes) = (Instant::now(), crc32c(&reply), 0);
            let mut owed = 0;
            loop {
                while owed < in_flight && started.elapsed() < length {
                    socket.write_u8(0).await?;
                    owed += 1;
                }
                if owed == 0 {
                    return Ok(bytes);
                }
                socket.read_exact(&mut reply).await?;
                ensure!(crc32c(&reply) == crc, "a reply was damaged");
                (owed, bytes) = (owed - 1, bytes + reply_bytes);
            }
        };
        measure(serve, |socket| new_runtime()?.block_on(read(socket)))
    }
}

/// Measures the disk alone. Each step appends `step_bytes` to each of `copies` files in turn, and
/// syncs it.
pub fn append_and_sync(step_bytes: usize, copies: usize, length: Duration) -> Result<Figures> {
    let files: Vec<_> = (0..copies).map(|_| tempfile::tempfile()).collect::<Result<_, _>>()?;
    let (step, started, mut bytes) = (vec![7; step_bytes], Instant::now(), 0);
    while started.elapsed() < length {
        files
            .iter()
            .try_for_each(|mut file| file.write_all(&step).and_then(|()| file.sync_data()))?;
        bytes += step_bytes;
    }
    Ok(throughput(bytes, started.elapsed()))
}

/// The percentage of a core that it takes to wake and answer one byte, `per_second` times a second.
pub fn idle_percent(per_second: u32, length: Duration) -> Result<f64> {
    let echo = |mut socket: TcpStream| {
        while socket.read(&mut [0])? > 0 {
            socket.write_all(&[0])?;
        }
        Ok(())
    };
    let (cpu, (), time) = serve_under(echo, |mut socket| {
        (0..length.as_secs() * u64::from(per_second)).try_for_each(|_| {
            std::thread::sleep(Duration::from_secs(1) / per_second);
            Ok(socket.write_all(&[0]).and_then(|()| socket.read_exact(&mut [0]))?)
        })
    })?;
    Ok(cpu.div_duration_f64(time) * 100.0)
}

/// `load` returns the bytes that it moved.
fn measure(
    serve: impl FnOnce(TcpStream) -> Result<()> + Send,
    load: impl FnOnce(TcpStream) -> Result<usize>,
) -> Result<Figures> {
    let (cpu, bytes, time) = serve_under(serve, load)?;
    Ok(per_gib(cpu.as_secs_f64(), bytes, time))
}

/// Runs `serve` on the brokers' core until `load` closes its socket. Returns the server's CPU time,
/// the load's result, and how long the load took.
fn serve_under<T>(
    serve: impl FnOnce(TcpStream) -> Result<()> + Send,
    load: impl FnOnce(TcpStream) -> Result<T>,
) -> Result<(Duration, T, Duration)> {
    let port = TcpListener::bind("127.0.0.1:0")?;
    let (client, (server, _)) = (TcpStream::connect(port.local_addr()?)?, port.accept()?);
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    std::thread::scope(|scope| {
        let serving = scope.spawn(|| {
            pin(*BROKER_CORE)?;
            serve(server)?;
            anyhow::Ok(Duration::try_from(clock_gettime(ClockId::ThreadCPUTime))?)
        });
        let started = Instant::now();
        let (outcome, time) = (load(client), started.elapsed());
        let cpu = serving.join().expect("the server does not panic")?;
        Ok((cpu, outcome?, time))
    })
}
