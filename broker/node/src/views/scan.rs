//! Reads a partition through a view's filters.
//!
//! Clients stall on an empty reply below the high watermark, and some fail on an empty batch. So a
//! run of dropped records is left out only if a kept record follows it. Otherwise the reply has a
//! *skip marker*: a control batch that moves the client past the run. A client that might hand a
//! control batch to its application gets no marker. The broker remembers how far it has scanned for
//! that reader instead.

use std::sync::Arc;

use bytes::Bytes;
use tidegate_cluster::{Isolation, Partition, ReadSpec, Tasks};
use tidegate_metadata::Image;
use tidegate_metadata::config::BrokerConfig;
use tidegate_plugin_api::Context;
use tidegate_protocol::records::{BatchHeader, Batches, Marker, TransactionOutcome};
use tidegate_protocol::{
    ApiError, ErrorCode, LeaderEpoch, Offset, ProducerEpoch, ProducerId, TopicPartition,
};
use tidegate_storage::{Chunk, FileRange, FirstBatch, StorageError};
use tokio::time::Instant;

use super::filter::{Filtered, Filters, Kept};
use super::prepared::{PreparedResults, Results};
use super::reply_memory::ReplyMemory;
use super::shared::{Audience, Key, Shared, SharedResults};
use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::compression::CompressionPool;
use crate::plugins::{ActivePlugins, Plugins, Reader, ScanStart};

/// The most of one partition's log that one fetch filters.
const SCAN_BYTES: usize = 16 << 20;
/// How much of the log is read at a time.
pub(super) const STEP_BYTES: usize = 512 << 10;
/// kafka-go and kafka-python 2.0, which hand control records to the application, use older
/// versions.
const FIRST_VERSION_OF_RECENT_CLIENTS: i16 = 12;

/// One partition's part in a fetch from a view.
pub(crate) struct ViewRead<'a> {
    pub caller: &'a Caller,
    /// Who the filters are told is reading.
    pub reader: &'a Reader,
    /// The version of the Fetch request.
    pub version: i16,
    pub wants_skip_markers: bool,
    pub name: &'a str,
    pub partition: &'a Partition,
    pub spec: ReadSpec,
    /// The watermark that the reply will carry.
    pub end: Offset,
    /// When to stop filtering.
    pub until: Instant,
}

pub(super) struct Scan<'a> {
    filters: Filters<'a>,
    audience: Audience,
    spec: ReadSpec,
    until: Instant,
    chunks: Vec<Chunk>,
    size_bytes: usize,
    next_offset: Offset,
    /// The last batch, if it was dropped.
    dropped: Option<BatchHeader>,
    /// Whether the markers of real transactions are left out too.
    drops_control_batches: bool,
    /// What was filtered ahead for this scan.
    prepared: Results,
    /// Set if this scan only filters ahead, for one that will start there.
    prepares_for: Option<Key>,
}

impl ViewRead<'_> {
    /// Whether the client is known to hide control records from its application. The clients that
    /// do not hide them send old Fetch versions, and do not name their library.
    fn hides_control_records(&self) -> bool {
        (self.version >= FIRST_VERSION_OF_RECENT_CLIENTS || !self.caller.software_name.is_empty())
            && !self.caller.client_id.ends_with("(github.com/segmentio/kafka-go)")
    }
}

/// Whether a read failed because retention has passed `offset`.
pub(crate) fn has_expired(partition: &Partition, offset: Offset, error: &ApiError) -> bool {
    error.code == ErrorCode::OFFSET_OUT_OF_RANGE
        && offset.is_set()
        && partition.start_for_consumer(LeaderEpoch::NONE).is_ok_and(|start| offset < start)
}

pub(crate) struct ViewScanner {
    authorizer: Arc<Authorizer>,
    pub(super) plugins: Arc<Plugins>,
    pub(super) tasks: Tasks,
    compression: Arc<CompressionPool>,
    reply_memory: ReplyMemory,
    shared: SharedResults,
    prepared: PreparedResults,
}

impl ViewScanner {
    pub fn new(
        authorizer: &Arc<Authorizer>,
        plugins: &Arc<Plugins>,
        compression: &Arc<CompressionPool>,
        config: &BrokerConfig,
        tasks: &Tasks,
    ) -> Arc<Self> {
        Arc::new(Self {
            authorizer: authorizer.clone(),
            plugins: plugins.clone(),
            tasks: tasks.clone(),
            compression: compression.clone(),
            reply_memory: ReplyMemory::new(config.view_reply_bytes as usize),
            shared: SharedResults::default(),
            prepared: PreparedResults::default(),
        })
    }

