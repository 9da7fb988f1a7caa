//! The commands that are Kafka clients.

pub mod consume;
mod group;
pub mod produce;
pub mod reader;
pub mod record;
pub mod sample;
mod schemas;
mod search;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tidegate_client::{Brokers, ClientError, SaslMechanism, broker_address};
use tidegate_protocol::messages::metadata::{MetadataRequest, MetadataRequestTopic};
use tidegate_protocol::{ApiError, ErrorCode, Request, Uuid};

use crate::flags::ClientFlags;

/// How long a step is retried while the cluster is electing a leader or restarting.
const RETRY_FOR: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const DEFAULT_BOOTSTRAP: &str = "127.0.0.1:9092";

#[derive(clap::Args)]
#[command(next_help_heading = "Output and connection")]
pub struct KafkaFlags {
    /// Brokers to start from, separated by commas [default: those of --command-config, or 127.0.0.1:9092]
    #[arg(long, visible_alias = "bootstrap-server", env = "TIDEGATE_BOOTSTRAP")]
    #[arg(value_name = "HOST:PORT")]
    bootstrap: Option<String>,
    /// PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512, for use with --user
    #[arg(long, env = "TIDEGATE_SASL_MECHANISM", default_value = "SCRAM-SHA-256")]
    #[arg(value_name = "NAME")]
    sasl_mechanism: SaslMechanism,
}

/// Whether a command may have the broker create its topic.
#[derive(Clone, Copy, PartialEq)]
enum MissingTopic {
    Create,
    Fail,
}

/// Connections to the brokers that lead one topic.
struct TopicClient {
    name: String,
    id: Uuid,
    /// The address of each partition's leader, if it has one.
    leaders: Vec<Option<String>>,
    missing: MissingTopic,
    brokers: Brokers,
}

impl TopicClient {
    async fn open(
        name: &str,
        missing: MissingTopic,
        kafka: &KafkaFlags,
        client: &ClientFlags,
    ) -> Result<Self> {
        let bootstrap =
            kafka.bootstrap.clone().or(client.properties()?.remove("bootstrap.servers"));
        let bootstrap = bootstrap.as_deref().unwrap_or(DEFAULT_BOOTSTRAP);
        let mut topic = Self {
            name: name.into(),
            id: Uuid::default(),
            leaders: Vec::new(),
            missing,
            brokers: Brokers::new(bootstrap, client.config(kafka.sasl_mechanism)?),
        };
        // Retry only an error from a broker, as for a topic that is still being created. A wrong
        // address should fail at once.
        if let Err(error) = topic.refresh().await {
            if !(error.is::<ApiError>() && is_retriable(&error)) {
                return Err(error);
            }
            topic.retry(Self::refresh).await?;
        }
        Ok(topic)
    }

    async fn call<R: Request>(&mut self, address: &str, request: &R) -> Result<R::Response> {
        Ok(self.brokers.call(address, request).await?)
    }

