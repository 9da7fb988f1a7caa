//! Reads a partition through a view's filters.
//!
//! Clients stall on an empty reply below the high watermark, and some choke on an empty batch. So a
//! dropped run is left out when a kept record follows it, and otherwise stands as a control batch.
//! A client that might hand that to its application gets none: the broker remembers how far it has
//! scanned for that reader instead.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use tidegate_budget::Budget;
use tidegate_cluster::{Isolation, Partition, ReadSpec};
use tidegate_metadata::Image;
use tidegate_plugin_api::{Context, Plugin};
use tidegate_protocol::records::{BatchHeader, Batches, Marker, TransactionOutcome};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, Offset, ProducerEpoch, ProducerId};
use tidegate_storage::{Chunk, FileRange, FirstBatch};
use tokio::time::Instant;

use super::progress::ScanStart;
use super::rewrite::{Filters, Kept};
use super::{Fetch, unreadable};
use crate::Node;
use crate::plugins::Chain;

/// How much of the log one fetch filters for one partition, and how much it reads at a time.
const SCAN_BYTES: usize = 16 << 20;
pub(super) const STEP_BYTES: usize = 512 << 10;
/// The libraries that deliver control records, kafka-go and kafka-python 2.0, stop short of this.
const FIRST_VERSION_OF_RECENT_CLIENTS: i16 = 12;

/// Limits the readers of a view that have a step of the log in hand. More would only wait for an
/// instance of the filter, while their steps took memory and fell out of the CPU's cache.
pub(crate) struct ScanTurns(Budget);

impl Default for ScanTurns {
    fn default() -> Self {
        static CORES: LazyLock<usize> =
            LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
        Self(Budget::new(*CORES * 2))
    }
}

/// One partition's part in a fetch from a view.
pub(super) struct ViewRead<'a> {
    pub name: &'a str,
    pub partition: &'a Partition,
    pub spec: ReadSpec,
    /// The watermark that the reply will carry.
    pub end: Offset,
    /// When to stop filtering.
    pub until: Instant,
}

struct Scan<'a> {
    filters: Filters<'a>,
    spec: ReadSpec,
    until: Instant,
    chunks: Vec<Chunk>,
    size_bytes: usize,
    next_offset: Offset,
    /// The last batch, if it was dropped.
    dropped: Option<BatchHeader>,
    /// Whether the markers of real transactions are left out too.
    drops_control_batches: bool,
}

impl Fetch<'_> {
    /// Whether the client is known to keep control records from its application. Those that do not
    /// send old versions, and do not name their library.
    fn hides_control_records(&self) -> bool {
        (self.version >= FIRST_VERSION_OF_RECENT_CLIENTS || !self.caller.software_name.is_empty())
            && !self.caller.client_id.ends_with("(github.com/segmentio/kafka-go)")
    }
}

/// Whether a read failed because retention has passed `offset`.
pub(super) fn has_expired(partition: &Partition, offset: Offset, error: &ApiError) -> bool {
    error.code == ErrorCode::OFFSET_OUT_OF_RANGE
        && offset.is_set()
        && partition.bounds(LeaderEpoch::NONE).is_ok_and(|bounds| offset < bounds.log_start)
}

impl Node {
    /// Returns what the reader gets, and the offset after all that was scanned.
    pub(super) async fn read_view(
        &self,
        fetch: &Fetch<'_>,
        image: &Arc<Image>,
        ViewRead { name, partition, spec, end, until }: ViewRead<'_>,
    ) -> Result<(Vec<Chunk>, Offset), ApiError> {
        let live = self.plugins.live(image);
        let chain = live
            .chains
            .get(name)
            .filter(|chain| Some(chain.view.id) == image.id_of(name))
            .ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
        let (caller, index) = (fetch.caller, partition.id().index);
        let shows_details = fetch.wants_skip_markers && self.may_see_fault_details(caller);
        let plugins = self.load_filters(chain, shows_details).await?;
        let context = Context {
            topic: name,
            partition: index,
            principal: &caller.principal,
            client_id: &caller.client_id,
        };
        let gets_markers =
            fetch.wants_skip_markers || chain.view.skip_markers && fetch.hides_control_records();
        let run = (!gets_markers).then(|| ScanStart {
            reader: caller.into(),
            partition: index,
            offset: spec.offset,
        });
        let known = run.as_ref().and_then(|run| chain.dropped_runs.take(run));
        let next_offset = known.unwrap_or(spec.offset).min(end).max(spec.offset);
        let mut scan = Scan {
            filters: Filters { chain, plugins, caller, context, shows_details },
            spec,
            until,
            chunks: Vec::new(),
            size_bytes: 0,
            next_offset,
            dropped: None,
            // Under `read_committed`, a client needs them to tell where an aborted transaction ends.
            drops_control_batches: !gets_markers && fetch.isolation == Isolation::ReadUncommitted,
        };
        let outcome = self.scan(&mut scan, partition, end).await;
        match (run, scan.dropped) {
            (None, Some(dropped)) => scan.chunks.push(Chunk::Memory(skip_marker(&dropped))),
            (Some(run), _) if scan.chunks.is_empty() && scan.next_offset > spec.offset => {
                chain.dropped_runs.remember(run, scan.next_offset);
            }
            _ => {}
        }
        // What came before a failure is delivered, and the next fetch meets the failure first.
        match outcome {
            Err(error)
                if scan.chunks.is_empty() && !has_expired(partition, scan.next_offset, &error) =>
            {
                Err(error)
            }
            _ => Ok((scan.chunks, scan.next_offset)),
        }
    }

