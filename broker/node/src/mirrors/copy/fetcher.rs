//! Fetches from one of the source's brokers. It holds one reply at a time, whatever the lag.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_cluster::{Commit, Isolation};
use tidegate_metadata::{Command, Mirror, MirrorCommand};
use tidegate_protocol::messages::fetch::PartitionData;
use tidegate_protocol::records::BatchError;
use tidegate_protocol::{ErrorCode, LeaderEpoch};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use super::Copier;
use super::cursor::{Cursor, Position, Setback};
use crate::mirrors::horizon;
use crate::mirrors::source::{Source, Wanted, batches_of};
use crate::offsets::EARLIEST_TIME;

/// A fetch doubles while full replies take a round trip's time, so that a far source's link stays
/// busy. It halves when they take long, so that a slow link stays within the limit on a call.
const FETCH_BYTES: RangeInclusive<u64> = 64 << 10..=32 << 20;
const FIRST_FETCH_BYTES: u64 = 4 << 20;
const FAR_FETCH: Range<Duration> = Duration::from_millis(30)..Duration::from_millis(400);
const SLOW_FETCH: Duration = Duration::from_secs(4);
const MAX_WAIT_MS: i32 = 500;
/// Under a rate limit, one fetch asks for this part of a second's worth.
const FETCHES_PER_SECOND: u64 = 10;
/// With more waiting for disks and followers, the next fetch waits too.
const MAX_UNCOMMITTED_BYTES: usize = 32 << 20;
const COMMIT_LIMIT: Duration = Duration::from_secs(5);
const IDLE_PAUSE: Duration = Duration::from_millis(50);

/// What the fetchers of one mirror share.
pub(super) struct Job {
    copier: Arc<Copier>,
    pub mirror: Arc<Mirror>,
    copied_bytes: Arc<AtomicU64>,
    /// When the rate limit allows the next fetch.
    next_fetch_at: Mutex<Instant>,
    pub doubts_routes: Notify,
}

impl Job {
    pub fn new(copier: Arc<Copier>, mirror: Arc<Mirror>) -> Arc<Self> {
        let (copied_bytes, next_fetch_at) =
            (copier.copied_bytes(&mirror.name), Instant::now().into());
        Arc::new(Self { copier, mirror, copied_bytes, next_fetch_at, doubts_routes: Notify::new() })
    }

    pub async fn suffer(&self, cursor: &Cursor, setback: Setback) {
        let (Setback::Passing(problem) | Setback::Lasting(problem)) = &setback;
        cursor.hold_back(problem);
        let topic = cursor.partition.id().topic;
        let is_copied = self
            .copier
            .replicas
            .image()
            .mirrored
            .get(&topic)
            .is_some_and(|it| it.phase.is_copied());
        if let (Setback::Lasting(reason), true) = (setback, is_copied) {
            tracing::error!(mirror = self.mirror.name, reason, "stopping a mirrored topic");
            // After a failure, the next fetch comes to the same end.
            let stop =
                Command::Mirror(self.mirror.name.clone(), MirrorCommand::Stop(topic, reason));
            let _ = self.copier.writer.submit_own(stop).await;
        }
    }

    fn charge(&self, bytes: usize) {
        if let Some(rate) = self.mirror.settings.bytes_per_second {
            let next = &mut *self.next_fetch_at.lock();
            let earliest = Instant::now() - Duration::from_secs(1) / FETCHES_PER_SECOND as u32;
            *next = earliest.max(*next) + Duration::from_secs_f64(bytes as f64 / rate as f64);
        }
    }
}

pub(super) struct Fetcher {
    job: Arc<Job>,
    source: Source,
    leader: String,
    /// Each with its leader epoch at the source. Those that were served last are at the back.
    cursors: Vec<(Arc<Cursor>, LeaderEpoch)>,
    uncommitted: VecDeque<(Commit, usize)>,
    uncommitted_bytes: usize,
    fetch_bytes: u64,
}

impl Fetcher {
    pub async fn run(job: Arc<Job>, leader: String, cursors: Vec<(Arc<Cursor>, LeaderEpoch)>) {
        let Ok(source) = Source::of(&job.mirror) else { return };
        let mut fetcher = Self {
            job,
            source,
            leader,
            cursors,
            uncommitted: VecDeque::new(),
            uncommitted_bytes: 0,
            fetch_bytes: FIRST_FETCH_BYTES,
        };
        loop {
            fetcher.wait_for_room().await;
            if let Err(problem) = fetcher.fetch().await {
                fetcher.cursors.iter().for_each(|(cursor, _)| cursor.hold_back(&problem));
                fetcher.job.doubts_routes.notify_one();
            }
        }
    }

    async fn wait_for_room(&mut self) {
        while self.uncommitted_bytes > MAX_UNCOMMITTED_BYTES
            && let Some((commit, bytes)) = self.uncommitted.pop_front()
        {
            // A partition that cannot commit soon refuses copies, and the others go on.
            let _ = commit.wait(Instant::now() + COMMIT_LIMIT).await;
            self.uncommitted_bytes -= bytes;
        }
        let due = *self.job.next_fetch_at.lock();
        if due > Instant::now() {
            sleep_until(due).await;
        }
    }

