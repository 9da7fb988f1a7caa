//! Delivers routed batches from the outboxes to their destinations, exactly once.
//!
//! A round carries the committed entries of all of a topic's sources on this broker, so that each
//! destination writes and syncs once for all of them. A source joins another round only when every
//! destination has committed its last. A destination skips what its marks already cover, so any
//! round can be repeated.

mod call;
mod entry;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tidegate_protocol::{LeaderEpoch, TopicId};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::{Instant, sleep, timeout};

pub use self::entry::OutboxEntry;
use self::entry::{Unpacked, unpack};
use crate::{Cluster, Partition};

/// The most that a round carries, unless its last entry is larger.
const ROUND_BYTES: usize = 4 << 20;
/// The longest that a round waits for entries that are about to commit, and for the round before it.
const SHARING_WAIT: Duration = Duration::from_millis(5);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// Longer than a change of leader takes.
const WARN_AFTER: Duration = Duration::from_secs(10);
const UNREADABLE_PAUSE: Duration = Duration::from_secs(5);

/// The right to deliver from a partition's outbox. It exists once for each leadership, which bounds
/// the queues that hold it.
pub(crate) struct Source {
    pub partition: Arc<Partition>,
    pub epoch: LeaderEpoch,
}

/// One source's part of a round. A parcel goes when its destination has committed it.
type Load = (Source, Unpacked);

pub(crate) fn start(cluster: &Arc<Cluster>, sources: UnboundedReceiver<Source>) {
    cluster.network.router().serve_with_body(cluster, Cluster::receive_parcels);
    cluster.spawn(cluster.clone().sort_by_topic(sources));
}

impl Cluster {
    async fn sort_by_topic(self: Arc<Self>, mut sources: UnboundedReceiver<Source>) {
        let mut queues = HashMap::<TopicId, mpsc::UnboundedSender<Source>>::new();
        while let Some(source) = sources.recv().await {
            let topic = source.partition.id().topic;
            if !queues.contains_key(&topic) {
                let image = self.image();
                queues.retain(|&known, _| image.topic_by_id(known).is_some());
                let (queue, queued) = mpsc::unbounded_channel();
                self.spawn(self.clone().run_rounds(topic, queued));
                queues.insert(topic, queue);
            }
            let _ = queues[&topic].send(source);
        }
    }

    async fn run_rounds(self: Arc<Self>, topic: TopicId, mut queue: UnboundedReceiver<Source>) {
        while let Some(first) = queue.recv().await {
            let mut sources = gather(first, &mut queue).await.into_iter().peekable();
            while sources.peek().is_some() {
                let delivering = self.clone().deliver(topic, self.load(&mut sources).await);
                let round = self.spawn_joinable(delivering);
                if sources.peek().is_none() {
                    let _ = timeout(SHARING_WAIT, round).await;
                }
            }
        }
    }

    /// Takes as many sources as fill a round.
    async fn load(&self, sources: &mut impl Iterator<Item = Source>) -> Vec<Load> {
        let (mut loads, mut room) = (Vec::new(), ROUND_BYTES);
        while room > ROUND_BYTES / 2
            && let Some(source) = sources.next()
        {
            let Some(job) = source.partition.begin_delivery(source.epoch, room) else {
                continue;
            };
            match async { unpack(source.partition.id().index, job?).await }.await {
                Ok(unpacked) => {
                    room = room.saturating_sub(unpacked.size_bytes);
                    loads.push((source, unpacked));
                }
                Err(error) => {
                    let Source { partition, epoch } = source;
                    tracing::error!(partition = %partition.name(), "cannot deliver routed records: {error}");
                    self.spawn(async move {
                        sleep(UNREADABLE_PAUSE).await;
                        partition.abandon_delivery(epoch);
                    });
                }
            }
        }
        loads
    }

    async fn deliver(self: Arc<Self>, topic: TopicId, mut loads: Vec<Load>) {
        let mut warn_at = Some(Instant::now() + WARN_AFTER);
        loop {
            let done = self.send_parcels(topic, loads.iter().map(|(_, load)| &load.parcels)).await;
            loads.retain_mut(|(Source { partition, epoch }, Unpacked { parcels, end, .. })| {
                parcels.retain(|destination, _| !done.contains(destination));
                if parcels.is_empty() {
                    partition.finish_delivery(*epoch, *end);
                }
                !parcels.is_empty() && partition.leader_epoch() == Some(*epoch)
            });
            if loads.is_empty() {
                return;
            }
            if warn_at.take_if(|at| *at <= Instant::now()).is_some() {
                let (source, Unpacked { parcels, .. }) = &loads[0];
                let (partition, destination) = (source.partition.name(), parcels.keys().next());
                tracing::warn!(%partition, destination, "routed records are waiting for a destination");
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}

/// Waits for what the queued sources have appended to commit, and once more for what came meanwhile.
/// A sync costs as much CPU as hundreds of records, so a fuller round is worth that wait.
async fn gather(first: Source, queue: &mut UnboundedReceiver<Source>) -> Vec<Source> {
    let (mut sources, deadline) = (vec![first], Instant::now() + SHARING_WAIT);
    for _ in 0..2 {
        tokio::task::yield_now().await;
        sources.extend(std::iter::from_fn(|| queue.try_recv().ok()));
        let commits: Vec<_> =
            sources.iter().map(|source| source.partition.when_outbox_committed()).collect();
        for commit in commits {
            let _ = commit.wait(deadline).await;
        }
    }
    sources.extend(std::iter::from_fn(|| queue.try_recv().ok()));
    sources
}
