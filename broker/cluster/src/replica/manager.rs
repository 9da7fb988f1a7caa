//! The current [`Snapshot`], through which everything else on a broker finds its partitions.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::StreamExt;
use futures_util::future::join_all;
use tidegate_metadata::{Image, PartitionState, Revision};
use tidegate_protocol::records::BatchHeader;
use tidegate_protocol::{ApiError, ErrorCode, NodeId};
use tidegate_storage::{Journal, StorageError};
use tokio::sync::watch;
use tokio::time::timeout;

use super::snapshot::Snapshot;
use crate::histogram::Histogram;
use crate::partition::{ReplicaContext, TopicKey};

/// How often a waiting call checks whether its target has been fenced.
const FENCE_CHECK_INTERVAL: Duration = Duration::from_millis(100);
const PARALLEL_CLOSES: usize = 64;

pub struct ReplicaManager {
    context: Arc<ReplicaContext>,
    snapshot: ArcSwap<Snapshot>,
    /// The revision of `snapshot`.
    revision: watch::Sender<Revision>,
    images: watch::Receiver<Arc<Image>>,
}

impl ReplicaManager {
    pub(crate) fn new(
        context: Arc<ReplicaContext>,
        images: watch::Receiver<Arc<Image>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            context,
            snapshot: ArcSwap::default(),
            revision: watch::Sender::new(0),
            images,
        })
    }

    /// This broker's id.
    pub fn id(&self) -> NodeId {
        self.context.me
    }

    /// The metadata, with this broker's partitions as it describes them.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    pub fn image(&self) -> Arc<Image> {
        self.snapshot.load().image.clone()
    }

    /// Partitions take their roles from this, a moment before a snapshot shows it.
    pub fn newest_image(&self) -> Arc<Image> {
        self.images.borrow().clone()
    }

    /// Changes whenever [`ReplicaManager::snapshot`] does.
    pub fn revisions(&self) -> watch::Receiver<Revision> {
        self.revision.subscribe()
    }

    pub async fn await_revision(
        &self,
        revision: Revision,
        limit: Duration,
    ) -> Result<(), ApiError> {
        let mut revisions = self.revisions();
        let reached = timeout(limit, revisions.wait_for(|&now| now >= revision)).await;
        reached.map(drop).map_err(|_| {
            ErrorCode::REQUEST_TIMED_OUT.because(format!(
                "the change was made, but broker {} has not applied it yet",
                self.id()
            ))
        })
    }

    /// Gives up on a call to `broker` once that is fenced. A broker that loses power or freezes
    /// closes no connection, so the caller would wait out the timeout while a successor is ready.
    pub async fn unless_fenced<T>(
        &self,
        broker: NodeId,
        call: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        let mut call = std::pin::pin!(call);
        loop {
            if let Ok(outcome) = timeout(FENCE_CHECK_INTERVAL, &mut call).await {
                return outcome;
            }
            if !self.image().brokers.get(&broker).is_some_and(|it| it.is_live()) {
                let cause = format!("broker {broker} was fenced before it answered");
                return Err(ErrorCode::REQUEST_TIMED_OUT.because(cause));
            }
        }
    }

    /// Whether the broker is active, and in the ISR of each of its partitions that has a leader.
    pub fn has_caught_up(&self) -> bool {
        let (image, me) = (self.image(), self.id());
        let lags = |state: &PartitionState| {
            state.leader.is_set()
                && state.replicas.contains(&me)
                && !state.adding.contains(&me)
                && !state.isr.contains(&me)
        };
        image.is_active(me) && !image.partitions().any(|(_, _, state)| lags(state))
    }

    /// Must be told of every produced batch that is not appended, whatever the reason. The
    /// producer's next batch is then not taken for its first.
    pub fn note_refusal(&self, topic: TopicKey, partition: i32, header: &BatchHeader) {
        self.context.refused_batches.note(topic, partition, header);
    }

    pub fn remote_traffic(&self) -> Option<&tidegate_remote::Traffic> {
        self.context().remote.as_ref().map(|store| store.traffic())
    }

    pub fn journal(&self) -> &Arc<Journal> {
        self.context.folder.journal()
    }

    pub fn sync_times(&self) -> &Histogram {
        &self.context.sync_times
    }

    pub(crate) fn context(&self) -> &Arc<ReplicaContext> {
        &self.context
    }

    pub(super) fn publish(&self, snapshot: Arc<Snapshot>) {
        let revision = snapshot.image.revision;
        self.snapshot.store(snapshot);
        self.revision.send_replace(revision);
    }

    pub(crate) async fn retire_all(&self) {
        join_all(self.snapshot().partitions().map(|partition| partition.retire_and_wait())).await;
    }

    /// Returns whether every log is now known to be durable.
    pub(crate) async fn close_all(&self) -> Result<bool, StorageError> {
        // Without a snapshot, this run has synced no log, and the last run may not have either.
        if *self.revision.borrow() == 0 {
            return Ok(false);
        }
        let partitions: Vec<_> = self.snapshot().partitions().cloned().collect();
        let closing = futures_util::stream::iter(partitions)
            .map(|partition| async move { partition.close().await });
        let outcomes: Vec<_> = closing.buffer_unordered(PARALLEL_CLOSES).collect().await;
        let is_durable = !outcomes.into_iter().collect::<Result<Vec<_>, _>>()?.contains(&false);
        if !is_durable {
            tracing::warn!("a log has not recovered, so this stop counts as a crash");
        }
        Ok(is_durable)
    }
}