    async fn fetch(&mut self) -> Result<(), String> {
        let limit = self.job.mirror.settings.bytes_per_second.map(|rate| rate / FETCHES_PER_SECOND);
        let max_bytes = limit.unwrap_or(u64::MAX).min(self.fetch_bytes) as i32;
        let (cursors, mut sent, mut wanted) = (self.cursors.clone(), Vec::new(), Vec::new());
        for (place, (cursor, epoch)) in cursors.iter().enumerate() {
            let Some(position) = cursor.position().await else { continue };
            let at = cursor.partition.name();
            wanted.push(Wanted {
                at,
                topic_id: cursor.source_id,
                request: position.request(at.partition, *epoch, max_bytes),
            });
            sent.push((place, position));
        }
        if sent.is_empty() {
            sleep(IDLE_PAUSE).await;
            return Ok(());
        }
        let (mut last_served, mut out_of_range) = (None, Vec::new());
        let began = Instant::now();
        let answers = self.source.fetch(&self.leader, &wanted, max_bytes, MAX_WAIT_MS).await;
        let received: usize =
            answers.iter().flatten().map(|(_, it)| it.records.clone().into_bytes().len()).sum();
        self.fetch_bytes = next_fetch_bytes(self.fetch_bytes, received as u64, began.elapsed());
        for (index, mut answer) in answers? {
            let (place, position) = sent[index];
            let cursor = &cursors[place].0;
            let outcome = match answer.error_code {
                ErrorCode::NONE => self.write(cursor, position, &mut answer).await,
                ErrorCode::OFFSET_OUT_OF_RANGE => {
                    out_of_range.push((&cursors[place], position));
                    continue;
                }
                code => {
                    self.job.doubts_routes.notify_one();
                    Err(Setback::Passing(format!("the source answers {code}")))
                }
            };
            match outcome {
                Ok(was_served) => last_served = last_served.max(was_served.then_some(place)),
                Err(setback) => self.job.suffer(cursor, setback).await,
            }
        }
        self.cursors.rotate_left(last_served.map_or(0, |place| place + 1));
        self.find_starts(out_of_range).await
    }

    /// Returns whether the answer had any batches.
    async fn write(
        &mut self,
        cursor: &Cursor,
        sent: Position,
        answer: &mut PartitionData,
    ) -> Result<bool, Setback> {
        let (records, copier) =
            (std::mem::take(&mut answer.records).into_bytes(), &self.job.copier);
        let (image, name) = (copier.replicas.image(), cursor.partition.name());
        if image.mirrors.get(&self.job.mirror.name).is_none_or(|it| it.settings.is_paused) {
            // This task is about to end, but a pause holds from the moment that it returns.
            return Ok(false);
        }
        self.job.charge(records.len());
        let batches = batches_of(&image, &records).map_err(|error| match error {
            BatchError::UnsupportedMagic(_) => {
                Setback::Lasting(format!("{name} has records in a format from before Kafka 0.11"))
            }
            _ => Setback::Passing(format!("the source sends a damaged batch of {name}: {error}")),
        })?;
        if horizon::is_passed(&copier.replicas, cursor.partition.id().topic, sent.end, &batches) {
            return Err(Setback::Lasting(format!(
                "the copy of {name} is more than delete.retention.ms behind, so the source may have \
                 removed tombstones and transaction markers that it needs"
            )));
        }
        let (count, commit) = cursor.accept(sent, answer, &batches)?;
        let written = &batches[batches.len() - count..];
        if count > 0 {
            let bytes: usize = written.iter().map(|(header, _)| header.size_bytes).sum();
            self.job.copied_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
            // A small write counts for more, to bound the length of the queue.
            let weight = bytes.max(MAX_UNCOMMITTED_BYTES >> 12);
            self.uncommitted.push_back((commit, weight));
            self.uncommitted_bytes += weight;
            copier.policies.check(&image, &self.job.mirror, name, &records, written).await;
        }
        Ok(!batches.is_empty())
    }

    async fn find_starts(
        &mut self,
        out_of_range: Vec<(&(Arc<Cursor>, LeaderEpoch), Position)>,
    ) -> Result<(), String> {
        if out_of_range.is_empty() {
            return Ok(());
        }
        let asked: Vec<_> =
            out_of_range.iter().map(|((it, epoch), _)| (it.partition.name(), *epoch)).collect();
        let starts = self
            .source
            .offsets_at(&self.leader, &asked, EARLIEST_TIME, Isolation::ReadUncommitted)
            .await?;
        for ((cursor, _), sent) in out_of_range {
            let unknown =
                || Setback::Passing("the source does not say where its log starts".into());
            let start = starts.get(cursor.partition.name()).ok_or_else(unknown);
            if let Err(setback) = start.and_then(|&start| cursor.go_on_from(sent, start)) {
                self.job.suffer(cursor, setback).await;
            }
        }
        Ok(())
    }
}

fn next_fetch_bytes(asked: u64, received: u64, time: Duration) -> u64 {
    let next = match time {
        _ if time > SLOW_FETCH => asked / 2,
        _ if received < asked / 2 => asked,
        _ if FAR_FETCH.contains(&time) || asked < FIRST_FETCH_BYTES && time < FAR_FETCH.end => {
            asked * 2
        }
        _ => asked,
    };
    next.clamp(*FETCH_BYTES.start(), *FETCH_BYTES.end())
}

#[test]
fn fetches_settle_at_a_size_that_suits_the_link() {
    for (round_trip_ms, bytes_per_ms, expected) in
        [(0, 1 << 20, 4 << 20), (40, 1 << 20, 32 << 20), (40, 100, 256 << 10)]
    {
        let settled = (0..20).fold(FIRST_FETCH_BYTES, |size, _| {
            next_fetch_bytes(size, size, Duration::from_millis(round_trip_ms + size / bytes_per_ms))
        });
        assert_eq!(settled, expected);
    }
}
