//! Writing batches at the end of the log.

use std::hash::BuildHasher;
use std::io::IoSlice;

use tidegate_protocol::records::{BatchHeader, Batches, Marker};
use tidegate_protocol::{LeaderEpoch, Offset, Timestamp};

use super::index::OFFSET_ENTRY_BYTES;
use super::journaled::Journaled;
use super::reuse::{Secret, with_secret};
use super::segment::{Segment, SegmentSummary, encode_snapshot};
use super::sync::MAX_JOURNALED_SYNC_BYTES;
use super::{Log, LogConfig, names};
use crate::{File, Result, StorageError};

/// A batch that has its offsets, and is ready to be written.
struct Checked<'a> {
    header: BatchHeader,
    header_bytes: [u8; BatchHeader::SIZE],
    payload: &'a [u8],
    marker: Option<Marker>,
}

impl<'a> Checked<'a> {
    fn new(header: BatchHeader, payload: &'a [u8]) -> Result<Self> {
        let marker = Marker::parse(&header, payload)?;
        Ok(Self { header, header_bytes: header.to_bytes(), payload, marker })
    }
}

impl Log {
    /// Writes a validated batch at the end of the log, and returns its header as stored. The batch
    /// is not synced.
    ///
    /// `header` must have the size of `payload`, which is the rest of the batch. It must also have
    /// the right CRC, unless the log reuses files. A batch larger than a segment gets a segment of
    /// its own, because a batch from an outbox must never be refused.
    #[inline]
    pub fn append(
        &mut self,
        header: &BatchHeader,
        payload: &[u8],
        leader_epoch: LeaderEpoch,
        now: Timestamp,
    ) -> Result<BatchHeader> {
        self.append_one(header, payload, leader_epoch, now, false)
    }

    /// [`Log::append`] for a batch that nobody relies on until it is synced. Until then, or until
    /// something reads it, it may be lost even if only the process ends.
    #[inline]
    pub fn append_for_sync(
        &mut self,
        header: &BatchHeader,
        payload: &[u8],
        leader_epoch: LeaderEpoch,
        now: Timestamp,
    ) -> Result<BatchHeader> {
        // A log that has no sync under way may get no second batch. And only one that uses the
        // journal is known to have free space, without which the write must be refused now.
        let may_gather =
            self.unsynced_bytes() > 0 && self.journaled.as_ref().is_some_and(Journaled::has_pins);
        self.append_one(header, payload, leader_epoch, now, may_gather)
    }

    /// Hands the kernel what [`Log::append_for_sync`] has held back. After an error, the log's next
    /// sync fails too.
    pub fn write_gathered(&self) -> Result<()> {
        self.contents.segments.last().map_or(Ok(()), |last| last.file.write_gathered())
    }

    #[inline]
    fn append_one(
        &mut self,
        header: &BatchHeader,
        payload: &[u8],
        leader_epoch: LeaderEpoch,
        now: Timestamp,
        may_gather: bool,
    ) -> Result<BatchHeader> {
        self.check_writable()?;
        let header = self.assign_offset(header, payload, self.end_offset(), leader_epoch)?;
        let marker = Marker::parse(&header, payload)?;
        self.must_roll |= !self.fits_last(0, &header, now);
        let header_bytes = header.to_bytes();
        let parts = &mut [IoSlice::new(&header_bytes), IoSlice::new(payload)];
        let last = self.contents.segments.last().filter(|_| may_gather && !self.must_roll);
        if !last.is_some_and(|last| last.file.gather(parts, last.summary.size_bytes)) {
            self.write(parts, now)?;
        }
        self.observe(&header, marker, now);
        Ok(header)
    }

    /// [`Log::append`] for several batches. The kernel takes one large write far more cheaply than
    /// many small ones. After an I/O error the first few may have been written.
    pub fn append_all<'a>(
        &mut self,
        batches: impl IntoIterator<Item = (BatchHeader, &'a [u8])>,
        leader_epoch: LeaderEpoch,
        now: Timestamp,
    ) -> Result<()> {
        self.check_writable()?;
        let (mut checked, mut end) = (Vec::new(), self.end_offset());
        for (header, payload) in batches {
            let header = self.assign_offset(&header, payload, end, leader_epoch)?;
            end = header.next_offset();
            checked.push(Checked::new(header, payload)?);
        }
        self.write_all(&checked, now)
    }