    /// Returns what the reader gets, and the offset after all that was scanned.
    pub async fn read(
        &self,
        image: &Arc<Image>,
        read: ViewRead<'_>,
    ) -> Result<(Vec<Chunk>, Offset), ApiError> {
        let ViewRead { reader, wants_skip_markers, partition, spec, end, .. } = read;
        let active = self.plugins.active(image);
        let mut scan = self.open(&active, image, &read).await?;
        let chain = scan.filters.chain;
        let gets_markers =
            wants_skip_markers || chain.view.skip_markers && read.hides_control_records();
        let run = (!gets_markers).then(|| ScanStart {
            reader: reader.clone(),
            partition: partition.id().index,
            offset: spec.offset,
        });
        let known = run.as_ref().and_then(|run| chain.dropped_runs.take(run));
        scan.next_offset = known.unwrap_or(spec.offset).min(end).max(spec.offset);
        // Under `read_committed`, a client needs the control batches to see where an aborted
        // transaction ends.
        scan.drops_control_batches = !gets_markers && spec.isolation == Isolation::ReadUncommitted;
        // A fetch that has no room or time left for this partition leaves the results for the next.
        if scan.fits(1) && Instant::now() < scan.until {
            scan.prepared = self.prepared.take(&scan.audience, scan.next_offset);
        }
        let outcome = self.scan(&mut scan, partition, end).await;
        match (run, scan.dropped) {
            (None, Some(dropped)) => scan.chunks.push(Chunk::Memory(skip_marker(&dropped))),
            (Some(run), _) if scan.chunks.is_empty() && scan.next_offset > spec.offset => {
                chain.dropped_runs.remember(run, scan.next_offset);
            }
            _ => {}
        }
        // Deliver the records from before a failure. The next fetch starts at the failure, and
        // reports it.
        match outcome {
            Err(error)
                if scan.chunks.is_empty() && !has_expired(partition, scan.next_offset, &error) =>
            {
                Err(error)
            }
            _ => Ok((scan.chunks, scan.next_offset)),
        }
    }

