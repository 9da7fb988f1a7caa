//! Reads a partition through a view's filters.
//!
//! Clients stall on an empty reply below the high watermark, and some choke on an empty batch. So a
//! dropped run is left out when a kept record follows it, and otherwise stands as a control batch.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use parking_lot::Mutex;
use tidegate_budget::Budget;
use tidegate_cluster::{Chunk, Partition, ReadSpec};
use tidegate_metadata::{Image, OnError};
use tidegate_plugin_api::{
    Context, FilterCall, Judged, LogLevel, OnFilterError, Plugin, Survivors, run_chain,
};
use tidegate_protocol::records::{
    Batch, BatchHeader, Batches, Marker, Records, TransactionOutcome, reseal,
};
use tidegate_protocol::{ApiError, ErrorCode, Offset, ProducerEpoch, ProducerId};
use tidegate_storage::{FileRange, FirstBatch};
use tokio::time::Instant;

use super::{Fetch, unreadable};
use crate::Node;
use crate::plugins::Chain;

/// How much of the log one fetch filters for one partition, and how much it reads at a time.
const SCAN_BYTES: usize = 16 << 20;
const STEP_BYTES: usize = 512 << 10;
const MAX_DROPPED_RUNS: usize = 10_000;

/// For a view that sends no control batches, how far a reader's dropped run is known to go. Its
/// next fetch starts there, or a run longer than one scan would stall it.
#[derive(Default)]
pub(crate) struct DroppedRuns(Mutex<HashMap<Reader, Offset>>);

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

/// A principal, a client id, a partition and the fetch offset.
type Reader = (Arc<str>, Arc<str>, i32, Offset);

struct Scan<'a> {
    chain: &'a Chain,
    filters: Vec<Arc<dyn Plugin>>,
    context: Context<'a>,
    spec: ReadSpec,
    until: Instant,
    chunks: Vec<Chunk>,
    size_bytes: usize,
    next_offset: Offset,
    /// The last batch, if it was dropped.
    dropped: Option<BatchHeader>,
}

enum Kept {
    Whole,
    Rewritten(Vec<u8>),
    Nothing,
}

impl Node {
    /// Returns what the reader gets, and the offset after all that was scanned.
    pub(super) async fn read_view(
        &self,
        fetch: &Fetch<'_>,
        image: &Arc<Image>,
        name: &str,
        partition: &Partition,
        spec: ReadSpec,
        (end, until): (Offset, Instant),
    ) -> Result<(Vec<Chunk>, Offset), ApiError> {
        let live = self.plugins.live(image);
        let chain = live
            .chains
            .get(name)
            .filter(|chain| Some(chain.view.id) == image.id_of(name))
            .ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
        if chain.disabled.is_some() {
            return Err(ErrorCode::KAFKA_STORAGE_ERROR.into());
        }
        let mut filters = Vec::with_capacity(chain.filters.len());
        for filter in &chain.filters {
            filters.push(filter.get(&self.plugins).await?.clone());
        }
        let (caller, index) = (fetch.caller, partition.id().index);
        let context = Context {
            topic: name,
            partition: index,
            principal: &caller.principal,
            client_id: &caller.client_id,
        };
        let reader = (!chain.view.skip_markers && !fetch.wants_skip_markers)
            .then(|| (caller.principal.clone(), caller.client_id.clone(), index, spec.offset));
        let known = reader.as_ref().and_then(|reader| chain.dropped_runs.0.lock().remove(reader));
        let next_offset = known.unwrap_or(spec.offset).min(end).max(spec.offset);
        let mut scan = Scan {
            chain,
            filters,
            context,
            spec,
            until,
            chunks: Vec::new(),
            size_bytes: 0,
            next_offset,
            dropped: None,
        };
        let outcome = self.scan(&mut scan, fetch, partition, end).await;
        match (reader, scan.dropped) {
            (None, Some(dropped)) => scan.chunks.push(Chunk::Memory(skip_marker(&dropped))),
            (Some(reader), _) if scan.chunks.is_empty() && scan.next_offset > spec.offset => {
                let mut runs = chain.dropped_runs.0.lock();
                if runs.len() >= MAX_DROPPED_RUNS {
                    runs.retain(|_, _| fastrand::bool());
                }
                runs.insert(reader, scan.next_offset);
            }
            _ => {}
        }
        // What came before a failure is delivered, and the next fetch meets the failure first.
        match outcome {
            Err(error) if scan.chunks.is_empty() => Err(error),
            _ => Ok((scan.chunks, scan.next_offset)),
        }
    }