    /// Writes a leader's batches unchanged. Their offsets must rise, and may have gaps. Nothing is
    /// written unless every batch is valid. After an I/O error, some may have been written.
    pub fn append_replicated(&mut self, bytes: &[u8], now: Timestamp) -> Result<()> {
        let verified = Batches::new(bytes).map(|batch| {
            let batch = batch?;
            batch.verify_crc().map(|()| (batch.header, batch.payload()))
        });
        self.append_at_own_offsets(&verified.collect::<Result<Vec<_>, _>>()?, now)
    }

    /// [`Log::append_replicated`] for headers and payloads whose CRCs the caller has checked.
    pub fn append_at_own_offsets(
        &mut self,
        batches: &[(BatchHeader, &[u8])],
        now: Timestamp,
    ) -> Result<()> {
        self.check_writable()?;
        let (mut checked, mut end) = (Vec::with_capacity(batches.len()), self.end_offset());
        for &(header, payload) in batches {
            if header.base_offset < end || header.last_offset_delta < 0 {
                return Err(StorageError::OutOfOrder { offset: header.base_offset, end });
            }
            end = header.next_offset();
            checked.push(Checked::new(header, payload)?);
        }
        self.write_all(&checked, now)
    }

    /// Gives a batch the base offset `end` and the leader epoch, and returns the header to store.
    #[inline]
    fn assign_offset(
        &self,
        header: &BatchHeader,
        payload: &[u8],
        end: Offset,
        leader_epoch: LeaderEpoch,
    ) -> Result<BatchHeader> {
        assert_eq!(
            header.size_bytes,
            BatchHeader::SIZE + payload.len(),
            "the header must state the size of the payload"
        );
        let header = BatchHeader { base_offset: end, leader_epoch, ..*header };
        if header.last_offset_delta < 0 {
            return Err(StorageError::OutOfOrder { offset: header.last_offset(), end });
        }
        Ok(if self.config.reuses_files { with_secret(header, payload) } else { header })
    }

