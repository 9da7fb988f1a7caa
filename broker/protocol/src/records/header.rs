//! The 61 bytes in front of every batch.

use super::{BatchError, Compression};
use crate::{LeaderEpoch, Offset, ProducerEpoch, ProducerId, Timestamp};

const MAGIC: i8 = 2;
const MAGIC_POSITION: usize = 16;

/// Whose clock a batch's timestamps come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimestampType {
    #[default]
    CreateTime,
    /// Every record's timestamp is the header's `max_timestamp`.
    LogAppendTime,
}

/// A batch's codec and flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attributes(pub i16);

impl Attributes {
    const CODEC_MASK: i16 = 0x07;
    pub const LOG_APPEND_TIME: Self = Self(0x08);
    pub const TRANSACTIONAL: Self = Self(0x10);
    pub const CONTROL: Self = Self(0x20);
    /// The base timestamp says when compaction may drop the batch's tombstones or marker.
    pub const DELETE_HORIZON: Self = Self(0x40);
    /// Tidegate's own, in a bit that Kafka leaves unused and clients ignore. The batch was written
    /// together with an entry in its partition's outbox.
    pub const HAS_LINKED_ENTRY: Self = Self(0x4000);

    pub const fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    pub const fn with(self, flag: Self) -> Self {
        Self(self.0 | flag.0)
    }

    pub const fn without(self, flag: Self) -> Self {
        Self(self.0 & !flag.0)
    }

    pub const fn with_compression(self, codec: Compression) -> Self {
        Self(self.0 & !Self::CODEC_MASK | codec as i16)
    }
}

/// The fields of a batch's header. The default describes an empty batch with no producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: Offset,
    /// The whole batch, this header included.
    pub size_bytes: usize,
    pub leader_epoch: LeaderEpoch,
    pub crc: u32,
    pub attributes: Attributes,
    pub last_offset_delta: i32,
    pub base_timestamp: Timestamp,
    pub max_timestamp: Timestamp,
    pub producer_id: ProducerId,
    pub producer_epoch: ProducerEpoch,
    pub base_sequence: i32,
    pub record_count: i32,
}

impl Default for BatchHeader {
    fn default() -> Self {
        Self {
            base_offset: Offset::ZERO,
            size_bytes: Self::SIZE,
            leader_epoch: LeaderEpoch::NONE,
            crc: 0,
            attributes: Attributes::default(),
            last_offset_delta: 0,
            base_timestamp: Timestamp::NONE,
            max_timestamp: Timestamp::NONE,
            producer_id: ProducerId::NONE,
            producer_epoch: ProducerEpoch::NONE,
            base_sequence: -1,
            record_count: 0,
        }
    }
}

#[inline]
fn field<const N: usize>(header: &[u8; BatchHeader::SIZE], position: usize) -> [u8; N] {
    let mut field = [0; N];
    field.copy_from_slice(&header[position..position + N]);
    field
}

impl BatchHeader {
    pub const SIZE: usize = 61;
    /// The base offset and the length field, which the length does not count.
    const UNCOUNTED_BYTES: usize = 12;
    /// The CRC covers everything from here on, so not the base offset or the leader epoch.
    pub(super) const CRC_COVERS_FROM: usize = 21;

