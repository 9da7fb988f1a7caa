//! Stages 2 to 6, which read one partition.

use std::sync::Arc;

use tidegate_cluster::{Bounds, Isolation, Partition, Read, ReadSpec, Snapshot, TopicKey, Watcher};
use tidegate_metadata::{AclOperation, Image};
use tidegate_protocol::messages::fetch::{AbortedTransaction, EpochEndOffset, PartitionData};
use tidegate_protocol::{ApiError, ErrorCode, Offset};
use tidegate_storage::Chunk;
use tokio::time::Instant;

use super::empty_batches::{may_misread_empty_batches, without_empty_batches};
use super::open::{FetchContext, Round};
use super::result::PartitionResult;
use super::session::Entry;
use crate::auth::Authorizer;
use crate::views::{NextRead, ViewRead, ViewScanner, has_expired, unreadable};

/// No topic's name is longer.
const MAX_NAME_BYTES: usize = 249;

/// What one entry of a fetch reads from.
pub(super) struct Source<'a> {
    image: &'a Arc<Image>,
    /// The name of the view, or else of the topic.
    pub name: &'a Arc<str>,
    is_view: bool,
    is_leader: bool,
    pub partition: &'a Arc<Partition>,
    offset: Offset,
}

/// Stage 2: authorizes the name, and finds the partition and the offset to read from.
pub(super) fn resolve<'a>(
    authorizer: &Authorizer,
    fetch: &FetchContext<'_>,
    snapshot: &'a Snapshot,
    me: tidegate_protocol::NodeId,
    entry: &Entry,
) -> Result<Source<'a>, ApiError> {
    let (image, wanted) = (&snapshot.image, &entry.wanted);
    let name = match &entry.topic {
        // Refuse a huge name early. Looking it up for each of its partitions would block the
        // thread for minutes.
        TopicKey::Name(name) if name.len() > MAX_NAME_BYTES => {
            return Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.into());
        }
        TopicKey::Name(name) => name,
        TopicKey::Id(id) => image.names.get(id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?,
    };
    authorizer.authorize_topic(fetch.caller, AclOperation::Read, name)?;
    if fetch.poses_as_replica {
        return Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED.into());
    }
    let view = image.views.get(name);
    let topic = snapshot
        .topic(view.map_or(name, |view| &view.topic))
        .ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
    let partition = topic.partition(wanted.partition)?;
    let is_leader = topic.topic.partition(wanted.partition).is_some_and(|it| it.leader == me);
    if !is_leader && fetch.rack.is_none() {
        // The partition knows best which error sends the client to the leader.
        partition.bounds(wanted.current_leader_epoch)?;
    }
    // A view's reader stays at its offset for as long as the filters drop everything. If
    // retention passes that offset, read from the log's start. An error would make the client
    // reset to the latest offset, and skip the kept records in between.
    let offset = match view {
        Some(_) if wanted.fetch_offset.is_set() && is_leader => {
            wanted.fetch_offset.max(partition.start_for_consumer(wanted.current_leader_epoch)?)
        }
        _ => wanted.fetch_offset,
    };
    let name = view.map_or(&topic.topic.name, |view| &view.name);
    Ok(Source { image, name, is_view: view.is_some(), is_leader, partition, offset })
}

/// Stage 3: if the client has read records that this log does not have, says where the two diverge.
pub(super) fn check_replica(
    source: &Source<'_>,
    entry: &mut Entry,
) -> Result<Option<PartitionResult>, ApiError> {
    let wanted = &entry.wanted;
    if !wanted.last_fetched_epoch.is_set() || source.offset != wanted.fetch_offset {
        return Ok(None);
    }
    let found = source
        .partition
        .end_of_epoch_for_consumer(wanted.last_fetched_epoch, wanted.current_leader_epoch)?;
    if found.is_some_and(|(epoch, end)| epoch >= wanted.last_fetched_epoch && end >= source.offset)
    {
        return Ok(None);
    } else if !source.is_leader {
        // It may only be behind.
        return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER.into());
    }
    let (epoch, end_offset) = found.ok_or(ErrorCode::OFFSET_OUT_OF_RANGE)?;
    entry.last_sent = None;
    let data = PartitionData {
        diverging_epoch: EpochEndOffset { epoch, end_offset },
        ..Default::default()
    };
    Ok(Some(PartitionResult { data, is_urgent: true, ..Default::default() }))
}

/// Also stage 3: names a replica in the consumer's rack, and sends no records.
pub(super) fn redirect(
    fetch: &FetchContext<'_>,
    source: &Source<'_>,
    entry: &mut Entry,
) -> Result<Option<PartitionResult>, ApiError> {
    let Some(rack) = fetch.rack.as_ref().filter(|_| source.is_leader) else { return Ok(None) };
    let Some(preferred_read_replica) = super::nearest::nearest_follower(
        source.image,
        source.partition,
        source.offset,
        rack,
        &fetch.caller.listener,
    ) else {
        return Ok(None);
    };
    let bounds = source.partition.bounds(entry.wanted.current_leader_epoch)?;
    // A view's reader whose offset has expired is moved on by the leader.
    if !(bounds.log_start..=bounds.high_watermark).contains(&entry.wanted.fetch_offset) {
        return Ok(None);
    }
    entry.last_sent = None;
    let data = PartitionData { preferred_read_replica, ..watermarks(&bounds) };
    // The entry stays active, because a consumer that comes back at the same offset does not name it.
    Ok(Some(PartitionResult { data, is_urgent: true, has_more: true, ..Default::default() }))
}

