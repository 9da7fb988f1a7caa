//! The state that a log derives from its batches. A checkpoint stores exactly this.

use tidegate_protocol::records::{BatchHeader, Marker};
use tidegate_protocol::{Offset, Timestamp};

use super::epochs::Epochs;
use super::index::IndexStamp;
use super::producers::Producers;
use super::segment::{Segment, SegmentSummary};
use super::transactions::AbortedTransaction;
use super::{LogContext, names};
use crate::stored::{Stored, decode_checked, encode_checked};
use crate::{Result, StorageError};

#[derive(Debug)]
pub(super) struct Contents {
    /// This may be empty, because a segment is created only when its first batch is written.
    pub segments: Vec<Segment>,
    pub start_offset: Offset,
    pub end_offset: Offset,
    /// The high watermark that was given to the last checkpoint.
    pub high_watermark: Offset,
    /// Everything below this offset has been compacted.
    pub clean_offset: Offset,
    pub producers: Producers,
    /// Sorted by marker offset.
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

    pub fn debug_assert_segments_ascend(&self) {
        debug_assert!(
            self.segments.is_sorted_by_key(|segment| segment.summary.base),
            "segments must be in ascending order"
        );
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

    /// Updates the state for a batch that was written at the end of the last segment. Both appends
    /// and recovery call this. Returns the size of that segment's offset index.
    #[inline]
    pub fn observe(
        &mut self,
        header: &BatchHeader,
        marker: Option<Marker>,
        index_interval_bytes: u64,
        now: Timestamp,
    ) -> u64 {
        if header.base_offset > self.end_offset {
            // Forget any epoch that began in the gap and has no batch, because a replay would not
            // find it either.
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

    /// Removes the first `count` segments, with the epochs and aborted transactions that only they
    /// needed.
    pub fn drop_first(&mut self, count: usize) -> Vec<Segment> {
        let dropped = self.segments.drain(..count).collect();
        let base = self.first_base();
        self.start_offset = self.start_offset.max(base);
        self.epochs.forget_before(base);
        self.aborted
            .drain(..self.aborted.partition_point(|transaction| transaction.marker_offset < base));
        dropped
    }

    /// The state as it was when the first segment began. `None` if that would need a read from
    /// disk, or if compaction has replaced a segment.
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

    /// Writes a checkpoint. The segments, their snapshots and their names must be durable already.
    pub async fn write_checkpoint(
        context: &LogContext,
        segments: &[Segment],
        state: &[u8],
    ) -> Result<()> {
        let mut stored = Vec::with_capacity(segments.len());
        for segment in segments {
            stored.push((segment.summary, segment.save_index(context).await?));
        }
        let checkpoint = encode_checked(|out| {
            stored.put(out);
            out.extend_from_slice(state);
        });
        context.disk.replace_file(&context.folder.join(names::CHECKPOINT), &checkpoint).await
    }

    pub async fn read_checkpoint(context: &LogContext) -> Result<Option<Self>> {
        let path = context.folder.join(names::CHECKPOINT);
        let Some(bytes) = context.disk.read_file(&path).await? else { return Ok(None) };
        let segment = |(summary, stamp): (SegmentSummary, IndexStamp)| {
            Segment::stored(
                context.disk.file(&context.path(summary.base, names::LOG)),
                summary,
                stamp,
            )
        };
        let contents = decode_checked(&bytes, |input| {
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
