//! Makes a damaged log usable again by dropping the records that cannot be read.
//!
//! Empty batches take the offsets of the lost records, so that no offset is used twice and no
//! reader waits for one. The damaged bytes are kept in `.cut` files.

use std::collections::{BTreeMap, BTreeSet};
use std::io::IoSlice;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use tidegate_protocol::records::{BatchHeader, Marker, with_crc};
use tidegate_protocol::{LeaderEpoch, Offset, Timestamp};

use super::contents::Contents;
use super::epochs::Epochs;
use super::index::{Boundary, Index, IndexStamp};
use super::recovery::tidy_files;
use super::redo::settle;
use super::reuse::OwnBatches;
use super::scan::{LONG_READ_BYTES, Scanner};
use super::segment::{Segment, encode_snapshot};
use super::verify::check_batch;
use super::{Log, LogConfig, LogContext, RecoveryPoint, Store, names};
use crate::{File, Result, StorageError};

/// The position of the leader epoch in a batch.
const EPOCH_POSITION: u64 = 12;

/// A part of a salvaged segment.
enum Piece {
    Kept(Range<u64>),
    /// A batch whose only damage is to its leader epoch, with the right epoch.
    Relabelled(Range<u64>, LeaderEpoch),
    Lost(Range<Offset>, LeaderEpoch),
}

struct Salvage {
    context: Arc<LogContext>,
    config: LogConfig,
    /// What the checkpoint said, if it can be read.
    stored: Option<Contents>,
    contents: Contents,
    lost: Vec<Range<Offset>>,
}

impl Log {
    /// Drops what cannot be read from the closed log in `folder`, and returns the lost offsets.
    /// Afterwards the log can be opened, and it reaches at least `end_offset`. A crash during the
    /// salvage loses nothing more.
    pub async fn salvage(
        store: impl Into<Store>,
        folder: PathBuf,
        config: LogConfig,
        end_offset: Offset,
    ) -> Result<Vec<Range<Offset>>> {
        let store = store.into();
        let context = LogContext::new(store.clone(), folder.clone());
        let lost = store.disk.offload(salvage(context, config.clone(), end_offset)).await?;
        // Opening the log gives the rewritten segments their final names.
        Self::open_at(store, folder, config, RecoveryPoint::default()).await?.close().await;
        Ok(lost)
    }
}

async fn salvage(
    context: Arc<LogContext>,
    config: LogConfig,
    end: Offset,
) -> Result<Vec<Range<Offset>>> {
    let mut listing = settle(&context).await?;
    let mut stored = unless_damaged(Contents::read_checkpoint(&context).await)?.flatten();
    if let Some(stored) = &mut stored {
        tidy_files(&context, stored, &mut listing).await?;
    }
    let mut bases: BTreeSet<_> = listing.segments.keys().copied().collect();
    let mut contents = Contents::empty_at(listing.first_offset_without_checkpoint());
    if let Some(stored) = &stored {
        bases.extend(stored.segments.iter().map(|segment| segment.summary.base));
        contents = Contents::empty_at(stored.first_base());
        contents.producers = match stored.segments.first() {
            Some(first) => {
                unless_damaged(first.producers_at_start(&context).await)?.unwrap_or_default()
            }
            None => stored.producers.clone(),
        };
        contents.epochs = stored.epochs.clone();
        contents.epochs.truncate(stored.first_base());
        contents.start_offset = stored.start_offset;
    }
    bases.insert(contents.end_offset);
    let end = end.max(stored.as_ref().map_or(end, |stored| stored.end_offset));
    let mut salvage = Salvage { context, config, stored, contents, lost: Vec::new() };
    let mut bases = bases.into_iter().peekable();
    while let Some(base) = bases.next() {
        salvage.salvage_segment(base, bases.peek().copied(), end, &listing.segments).await?;
    }

    let Salvage { context, mut contents, lost, .. } = salvage;
    for segment in &mut contents.segments {
        segment.file.sync().await?;
        segment.save_snapshot(&context).await?;
        // Do not save the new index yet. If the salvage is interrupted, the next one needs the old
        // index to find batches in the old file.
        if segment.file.path() != context.path(segment.summary.base, names::LOG) {
            *segment =
                Segment::stored(segment.file.clone(), segment.summary, IndexStamp::default());
        }
    }
    context.sync_folder_and_parents().await?;
    Contents::write_checkpoint(&context, &contents.segments, &contents.encode_state()).await?;
    Ok(lost)
}

