//! The brokers, and the faults that befall them.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tidegate_cluster::{Cluster, ClusterSetup, Partition, StartError};
use tidegate_metadata::config::StaticConfig;
use tidegate_metadata::{Actor, Command, Configs, FeatureLevel, Intent, NewTopic};
use tidegate_protocol::{NodeId, TopicPartition};
use tidegate_rpc::Router;
use tidegate_storage::{Condition, DataFolder, FakeDisk, FirstBatch, Log, LogConfig, ReadRequest};
use tokio::time::{sleep, timeout};

use crate::bad_disk::{self, Harm, Moment};
use crate::network::{Network, Plug};

pub const TOPIC: &str = "t";
pub const PARTITIONS: i32 = 3;
/// Topics of one partition each, which deliver all their records to [`TOPIC`].
pub const SOURCE_TOPICS: [&str; 2] = ["u", "v"];
pub const BROKERS: usize = 3;
pub const PATIENCE: Duration = Duration::from_secs(120);

pub struct World {
    pub network: Arc<Network>,
    disks: [Mutex<FakeDisk>; BROKERS],
    running: [Mutex<Option<Arc<Cluster>>>; BROKERS],
    settings: Configs,
    /// The highest that each broker's binary supports.
    pub feature_levels: Mutex<[FeatureLevel; BROKERS]>,
    /// The one broker whose disk is damaged, again and again.
    bad_disk: usize,
    spares_identity: bool,
    /// That disk as it was before each fault so far.
    backups: Mutex<Vec<FakeDisk>>,
    /// A wiped disk may not have been filled again yet.
    has_new_disk: Mutex<bool>,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    /// The others take a running broker for dead.
    FalseAlarm,
    PowerLoss,
    PowerLossOfAll,
    WipedDisk,
    CleanRestart,
    OneWayCut,
    Isolation,
    FailedSync,
    PreferredElection,
    /// The network is mended, and the brokers that are down start.
    Recovery,
    BadDisk,
}

impl Fault {
    fn draw(random: &mut Rng) -> Self {
        match random.u8(..18) {
            0 => Self::Kill,
            16 | 17 => Self::FalseAlarm,
            1 => Self::PowerLoss,
            2 => Self::PowerLossOfAll,
            3 => Self::WipedDisk,
            4 => Self::CleanRestart,
            5 => Self::OneWayCut,
            6 | 7 => Self::Isolation,
            8 => Self::FailedSync,
            9 => Self::PreferredElection,
            10 | 11 => Self::Recovery,
            _ => Self::BadDisk,
        }
    }
}

pub fn id(broker: usize) -> NodeId {
    NodeId(broker as i32 + 1)
}

