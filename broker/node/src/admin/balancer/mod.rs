//! Evens out the brokers, on request or by itself. A plan becomes ordinary reassignments, so it goes
//! on through crashes, and Kafka's tools show it.

mod automatic;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tidegate_cluster::{ControllerClient, ReplicaManager, Tasks};
use tidegate_metadata::balance::{self, Loads, Plan};
use tidegate_metadata::config::StaticConfig;
use tidegate_metadata::controller::{CommandContext, decide};
use tidegate_metadata::{
    AclOperation, Actor, Command, Feature, Image, Intent, PartitionId, PartitionState,
};
use tidegate_protocol::{ApiError, ErrorCode, NodeId, Timestamp, TopicPartition, Uuid};
use tidegate_rpc::{Network, Rpc};

use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::changes::Changes;
use crate::data_dir::DataDir;

const CALL_LIMIT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct AskLoad;

#[derive(Serialize, Deserialize)]
struct Load {
    sizes: Vec<(PartitionId, u64)>,
    total_bytes: u64,
    free_bytes: u64,
}

impl Load {
    /// What the disk takes before it is `percent` full.
    fn room_bytes(&self, percent: i32) -> u64 {
        self.free_bytes.saturating_sub(self.total_bytes / 100 * (100 - percent as u64))
    }
}

/// The size of each partition's largest replica.
fn largest_sizes(loads: &BTreeMap<NodeId, Load>) -> BTreeMap<PartitionId, u64> {
    let mut sizes = BTreeMap::new();
    for &(id, bytes) in loads.values().flat_map(|load| &load.sizes) {
        sizes.entry(id).and_modify(|most| *most = bytes.max(*most)).or_insert(bytes);
    }
    sizes
}

impl Rpc for AskLoad {
    const METHOD: &'static str = "balance.load.v1";
    type Reply = Load;
}

#[derive(Clone, Debug)]
pub struct MoveInProgress {
    pub partition: TopicPartition,
    pub adding: Vec<NodeId>,
    pub removing: Vec<NodeId>,
    /// What the new replicas have, and what they need.
    pub copied_bytes: u64,
    pub total_bytes: u64,
}

pub struct Balancer {
    pub(crate) config: Arc<StaticConfig>,
    pub(crate) authorizer: Arc<Authorizer>,
    pub(crate) network: Arc<Network>,
    pub(crate) controller: Arc<ControllerClient>,
    pub(crate) replicas: Arc<ReplicaManager>,
    pub(crate) changes: Arc<Changes>,
    pub(crate) data_dir: Arc<DataDir>,
}

impl Balancer {
    pub(crate) fn start(self, tasks: &Tasks) -> Arc<Self> {
        let balancer = Arc::new(self);
        balancer.network.router().serve(&balancer, Self::serve_load);
        tasks.spawn(balancer.clone().watch());
        balancer
    }

