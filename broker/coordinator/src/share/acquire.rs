//! Locks records for a consumer. The leader reads the log in order from
//! [`SharePartition::next_to_read`], and offers the records that it finds.

use std::ops::Range;

use tidegate_protocol::messages::share_fetch::AcquiredRecords;
use tidegate_protocol::{Offset, Timestamp};

use super::{Holder, ShareLimits, SharePartition, Span, Status};

/// What one fetch takes from one partition.
#[derive(Debug)]
pub struct Acquisition {
    holder: Holder,
    max_records: i64,
    /// Whether `max_records` holds within a batch too. Otherwise the last batch is taken whole.
    is_strict: bool,
    /// Whether the reply already has records of another partition.
    pub shares_reply: bool,
    has_last_delivery: bool,
    is_full: bool,
    count: i64,
    records: Vec<AcquiredRecords>,
}

/// The records that the group may get of one batch.
#[derive(Clone, Copy, Debug)]
pub struct Offer<'a> {
    /// The offsets that the read has covered. Those that are in no run hold nothing to deliver.
    pub scanned: &'a Range<Offset>,
    /// In order, and within `scanned`.
    pub runs: &'a [Range<Offset>],
}

impl Acquisition {
    pub fn new(holder: Holder, max_records: i64, is_strict: bool) -> Self {
        Self {
            holder,
            max_records,
            is_strict,
            shares_reply: false,
            has_last_delivery: false,
            is_full: false,
            count: 0,
            records: Vec::new(),
        }
    }

    pub fn count(&self) -> i64 {
        self.count
    }

    /// Whether the reply may take nothing else.
    pub fn must_be_alone(&self) -> bool {
        self.has_last_delivery
    }

    /// How many more records it wants.
    pub fn room(&self) -> i64 {
        if self.is_full { 0 } else { (self.max_records - self.count).max(0) }
    }

    pub fn into_records(self) -> Vec<AcquiredRecords> {
        self.records
    }

    fn add(&mut self, range: &Range<Offset>, delivery_count: i16) {
        self.count += range.end - range.start;
        let (first_offset, last_offset) = (range.start, range.end + -1);
        match self.records.last_mut() {
            Some(last)
                if last.last_offset + 1 == first_offset
                    && last.delivery_count == delivery_count =>
            {
                last.last_offset = last_offset
            }
            _ => self.records.push(AcquiredRecords { first_offset, last_offset, delivery_count }),
        }
    }
}

impl SharePartition {
    /// The first offset from `from` on that could be acquired, if the limit on locks allows any.
    pub fn next_to_read(&self, from: Offset, limits: &ShareLimits) -> Option<Offset> {
        if self.spans.locked() >= limits.max_record_locks {
            return None;
        }
        let has_room = self.spans.total() < limits.max_record_locks;
        let fresh = (has_room && from <= self.next_offset).then_some(self.next_offset);
        self.first_available(from..Offset::MAX).map(|(range, _)| range.start).or(fresh)
    }

    fn first_available(&self, range: Range<Offset>) -> Option<(Range<Offset>, i16)> {
        if self.spans.available() == 0 {
            return None;
        }
        let found = self.spans.within(range).find(|(_, span)| span.status == Status::Available);
        found.map(|(range, span)| (range, span.deliveries))
    }

    /// Passes over offsets that hold nothing for the group: markers, and records that are aborted,
    /// filtered out, compacted or expired. Returns whether that changed anything.
    pub fn skip(&mut self, range: Range<Offset>) -> bool {
        let before = (self.next_offset, self.spans.available());
        if self.first_available(range.clone()).is_some() {
            let keep = |span: Span| (span.status != Status::Available).then_some(span);
            self.spans.change(range.clone(), keep);
        }
        if range.contains(&self.next_offset) {
            self.next_offset = range.end;
        }
        before != (self.next_offset, self.spans.available())
    }

    /// Acquires what it can of one batch, and skips the offsets around its records.
    pub fn acquire(
        &mut self,
        Offer { scanned, runs }: Offer<'_>,
        acquisition: &mut Acquisition,
        now: Timestamp,
        limits: &ShareLimits,
    ) {
        // Each consumer that gets a part of a batch is sent all of it, so avoid splitting one.
        let fresh = runs.iter().map(|run| (run.end - run.start.max(self.next_offset)).max(0));
        let would_split = fresh.sum::<i64>() > limits.max_record_locks - self.spans.total();
        let has_older = self.first_available(scanned.clone()).is_some();
        acquisition.is_full |= would_split && acquisition.count > 0 && !has_older;
        let mut position = scanned.start;
        for run in runs {
            self.skip(position..run.start);
            self.acquire_run(run.clone(), acquisition, now, limits);
            position = run.end;
        }
        self.skip(position..scanned.end);
    }

    fn acquire_run(
        &mut self,
        mut run: Range<Offset>,
        acquisition: &mut Acquisition,
        now: Timestamp,
        limits: &ShareLimits,
    ) {
        while !acquisition.is_full {
            let mut room = limits.max_record_locks - self.spans.locked();
            let (mut range, earlier) = match self.first_available(run.clone()) {
                Some(found) => found,
                None if run.contains(&self.next_offset) => {
                    room = limits.max_record_locks - self.spans.total();
                    (self.next_offset..run.end, 0)
                }
                None => return,
            };
            if acquisition.is_strict {
                room = room.min(acquisition.room());
            }
            // A record's last delivery is made alone. Otherwise one record that crashes its
            // consumer would use up the deliveries of all its neighbours.
            let deliveries = earlier.saturating_add(1);
            let is_last = earlier > 0 && deliveries >= limits.delivery_count_limit;
            if is_last {
                room = room.min((acquisition.count == 0 && !acquisition.shares_reply).into());
            }
            acquisition.is_full = is_last || room < range.end - range.start;
            if room <= 0 {
                return;
            }
            range.end = range.end.min(range.start + room);
            let (holder, until) = (acquisition.holder.clone(), self.lock_until(now, limits));
            let span = Span { deliveries, status: Status::Acquired { holder, until } };
            if range.start == self.next_offset {
                self.next_offset = range.end;
                self.spans.insert(range.clone(), span);
            } else {
                self.spans.change(range.clone(), |_| Some(span.clone()));
            }
            acquisition.add(&range, deliveries);
            acquisition.has_last_delivery = is_last;
            run.start = range.end;
        }
    }

    /// Takes back records that never left the broker, so that their delivery does not count.
    pub fn undo(&mut self, holder: &Holder, records: &[AcquiredRecords]) {
        for acquired in records {
            self.spans.change(acquired.first_offset..acquired.last_offset + 1, |span| {
                Some(match &span.status {
                    Status::Acquired { holder: held_by, .. } if held_by == holder => {
                        Span { deliveries: span.deliveries - 1, status: Status::Available }
                    }
                    _ => span,
                })
            });
        }
    }
}