fn to_configs(pairs: &[(&str, &str)]) -> Configs {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

impl World {
    pub async fn start(seed: u64) -> Arc<Self> {
        let settings = [("log.scrub.interval.ms", "2000")];
        let world = Self::start_with(seed, &[], &settings, Vec::new()).await;
        for name in SOURCE_TOPICS {
            world.create_topic(name, 1, &[], Vec::new()).await;
        }
        world
    }

    pub async fn start_with(
        seed: u64,
        configs: &[(&str, &str)],
        settings: &[(&str, &str)],
        assignment: Vec<Vec<NodeId>>,
    ) -> Arc<Self> {
        let disks = [0, 1, 2].map(|broker| Mutex::new(FakeDisk::new(seed * 3 + broker)));
        let world = Arc::new(Self {
            network: Network::new(seed),
            disks,
            running: Default::default(),
            settings: to_configs(settings),
            feature_levels: Mutex::new([FeatureLevel::SUPPORTED; BROKERS]),
            bad_disk: seed as usize % BROKERS,
            spares_identity: seed.is_multiple_of(2),
            backups: Mutex::default(),
            has_new_disk: Mutex::default(),
        });
        world.heal().await;
        world.create_topic(TOPIC, PARTITIONS, configs, assignment).await;
        world
    }

    pub async fn create_topic(
        &self,
        name: &str,
        partitions: i32,
        configs: &[(&str, &str)],
        assignment: Vec<Vec<NodeId>>,
    ) {
        let topic = NewTopic {
            name: name.into(),
            partitions,
            replication_factor: assignment.first().map_or(BROKERS, Vec::len) as i32,
            assignment,
            configs: to_configs(configs),
        };
        let cluster = self.broker(0).unwrap();
        while !cluster.replicas.image().topics.contains_key(name) {
            let _ = cluster.writer.submit_own(Command::CreateTopic(topic.clone())).await;
            sleep(Duration::from_millis(10)).await;
        }
    }

    pub fn broker(&self, broker: usize) -> Option<Arc<Cluster>> {
        self.running[broker].lock().clone()
    }

    pub fn disk(&self, broker: usize) -> FakeDisk {
        self.disks[broker].lock().clone()
    }

    /// The leader as some broker knows it, which may be out of date.
    pub fn find_leader(
        &self,
        random: &mut Rng,
        topic: &str,
        index: i32,
    ) -> Option<(Arc<Cluster>, Arc<Partition>)> {
        let leader = self
            .broker(random.usize(..BROKERS))?
            .replicas
            .image()
            .topics
            .get(topic)?
            .partition(index)?
            .leader;
        let cluster = self.broker(usize::try_from(leader.0 - 1).ok()?)?;
        let partition = cluster.replicas.snapshot().topic(topic)?.partition(index).ok()?.clone();
        Some((cluster, partition))
    }

    pub async fn inject_fault(&self, random: &mut Rng) {
        let (broker, other) = (random.usize(..BROKERS), random.usize(..BROKERS));
        let fault = Fault::draw(random);
        println!("{fault:?} on broker {}", id(broker));
        self.backups.lock().push(self.disk(self.bad_disk).copy());
        match fault {
            Fault::Kill => self.kill(broker).await,
            Fault::FalseAlarm => self.network.close_port(id(broker)),
            Fault::PowerLoss => self.crash(broker, FakeDisk::after_power_loss).await,
            Fault::PowerLossOfAll => {
                for broker in 0..BROKERS {
                    self.crash(broker, FakeDisk::after_power_loss).await;
                }
                self.boot_all().await;
            }
            Fault::WipedDisk => {
                // No design survives the loss of every copy, so a disk goes only when all have one.
                self.heal_and_scrub().await;
                let seed = random.u64(..);
                self.crash(broker, |_| FakeDisk::new(seed)).await;
                self.boot(broker).await;
                *self.has_new_disk.lock() = true;
            }
            Fault::CleanRestart => {
                self.stop_cleanly(broker).await;
                self.boot(broker).await;
            }
            Fault::OneWayCut => drop(self.network.cuts.lock().insert((id(broker), id(other)))),
            Fault::Isolation => self.network.cuts.lock().extend(
                (0..BROKERS).flat_map(|other| [(id(broker), id(other)), (id(other), id(broker))]),
            ),
            Fault::FailedSync => self.disks[broker].lock().fail_syncs(random.u32(1..=2)),
            Fault::PreferredElection => {
                if let Some(cluster) = self.broker(broker) {
                    let partitions =
                        cluster.replicas.image().partitions().map(|(_, id, _)| id).collect();
                    let _ = timeout(
                        Duration::from_secs(1),
                        cluster.writer.submit(
                            Command::ElectPreferred { partitions },
                            Actor::internal(),
                            Intent::Apply,
                        ),
                    )
                    .await;
                }
            }
            Fault::Recovery => self.boot_all().await,
            Fault::BadDisk => self.damage_bad_disk(random).await,
        }
    }

    async fn stop_cleanly(&self, broker: usize) {
        if let Some(cluster) = self.broker(broker) {
            cluster.controlled_shutdown().await;
            let _ = cluster.stop().await;
        }
        self.crash(broker, FakeDisk::after_kill).await;
    }

    /// Whatever else is wrong at the time.
    async fn damage_bad_disk(&self, random: &mut Rng) {
        if std::mem::take(&mut *self.has_new_disk.lock()) {
            self.heal().await;
        }
        let ((harm, moment), broker) = (bad_disk::draw(random), self.bad_disk);
        println!("  of broker {}, {moment:?}", id(broker));
        let involves_all = matches!(moment, Moment::AfterAllAreKilled | Moment::AfterAllLosePower);
        for stopping in (0..BROKERS).filter(|&it| it == broker || involves_all) {
            match moment {
                Moment::WhileRunning => {}
                Moment::AfterCleanStop => self.stop_cleanly(stopping).await,
                Moment::AfterAllLosePower => self.crash(stopping, FakeDisk::after_power_loss).await,
                _ => self.crash(stopping, FakeDisk::after_kill).await,
            }
        }
        let old = random.choice(self.backups.lock().iter()).unwrap().clone();
        bad_disk::inflict(harm, &self.disk(broker), &old, self.spares_identity, random).await;
        // With one voter away, an old copy and a voter that was behind look like an ordinary restart.
        if involves_all || harm == Harm::OldFolder {
            self.boot_all().await;
        } else if self.broker(broker).is_none() {
            self.boot(broker).await;
        }
    }

    /// Also leaves no damage that has yet to be found or repaired.
    pub async fn heal_and_scrub(&self) {
        self.heal().await;
        sleep(Duration::from_secs(5)).await;
        // A replica that has found damage stays in the ISR until the controller has heard of it.
        self.heal_until(|cluster| {
            let points = cluster.folder.recovery_points();
            let condition = |key| points.replica(key).condition;
            let mut conditions = points.replicas().into_iter().map(condition);
            !conditions.any(|it| matches!(it, Condition::Unreadable | Condition::Incomplete))
        })
        .await;
    }

    /// Returns once every replica is in sync again.
    pub async fn heal(&self) {
        self.heal_until(|_| true).await;
    }

    async fn heal_until(&self, is_ready: impl Fn(&Cluster) -> bool) {
        let is_whole = |cluster: Arc<Cluster>| {
            let image = cluster.replicas.image();
            is_ready(&cluster)
                && cluster.replicas.has_caught_up()
                && image.live_brokers().count() == BROKERS
                && image.partitions().all(|(_, _, state)| state.isr.len() == state.replicas.len())
        };
        let healing = async {
            loop {
                self.boot_all().await;
                if (0..BROKERS).all(|broker| self.broker(broker).is_some_and(is_whole)) {
                    return;
                }
                sleep(Duration::from_millis(100)).await;
            }
        };
        if timeout(PATIENCE, healing).await.is_err() {
            panic!("the cluster did not recover by itself:\n{}", self.describe().await);
        }
    }

    /// Restarts a broker that gives up, as one does when a sync that was set to fail is its metadata's.
    pub async fn supervise(&self) -> ! {
        loop {
            sleep(Duration::from_secs(1)).await;
            self.boot_all().await;
        }
    }

    /// Each broker's own view, for a failure's message.
    pub async fn describe(&self) -> String {
        let mut text = String::new();
        for cluster in (0..BROKERS).filter_map(|broker| self.broker(broker)) {
            let (snapshot, failure) =
                (cluster.replicas.snapshot(), timeout(Duration::ZERO, cluster.failed()).await.ok());
            let (image, controller) = (&snapshot.image, cluster.controller.controller_id());
            text += &format!(
                "broker {} at {}: {controller:?} {failure:?}\n",
                cluster.replicas.id(),
                image.revision
            );
            for partition in snapshot.partitions() {
                text +=
                    &format!("  {:?} {:?}\n", image.partition(partition.id()), partition.status());
            }
        }
        text
    }

    /// Stops the brokers, and returns the bytes of each one's copy of each partition.
    pub async fn stop(&self) -> Vec<Vec<Vec<u8>>> {
        self.heal_and_scrub().await;
        let mut copies = Vec::new();
        for broker in 0..BROKERS {
            self.crash(broker, FakeDisk::after_power_loss).await;
        }
        for disk in &self.disks {
            let disk = disk.lock().shared();
            let (folder, mut logs) =
                (DataFolder::open(disk.clone(), "/data").await.unwrap(), Vec::new());
            for index in 0..PARTITIONS {
                let path = folder.partition_path(&TopicPartition::new(TOPIC, index));
                let log = Log::open(disk.clone(), path, LogConfig::default()).await.unwrap();
                let (mut offset, mut bytes) = (log.start_offset(), Vec::new());
                let request = |offset| ReadRequest {
                    offset,
                    max_bytes: 1 << 20,
                    end_offset: log.end_offset(),
                    first_batch: FirstBatch::AnySize,
                };
                while let Some(located) =
                    log.begin_read(request(offset)).unwrap().run().await.unwrap()
                {
                    bytes.extend(located.range.read().await.unwrap());
                    offset = located.next_offset;
                }
                logs.push(bytes);
            }
            copies.push(logs);
        }
        copies
    }

    /// Unlike after [`World::crash`], the machine is still there to close the connections.
    pub async fn kill(&self, broker: usize) {
        self.network.close_port(id(broker));
        self.crash(broker, FakeDisk::after_kill).await;
    }

    pub async fn crash(&self, broker: usize, aftermath: impl FnOnce(&FakeDisk) -> FakeDisk) {
        self.network.routers.lock().remove(&id(broker));
        let after = aftermath(&self.disks[broker].lock());
        *self.disks[broker].lock() = after;
        let running = self.running[broker].lock().take();
        if let Some(cluster) = running {
            cluster.abandon().await;
        }
    }

    /// Mends the network, and starts the brokers that are down or have given up.
    pub async fn boot_all(&self) {
        self.network.cuts.lock().clear();
        for broker in 0..BROKERS {
            self.network.open_port(id(broker));
            if let Some(cluster) = self.broker(broker)
                && let Ok(reason) = timeout(Duration::ZERO, cluster.failed()).await
            {
                // A failed sync of the metadata log rightly stops a broker. Nothing else should.
                assert!(reason.starts_with("the metadata quorum stopped"), "{reason}");
                self.crash(broker, FakeDisk::after_kill).await;
            }
            if self.broker(broker).is_none() {
                self.boot(broker).await;
            }
        }
    }

    pub async fn boot(&self, broker: usize) {
        self.try_boot(broker).await.unwrap();
    }

    pub fn config(&self, broker: usize) -> StaticConfig {
        let settings = [
            ("node.id", &*id(broker).to_string()),
            ("cluster.listen", "unused:1"),
            ("controller.quorum.voters", "1@one:1,2@two:1,3@three:1"),
            ("replica.lag.time.max.ms", "3000"),
            ("metadata.snapshot.changes", "10"),
            ("log.journal.bytes", "262144"),
            ("log.flush.offset.checkpoint.interval.ms", "2000"),
        ];
        let settings = to_configs(&settings).into_iter().chain(self.settings.clone()).collect();
        StaticConfig::new(settings).unwrap()
    }

    pub async fn try_boot(&self, broker: usize) -> Result<(), StartError> {
        let config = Arc::new(self.config(broker));
        let router = Router::supporting(id(broker), self.feature_levels.lock()[broker]);
        let disk = self.disk(broker);
        disk.fail_syncs(0);
        disk.set_sync_latency(Duration::from_millis(2));
        let folder = DataFolder::open(disk.shared(), "/data").await.unwrap();
        let peers = Arc::new(Plug(self.network.clone(), router.clone()));
        self.network.routers.lock().insert(id(broker), router.clone());
        self.network.open_port(id(broker));
        let setup = ClusterSetup { config, folder, router, peers, listeners: Default::default() };
        let cluster = Cluster::start(setup).await?;
        *self.running[broker].lock() = Some(cluster);
        Ok(())
    }
}
