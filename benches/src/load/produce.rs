//! Producers, which check every reply.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tidegate_client::{Connection, Sent};
use tidegate_protocol::messages::InitProducerIdRequest;
use tidegate_protocol::messages::produce::{
    PartitionProduceData, ProduceRequest, TopicProduceData,
};
use tidegate_protocol::records::{
    Batch, BatchBuilder, BatchHeader, Compression, Header, sequence_after, with_crc,
};
use tidegate_protocol::wire::RecordSet;
use tidegate_protocol::{Offset, ProducerEpoch, ProducerId, Timestamp};
use tokio::task::unconstrained;

use super::{BY_NAME, SETTLE_LIMIT, Target};

pub const IN_FLIGHT: usize = 5;

#[derive(Clone, Copy)]
pub struct Shape {
    pub records: usize,
    pub value_bytes: usize,
    pub codec: Compression,
    pub connections: usize,
    pub batches_per_request: usize,
    /// Whether each request has a batch for every partition that its broker leads.
    pub is_keyed: bool,
}

impl Shape {
    pub const fn of(records: usize) -> Self {
        Self {
            records,
            value_bytes: 1000,
            codec: Compression::None,
            connections: 4,
            batches_per_request: 1,
            is_keyed: false,
        }
    }

    pub const fn keyed(records: usize) -> Self {
        Self { is_keyed: true, ..Self::of(records) }
    }

    /// With one batch in each request.
    pub const fn bytes_in_flight(&self) -> usize {
        self.connections * IN_FLIGHT * self.records * self.value_bytes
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
    /// Produces until `length` has passed or each connection has sent `most` requests. Returns the
    /// bytes of the values.
    pub async fn produce(&self, shape: Shape, length: Duration, most: usize) -> Result<usize> {
        let mut producers = self.producers(shape).await?;
        let bytes = self.produce_with(&mut producers, shape, length, most).await?;
        producers.into_iter().for_each(Producer::rest);
        Ok(bytes)
    }

    pub async fn producers(&self, shape: Shape) -> Result<Vec<Producer<'_>>> {
        /// More at once could overflow the listener's backlog.
        const CONNECTING: usize = 100;
        let connecting = (0..shape.connections).map(|first| Producer::connect(self, first));
        futures_util::stream::iter(connecting).buffered(CONNECTING).try_collect().await
    }

    /// [`Target::produce`], with connections that outlast it.
    pub async fn produce_with(
        &self,
        producers: &mut [Producer<'_>],
        shape: Shape,
        length: Duration,
        most: usize,
    ) -> Result<usize> {
        let (template, started) = (shape.batch(), Instant::now());
        let batch = &Batch::parse(&template)?;
        let spreads = self.partitions as usize > shape.connections;
        let sending = producers.iter_mut().enumerate().map(|(first, producer)| async move {
            let (mut sent, mut batches) = (0, 0);
            while sent < most && started.elapsed() < length {
                let next = first + if spreads { sent * shape.batches_per_request } else { 0 };
                let places = next..next + shape.batches_per_request;
                let partitions: Vec<_> = match shape.is_keyed {
                    true => producer.led.clone(),
                    false => places.map(|place| place as i32 % self.partitions).collect(),
                };
                (sent, batches) = (sent + 1, batches + partitions.len());
                producer.send(batch, partitions).await?;
            }
            producer.await_replies(0).await.map(|()| batches)
        });
        // Turn off tokio's task budget. Once it is spent, each poll would visit thousands of
        // producers for nothing.
        let batches: usize = unconstrained(try_join_all(sending)).await?.iter().sum();
        Ok(batches * shape.records * shape.value_bytes)
    }
}

/// The producers of earlier rounds, by topic. A round goes on with their ids, because real producers
/// outlive a second or two, and a broker remembers each id for a day.
#[derive(Default)]
pub struct RestingProducers(Mutex<HashMap<String, Vec<Identity>>>);

struct Identity {
    id: ProducerId,
    epoch: ProducerEpoch,
    /// The next one of each partition.
    sequences: Vec<i32>,
}

impl Identity {
    async fn new(connection: &mut Connection, partitions: i32) -> Result<Self> {
        let started = Instant::now();
        loop {
            let reply = connection.call(&InitProducerIdRequest::default()).await?;
            if reply.error_code.is_ok() {
                let sequences = vec![0; partitions as usize];
                return Ok(Self { id: reply.producer_id, epoch: reply.producer_epoch, sequences });
            }
            ensure!(started.elapsed() < SETTLE_LIMIT, "no producer id: {}", reply.error_code);
        }
    }
}

/// An idempotent producer with `acks=all`.
pub struct Producer<'a> {
    target: &'a Target,
    connection: Connection,
    /// The partitions that its broker leads.
    led: Vec<i32>,
    identity: Identity,
    /// Where each partition put this producer's last batch.
    stored_at: Vec<Offset>,
    in_flight: VecDeque<Sent<ProduceRequest>>,
}

impl<'a> Producer<'a> {
    /// Connects to the leader of `partition`, modulo the partition count.
    pub async fn connect(target: &'a Target, partition: usize) -> Result<Self> {
        let (mut connection, led) = target.connect_to_leader(partition).await?;
        let rested = target.resting.0.lock().get_mut(&target.topic).and_then(Vec::pop);
        let identity = match rested {
            Some(identity) => identity,
            None => Identity::new(&mut connection, target.partitions).await?,
        };
        let stored_at = vec![Offset::NONE; target.partitions as usize];
        Ok(Self { target, connection, led, identity, stored_at, in_flight: VecDeque::new() })
    }

    /// Leaves its id to a later round. It must have all its replies.
    pub fn rest(self) {
        let resting = &mut *self.target.resting.0.lock();
        resting.entry(self.target.topic.clone()).or_default().push(self.identity);
    }

    pub async fn send(
        &mut self,
        batch: &Batch<'_>,
        partitions: impl IntoIterator<Item = i32>,
    ) -> Result<()> {
        self.send_each(partitions.into_iter().map(|index| (index, *batch))).await
    }

    /// Sends one request, with each batch for its partition.
    pub async fn send_each<'b>(
        &mut self,
        batches: impl IntoIterator<Item = (i32, Batch<'b>)>,
    ) -> Result<()> {
        self.await_replies(IN_FLIGHT - 1).await?;
        let Identity { id: producer_id, epoch: producer_epoch, .. } = self.identity;
        let partition_data = batches.into_iter().map(|(index, batch)| {
            let next = &mut self.identity.sequences[index as usize];
            let base_sequence =
                std::mem::replace(next, sequence_after(*next, batch.header.record_count));
            let header = with_crc(
                BatchHeader { producer_id, producer_epoch, base_sequence, ..batch.header },
                batch.payload(),
            );
            PartitionProduceData {
                index,
                records: RecordSet::Inline(Bytes::from(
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

    pub async fn await_replies(&mut self, left: usize) -> Result<()> {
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
                let (offset, last) =
                    (partition.base_offset, &mut self.stored_at[partition.index as usize]);
                // A routed batch has no offset.
                ensure!(offset > *last || !last.is_set(), "offset {offset} came after {last}");
                *last = offset;
            }
        }
        Ok(())
    }
}
