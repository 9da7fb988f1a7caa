//! Readers of partition 0, which check the CRC and offsets of every batch.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tidegate_client::{Connection, Sent};
use tidegate_protocol::Offset;
use tidegate_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic, PartitionData};
use tidegate_protocol::records::{Batch, BatchError, Batches};

use super::{BY_NAME, IN_FLIGHT, Target};

impl Target {
    /// Reads from the start, again and again, and gives each batch to `visit`. Returns the bytes
    /// read and the offsets passed.
    pub async fn fetch(
        &self,
        max_bytes: i32,
        length: Duration,
        visit: impl FnMut(Batch<'_>),
    ) -> Result<(usize, usize)> {
        Reader::connect(self, max_bytes).await?.read_for(length, visit).await
    }

    /// Reads from the start to the end, once. Returns the bytes read.
    pub async fn fetch_all(&self, max_bytes: i32) -> Result<usize> {
        let (mut reader, mut bytes) = (Reader::connect(self, max_bytes).await?, 0);
        while reader.next < reader.end {
            bytes += reader.read(&mut |_| {}).await?;
        }
        Ok(bytes)
    }

    /// Reads a log whose batches have `records` each, one batch per request, with several requests
    /// in flight. No real consumer does that, but it keeps the broker from sleeping. Returns the
    /// bytes read.
    pub async fn fetch_ahead(
        &self,
        max_bytes: i32,
        records: i64,
        length: Duration,
    ) -> Result<usize> {
        let mut reader = Reader::connect(self, max_bytes).await?;
        let mut offsets = (0..reader.end.0).step_by(records as usize).map(Offset).cycle();
        let (started, mut in_flight, mut bytes) = (Instant::now(), VecDeque::new(), 0);
        loop {
            while in_flight.len() < IN_FLIGHT
                && started.elapsed() < length
                && let Some(offset) = offsets.next()
            {
                in_flight.push_back((offset, reader.send_fetch(offset).await?));
            }
            let Some((offset, sent)) = in_flight.pop_front() else { return Ok(bytes) };
            reader.next = offset;
            bytes += reader.check_reply(sent, &mut |_| {}).await?;
            ensure!(reader.next == offset + records, "a reply was not one whole batch");
        }
    }

    /// Reads single batches in a fetch session that also waits at the end of every other partition,
    /// as a consumer of the whole topic does. Returns the bytes.
    pub async fn fetch_in_session(&self, length: Duration) -> Result<usize> {
        let mut reader = Reader::connect(self, 1).await?;
        reader.open_session().await?;
        Ok(reader.read_for(length, |_| {}).await?.0)
    }

    /// Reads single batches at random from a log whose batches have `records` each. It chooses among
    /// at most `places` of them, evenly spread. Returns the bytes.
    pub async fn seek(&self, records: i64, places: i64, length: Duration) -> Result<usize> {
        let mut reader = Reader::connect(self, 1).await?;
        let (started, mut random, mut bytes) = (Instant::now(), fastrand::Rng::new(), 0);
        let batches = reader.end.0 / records;
        let places = places.min(batches);
        while started.elapsed() < length {
            reader.next = Offset(random.i64(0..places) * batches / places * records);
            bytes += reader.read(&mut |_| {}).await?;
        }
        Ok(bytes)
    }
}

pub(super) struct Reader<'a> {
    target: &'a Target,
    connection: Connection,
    max_bytes: i32,
    /// The fetch session's id, and the epoch of its last request.
    session: Option<(i32, i32)>,
    pub next: Offset,
    /// Where the log ended when the reader connected.
    pub end: Offset,
}

impl<'a> Reader<'a> {
    pub async fn connect(target: &'a Target, max_bytes: i32) -> Result<Self> {
        let mut connection = target.connect().await?;
        let end = target.ends(&mut connection).await?[0];
        Ok(Self { target, connection, max_bytes, session: None, next: Offset::ZERO, end })
    }

    async fn open_session(&mut self) -> Result<()> {
        let ends = self.target.ends(&mut self.connection).await?;
        let others = (0..).zip(ends).skip(1).map(|(partition, fetch_offset)| FetchPartition {
            partition,
            fetch_offset,
            ..Default::default()
        });
        let request = FetchRequest { session_epoch: 0, ..self.request_for(others.collect()) };
        let id = self.connection.call_at(&request, BY_NAME).await?.session_id;
        ensure!(id != 0, "the broker opened no fetch session");
        self.session = Some((id, 0));
        Ok(())
    }

    fn request_for(&self, partitions: Vec<FetchPartition>) -> FetchRequest {
        let topic =
            FetchTopic { topic: self.target.topic.clone(), partitions, ..Default::default() };
        FetchRequest { topics: vec![topic], ..Default::default() }
    }

    async fn read_for(
        &mut self,
        length: Duration,
        mut visit: impl FnMut(Batch<'_>),
    ) -> Result<(usize, usize)> {
        let (started, mut bytes, mut offsets) = (Instant::now(), 0, 0);
        while started.elapsed() < length {
            let before = self.next;
            bytes += self.read(&mut visit).await?;
            offsets += (self.next - before) as usize;
            if self.next == self.end {
                self.next = Offset::ZERO;
            }
        }
        Ok((bytes, offsets))
    }

    pub async fn read(&mut self, visit: &mut impl FnMut(Batch<'_>)) -> Result<usize> {
        let sent = self.send_fetch(self.next).await?;
        self.check_reply(sent, visit).await
    }

    async fn send_fetch(&mut self, fetch_offset: Offset) -> Result<Sent<FetchRequest>> {
        let partitions = vec![FetchPartition {
            fetch_offset,
            partition_max_bytes: self.max_bytes,
            ..Default::default()
        }];
        let mut request =
            FetchRequest { max_wait_ms: 500, min_bytes: 1, ..self.request_for(partitions) };
        if let Some((id, epoch)) = &mut self.session {
            *epoch += 1;
            (request.session_id, request.session_epoch) = (*id, *epoch);
        }
        Ok(self.connection.send(&request, BY_NAME).await?)
    }

    async fn check_reply(
        &mut self,
        sent: Sent<FetchRequest>,
        visit: &mut impl FnMut(Batch<'_>),
    ) -> Result<usize> {
        let data = self.connection.receive(sent).await?.responses.remove(0).partitions.remove(0);
        check_batches(data, &mut self.next, visit)
    }
}

/// Visits a partition's batches, which must start at `next`. Returns their size.
pub(super) fn check_batches(
    data: PartitionData,
    next: &mut Offset,
    visit: &mut impl FnMut(Batch<'_>),
) -> Result<usize> {
    ensure!(data.error_code.is_ok(), "fetch failed: {}", data.error_code);
    let (bytes, mut whole_bytes) = (data.records.into_bytes(), 0);
    for batch in Batches::new(&bytes) {
        // Kafka may end a reply with part of a batch.
        if matches!(batch, Err(BatchError::Truncated { .. })) && whole_bytes > 0 {
            break;
        }
        let batch = batch?;
        batch.verify_crc()?;
        ensure!(
            batch.header.base_offset == *next,
            "expected offset {}, and got {}",
            *next,
            batch.header.base_offset
        );
        (*next, whole_bytes) = (batch.header.next_offset(), whole_bytes + batch.header.size_bytes);
        visit(batch);
    }
    Ok(whole_bytes)
}
