//! Runs a view's filters on one stored batch, and builds a batch of the records that they keep.

use std::sync::Arc;

use bytes::Bytes;
use tidegate_metadata::OnError;
use tidegate_plugin_api::{
    ChainFailure, ChainResult, Context, FilterCall, KeptRecords, LogLevel, OnFilterError, Plugin,
    run_chain,
};
use tidegate_protocol::records::{Batch, BatchError, BatchHeader, Compression, Records, with_crc};
use tidegate_protocol::{ApiError, ErrorCode, Offset};

use crate::caller::Caller;
use crate::compression::{CompressionPool, Decompressed};
use crate::plugins::FilterChain;

/// A view's filters, loaded, for one reader of one partition.
pub(super) struct Filters<'a> {
    pub chain: &'a FilterChain,
    pub plugins: Vec<Arc<dyn Plugin>>,
    pub caller: &'a Caller,
    pub context: Context<'a>,
    /// Whether an error may include a filter's own message, which can quote a record.
    pub shows_details: bool,
}

#[derive(Clone)]
pub(super) enum Kept {
    Whole,
    Rewritten(Bytes),
    Nothing,
}

/// What the filters made of one batch.
#[derive(Clone)]
pub(super) struct Filtered {
    pub stored: BatchHeader,
    /// The header, shortened to end at the last record that the filters saw.
    pub judged: BatchHeader,
    pub kept: Kept,
    /// Whether a call failed on the way. Another try might then keep other records.
    pub had_failure: bool,
}

impl Filters<'_> {
    /// Filters the records from offset `from` on. `batch` must be a slice of `source`.
    pub async fn apply(
        &self,
        compression: &CompressionPool,
        source: &Bytes,
        batch: Batch<'_>,
        from: Offset,
    ) -> Result<Filtered, ApiError> {
        let header = batch.header;
        let unfiltered =
            |kept| Filtered { stored: header, judged: header, kept, had_failure: false };
        if header.is_control() {
            return Ok(unfiltered(Kept::Whole));
        }
        let Context { topic: view, partition, .. } = self.context;
        let damaged = |damage: BatchError| {
            tracing::error!(view, partition, offset = %header.base_offset, "cannot filter a batch: {damage}");
            ApiError::from(ErrorCode::KAFKA_STORAGE_ERROR)
        };
        // Check the CRC here. Once the batch is rewritten or dropped, the consumer cannot detect
        // damage.
        batch.verify_crc().map_err(damaged)?;
        let codec = header.compression().map_err(damaged)?;
        let all = compression.decompress(codec, source, batch.payload()).await.map_err(damaged)?;
        // Leave out the records below the fetch offset. If a reply has only such records, some
        // clients advance by just one offset per fetch.
        let input = records_from(&header, &all, from);
        let skipped_bytes = all.len() - input.records.len();
        if input.count == 0 {
            return Ok(unfiltered(Kept::Nothing));
        }
        let (ChainResult { survivors, stopped_after }, had_failure) =
            self.run_filters(input).await?;
        let last_offset_delta = stopped_after.unwrap_or(header.last_offset_delta);
        let header = BatchHeader { last_offset_delta, ..header };
        let filtered = |kept, judged| Filtered { stored: batch.header, judged, kept, had_failure };
        let fewer;
        let (records, start, count) = match survivors {
            KeptRecords::None => return Ok(filtered(Kept::Nothing, header)),
            KeptRecords::All if skipped_bytes == 0 => return Ok(filtered(Kept::Whole, header)),
            KeptRecords::All => (&all, skipped_bytes, input.count),
            KeptRecords::Some { records, count } => {
                fewer = Decompressed::Shared(records.into());
                (&fewer, 0, count)
            }
        };
        let header = BatchHeader { record_count: count as i32, ..header };
        let encoding =
            compression.compress(codec, records, move |all| encode(header, codec, &all[start..]));
        let (bytes, header) = encoding.await.map_err(damaged)?;
        Ok(filtered(Kept::Rewritten(bytes.into_boxed_slice().into()), header))
    }

    /// Runs the chain, and counts and logs its calls. Also returns whether any of them failed.
    async fn run_filters(
        &self,
        input: tidegate_plugin_api::Batch<'_>,
    ) -> Result<(ChainResult, bool), ApiError> {
        let place =
            || format!(", in partition {} at offset {}", self.context.partition, input.base_offset);
        let mut had_failure = false;
        let mut observe = |call: FilterCall<'_>| {
            let filter = &self.chain.filters[call.step];
            filter.counters.add_call(call.records, call.elapsed);
            filter.counters.add_refusals(call.dropped as usize);
            filter.counters.add_rewrites(call.rewritten);
            if let Some((count, reason)) = call.unreadable {
                let what = format!(
                    "dropped {count} of {} records{}; the first: {reason}",
                    call.records,
                    place()
                );
                filter.log_for(LogLevel::Warn, self.caller, &what);
            }
            if let Some(failure) = call.failure {
                had_failure = true;
                filter.note_failure(self.caller, failure, &place());
            }
        };
        let judged =
            run_chain(&self.plugins, self.context, input, on_error(self.chain), &mut observe).await;
        judged.map(|result| (result, had_failure)).map_err(|ChainFailure { step, failure }| {
            let plugin = &self.chain.filters[step].plugin_name;
            let cause = if self.shows_details { failure.to_string() } else { failure.summary() };
            ErrorCode::KAFKA_STORAGE_ERROR.because(format!("plugin {plugin} {cause}{}", place()))
        })
    }
}

pub(super) fn on_error(chain: &FilterChain) -> OnFilterError {
    match chain.view.on_error {
        OnError::Drop => OnFilterError::Drop,
        _ => OnFilterError::Fail,
    }
}

/// The records of a stored batch that are at `from` or after. `all` is its payload, decompressed.
pub(crate) fn records_from<'a>(
    header: &BatchHeader,
    all: &'a [u8],
    from: Offset,
) -> tidegate_plugin_api::Batch<'a> {
    let earlier = Records::new(all).flatten().take_while(|record| record.offset(header) < from);
    let (skipped, skipped_bytes) =
        earlier.fold((0, 0), |(count, bytes), record| (count + 1, bytes + record.raw.len()));
    let mut rest = tidegate_plugin_api::Batch::stored(header, &all[skipped_bytes..]);
    rest.count = rest.count.saturating_sub(skipped);
    rest
}

fn encode(header: BatchHeader, codec: Compression, records: &[u8]) -> (Vec<u8>, BatchHeader) {
    let mut bytes = Vec::with_capacity(BatchHeader::SIZE + records.len());
    bytes.resize(BatchHeader::SIZE, 0);
    codec.compress(records, &mut bytes);
    let header = with_crc(header, &bytes[BatchHeader::SIZE..]);
    bytes[..BatchHeader::SIZE].copy_from_slice(&header.to_bytes());
    (bytes, header)
}
