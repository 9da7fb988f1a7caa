//! A share group with dead letters, on whole nodes, under the same faults as the logs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use fastrand::Rng;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tidegate_cluster::{Cluster, Isolation, ReadSpec};
use tidegate_metadata::{Intent, OFFSETS_TOPIC, Origin};
use tidegate_node::{Caller, ConfigChange, Node, ShareConnection, Surroundings};
use tidegate_plugin_api::{Bundled, Engine, LoadError, Module};
use tidegate_protocol::messages::share_acknowledge::{
    AcknowledgePartition, AcknowledgeTopic, AcknowledgementBatch,
};
use tidegate_protocol::messages::{ShareFetchRequest, ShareGroupHeartbeatRequest};
use tidegate_protocol::records::{BatchBuilder, Batches, Compression, Records};
use tidegate_protocol::{LeaderEpoch, Offset, Timestamp};
use tidegate_storage::FirstBatch;
use tokio::time::{Instant, sleep, timeout};

use crate::world::{BROKERS, PATIENCE, World};

const JOBS: &str = "jobs";
const DEAD_LETTERS: &str = "dlq.jobs";
const GROUP: &str = "workers";
const ACCEPT: i8 = 1;
const RELEASE: i8 = 2;
const REJECT: i8 = 3;

struct NoPlugins;

#[async_trait]
impl Engine for NoPlugins {
    fn bundled(&self) -> &[Bundled] {
        &[]
    }

    async fn load(&self, _: Bytes) -> Result<Arc<dyn Module>, LoadError> {
        unreachable!("the simulation deploys no plugin")
    }

    async fn evict(&self, _: &str) {}
}

#[derive(Default)]
struct History {
    /// When each record's acceptance or rejection was first confirmed.
    confirmed: BTreeMap<Offset, Instant>,
    /// The records that a consumer has accepted or rejected, whatever the answer.
    handled: BTreeSet<Offset>,
}

type Running = (Arc<Cluster>, Arc<Node>);

struct Queue {
    world: Arc<World>,
    nodes: Mutex<[Option<Running>; BROKERS]>,
    history: Mutex<History>,
}

fn caller() -> Caller {
    Caller::anonymous("127.0.0.1".into(), Origin::Kafka)
}

/// Every consumer comes to the same verdict, so the dead letters are known in advance.
fn is_bad(offset: Offset) -> bool {
    offset.0 % 7 == 0
}

impl Queue {
    /// Starts a node on the broker's current run, if it has none yet.
    fn node(&self, broker: usize) -> Option<Running> {
        let (cluster, slot) = (self.world.broker(broker)?, &mut self.nodes.lock()[broker]);
        if slot.as_ref().is_none_or(|running| !Arc::ptr_eq(&running.0, &cluster)) {
            let node = Node::start(&cluster, Arc::new(NoPlugins), Surroundings::default());
            *slot = Some((cluster, node));
        }
        slot.clone()
    }

    async fn keep_nodes_running(&self) {
        loop {
            (0..BROKERS).for_each(|broker| _ = self.node(broker));
            sleep(Duration::from_millis(20)).await;
        }
    }

