//! The load generator. It checks every reply, and the CRC and offsets of every batch that it reads.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use tidegate_client::{ClientConfig, Connection, Sent};
use tidegate_protocol::messages::InitProducerIdRequest;
use tidegate_protocol::messages::create_topics::{
    CreatableTopic, CreatableTopicConfig, CreateTopicsRequest,
};
use tidegate_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic};
use tidegate_protocol::messages::list_offsets::{
    ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic,
};
use tidegate_protocol::messages::produce::{
    PartitionProduceData, ProduceRequest, TopicProduceData,
};
use tidegate_protocol::records::{
    Batch, BatchBuilder, BatchHeader, Batches, Compression, Header, reseal, sequence_after,
};
use tidegate_protocol::wire::Records;
use tidegate_protocol::{Offset, Timestamp};

/// The last version of Produce and of Fetch that takes a topic's name.
const BY_NAME: i16 = 12;
const IN_FLIGHT: usize = 5;
const SETTLE_LIMIT: Duration = Duration::from_secs(120);

/// A topic on a broker.
#[derive(Clone)]
pub struct Target {
    pub address: String,
    pub client: ClientConfig,
    pub process: u32,
    pub topic: String,
    pub partitions: i32,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub records: usize,
    pub value_bytes: usize,
    pub codec: Compression,
    pub connections: usize,
    pub batches_per_request: usize,
}

impl Shape {
    pub const fn of(records: usize) -> Self {
        Self {
            records,
            value_bytes: 1000,
            codec: Compression::None,
            connections: 4,
            batches_per_request: 1,
        }
    }

    /// Values that compress to about half. One record in 100 has the header `region=eu`.
    fn batch(&self) -> Vec<u8> {
        let (mut random, mut builder) =
            (fastrand::Rng::with_seed(1), BatchBuilder::new(self.codec));
        for index in 0..self.records {
            let half: Vec<_> =
                (0..self.value_bytes / 2).map(|_| random.alphanumeric() as u8).collect();
            let region = Header {
                key: b"region",
                value: Some(if index % 100 == 0 { b"eu" } else { b"us" }),
            };
            let key = (index as u32).to_be_bytes();
            builder.push(
                Timestamp(tidegate_compat::now_ms()),
                Some(&key),
                Some(&half.repeat(2)),
                &[region],
            );
        }
        builder.finish()
    }
}

impl Target {
    pub async fn connect(&self) -> Result<Connection> {
        Ok(Connection::connect(&self.address, &self.client).await?)
    }