    /// Makes the scan one that filters ahead, if there is room for its results.
    pub(super) fn reserve<'a>(&self, scan: Scan<'a>) -> Option<Scan<'a>> {
        let start = (scan.audience.clone(), scan.next_offset);
        self.prepared.begin(&start).then(|| Scan { prepares_for: Some(start), ..scan })
    }

    pub(super) async fn open<'a>(
        &self,
        active: &'a ActivePlugins,
        image: &Image,
        read: &ViewRead<'a>,
    ) -> Result<Scan<'a>, ApiError> {
        let ViewRead { caller, reader, wants_skip_markers, name, partition, spec, until, .. } =
            *read;
        let chain = active
            .chains
            .get(name)
            .filter(|chain| Some(chain.view.id) == image.id_of(name))
            .ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
        let index = partition.id().index;
        let shows_details = wants_skip_markers && self.authorizer.may_see_fault_details(caller);
        let plugins = chain.load_filters(shows_details).await?;
        let context = Context {
            topic: name,
            partition: index,
            principal: &reader.principal,
            client_id: &reader.client_id,
            claims: reader.claims.as_ref(),
        };
        Ok(Scan {
            filters: Filters { chain, plugins, caller, context, shows_details },
            audience: Audience {
                revision: image.revision,
                view: chain.view.id,
                partition: index,
                leader_epoch: image.partition(partition.id()).map(|state| state.leader_epoch),
                reader: chain.depends_on_reader.then(|| reader.clone()),
            },
            spec,
            until,
            chunks: Vec::new(),
            size_bytes: 0,
            next_offset: spec.offset,
            dropped: None,
            drops_control_batches: false,
            prepared: Results::new(),
            prepares_for: None,
        })
    }

    pub fn is_reply_memory_exhausted(&self) -> bool {
        self.reply_memory.is_exhausted()
    }

    pub(super) async fn scan(
        &self,
        scan: &mut Scan<'_>,
        partition: &Partition,
        end: Offset,
    ) -> Result<(), ApiError> {
        let mut scanned_bytes = 0;
        while scan.next_offset < end && scanned_bytes < SCAN_BYTES && scan.fits(1) {
            let is_overtaken = scan.prepares_for.as_ref().is_some_and(|it| !self.prepared.has(it));
            if is_overtaken || Instant::now() >= scan.until {
                break;
            }
            if scanned_bytes > 0 {
                tokio::task::yield_now().await;
            }
            let step = ReadSpec {
                offset: scan.next_offset,
                max_bytes: STEP_BYTES,
                first_batch: FirstBatch::AnySize,
                ..scan.spec
            };
            let failed = |error| unreadable(partition.name(), error);
            let Some(located) =
                partition.read_for_consumer(step, None)?.job.run().await.map_err(failed)?
            else {
                break;
            };
            scanned_bytes += located.range.len;
            if !self.scan_range(scan, partition, located.range, end).await? {
                break;
            }
        }
        Ok(())
    }

    /// Adds the range's batches to the reply. Returns whether the scan may go on.
    async fn scan_range(
        &self,
        scan: &mut Scan<'_>,
        partition: &Partition,
        mut range: FileRange,
        end: Offset,
    ) -> Result<bool, ApiError> {
        let mut turn = Some(self.shared.await_turn(&scan.audience, scan.next_offset).await);
        while range.len > 0 {
            let from = scan.next_offset;
            let prepared = scan.prepared.pop_front().filter(|(start, _)| *start == from);
            let prepared = prepared.and_then(|(_, result)| result.for_range(&range));
            match prepared.or_else(|| self.shared.get(&scan.audience, from, &range)) {
                Some(filtered) => {
                    turn = None;
                    if !self.add(scan, &mut range, filtered, end) {
                        return Ok(false);
                    }
                }
                None if turn.is_some() => {
                    return self.filter_range(scan, partition, range, end).await;
                }
                None => turn = Some(self.shared.await_turn(&scan.audience, scan.next_offset).await),
            }
        }
        Ok(true)
    }

    /// Like [`Self::scan_range`], for batches that no other reader has filtered.
    async fn filter_range(
        &self,
        scan: &mut Scan<'_>,
        partition: &Partition,
        mut range: FileRange,
        end: Offset,
    ) -> Result<bool, ApiError> {
        let _permit = scan.filters.chain.scan_permits.take().await;
        let failed = |error| unreadable(partition.name(), error);
        let bytes = range.read().await.map_err(failed)?;
        for batch in Batches::new(&bytes) {
            let (batch, from) = (batch.map_err(|damage| failed(damage.into()))?, scan.next_offset);
            if batch.header.next_offset() > end {
                return Ok(false);
            }
            let filtered = scan.filters.apply(&self.compression, &bytes, batch, from).await?;
            self.shared.put(&scan.audience, from, &range, &filtered);
            if !self.add(scan, &mut range, filtered, end) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Adds what is kept of the first batch of `range`, if it fits, and takes that batch off the
    /// range. Returns whether the scan may go on.
    fn add(
        &self,
        scan: &mut Scan<'_>,
        range: &mut FileRange,
        filtered: Filtered,
        end: Offset,
    ) -> bool {
        if let Some(start) = &scan.prepares_for
            && !self.prepared.push(start, scan.next_offset, Shared::new(range, &filtered))
        {
            return false;
        }
        let Filtered { stored, judged, kept, .. } = filtered;
        // The log may have grown since the watermarks in the reply were read.
        if stored.next_offset() > end {
            return false;
        }
        let chunk = match kept {
            Kept::Whole if stored.is_control() && scan.drops_control_batches => None,
            Kept::Whole => Some(Chunk::File(range.slice(0, stored.size_bytes))),
            Kept::Rewritten(bytes) if scan.prepares_for.is_some() => Some(Chunk::Memory(bytes)),
            Kept::Rewritten(_) if self.reply_memory.is_exhausted() && !scan.is_first() => {
                return false;
            }
            Kept::Rewritten(bytes) => Some(Chunk::Memory(self.reply_memory.hold(bytes))),
            Kept::Nothing => None,
        };
        if chunk.as_ref().is_some_and(|chunk| !scan.fits(chunk.size_bytes())) {
            return false;
        }
        (scan.next_offset, scan.dropped) =
            (judged.next_offset(), chunk.is_none().then_some(judged));
        chunk.into_iter().for_each(|chunk| scan.push(chunk));
        range.position += stored.size_bytes as u64;
        range.len -= stored.size_bytes;
        scan.next_offset == stored.next_offset() && Instant::now() < scan.until
    }
}

impl Scan<'_> {
    fn fits(&self, bytes: usize) -> bool {
        self.size_bytes + bytes <= self.spec.max_bytes || self.is_first()
    }

    /// Whether the next batch is the first of its reply, which may exceed every limit.
    fn is_first(&self) -> bool {
        self.chunks.is_empty() && self.spec.first_batch == FirstBatch::AnySize
    }

    fn push(&mut self, chunk: Chunk) {
        self.size_bytes += chunk.size_bytes();
        match (self.chunks.last_mut(), chunk) {
            (Some(Chunk::File(last)), Chunk::File(next)) if adjoins(last, &next) => {
                last.len += next.len
            }
            (_, chunk) => self.chunks.push(chunk),
        }
    }
}

pub(crate) fn adjoins(first: &FileRange, second: &FileRange) -> bool {
    Arc::ptr_eq(&first.file, &second.file) && first.position + first.len as u64 == second.position
}

/// The marker has the dropped batch's leader epoch. Otherwise Java's client concludes that the log
/// was truncated.
fn skip_marker(dropped: &BatchHeader) -> Bytes {
    let marker = Marker {
        producer_id: ProducerId::NONE,
        producer_epoch: ProducerEpoch::NONE,
        coordinator_epoch: 0,
        outcome: TransactionOutcome::Commit,
    };
    marker.to_batch_at(dropped.last_offset(), dropped.leader_epoch, dropped.max_timestamp).into()
}

/// Logs why a read failed, because a fetch reply has no field for a message.
pub(crate) fn unreadable(partition: &TopicPartition, error: StorageError) -> ApiError {
    tracing::error!(%partition, "cannot read: {error}");
    error.into()
}
