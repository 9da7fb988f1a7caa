//! The leader of a partition that a mirror copies from another cluster.

use std::sync::Arc;

use tidegate_metadata::Mirroring;
use tidegate_protocol::records::{BatchHeader, Marker, TransactionOutcome};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, Offset, Timestamp};

use super::Partition;
use super::commit::Commit;
use super::empty_batches::{MAX_SPAN, empty_batches};

/// Each empty batch of the largest span takes a segment, so this bounds their number.
const MAX_GAP: i64 = MAX_SPAN << 12;

/// What the source has after the end of the log here.
pub struct Copies<'a> {
    pub leader_epoch: LeaderEpoch,
    /// The end of the log that they follow.
    pub after: Offset,
    /// Headers and payloads, with their CRCs checked.
    pub batches: &'a [(BatchHeader, &'a [u8])],
    /// Where the log is to end. The source has no other records below this.
    pub end: Offset,
    pub source_start: Offset,
}

impl Partition {
    /// Writes the batches at their own offsets. The log's start follows the source's, as far as the
    /// log is committed.
    pub fn append_copies(self: &Arc<Self>, copies: Copies<'_>) -> Result<Commit, ApiError> {
        let (state, now) = (&mut *self.state.lock(), Timestamp::now());
        state.check_can_commit(copies.leader_epoch)?;
        let main = &mut state.logs.main;
        if state.placement.mirroring != Some(Mirroring::Copying)
            || main.log.end_offset() != copies.after
        {
            return Err(ErrorCode::FENCED_LEADER_EPOCH.into());
        }
        let start = copies.source_start.min(main.high_watermark());
        state.leader.iter_mut().for_each(|leader| leader.source_start = start);
        if start > main.log.start_offset() {
            main.advance_start(start, now)?;
            main.request_checkpoint();
        } else if copies.end == copies.after {
            return Ok(Commit::DONE);
        }
        if copies.end - copies.after > MAX_GAP {
            return Err(leap(&copies));
        }
        // The source has deleted what follows the log, perhaps with the markers of open transactions.
        // Their records are deleted there too, so aborting them hides nothing.
        let resumes_at =
            copies.batches.first().map_or(copies.end, |(header, _)| header.base_offset);
        let has_skipped = copies.source_start > copies.after && resumes_at > copies.after;
        let markers = if has_skipped {
            abort_markers(&main.log, copies.leader_epoch, now)
        } else {
            Vec::new()
        };
        if markers.len() as i64 > resumes_at - copies.after {
            return Err(leap(&copies));
        }
        let batches = [&split(&markers)?, copies.batches].concat();
        let batches = without_gaps(
            &Copies { batches: &batches, ..copies },
            state.config.cleanup_policy.compact,
        );
        let written = main
            .log
            .append_at_own_offsets(&batches, now)
            .inspect_err(|_| self.context.activity.note());
        if batches.iter().any(|(header, _)| header.is_control()) {
            main.require_sync(main.log.end_offset());
        }
        state.follower_watches.fire();
        self.advance(state);
        written?;
        Ok(state.logs.main.when_committed(copies.end))
    }

    /// Aborts the source's open transactions in a sealed partition. Returns the end of the copies,
    /// and how many markers follow them. It may be repeated, also by a later leader.
    pub fn abort_copied_transactions(self: &Arc<Self>) -> Result<(Offset, i64, Commit), ApiError> {
        let (state, now) = (&mut *self.state.lock(), Timestamp::now());
        state.check_can_commit(LeaderEpoch::NONE)?;
        let Some(Mirroring::Sealed(last_copying)) = state.placement.mirroring else {
            return Err(ErrorCode::UNKNOWN_LEADER_EPOCH.into());
        };
        let log = &mut state.logs.main.log;
        let copied_end =
            log.end_offset_for_epoch(last_copying).map_or(log.end_offset(), |(_, end)| end);
        let markers = abort_markers(log, state.placement.leader_epoch, now);
        log.append_at_own_offsets(&split(&markers)?, now)?;
        let end = log.end_offset();
        state.logs.main.require_sync(end);
        state.follower_watches.fire();
        self.advance(state);
        Ok((copied_end, end - copied_end, state.logs.main.when_committed(end)))
    }
}

fn leap(Copies { after, end, .. }: &Copies<'_>) -> ApiError {
    ErrorCode::OFFSET_OUT_OF_RANGE
        .because(format!("the copy cannot follow the source's leap from offset {after} to {end}"))
}

/// The batches that abort the log's open transactions, at its next offsets.
fn abort_markers(
    log: &tidegate_storage::Log,
    leader_epoch: LeaderEpoch,
    now: Timestamp,
) -> Vec<Vec<u8>> {
    let open = log.producers().filter(|(_, it)| it.transaction_first_offset.is_some());
    let markers = open.map(|(producer_id, it)| Marker {
        producer_id,
        producer_epoch: it.epoch,
        coordinator_epoch: it.coordinator_epoch.max(0),
        outcome: TransactionOutcome::Abort,
    });
    (0..)
        .zip(markers)
        .map(|(place, it)| it.to_batch_at(log.end_offset() + place, leader_epoch, now))
        .collect()
}

fn split(batches: &[Vec<u8>]) -> Result<Vec<(BatchHeader, &[u8])>, ApiError> {
    batches
        .iter()
        .map(|bytes| Ok((BatchHeader::parse(bytes)?, &bytes[BatchHeader::SIZE..])))
        .collect()
}

/// Gives the batches this leader's epoch, and covers the offsets between them with empty batches.
/// Only a compacted log may have gaps, and only short ones between two batches.
fn without_gaps<'a>(copies: &Copies<'a>, is_compacted: bool) -> Vec<(BatchHeader, &'a [u8])> {
    let (leader_epoch, mut end) = (copies.leader_epoch, copies.after);
    let mut batches = Vec::with_capacity(copies.batches.len());
    for batch in copies.batches.iter().map(Some).chain([None]) {
        let next = batch.map_or(copies.end, |(header, _)| header.base_offset);
        let keeps_gap = is_compacted
            && end > copies.source_start
            && batch.is_some_and(|(header, _)| header.next_offset() - end < MAX_SPAN);
        if !keeps_gap {
            batches.extend(
                empty_batches(end..next, leader_epoch)
                    .map(|(header, payload)| (header, payload as &[u8])),
            );
        }
        if let Some(&(header, payload)) = batch {
            batches.push((BatchHeader { leader_epoch, ..header }, payload));
            end = header.next_offset();
        }
    }
    batches
}
