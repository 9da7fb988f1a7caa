//! Scans a bounded part of one partition, forwards or backwards.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use tidegate_plugin_api::{Context, KeptRecords};
use tidegate_protocol::records::{Batch, Batches, Records};
use tidegate_protocol::{ApiError, ErrorCode, Offset, TopicPartition};
use tokio::time::Instant;

use super::RecordBrowser;
use super::decode::Decoder;
use super::record::StoredRecord;
use super::search::{Matcher, Unreadable};
use crate::caller::Caller;
use crate::offsets::EARLIEST_TIME;
use crate::views::records_from;

/// One pass ends with the batch that exceeds either of these. Bytes count after decompression.
const PASS_BYTES: usize = 4 << 20;
const PASS_TIME: Duration = Duration::from_secs(1);
const SEARCH_FETCH_BYTES: i32 = 1 << 20;
const PAGE_FETCH_BYTES: i32 = 128 << 10;
const FIRST_SEARCH_STRIDE: i64 = 1000;

/// The offsets of one partition that are still to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffsetRange {
    pub partition: i32,
    pub start: Offset,
    pub end: Offset,
    /// How many offsets the next pass backwards tries to cover, or 0 before the first.
    pub stride: i64,
}

impl OffsetRange {
    pub(super) fn is_empty(&self) -> bool {
        self.start >= self.end
    }
}

/// What the partitions of one step share.
pub(super) struct Scan<'a> {
    pub browser: &'a RecordBrowser,
    pub caller: &'a Caller,
    pub topic: &'a str,
    pub matcher: Matcher,
    pub decoder: Decoder<'a>,
    pub limit: usize,
    pub scanned: u64,
    pub unreadable: Unreadable,
    pub throttle_ms: i32,
}

/// One read forwards through a range.
struct Pass {
    rest: OffsetRange,
    /// Whether it goes on past the limit, and keeps the last records.
    keeps_last: bool,
    found: VecDeque<StoredRecord>,
    found_count: usize,
    size_bytes: usize,
    deadline: Instant,
}

