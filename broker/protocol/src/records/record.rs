//! Iterates over decompressed records without allocating.

use super::{BatchError, BatchHeader, TimestampType, varint};
use crate::{Offset, Timestamp};

/// One record, borrowed from its batch.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub timestamp_delta: i64,
    pub offset_delta: i32,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// The whole encoded record, its length prefix included.
    pub raw: &'a [u8],
    /// The header count and the headers.
    pub(super) encoded_headers: &'a [u8],
}

impl<'a> Record<'a> {
    #[inline(always)]
    fn parse(input: &'a [u8]) -> Option<Self> {
        let mut rest = input;
        let mut body = varint::take_nullable(&mut rest)??;
        let _attributes = body.split_off_first()?;
        Some(Self {
            timestamp_delta: varint::take_i64(&mut body)?,
            offset_delta: varint::take_i32(&mut body)?,
            key: varint::take_nullable(&mut body)?,
            value: varint::take_nullable(&mut body)?,
            raw: &input[..input.len() - rest.len()],
            encoded_headers: body,
        })
    }

    #[inline]
    pub fn offset(&self, batch: &BatchHeader) -> Offset {
        batch.base_offset + i64::from(self.offset_delta)
    }

    /// The timestamp that a consumer sees.
    #[inline]
    pub fn timestamp(&self, batch: &BatchHeader) -> Timestamp {
        match batch.timestamp_type() {
            TimestampType::CreateTime => self.create_time(batch),
            TimestampType::LogAppendTime => batch.max_timestamp,
        }
    }

    #[inline]
    pub(super) fn create_time(&self, batch: &BatchHeader) -> Timestamp {
        Timestamp(batch.base_timestamp.0.wrapping_add(self.timestamp_delta))
    }

    /// The headers, in order. Keys may repeat. Iteration stops at a malformed header, but produce
    /// refuses records that have one.
    #[inline]
    pub fn headers(&self) -> Headers<'a> {
        let mut rest = self.encoded_headers;
        let remaining = varint::take_i32(&mut rest).unwrap_or(-1);
        Headers { rest, remaining }
    }

    /// Whether the headers are as many as stated and fill the rest of the record.
    #[inline]
    pub(super) fn has_sound_headers(&self) -> bool {
        if self.encoded_headers == [0] {
            return true;
        }
        let mut headers = self.headers();
        headers.by_ref().for_each(drop);
        headers.remaining == 0 && headers.rest.is_empty()
    }
}

/// A record's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
}

/// See [`Record::headers`].
#[derive(Clone, Debug)]
pub struct Headers<'a> {
    rest: &'a [u8],
    remaining: i32,
}

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    #[inline]
    fn next(&mut self) -> Option<Header<'a>> {
        if self.remaining <= 0 {
            return None;
        }
        let mut rest = self.rest;
        let key = varint::take_nullable(&mut rest)??;
        let value = varint::take_nullable(&mut rest)?;
        self.rest = rest;
        self.remaining -= 1;
        Some(Header { key, value })
    }
}

/// Iterates over concatenated records, and stops after the first error.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Records<'a> {
    pub fn new(decompressed: &'a [u8]) -> Self {
        Self { bytes: decompressed, position: 0 }
    }

    /// Where the next record starts.
    pub fn position(&self) -> usize {
        self.position
    }

    /// Takes the next record's bytes, and reads only its length. `None` if that is malformed.
    #[inline(always)]
    pub fn next_raw(&mut self) -> Option<&'a [u8]> {
        let input = self.bytes.get(self.position..)?;
        let mut rest = input;
        varint::take_nullable(&mut rest)??;
        self.position = self.bytes.len() - rest.len();
        Some(&input[..input.len() - rest.len()])
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, BatchError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let position = self.position;
        let rest = self.bytes.get(position..).filter(|rest| !rest.is_empty())?;
        Some(match Record::parse(rest) {
            Some(record) => {
                self.position += record.raw.len();
                Ok(record)
            }
            None => {
                self.position = self.bytes.len();
                Err(BatchError::BadRecord { position })
            }
        })
    }
}
