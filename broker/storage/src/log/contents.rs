//! All that a log knows about its batches, which is also all that a checkpoint stores.

use tidegate_protocol::records::{BatchHeader, Marker};
use tidegate_protocol::{Offset, Timestamp};

use super::epochs::Epochs;
use super::index::IndexStamp;
use super::producers::Producers;
use super::segment::{Segment, SegmentSummary};
use super::transactions::AbortedTransaction;
use super::{Home, names};
use crate::stored::{Stored, seal, unseal};
use crate::{Result, StorageError};

#[derive(Debug)]
pub(super) struct Contents {
    /// A segment exists from its first batch on, so there may be none.
    pub segments: Vec<Segment>,
    pub start_offset: Offset,
    pub end_offset: Offset,
    /// As the last checkpoint was told it.
    pub high_watermark: Offset,
    /// Compaction has seen everything below this.
    pub clean_offset: Offset,
    pub producers: Producers,
    /// Sorted by marker.
    pub aborted: Vec<AbortedTransaction>,
    pub epochs: Epochs,
}

impl Contents {
    pub fn empty_at(offset: Offset) -> Self {
        Self {
            segments: Vec::new(),
            start_offset: offset,
            end_offset: offset,
            high_watermark: offset,
            clean_offset: offset,
            producers: Producers::default(),
            aborted: Vec::new(),
            epochs: Epochs::default(),
        }
    }

    /// Where the first segment starts, which may be below the start offset.
    pub fn first_base(&self) -> Offset {
        self.base_of(0)
    }

    /// The base offset of the segment at `index`, or of the one that would be there.
    pub fn base_of(&self, index: usize) -> Offset {
        self.segments.get(index).map_or(self.end_offset, |segment| segment.summary.base)
    }

    /// The segments from the first that has a batch at or after `offset`.
    #[inline]
    pub fn segments_from(&self, offset: Offset) -> impl Iterator<Item = &Segment> {
        let later = &self.segments
            [self.segments.partition_point(|segment| segment.summary.end_offset <= offset)..];
        later.iter().filter(|segment| segment.summary.size_bytes > 0)
    }

    /// Takes in a batch that was written at the end of the last segment. Appends and recovery both
    /// come through here. Returns the size of that segment's offset index.
    #[inline]
    pub fn observe(
        &mut self,
        header: &BatchHeader,
        marker: Option<Marker>,
        index_interval_bytes: u64,
        now: Timestamp,
    ) -> u64 {
        if header.base_offset > self.end_offset {
            // A replay would not find an epoch that began in the gap and has no batch.
            self.epochs.truncate(self.end_offset);
        }
        self.end_offset = header.next_offset();
        self.epochs.assign(header.leader_epoch, header.base_offset);
        self.aborted.extend(self.producers.observe(header, marker, now));
        self.segments
            .last_mut()
            .expect("a batch is written to a segment")
            .observe(header, index_interval_bytes)
    }

    /// Takes out the first `count` segments, and forgets what only they needed.
    pub fn drop_first(&mut self, count: usize) -> Vec<Segment> {
        let dropped = self.segments.drain(..count).collect();
        let base = self.first_base();
        self.start_offset = self.start_offset.max(base);
        self.epochs.forget_before(base);
        self.aborted
            .drain(..self.aborted.partition_point(|transaction| transaction.marker_offset < base));
        dropped
    }

    /// The log as it was when its first segment began. `None` if that takes a read, or if compaction
    /// has replaced a segment.
    pub fn before_first_segment(&self) -> Option<Self> {
        if self.segments.iter().any(|segment| segment.summary.cleaned_tag.is_some()) {
            return None;
        }
        let (producers, mut epochs) =
            (self.segments.first()?.unsaved_producers()?, self.epochs.clone());
        epochs.truncate(self.first_base());
        Some(Self { producers, epochs, ..Self::empty_at(self.first_base()) })
    }

    /// The part of a checkpoint that is not about segments.
    pub fn encode_state(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for offset in [self.start_offset, self.end_offset, self.high_watermark, self.clean_offset] {
            offset.put(&mut out);
        }
        self.producers.put(&mut out);
        self.aborted.put(&mut out);
        self.epochs.put(&mut out);
        out
    }

    /// Writes a checkpoint whose segments, snapshots and names are all durable already.
    pub async fn write_checkpoint(home: &Home, segments: &[Segment], state: &[u8]) -> Result<()> {
        let mut stored = Vec::with_capacity(segments.len());
        for segment in segments {
            stored.push((segment.summary, segment.save_index(home).await?));
        }
        let checkpoint = seal(|out| {
            stored.put(out);
            out.extend_from_slice(state);
        });
        home.disk.replace_file(&home.folder.join(names::CHECKPOINT), &checkpoint).await
    }

    pub async fn read_checkpoint(home: &Home) -> Result<Option<Self>> {
        let path = home.folder.join(names::CHECKPOINT);
        let Some(bytes) = home.disk.read_file(&path).await? else { return Ok(None) };
        let segment = |(summary, stamp): (SegmentSummary, IndexStamp)| {
            Segment::stored(home.disk.file(&home.path(summary.base, names::LOG)), summary, stamp)
        };
        let contents = unseal(&bytes, |input| {
            Some(Self {
                segments: Vec::take(input)?.into_iter().map(segment).collect(),
                start_offset: Stored::take(input)?,
                end_offset: Stored::take(input)?,
                high_watermark: Stored::take(input)?,
                clean_offset: Stored::take(input)?,
                producers: Stored::take(input)?,
                aborted: Stored::take(input)?,
                epochs: Stored::take(input)?,
            })
        });
        contents.map(Some).map_err(|problem| StorageError::Corrupt { path, problem })
    }
}
