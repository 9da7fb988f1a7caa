//! A bare server that makes each request durable before it answers.
//!
//! One thread receives requests and checks their CRCs, while another syncs all that came during its
//! last sync.

use std::fs::{File, OpenOptions};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::fs::OFlags;
use tidegate_protocol::records::crc32c;

use super::{measure, serve_under};
use crate::load::{PER_TICK, RECORD_BYTES, counted_from, p99_of};
use crate::rounds::{Figures, P99, ms};

const BLOCK_BYTES: usize = 4096;
const JOURNAL_BYTES: usize = 64 << 20;
const SEGMENT_BYTES: usize = 16 << 20;
/// As in Tidegate, a segment is flushed at this size, or when all together have the second.
const MAX_UNFLUSHED_BYTES: usize = 8 << 20;
const MAX_TOTAL_UNFLUSHED_BYTES: usize = 256 << 20;

/// How the server makes bytes durable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// It appends to each partition's segment, and syncs it.
    Segments,
    /// It overwrites a journal with one direct write. A third thread appends to the segments.
    Journal,
}

pub struct SyncedServer {
    method: Method,
    journal: Journal,
    segments: Vec<Segment>,
}

impl SyncedServer {
    pub fn new(method: Method, partitions: usize) -> Result<Self> {
        let segments = (0..partitions).map(|_| Segment::new()).collect::<Result<_>>()?;
        Ok(Self { method, journal: Journal::new()?, segments })
    }

    pub fn produce(
        &mut self,
        request_bytes: usize,
        in_flight: usize,
        length: Duration,
    ) -> Result<Figures> {
        let request = vec![7; request_bytes];
        let load = |mut socket: TcpStream| {
            let (started, mut answered) = (Instant::now(), 0);
            (0..in_flight).try_for_each(|_| socket.write_all(&request))?;
            while started.elapsed() < length {
                socket.read_exact(&mut [0])?;
                socket.write_all(&request)?;
                answered += 1;
            }
            socket.read_exact(&mut vec![0; in_flight])?;
            Ok((answered + in_flight) * request_bytes)
        };
        measure(|socket| self.serve(socket, &request), load)
    }

    /// The steady workload. An answer stands for the delivery.
    pub fn latency(&mut self, length: Duration) -> Result<Figures> {
        let (request, mut delays) = (vec![7; PER_TICK * RECORD_BYTES], Vec::new());
        let load = |socket: TcpStream| {
            let (started, (sent, stamps)) = (Instant::now(), mpsc::channel());
            let (mut socket, request) = (&socket, &request);
            let send = move || {
                for tick in 0..length.as_millis() as usize {
                    std::thread::sleep(
                        Duration::from_millis(tick as u64).saturating_sub(started.elapsed()),
                    );
                    sent.send(counted_from(tick, started.elapsed()))?;
                    socket.write_all(request)?;
                }
                anyhow::Ok(())
            };
            std::thread::scope(|scope| {
                let sending = scope.spawn(send);
                for stamp in stamps {
                    socket.read_exact(&mut [0])?;
                    delays.push(started.elapsed() - stamp);
                }
                sending.join().expect("it does not panic")
            })
        };
        serve_under(|socket| self.serve(socket, &request), load)?;
        Ok(vec![(P99, ms(p99_of(&mut delays)))])
    }

    fn serve(&mut self, socket: TcpStream, request: &[u8]) -> Result<()> {
        let (Self { method, journal, segments }, mut socket) = (self, &socket);
        let (received, requests) = mpsc::channel();
        let (journaled, rounds) = mpsc::sync_channel::<Vec<u8>>(16);
        let flush_bytes = MAX_UNFLUSHED_BYTES.min(MAX_TOTAL_UNFLUSHED_BYTES / segments.len());
        let (synced, flushed) = match method {
            Method::Segments => (&mut segments[..], &mut [][..]),
            Method::Journal => (&mut [][..], &mut segments[..]),
        };
        let receive = move || {
            let (crc, mut bytes) = (crc32c(request), request.to_vec());
            while socket.read_exact(&mut bytes).is_ok() {
                ensure!(crc32c(&bytes) == crc, "a request was damaged");
                received.send(())?;
            }
            Ok(())
        };
        let flush = move || rounds.iter().try_for_each(|it| append(flushed, &it, flush_bytes));
        let mut sync = move || {
            while requests.recv().is_ok() {
                let count = 1 + requests.try_iter().count();
                let round = request.repeat(count);
                match method {
                    Method::Segments => append(synced, &round, 0)?,
                    Method::Journal => journal.write(&round)?,
                }
                socket.write_all(&vec![0; count])?;
                if *method == Method::Journal {
                    journaled.send(round)?;
                }
            }
            anyhow::Ok(())
        };
        std::thread::scope(|scope| {
            let others = [scope.spawn(receive), scope.spawn(flush)];
            let outcome = sync();
            // The other threads end with the socket and the channel.
            drop((sync, socket.shutdown(std::net::Shutdown::Both)));
            others.into_iter().try_for_each(|it| it.join().expect("it does not panic")).and(outcome)
        })
    }
}

/// Gives each segment its share of a round, and syncs those that have more than `flush_bytes`.
fn append(segments: &mut [Segment], round: &[u8], flush_bytes: usize) -> Result<()> {
    for (share, segment) in round.chunks(round.len().div_ceil(segments.len())).zip(segments) {
        segment.file.write_all(share)?;
        segment.size_bytes += share.len();
        if segment.size_bytes - segment.flushed_bytes > flush_bytes {
            segment.file.sync_data()?;
            segment.flushed_bytes = segment.size_bytes;
            if segment.size_bytes >= SEGMENT_BYTES {
                *segment = Segment::new()?;
            }
        }
    }
    Ok(())
}

struct Segment {
    file: File,
    size_bytes: usize,
    flushed_bytes: usize,
}

impl Segment {
    fn new() -> Result<Self> {
        Ok(Self { file: tempfile::tempfile()?, size_bytes: 0, flushed_bytes: 0 })
    }
}

struct Journal {
    file: File,
    position: usize,
    buffer: Vec<u8>,
}

impl Journal {
    fn new() -> Result<Self> {
        let mut filled = tempfile::NamedTempFile::new()?;
        filled.write_all(&vec![0; JOURNAL_BYTES])?;
        filled.as_file().sync_all()?;
        let flags = (OFlags::DIRECT | OFlags::DSYNC).bits().cast_signed();
        let file = OpenOptions::new().write(true).custom_flags(flags).open(&filled)?;
        Ok(Self { file, position: 0, buffer: vec![0; JOURNAL_BYTES + BLOCK_BYTES] })
    }

    fn write(&mut self, round: &[u8]) -> Result<()> {
        let length = round.len().next_multiple_of(BLOCK_BYTES);
        if self.position + length > JOURNAL_BYTES {
            self.position = 0;
        }
        let start = self.buffer.as_ptr().align_offset(BLOCK_BYTES);
        let blocks = &mut self.buffer[start..][..length];
        blocks[..round.len()].copy_from_slice(round);
        self.file.write_all_at(blocks, self.position as u64)?;
        self.position += length;
        Ok(())
    }
}
