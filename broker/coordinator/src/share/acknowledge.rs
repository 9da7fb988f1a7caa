//! Applies a consumer's acknowledgements: all of them, or none.

use std::ops::Range;

use tidegate_protocol::messages::share_acknowledge::AcknowledgementBatch;
use tidegate_protocol::{ApiError, ErrorCode, Offset, Timestamp};

use super::{Cause, Holder, ShareLimits, SharePartition, Span, Status};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// The consumer found no record at the offset.
    Gap,
    Accept,
    Release,
    Reject,
    Renew,
}

/// The batches as runs of one kind, in order.
fn parse(
    batches: &[AcknowledgementBatch],
    is_renewal: bool,
) -> Result<Vec<(Range<Offset>, Kind)>, ApiError> {
    let invalid = |fault: &str| Err(ErrorCode::INVALID_REQUEST.because(fault));
    let (mut runs, mut floor) = (Vec::new(), Offset::ZERO);
    for AcknowledgementBatch { first_offset, last_offset, acknowledge_types: types } in batches {
        let (mut start, end) = (*first_offset, *last_offset + 1);
        if start.is_set() && start + 1 == floor {
            return Err(ErrorCode::INVALID_RECORD_STATE
                .because(format!("offset {start} is acknowledged twice")));
        }
        if start < floor || start >= end {
            return invalid("acknowledgements must be in order of offset, and must not overlap");
        }
        if types.len() != 1 && types.len() as i64 != end - start {
            return invalid("an acknowledgement has one type, or one for each of its offsets");
        }
        for same in types.chunk_by(|left, right| left == right) {
            let kind = match same[0] {
                0 => Kind::Gap,
                1 => Kind::Accept,
                2 => Kind::Release,
                3 => Kind::Reject,
                4 if is_renewal => Kind::Renew,
                4 => return invalid("a request that renews locks must set IsRenewAck"),
                other => return invalid(&format!("there is no acknowledgement of type {other}")),
            };
            let until = if types.len() == 1 { end } else { start + same.len() as i64 };
            runs.push((start..until, kind));
            start = until;
        }
        floor = end;
    }
    Ok(runs)
}

impl SharePartition {
    /// `is_renewal` is the request's `IsRenewAck`.
    pub fn acknowledge(
        &mut self,
        holder: &Holder,
        batches: &[AcknowledgementBatch],
        is_renewal: bool,
        now: Timestamp,
        limits: &ShareLimits,
    ) -> Result<(), ApiError> {
        let runs = parse(batches, is_renewal)?;
        for (range, kind) in &runs {
            if *kind == Kind::Renew && !limits.allows_renewal {
                return Err(ErrorCode::INVALID_RECORD_STATE
                    .because("the group has share.renew.acknowledge.enable=false"));
            }
            self.check_held(holder, range)?;
        }
        for (range, kind) in runs {
            let renewed = (kind == Kind::Renew).then(|| self.lock_until(now, limits));
            self.spans.change(range, |span| match (kind, renewed) {
                (_, Some(until)) => {
                    let status = Status::Acquired { holder: holder.clone(), until };
                    Some(Span { status, ..span })
                }
                (Kind::Release, _) => span.released(holder, limits),
                (Kind::Reject, _) => span.failed(Cause::Rejected, holder, limits),
                _ => None,
            });
        }
        Ok(())
    }

    /// Like Kafka, this lets pass the offsets below the start offset, which are done with.
    fn check_held(&self, holder: &Holder, range: &Range<Offset>) -> Result<(), ApiError> {
        let mut position = range.start.max(self.start_offset());
        for (part, span) in self.spans.within(range.clone()) {
            match &span.status {
                Status::Acquired { holder: held_by, .. }
                    if held_by == holder && part.start == position =>
                {
                    position = part.end
                }
                _ => break,
            }
        }
        if position >= range.end {
            return Ok(());
        }
        Err(ErrorCode::INVALID_RECORD_STATE.because(format!(
            "this member does not hold the record at offset {position}; its lock may have run out"
        )))
    }
}
