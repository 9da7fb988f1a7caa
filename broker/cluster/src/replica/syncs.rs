//! Syncs all of a broker's logs in rounds, through the journal, and keeps the journal from filling.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tidegate_storage::{Journal, SyncJob, SyncRound};
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Instant;

use super::manager::ReplicaManager;
use crate::partition::{OwedSync, Partition};
use crate::tasks::Tasks;

/// More would free the journal sooner, but each one's writes delay the rounds.
const PARALLEL_FLUSHES: usize = 4;
/// Keeps a journal that cannot be freed from costing a visit to every partition in each round.
const TRIM_PAUSE: Duration = Duration::from_millis(10);

pub(crate) fn start_syncs(
    queue: UnboundedReceiver<OwedSync>,
    replicas: &Arc<ReplicaManager>,
    tasks: &Tasks,
) {
    let (journal, needs_trim) = (replicas.journal(), Arc::new(Notify::new()));
    tasks.spawn(run_rounds(queue, journal.clone(), needs_trim.clone()));
    tasks.spawn(trim_journal(replicas.clone(), needs_trim));
}

/// A round has no timer. It takes what was appended while the last one was written.
async fn run_rounds(
    mut queue: UnboundedReceiver<OwedSync>,
    journal: Arc<Journal>,
    needs_trim: Arc<Notify>,
) {
    let mut waiting = VecDeque::new();
    loop {
        if waiting.is_empty() {
            let Some(first) = queue.recv().await else { return };
            waiting.push_back(first);
            // A sync costs as much CPU as many appends, so requests that have arrived go first.
            tokio::task::yield_now().await;
        }
        waiting.extend(std::iter::from_fn(|| queue.try_recv().ok()));
        let (started, mut round) = (Instant::now(), SyncRound::new(journal.clone()));
        while !round.is_full()
            && let Some(sync) = waiting.pop_front()
        {
            sync.begin().and_then(|job| round.add(sync, job)).into_iter().for_each(run_alone);
        }
        let wants_flush = match round.run().await {
            Ok(finished) => OwedSync::finish_all(finished, started.elapsed()),
            Err(refused) => {
                refused.into_iter().for_each(run_alone);
                true
            }
        };
        if wants_flush || journal.is_crowded() {
            needs_trim.notify_one();
        }
    }
}

fn run_alone((sync, job): (OwedSync, SyncJob)) {
    tokio::spawn(sync.run_alone(job));
}

async fn trim_journal(replicas: Arc<ReplicaManager>, needs_trim: Arc<Notify>) {
    let journal = replicas.journal();
    loop {
        journal.begin_trim();
        let due: Vec<_> =
            replicas.snapshot().partitions().filter(|it| it.wants_flush()).cloned().collect();
        // A flush runs to its end in a task of its own, because Linux reports its error only once.
        let flush = |partition: Arc<Partition>| async {
            let _ = tokio::spawn(partition.flush()).await;
        };
        futures_util::stream::iter(due).for_each_concurrent(PARALLEL_FLUSHES, flush).await;
        if let Err(error) = journal.remove_unused_files().await {
            tracing::warn!("cannot remove a file of the journal: {error}");
        }
        tokio::time::sleep(TRIM_PAUSE).await;
        needs_trim.notified().await;
    }
}
