//! Batches without records, which take a log past offsets that it never gets.

use std::ops::Range;

use tidegate_protocol::records::{BatchHeader, with_crc};
use tidegate_protocol::{LeaderEpoch, Offset};

/// The most offsets that one batch can span.
pub(super) const MAX_SPAN: i64 = i32::MAX as i64;

/// Their headers and payloads.
pub(super) fn empty_batches(
    offsets: Range<Offset>,
    leader_epoch: LeaderEpoch,
) -> impl Iterator<Item = (BatchHeader, &'static [u8])> {
    (offsets.start.0..offsets.end.0).step_by(MAX_SPAN as usize).map(Offset).map(
        move |base_offset| {
            let last_offset_delta = ((offsets.end - base_offset).min(MAX_SPAN) - 1) as i32;
            (
                with_crc(
                    BatchHeader {
                        base_offset,
                        leader_epoch,
                        last_offset_delta,
                        ..Default::default()
                    },
                    &[],
                ),
                &[][..],
            )
        },
    )
}