impl Salvage {
    async fn salvage_segment(
        &mut self,
        base: Offset,
        next_base: Option<Offset>,
        log_end: Offset,
        sizes: &BTreeMap<Offset, u64>,
    ) -> Result<()> {
        let file = self.context.disk.file(&self.context.path(base, names::LOG));
        let file_bytes = sizes.get(&base).copied().unwrap_or(0);
        let end = Boundary { position: file_bytes, offset: next_base.unwrap_or(Offset::MAX) };
        let (mut pieces, reached, epoch) = self.find_pieces(&file, base, end).await?;
        // Missing offsets after a segment may be a compaction gap or lost records. Only the
        // checkpoint says which.
        let summary = (self.stored.iter().flat_map(|stored| &stored.segments))
            .map(|segment| segment.summary)
            .find(|summary| summary.base == base && summary.cleaned_tag.is_some());
        let wanted = summary.map_or(next_base.unwrap_or(log_end), |summary| summary.end_offset);
        let wanted = if next_base.is_none() { wanted.max(log_end) } else { wanted };
        if reached < wanted {
            pieces.push(Piece::Lost(reached..wanted, epoch));
        }

        let (file, tag) = match &pieces[..] {
            [] if file_bytes == 0 => return self.context.disk.remove_file(&file.path()),
            // A segment exists only from its first batch on, so none is left for these bytes.
            [] => {
                let LogContext { disk, folder, .. } = &*self.context;
                let cut = names::tagged_path(folder, base, fastrand::u64(..), names::CUT);
                return disk.rename(&file.path(), &cut);
            }
            [Piece::Kept(all)] if *all == (0..file_bytes) => (file, None),
            _ => {
                let tag = fastrand::u64(..);
                (self.rewrite(&*file, base, file_bytes, &pieces, tag).await?, Some(tag))
            }
        };
        self.add_segment(file, base, tag).await
    }

    /// Finds the valid batches of a segment. Also returns the offset and the epoch at which they
    /// end.
    async fn find_pieces(
        &self,
        file: &Arc<dyn File>,
        base: Offset,
        end: Boundary,
    ) -> Result<(Vec<Piece>, Offset, LeaderEpoch)> {
        let index = self.context.disk.read_file(&self.context.path(base, names::INDEX)).await?;
        let indexed = Index::positions_in(&index.unwrap_or_default());
        let own = match self.config.reuses_files && end.position > 0 {
            true => Some(OwnBatches::of(&**file).await?),
            false => None,
        };
        let mut epoch = self.contents.epochs.at(Offset::MAX).unwrap_or(LeaderEpoch(0));
        let mut pieces = Vec::new();
        let start = Boundary { position: 0, offset: base };
        let mut scanner = Scanner::new(file.clone(), start, end.position, LONG_READ_BYTES);
        // The positions at which a valid batch may follow a damaged one: the end that the damaged
        // batch states, and the later index entries.
        let (mut candidates, mut follows_damage) = (BTreeSet::new(), false);
        while scanner.at.position < end.position {
            let at = scanner.at;
            let header = match &own {
                Some(own) => own.header(&mut scanner).await?,
                None => unless_damaged(scanner.header().await)?.flatten(),
            };
            match header {
                Some(header) if is_sound(&mut scanner, &header, end).await? => {
                    if std::mem::take(&mut follows_damage) && at.offset < header.base_offset {
                        pieces.push(Piece::Lost(at.offset..header.base_offset, epoch));
                    }
                    scanner.skip(&header);
                    let recorded =
                        self.stored.as_ref().filter(|it| header.base_offset < it.end_offset);
                    epoch = recorded
                        .and_then(|it| it.epochs.at(header.base_offset))
                        .unwrap_or(header.leader_epoch);
                    match pieces.last_mut() {
                        _ if epoch != header.leader_epoch => {
                            pieces.push(Piece::Relabelled(at.position..scanner.at.position, epoch))
                        }
                        Some(Piece::Kept(kept)) if kept.end == at.position => {
                            kept.end = scanner.at.position
                        }
                        _ => pieces.push(Piece::Kept(at.position..scanner.at.position)),
                    }
                }
                _ => {
                    if !std::mem::replace(&mut follows_damage, true) {
                        candidates = indexed.range(at.position + 1..).copied().collect();
                    }
                    let claimed = unless_damaged(scanner.claimed_end().await)?.flatten();
                    candidates.extend(claimed.filter(|_| own.is_none()));
                    let next = candidates.range(at.position + 1..).next();
                    scanner.at.position = next.map_or(end.position, |&next| next.min(end.position));
                }
            }
        }
        Ok((pieces, scanner.at.offset, epoch))
    }

