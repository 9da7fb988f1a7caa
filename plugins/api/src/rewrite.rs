//! Cuts a batch into records, and swaps the tail of one, without decoding the rest.

use crate::{Batch, Failure, Replacement};

/// Each record with its length prefix.
pub(crate) fn split(batch: Batch<'_>) -> Result<Vec<&[u8]>, Failure> {
    let mut rest = batch.records;
    (0..batch.count)
        .map(|_| {
            let start = rest;
            skip_field(&mut rest).ok_or_else(malformed)?;
            Ok(&start[..start.len() - rest.len()])
        })
        .collect()
}

/// Appends `record` to `out` with a new value, and new headers if there are any.
pub(crate) fn replace(record: &[u8], with: &Replacement, out: &mut Vec<u8>) -> Result<(), Failure> {
    let (through_key, old_headers) = around_value(record).ok_or_else(malformed)?;
    let mut body = through_key.to_vec();
    put_field(&mut body, with.value.as_deref());
    match &with.headers {
        None => body.extend_from_slice(old_headers),
        Some(headers) => {
            put_varint(&mut body, headers.len() as i64);
            for header in headers {
                put_field(&mut body, Some(header.name.as_bytes()));
                put_field(&mut body, header.value.as_deref());
            }
        }
    }
    put_field(out, Some(&body));
    Ok(())
}

fn around_value(mut record: &[u8]) -> Option<(&[u8], &[u8])> {
    take_varint(&mut record)?;
    let (_attributes, mut rest) = record.split_first()?;
    let _timestamp_delta = take_varint(&mut rest)?;
    let _offset_delta = take_varint(&mut rest)?;
    skip_field(&mut rest)?;
    let through_key = &record[..record.len() - rest.len()];
    skip_field(&mut rest)?;
    Some((through_key, rest))
}

fn malformed() -> Failure {
    Failure::BadAnswer("its verdicts do not fit the batch, whose records are malformed".into())
}

fn skip_field(bytes: &mut &[u8]) -> Option<()> {
    let length = usize::try_from(take_varint(bytes)?).unwrap_or(0);
    bytes.split_off(..length).map(drop)
}

fn take_varint(bytes: &mut &[u8]) -> Option<i64> {
    let last = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)?;
    let groups = bytes.split_off(..=last)?;
    let zigzag = groups.iter().rev().fold(0, |sum: u64, byte| sum << 7 | u64::from(byte & 0x7f));
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_varint(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(field.unwrap_or_default());
}

fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}
