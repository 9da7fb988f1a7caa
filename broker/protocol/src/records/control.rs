//! The control batches that end transactions.

use super::{Attributes, BatchBuilder, BatchError, BatchHeader, Compression, Records};
use crate::{LeaderEpoch, Offset, ProducerEpoch, ProducerId, Timestamp};

/// How a transaction ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TransactionOutcome {
    Abort = 0,
    Commit = 1,
}

/// The end of a producer's transaction in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub producer_id: ProducerId,
    pub producer_epoch: ProducerEpoch,
    pub coordinator_epoch: i32,
    pub outcome: TransactionOutcome,
}

impl Marker {
    /// The control batch, without an offset or a leader epoch. The log assigns those.
    pub fn to_batch(&self, timestamp: Timestamp) -> Vec<u8> {
        self.to_batch_at(Offset::ZERO, LeaderEpoch::NONE, timestamp)
    }

    /// The control batch as it would be stored at `offset`.
    pub fn to_batch_at(
        &self,
        offset: Offset,
        leader_epoch: LeaderEpoch,
        timestamp: Timestamp,
    ) -> Vec<u8> {
        let header = BatchHeader {
            base_offset: offset,
            leader_epoch,
            attributes: Attributes::TRANSACTIONAL.with(Attributes::CONTROL),
            producer_id: self.producer_id,
            producer_epoch: self.producer_epoch,
            ..BatchHeader::default()
        };
        // Key and value each start with a 16-bit version, which is 0.
        let key = [0, 0, 0, self.outcome as u8];
        let mut value = [0; 6];
        value[2..].copy_from_slice(&self.coordinator_epoch.to_be_bytes());
        let mut builder = BatchBuilder::with_header(header, Compression::None);
        builder.push(timestamp, Some(&key), Some(&value), &[]);
        builder.finish()
    }

    /// The marker in a batch. It is `None` for a data batch, for a control batch that compaction
    /// emptied, and for other kinds of control record.
    pub fn parse(header: &BatchHeader, payload: &[u8]) -> Result<Option<Self>, BatchError> {
        if !header.is_control() || header.record_count == 0 {
            return Ok(None);
        }
        let record = Records::new(payload).next().ok_or(BatchError::BadControlRecord)??;
        let outcome = match record.key {
            Some([_, _, 0, 0, ..]) => TransactionOutcome::Abort,
            Some([_, _, 0, 1, ..]) => TransactionOutcome::Commit,
            Some([_, _, _, _, ..]) => return Ok(None),
            _ => return Err(BatchError::BadControlRecord),
        };
        let epoch = record
            .value
            .and_then(|value| value.get(2..)?.first_chunk())
            .ok_or(BatchError::BadControlRecord)?;
        Ok(Some(Self {
            producer_id: header.producer_id,
            producer_epoch: header.producer_epoch,
            coordinator_epoch: i32::from_be_bytes(*epoch),
            outcome,
        }))
    }
}
