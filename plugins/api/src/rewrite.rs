//! Cuts a batch into records, and applies a filter's verdicts to them.

use tidegate_protocol::Timestamp;
use tidegate_protocol::records::{
    BatchBuilder, BatchError, BatchHeader, Compression, Header, Record, Records,
};

use crate::{Batch, Failure, Replacement, Verdict};

/// The records that passed every filter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeptRecords {
    /// The batch is unchanged, and can go out as it is stored.
    All,
    None,
    /// In the batch's own encoding, with their offset and timestamp deltas unchanged.
    Some {
        records: Vec<u8>,
        count: u32,
    },
}

pub(crate) fn split(batch: Batch<'_>) -> Result<Vec<Record<'_>>, Failure> {
    Records::new(batch.records).collect::<Result<_, _>>().map_err(malformed)
}

fn malformed(error: BatchError) -> Failure {
    Failure::BadAnswer(format!("the batch is malformed: {error}"))
}

/// Applies the verdicts to a batch. Records after the last verdict are left out.
pub fn apply_verdicts(batch: Batch<'_>, verdicts: &[Verdict]) -> Result<KeptRecords, Failure> {
    let count = verdicts.iter().filter(|verdict| !verdict.leaves_out()).count();
    if count == 0 {
        return Ok(KeptRecords::None);
    }
    let is_whole = verdicts.len() == batch.count as usize;
    if is_whole && verdicts.iter().all(|verdict| matches!(verdict, Verdict::Keep)) {
        return Ok(KeptRecords::All);
    }
    let usual_bytes = batch.records.len().div_ceil(batch.count.max(1) as usize);
    let (mut records, mut all) =
        (Vec::with_capacity(count * usual_bytes), Records::new(batch.records));
    for verdict in verdicts {
        let position = all.position();
        let cut_short = || malformed(BatchError::BadRecord { position });
        if let Verdict::Replace(with) = verdict {
            let record = all.next().ok_or_else(cut_short)?.map_err(malformed)?;
            records.extend_from_slice(&replaced(&record, with)[BatchHeader::SIZE..]);
        } else {
            let raw = all.next_raw().ok_or_else(cut_short)?;
            if !verdict.leaves_out() {
                records.extend_from_slice(raw);
            }
        }
    }
    Ok(KeptRecords::Some { records, count: count as u32 })
}

/// Encodes the rewritten record as a batch of one, keeping its offset and timestamp deltas.
fn replaced(record: &Record, with: &Replacement) -> Vec<u8> {
    let headers: Vec<_> = match &with.headers {
        None => record.headers().collect(),
        Some(new) => new
            .iter()
            .map(|it| Header { key: it.name.as_bytes(), value: it.value.as_deref() })
            .collect(),
    };
    let from = BatchHeader { base_timestamp: Timestamp(0), ..BatchHeader::default() };
    let mut builder = BatchBuilder::new(Compression::None);
    // Setting a delete horizon fixes the base timestamp. Otherwise the builder would take it from
    // this record, and the delta would change.
    builder.set_delete_horizon(from.base_timestamp);
    let mut record = *record;
    record.key = with.key.as_deref().or(record.key);
    builder.keep_altered(&from, &record, with.value.as_deref(), &headers);
    builder.finish()
}
