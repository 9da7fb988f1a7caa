//! Idempotent producers that move between the direct and the routed path, and readers. Two
//! more producers write through the outboxes of other topics.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tidegate_cluster::{
    Acks, Cluster, Commit, Isolation, LogKind, OutboxEntry, Partition, ReadSpec, TopicKey, Write,
};
use tidegate_metadata::PartitionId;
use tidegate_protocol::records::{
    Attributes, Batch, BatchBuilder, BatchHeader, Compression, with_crc,
};
use tidegate_protocol::{
    ApiError, ErrorCode, LeaderEpoch, Offset, ProducerEpoch, ProducerId, Timestamp,
};
use tidegate_storage::FirstBatch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::history::{History, Name};
use crate::world::{PARTITIONS, PATIENCE, SOURCE_TOPICS, TOPIC, World};

const IN_FLIGHT: i32 = 3;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Clients(CancellationToken, Vec<JoinHandle<()>>);

pub fn start(world: &Arc<World>, history: &Arc<History>, seed: u64, acks: Acks) -> Clients {
    let (done, mut tasks) = (CancellationToken::new(), Vec::new());
    let addressed = (0..PARTITIONS).map(|index| (TOPIC, index));
    for (id, (topic, index)) in (0..).zip(addressed.chain(SOURCE_TOPICS.map(|it| (it, 0)))) {
        let client = || Client {
            world: world.clone(),
            history: history.clone(),
            random: Rng::with_seed(seed * 7 + id as u64),
            id,
            topic,
            index,
            acks,
            done: done.clone(),
        };
        tasks.push(tokio::spawn(client().produce()));
        tasks.extend((topic == TOPIC).then(|| tokio::spawn(client().consume())));
    }
    Clients(done, tasks)
}

impl Clients {
    pub async fn finish(self) -> Result<(), String> {
        self.0.cancel();
        let finishing = timeout(PATIENCE, futures_util::future::try_join_all(self.1));
        finishing
            .await
            .map_err(|_| "a producer is stuck in a healthy cluster")?
            .map(drop)
            .map_err(|panic| panic.to_string())
    }
}

struct Client {
    world: Arc<World>,
    history: Arc<History>,
    random: Rng,
    id: i32,
    /// The partition that it addresses.
    topic: &'static str,
    index: i32,
    acks: Acks,
    done: CancellationToken,
}

impl Client {
    /// Sends a few batches at a time, and after any failure starts again at the first unacknowledged.
    async fn produce(mut self) {
        let (mut acknowledged, mut sent, mut path) = (0, 0, LogKind::Main);
        while acknowledged < sent || !self.done.is_cancelled() {
            sleep(Duration::from_millis(self.random.u64(..200))).await;
            let Some((cluster, partition)) =
                self.world.find_leader(&mut self.random, self.topic, self.index)
            else {
                continue;
            };
            sent = sent.max(acknowledged + self.random.i32(1..=IN_FLIGHT));
            let mut replies = Vec::new();
            for sequence in acknowledged..sent {
                if self.random.u8(..8) == 0 {
                    path = if path == LogKind::Main { LogKind::Outbox } else { LogKind::Main };
                }
                if self.topic != TOPIC {
                    path = LogKind::Outbox;
                }
                let bytes = self.batch(Name { producer: self.id, sequence });
                let reply =
                    self.write(&cluster, &partition, Batch::parse(&bytes).unwrap(), path).await;
                if reply.is_err() {
                    cluster.replicas.note_refusal(
                        TopicKey::Name(self.topic.into()),
                        self.index,
                        &BatchHeader::parse(&bytes).unwrap(),
                    );
                }
                replies.push(reply);
            }
            for reply in replies {
                match async { reply?.wait(Instant::now() + REQUEST_TIMEOUT).await }.await {
                    Ok(()) => {
                        self.history.acknowledge(Name { producer: self.id, sequence: acknowledged })
                    }
                    // The leader lacks what was acknowledged, which the checker will report.
                    Err(error)
                        if error.code == ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER
                            && self.acks == Acks::Leader =>
                    {
                        return;
                    }
                    Err(_) => break,
                }
                acknowledged += 1;
            }
        }
    }

    fn batch(&self, name: Name) -> Vec<u8> {
        let header = BatchHeader {
            producer_id: ProducerId(self.id.into()),
            producer_epoch: ProducerEpoch(0),
            base_sequence: name.sequence,
            ..Default::default()
        };
        let mut builder = BatchBuilder::with_header(header, Compression::None);
        builder.push(Timestamp::now(), None, Some(&name.to_bytes()), &[]);
        builder.finish()
    }

    /// Each attempt routes anew, as a plugin that has been replaced would.
    async fn write(
        &mut self,
        cluster: &Cluster,
        partition: &Arc<Partition>,
        batch: Batch<'_>,
        path: LogKind,
    ) -> Result<Commit, ApiError> {
        let topic = cluster.replicas.image().id_of(TOPIC).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?;
        let index = self.random.i32(0..PARTITIONS);
        let destination = async |index| {
            cluster.destinations.find(partition.id(), PartitionId { topic, index }).await
        };
        let mut entry = OutboxEntry::default();
        let name = Name { producer: self.id, sequence: batch.header.base_sequence };
        if let Some(dead_letter) = name.dead_letter() {
            let bytes = self.batch(dead_letter);
            let batch = Batch::parse(&bytes).unwrap();
            entry.add(destination((index + 1) % PARTITIONS).await?, &batch.header, batch.payload());
        }
        let (mut header, mut payload) = (batch.header, batch.payload().to_vec());
        let mut linked = None;
        if path == LogKind::Outbox {
            entry.add(destination(index).await?, &header, &payload);
            (header, payload) = entry.finish(&header);
        } else if name.dead_letter().is_some() {
            header.attributes = header.attributes.with(Attributes::HAS_LINKED_ENTRY);
            header = with_crc(header, &payload);
            let bytes = entry.into_bytes();
            linked = Some(move |_: Offset| bytes.clone());
        }
        let write = Write {
            header: &header,
            payload: &payload,
            log: path,
            linked_entry: linked.as_ref().map(|it| it as _),
            acks: self.acks,
            guard: None,
            now: Timestamp::now(),
        };
        Ok(partition.append(write, Instant::now() + REQUEST_TIMEOUT).await?.commit)
    }

    async fn consume(mut self) {
        let mut offset = Offset::ZERO;
        while !self.done.is_cancelled() {
            sleep(Duration::from_millis(self.random.u64(..200))).await;
            let Some((_, partition)) =
                self.world.find_leader(&mut self.random, self.topic, self.index)
            else {
                continue;
            };
            let spec = ReadSpec {
                offset,
                max_bytes: 1 << 20,
                first_batch: FirstBatch::AnySize,
                isolation: Isolation::ReadUncommitted,
                leader_epoch: LeaderEpoch::NONE,
            };
            let Ok(read) = partition.read(spec, None) else { continue };
            if let Ok(Some(located)) = read.job.run().await
                && let Ok(bytes) = located.range.read().await
            {
                self.history.observe(self.index, &bytes);
                offset = located.next_offset;
            }
        }
    }
}
