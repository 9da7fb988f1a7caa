//! The time from send to delivery, at a steady rate.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tidegate_client::Connection;
use tidegate_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic};
use tidegate_protocol::records::{Batch, BatchBuilder, Compression, Records};
use tidegate_protocol::{Offset, Timestamp};

use super::fetch::check_batches;
use super::produce::Producer;
use super::{BY_NAME, Target};

pub const RECORD_BYTES: usize = 1000;
pub const PER_TICK: usize = 5;

/// When the delay of a tick's records begins, if they are sent `now`. The timer may fire up to two
/// ticks late. That is not the broker's delay, so it is not counted.
pub fn counted_from(tick: usize, now: Duration) -> Duration {
    now.min(Duration::from_millis(tick as u64 + 2))
}

pub fn p99_of(delays: &mut [Duration]) -> Duration {
    *delays.select_nth_unstable(delays.len() * 99 / 100).1
}

impl Target {
    /// Sends five records each millisecond, to the partitions in turn. Records that are late go in
    /// one request. Returns the records sent, and the 99th percentile of the time from when a record
    /// was due until a consumer had it.
    pub async fn latency_p99(&self, length: Duration) -> Result<(usize, Duration)> {
        let mut follower = Follower::connect(self).await?;
        let mut producer = Producer::connect(self, 0).await?;
        let (ticks, started, mut delays) =
            (length.as_millis() as usize, Instant::now(), Vec::new());
        let producing = self.produce_steadily(&mut producer, started, ticks);
        let consuming = async {
            while delays.len() < ticks * PER_TICK {
                let mut note = |batch: Batch<'_>| {
                    let stamps = Records::new(batch.payload())
                        .flatten()
                        .filter_map(|record| record.key?.try_into().ok());
                    delays.extend(stamps.map(|stamp| {
                        started.elapsed() - Duration::from_nanos(u64::from_be_bytes(stamp))
                    }));
                };
                follower.read(500, &mut note).await?;
            }
            Ok(())
        };
        tokio::try_join!(producing, consuming)?;
        producer.rest();
        Ok((delays.len(), p99_of(&mut delays)))
    }

    /// Each record's key is the time after `started` at which it was due.
    pub(super) async fn produce_steadily(
        &self,
        producer: &mut Producer<'_>,
        started: Instant,
        ticks: usize,
    ) -> Result<()> {
        let mut sent = 0;
        while sent < ticks {
            tokio::time::sleep_until((started + Duration::from_millis(sent as u64)).into()).await;
            let now = started.elapsed();
            let due = (now.as_millis() as usize + 1).clamp(sent + 1, (sent + 100).min(ticks));
            let mut builders = BTreeMap::new();
            for record in sent * PER_TICK..due * PER_TICK {
                let stamp = (counted_from(record / PER_TICK, now).as_nanos() as u64).to_be_bytes();
                let builder = builders
                    .entry(record as i32 % self.partitions)
                    .or_insert_with(|| BatchBuilder::new(Compression::None));
                let time = Timestamp(tidegate_compat::now_ms());
                builder.push(time, Some(&stamp), Some(&[7; RECORD_BYTES]), &[]);
            }
            let built: Vec<_> =
                builders.into_iter().map(|(index, it)| (index, it.finish())).collect();
            let batches: Result<Vec<_>> =
                built.iter().map(|(index, it)| Ok((*index, Batch::parse(it)?))).collect();
            producer.send_each(batches?).await?;
            sent = due;
        }
        producer.await_replies(0).await
    }
}

/// Reads the new records of every partition in a fetch session, as a consumer does.
struct Follower<'a> {
    target: &'a Target,
    connection: Connection,
    next: Vec<Offset>,
    /// The partitions whose offsets the broker has yet to be told.
    moved: Vec<i32>,
    /// The session's id, and the epoch of its next request.
    session: (i32, i32),
}

impl<'a> Follower<'a> {
    async fn connect(target: &'a Target) -> Result<Self> {
        let mut connection = target.connect().await?;
        let (next, moved) = (target.ends(&mut connection).await?, (0..target.partitions).collect());
        let mut follower = Self { target, connection, next, moved, session: (0, 0) };
        follower.read(0, &mut |_| {}).await?;
        ensure!(follower.session.0 != 0, "the broker opened no fetch session");
        Ok(follower)
    }

    async fn read(&mut self, max_wait_ms: i32, visit: &mut impl FnMut(Batch<'_>)) -> Result<()> {
        let partitions = self.moved.drain(..).map(|partition| FetchPartition {
            partition,
            fetch_offset: self.next[partition as usize],
            partition_max_bytes: 1 << 20,
            ..Default::default()
        });
        let (topic, partitions) = (self.target.topic.clone(), partitions.collect());
        let (session_id, session_epoch) = self.session;
        let request = FetchRequest {
            topics: vec![FetchTopic { topic, partitions, ..Default::default() }],
            max_wait_ms,
            min_bytes: 1,
            session_id,
            session_epoch,
            ..Default::default()
        };
        let reply = self.connection.call_at(&request, BY_NAME).await?;
        ensure!(reply.error_code.is_ok(), "fetch failed: {}", reply.error_code);
        self.session = (reply.session_id, session_epoch + 1);
        for data in reply.responses.into_iter().flat_map(|topic| topic.partitions) {
            let index = data.partition_index;
            if check_batches(data, &mut self.next[index as usize], visit)? > 0 {
                self.moved.push(index);
            }
        }
        Ok(())
    }
}
