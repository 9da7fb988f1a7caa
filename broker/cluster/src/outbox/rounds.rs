//! Delivers committed outbox entries in rounds.
//!
//! A round carries the entries of all of a topic's partitions on this broker, so that each
//! destination writes and syncs once for all of them. A partition sends more entries only after all
//! destinations have committed its earlier ones.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tidegate_protocol::TopicId;
use tidegate_rpc::Network;
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::{Instant, sleep, timeout};

use super::deliver;
use super::entry::{Entries, read_entries};
use crate::partition::DeliveryClaim;
use crate::replica::ReplicaManager;
use crate::tasks::Tasks;

/// The most that a round carries, unless its last entry is larger.
const ROUND_BYTES: usize = 4 << 20;
/// The longest that a round waits for entries that are about to commit, and for the round before it.
const SHARING_WAIT: Duration = Duration::from_millis(5);
/// The pause after a small round of dead letters alone. No producer waits for those, and a round for
/// each would cost more than their batches do.
const UNAWAITED_PAUSE: Duration = Duration::from_millis(20);
/// A round is small below this share of the backlog at which producers are refused.
const SMALL_ROUNDS_PER_BACKLOG: usize = 256;
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// Longer than a change of leader takes.
const WARN_AFTER: Duration = Duration::from_secs(10);
const UNREADABLE_PAUSE: Duration = Duration::from_secs(5);

/// Each source's entries. A destination's batches are removed once it has committed them.
type Round = Vec<(DeliveryClaim, Entries)>;

struct Rounds {
    replicas: Arc<ReplicaManager>,
    network: Arc<Network>,
    tasks: Tasks,
    small_round_bytes: usize,
}

pub(crate) fn start(
    claims: UnboundedReceiver<DeliveryClaim>,
    replicas: &Arc<ReplicaManager>,
    network: &Arc<Network>,
    tasks: &Tasks,
    max_backlog_bytes: usize,
) {
    network.router().serve_with_body(replicas, deliver::receive);
    let rounds = Rounds {
        replicas: replicas.clone(),
        network: network.clone(),
        tasks: tasks.clone(),
        small_round_bytes: (max_backlog_bytes / SMALL_ROUNDS_PER_BACKLOG).min(ROUND_BYTES / 8),
    };
    tasks.spawn(Arc::new(rounds).sort_by_topic(claims));
}

impl Rounds {
    async fn sort_by_topic(self: Arc<Self>, mut claims: UnboundedReceiver<DeliveryClaim>) {
        let mut queues = HashMap::<TopicId, mpsc::UnboundedSender<DeliveryClaim>>::new();
        while let Some(claim) = claims.recv().await {
            let topic = claim.partition().id().topic;
            if !queues.contains_key(&topic) {
                let image = self.replicas.newest_image();
                queues.retain(|&known, _| image.topic_by_id(known).is_some());
                let (queue, queued) = mpsc::unbounded_channel();
                self.tasks.spawn(self.clone().run_for_topic(queued));
                queues.insert(topic, queue);
            }
            let _ = queues[&topic].send(claim);
        }
    }

    async fn run_for_topic(self: Arc<Self>, mut queue: UnboundedReceiver<DeliveryClaim>) {
        // In a topic that routes, a pause could delay the next producer.
        let mut has_routed = false;
        while let Some(first) = queue.recv().await {
            let mut claims = gather(first, &mut queue).await.into_iter().peekable();
            let mut size_bytes = 0;
            while claims.peek().is_some() {
                let round = self.read_round(&mut claims).await;
                for (_, entries) in &round {
                    has_routed |= entries.is_awaited;
                    size_bytes += entries.size_bytes;
                }
                let delivering = self.tasks.spawn(self.clone().deliver(round));
                if claims.peek().is_none() {
                    let _ = timeout(SHARING_WAIT, delivering).await;
                }
            }
            if !has_routed && (1..self.small_round_bytes).contains(&size_bytes) {
                sleep(UNAWAITED_PAUSE).await;
            }
        }
    }

    /// Takes as many claims as fill a round.
    async fn read_round(&self, claims: &mut impl Iterator<Item = DeliveryClaim>) -> Round {
        let (mut round, mut remaining_bytes) = (Round::new(), ROUND_BYTES);
        while remaining_bytes > ROUND_BYTES / 2
            && let Some(claim) = claims.next()
        {
            let Some(job) = claim.begin_read(remaining_bytes) else { continue };
            match async { read_entries(&claim, job?).await }.await {
                Ok(entries) => {
                    remaining_bytes = remaining_bytes.saturating_sub(entries.size_bytes);
                    round.push((claim, entries));
                }
                Err(error) => {
                    tracing::error!(partition = %claim.partition().name(), "cannot deliver routed records: {error}");
                    self.tasks.spawn(async move {
                        sleep(UNREADABLE_PAUSE).await;
                        claim.abandon();
                    });
                }
            }
        }
        round
    }

    async fn deliver(self: Arc<Self>, mut round: Round) {
        let mut warn_at = Some(Instant::now() + WARN_AFTER);
        loop {
            let batches = round.iter().map(|(_, entries)| &entries.batches);
            let done = deliver::send(&self.replicas, &self.network, batches).await;
            // A topic that the newest metadata lacks was deleted, since it existed when the entry
            // was written. Its batches are dropped, as if they had arrived just before the deletion.
            let image = self.replicas.newest_image();
            round.retain_mut(|(claim, Entries { batches, end, .. })| {
                batches.retain(|to, _| !done.contains(to) && image.names.contains_key(&to.topic));
                if batches.is_empty() && image.names.contains_key(&claim.partition().id().topic) {
                    claim.finish(*end);
                }
                !batches.is_empty() && claim.is_valid()
            });
            let Some((claim, entries)) = round.first() else { return };
            if warn_at.take_if(|at| *at <= Instant::now()).is_some() {
                let partition = claim.partition().name();
                let destination =
                    entries.batches.keys().next().and_then(|to| {
                        Some(format!("{}-{}", image.names.get(&to.topic)?, to.index))
                    });
                tracing::warn!(%partition, destination, "routed records are waiting for a destination");
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}

/// Waits for the queued outboxes' entries to commit, and once more for those that came meanwhile.
/// A sync costs as much CPU as hundreds of records, so a fuller round is worth that wait.
async fn gather(
    first: DeliveryClaim,
    queue: &mut UnboundedReceiver<DeliveryClaim>,
) -> Vec<DeliveryClaim> {
    let (mut claims, deadline) = (vec![first], Instant::now() + SHARING_WAIT);
    for _ in 0..2 {
        tokio::task::yield_now().await;
        claims.extend(std::iter::from_fn(|| queue.try_recv().ok()));
        let commits: Vec<_> = claims.iter().map(DeliveryClaim::when_committed).collect();
        for commit in commits {
            let _ = commit.wait(deadline).await;
        }
    }
    claims.extend(std::iter::from_fn(|| queue.try_recv().ok()));
    claims
}