    /// Writes the pieces to a new file, and what they leave out to a `.cut` file.
    async fn rewrite(
        &mut self,
        old: &dyn File,
        base: Offset,
        file_bytes: u64,
        pieces: &[Piece],
        tag: u64,
    ) -> Result<Arc<dyn File>> {
        let LogContext { disk, folder, .. } = &*self.context;
        let new = disk.create(&names::tagged_path(folder, base, tag, names::CLEANED))?;
        let (mut left_out, mut kept_until) = (Vec::new(), 0);
        for piece in pieces {
            match piece {
                Piece::Kept(range) | Piece::Relabelled(range, _) => {
                    let position = new.size_bytes()?;
                    append_copy(old, range.clone(), &*new).await?;
                    if let Piece::Relabelled(_, epoch) = piece {
                        new.write_at(
                            &mut [IoSlice::new(&epoch.0.to_be_bytes())],
                            position + EPOCH_POSITION,
                        )?;
                    }
                    left_out.push(std::mem::replace(&mut kept_until, range.end)..range.start);
                }
                Piece::Lost(offsets, epoch) => {
                    let bytes = empty_batches(offsets.clone(), *epoch);
                    new.write_at(&mut [IoSlice::new(&bytes)], new.size_bytes()?)?;
                    match self.lost.last_mut() {
                        Some(last) if last.end == offsets.start => last.end = offsets.end,
                        _ => self.lost.push(offsets.clone()),
                    }
                }
            }
        }
        left_out.push(kept_until..file_bytes);
        if left_out.iter().any(|range| !range.is_empty()) {
            let cut = disk.create(&names::tagged_path(folder, base, tag, names::CUT))?;
            for range in left_out {
                // Skip the bytes that the device cannot read at all.
                unless_damaged(append_copy(old, range, &*cut).await)?;
            }
            cut.sync().await?;
        }
        Ok(new)
    }

    /// Adds a salvaged segment to the log's state.
    async fn add_segment(
        &mut self,
        file: Arc<dyn File>,
        base: Offset,
        tag: Option<u64>,
    ) -> Result<()> {
        let snapshot = encode_snapshot(&self.contents.producers);
        let mut segment = Segment::new(file.clone(), base, snapshot, Timestamp::NONE);
        let mut scanner =
            Scanner::new(file.clone(), segment.start(), file.size_bytes()?, LONG_READ_BYTES);
        let recorded = (self.stored.iter().flat_map(|stored| &stored.segments))
            .find(|stored| stored.summary.base == base);
        segment.summary.cleaned_tag = tag.or(recorded.and_then(|it| it.summary.cleaned_tag));
        self.contents.segments.push(segment);
        while let Some(header) = scanner.header().await? {
            scanner.load(&header).await?;
            let marker = Marker::parse(&header, scanner.batch().payload())?;
            let interval_bytes = self.config.index_interval_bytes;
            self.contents.observe(&header, marker, interval_bytes, Timestamp::NONE);
            scanner.skip(&header);
        }
        Ok(())
    }
}

async fn is_sound(scanner: &mut Scanner, header: &BatchHeader, end: Boundary) -> Result<bool> {
    let checked = unless_damaged(check_batch(scanner, header, &Epochs::default(), end).await)?;
    Ok(checked.is_some() && header.next_offset() <= end.offset)
}

/// Turns damage into `None`.
fn unless_damaged<T>(outcome: Result<T, StorageError>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.is_damage() => Ok(None),
        other => other.map(Some),
    }
}

async fn append_copy(from: &dyn File, range: Range<u64>, to: &dyn File) -> Result<()> {
    for position in range.clone().step_by(LONG_READ_BYTES) {
        let length = LONG_READ_BYTES.min((range.end - position) as usize);
        let bytes = from.read_at(position, length).await?;
        to.write_at(&mut [IoSlice::new(&bytes)], to.size_bytes()?)?;
    }
    Ok(())
}

/// Batches with no records, like those that compaction leaves, which span the offsets.
fn empty_batches(offsets: Range<Offset>, leader_epoch: LeaderEpoch) -> Vec<u8> {
    let batch = |base: i64| {
        let last_offset_delta = (offsets.end.0 - base).min(i32::MAX.into()) as i32 - 1;
        let base_offset = Offset(base);
        let header =
            BatchHeader { base_offset, leader_epoch, last_offset_delta, ..BatchHeader::default() };
        with_crc(header, &[]).to_bytes()
    };
    (offsets.start.0..offsets.end.0).step_by(i32::MAX as usize).flat_map(batch).collect()
}
