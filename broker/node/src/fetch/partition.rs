//! What one partition adds to a fetch reply.

use std::ops::Range;
use std::sync::Arc;

use tidegate_cluster::{Isolation, ReadSpec, Snapshot, TopicKey, Watcher};
use tidegate_metadata::{AclOperation, PartitionId};
use tidegate_protocol::messages::fetch::{AbortedTransaction, EpochEndOffset, PartitionData};
use tidegate_protocol::wire::RecordSet;
use tidegate_protocol::{ApiError, ErrorCode, Offset};
use tidegate_storage::Chunk;
use tokio::time::Instant;

use super::session::Entry;
use super::view::{ViewRead, has_expired};
use super::{Fetch, Room, unreadable};
use crate::Node;

/// No topic's name is longer.
const MAX_NAME_BYTES: usize = 249;
const FIRST_VERSION_WITH_STORAGE_ERROR: i16 = 6;

#[derive(Default)]
pub(super) struct Found {
    pub data: PartitionData,
    pub chunks: Vec<Chunk>,
    /// Whether the reply should go without waiting for more bytes.
    pub is_urgent: bool,
    /// An error that waits out the fetch. Sent at once, it would have clients fetch in a tight loop.
    pub is_held: bool,
    /// Whether records are left that found no room.
    pub has_more: bool,
    /// For tracing: the name that the client used, and what it gets.
    pub delivered: Option<(Arc<str>, PartitionId, Range<Offset>)>,
}

impl Found {
    pub fn size_bytes(&self) -> usize {
        self.chunks.iter().map(Chunk::size_bytes).sum()
    }
}

impl Node {
    pub(super) async fn read_partition(
        &self,
        fetch: &Fetch<'_>,
        snapshot: &Snapshot,
        entry: &mut Entry,
        watcher: &Arc<Watcher>,
        room: Room,
    ) -> Found {
        let mut found =
            self.try_read(fetch, snapshot, entry, watcher, room).await.unwrap_or_else(|error| {
                let is_held = error.code == ErrorCode::KAFKA_STORAGE_ERROR;
                let error_code = if is_held && fetch.version < FIRST_VERSION_WITH_STORAGE_ERROR {
                    ErrorCode::NOT_LEADER_OR_FOLLOWER
                } else {
                    error.code
                };
                let error_message = error.message.filter(|_| is_held && fetch.wants_skip_markers);
                Found {
                    data: PartitionData { error_code, error_message, ..Default::default() },
                    is_urgent: !is_held,
                    is_held,
                    ..Found::default()
                }
            });
        found.data.partition_index = entry.wanted.partition;
        found
    }

    async fn try_read(
        &self,
        fetch: &Fetch<'_>,
        snapshot: &Snapshot,
        entry: &mut Entry,
        watcher: &Arc<Watcher>,
        room: Room,
    ) -> Result<Found, ApiError> {
        let (image, wanted) = (&snapshot.image, &entry.wanted);
        let name = match &entry.topic {
            // Looking up a huge name for each of its partitions would hold the worker for minutes.
            TopicKey::Name(name) if name.len() > MAX_NAME_BYTES => {
                return Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.into());
            }
            TopicKey::Name(name) => name,
            TopicKey::Id(id) => image.names.get(id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?,
        };
        self.authorize_topic(fetch.caller, AclOperation::Read, name)?;
        if fetch.poses_as_replica {
            return Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED.into());
        }
        let view = image.views.get(name);
        let topic = snapshot
            .topic(view.map_or(name, |view| &view.topic))
            .ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
        let partition = topic.partition(wanted.partition)?;
        // A view's reader can stand before a dropped run for as long as nothing is kept. If retention
        // passes it there, a reset to the latest offset would skip the kept records that follow.
        let offset = match view {
            Some(_) if wanted.fetch_offset.is_set() => {
                wanted.fetch_offset.max(partition.bounds(wanted.current_leader_epoch)?.log_start)
            }
            _ => wanted.fetch_offset,
        };
        if wanted.last_fetched_epoch.is_set() && offset == wanted.fetch_offset {
            let (epoch, end_offset) = partition
                .end_of_epoch(wanted.last_fetched_epoch, wanted.current_leader_epoch)?
                .ok_or(ErrorCode::OFFSET_OUT_OF_RANGE)?;
            if epoch < wanted.last_fetched_epoch || end_offset < offset {
                let data = PartitionData {
                    diverging_epoch: EpochEndOffset { epoch, end_offset },
                    ..Default::default()
                };
                entry.told = None;
                return Ok(Found { data, is_urgent: true, ..Found::default() });
            }
        }
        let max_bytes = room.bytes.min(wanted.partition_max_bytes.max(0) as usize);
        let spec = ReadSpec {
            offset,
            max_bytes,
            first_batch: room.first_batch,
            isolation: fetch.isolation,
            leader_epoch: wanted.current_leader_epoch,
        };
        let read = partition.read(spec, entry.watch(watcher, partition.id())).map_err(|error| {
            // Retention has moved on since the offset was chosen. Every client retries after this code.
            let must_retry = view.is_some() && has_expired(partition, offset, &error);
            if must_retry { ErrorCode::NOT_LEADER_OR_FOLLOWER.into() } else { error }
        })?;
        entry.watched = Some(partition.id());
        let end = read.bounds.end(fetch.isolation);
        let (chunks, next_offset) = match view {
            Some(view) => {
                let read =
                    ViewRead { name: &view.name, partition, spec, end, until: room.scan_until };
                Box::pin(self.read_view(fetch, image, read)).await?
            }
            None => {
                match read.job.run().await.map_err(|error| unreadable(partition.name(), error))? {
                    Some(located) => (vec![Chunk::File(located.range)], located.next_offset),
                    None => (Vec::new(), offset),
                }
            }
        };
        let has_more = next_offset < end;
        let is_urgent = match view {
            Some(_) => {
                !chunks.is_empty()
                    || has_more && (next_offset > offset || Instant::now() >= room.scan_until)
            }
            None => has_more && next_offset > offset,
        };
        let mut found = Found { is_urgent, chunks, has_more, ..Found::default() };
        found.data.high_watermark = read.bounds.high_watermark;
        found.data.last_stable_offset = read.bounds.last_stable;
        found.data.log_start_offset = read.bounds.log_start;
        if fetch.isolation == Isolation::ReadCommitted {
            let aborted = if found.chunks.is_empty() {
                Vec::new()
            } else {
                match partition.aborted_transactions(&read.bounds, offset, next_offset) {
                    Some(aborted) => aborted,
                    // The log has moved on under the read. The client asks again at once.
                    None => {
                        (found.chunks, found.is_urgent, found.has_more) = (Vec::new(), true, true);
                        Vec::new()
                    }
                }
            };
            let aborted = aborted.into_iter().map(|one| AbortedTransaction {
                producer_id: one.producer_id,
                first_offset: one.first_offset,
            });
            found.data.aborted_transactions = Some(aborted.collect());
        }
        if !found.chunks.is_empty() {
            found.data.records = RecordSet::Deferred(found.size_bytes());
            let name = view.map_or(&topic.topic.name, |view| &view.name);
            found.delivered =
                self.tracer.as_ref().map(|_| (name.clone(), partition.id(), offset..next_offset));
        }
        Ok(found)
    }
}
