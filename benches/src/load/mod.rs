//! The load generator.

mod fetch;
mod follow;
mod latency;
mod produce;
mod queue;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use self::queue::QueueMember;
use anyhow::{Context, Result, ensure};
use tidegate_client::{ClientConfig, Connection};
use tidegate_protocol::messages::create_topics::{
    CreatableTopic, CreatableTopicConfig, CreateTopicsRequest,
};
use tidegate_protocol::messages::list_offsets::{
    ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic,
};
use tidegate_protocol::messages::metadata::{
    MetadataRequest, MetadataRequestTopic, MetadataResponsePartition,
};
use tidegate_protocol::{Offset, Timestamp};

pub use self::latency::{PER_TICK, RECORD_BYTES, counted_from, p99_of};
pub use self::produce::{IN_FLIGHT, Shape};

/// The last version of Produce and of Fetch that takes a topic's name.
const BY_NAME: i16 = 12;
const SETTLE_LIMIT: Duration = Duration::from_secs(120);

/// A topic with a replica on each of some brokers.
#[derive(Clone)]
pub struct Target {
    /// The brokers, by id from 1.
    pub addresses: Vec<String>,
    pub processes: Vec<u32>,
    pub client: ClientConfig,
    pub topic: String,
    pub partitions: i32,
    pub resting: Arc<produce::RestingProducers>,
}

impl Target {
    /// Brokers with no topic yet.
    pub fn of(brokers: impl IntoIterator<Item = (String, u32)>) -> Self {
        let (addresses, processes) = brokers.into_iter().unzip();
        let client = ClientConfig { timeout: SETTLE_LIMIT, ..ClientConfig::default() };
        Self {
            addresses,
            processes,
            client,
            topic: String::new(),
            partitions: 0,
            resting: Arc::default(),
        }
    }

    /// Connects to the first broker.
    pub async fn connect(&self) -> Result<Connection> {
        Ok(Connection::connect(&self.addresses[0], &self.client).await?)
    }

    /// Also returns the partitions that the same broker leads.
    async fn connect_to_leader(&self, partition: usize) -> Result<(Connection, Vec<i32>)> {
        if self.addresses.len() == 1 {
            return Ok((self.connect().await?, (0..self.partitions).collect()));
        }
        let partitions = self.describe().await?;
        let leader = partitions[partition % partitions.len()].leader_id;
        let address = self.addresses.get(leader.0 as usize - 1).context("there is no leader")?;
        let led =
            partitions.iter().filter(|it| it.leader_id == leader).map(|it| it.partition_index);
        Ok((Connection::connect(address, &self.client).await?, led.collect()))
    }

    /// The partitions in order, as the first broker sees them.
    pub async fn describe(&self) -> Result<Vec<MetadataResponsePartition>> {
        let topic = MetadataRequestTopic { name: Some(self.topic.clone()), ..Default::default() };
        let request = MetadataRequest {
            topics: Some(vec![topic]),
            allow_auto_topic_creation: false,
            ..Default::default()
        };
        let mut partitions =
            self.connect().await?.call(&request).await?.topics.remove(0).partitions;
        ensure!(partitions.len() == self.partitions as usize, "{} is not known yet", self.topic);
        partitions.sort_by_key(|partition| partition.partition_index);
        Ok(partitions)
    }

    /// Creates a topic on the same brokers, and waits until all of it has a leader.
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
            replication_factor: self.addresses.len() as i16,
            configs: configs.collect(),
            ..Default::default()
        }];
        let request = CreateTopicsRequest { topics, timeout_ms: 60_000, validate_only: false };
        let reply = self.connect().await?.call(&request).await?;
        ensure!(reply.topics[0].error_code.is_ok(), "cannot create {topic}: {:?}", reply.topics[0]);
        let created =
            Self { topic: topic.into(), partitions, resting: Arc::default(), ..self.clone() };
        created.await_leaders().await.map(|()| created)
    }

    /// Waits until some broker answers for each partition.
    pub async fn await_leaders(&self) -> Result<()> {
        let started = Instant::now();
        loop {
            let mut led = 0;
            for address in &self.addresses {
                led +=
                    self.ends(&mut Connection::connect(address, &self.client).await?).await?.len();
            }
            if led == self.partitions as usize {
                return Ok(());
            }
            ensure!(
                started.elapsed() < SETTLE_LIMIT,
                "a partition of {} has no leader",
                self.topic
            );
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// The end offsets of the partitions that this connection's broker leads.
    async fn ends(&self, connection: &mut Connection) -> Result<Vec<Offset>> {
        let partitions = (0..self.partitions).map(|partition_index| ListOffsetsPartition {
            partition_index,
            timestamp: Timestamp(-1),
            ..Default::default()
        });
        let topics =
            vec![ListOffsetsTopic { name: self.topic.clone(), partitions: partitions.collect() }];
        let reply = connection.call(&ListOffsetsRequest { topics, ..Default::default() }).await?;
        let led = reply.topics[0].partitions.iter().filter(|one| one.error_code.is_ok());
        // Kafka answers in any order.
        let ends: BTreeMap<_, _> = led.map(|one| (one.partition_index, one.offset)).collect();
        Ok(ends.into_values().collect())
    }
}
