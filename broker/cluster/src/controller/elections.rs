//! Elections for partitions that have lost every complete replica.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tidegate_metadata::config::ReplicationConfig;
use tidegate_metadata::{Actor, BrokerEpoch, Command, Image, PartitionId};
use tidegate_protocol::{ApiError, ErrorCode, NodeId};

use super::Intent;
use crate::partition::LogEnd;
use crate::{Cluster, Rpc};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

/// Asks how far a broker's logs go, for partitions at the given partition epochs.
#[derive(Serialize, Deserialize)]
pub(super) struct LogEnds(Vec<(PartitionId, i32)>);

impl Rpc for LogEnds {
    const METHOD: &'static str = "controller.log-ends.v1";
    type Reply = (BrokerEpoch, Vec<Option<LogEnd>>);
}

impl Cluster {
    /// Returns whether there was nothing to do.
    pub(super) async fn recover_leaderless(&self, image: &Image) -> bool {
        let leaderless = image.partitions().filter(|(_, _, state)| !state.leader.is_set());
        let (mut patient, mut unclean) = (Vec::new(), Vec::new());
        for (topic, id, state) in leaderless {
            if ReplicationConfig::of(image, topic).unclean_leader_election {
                unclean.push(id);
            } else if state.needs_recovery() && state.replicas.iter().all(|&id| image.is_active(id))
            {
                patient.push(id);
            }
        }
        for (partitions, heard) in [(&patient, Heard::All), (&unclean, Heard::Any)] {
            if !partitions.is_empty() {
                let winners = self.best_survivors(image, partitions, heard).await;
                self.order(Command::ElectSurvivors {
                    winners: winners.into_iter().flatten().collect(),
                })
                .await;
            }
        }
        patient.is_empty() && unclean.is_empty()
    }

    /// Makes the running replica with the best log the leader of each partition that has none,
    /// although a stopped one may hold more.
    pub async fn elect_unclean(
        &self,
        partitions: &[PartitionId],
        actor: Actor,
    ) -> Result<Vec<ApiError>, ApiError> {
        let image = self.image();
        let winners = self.best_survivors(&image, partitions, Heard::Any).await;
        let command =
            Command::ElectSurvivors { winners: winners.iter().flatten().copied().collect() };
        let reply = self.submit(command, actor, Intent::Apply).await?.reply;
        let mut results =
            reply.into_partition_results(winners.iter().flatten().count()).into_iter();
        let result = |(winner, id): (&Option<_>, &PartitionId)| match (winner, image.partition(*id))
        {
            (Some(_), _) => results.next().unwrap_or_default(),
            (None, Some(state)) if state.leader.is_set() => ErrorCode::ELECTION_NOT_NEEDED.into(),
            (None, _) => ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE.into(),
        };
        Ok(winners.iter().zip(partitions).map(result).collect())
    }

    async fn best_survivors(
        &self,
        image: &Image,
        partitions: &[PartitionId],
        heard: Heard,
    ) -> Vec<Option<(PartitionId, i32, NodeId, BrokerEpoch)>> {
        let epoch_of = |id| image.partition(id).map_or(-1, |state| state.partition_epoch);
        let question = &LogEnds(partitions.iter().map(|&id| (id, epoch_of(id))).collect());
        let asking = image.live_brokers().map(|broker| async move {
            Some((
                broker.id(),
                self.network.call(broker.id(), question, ANSWER_TIMEOUT).await.ok()?,
            ))
        });
        let answers: BTreeMap<_, _> = join_all(asking).await.into_iter().flatten().collect();
        let winner = |(place, &id): (usize, &PartitionId)| {
            let state = image.partition(id).filter(|state| !state.leader.is_set())?;
            let ends: Vec<_> = (state.replicas.iter())
                .filter_map(|replica| {
                    let (epoch, ends) = answers.get(replica)?;
                    Some(((*ends.get(place)?)?, *replica, *epoch))
                })
                .collect();
            let (_, broker, epoch) = *ends
                .iter()
                .max()
                .filter(|_| heard == Heard::Any || ends.len() == state.replicas.len())?;
            tracing::warn!(?id, %broker, "no complete replica is running, so the best log leads");
            Some((id, state.partition_epoch, broker, epoch))
        };
        partitions.iter().enumerate().map(winner).collect()
    }

    pub(super) async fn report_log_ends(
        self: Arc<Self>,
        LogEnds(asked): LogEnds,
    ) -> Result<(BrokerEpoch, Vec<Option<LogEnd>>), ApiError> {
        let snapshot = self.snapshot();
        let ends = asked.iter().map(|&(id, epoch)| snapshot.partition(id).ok()?.log_end_at(epoch));
        Ok((self.broker_epoch().ok_or(ErrorCode::BROKER_NOT_AVAILABLE)?, ends.collect()))
    }
}

/// Which replicas must have answered before one of them is elected.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Heard {
    All,
    Any,
}
