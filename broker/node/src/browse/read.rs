//! One step of reading or searching. The caller holds the position, so stopping costs nothing.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tidegate_metadata::{AclOperation, Feature};
use tidegate_protocol::{ApiError, ErrorCode, Offset, Timestamp, TopicPartition};
use tokio::sync::SemaphorePermit;
use tokio::time::Instant;

use super::RecordBrowser;
use super::decode::{Decoder, show_raw};
use super::record::{ShownRecord, StoredRecord};
use super::scan::{OffsetRange, Scan};
use super::search::Search;
use crate::caller::Caller;
use crate::lookup::unknown_topic;
use crate::offsets::{EARLIEST_TIME, LATEST_TIME};

const MAX_RECORDS: usize = 500;
/// No further pass begins after this long, or once the step holds this much.
const STEP_TIME: Duration = Duration::from_millis(500);
pub(super) const STEP_BYTES: usize = 8 << 20;
const MAX_FAILURES: usize = 20;

#[derive(Clone, Copy, Debug)]
pub enum ReadStart {
    /// From the end backwards, or when following from the end forwards.
    End,
    Offset(Offset),
    Time(Timestamp),
}

#[derive(Clone, Debug)]
pub struct ReadRequest {
    /// A topic or a view.
    pub topic: String,
    pub partition: Option<i32>,
    pub start: ReadStart,
    pub follows: bool,
    pub search: Search,
    /// From the step before. Empty in the first.
    pub ranges: Vec<OffsetRange>,
    pub limit: usize,
    /// Leaves values that name a schema as they are.
    pub is_raw: bool,
}

impl ReadRequest {
    fn is_backwards(&self) -> bool {
        matches!(self.start, ReadStart::End) && !self.follows
    }
}

#[derive(Debug, Default)]
pub struct ReadStep {
    pub records: Vec<ShownRecord>,
    /// What is left to read.
    pub ranges: Vec<OffsetRange>,
    pub scanned: u64,
    /// The partitions that could not be read, each with the cause.
    pub failures: Vec<String>,
    pub throttle_ms: i32,
    /// How many records the expression failed on.
    pub unreadable: u64,
    pub unreadable_reason: Option<String>,
}

impl ReadStep {
    fn note_failure(&mut self, partition: i32, error: &ApiError) {
        if self.failures.len() < MAX_FAILURES {
            self.failures.push(format!("partition {partition} cannot be read: {error}"));
        }
    }
}

/// A partition's matches, and its range after them.
type Found = (VecDeque<StoredRecord>, OffsetRange);

impl RecordBrowser {
    pub async fn read(&self, caller: &Caller, request: ReadRequest) -> Result<ReadStep, ApiError> {
        let _permit = self.admit(caller, &request.topic).await?;
        let mut decoder = Decoder::new(&self.registry, caller);
        let (records, mut step) = self.step(caller, &request).await?;
        let _turn = self.pace.turn().await;
        for record in &records {
            let shown = if request.is_raw { show_raw(record) } else { decoder.show(record).await };
            step.records.push(shown);
            tokio::task::consume_budget().await;
        }
        Ok(step)
    }