    async fn set_up(&self) {
        let configs = [
            ("share.auto.offset.reset", "earliest"),
            ("share.record.lock.duration.ms", "2000"),
            ("share.delivery.count.limit", "25"),
            ("errors.deadletterqueue.topic.name", DEAD_LETTERS),
        ];
        let change = ConfigChange::Replace(configs.map(|(key, it)| (key.into(), it.into())).into());
        let admin = &self.node(0).unwrap().1.config_admin;
        admin.alter_group(&caller(), GROUP, change, None, Intent::Apply).await.unwrap();
        let join = ShareGroupHeartbeatRequest {
            group_id: GROUP.into(),
            member_id: "first".into(),
            subscribed_topic_names: Some(vec![JOBS.into()]),
            ..Default::default()
        };
        for (_, node) in (0..BROKERS).cycle().filter_map(|broker| self.node(broker)) {
            if node
                .groups
                .share_group_heartbeat(&caller(), 1, join.clone())
                .await
                .error_code
                .is_ok()
            {
                return;
            }
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// The check goes by what is in the log, so it does not matter which of these writes last.
    async fn produce(&self, mut random: Rng) {
        loop {
            sleep(Duration::from_millis(random.u64(20..200))).await;
            let Some((_, log)) = self.world.find_leader(&mut random, JOBS, 0) else { continue };
            let mut batch = BatchBuilder::new(Compression::None);
            (0..random.u8(1..6))
                .for_each(|_| batch.push(Timestamp::now(), None, Some(b"job"), &[]));
            let _ = log.append_internal(&batch.finish(), LeaderEpoch::NONE, None);
        }
    }

    /// It turns to any broker, so it also tries those that only believe that they lead.
    async fn consume(&self, mut random: Rng) {
        loop {
            sleep(Duration::from_millis(random.u64(10..100))).await;
            self.run_session(random.usize(..BROKERS), &mut random).await;
        }
    }

    async fn run_session(&self, broker: usize, random: &mut Rng) -> Option<()> {
        let ((cluster, node), connection) = (self.node(broker)?, ShareConnection::default());
        let (member_id, mut batches) =
            (random.u64(..).to_string(), Vec::<AcknowledgementBatch>::new());
        let topic_id = cluster.replicas.image().id_of(JOBS)?;
        for share_session_epoch in 0..random.i32(2..40) {
            let finished = batches.iter().filter(|it| it.acknowledge_types != [RELEASE]);
            let finished: Vec<_> = finished.map(|it| it.first_offset).collect();
            self.history.lock().handled.extend(&finished);
            let acknowledgement_batches = std::mem::take(&mut batches);
            let partitions =
                vec![AcknowledgePartition { partition_index: 0, acknowledgement_batches }];
            let request = ShareFetchRequest {
                group_id: Some(GROUP.into()),
                member_id: Some(member_id.clone()),
                share_session_epoch,
                max_wait_ms: 200,
                max_records: random.i32(1..20),
                share_acquire_mode: random.i8(0..=1),
                topics: vec![AcknowledgeTopic { topic_id, partitions }],
                ..Default::default()
            };
            let sent = Instant::now();
            let fetched =
                node.share.fetch(&caller(), &connection, request, std::future::pending()).await;
            // A broker that has crashed sends no reply.
            self.world.broker(broker).filter(|running| Arc::ptr_eq(running, &cluster))?;
            let data = fetched.response.responses.first()?.partitions.first()?;
            let ranges = data.acquired_records.iter();
            for offset in ranges.flat_map(|it| it.first_offset.0..=it.last_offset.0).map(Offset) {
                let confirmed = self.history.lock().confirmed.get(&offset).copied();
                assert!(
                    confirmed.is_none_or(|at| at >= sent),
                    "{offset} was confirmed, and came again"
                );
                let kind = if random.u8(..10) == 0 {
                    RELEASE
                } else if is_bad(offset) {
                    REJECT
                } else {
                    ACCEPT
                };
                let (first_offset, last_offset, acknowledge_types) = (offset, offset, vec![kind]);
                batches.push(AcknowledgementBatch { first_offset, last_offset, acknowledge_types });
            }
            for offset in finished.into_iter().filter(|_| data.acknowledge_error_code.is_ok()) {
                self.history.lock().confirmed.entry(offset).or_insert_with(Instant::now);
            }
            data.error_code.is_ok().then_some(())?;
            // Now and then it outlasts its locks.
            sleep(Duration::from_millis(if random.u8(..40) == 0 { 2500 } else { 5 })).await;
        }
        Some(())
    }

    /// Waits until the group is done with every record, and returns how many there are.
    async fn await_done(&self) -> i64 {
        loop {
            sleep(Duration::from_millis(500)).await;
            let Some((_, node)) = self.node(0) else { continue };
            if let Ok(report) = node.group_admin.describe(&caller(), GROUP).await
                && let [progress] = &report.offsets[..]
                && let Some((_, log)) = self.world.find_leader(&mut Rng::new(), JOBS, 0)
                && let Ok(bounds) = log.bounds(LeaderEpoch::NONE)
                && progress.offset == Some(bounds.log_end)
            {
                return bounds.log_end.0;
            }
        }
    }

    /// The original's offset for each dead letter, sorted. `None` while the topic has no leader.
    async fn dead_letters(&self) -> Option<Vec<Offset>> {
        let (_, log) = self.world.find_leader(&mut Rng::new(), DEAD_LETTERS, 0)?;
        let (mut offset, mut originals) = (Offset::ZERO, Vec::new());
        while offset < log.settled_bounds(LeaderEpoch::NONE).ok()?.high_watermark {
            let (first_batch, isolation) = (FirstBatch::AnySize, Isolation::ReadUncommitted);
            let spec = ReadSpec {
                offset,
                max_bytes: 1 << 20,
                first_batch,
                isolation,
                leader_epoch: LeaderEpoch::NONE,
            };
            let located = log.read(spec, None).ok()?.job.run().await.ok()??;
            for batch in Batches::new(&located.range.read().await.ok()?) {
                let headers =
                    Records::new(batch.unwrap().payload()).flat_map(|it| it.unwrap().headers());
                let values =
                    headers.filter(|it| it.key == b"tidegate.offset").filter_map(|it| it.value);
                originals
                    .extend(values.map(|it| Offset(str::from_utf8(it).unwrap().parse().unwrap())));
            }
            offset = located.next_offset;
        }
        originals.sort();
        Some(originals)
    }

    async fn suffer_faults(&self, mut random: Rng) {
        for _ in 0..crate::FAULTS_PER_SCHEDULE {
            sleep(Duration::from_millis(random.u64(..3000))).await;
            self.world.inject_fault(&mut random).await;
        }
        self.world.heal_and_scrub().await;
    }

    async fn check(&self) {
        let all = (0..self.await_done().await).map(Offset);
        let dead_letters = loop {
            match self.dead_letters().await {
                Some(letters) => break letters,
                None => sleep(Duration::from_millis(100)).await,
            }
        };
        let History { confirmed, handled } = &*self.history.lock();
        println!("{} records, {} confirmed", handled.len(), confirmed.len());
        assert_eq!(*handled, all.clone().collect(), "a record was lost");
        assert_eq!(dead_letters, all.filter(|it| is_bad(*it)).collect::<Vec<_>>());
        assert!(confirmed.len() > 20, "too little happened to show anything");
    }
}

async fn run(seed: u64) {
    let world = World::start(seed).await;
    world.create_topic(JOBS, 1, &[], Vec::new()).await;
    world.create_topic(OFFSETS_TOPIC, 1, &[("cleanup.policy", "compact")], Vec::new()).await;
    let queue = Queue { world, nodes: Mutex::default(), history: Mutex::default() };
    let random = |role: u64| Rng::with_seed(seed * 8 + role);
    queue.set_up().await;
    let story = async {
        tokio::select! {
            () = queue.produce(random(0)) => {}
            () = queue.suffer_faults(random(1)) => {}
        }
        tokio::select! {
            checked = timeout(PATIENCE, queue.check()) => checked.is_ok(),
            never = queue.world.supervise() => never,
        }
    };
    tokio::select! {
        is_done = story => assert!(is_done, "the queue has stalled:\n{}", queue.world.describe().await),
        _ = join_all((2..6).map(|role| queue.consume(random(role)))) => {}
        () = queue.keep_nodes_running() => {}
    }
}

#[test]
fn no_schedule_loses_a_job_or_repeats_a_confirmed_one_or_a_dead_letter() {
    for seed in crate::schedules(3) {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(run(seed));
    }
}
