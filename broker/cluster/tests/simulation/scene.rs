//! A world for one scripted fault. Broker 0 is the preferred leader of every partition.

use std::io::IoSlice;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tidegate_cluster::{
    Acks, Appended, Commit, Destination, LogKind, OutboxEntry, Partition, Write,
};
use tidegate_metadata::{Actor, Command, Image, Intent, PartitionState};
use tidegate_protocol::Timestamp;
use tidegate_protocol::records::{Batch, BatchBuilder, Compression};
use tidegate_storage::{FakeDisk, File};
use tokio::time::{Instant, sleep, timeout};

use crate::history::{History, Name};
use crate::world::{BROKERS, PARTITIONS, PATIENCE, TOPIC, World, id};

pub const FOLDER: &str = "/data/t-0";
pub const SEGMENT: &str = "00000000000000000000.log";

pub struct Scene {
    pub world: Arc<World>,
    history: History,
    sent: i32,
}

impl Scene {
    pub async fn start(configs: &[(&str, &str)]) -> Self {
        Self::start_on(&[0, 1, 2], configs, &[]).await
    }

    /// Leaders stay where they are, unless `settings` say otherwise.
    pub async fn start_on(
        replicas: &[usize],
        configs: &[(&str, &str)],
        settings: &[(&str, &str)],
    ) -> Self {
        let assignment = vec![replicas.iter().copied().map(id).collect(); PARTITIONS as usize];
        let settings = [&[("auto.leader.rebalance.enable", "false")], settings].concat();
        let world = World::start_with(1, configs, &settings, assignment).await;
        sleep(Duration::from_secs(2)).await;
        world.heal().await;
        Self { world, history: History::default(), sent: 0 }
    }

    /// The newest that any broker has.
    pub fn image(&self) -> Arc<Image> {
        let images =
            (0..BROKERS).filter_map(|broker| Some(self.world.broker(broker)?.replicas.image()));
        images.max_by_key(|image| image.revision).unwrap()
    }

    pub fn placement(&self) -> Arc<PartitionState> {
        self.image().topics[TOPIC].partitions[0].clone()
    }

    /// The broker's replica of partition 0, if it is open.
    pub fn replica(&self, broker: usize) -> Option<Arc<Partition>> {
        self.world.broker(broker)?.replicas.snapshot().topic(TOPIC)?.partition(0).ok().cloned()
    }

    /// The broker that acts as the leader of partition 0.
    pub fn leader(&self) -> Option<usize> {
        (0..BROKERS).find(|&it| self.replica(it).is_some_and(|it| it.leader_epoch().is_some()))
    }

    pub fn has_failed_to_open(&self, broker: usize) -> bool {
        self.world.broker(broker).unwrap().replicas.snapshot().failed_partitions().next().is_some()
    }

    pub async fn until(&self, what: &str, has_happened: impl Fn(&Self) -> bool) {
        let waiting = async {
            while !has_happened(self) {
                sleep(Duration::from_millis(2)).await;
            }
        };
        if timeout(PATIENCE, waiting).await.is_err() {
            panic!("never happened: {what}\n{}", self.world.describe().await);
        }
    }

    pub async fn submit(&self, broker: usize, command: Command) {
        let cluster = self.world.broker(broker).unwrap();
        cluster.writer.submit(command, Actor::internal(), Intent::Apply).await.unwrap();
    }

    /// Appends a record to partition 0. A routed one goes on to partition 1.
    pub async fn send(&mut self, leader: usize, path: LogKind) -> (Name, Commit) {
        let (name, appended) = self.append(leader, path, Acks::All).await;
        (name, appended.commit)
    }

    pub async fn append(&mut self, leader: usize, path: LogKind, acks: Acks) -> (Name, Appended) {
        let (name, now) = (Name { producer: -1, sequence: self.sent }, Timestamp::now());
        self.sent += 1;
        let mut builder = BatchBuilder::new(Compression::None);
        builder.push(now, None, Some(&name.to_bytes()), &[]);
        let (bytes, partition) = (builder.finish(), self.replica(leader).unwrap());
        let batch = Batch::parse(&bytes).unwrap();
        let (mut header, mut payload) = (batch.header, batch.payload().to_vec());
        if path == LogKind::Outbox {
            let mut entry = OutboxEntry::default();
            entry.add(Destination::in_own_topic(1), &header, &payload);
            (header, payload) = entry.finish(&header);
        }
        let write = Write {
            header: &header,
            payload: &payload,
            log: path,
            linked_entry: None,
            acks,
            guard: None,
            now,
        };
        (name, partition.append(write, Instant::now() + PATIENCE).await.unwrap())
    }

    /// Writes records that must never be lost.
    pub async fn write(&mut self, leader: usize, path: LogKind, count: usize) {
        for _ in 0..count {
            let (name, commit) = self.send(leader, path).await;
            commit.wait(Instant::now() + PATIENCE).await.unwrap();
            self.history.acknowledge(name);
        }
    }

    pub fn block(&self, broker: usize, calls: &'static str) {
        self.world.network.blocked.lock().insert((id(broker), calls));
    }

    pub fn unblock(&self) {
        self.world.network.blocked.lock().clear();
    }

    /// A clean stop, with no hand-over.
    pub async fn stop(&self, broker: usize) {
        self.world.broker(broker).unwrap().stop().await.unwrap();
        self.world.crash(broker, FakeDisk::after_kill).await;
    }

    /// A file in the broker's folder of partition 0.
    pub fn file(&self, broker: usize, name: &str) -> Arc<dyn File> {
        self.world.disk(broker).shared().file(&PathBuf::from(FOLDER).join(name))
    }

    /// Changes the file's last bytes.
    pub fn damage(&self, broker: usize, name: &str) {
        let file = self.file(broker, name);
        file.write_at(&mut [IoSlice::new(b"rot")], file.size_bytes().unwrap() - 3).unwrap();
    }

    pub async fn assert_every_replica_has_every_record(self) {
        self.unblock();
        assert_eq!(self.history.check(&self.world.stop().await), Ok(()));
    }
}