    /// Creates a topic on the same broker, and waits until all of it has a leader.
    pub async fn create(
        &self,
        topic: &str,
        partitions: i32,
        configs: &[(&str, &str)],
    ) -> Result<Self> {
        let configs = configs.iter().map(|(name, value)| CreatableTopicConfig {
            name: (*name).into(),
            value: Some((*value).into()),
        });
        let topics = vec![CreatableTopic {
            name: topic.into(),
            num_partitions: partitions,
            replication_factor: 1,
            configs: configs.collect(),
            ..Default::default()
        }];
        let mut connection = self.connect().await?;
        let reply = connection
            .call(&CreateTopicsRequest { topics, timeout_ms: 60_000, validate_only: false })
            .await?;
        ensure!(reply.topics[0].error_code.is_ok(), "cannot create {topic}: {:?}", reply.topics[0]);
        let (created, started) =
            (Self { topic: topic.into(), partitions, ..self.clone() }, Instant::now());
        while let Err(error) = created.ends(&mut connection).await {
            ensure!(started.elapsed() < SETTLE_LIMIT, error);
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(created)
    }

    async fn ends(&self, connection: &mut Connection) -> Result<Vec<Offset>> {
        let partitions = (0..self.partitions).map(|partition_index| ListOffsetsPartition {
            partition_index,
            timestamp: Timestamp(-1),
            ..Default::default()
        });
        let topics =
            vec![ListOffsetsTopic { name: self.topic.clone(), partitions: partitions.collect() }];
        let reply = connection.call(&ListOffsetsRequest { topics, ..Default::default() }).await?;
        let ends = reply.topics[0]
            .partitions
            .iter()
            .map(|one| one.error_code.is_ok().then_some(one.offset));
        ends.collect::<Option<_>>().context("a partition has no leader")
    }

    /// Produces until `length` has passed or each connection has sent `most` requests. Returns the
    /// bytes of the values.
    pub async fn produce(&self, shape: Shape, length: Duration, most: usize) -> Result<usize> {
        let (template, started) = (shape.batch(), Instant::now());
        let batch = &Batch::parse(&template)?;
        let connections = (0..shape.connections).map(|first| async move {
            let (mut producer, mut sent) = (Producer::connect(self).await?, 0);
            while sent < most && started.elapsed() < length {
                let spreads = self.partitions as usize > shape.connections;
                let next = first + if spreads { sent * shape.batches_per_request } else { 0 };
                producer
                    .send(
                        batch,
                        (next..next + shape.batches_per_request)
                            .map(|place| place as i32 % self.partitions),
                    )
                    .await?;
                sent += 1;
            }
            producer.await_replies(0).await.map(|()| sent)
        });
        Ok(try_join_all(connections).await?.iter().sum::<usize>()
            * shape.batches_per_request
            * shape.records
            * shape.value_bytes)
    }

    /// Reads partition 0 from its start, again and again, and gives each batch to `look`. Returns
    /// the bytes read and the offsets passed.
    pub async fn fetch(
        &self,
        max_bytes: i32,
        length: Duration,
        mut look: impl FnMut(Batch<'_>),
    ) -> Result<(usize, usize)> {
        let mut reader = Reader {
            target: self,
            connection: self.connect().await?,
            next: Offset::ZERO,
            max_bytes,
        };
        let (end, started, mut bytes, mut offsets) =
            (self.ends(&mut reader.connection).await?[0], Instant::now(), 0, 0);
        while started.elapsed() < length {
            let before = reader.next;
            bytes += reader.read(&mut look).await?;
            offsets += (reader.next - before) as usize;
            if reader.next == end {
                reader.next = Offset::ZERO;
            }
        }
        Ok((bytes, offsets))
    }

    /// Sends five records each millisecond, and returns the 99th percentile of the time from when a
    /// record was due until a consumer had it. Records that are late go in one batch.
    pub async fn latency_p99(&self, length: Duration) -> Result<Duration> {
        const PER_TICK: usize = 5;
        let mut connection = self.connect().await?;
        let next = self.ends(&mut connection).await?[0];
        let (mut reader, mut producer) = (
            Reader { target: self, connection, next, max_bytes: 1 << 20 },
            Producer::connect(self).await?,
        );
        let (ticks, started, mut delays) =
            (length.as_millis() as usize, Instant::now(), Vec::new());
        let producing = async {
            let mut sent = 0;
            while sent < ticks {
                tokio::time::sleep_until((started + Duration::from_millis(sent as u64)).into())
                    .await;
                let (now, mut builder) = (started.elapsed(), BatchBuilder::new(Compression::None));
                let due = (now.as_millis() as usize + 1).clamp(sent + 1, (sent + 100).min(ticks));
                for tick in sent..due {
                    // The timer's own coarseness, of up to two ticks, is not the broker's delay.
                    let stamp = now.min(Duration::from_millis(tick as u64 + 2)).as_nanos() as u64;
                    (0..PER_TICK).for_each(|_| {
                        builder.push(
                            Timestamp(tidegate_compat::now_ms()),
                            Some(&stamp.to_be_bytes()),
                            Some(&[7; 1000]),
                            &[],
                        )
                    });
                }
                producer.send(&Batch::parse(&builder.finish())?, [0]).await?;
                sent = due;
            }
            producer.await_replies(0).await
        };
        let consuming = async {
            while delays.len() < ticks * PER_TICK {
                let mut note = |batch: Batch<'_>| {
                    let stamps = tidegate_protocol::records::Records::new(batch.payload())
                        .flatten()
                        .filter_map(|record| record.key?.try_into().ok());
                    delays.extend(stamps.map(|stamp| {
                        started.elapsed() - Duration::from_nanos(u64::from_be_bytes(stamp))
                    }));
                };
                reader.read(&mut note).await?;
            }
            Ok(())
        };
        tokio::try_join!(producing, consuming)?;
        delays.sort();
        Ok(delays[delays.len() * 99 / 100])
    }
}

/// An idempotent producer with `acks=all`.
struct Producer<'a> {
    target: &'a Target,
    connection: Connection,
    identity: BatchHeader,
    sequences: Vec<i32>,
    in_flight: VecDeque<Sent<ProduceRequest>>,
}

