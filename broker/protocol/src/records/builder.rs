//! Builds new batches, and rewrites stored ones.

use super::{
    Attributes, BatchError, BatchHeader, Compression, Header, Record, TimestampType, varint,
    with_crc,
};
use crate::Timestamp;

/// Collects records, and encodes them as one batch.
#[derive(Clone, Debug)]
pub struct BatchBuilder {
    header: BatchHeader,
    codec: Compression,
    level: Option<i32>,
    /// The batch begins at `start`, with space for the header and then the uncompressed records.
    bytes: Vec<u8>,
    start: usize,
}

impl BatchBuilder {
    /// Starts a batch at offset 0 with no producer.
    pub fn new(codec: Compression) -> Self {
        Self::with_header(BatchHeader::default(), codec)
    }

    /// Starts a batch with the base offset, leader epoch, flags and producer fields of `header`.
    /// The first record sets the base timestamp, unless that holds a delete horizon. Under
    /// `LogAppendTime` the header's max timestamp stays.
    pub fn with_header(header: BatchHeader, codec: Compression) -> Self {
        Self::after(Vec::new(), header, codec)
    }

    /// Like [`BatchBuilder::with_header`], but builds the batch in place at the end of `bytes`.
    pub fn after(mut bytes: Vec<u8>, mut header: BatchHeader, codec: Compression) -> Self {
        header.record_count = 0;
        header.last_offset_delta = 0;
        if header.timestamp_type() == TimestampType::CreateTime {
            header.max_timestamp = Timestamp::NONE;
        }
        let start = bytes.len();
        bytes.resize(start + BatchHeader::SIZE, 0);
        Self { header, codec, level: None, bytes, start }
    }

    /// As [`Compression::compress_at`] takes it.
    pub fn set_compression_level(&mut self, level: Option<i32>) {
        self.level = level;
    }

    /// Starts a batch that replaces the one with `header`, as compaction does. It has the same
    /// offsets, producer and flags. Fill it with [`BatchBuilder::keep`].
    pub fn replacing(header: BatchHeader) -> Result<Self, BatchError> {
        let mut builder = Self::with_header(header, header.compression()?);
        builder.header.last_offset_delta = header.last_offset_delta;
        Ok(builder)
    }

    /// Makes the batch carry the time at which compaction may drop its tombstones or marker.
    /// Timestamps are stored relative to it, so the batch must still be empty.
    pub fn set_delete_horizon(&mut self, horizon: Timestamp) {
        assert!(self.is_empty(), "the delete horizon is set before any record");
        self.header.attributes = self.header.attributes.with(Attributes::DELETE_HORIZON);
        self.header.base_timestamp = horizon;
    }

    pub fn record_count(&self) -> usize {
        self.header.record_count as usize
    }

    pub fn is_empty(&self) -> bool {
        self.header.record_count == 0
    }

    /// The size that the batch would have without compression.
    pub fn plain_size_bytes(&self) -> usize {
        self.bytes.len() - self.start
    }

    /// Adds a record at the next offset.
    pub fn push(
        &mut self,
        timestamp: Timestamp,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[Header<'_>],
    ) {
        self.put_with_headers(self.header.record_count, timestamp, key, value, headers);
    }

    /// Copies a record of the batch `from` to the next offset, keeping its timestamp.
    pub fn push_copy(&mut self, from: &BatchHeader, record: &Record<'_>) {
        self.put_copy(self.header.record_count, record.timestamp(from), record);
    }

    /// Copies a record of the replaced batch `from`, keeping its offset.
    pub fn keep(&mut self, from: &BatchHeader, record: &Record<'_>) {
        self.put_copy(record.offset_delta, record.create_time(from), record);
    }

    /// Like [`BatchBuilder::keep`], with another value and other headers.
    pub fn keep_altered(
        &mut self,
        from: &BatchHeader,
        record: &Record<'_>,
        value: Option<&[u8]>,
        headers: &[Header<'_>],
    ) {
        self.put_with_headers(
            record.offset_delta,
            record.create_time(from),
            record.key,
            value,
            headers,
        );
    }

    fn put_copy(&mut self, offset_delta: i32, timestamp: Timestamp, record: &Record<'_>) {
        self.put_up_to_headers(
            offset_delta,
            timestamp,
            record.key,
            record.value,
            record.encoded_headers.len(),
        );
        self.bytes.extend_from_slice(record.encoded_headers);
    }

    fn put_with_headers(
        &mut self,
        offset_delta: i32,
        timestamp: Timestamp,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[Header<'_>],
    ) {
        let fields = || headers.iter().flat_map(|header| [Some(header.key), header.value]);
        let headers_bytes =
            varint::size(headers.len() as i64) + fields().map(varint::nullable_size).sum::<usize>();
        self.put_up_to_headers(offset_delta, timestamp, key, value, headers_bytes);
        varint::put(&mut self.bytes, headers.len() as i64);
        fields().for_each(|field| varint::put_nullable(&mut self.bytes, field));
    }

    fn put_up_to_headers(
        &mut self,
        offset_delta: i32,
        timestamp: Timestamp,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers_bytes: usize,
    ) {
        let header = &mut self.header;
        if header.record_count == 0 && header.delete_horizon().is_none() {
            header.base_timestamp = timestamp;
        }
        if header.timestamp_type() == TimestampType::CreateTime {
            header.max_timestamp = header.max_timestamp.max(timestamp);
        }
        header.record_count += 1;
        header.last_offset_delta = header.last_offset_delta.max(offset_delta);

        let timestamp_delta = timestamp.0.wrapping_sub(header.base_timestamp.0);
        let length = 1
            + varint::size(timestamp_delta)
            + varint::size(offset_delta.into())
            + varint::nullable_size(key)
            + varint::nullable_size(value)
            + headers_bytes;
        self.bytes.reserve(length + 5);
        varint::put(&mut self.bytes, length as i64);
        self.bytes.push(0);
        varint::put(&mut self.bytes, timestamp_delta);
        varint::put(&mut self.bytes, offset_delta.into());
        varint::put_nullable(&mut self.bytes, key);
        varint::put_nullable(&mut self.bytes, value);
    }

    /// Compresses the records, and returns the whole batch. Any bytes that were given to
    /// [`BatchBuilder::after`] come first.
    pub fn finish(self) -> Vec<u8> {
        self.finish_with(with_crc)
    }

    /// Like [`BatchBuilder::finish`], for a batch that will get its CRC later.
    pub fn finish_without_crc(self) -> Vec<u8> {
        self.finish_with(BatchHeader::sized_for)
    }

    fn finish_with(
        self,
        complete_header: impl FnOnce(BatchHeader, &[u8]) -> BatchHeader,
    ) -> Vec<u8> {
        let codec = if self.is_empty() { Compression::None } else { self.codec };
        let Self { mut header, mut bytes, start, level, .. } = self;
        if codec != Compression::None {
            let plain = bytes.split_off(start + BatchHeader::SIZE);
            codec.compress_at(level, &plain, &mut bytes);
        }
        header.attributes = header.attributes.with_compression(codec);
        let (head, payload) = bytes[start..].split_at_mut(BatchHeader::SIZE);
        head.copy_from_slice(&complete_header(header, payload).to_bytes());
        bytes
    }
}
