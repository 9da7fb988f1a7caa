//! Finding the bytes of a range of offsets.

use tidegate_protocol::Offset;

use super::Log;
use super::index::{Boundary, Index};
use super::scan::SHORT_READ_BYTES;
use super::segment::Segment;
use super::verify::Verifier;
use crate::{FileRange, Result, StorageError};

/// Whether the first batch may be larger than `max_bytes`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FirstBatch {
    MustFit,
    AnySize,
}

#[derive(Clone, Copy, Debug)]
pub struct ReadRequest {
    pub offset: Offset,
    pub max_bytes: usize,
    /// Only batches that lie wholly below this are read.
    pub end_offset: Offset,
    pub first_batch: FirstBatch,
}

/// The result of a read: whole batches from one segment. The first batch contains the requested
/// offset, or is the first after it. The range may be about `index.interval.bytes` shorter than
/// `max_bytes`.
#[derive(Clone, Debug)]
pub struct Located {
    pub range: FileRange,
    /// The offset at which the next read should start.
    pub next_offset: Offset,
    pub may_have_empty_batches: bool,
}

/// A read. It has no `finish` step. Usually the index in memory has answered it when it begins.
#[derive(Debug)]
pub struct ReadJob(Option<Search>);

#[derive(Debug)]
struct Search {
    verifier: Verifier,
    request: ReadRequest,
    /// The range to read, if the index alone gave it.
    known: Option<(Boundary, Boundary)>,
    trusts_cache: bool,
}

impl ReadJob {
    /// Makes the read check the batches even if they are cached.
    pub fn always_verifying(mut self) -> Self {
        self.0.iter_mut().for_each(|search| search.trusts_cache = false);
        self
    }

    /// Returns `None` if there is no batch below the end offset, or if the first batch does not
    /// fit. Batches that come from the device are checked, and the range ends before the first
    /// damaged one.
    #[inline]
    pub async fn run(self) -> Result<Option<Located>> {
        let Some(search) = self.0 else { return Ok(None) };
        match search.known {
            Some((start, stop))
                if start == stop || search.trusts(start.position..stop.position) =>
            {
                Ok(located(&search.verifier.segment, start, stop))
            }
            _ => Box::pin(search.run()).await.inspect_err(|error| {
                search.verifier.context.damage_hook.report(error, Some(search.request.offset))
            }),
        }
    }
}

impl Log {
    /// Fails if the offset is outside the log. A read at the end offset succeeds, and finds
    /// nothing.
    #[inline]
    pub fn begin_read(&self, request: ReadRequest) -> Result<ReadJob> {
        self.begin_read_from(self.start_offset(), request)
    }

    /// Like [`Log::begin_read`], but may read below the start offset, back to the start of the
    /// first segment. A follower needs that, because producer state is stored only for segment
    /// starts.
    #[inline]
    pub fn begin_replica_read(&self, request: ReadRequest) -> Result<ReadJob> {
        self.begin_read_from(self.contents.first_base(), request)
    }

    #[inline]
    fn begin_read_from(&self, start: Offset, request: ReadRequest) -> Result<ReadJob> {
        self.check_readable()?;
        let (offset, end) = (request.offset, self.end_offset());
        if offset < start || offset > end {
            return Err(StorageError::OutOfRange { offset, start, end });
        }
        let wants_bytes = request.max_bytes > 0 || request.first_batch == FirstBatch::AnySize;
        let Some(segment) = self
            .contents
            .segments_from(offset)
            .next()
            .filter(|_| wants_bytes && offset < request.end_offset)
        else {
            return Ok(ReadJob(None));
        };
        let known = segment.with_loaded_index(|index| {
            let start = Some(index.last_boundary(|boundary| boundary.offset <= offset))
                .filter(|start| start.offset >= offset)?;
            let (stop, is_final) = stop_near(index, segment, start, &request);
            is_final.then_some((start, stop))
        });
        let verifier = Verifier::new(&self.context, segment, &self.contents.epochs, &self.config);
        Ok(ReadJob(Some(Search { verifier, request, known: known.flatten(), trusts_cache: true })))
    }
}

