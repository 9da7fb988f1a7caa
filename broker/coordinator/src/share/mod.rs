//! One share group's progress through one partition (KIP-932).
//!
//! The partition's leader runs a [`SharePartition`], and the group's coordinator stores its
//! [`Progress`]. Only unfinished records are tracked: a record below the next offset that is in no
//! span is done with. So the state does not grow while one record holds the start offset back.

mod acknowledge;
mod acquire;
mod dead_letters;
mod progress;
mod spans;

use std::sync::Arc;

use tidegate_protocol::{Offset, Timestamp};

pub use self::acquire::{Acquisition, Offer};
pub use self::dead_letters::{Cause, DeadRecord, MAX_REPLAYED_RECORDS, Place};
pub use self::progress::{LetterBatch, Progress};
use self::spans::{Span, Spans, Status};

/// The group's settings that bear on one partition.
#[derive(Clone, Copy, Debug)]
pub struct ShareLimits {
    pub lock_duration_ms: i32,
    pub delivery_count_limit: i16,
    pub max_record_locks: i64,
    pub allows_renewal: bool,
    /// Whether a record that fails waits to become a dead letter. Otherwise it is archived at once.
    pub has_dead_letters: bool,
}

/// The share session that holds a lock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub session: u64,
    pub principal: Arc<str>,
}

#[derive(Debug)]
pub struct SharePartition {
    /// The first offset that has been neither delivered nor skipped.
    next_offset: Offset,
    spans: Spans,
    letter_batch: Option<LetterBatch>,
    replayed: Vec<progress::Replayed>,
    /// No lock expires before this.
    next_expiry: Option<Timestamp>,
}

impl SharePartition {
    /// Kafka's share-partition start offset: everything below it is done with.
    pub fn start_offset(&self) -> Offset {
        self.spans.first_offset().unwrap_or(self.next_offset)
    }

    /// Forgets the offsets from `log_end` on, which the log will give to other records.
    pub fn truncate(&mut self, log_end: Offset) {
        self.spans.change(log_end..Offset::MAX, |_| None);
        self.next_offset = self.next_offset.min(log_end);
    }

    /// Whether any record waits to be delivered again.
    pub fn has_available_records(&self) -> bool {
        self.spans.available() > 0
    }

    pub fn has_locks(&self) -> bool {
        self.spans.locked() > 0
    }

    /// When to call [`Self::expire_locks`] next.
    pub fn next_expiry(&self) -> Option<Timestamp> {
        self.next_expiry
    }

    /// Releases the records whose locks have run out, and returns how many there were.
    pub fn expire_locks(&mut self, now: Timestamp, limits: &ShareLimits) -> i64 {
        if self.next_expiry.is_none_or(|expiry| expiry > now) {
            return 0;
        }
        let released = self.release_where(limits, |_, until| until <= now);
        let locks = self.spans.iter().filter_map(|(_, span)| match span.status {
            Status::Acquired { until, .. } => Some(until),
            _ => None,
        });
        self.next_expiry = locks.min();
        released
    }

    /// Releases what a session holds when it ends, and returns how many records that was.
    pub fn release_all(&mut self, holder: &Holder, limits: &ShareLimits) -> i64 {
        self.release_where(limits, |held_by, _| held_by == holder)
    }

    fn release_where(
        &mut self,
        limits: &ShareLimits,
        is_due: impl Fn(&Holder, Timestamp) -> bool,
    ) -> i64 {
        let before = self.spans.locked();
        self.spans.change(Offset::ZERO..Offset::MAX, |span| match &span.status {
            Status::Acquired { holder, until } if is_due(holder, *until) => {
                span.released(holder, limits)
            }
            _ => Some(span),
        });
        before - self.spans.locked()
    }

    fn lock_until(&mut self, now: Timestamp, limits: &ShareLimits) -> Timestamp {
        let until = now.plus_ms(limits.lock_duration_ms.into());
        self.next_expiry = Some(self.next_expiry.map_or(until, |expiry| expiry.min(until)));
        until
    }
}

impl Span {
    /// What becomes of records that `holder` gives back. `None` if they are archived.
    fn released(&self, holder: &Holder, limits: &ShareLimits) -> Option<Self> {
        if self.deliveries >= limits.delivery_count_limit {
            return self.failed(Cause::OutOfDeliveries, holder, limits);
        }
        Some(Self { deliveries: self.deliveries, status: Status::Available })
    }

    fn failed(&self, cause: Cause, holder: &Holder, limits: &ShareLimits) -> Option<Self> {
        let status = Status::Dead { cause, principal: holder.principal.clone(), is_sent: false };
        limits.has_dead_letters.then_some(Self { deliveries: self.deliveries, status })
    }
}
