//! The input and the verdicts of the plugins that see records.

use std::sync::Arc;

use tidegate_protocol::records::{BatchHeader, Records, TimestampType};
use tidegate_protocol::{Offset, Timestamp};

/// The most bytes that one call is given, unless a single record is larger.
const PART_BYTES: usize = 256 << 10;
const PART_RECORDS: u32 = 4096;

/// Who is writing or reading, and where.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    /// The name that the client used. For a filter, that is the view's name.
    pub topic: &'a str,
    pub partition: i32,
    /// The principal in ACL form, such as `User:alice`.
    pub principal: &'a str,
    pub client_id: &'a str,
    /// Those of the token that the client logged in with, as a JSON object.
    pub claims: Option<&'a Arc<str>>,
}

/// The records of one batch.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    /// What follows the header of a Kafka v2 batch, decompressed.
    pub records: &'a [u8],
    pub count: u32,
    /// [`Offset::NONE`] for a batch that is not written yet.
    pub base_offset: Offset,
    pub base_timestamp: Timestamp,
    /// Under `LogAppendTime`, the timestamp of every record.
    pub append_time: Option<Timestamp>,
    /// Whether `valid-schema` has passed each of these values. Only a record policy is told.
    pub has_valid_values: bool,
}

impl<'a> Batch<'a> {
    /// For a stored batch, whose `header` has its real offsets.
    pub fn stored(header: &BatchHeader, records: &'a [u8]) -> Self {
        let has_append_time = header.timestamp_type() == TimestampType::LogAppendTime;
        Self {
            records,
            count: header.record_count.max(0).cast_unsigned(),
            base_offset: header.base_offset,
            base_timestamp: header.base_timestamp,
            append_time: has_append_time.then_some(header.max_timestamp),
            has_valid_values: false,
        }
    }

    /// For a batch that is not written yet.
    pub fn produced(header: &BatchHeader, records: &'a [u8]) -> Self {
        Self { base_offset: Offset::NONE, ..Self::stored(header, records) }
    }

    /// Splits the batch at record boundaries. Each part is one call, so a plugin's time and memory
    /// limits need not depend on how many records a producer puts in a batch.
    pub fn parts(self) -> impl Iterator<Item = Self> {
        let mut remainder = Some(self);
        std::iter::from_fn(move || {
            let rest = remainder.take()?;
            if rest.records.len() <= PART_BYTES && rest.count <= PART_RECORDS {
                return Some(rest);
            }
            let (mut count, mut size_bytes) = (0, 0);
            for record in Records::new(rest.records).flatten().take(PART_RECORDS as usize) {
                if count > 0 && size_bytes + record.raw.len() > PART_BYTES {
                    break;
                }
                (count, size_bytes) = (count + 1, size_bytes + record.raw.len());
            }
            if count == 0 || count >= rest.count {
                return Some(rest);
            }
            let (records, later) = rest.records.split_at(size_bytes);
            remainder = Some(Self { records: later, count: rest.count - count, ..rest });
            Some(Self { records, count, ..rest })
        })
    }
}

/// What the caller will do if a filter's call times out. This decides how the circuit breaker
/// counts the timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    /// The caller gives up on the records. The timeout counts against the plugin.
    Final,
    /// The caller retries the batch record by record. The timeout does not count, because it could
    /// open the breaker before those retries run.
    BeforeRetry,
    /// The reader asks for the same batch again. The first timeout counts against the plugin, and
    /// later ones only against the batch, so that one batch cannot block the view's other
    /// partitions.
    Repeated,
}

/// A record that a policy refuses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    /// Counts from 0 within the batch.
    pub index: u32,
    pub reason: String,
}

/// What a filter does with one record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Keep,
    Drop,
    /// The filter could not read the record, for this reason. A view drops it.
    Unreadable(String),
    Replace(Box<Replacement>),
}

impl Verdict {
    pub fn leaves_out(&self) -> bool {
        matches!(self, Self::Drop | Self::Unreadable(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replacement {
    /// `None` keeps the record's key. Only a view may take another.
    pub key: Option<Vec<u8>>,
    /// `None` makes the record a tombstone.
    pub value: Option<Vec<u8>>,
    /// `None` keeps the record's headers.
    pub headers: Option<Vec<Header>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub name: String,
    pub value: Option<Vec<u8>>,
}
