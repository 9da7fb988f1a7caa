//! What the outbox stores: a partitioner's decision, as ready batches.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};
use tidegate_protocol::records::{
    Attributes, BatchBuilder, BatchHeader, Batches, Compression, OutboxPosition,
};
use tidegate_protocol::{ApiError, ErrorCode, Offset};
use tidegate_storage::ReadJob;

/// The payload of an outbox batch: for each destination, its index and a whole batch.
#[derive(Debug, Default)]
pub struct OutboxEntry(Vec<u8>);

impl OutboxEntry {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    /// Each destination may be added once. The batch's CRC and producer are replaced on delivery.
    pub fn add(&mut self, destination: i32, header: &BatchHeader, payload: &[u8]) {
        self.0.extend_from_slice(&destination.to_be_bytes());
        self.0.extend_from_slice(&header.sized_for(payload).to_bytes());
        self.0.extend_from_slice(payload);
    }

    /// Like [`OutboxEntry::add`], for a batch that `fill` builds in place. Returns its size.
    pub fn build(
        &mut self,
        destination: i32,
        (header, codec): (BatchHeader, Compression),
        fill: impl FnOnce(&mut BatchBuilder),
    ) -> usize {
        self.0.extend_from_slice(&destination.to_be_bytes());
        let start = self.0.len();
        let mut builder = BatchBuilder::after(std::mem::take(&mut self.0), header, codec);
        fill(&mut builder);
        self.0 = builder.finish_without_crc();
        self.0.len() - start
    }

    /// The entry keeps the producer and the sequences of the batch that the client sent. The outbox
    /// gives it its CRC.
    pub fn finish(self, sent: &BatchHeader) -> (BatchHeader, Vec<u8>) {
        (BatchHeader { attributes: Attributes::default(), ..sent.sized_for(&self.0) }, self.0)
    }
}

/// Batches by their destination. Those of one source are in the order of its outbox.
pub(super) type Parcels = BTreeMap<i32, Vec<(OutboxPosition, Bytes)>>;

/// Consecutive entries of one outbox.
pub(super) struct Unpacked {
    pub parcels: Parcels,
    /// The outbox's offset after the entries.
    pub end: Offset,
    pub size_bytes: usize,
}

pub(super) async fn unpack(source: i32, job: ReadJob) -> Result<Unpacked, ApiError> {
    let located = job.run().await?.ok_or(ErrorCode::OFFSET_OUT_OF_RANGE)?;
    let (entries, mut parcels) = (located.range.read().await?, Parcels::new());
    for entry in Batches::new(&entries) {
        let entry = entry?;
        // Delivery seals the batches anew, which would hide damage that they took here.
        entry.verify_crc()?;
        let mark = OutboxPosition {
            source,
            leader_epoch: entry.header.leader_epoch,
            offset: entry.header.base_offset,
        };
        let mut rest = entries.slice_ref(entry.payload());
        while let Ok(destination) = rest.try_get_i32() {
            let size_bytes = BatchHeader::parse(&rest)?.size_bytes.min(rest.len());
            parcels.entry(destination).or_default().push((mark, rest.split_to(size_bytes)));
        }
    }
    Ok(Unpacked { parcels, end: located.next_offset, size_bytes: entries.len() })
}
