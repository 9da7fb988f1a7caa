//! Takes a topic's newest records, to try a plugin on.

use anyhow::Result;

use super::reader::{End, Reader};
use super::record::JsonRecord;
use crate::output;

pub async fn newest(reader: &mut Reader, count: u32) -> Result<Vec<JsonRecord>> {
    reader.positions = reader.offsets(End::Earliest, None).await?;
    let ends = reader.offsets(End::Latest, None).await?;

    // Share the sample among the partitions, shortest first. A partition with too few records
    // leaves the rest of its share to the others.
    let mut logs: Vec<_> = reader.positions.iter_mut().map(|(at, it)| (ends[at], it)).collect();
    logs.sort_by_key(|(end, start)| *end - **start);
    let mut unshared = i64::from(count);
    for (logs_left, (end, start)) in (1..=logs.len() as i64).rev().zip(logs) {
        let share = (unshared / logs_left).min(end - *start);
        (*start, unshared) = (end + -share, unshared - share);
    }

    let (wanted, mut records) = (count as usize, Vec::new());
    let sampling = output::progress("Sampling", count.into());
    while records.len() < wanted && !reader.has_reached(&ends) {
        records.extend(reader.poll(wanted - records.len()).await?);
        sampling.set_position(records.len() as u64);
    }
    Ok(records)
}
