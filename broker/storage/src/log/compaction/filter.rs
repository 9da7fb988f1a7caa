//! Decides what compaction keeps of each batch. It does no I/O.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};

use tidegate_protocol::records::{
    Attributes, Batch, BatchBuilder, BatchError, BatchHeader, Record, Records,
};
use tidegate_protocol::{Offset, ProducerId, Timestamp};

use super::newest::Newest;
use crate::AbortedTransaction;
use crate::log::producers::Producers;

/// The aborted transactions. Maps a producer and a first offset to the offset of the abort marker.
pub(super) struct Aborts(BTreeMap<(ProducerId, Offset), Offset>);

impl Aborts {
    pub fn new(aborted: &[AbortedTransaction]) -> Self {
        Self(
            aborted
                .iter()
                .map(|aborted| ((aborted.producer_id, aborted.first_offset), aborted.marker_offset))
                .collect(),
        )
    }

    /// Whether the batch belongs to an aborted transaction.
    pub fn contain(&self, header: &BatchHeader) -> bool {
        let mut earlier = self
            .0
            .range((header.producer_id, Offset::NONE)..=(header.producer_id, header.base_offset));
        header.is_transactional()
            && earlier.next_back().is_some_and(|(_, &marker)| marker > header.base_offset)
    }
}

/// Filters the batches of the compacted range. It must be given them in order.
pub(super) struct BatchFilter {
    pub newest: Newest,
    /// Batches from here on were not mapped, and stay as they are.
    pub mapped_until: Offset,
    /// The batch that ends at this offset is kept even if it is empty, so that a consumer can reach
    /// the end of the range.
    pub range_end: Offset,
    pub aborts: Aborts,
    /// The base offsets of the batches from which a replica rebuilds its producer table. These
    /// batches are also kept even if they are empty.
    pub state_batches: HashSet<Offset>,
    /// The producers whose current transaction has a kept batch, so that its marker must be kept.
    pub needs_marker: HashSet<ProducerId>,
    pub now: Timestamp,
    /// The delete horizon for tombstones and markers that do not have one yet.
    pub new_horizon: Timestamp,
    pub max_decompressed_bytes: usize,
    pub dropped_markers: Vec<Offset>,
}

pub(super) fn state_batches(producers: &Producers) -> HashSet<Offset> {
    let entries = producers.entries.values();
    let of_producers = entries.flat_map(|entry| {
        entry.batches.last().map(|batch| batch.first_offset).into_iter().chain([entry.last_offset])
    });
    of_producers.chain(producers.deliveries.values().map(|it| it.batch_offset)).collect()
}

impl BatchFilter {
    /// Returns the bytes that replace the batch, or `None` if the batch is dropped.
    pub fn apply<'a>(
        &mut self,
        batch: Batch<'a>,
        scratch: &mut Vec<u8>,
    ) -> Result<Option<Cow<'a, [u8]>>, BatchError> {
        let header = &batch.header;
        if header.base_offset >= self.mapped_until {
            return Ok(Some(batch.bytes().into()));
        }
        let must_stay = header.next_offset() == self.range_end
            || self.state_batches.contains(&header.base_offset);
        let horizon = header.delete_horizon().unwrap_or(self.new_horizon);
        let is_past_horizon = header.delete_horizon().is_some_and(|horizon| self.now >= horizon);
        let records = Records::new(batch.decompress(scratch, self.max_decompressed_bytes)?);

        let mut kept: Vec<Record<'_>>;
        let needs_horizon;
        if header.is_control() {
            let is_needed = self.needs_marker.remove(&header.producer_id) || must_stay;
            if !is_needed && is_past_horizon {
                self.dropped_markers.push(header.base_offset);
                return Ok(None);
            }
            kept = records.collect::<Result<_, _>>()?;
            needs_horizon = !is_needed;
        } else {
            let is_aborted = self.aborts.contain(header);
            kept = self.newest.among(header, records.filter(|_| !is_aborted))?;
            kept.retain(|record| record.value.is_some() || !is_past_horizon);
            if kept.is_empty() && !must_stay {
                return Ok(None);
            }
            if header.is_transactional() {
                self.needs_marker.insert(header.producer_id);
            }
            needs_horizon = kept.iter().any(|record| record.value.is_none());
        }

        let horizon = needs_horizon.then_some(horizon);
        if kept.len() == header.record_count as usize && horizon == header.delete_horizon() {
            return Ok(Some(batch.bytes().into()));
        }
        let plain = BatchHeader {
            attributes: header.attributes.without(Attributes::DELETE_HORIZON),
            ..*header
        };
        let mut builder = BatchBuilder::replacing(plain)?;
        horizon.into_iter().for_each(|horizon| builder.set_delete_horizon(horizon));
        kept.iter().for_each(|record| builder.keep(header, record));
        Ok(Some(builder.finish().into()))
    }
}
