//! Finds followers that lag, and reports replicas that cannot serve.
//!
//! This loop is apart from log maintenance, so that a slow disk does not delay a change of ISR.

use std::sync::Arc;
use std::time::Duration;

use tidegate_metadata::{Command, PartitionId, ReplicaFailure};
use tidegate_protocol::{LeaderEpoch, NodeId};
use tokio::time::sleep_until;

use super::manager::ReplicaManager;
use super::snapshot::Snapshot;
use super::writer::MetadataWriter;
use crate::tasks::Tasks;

const INTERVAL: Duration = Duration::from_millis(500);

pub(super) async fn watch_replicas(
    replicas: Arc<ReplicaManager>,
    writer: Arc<MetadataWriter>,
    tasks: Tasks,
) {
    let (context, broker) = (replicas.context(), replicas.id());
    let interval = if context.config.cluster_listener.is_some() { INTERVAL } else { INTERVAL * 2 };
    // The revision of the metadata at which every follower last had everything.
    let mut settled_at = None;
    loop {
        sleep_until(tasks.next_tick(interval)).await;
        let snapshot = replicas.snapshot();
        let image = &snapshot.image;
        if !context.activity.take_for_health_check() && settled_at == Some(image.revision) {
            continue;
        }
        let lagging = snapshot.partitions().filter(|partition| partition.check_isr(image));
        settled_at = (lagging.count() == 0).then_some(image.revision);

        let partitions = failures_to_report(&snapshot, broker);
        if !partitions.is_empty() {
            context.activity.note();
            let command = Command::ReportReplicaFailures { broker, partitions };
            if let Err(error) = writer.submit_own(command).await {
                tracing::warn!(%error, "cannot give up partitions whose logs have failed");
            }
        }
    }
}

/// The replicas that the controller counts on, and that cannot serve.
fn failures_to_report(
    snapshot: &Snapshot,
    me: NodeId,
) -> Vec<(PartitionId, LeaderEpoch, ReplicaFailure)> {
    let (image, mut reports) = (&snapshot.image, Vec::new());
    for (id, failure) in snapshot.failures() {
        let Some(state) = image.partition(id) else { continue };
        let is_released = state.damage_of(me).is_some()
            && !state.isr.contains(&me)
            && (!state.counts_on(me) || state.is_last_complete(me));
        if failure.is_damage && !is_released {
            let why = ReplicaFailure::Incomplete(failure.error.to_string());
            reports.push((id, state.leader_epoch, why));
        } else if image.can_replace(me, state) {
            // The last complete replica stays in the ISR, to lead at once if the failure passes.
            reports.push((id, state.leader_epoch, ReplicaFailure::Failed));
        }
    }
    reports.extend(snapshot.partitions().filter_map(|partition| {
        let (epoch, why) = partition.failure_to_report(image)?;
        Some((partition.id(), epoch, why))
    }));
    reports
}
