//! The part of a share partition that outlives its leader. It is stored, and sent between brokers.

use serde::{Deserialize, Serialize};
use tidegate_protocol::{LeaderEpoch, Offset, Uuid, wire_structs};

use super::{Cause, Place, SharePartition, Span, Spans, Status};

wire_structs! {
    #[derive(Serialize, Deserialize)]
    Progress {
        next_offset: Offset,
        unfinished: Vec<StoredSpan>,
        letter_batch: Option<LetterBatch>,
        replayed: Vec<Replayed>,
    }

    #[derive(Serialize, Deserialize)]
    StoredSpan {
        start: Offset,
        count: i32,
        deliveries: i16,
        failure: Option<Failure>,
    }

    #[derive(Serialize, Deserialize)]
    Failure {
        is_rejected: bool,
        principal: String,
        is_sent: bool,
    }

    /// Where a batch of dead letters goes, and the position by which a repeat is known there.
    #[derive(Serialize, Deserialize)]
    LetterBatch {
        topic_id: Uuid,
        partition: i32,
        source: i32,
        position: Offset,
    }

    /// How far the dead letters in the partition with this source id have been replayed.
    #[derive(Serialize, Deserialize)]
    Replayed {
        source: i32,
        offset: Offset,
    } + tagged {
        0 => leader_epoch: LeaderEpoch [..],
    }
}

impl Replayed {
    pub(super) fn last_from(all: &[Self], source: i32) -> Place {
        let last = all.iter().find(|it| it.source == source);
        last.map_or((LeaderEpoch::NONE, Offset::NONE), |it| (it.leader_epoch, it.offset))
    }
}

impl Progress {
    pub fn starting_at(next_offset: Offset) -> Self {
        Self { next_offset, ..Self::default() }
    }

    /// Starts again at `offset`. Dead letters that were replayed stay so.
    pub(crate) fn reset_to(&mut self, offset: Offset) {
        *self = Self { replayed: std::mem::take(&mut self.replayed), ..Self::starting_at(offset) };
    }

    pub fn start_offset(&self) -> Offset {
        self.unfinished.first().map_or(self.next_offset, |span| span.start)
    }

    /// Whether records wait to become dead letters.
    pub fn has_dead_records(&self) -> bool {
        self.unfinished.iter().any(|span| span.failure.is_some())
    }

    /// How many records below the next offset are not done with.
    pub fn unfinished_count(&self) -> i64 {
        self.unfinished.iter().map(|span| i64::from(span.count)).sum()
    }

    /// See [`SharePartition::last_replayed`].
    pub fn last_replayed(&self, source: i32) -> Place {
        Replayed::last_from(&self.replayed, source)
    }
}

impl SharePartition {
    pub fn new(Progress { next_offset, unfinished, letter_batch, replayed }: Progress) -> Self {
        let mut spans = Spans::default();
        for StoredSpan { start, count, deliveries, failure } in unfinished {
            let status = failure.map_or(Status::Available, |failure| Status::Dead {
                cause: if failure.is_rejected { Cause::Rejected } else { Cause::OutOfDeliveries },
                principal: failure.principal.into(),
                is_sent: failure.is_sent,
            });
            spans.insert(start..start + count.into(), Span { deliveries, status });
        }
        Self { next_offset, spans, letter_batch, replayed, next_expiry: None }
    }

    /// Locks are left out, and so is the delivery that each stands for: a leader that fails may
    /// not have sent the records.
    pub fn progress(&self) -> Progress {
        let mut unfinished = Vec::<StoredSpan>::new();
        for (range, span) in self.spans.iter() {
            let (deliveries, failure) = match &span.status {
                Status::Available => (span.deliveries, None),
                Status::Acquired { .. } => (span.deliveries - 1, None),
                Status::Dead { cause, principal, is_sent } => {
                    let (is_rejected, principal) =
                        (*cause == Cause::Rejected, principal.to_string());
                    (span.deliveries, Some(Failure { is_rejected, principal, is_sent: *is_sent }))
                }
            };
            let (start, count) = (range.start, (range.end - range.start) as i32);
            match unfinished.last_mut() {
                Some(last)
                    if last.start + last.count.into() == start
                        && (last.deliveries, &last.failure) == (deliveries, &failure) =>
                {
                    last.count += count
                }
                _ => unfinished.push(StoredSpan { start, count, deliveries, failure }),
            }
        }
        let (letter_batch, replayed) = (self.letter_batch.clone(), self.replayed.clone());
        Progress { next_offset: self.next_offset, unfinished, letter_batch, replayed }
    }
}
