//! What an outbox stores: batches that are ready to be appended at their destinations.

use std::collections::BTreeMap;

use bytes::Bytes;
use tidegate_metadata::PartitionId;
use tidegate_protocol::records::{
    Attributes, BatchBuilder, BatchHeader, Batches, Compression, OutboxPosition,
};
use tidegate_protocol::{ApiError, ErrorCode, Offset};
use tidegate_storage::ReadJob;

use super::destination::Destination;
use crate::partition::{DeliveryClaim, Fate, Link};

/// The payload of one batch in an outbox log: a list of destinations, each followed by a whole batch.
#[derive(Debug, Default)]
pub struct OutboxEntry(Vec<u8>);

impl OutboxEntry {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    /// Each destination may be added once. The batch's CRC and producer are replaced on delivery.
    pub fn add(&mut self, destination: Destination, header: &BatchHeader, payload: &[u8]) {
        destination.put(&mut self.0);
        self.0.extend_from_slice(&header.sized_for(payload).to_bytes());
        self.0.extend_from_slice(payload);
    }

    /// Like [`OutboxEntry::add`], for a batch that `fill` builds in place. Returns its size.
    pub fn build(
        &mut self,
        destination: Destination,
        (header, codec): (BatchHeader, Compression),
        fill: impl FnOnce(&mut BatchBuilder),
    ) -> usize {
        destination.put(&mut self.0);
        let start = self.0.len();
        let mut builder = BatchBuilder::after(std::mem::take(&mut self.0), header, codec);
        fill(&mut builder);
        self.0 = builder.finish_without_crc();
        self.0.len() - start
    }

    /// The entry, for a [`LinkedEntry`](crate::LinkedEntry).
    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }

    /// The entry, to be written in place of a client's batch. It keeps the producer and the sequences of the batch that the client sent. The outbox
    /// gives it its CRC.
    pub fn finish(self, sent: &BatchHeader) -> (BatchHeader, Vec<u8>) {
        (BatchHeader { attributes: Attributes::default(), ..sent.sized_for(&self.0) }, self.0)
    }
}

/// Batches by their destination. Those of one source are in the order of its outbox.
pub(super) type OutboxBatches = BTreeMap<PartitionId, Vec<(OutboxPosition, Bytes)>>;

/// Consecutive entries of one outbox.
pub(super) struct Entries {
    pub batches: OutboxBatches,
    /// The outbox's offset after the entries.
    pub end: Offset,
    pub size_bytes: usize,
    /// Whether any holds routed records, whose producer may be waiting for the delivery.
    pub is_awaited: bool,
}

/// Stops before the first linked entry whose fate is not known yet.
pub(super) async fn read_entries(claim: &DeliveryClaim, job: ReadJob) -> Result<Entries, ApiError> {
    let located = job.run().await?.ok_or(ErrorCode::OFFSET_OUT_OF_RANGE)?;
    let (bytes, mut batches) = (located.range.read().await?, OutboxBatches::new());
    let (source, mut end, mut is_awaited) = (claim.partition().id(), located.next_offset, false);
    for entry in Batches::new(&bytes) {
        let entry = entry?;
        // Delivery gives the batches new CRCs, which would hide any damage from the outbox.
        entry.verify_crc()?;
        let (leader_epoch, offset) = (entry.header.leader_epoch, entry.header.base_offset);
        let (link, payload) = Link::unwrap(&entry);
        is_awaited |= link.is_none();
        match link.map_or(Fate::Deliver, |link| claim.fate_of(link)) {
            Fate::Deliver => {}
            Fate::Discard => continue,
            Fate::Undecided | Fate::Remote => {
                end = offset;
                break;
            }
        }
        let mut rest = bytes.slice_ref(payload);
        while let Some(destination) = Destination::take(&mut rest) {
            let (to, source) = destination.resolve(source);
            let size_bytes = BatchHeader::parse(&rest)?.size_bytes.min(rest.len());
            let position = OutboxPosition { source, leader_epoch, offset };
            batches.entry(to).or_default().push((position, rest.split_to(size_bytes)));
        }
    }
    Ok(Entries { batches, end, size_bytes: bytes.len(), is_awaited })
}