impl<'a> Producer<'a> {
    async fn connect(target: &'a Target) -> Result<Self> {
        let (mut connection, started) = (target.connect().await?, Instant::now());
        loop {
            let reply = connection.call(&InitProducerIdRequest::default()).await?;
            if reply.error_code.is_ok() {
                let identity = BatchHeader {
                    producer_id: reply.producer_id,
                    producer_epoch: reply.producer_epoch,
                    ..Default::default()
                };
                return Ok(Self {
                    target,
                    connection,
                    identity,
                    sequences: vec![0; target.partitions as usize],
                    in_flight: VecDeque::new(),
                });
            }
            ensure!(started.elapsed() < SETTLE_LIMIT, "no producer id: {}", reply.error_code);
        }
    }

    async fn send(
        &mut self,
        batch: &Batch<'_>,
        partitions: impl IntoIterator<Item = i32>,
    ) -> Result<()> {
        self.await_replies(IN_FLIGHT - 1).await?;
        let BatchHeader { producer_id, producer_epoch, .. } = self.identity;
        let partition_data = partitions.into_iter().map(|index| {
            let next = &mut self.sequences[index as usize];
            let base_sequence =
                std::mem::replace(next, sequence_after(*next, batch.header.record_count));
            let header = reseal(
                BatchHeader { producer_id, producer_epoch, base_sequence, ..batch.header },
                batch.payload(),
            );
            PartitionProduceData {
                index,
                records: Records::Inline(Bytes::from(
                    [&header.to_bytes(), batch.payload()].concat(),
                )),
            }
        });
        let topic_data = vec![TopicProduceData {
            name: self.target.topic.clone(),
            partition_data: partition_data.collect(),
            ..Default::default()
        }];
        let request =
            ProduceRequest { acks: -1, timeout_ms: 30_000, topic_data, transactional_id: None };
        self.in_flight.push_back(self.connection.send(&request, BY_NAME).await?);
        Ok(())
    }

    async fn await_replies(&mut self, left: usize) -> Result<()> {
        while self.in_flight.len() > left
            && let Some(sent) = self.in_flight.pop_front()
        {
            for partition in self
                .connection
                .receive(sent)
                .await?
                .responses
                .iter()
                .flat_map(|topic| &topic.partition_responses)
            {
                ensure!(partition.error_code.is_ok(), "produce failed: {partition:?}");
            }
        }
        Ok(())
    }
}

struct Reader<'a> {
    target: &'a Target,
    connection: Connection,
    next: Offset,
    max_bytes: i32,
}

impl Reader<'_> {
    async fn read(&mut self, look: &mut impl FnMut(Batch<'_>)) -> Result<usize> {
        let partitions = vec![FetchPartition {
            fetch_offset: self.next,
            partition_max_bytes: self.max_bytes,
            ..Default::default()
        }];
        let topics =
            vec![FetchTopic { topic: self.target.topic.clone(), partitions, ..Default::default() }];
        let request = FetchRequest { max_wait_ms: 500, min_bytes: 1, topics, ..Default::default() };
        let data = self
            .connection
            .call_at(&request, BY_NAME)
            .await?
            .responses
            .remove(0)
            .partitions
            .remove(0);
        ensure!(data.error_code.is_ok(), "fetch failed: {}", data.error_code);
        let (bytes, mut whole_bytes) = (data.records.into_bytes(), 0);
        // Kafka may end a reply with part of a batch.
        for batch in Batches::new(&bytes).map_while(Result::ok) {
            batch.verify_crc()?;
            ensure!(
                batch.header.base_offset == self.next,
                "expected offset {}, and got {}",
                self.next,
                batch.header.base_offset
            );
            (self.next, whole_bytes) =
                (batch.header.next_offset(), whole_bytes + batch.header.size_bytes);
            look(batch);
        }
        Ok(whole_bytes)
    }
}