/// Returns the last known boundary within the request's limits, and whether the read can end there.
/// If not, the caller must scan on from that boundary.
#[inline]
fn stop_near(
    index: &Index,
    segment: &Segment,
    start: Boundary,
    request: &ReadRequest,
) -> (Boundary, bool) {
    let end = segment.end();
    let last_position = start.position.saturating_add(request.max_bytes as u64);
    if end.position <= last_position && end.offset <= request.end_offset {
        return (end, true);
    }
    let last_position = last_position.min(end.position);
    let stop = index.last_boundary(|boundary| {
        boundary.position <= last_position && boundary.offset <= request.end_offset
    });
    if stop.position <= start.position {
        // If the first batch lies below the end offset, it is its size that does not fit.
        let first_end = index.end_of_batch(start).filter(|end| end.offset <= request.end_offset);
        return match (first_end, request.first_batch) {
            (None, _) => (start, false),
            (Some(first_end), FirstBatch::AnySize) => (first_end, true),
            (Some(_), FirstBatch::MustFit) => (start, true),
        };
    }
    // Prefer to stop at an index entry, so that the next read can start without a scan. A reader
    // that is close to the end offset gets all the remaining batches instead.
    let more_is_left = end.offset <= request.end_offset
        || index.last_boundary(|boundary| boundary.offset <= request.end_offset).position
            > last_position;
    (stop, stop.offset == request.end_offset || more_is_left)
}

fn located(segment: &Segment, start: Boundary, stop: Boundary) -> Option<Located> {
    let len = (stop.position - start.position) as usize;
    let range = || FileRange { file: segment.file.clone(), position: start.position, len };
    let may_have_empty_batches = start.position < segment.filled_from;
    (len > 0).then(|| Located { range: range(), next_offset: stop.offset, may_have_empty_batches })
}

impl Search {
    #[inline]
    fn trusts(&self, range: std::ops::Range<u64>) -> bool {
        self.trusts_cache && self.verifier.trusts(range)
    }

    async fn run(&self) -> Result<Option<Located>> {
        let (from, start, mut stop) = match self.known {
            Some((start, stop)) => (start, start, stop),
            None => self.find().await?,
        };
        // Also check the headers that the scan skipped, because a damaged one could hide records.
        let size_bytes = self.verifier.segment.summary.size_bytes;
        let first_byte_end = size_bytes.min(start.position + 1);
        let until = stop.position.max(first_byte_end);
        if !self.trusts(from.position..until) {
            let verifier = self.verifier.clone();
            let verifying = async move {
                let (sound, outcome) = verifier.verify(from, until).await;
                if sound.position < first_byte_end { outcome.map(|()| sound) } else { Ok(sound) }
            };
            let sound = self.verifier.context.disk.offload(verifying).await?;
            if sound.position < stop.position {
                stop = sound;
            }
        }
        Ok(located(&self.verifier.segment, start, stop))
    }

    /// Scans for the range. Returns the index entry at which the scan began, and the range's start
    /// and end.
    async fn find(&self) -> Result<(Boundary, Boundary, Boundary)> {
        let Self {
            verifier: Verifier { context, segment, index_interval_bytes, .. }, request, ..
        } = self;
        let before =
            |index: &Index| index.last_boundary(|boundary| boundary.offset <= request.offset);
        let from = segment.with_index(context, *index_interval_bytes, before).await?;
        let mut scanner = segment.scan(from, SHORT_READ_BYTES);
        while let Some(header) =
            scanner.header().await?.filter(|header| header.last_offset() < request.offset)
        {
            scanner.skip(&header);
        }
        let start = scanner.at;

        let near = |index: &Index| stop_near(index, segment, start, request);
        let (stop, is_final) = segment.with_index(context, *index_interval_bytes, near).await?;
        scanner.at = stop;
        while !is_final && let Some(header) = scanner.header().await? {
            let taken_bytes = (scanner.at.position - start.position) as usize;
            let fits = taken_bytes + header.size_bytes <= request.max_bytes
                || (taken_bytes == 0 && request.first_batch == FirstBatch::AnySize);
            if !fits || header.next_offset() > request.end_offset {
                break;
            }
            scanner.skip(&header);
        }
        Ok((from, start, scanner.at))
    }
}