    /// Reads the header at the start of `bytes`, which need not hold the whole batch.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        if let Some(&magic) = bytes.get(MAGIC_POSITION)
            && magic as i8 != MAGIC
        {
            return Err(BatchError::UnsupportedMagic(magic as i8));
        }
        let Some(header) = bytes.first_chunk::<{ Self::SIZE }>() else {
            return Err(BatchError::Truncated { needed: Self::SIZE, available: bytes.len() });
        };
        let length = i32::from_be_bytes(field(header, 8));
        if length < (Self::SIZE - Self::UNCOUNTED_BYTES) as i32 {
            return Err(BatchError::BadLength(length));
        }
        Ok(Self {
            base_offset: Offset(i64::from_be_bytes(field(header, 0))),
            size_bytes: length as usize + Self::UNCOUNTED_BYTES,
            leader_epoch: LeaderEpoch(i32::from_be_bytes(field(header, 12))),
            crc: u32::from_be_bytes(field(header, 17)),
            attributes: Attributes(i16::from_be_bytes(field(header, 21))),
            last_offset_delta: i32::from_be_bytes(field(header, 23)),
            base_timestamp: Timestamp(i64::from_be_bytes(field(header, 27))),
            max_timestamp: Timestamp(i64::from_be_bytes(field(header, 35))),
            producer_id: ProducerId(i64::from_be_bytes(field(header, 43))),
            producer_epoch: ProducerEpoch(i16::from_be_bytes(field(header, 51))),
            base_sequence: i32::from_be_bytes(field(header, 53)),
            record_count: i32::from_be_bytes(field(header, 57)),
        })
    }

    /// Encodes the header. It does not recompute `crc` or `size_bytes`.
    #[inline]
    pub fn to_bytes(&self) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        let length = (self.size_bytes - Self::UNCOUNTED_BYTES) as i32;
        bytes[0..8].copy_from_slice(&self.base_offset.0.to_be_bytes());
        bytes[8..12].copy_from_slice(&length.to_be_bytes());
        bytes[12..16].copy_from_slice(&self.leader_epoch.0.to_be_bytes());
        bytes[MAGIC_POSITION] = MAGIC as u8;
        bytes[17..21].copy_from_slice(&self.crc.to_be_bytes());
        bytes[21..23].copy_from_slice(&self.attributes.0.to_be_bytes());
        bytes[23..27].copy_from_slice(&self.last_offset_delta.to_be_bytes());
        bytes[27..35].copy_from_slice(&self.base_timestamp.0.to_be_bytes());
        bytes[35..43].copy_from_slice(&self.max_timestamp.0.to_be_bytes());
        bytes[43..51].copy_from_slice(&self.producer_id.0.to_be_bytes());
        bytes[51..53].copy_from_slice(&self.producer_epoch.0.to_be_bytes());
        bytes[53..57].copy_from_slice(&self.base_sequence.to_be_bytes());
        bytes[57..61].copy_from_slice(&self.record_count.to_be_bytes());
        bytes
    }

    /// This header with the size of a batch that has `payload`. The CRC stays as it is.
    #[inline]
    pub fn sized_for(self, payload: &[u8]) -> Self {
        Self { size_bytes: Self::SIZE + payload.len(), ..self }
    }

    #[inline]
    pub fn last_offset(&self) -> Offset {
        self.base_offset + i64::from(self.last_offset_delta)
    }

    /// The first offset after the batch.
    #[inline]
    pub fn next_offset(&self) -> Offset {
        self.last_offset() + 1
    }

    #[inline]
    pub fn last_sequence(&self) -> i32 {
        if self.base_sequence < 0 {
            -1
        } else {
            sequence_after(self.base_sequence, self.last_offset_delta)
        }
    }

    #[inline]
    pub fn compression(&self) -> Result<Compression, BatchError> {
        Compression::from_id(self.attributes.0 & Attributes::CODEC_MASK)
    }

    #[inline]
    pub fn timestamp_type(&self) -> TimestampType {
        if self.attributes.has(Attributes::LOG_APPEND_TIME) {
            TimestampType::LogAppendTime
        } else {
            TimestampType::CreateTime
        }
    }

    #[inline]
    pub fn is_transactional(&self) -> bool {
        self.attributes.has(Attributes::TRANSACTIONAL)
    }

    #[inline]
    pub fn is_control(&self) -> bool {
        self.attributes.has(Attributes::CONTROL)
    }

    pub fn delete_horizon(&self) -> Option<Timestamp> {
        self.attributes.has(Attributes::DELETE_HORIZON).then_some(self.base_timestamp)
    }
}

/// The sequence number `records` after `sequence`. Sequences wrap from `i32::MAX` to 0.
#[inline]
pub const fn sequence_after(sequence: i32, records: i32) -> i32 {
    sequence.wrapping_add(records) & i32::MAX
}
