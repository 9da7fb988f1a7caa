//! Whether the cluster is well, and how it has been.

use std::time::Duration;

use tidegate_metadata::{AclOperation, PartitionState};
use tidegate_protocol::{ApiError, NodeId, Timestamp, TopicPartition};

use super::Monitor;
use super::history::{INTERVAL, KEPT, Sample, sum};
use super::local::GetHistory;
use crate::caller::Caller;

const MAX_TROUBLES: usize = 100;
const MAX_STEPS: u64 = 180;

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TroubleKind {
    Offline,
    UnderRepair,
    UnderReplicated,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Trouble {
    pub kind: TroubleKind,
    pub partition: TopicPartition,
    pub detail: String,
}

#[derive(Debug, Default)]
pub struct Health {
    /// Each broker with the size of its disk, and the free bytes.
    pub disks: Vec<(NodeId, u64, u64)>,
    pub troubles: Vec<Trouble>,
    pub samples: Vec<Sample>,
    pub step: Duration,
    /// The live brokers that did not answer.
    pub silent: Vec<NodeId>,
}

impl Monitor {
    pub async fn health(&self, caller: &Caller, period: Duration) -> Result<Health, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Describe)?;
        let period = period.min(KEPT);
        let step =
            INTERVAL * period.as_secs().div_ceil(MAX_STEPS * INTERVAL.as_secs()).max(1) as u32;
        let (now, step_ms) = (Timestamp::now().0, step.as_millis() as i64);
        // Only some brokers may have sampled the latest interval, which would look like a dip.
        let until = Timestamp(now - now % INTERVAL.as_millis() as i64);
        let since = Timestamp(now - period.as_millis() as i64);
        let (mut health, mut samples) = (Health { step, ..Health::default() }, Vec::new());
        for (id, reply) in self.ask_all(&GetHistory { since, until, step_ms }).await? {
            match reply {
                Some((own, disk)) => {
                    samples.extend(own);
                    health.disks.extend(disk.map(|(total, free)| (id, total, free)));
                }
                None => health.silent.push(id),
            }
        }
        health.samples = sum(samples.into_iter());
        for (topic, id, state) in self.replicas.image().partitions() {
            if let Some((kind, detail)) = trouble(state)
                && self.authorizer.may_describe_topic(caller, &topic.name)
            {
                let partition = TopicPartition::new(&*topic.name, id.index);
                health.troubles.push(Trouble { kind, partition, detail });
            }
        }
        health.troubles.sort_unstable();
        health.troubles.truncate(MAX_TROUBLES);
        Ok(health)
    }
}

fn trouble(state: &PartitionState) -> Option<(TroubleKind, String)> {
    let damage = state.damage.first().map(|it| format!("broker {}: {}", it.broker, it.cause));
    let (in_sync, wanted) = (state.isr.len(), state.replicas.len() - state.adding.len());
    match damage {
        _ if !state.leader.is_set() => {
            Some((TroubleKind::Offline, damage.unwrap_or_else(|| "it has no leader".into())))
        }
        Some(damage) => Some((TroubleKind::UnderRepair, damage)),
        None => (in_sync < wanted).then(|| {
            (TroubleKind::UnderReplicated, format!("{in_sync} of {wanted} replicas are in sync"))
        }),
    }
}