fn watermarks(bounds: &Bounds) -> PartitionData {
    PartitionData {
        high_watermark: bounds.high_watermark,
        last_stable_offset: bounds.last_stable,
        log_start_offset: bounds.log_start,
        ..Default::default()
    }
}

/// Stage 4: checks that this replica may be read, begins the read, and leaves a watch on the partition.
pub(super) fn locate(
    fetch: &FetchContext<'_>,
    source: &Source<'_>,
    entry: &mut Entry,
    watcher: &Arc<Watcher>,
    round: &Round,
) -> Result<(ReadSpec, Read), ApiError> {
    let Source { partition, offset, is_view, .. } = *source;
    let spec = ReadSpec {
        offset,
        max_bytes: round.remaining_bytes.min(entry.wanted.partition_max_bytes.max(0) as usize),
        first_batch: round.first_batch,
        isolation: fetch.isolation,
        leader_epoch: entry.wanted.current_leader_epoch,
    };
    let read = partition.read_for_consumer(spec, entry.watch(watcher, partition.id())).map_err(
        |error| {
            // Retention has passed the offset since stage 2 chose it. Every client retries this code.
            let must_retry = is_view && has_expired(partition, offset, &error);
            if must_retry { ErrorCode::NOT_LEADER_OR_FOLLOWER.into() } else { error }
        },
    )?;
    entry.watched = Some(partition.id());
    Ok((spec, read))
}

/// Stage 5: finds the records as a range of a file, or for a view runs the filters.
pub(super) async fn read_records(
    views: &ViewScanner,
    fetch: &FetchContext<'_>,
    source: &Source<'_>,
    spec: &ReadSpec,
    bounds: &Bounds,
    job: tidegate_cluster::PendingRead,
    round: &Round,
) -> Result<PartitionResult, ApiError> {
    let Source { image, name, is_view, partition, offset, .. } = *source;
    let (end, time) = (bounds.end(fetch.isolation), &round.scan_time);
    let (chunks, next_offset) = if is_view {
        let FetchContext { caller, version, wants_skip_markers, .. } = *fetch;
        let read = ViewRead {
            caller,
            reader: &caller.into(),
            version,
            wants_skip_markers,
            name,
            partition,
            spec: *spec,
            end,
            time,
        };
        Box::pin(views.read(image, read)).await?
    } else {
        match job.run().await.map_err(|error| unreadable(partition.name(), error))? {
            Some(located)
                if located.may_have_empty_batches
                    && may_misread_empty_batches(fetch.caller, fetch.version) =>
            {
                Box::pin(without_empty_batches(partition, spec, located, end)).await?
            }
            Some(located) => (vec![Chunk::File(located.range)], located.next_offset),
            None => (Vec::new(), offset),
        }
    };
    let (has_more, has_advanced) = (next_offset < end, next_offset > offset);
    let is_urgent = if is_view {
        !chunks.is_empty() || has_more && (has_advanced || Instant::now() >= time.end())
    } else {
        has_more && has_advanced
    };
    let next_read = (is_view && has_more && has_advanced).then(|| NextRead {
        name: name.clone(),
        partition: partition.clone(),
        spec: ReadSpec { offset: next_offset, ..*spec },
        end,
    });
    Ok(PartitionResult {
        data: watermarks(bounds),
        next_read: next_read.map(Box::new),
        chunks,
        offsets: offset..next_offset,
        is_urgent,
        has_more,
        ..Default::default()
    })
}

/// Stage 6: under `read_committed`, lists the aborted transactions among the records that were
/// read.
pub(super) fn list_aborted(
    fetch: &FetchContext<'_>,
    source: &Source<'_>,
    bounds: &Bounds,
    result: &mut PartitionResult,
) {
    if fetch.isolation != Isolation::ReadCommitted {
        return;
    }
    let listed = result.data.aborted_transactions.insert(Vec::new());
    if result.chunks.is_empty() {
        return;
    }
    match source.partition.aborted_transactions(bounds, result.offsets.start, result.offsets.end) {
        Some(aborted) => {
            let aborted = aborted.into_iter().map(|one| AbortedTransaction {
                producer_id: one.producer_id,
                first_offset: one.first_offset,
            });
            *listed = aborted.collect();
        }
        // The log has changed since stage 4. Send no records, and the client asks again at once.
        None => (result.chunks, result.is_urgent, result.has_more) = (Vec::new(), true, true),
    }
}
