//! Takes a topic's newest records, to try a plugin on.

use anyhow::Result;

use super::reader::{End, Positions, Reader};
use super::record::JsonRecord;
use crate::output;

/// Dead letters, transactions and compaction leave gaps, so a sample that falls short is continued
/// further back. Each step covers twice as many offsets for each record that is lacking.
const MAX_STEPS: u32 = 10;
/// The most that is decoded at once. A reply of compressed batches can hold far more than a sample.
const POLL_RECORDS: usize = 10_000;

/// In the order of their partitions and offsets.
pub async fn newest(reader: &mut Reader, count: u32) -> Result<Vec<JsonRecord>> {
    let earliest = reader.offsets(End::Earliest, None).await?;
    let mut ends = reader.offsets(End::Latest, None).await?;
    let (sampling, mut records) = (output::progress("Sampling", count.into()), Vec::new());
    for step in 0..MAX_STEPS {
        let lacking = count as usize - records.len();
        let starts = go_back(&earliest, &ends, (lacking as i64) << step);
        reader.positions = starts.clone();
        let mut found = Vec::new();
        loop {
            reader.positions.retain(|partition, position| *position < ends[partition]);
            if reader.positions.is_empty() {
                break;
            }
            let distance = |record: &JsonRecord| ends[&record.partition].0 - record.offset;
            found
                .extend(reader.poll(POLL_RECORDS).await?.into_iter().filter(|it| distance(it) > 0));
            found.sort_by_key(distance);
            found.truncate(lacking);
            sampling.set_position((records.len() + found.len()) as u64);
        }
        records.extend(found);
        ends = starts;
    }
    records.sort_by_key(|record| (record.partition, record.offset));
    Ok(records)
}

/// Shares this many offsets before `ends` among the partitions, shortest first. A partition with too
/// few leaves the rest of its share to the others.
fn go_back(earliest: &Positions, ends: &Positions, mut unshared: i64) -> Positions {
    let mut starts = earliest.clone();
    let mut logs: Vec<_> = starts.iter_mut().map(|(at, it)| (ends[at], it)).collect();
    logs.sort_by_key(|(end, start)| *end - **start);
    for (logs_left, (end, start)) in (1..=logs.len() as i64).rev().zip(logs) {
        let share = (unshared / logs_left).min(end - *start);
        (*start, unshared) = (end + -share, unshared - share);
    }
    starts
}
