//! Reads the committed records of a topic or a view.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result};
use tidegate_client::MAX_REPLY_BYTES;
use tidegate_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic, PartitionData};
use tidegate_protocol::messages::list_offsets::{
    ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic,
};
use tidegate_protocol::records::Batches;
use tidegate_protocol::{ErrorCode, Offset, Timestamp};

use super::record::JsonRecord;
use super::{KafkaFlags, MissingTopic, TopicClient, check};
use crate::flags::ClientFlags;

const READ_COMMITTED: i8 = 1;
const PARTITION_MAX_BYTES: i32 = 1 << 20;
const FETCH_MAX_BYTES: i32 = 16 << 20;
/// Shared between the leaders, which are asked in turn.
const POLL_MS: i32 = 500;

/// The next offset to read in each partition.
pub type Positions = BTreeMap<i32, Offset>;

/// Either end of a log, as ListOffsets names it.
#[derive(Clone, Copy)]
pub enum End {
    Earliest = -2,
    Latest = -1,
}

pub struct Reader {
    pub(super) topic: TopicClient,
    pub positions: Positions,
}

impl Reader {
    /// The reader has no partitions until `positions` is set.
    pub async fn open(name: &str, kafka: &KafkaFlags, client: &ClientFlags) -> Result<Self> {
        let topic = TopicClient::open(name, MissingTopic::Fail, kafka, client).await?;
        Ok(Self { topic, positions: Positions::new() })
    }

    pub fn partition_count(&self) -> u32 {
        self.topic.leaders.len() as u32
    }

    /// Looks up one end of one partition, or of all of them.
    pub async fn offsets(&mut self, end: End, only: Option<i32>) -> Result<Positions> {
        let mut offsets = Positions::new();
        for partition in only.map_or(0..=self.partition_count() as i32 - 1, |it| it..=it) {
            let lookup = self.topic.retry(async |topic| list_offset(topic, partition, end).await);
            offsets.insert(partition, lookup.await?);
        }
        Ok(offsets)
    }

    /// Takes on every partition that has no position yet, at its start.
    pub async fn add_new_partitions(&mut self) -> Result<()> {
        self.topic.retry(TopicClient::refresh).await?;
        for partition in self.positions.len() as i32..self.partition_count() as i32 {
            let start = self.offsets(End::Earliest, Some(partition)).await?;
            self.positions.extend(start);
        }
        Ok(())
    }

    /// Whether every partition is read up to its offset in `ends`.
    pub fn has_reached(&self, ends: &Positions) -> bool {
        self.positions.iter().all(|(partition, position)| Some(position) >= ends.get(partition))
    }

    /// Waits briefly for up to `limit` records, and moves the positions past them.
    pub async fn poll(&mut self, limit: usize) -> Result<Vec<JsonRecord>> {
        let (positions, mut records) = (&mut self.positions, Vec::new());
        let fetching = self.topic.retry(async |topic| {
            match fetch(topic, positions, limit, &mut records).await {
                // What one partition gave is not held back by another's trouble.
                Err(_) if !records.is_empty() => Ok(()),
                outcome => outcome,
            }
        });
        fetching.await.map(|()| records)
    }
}

async fn list_offset(topic: &mut TopicClient, partition_index: i32, end: End) -> Result<Offset> {
    let timestamp = Timestamp(end as i64);
    let partitions =
        vec![ListOffsetsPartition { partition_index, timestamp, ..Default::default() }];
    let request = ListOffsetsRequest {
        isolation_level: READ_COMMITTED,
        topics: vec![ListOffsetsTopic { name: topic.name.clone(), partitions }],
        ..Default::default()
    };
    let reply = topic.call(&topic.leader(partition_index)?, &request).await?;
    let found = reply.topics.iter().flat_map(|topic| &topic.partitions).next();
    let found = found.context("the broker's reply leaves out the partition")?;
    check(found.error_code, None).with_context(|| format!("cannot read {}", topic.name))?;
    Ok(found.offset)
}

async fn fetch(
    topic: &mut TopicClient,
    positions: &mut Positions,
    limit: usize,
    records: &mut Vec<JsonRecord>,
) -> Result<()> {
    let mut by_leader = BTreeMap::<_, Vec<_>>::new();
    for (&partition, &fetch_offset) in &*positions {
        by_leader.entry(topic.leader(partition)?).or_default().push(FetchPartition {
            partition,
            fetch_offset,
            partition_max_bytes: PARTITION_MAX_BYTES,
            ..Default::default()
        });
    }
    let wait_ms = POLL_MS / by_leader.len().max(1) as i32;
    for (leader, partitions) in by_leader {
        let request = FetchRequest {
            max_wait_ms: if records.is_empty() { wait_ms } else { 0 },
            min_bytes: 1,
            max_bytes: FETCH_MAX_BYTES,
            isolation_level: READ_COMMITTED,
            topics: vec![FetchTopic { topic: topic.name.clone(), topic_id: topic.id, partitions }],
            ..Default::default()
        };
        let reply = topic.call(&leader, &request).await?;
        check(reply.error_code, None)?;
        for data in reply.responses.into_iter().flat_map(|topic| topic.partitions) {
            let partition = data.partition_index;
            let Some(position) = positions.get_mut(&partition) else { continue };
            if data.error_code == ErrorCode::OFFSET_OUT_OF_RANGE {
                let earliest = list_offset(topic, partition, End::Earliest).await?;
                eprintln!(
                    "partition {partition} has no offset {position}; going on from {earliest}"
                );
                *position = earliest;
                continue;
            }
            decode(data, position, limit, records)
                .with_context(|| format!("cannot read {}-{partition}", topic.name))?;
        }
    }
    Ok(())
}

fn decode(
    data: PartitionData,
    position: &mut Offset,
    limit: usize,
    records: &mut Vec<JsonRecord>,
) -> Result<()> {
    check(data.error_code, None)?;
    let mut aborts = data.aborted_transactions.unwrap_or_default().into_iter().peekable();
    let (mut aborting, mut scratch) = (HashSet::new(), Vec::new());
    let bytes = data.records.into_bytes();
    for batch in Batches::new(&bytes) {
        let batch = batch?;
        let header = batch.header;
        batch.verify_crc()?;
        while let Some(abort) = aborts.next_if(|it| it.first_offset <= header.last_offset()) {
            aborting.insert(abort.producer_id);
        }
        if header.is_control() {
            aborting.remove(&header.producer_id);
        } else if !(header.is_transactional() && aborting.contains(&header.producer_id)) {
            for record in batch.records(&mut scratch, MAX_REPLY_BYTES)? {
                let record = record?;
                if records.len() >= limit {
                    return Ok(());
                }
                if record.offset(&header) >= *position {
                    records.push(JsonRecord::new(data.partition_index, &header, &record));
                    *position = record.offset(&header) + 1;
                }
            }
        }
        *position = header.next_offset().max(*position);
    }
    Ok(())
}
