//! Finding a record by its timestamp.

use std::ops::Range;
use std::sync::Arc;

use tidegate_protocol::{LeaderEpoch, Offset, Timestamp};

use super::index::Index;
use super::scan::{LONG_READ_BYTES, Scanner};
use super::segment::Segment;
use super::{Log, LogConfig, LogContext};
use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeQuery {
    /// The first record with this timestamp or a later one.
    AtOrAfter(Timestamp),
    /// The first record that has the latest timestamp.
    Max,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedOffset {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub leader_epoch: LeaderEpoch,
}

/// A lookup by time. It has no `finish` step.
#[derive(Debug)]
pub struct LookupJob {
    context: Arc<LogContext>,
    config: LogConfig,
    segments: Vec<Segment>,
    offsets: Range<Offset>,
    query: TimeQuery,
}

impl Log {
    /// Begins a search of the records from the start offset up to `end_offset`.
    pub fn begin_lookup(&self, query: TimeQuery, end_offset: Offset) -> Result<LookupJob> {
        self.check_readable()?;
        let offsets = self.start_offset()..end_offset;
        let segments = self
            .contents
            .segments_from(offsets.start)
            .take_while(|segment| segment.summary.base < end_offset);
        Ok(LookupJob {
            context: self.context.clone(),
            config: self.config.clone(),
            segments: segments.cloned().collect(),
            offsets,
            query,
        })
    }
}

impl LookupJob {
    pub async fn run(self) -> Result<Option<TimedOffset>> {
        let context = self.context.clone();
        let outcome = context.disk.offload(async move { self.look_up().await }).await;
        outcome.inspect_err(|error| context.damage_hook.report(error, None))
    }

    async fn look_up(&self) -> Result<Option<TimedOffset>> {
        if let TimeQuery::AtOrAfter(target) = self.query {
            return self.first_from(target).await;
        }
        let mut latest = Timestamp(0);
        for segment in &self.segments {
            if segment.summary.max_timestamp > latest {
                latest = latest.max(self.latest_in(segment).await?);
            }
        }
        match self.first_from(latest).await? {
            None => self.latest_by_records().await,
            found => Ok(found),
        }
    }

    /// For a log whose latest batch has no record as late as its header, as old dead letters have not.
    async fn latest_by_records(&self) -> Result<Option<TimedOffset>> {
        let mut latest = None;
        let mut target = Timestamp(0);
        for segment in self.segments.iter().filter(|it| it.summary.max_timestamp.is_set()) {
            let mut scanner = self.scan_from(segment, segment.summary.base).await?;
            while let Some(header) =
                scanner.header().await?.filter(|header| header.base_offset < self.offsets.end)
            {
                if header.max_timestamp >= target
                    && let Some(found) = self.records_in(&mut scanner).await?.pop()
                    && found.timestamp >= target
                {
                    (latest, target) = (Some(found), found.timestamp.plus_ms(1));
                }
                scanner.skip(&header);
            }
        }
        Ok(latest)
    }

    async fn first_from(&self, target: Timestamp) -> Result<Option<TimedOffset>> {
        for segment in
            self.segments.iter().filter(|segment| segment.summary.max_timestamp >= target)
        {
            let earlier = |index: &Index| index.last_time(|_, timestamp| timestamp < target).0;
            let mut scanner =
                self.scan_from(segment, self.with_index(segment, earlier).await?).await?;
            while let Some(header) =
                scanner.header().await?.filter(|header| header.base_offset < self.offsets.end)
            {
                if header.max_timestamp >= target
                    && let Some(found) = self
                        .records_in(&mut scanner)
                        .await?
                        .into_iter()
                        .find(|record| record.timestamp >= target)
                {
                    return Ok(Some(found));
                }
                scanner.skip(&header);
            }
        }
        Ok(None)
    }

    /// The latest timestamp of the segment's records within `self.offsets`.
    async fn latest_in(&self, segment: &Segment) -> Result<Timestamp> {
        let summary = &segment.summary;
        let (from, mut latest) = if summary.base < self.offsets.start {
            (self.offsets.start, Timestamp::NONE)
        } else if summary.end_offset > self.offsets.end {
            self.with_index(segment, |index| {
                index.last_time(|offset, _| offset <= self.offsets.end)
            })
            .await?
        } else {
            return Ok(summary.max_timestamp);
        };
        let mut scanner = self.scan_from(segment, from).await?;
        while let Some(header) =
            scanner.header().await?.filter(|header| header.base_offset < self.offsets.end)
        {
            if self.offsets.contains(&header.base_offset)
                && self.offsets.contains(&header.last_offset())
            {
                latest = latest.max(header.max_timestamp);
            } else {
                latest = self
                    .records_in(&mut scanner)
                    .await?
                    .iter()
                    .map(|record| record.timestamp)
                    .fold(latest, Ord::max);
            }
            scanner.skip(&header);
        }
        Ok(latest)
    }

    async fn with_index<T>(&self, segment: &Segment, look: impl Fn(&Index) -> T) -> Result<T> {
        segment.with_index(&self.context, self.config.index_interval_bytes, look).await
    }

    async fn scan_from(&self, segment: &Segment, offset: Offset) -> Result<Scanner> {
        let offset = offset.max(self.offsets.start).min(segment.summary.end_offset);
        let from = self
            .with_index(segment, |index| index.last_boundary(|boundary| boundary.offset <= offset))
            .await?;
        Ok(segment.scan(from, LONG_READ_BYTES))
    }

    /// The records of the scanner's batch that are within `self.offsets`, and whose timestamp is
    /// later than that of every such record before them.
    async fn records_in(&self, scanner: &mut Scanner) -> Result<Vec<TimedOffset>> {
        let Some(header) = scanner.header().await? else { return Ok(Vec::new()) };
        scanner.load(&header).await?;
        let (mut scratch, mut found) = (Vec::new(), Vec::<TimedOffset>::new());
        let records = scanner.batch().records(&mut scratch, self.config.max_decompressed_bytes);
        for record in records.map_err(|error| scanner.damage(error))? {
            let record = record.map_err(|error| scanner.damage(error))?;
            let (offset, timestamp) = (record.offset(&header), record.timestamp(&header));
            if self.offsets.contains(&offset)
                && found.last().is_none_or(|last| last.timestamp < timestamp)
            {
                found.push(TimedOffset { offset, timestamp, leader_epoch: header.leader_epoch });
            }
        }
        Ok(found)
    }
}
