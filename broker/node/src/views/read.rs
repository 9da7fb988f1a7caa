//! Reads a partition through a view's filters.
//!
//! Clients stall on an empty reply below the high watermark, and some fail on an empty batch. So a
//! run of dropped records is left out only if a kept record follows it. Otherwise the reply has a
//! *skip marker*: a control batch that moves the client past the run. A client that might hand a
//! control batch to its application gets no marker. The broker remembers how far it has scanned for
//! that reader instead.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use tidegate_cluster::{Isolation, Partition, ReadSpec, Tasks};
use tidegate_metadata::Image;
use tidegate_metadata::config::BrokerConfig;
use tidegate_plugin_api::Context;
use tidegate_protocol::records::{BatchHeader, Marker, TransactionOutcome};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, Offset, ProducerEpoch, ProducerId};
use tidegate_storage::Chunk;
use tokio::time::Instant;

use super::filter::Filters;
use super::prepared::{PreparedResults, Results};
use super::reply_memory::ReplyMemory;
use super::scan::Scan;
use super::shared::{Audience, SharedResults};
use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::compression::CompressionPool;
use crate::plugins::{ActivePlugins, Plugins, Reader, ScanStart};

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
    pub time: &'a ScanTime,
}

/// How long some reads may filter for. It runs from when the first has loaded its filters, so a
/// slow load leaves no reply empty.
pub(crate) struct ScanTime {
    length: Duration,
    end: OnceLock<Instant>,
}

impl ScanTime {
    pub fn new(length: Duration) -> Self {
        Self { length, end: OnceLock::new() }
    }

    pub fn end(&self) -> Instant {
        *self.end.get_or_init(|| Instant::now() + self.length)
    }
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
    pub(super) compression: Arc<CompressionPool>,
    pub(super) reply_memory: ReplyMemory,
    pub(super) shared: SharedResults,
    pub(super) prepared: PreparedResults,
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
        // Under `read_committed`, a client needs the control batches to see where an aborted
        // transaction ends.
        scan.drops_control_batches = !gets_markers && spec.isolation == Isolation::ReadUncommitted;
        let run = (!gets_markers).then(|| ScanStart {
            reader: reader.clone(),
            partition: partition.id().index,
            offset: spec.offset,
            drops_control_batches: scan.drops_control_batches,
        });
        let known = run.as_ref().and_then(|run| chain.dropped_runs.take(run));
        scan.next_offset = known.unwrap_or(spec.offset).min(end).max(spec.offset);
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
        let ViewRead { caller, reader, wants_skip_markers, name, partition, spec, time, .. } =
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
            until: time.end(),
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
