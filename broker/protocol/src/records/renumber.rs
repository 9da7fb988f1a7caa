//! Repairs a produced batch whose records have the wrong offset deltas, which Kafka accepts.

use super::{BatchBuilder, BatchHeader, Records};

/// Rebuilds the batch with its offset deltas counting from 0. Returns `None` if they already do, if
/// a record is malformed, or if the header states the wrong record count.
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