    /// A closed view's readers get an error after which they all try again.
    pub(super) async fn load_filters(
        &self,
        chain: &Chain,
        shows_details: bool,
    ) -> Result<Vec<Arc<dyn Plugin>>, ApiError> {
        let closed =
            |plugin, why| ErrorCode::KAFKA_STORAGE_ERROR.because(format!("plugin {plugin} {why}"));
        if let Some(plugin) = &chain.disabled {
            return Err(closed(plugin, "is disabled"));
        }
        let mut plugins = Vec::with_capacity(chain.filters.len());
        for filter in &chain.filters {
            let loaded = filter.get(&self.plugins).await.map_err(|error| {
                if shows_details { error } else { closed(&filter.plugin_name, "cannot be loaded") }
            });
            plugins.push(loaded?.clone());
        }
        Ok(plugins)
    }

    async fn scan(
        &self,
        scan: &mut Scan<'_>,
        partition: &Partition,
        end: Offset,
    ) -> Result<(), ApiError> {
        let mut scanned_bytes = 0;
        while scan.next_offset < end && scanned_bytes < SCAN_BYTES && scan.has_room(1) {
            if Instant::now() >= scan.until {
                break;
            }
            if scanned_bytes > 0 {
                tokio::task::yield_now().await;
            }
            let _turn = scan.filters.chain.scan_turns.0.take(1).await;
            let step = ReadSpec {
                offset: scan.next_offset,
                max_bytes: STEP_BYTES,
                first_batch: FirstBatch::AnySize,
                ..scan.spec
            };
            let failed = |error| unreadable(partition.name(), error);
            let Some(located) = partition.read(step, None)?.job.run().await.map_err(failed)? else {
                break;
            };
            let (bytes, mut position) = (located.range.read().await.map_err(failed)?, 0);
            for batch in Batches::new(&bytes) {
                let batch = batch.map_err(|damage| failed(damage.into()))?;
                let header = batch.header;
                // The log may have grown since the watermarks in the reply were read.
                if header.next_offset() > end {
                    return Ok(());
                }
                let (kept, judged) =
                    scan.filters.apply(&self.inflater, &bytes, batch, scan.next_offset).await?;
                let chunk = match kept {
                    Kept::Whole if header.is_control() && scan.drops_control_batches => None,
                    Kept::Whole => {
                        Some(Chunk::File(located.range.slice(position, header.size_bytes)))
                    }
                    Kept::Rewritten(_) if self.reply_memory.is_spent() && !scan.is_first() => {
                        return Ok(());
                    }
                    Kept::Rewritten(bytes) => Some(Chunk::Memory(self.reply_memory.hold(bytes))),
                    Kept::Nothing => None,
                };
                if chunk.as_ref().is_some_and(|chunk| !scan.has_room(chunk.size_bytes())) {
                    return Ok(());
                }
                (scan.next_offset, scan.dropped) =
                    (judged.next_offset(), chunk.is_none().then_some(judged));
                chunk.into_iter().for_each(|chunk| scan.push(chunk));
                position += header.size_bytes;
                if scan.next_offset < header.next_offset() || Instant::now() >= scan.until {
                    return Ok(());
                }
            }
            scanned_bytes += bytes.len();
        }
        Ok(())
    }
}

impl Scan<'_> {
    fn has_room(&self, bytes: usize) -> bool {
        self.size_bytes + bytes <= self.spec.max_bytes || self.is_first()
    }

    /// Whether the next batch is the first of its reply, and so passes every limit.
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

fn adjoins(first: &FileRange, second: &FileRange) -> bool {
    Arc::ptr_eq(&first.file, &second.file) && first.position + first.len as u64 == second.position
}

/// It carries the dropped batch's leader epoch, or Java takes the log for truncated.
fn skip_marker(dropped: &BatchHeader) -> Bytes {
    let marker = Marker {
        producer_id: ProducerId::NONE,
        producer_epoch: ProducerEpoch::NONE,
        coordinator_epoch: 0,
        outcome: TransactionOutcome::Commit,
    };
    marker.to_batch_at(dropped.last_offset(), dropped.leader_epoch, dropped.max_timestamp).into()
}
