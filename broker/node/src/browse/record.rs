//! A record as it was read, and as it is shown.

use tidegate_protocol::records::{BatchBuilder, BatchHeader, Compression, Header, Record};
use tidegate_protocol::{Offset, Timestamp};

#[derive(Clone, Debug)]
pub(super) struct StoredRecord {
    pub partition: i32,
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    pub size_bytes: usize,
}

impl StoredRecord {
    pub fn new(partition: i32, batch: &BatchHeader, record: &Record<'_>) -> Self {
        Self {
            partition,
            offset: record.offset(batch),
            timestamp: record.timestamp(batch),
            key: record.key.map(Vec::from),
            value: record.value.map(Vec::from),
            headers: record.headers().map(|it| (it.key.into(), it.value.map(Vec::from))).collect(),
            size_bytes: record.raw.len(),
        }
    }

    /// An uncompressed batch of this record alone.
    pub fn to_batch(&self) -> Vec<u8> {
        let header = BatchHeader { base_offset: self.offset, ..BatchHeader::default() };
        let headers = self.headers.iter().map(|(key, it)| Header { key, value: it.as_deref() });
        let mut builder = BatchBuilder::with_header(header, Compression::None);
        let headers: Vec<_> = headers.collect();
        builder.push(self.timestamp, self.key.as_deref(), self.value.as_deref(), &headers);
        builder.finish()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Text,
    Base64,
    /// JSON, decoded by the schema that the bytes name.
    Schema,
}

/// A key, a value or a header's value, as text.
#[derive(Clone, Debug)]
pub struct Content {
    pub text: String,
    pub encoding: Encoding,
    pub size_bytes: usize,
    /// Why bytes that seem to name a schema were not decoded.
    pub fault: Option<String>,
}

#[derive(Clone, Debug)]
pub struct ShownRecord {
    pub partition: i32,
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<Content>,
    pub value: Option<Content>,
    pub headers: Vec<(String, Option<Content>)>,
}

impl ShownRecord {
    pub(super) fn texts(&self) -> impl Iterator<Item = &str> {
        let values = self.headers.iter().flat_map(|(_, value)| value);
        let contents = self.key.iter().chain(&self.value).chain(values).map(|it| &*it.text);
        contents.chain(self.headers.iter().map(|(name, _)| &**name))
    }
}