impl Scan<'_> {
    /// Returns the first records that match, and takes what was scanned off the range.
    pub async fn forwards(
        &mut self,
        range: &mut OffsetRange,
    ) -> Result<VecDeque<StoredRecord>, ApiError> {
        let pass = self.pass(*range, false).await?;
        *range = pass.rest;
        Ok(pass.found)
    }

    /// Likewise for the last ones, newest first. A log can only be read forwards, so this reads a
    /// stride at the range's end, and fits the next stride to what one pass can cover.
    pub async fn backwards(
        &mut self,
        range: &mut OffsetRange,
    ) -> Result<VecDeque<StoredRecord>, ApiError> {
        let first = if self.matcher.finds_all() { self.limit as i64 } else { FIRST_SEARCH_STRIDE };
        let stride = if range.stride > 0 { range.stride } else { first };
        let start = range.start.max(Offset(range.end.0.saturating_sub(stride)));
        let counts = (self.scanned, self.unreadable.count);
        let pass = self.pass(OffsetRange { start, ..*range }, true).await?;
        if !pass.rest.is_empty() {
            (self.scanned, self.unreadable.count) = counts;
            range.stride = ((pass.rest.start - start) * 3 / 4).max(1);
            return Ok(VecDeque::new());
        }
        let has_room = pass.found_count < self.limit && pass.size_bytes < PASS_BYTES / 4;
        range.stride = if has_room { stride.saturating_mul(4) } else { stride };
        range.end = match pass.found.front() {
            Some(oldest) if pass.found_count > pass.found.len() => oldest.offset,
            _ => start.min(pass.rest.end),
        };
        Ok(pass.found.into_iter().rev().collect())
    }

    async fn pass(&mut self, rest: OffsetRange, keeps_last: bool) -> Result<Pass, ApiError> {
        let (found, deadline) = (VecDeque::new(), Instant::now() + PASS_TIME);
        let mut pass = Pass { rest, keeps_last, found, found_count: 0, size_bytes: 0, deadline };
        let partition = TopicPartition::new(self.topic, rest.partition);
        loop {
            let before = pass.rest.start;
            self.fetch(&partition, &mut pass).await?;
            if self.has_ended(&pass) || pass.rest.start == before || self.throttle_ms > 0 {
                return Ok(pass);
            }
        }
    }

    fn has_ended(&self, pass: &Pass) -> bool {
        pass.rest.is_empty()
            || !pass.keeps_last && pass.found.len() >= self.limit
            || pass.size_bytes >= PASS_BYTES
            || Instant::now() >= pass.deadline
    }

    async fn fetch(&mut self, partition: &TopicPartition, pass: &mut Pass) -> Result<(), ApiError> {
        let RecordBrowser { leaders, finder, .. } = self.browser;
        let size = if self.matcher.finds_all() { PAGE_FETCH_BYTES } else { SEARCH_FETCH_BYTES };
        let (reply, bytes) = match leaders.read(self.caller, partition, pass.rest.start, size).await
        {
            // Retention may have passed the offset since the range was made.
            Err(error) if error.code == ErrorCode::OFFSET_OUT_OF_RANGE => {
                let found = finder.find(std::slice::from_ref(partition), EARLIEST_TIME).await;
                let start = found.into_iter().flatten().flatten().next();
                pass.rest.start = start.filter(|it| *it > pass.rest.start).ok_or(error)?;
                return Ok(());
            }
            outcome => outcome?,
        };
        self.throttle_ms = self.throttle_ms.max(reply.throttle_ms);
        pass.rest.start = pass.rest.start.max(reply.log_start);
        pass.rest.end = pass.rest.end.min(reply.last_stable);
        let (mut aborts, mut aborting) = (reply.aborted.into_iter().peekable(), HashSet::new());
        for batch in Batches::new(&bytes) {
            let batch = batch?;
            let header = batch.header;
            while let Some((id, _)) = aborts.next_if(|(_, first)| *first <= header.last_offset()) {
                aborting.insert(id);
            }
            if header.is_control() {
                aborting.remove(&header.producer_id);
            }
            if header.is_control()
                || header.is_transactional() && aborting.contains(&header.producer_id)
            {
                pass.rest.start = pass.rest.start.max(header.next_offset());
            } else {
                self.scan_batch(&bytes, batch, pass).await?;
            }
            if self.has_ended(pass) || pass.rest.start < header.next_offset() {
                break;
            }
        }
        Ok(())
    }

    async fn scan_batch(
        &mut self,
        source: &Bytes,
        batch: Batch<'_>,
        pass: &mut Pass,
    ) -> Result<(), ApiError> {
        let (browser, header, partition) = (self.browser, batch.header, pass.rest.partition);
        let _turn = browser.pace.turn().await;
        batch.verify_crc()?;
        let codec = header.compression()?;
        let all = browser.compression.decompress(codec, source, batch.payload()).await?;
        let mut input = records_from(&header, &all, pass.rest.start);
        let wanted = Records::new(input.records).map_while(Result::ok);
        let wanted = wanted.take_while(|record| record.offset(&header) < pass.rest.end);
        let (count, size) =
            wanted.fold((0, 0), |(count, size), it| (count + 1, size + it.raw.len()));
        (input.count, input.records) = (count, &input.records[..size]);
        pass.size_bytes += all.len();
        let (principal, client_id) = (&self.caller.principal, &self.caller.client_id);
        let claims = self.caller.claims();
        let context = Context { topic: self.topic, partition, principal, client_id, claims };
        let (kept, stopped_after) = match count {
            0 => (KeptRecords::None, None),
            _ => self.matcher.filter(context, input, &mut self.unreadable).await?,
        };
        let kept = match &kept {
            KeptRecords::All => input.records,
            KeptRecords::None => &[],
            KeptRecords::Some { records, .. } => records,
        };
        let mut next =
            stopped_after.map_or(header.next_offset(), |it| header.base_offset + i64::from(it) + 1);
        for record in Records::new(kept) {
            let record = StoredRecord::new(partition, &header, &record?);
            let (offset, is_tested) = (record.offset, self.matcher.reads_text());
            if !is_tested || self.matcher.matches(&self.decoder.show(&record).await) {
                pass.found_count += 1;
                pass.found.push_back(record);
                if pass.found.len() > self.limit {
                    pass.found.pop_front();
                }
            }
            let is_full = !pass.keeps_last && pass.found.len() >= self.limit;
            if is_full || is_tested && Instant::now() >= pass.deadline {
                next = offset + 1;
                break;
            }
            tokio::task::consume_budget().await;
        }
        let seen = Records::new(input.records).flatten().take_while(|it| it.offset(&header) < next);
        self.scanned += seen.count() as u64;
        pass.rest.start = next.min(pass.rest.end).max(pass.rest.start);
        Ok(())
    }
}