    pub(super) async fn admit(
        &self,
        caller: &Caller,
        name: &str,
    ) -> Result<SemaphorePermit<'_>, ApiError> {
        self.authorizer.authorize_topic(caller, AclOperation::Read, name)?;
        self.replicas.image().require(Feature::BROWSING)?;
        self.pace.admit().await
    }

    pub(super) async fn step(
        &self,
        caller: &Caller,
        request: &ReadRequest,
    ) -> Result<(Vec<StoredRecord>, ReadStep), ApiError> {
        let mut step = ReadStep::default();
        let mut waiting = VecDeque::from(self.ranges(request, &mut step).await?);
        let mut scan = Scan {
            browser: self,
            caller,
            topic: &request.topic,
            matcher: self.matcher(&request.topic, &request.search).await?,
            decoder: Decoder::new(&self.registry, caller),
            limit: request.limit.clamp(1, MAX_RECORDS),
            scanned: 0,
            unreadable: Default::default(),
            throttle_ms: 0,
        };
        let (deadline, mut size_bytes) = (Instant::now() + STEP_TIME, 0);
        let mut visited = Vec::<Found>::new();
        while Instant::now() < deadline && size_bytes < STEP_BYTES && scan.throttle_ms == 0 {
            let Some(mut range) = waiting.pop_front() else { break };
            let outcome = match range.is_empty() {
                true => Ok(VecDeque::new()),
                false if request.is_backwards() => scan.backwards(&mut range).await,
                false => scan.forwards(&mut range).await,
            };
            match outcome {
                Ok(found) if found.is_empty() && !range.is_empty() => waiting.push_back(range),
                Ok(found) => {
                    size_bytes += found.iter().map(|it| it.size_bytes).sum::<usize>();
                    visited.push((found, range));
                }
                Err(error) => {
                    step.note_failure(range.partition, &error);
                    visited.extend(request.follows.then(|| (VecDeque::new(), range)));
                }
            }
        }
        let records = merge(&mut visited, scan.limit, request.is_backwards());
        // The partitions that had no turn come first in the next step.
        let ranges = waiting.into_iter().chain(visited.into_iter().map(|(_, range)| range));
        step.ranges = ranges.filter(|range| request.follows || !range.is_empty()).collect();
        (step.scanned, step.throttle_ms) = (scan.scanned, scan.throttle_ms);
        (step.unreadable, step.unreadable_reason) =
            (scan.unreadable.count, scan.unreadable.first_reason);
        Ok((records, step))
    }

    /// Checks the request's ranges, or makes the first ones. A follower's are extended to the end.
    async fn ranges(
        &self,
        request: &ReadRequest,
        step: &mut ReadStep,
    ) -> Result<Vec<OffsetRange>, ApiError> {
        let (name, image) = (&*request.topic, self.replicas.image());
        let count = image.topic_behind(name).ok_or_else(|| unknown_topic(name))?.partition_count();
        let invalid = |fault: String| Err(ErrorCode::INVALID_REQUEST.because(fault));
        let mut named = request.ranges.iter().map(|it| it.partition).chain(request.partition);
        if let Some(index) = named.find(|index| !(0..count).contains(index)) {
            return invalid(format!("{name} has no partition {index}; it has {count}"));
        }
        let places: BTreeMap<_, _> =
            request.ranges.iter().map(|it| it.partition).zip(0..).collect();
        // A follower keeps a place for each partition whose start could not be found yet.
        let is_pending =
            |it: &OffsetRange| request.follows && [it.start, it.end] == [Offset::NONE; 2];
        let is_negative = |it: &OffsetRange| it.start.min(it.end) < Offset::ZERO && !is_pending(it);
        if places.len() < request.ranges.len() || request.ranges.iter().any(is_negative) {
            return invalid("the ranges are not those of an earlier reply".into());
        }
        let mut ranges = request.ranges.clone();
        if !ranges.is_empty() && !request.follows {
            return Ok(ranges);
        }
        let indexes = request.partition.map_or(0..count, |index| index..index + 1);
        let partitions: Vec<_> = indexes.map(|index| TopicPartition::new(name, index)).collect();
        let ends = self.finder.find(&partitions, LATEST_TIME).await;
        let time = match request.start {
            ReadStart::Time(time) => time.max(Timestamp(0)),
            ReadStart::End if request.follows => LATEST_TIME,
            _ => EARLIEST_TIME,
        };
        let starts =
            match time == LATEST_TIME || !ranges.is_empty() && !ranges.iter().any(is_pending) {
                true => ends.clone(),
                false => self.finder.find(&partitions, time).await,
            };
        for ((TopicPartition { partition, .. }, start), end) in
            partitions.into_iter().zip(starts).zip(ends)
        {
            let (start, end) = match (start, end) {
                (Ok(start), Ok(end)) => {
                    (start.or(end).unwrap_or_default(), end.unwrap_or_default())
                }
                (Err(error), _) | (_, Err(error)) => {
                    step.note_failure(partition, &error);
                    if request.follows && places.is_empty() {
                        let (start, end) = (Offset::NONE, Offset::NONE);
                        ranges.push(OffsetRange { partition, start, end, stride: 0 });
                    }
                    continue;
                }
            };
            let start = match request.start {
                ReadStart::Offset(offset) => offset.max(start).min(end),
                _ => start,
            };
            let first = OffsetRange { partition, start, end, stride: 0 };
            match places.get(&partition).map(|&place| &mut ranges[place as usize]) {
                Some(range) if is_pending(range) => *range = first,
                Some(range) => range.end = end,
                None if places.is_empty() => ranges.push(first),
                // A partition that is added while someone follows is read from its start.
                None => ranges.push(OffsetRange { start: Offset::ZERO, ..first }),
            }
        }
        Ok(ranges)
    }
}

/// Takes up to `limit` records by their time, and gives the others back to their ranges.
fn merge(visited: &mut [Found], limit: usize, is_backwards: bool) -> Vec<StoredRecord> {
    let rank = |time: Timestamp| if is_backwards { time.0.saturating_neg() } else { time.0 };
    let next = || {
        let waiting = visited.iter_mut().map(|(found, _)| found).filter(|it| !it.is_empty());
        waiting.min_by_key(|found| rank(found[0].timestamp))?.pop_front()
    };
    let records = std::iter::from_fn(next).take(limit).collect();
    for (found, range) in visited {
        match found.front() {
            Some(record) if is_backwards => range.end = record.offset + 1,
            Some(record) => range.start = record.offset,
            None => {}
        }
    }
    records
}