    /// Begins the moves, and returns the plan with the topics' names.
    pub async fn balance(
        &self,
        caller: &Caller,
        intent: Intent,
    ) -> Result<(Plan, Vec<TopicPartition>), ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        let image = self.replicas.image();
        image.require(Feature::BALANCING)?;
        let plan = self
            .carry_out(caller, &image, self.loads(&image).await?, BTreeSet::new(), intent)
            .await?;
        let names = plan
            .moves
            .iter()
            .map(|it| {
                TopicPartition::new(image.names[&it.partition.topic].clone(), it.partition.index)
            })
            .collect();
        Ok((plan, names))
    }

    pub async fn moves(&self, caller: &Caller) -> Result<Vec<MoveInProgress>, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Describe)?;
        let image = self.replicas.image();
        // A broker that does not answer only makes the figures too low.
        let loads = self.loads(&image).await.unwrap_or_default();
        let sizes: BTreeMap<_, _> = loads
            .iter()
            .flat_map(|(broker, load)| {
                load.sizes.iter().map(move |&(id, bytes)| ((id, *broker), bytes))
            })
            .collect();
        let moving = image.partitions().filter(|(topic, _, it)| {
            it.is_reassigning() && self.authorizer.may_describe_topic(caller, &topic.name)
        });
        let describe =
            |(topic, id, state): (&tidegate_metadata::Topic, PartitionId, &PartitionState)| {
                let size = |broker: &NodeId| sizes.get(&(id, *broker)).copied().unwrap_or(0);
                let adding = state.incoming();
                MoveInProgress {
                    partition: TopicPartition::new(topic.name.clone(), id.index),
                    copied_bytes: adding.iter().map(|it| size(it).min(size(&state.leader))).sum(),
                    total_bytes: size(&state.leader) * adding.len() as u64,
                    adding,
                    removing: state.removing.clone(),
                }
            };
        Ok(moving.map(describe).collect())
    }

    /// Takes back the moves that are under way, except for those of a drain. Returns their number.
    pub async fn cancel(&self, caller: &Caller, intent: Intent) -> Result<usize, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        let image = self.replicas.image();
        let drains = |id: &NodeId| image.brokers.get(id).is_some_and(|it| it.draining);
        let moving = image
            .partitions()
            .filter(|(_, _, it)| it.is_reassigning() && !it.removing.iter().any(drains));
        let targets: Vec<_> = moving.map(|(_, id, _)| (id, None)).collect();
        let count = targets.len();
        let reply = self
            .changes
            .submit(caller, Command::Reassign { targets, keep_replica_count: false }, intent)
            .await?;
        Ok(reply.into_partition_results(count).iter().filter(|it| it.code.is_ok()).count())
    }

    /// Refuses a drain that would fill another broker's disk. A broker that does not answer must not
    /// hold up a drain, so nothing is checked then.
    pub(super) async fn check_room_to_drain(&self, broker: NodeId) -> Result<(), ApiError> {
        let mut image = Image::clone(&self.replicas.image());
        let drain = Command::Drain { broker, draining: true, expected: None };
        let context = CommandContext {
            actor: Actor::internal(),
            now: Timestamp::now(),
            fresh_id: Uuid::ZERO,
        };
        let (Ok(loads), Ok((change, _))) =
            (self.loads(&image).await, decide(&image, drain, context))
        else {
            return Ok(());
        };
        image.apply(change);
        let sizes = largest_sizes(&loads);
        for (to, load) in &loads {
            let held = BTreeMap::from_iter(load.sizes.iter().copied());
            let lacking = |id| sizes.get(&id).unwrap_or(&0) - held.get(&id).unwrap_or(&0);
            let arriving = image.partitions().filter(|(_, _, it)| it.incoming().contains(to));
            let needed: u64 = arriving.map(|(_, id, _)| lacking(id)).sum();
            if needed > load.free_bytes {
                return Err(ErrorCode::INVALID_REPLICA_ASSIGNMENT.because(format!(
                    "broker {to} would get {needed} bytes, and has only {} free; add a broker, free \
                     some space, or reassign the largest partitions first",
                    load.free_bytes
                )));
            }
        }
        Ok(())
    }

    async fn serve_load(self: Arc<Self>, _: AskLoad) -> Result<Load, ApiError> {
        let sizes = self
            .replicas
            .snapshot()
            .partitions()
            .map(|it| (it.id(), it.status().size_bytes))
            .collect();
        let (total_bytes, free_bytes) =
            self.data_dir.space().ok_or(ErrorCode::KAFKA_STORAGE_ERROR)?;
        Ok(Load { sizes, total_bytes, free_bytes })
    }

    async fn loads(&self, image: &Image) -> Result<BTreeMap<NodeId, Load>, ApiError> {
        let brokers: Vec<_> = image.live_brokers().map(|it| it.id()).collect();
        let asking = brokers
            .iter()
            .map(|&id| async move { Ok((id, self.network.call(id, &AskLoad, CALL_LIMIT).await?)) });
        join_all(asking).await.into_iter().collect()
    }

    async fn carry_out(
        &self,
        caller: &Caller,
        image: &Arc<Image>,
        reported: BTreeMap<NodeId, Load>,
        gone: BTreeSet<NodeId>,
        intent: Intent,
    ) -> Result<Plan, ApiError> {
        let mut loads = Loads { gone, sizes: largest_sizes(&reported), ..Default::default() };
        for (broker, load) in reported {
            loads.rooms.insert(broker, load.room_bytes(self.config.broker.balance_disk_percent));
            let Load { sizes, free_bytes, .. } = load;
            loads
                .capacities
                .insert(broker, free_bytes + sizes.iter().map(|(_, bytes)| bytes).sum::<u64>());
        }
        let image = image.clone();
        let mut plan = tokio::task::spawn_blocking(move || balance::plan(&image, &loads))
            .await
            .map_err(|_| ErrorCode::UNKNOWN_SERVER_ERROR)?;
        if intent == Intent::Apply && !plan.moves.is_empty() {
            let targets = plan.moves.iter().map(|it| (it.partition, Some(it.to.clone()))).collect();
            let command = Command::Reassign { targets, keep_replica_count: true };
            let reply = self.changes.submit(caller, command, intent).await?;
            let mut results = reply.into_partition_results(plan.moves.len());
            if results.iter().all(|result| !result.code.is_ok()) {
                return Err(results.swap_remove(0));
            }
            // A move is refused if its topic or a broker has gone since the plan was made.
            let mut results = results.iter();
            plan.moves.retain(|_| results.next().is_some_and(|result| result.code.is_ok()));
            let partitions = plan.moves.iter().map(|it| it.partition).collect();
            self.changes.submit(caller, Command::ElectPreferred { partitions }, intent).await?;
        }
        Ok(plan)
    }
}
