//! Leaves out batches that have no records, for a client that cannot read them.
//!
//! Compaction, filters and dead letters all leave such batches. After a reply that has only those,
//! kafka-go goes back to offset 1 and reads the partition again, and kafkajs gets no further.

use tidegate_cluster::{Partition, ReadSpec};
use tidegate_protocol::records::Batches;
use tidegate_protocol::{ApiError, Offset};
use tidegate_storage::{Chunk, Located};

use crate::caller::Caller;
use crate::views::unreadable;

/// The Fetch versions of kafka-go and kafkajs. Neither names its library.
const AFFECTED_VERSIONS: [i16; 2] = [10, 11];

pub(super) fn may_misread_empty_batches(caller: &Caller, version: i16) -> bool {
    AFFECTED_VERSIONS.contains(&version) && caller.software_name.is_empty()
}

/// The batches of `located` that have records, and the offset after `located`. If none has any,
/// this reads on, up to `end`.
pub(super) async fn without_empty_batches(
    partition: &Partition,
    spec: &ReadSpec,
    mut located: Located,
    end: Offset,
) -> Result<(Vec<Chunk>, Offset), ApiError> {
    let failed = |error| unreadable(partition.name(), error);
    loop {
        let bytes = located.range.read().await.map_err(failed)?;
        let (mut runs, mut position) = (Vec::<std::ops::Range<usize>>::new(), 0);
        for header in Batches::new(&bytes).map_while(Result::ok).map(|batch| batch.header) {
            let span = position..position + header.size_bytes;
            position = span.end;
            match runs.last_mut() {
                _ if header.record_count == 0 => {}
                Some(run) if run.end == span.start => run.end = span.end,
                _ => runs.push(span),
            }
        }
        let offset = located.next_offset;
        if !runs.is_empty() || offset >= end {
            let chunk = |run: std::ops::Range<usize>| {
                Chunk::File(located.range.slice(run.start, run.len()))
            };
            return Ok((runs.into_iter().map(chunk).collect(), offset));
        }
        let read = partition.read_for_consumer(ReadSpec { offset, ..*spec }, None)?;
        match read.job.run().await.map_err(failed)? {
            // The reply's high watermark was read earlier, and no record may lie past it.
            Some(next) if next.next_offset <= end => located = next,
            _ => return Ok((Vec::new(), offset)),
        }
    }
}
