//! Log maintenance for all of a broker's partitions: retention, flushes, checkpoints and compaction.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tidegate_protocol::{Timestamp, millis};
use tidegate_storage::DataFolder;
use tokio::time::{Instant, sleep, sleep_until};

use super::manager::ReplicaManager;
use crate::partition::MaintenanceDue;
use crate::tasks::Tasks;

const TICK: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const PARALLEL_PARTITIONS: usize = 16;

pub(super) fn start(replicas: &Arc<ReplicaManager>, tasks: &Tasks) {
    tasks.spawn(maintain_logs(replicas.clone(), tasks.clone()));
    tasks.spawn(compact_logs(replicas.clone()));
    tasks.spawn(sync_recovery_points(replicas.context().folder.clone(), tasks.clone()));
}

async fn maintain_logs(replicas: Arc<ReplicaManager>, tasks: Tasks) {
    let context = replicas.context();
    let retention = millis(context.config.broker.retention_check_interval_ms);
    let checkpoint = millis(context.config.broker.checkpoint_interval_ms);
    let tick = TICK.min(retention).min(checkpoint);
    let [mut retained, mut checkpointed] = [Instant::now(); 2];
    let mut next = tasks.next_tick(tick);
    loop {
        // The work's own time counts towards the tick. Otherwise a busy log would grow further past
        // its retention.
        sleep_until(next.max(Instant::now() + SHORTEST_PAUSE)).await;
        next = tasks.next_tick(tick);
        let began = next - tick;
        let due = MaintenanceDue {
            now: Timestamp::now(),
            retention: is_due(&mut retained, retention, began),
            checkpoint: is_due(&mut checkpointed, checkpoint, began),
        };
        if !(context.activity.take_for_maintenance() || due.retention || due.checkpoint) {
            continue;
        }
        let with_io: Vec<_> = replicas
            .snapshot()
            .partitions()
            .filter(|it| it.begin_maintenance(due))
            .cloned()
            .collect();
        futures_util::stream::iter(with_io)
            .for_each_concurrent(PARALLEL_PARTITIONS, |partition| async move {
                partition.finish_maintenance().await
            })
            .await;
    }
}

/// Compacts one log at a time, so that only one map of keys is in memory.
async fn compact_logs(replicas: Arc<ReplicaManager>) {
    let pause = millis(replicas.context().config.broker.cleaner_backoff_ms).max(SHORTEST_PAUSE);
    loop {
        sleep(pause).await;
        let compacted: Vec<_> =
            replicas.snapshot().partitions().filter(|it| it.is_compacted()).cloned().collect();
        for partition in compacted {
            partition.compact().await;
        }
    }
}

async fn sync_recovery_points(folder: Arc<DataFolder>, tasks: Tasks) {
    loop {
        sleep_until(tasks.next_tick(TICK)).await;
        if let Err(error) = folder.recovery_points().sync().await {
            tracing::warn!("cannot sync the recovery points: {error}");
        }
    }
}

fn is_due(last: &mut Instant, interval: Duration, now: Instant) -> bool {
    let is_due = now - *last >= interval;
    if is_due {
        *last = now;
    }
    is_due
}
