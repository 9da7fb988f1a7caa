//! Repairs a produced batch whose records have the wrong offset deltas, which Kafka accepts.

use super::{BatchBuilder, BatchHeader, Records};

/// The whole batch again, with its records numbered from 0. `None` if they already are, or if they
/// are malformed or not as many as the header states.
pub fn renumbered(header: &BatchHeader, decompressed: &[u8]) -> Option<Vec<u8>> {
    let (mut count, mut is_in_order) = (0, true);
    for record in Records::new(decompressed) {
        is_in_order &= record.ok()?.offset_delta == count;
        count += 1;
    }
    if is_in_order || count != header.record_count {
        return None;
    }
    let mut builder = BatchBuilder::with_header(*header, header.compression().ok()?);
    Records::new(decompressed).flatten().for_each(|record| builder.push_copy(header, &record));
    Some(builder.finish())
}