    fn write_all(&mut self, mut batches: &[Checked<'_>], now: Timestamp) -> Result<()> {
        while !batches.is_empty() {
            // Write all the batches that fit the last segment at once. The first batch that does
            // not fit starts a new segment.
            let mut run_bytes = 0;
            let fitting = batches.iter().take_while(|Checked { header, .. }| {
                let accepted = !self.must_roll && self.fits_last(run_bytes, header, now);
                run_bytes += header.size_bytes as u64;
                accepted
            });
            let count = fitting.count();
            self.must_roll |= count == 0;
            let (run, rest) = batches.split_at(count.max(1));
            let parts = run.iter().flat_map(|batch| [&batch.header_bytes, batch.payload]);
            self.write(&mut parts.map(IoSlice::new).collect::<Vec<_>>(), now)?;
            run.iter().for_each(|batch| self.observe(&batch.header, batch.marker, now));
            batches = rest;
        }
        Ok(())
    }

    /// Whether the batch fits in the last segment, after `pending_bytes` that are not yet written.
    #[inline]
    fn fits_last(&self, pending_bytes: u64, header: &BatchHeader, now: Timestamp) -> bool {
        let fits_in = |Segment { summary, .. }: &Segment| {
            fits(summary, summary.size_bytes + pending_bytes, header, &self.config, now)
        };
        self.contents.segments.last().is_some_and(fits_in) && self.shares_secret(header)
    }

    #[inline]
    fn write(&mut self, parts: &mut [IoSlice<'_>], now: Timestamp) -> Result<()> {
        let outcome = match self.contents.segments.last() {
            Some(last) if !self.must_roll => {
                let position = last.summary.size_bytes;
                if let Ok(found_bytes) = last.file.size_bytes()
                    && found_bytes < position
                {
                    self.report_shortened(last, found_bytes);
                }
                let failed =
                    last.file.write_at(parts, position).map_err(|it| (last.file.clone(), it));
                failed.map_err(|(file, error)| self.undo_write(&*file, position, error))
            }
            _ => self.write_to_new_segment(parts, now),
        };
        if outcome.is_err() || self.lacks_space {
            self.report_space(&outcome);
        }
        outcome
    }

    /// Reports a segment file that something else has shortened. The next write fills the missing
    /// part with zeros, which would be trusted because they are cached, so mark that part
    /// unchecked.
    #[cold]
    fn report_shortened(&self, segment: &Segment, found_bytes: u64) {
        segment.unchecked.add(found_bytes..segment.summary.size_bytes);
        if let Err(damage) = segment.summary.check_size(&segment.file.path(), Some(found_bytes)) {
            self.context.damage_hook.report(&damage, None);
        }
    }

    /// Logs when the disk fills up and when it has space again. Logging each refused write would
    /// flood the log, because producers keep retrying.
    #[cold]
    fn report_space(&mut self, outcome: &Result<()>) {
        let folder = &self.context.folder;
        match outcome {
            Err(error @ StorageError::Full { .. }) if !self.lacks_space => {
                self.lacks_space = true;
                tracing::error!(?folder, "writes are refused until there is space: {error}");
            }
            Ok(()) => {
                self.lacks_space = false;
                tracing::info!(?folder, "the disk has space again");
            }
            Err(_) => {}
        }
    }

    /// Starts a new segment without syncing the old one. If a crash shortens the old segment,
    /// recovery notices, because the new one is named for the offset at which the old one ended.
    #[cold]
    fn write_to_new_segment(&mut self, parts: &mut [IoSlice<'_>], now: Timestamp) -> Result<()> {
        let base = self.end_offset();
        assert!(self.written.last_base <= base, "a new segment must not start before the last");
        if let Err(error) = self.write_gathered() {
            self.fail(&error);
            return Err(error);
        }
        let file = self.reuse_or_create(&self.context.path(base, names::LOG))?;
        if self.config.preallocate {
            if let Some(last) = self.contents.segments.last() {
                // This gives back what the full segment did not use. A failure only wastes that.
                let _ = last.file.truncate(last.summary.size_bytes);
            }
            file.reserve(self.config.segment_limit_bytes());
        }
        file.write_at(parts, 0).map_err(|error| self.undo_write(&*file, 0, error))?;
        self.contents.segments.push(Segment::new(
            file,
            base,
            encode_snapshot(&self.contents.producers),
            now,
        ));
        (self.written.last_base, self.written.last_size_bytes) = (base, 0);
        self.written.segments_created = self.written.segments_created.map(|count| count + 1);
        self.must_roll = false;
        Ok(())
    }

    /// Removes a partial write. A full disk fails only this write. Any other error fails the log,
    /// because the file's contents are then unknown.
    #[cold]
    fn undo_write(&mut self, file: &dyn File, position: u64, error: StorageError) -> StorageError {
        if file.truncate(position).is_err() || !matches!(error, StorageError::Full { .. }) {
            self.fail(&error);
        }
        error
    }

    #[inline]
    fn observe(&mut self, header: &BatchHeader, marker: Option<Marker>, now: Timestamp) {
        // A leader assigns the offsets, and `append_replicated` has checked a peer's.
        assert!(header.base_offset >= self.end_offset(), "appended offsets must never go back");
        let index_bytes =
            self.contents.observe(header, marker, self.config.index_interval_bytes, now);
        self.must_roll |= index_bytes + OFFSET_ENTRY_BYTES as u64 > self.config.segment_index_bytes;
        self.last_secret = Some(Secret::of(header));
        self.written.end_offset = header.next_offset();
        self.written.bytes += header.size_bytes as u64;
        self.written.last_size_bytes += header.size_bytes as u64;
        if header.size_bytes as u64 > MAX_JOURNALED_SYNC_BYTES {
            self.last_large_end_bytes = self.written.bytes;
        }
        debug_assert!(
            self.producer(header.producer_id).is_none_or(|it| it.is_valid_at(self.end_offset())),
            "a producer's batches must be in order"
        );
    }
}

/// Whether the batch may go at `position` in the segment. A segment's age counts by its records'
/// timestamps, as in Kafka, and also by the clock.
#[inline]
fn fits(
    segment: &SegmentSummary,
    position: u64,
    header: &BatchHeader,
    config: &LogConfig,
    now: Timestamp,
) -> bool {
    let since =
        |time: Timestamp, start: Timestamp| if start.is_set() { time.ms_since(start) } else { 0 };
    let age_ms =
        since(now, segment.created).max(since(header.max_timestamp, segment.first_timestamp));
    position + header.size_bytes as u64 <= config.segment_limit_bytes()
        && header.last_offset() - segment.base <= i32::MAX.into()
        && age_ms <= config.segment_ms - jitter_ms(segment, config)
}

/// A pseudo-random share of `segment.jitter.ms` that is constant for each segment.
#[inline]
fn jitter_ms(segment: &SegmentSummary, config: &LogConfig) -> i64 {
    let bound_ms = config.segment_jitter_ms.min(config.segment_ms);
    if bound_ms <= 0 {
        return 0;
    }
    let hasher = std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new();
    (hasher.hash_one((segment.base, segment.created, segment.first_timestamp)) % bound_ms as u64)
        as i64
}