    async fn call_any<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        Ok(self.brokers.call_any(request).await?)
    }

    fn leader(&self, partition: i32) -> Result<String> {
        let Some(leader) = usize::try_from(partition).ok().and_then(|it| self.leaders.get(it))
        else {
            bail!(
                "{} has {} partitions, and no partition {partition}",
                self.name,
                self.leaders.len()
            );
        };
        let no_leader = format!("{}-{partition} has no leader", self.name);
        Ok(leader.clone().ok_or(ErrorCode::LEADER_NOT_AVAILABLE.because(no_leader))?)
    }

    async fn refresh(&mut self) -> Result<()> {
        let topic = MetadataRequestTopic { name: Some(self.name.clone()), ..Default::default() };
        let request = MetadataRequest {
            topics: Some(vec![topic]),
            allow_auto_topic_creation: self.missing == MissingTopic::Create,
            ..Default::default()
        };
        let mut reply = self.call_any(&request).await?;
        // The request that creates a topic is answered as if the topic were missing, so ask again.
        let mut codes = reply.topics.iter().map(|topic| topic.error_code);
        if request.allow_auto_topic_creation
            && codes.any(|code| code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
        {
            tokio::time::sleep(RETRY_PAUSE).await;
            reply = self.call_any(&request).await?;
        }
        let topic = reply.topics.first().context("the broker did not describe the topic")?;
        match topic.error_code {
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => bail!("there is no topic {}", self.name),
            ErrorCode::POLICY_VIOLATION => {
                bail!("a policy refused to create {}; `tidegate plugin logs` says why", self.name)
            }
            code => check(code, None).with_context(|| format!("cannot use {}", self.name))?,
        }
        let addresses: HashMap<_, _> = reply
            .brokers
            .iter()
            .map(|it| (it.node_id, broker_address(&it.host, it.port)))
            .collect();
        let mut partitions: Vec<_> = topic.partitions.iter().collect();
        partitions.sort_by_key(|partition| partition.partition_index);
        self.leaders = partitions.iter().map(|it| addresses.get(&it.leader_id).cloned()).collect();
        self.id = topic.topic_id;
        addresses.into_values().for_each(|address| self.brokers.learn(address));
        Ok(())
    }

    /// Refreshes the metadata, and ignores a retriable failure, because the leaders may not have
    /// changed.
    async fn refresh_if_possible(&mut self) -> Result<()> {
        self.refresh().await.or_else(|error| if is_retriable(&error) { Ok(()) } else { Err(error) })
    }

    /// Repeats `step` with fresh metadata while its failure is retriable. It gives up [`RETRY_FOR`]
    /// after the first failure. The first attempt is not counted, because it alone takes longer
    /// than that if a broker is silent.
    async fn retry<T>(&mut self, step: impl AsyncFnMut(&mut Self) -> Result<T>) -> Result<T> {
        self.retry_observed(step, |_, _| {}).await
    }

    /// Like [`Self::retry`]. Before each repeat, `observe` gets the failure and the time so far.
    async fn retry_observed<T>(
        &mut self,
        mut step: impl AsyncFnMut(&mut Self) -> Result<T>,
        mut observe: impl FnMut(&anyhow::Error, Duration),
    ) -> Result<T> {
        let mut failing_since = None;
        loop {
            let error = match step(self).await {
                Err(error) if is_retriable(&error) => error,
                outcome => return outcome,
            };
            let elapsed = failing_since.get_or_insert_with(Instant::now).elapsed();
            if elapsed >= RETRY_FOR {
                return Err(error);
            }
            observe(&error, elapsed);
            tokio::time::sleep(RETRY_PAUSE).await;
            self.refresh_if_possible().await?;
        }
    }
}

fn check(code: ErrorCode, message: Option<&str>) -> Result<(), ApiError> {
    if code.is_ok() { Ok(()) } else { Err(ApiError { code, message: message.map(Into::into) }) }
}

fn is_retriable(error: &anyhow::Error) -> bool {
    const RETRIABLE: [ErrorCode; 13] = [
        ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
        ErrorCode::COORDINATOR_NOT_AVAILABLE,
        ErrorCode::KAFKA_STORAGE_ERROR,
        ErrorCode::LEADER_NOT_AVAILABLE,
        ErrorCode::NOT_COORDINATOR,
        ErrorCode::NOT_ENOUGH_REPLICAS,
        ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
        ErrorCode::NOT_LEADER_OR_FOLLOWER,
        ErrorCode::OFFSET_NOT_AVAILABLE,
        ErrorCode::REQUEST_TIMED_OUT,
        ErrorCode::UNKNOWN_TOPIC_ID,
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        ErrorCode::UNSTABLE_OFFSET_COMMIT,
    ];
    matches!(error.downcast_ref(), Some(ClientError::Io { .. }))
        || error.downcast_ref::<ApiError>().is_some_and(|error| RETRIABLE.contains(&error.code))
}