    async fn scan(
        &self,
        scan: &mut Scan<'_>,
        fetch: &Fetch<'_>,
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
            let _turn = scan.chain.scan_turns.0.take(1).await;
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
                let (kept, judged) = self.filter(scan, fetch, &bytes, batch).await?;
                let chunk = match kept {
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

    /// Also returns the batch's header, cut to end at the last record that was judged.
    async fn filter(
        &self,
        scan: &Scan<'_>,
        fetch: &Fetch<'_>,
        source: &Bytes,
        batch: Batch<'_>,
    ) -> Result<(Kept, BatchHeader), ApiError> {
        let header = batch.header;
        if header.is_control() {
            return Ok((Kept::Whole, header));
        }
        let damaged = |damage: tidegate_protocol::records::BatchError| {
            tracing::error!(view = scan.context.topic, partition = scan.context.partition, offset = %header.base_offset, "cannot filter a batch: {damage}");
            ApiError::from(ErrorCode::KAFKA_STORAGE_ERROR)
        };
        // A rewritten or dropped batch would hide damage from the consumer's own check.
        batch.verify_crc().map_err(damaged)?;
        let codec = header.compression().map_err(damaged)?;
        let all = self.inflater.inflate(codec, source, batch.payload()).await.map_err(damaged)?;
        // A reply with only records below the fetch offset makes some clients creep.
        let earlier = Records::new(&all)
            .flatten()
            .take_while(|record| record.offset(&header) < scan.next_offset);
        let (skipped, skipped_bytes) =
            earlier.fold((0, 0), |(count, bytes), record| (count + 1, bytes + record.raw.len()));
        let mut input = tidegate_plugin_api::Batch::stored(&header, &all[skipped_bytes..]);
        input.count = input.count.saturating_sub(skipped);
        if input.count == 0 {
            return Ok((Kept::Nothing, header));
        }
        let on_error = if scan.chain.view.on_error == OnError::Drop {
            OnFilterError::Drop
        } else {
            OnFilterError::Fail
        };
        let mut observe = |call: FilterCall<'_>| {
            let filter = &scan.chain.filters[call.step];
            filter.counters.add_call(call.records, call.elapsed);
            filter.counters.add_refusals(call.dropped as usize);
            if let Some(failure) = call.failure {
                filter.counters.add_failure();
                let what = format!(
                    "plugin {} {failure}, in partition {} at offset {}",
                    filter.plugin_name, scan.context.partition, header.base_offset
                );
                filter.log_for(LogLevel::Error, fetch.caller, &what);
            }
        };
        let Judged { survivors, stopped_after } =
            run_chain(&scan.filters, scan.context, input, on_error, &mut observe)
                .await
                .map_err(|_| ErrorCode::KAFKA_STORAGE_ERROR)?;
        let last_offset_delta = stopped_after.unwrap_or(header.last_offset_delta);
        let header = BatchHeader { last_offset_delta, ..header };
        let (records, count) = match &survivors {
            Survivors::None => return Ok((Kept::Nothing, header)),
            Survivors::All if skipped == 0 => return Ok((Kept::Whole, header)),
            Survivors::All => (input.records, input.count),
            Survivors::Some { records, count } => (&records[..], *count),
        };
        let mut bytes = vec![0; BatchHeader::SIZE];
        codec.compress(records, &mut bytes);
        let header = reseal(
            BatchHeader { record_count: count as i32, ..header },
            &bytes[BatchHeader::SIZE..],
        );
        bytes[..BatchHeader::SIZE].copy_from_slice(&header.to_bytes());
        Ok((Kept::Rewritten(bytes), header))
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
