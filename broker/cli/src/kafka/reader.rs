//! Reads the committed records of a topic or a view.

use std::collections::{BTreeMap, HashSet};
use std::time::Instant;

use anyhow::{Context, Result};
use tidegate_client::MAX_REPLY_BYTES;
use tidegate_proto::read_records_request::Start;
use tidegate_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic, PartitionData};
use tidegate_protocol::messages::list_offsets::{
    ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic,
};
use tidegate_protocol::records::Batches;
use tidegate_protocol::{ErrorCode, Offset, Timestamp};

use super::record::JsonRecord;
use super::{KafkaFlags, MissingTopic, RETRY_FOR, RETRY_PAUSE, TopicClient, check, is_retriable};
use crate::flags::ClientFlags;
use crate::output;

const READ_COMMITTED: i8 = 1;
const PARTITION_MAX_BYTES: i32 = 1 << 20;
const FETCH_MAX_BYTES: i32 = 16 << 20;
/// The wait of one poll. It is divided among the leaders, which are asked one after another.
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
    /// The partitions whose last fetch failed, each with the time at which it began to fail.
    failing_since: BTreeMap<i32, Instant>,
    /// An error that ends the reading. It is returned after the records that were fetched with it.
    fatal: Option<anyhow::Error>,
}

impl Reader {
    /// The reader has no partitions until `positions` is set.
    pub async fn open(name: &str, kafka: &KafkaFlags, client: &ClientFlags) -> Result<Self> {
        let topic = TopicClient::open(name, MissingTopic::Fail, kafka, client).await?;
        Ok(Self { topic, positions: Positions::new(), failing_since: BTreeMap::new(), fatal: None })
    }

    pub fn partition_count(&self) -> u32 {
        self.topic.leaders.len() as u32
    }

    /// Looks up one end of one partition, or of all of them.
    pub async fn offsets(&mut self, end: End, only: Option<i32>) -> Result<Positions> {
        let mut offsets = Positions::new();
        for partition in only.map_or(0..=self.partition_count() as i32 - 1, |it| it..=it) {
            let lookup =
                self.topic.retry(async |topic| list_offset(topic, partition, end as i64).await);
            offsets.insert(partition, lookup.await?);
        }
        Ok(offsets)
    }

    /// Looks up where to start in each partition of `ends`, and goes no further than those.
    pub async fn offsets_from(&mut self, start: Start, ends: &Positions) -> Result<Positions> {
        let (time, least) = match start {
            Start::Offset(offset) => (End::Earliest as i64, Offset(offset)),
            Start::TimeUnixMs(ms) => (ms.max(0), Offset::ZERO),
        };
        let mut offsets = Positions::new();
        for (&partition, &end) in ends {
            let lookup = self.topic.retry(async |topic| list_offset(topic, partition, time).await);
            let found = lookup.await?;
            offsets.insert(partition, if found.is_set() { found.max(least.min(end)) } else { end });
        }
        Ok(offsets)
    }

    /// Starts reading each partition that has no position yet, from its earliest offset.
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

    /// Waits briefly for up to `limit` records, and moves the positions past them. A failing
    /// partition does not hold up the others. Its failure is returned if it is not retriable, or
    /// once it has lasted [`RETRY_FOR`].
    pub async fn poll(&mut self, limit: usize) -> Result<Vec<JsonRecord>> {
        if let Some(error) = self.fatal.take() {
            return Err(error);
        }
        if !self.failing_since.is_empty() {
            self.topic.refresh_if_possible().await?;
        }
        let (by_leader, mut records) = (self.partitions_by_leader(), Vec::new());
        let wait_ms = POLL_MS / by_leader.len().max(1) as i32;
        for (leader, partitions) in by_leader {
            let wait_ms = if records.is_empty() { wait_ms } else { 0 };
            match self.fetch(&leader, &partitions, wait_ms).await {
                Ok(answers) => {
                    for data in answers {
                        let partition = data.partition_index;
                        match self.take(data, limit, &mut records).await {
                            Ok(()) => drop(self.failing_since.remove(&partition)),
                            Err(error) => self.note_failure(&[partition], error),
                        }
                    }
                }
                Err(error) => self.note_failure(&partitions, error),
            }
        }
        if records.is_empty() && !self.failing_since.is_empty() {
            self.fatal.take().map_or(Ok(()), Err)?;
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        Ok(records)
    }

    fn partitions_by_leader(&mut self) -> BTreeMap<String, Vec<i32>> {
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for partition in Vec::from_iter(self.positions.keys().copied()) {
            match self.topic.leader(partition) {
                Ok(leader) => by_leader.entry(leader).or_default().push(partition),
                Err(error) => self.note_failure(&[partition], error),
            }
        }
        by_leader
    }

    fn note_failure(&mut self, partitions: &[i32], error: anyhow::Error) {
        let now = Instant::now();
        let starts = partitions.iter().map(|&it| *self.failing_since.entry(it).or_insert(now));
        let elapsed = now - starts.min().unwrap_or(now);
        if elapsed >= RETRY_FOR || !is_retriable(&error) {
            self.fatal.get_or_insert(error);
        }
    }

    async fn fetch(
        &mut self,
        leader: &str,
        partitions: &[i32],
        max_wait_ms: i32,
    ) -> Result<Vec<PartitionData>> {
        let partitions = partitions.iter().map(|&partition| FetchPartition {
            partition,
            fetch_offset: self.positions[&partition],
            partition_max_bytes: PARTITION_MAX_BYTES,
            ..Default::default()
        });
        let (topic, topic_id) = (self.topic.name.clone(), self.topic.id);
        let request = FetchRequest {
            max_wait_ms,
            min_bytes: 1,
            max_bytes: FETCH_MAX_BYTES,
            isolation_level: READ_COMMITTED,
            topics: vec![FetchTopic { topic, topic_id, partitions: partitions.collect() }],
            // Without skip markers, the position could not pass records that a view drops at the
            // end of the log.
            wants_skip_markers: true,
            ..Default::default()
        };
        let reply = self.topic.call(leader, &request).await?;
        self.topic.brokers.throttle(leader, reply.throttle_time_ms);
        check(reply.error_code, None)?;
        Ok(reply.responses.into_iter().flat_map(|topic| topic.partitions).collect())
    }

    async fn take(
        &mut self,
        data: PartitionData,
        limit: usize,
        records: &mut Vec<JsonRecord>,
    ) -> Result<()> {
        let partition = data.partition_index;
        let Some(position) = self.positions.get_mut(&partition) else { return Ok(()) };
        if data.error_code == ErrorCode::OFFSET_OUT_OF_RANGE {
            let earliest = list_offset(&mut self.topic, partition, End::Earliest as i64).await?;
            eprintln!("partition {partition} has no offset {position}; going on from {earliest}");
            *position = earliest;
            return Ok(());
        }
        if let Some(cause) = &data.error_message
            && !self.failing_since.contains_key(&partition)
        {
            output::warn(&format!("retrying {}-{partition}: {cause}", self.topic.name));
        }
        // A view reads on from the log's start offset, and may return no batch that would move the
        // position there.
        *position = data.log_start_offset.max(*position);
        decode(data, position, limit, records)
            .with_context(|| format!("cannot read {}-{partition}", self.topic.name))
    }
}

async fn list_offset(topic: &mut TopicClient, partition_index: i32, time: i64) -> Result<Offset> {
    let timestamp = Timestamp(time);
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

fn decode(
    data: PartitionData,
    position: &mut Offset,
    limit: usize,
    records: &mut Vec<JsonRecord>,
) -> Result<()> {
    check(data.error_code, data.error_message.as_deref())?;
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
