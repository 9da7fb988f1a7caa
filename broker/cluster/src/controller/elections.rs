//! Elections for partitions whose leader must be found by comparing logs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tidegate_metadata::config::ReplicationConfig;
use tidegate_metadata::{Actor, BrokerEpoch, Command, Image, Intent, PartitionId, Winner};
use tidegate_protocol::{ApiError, ErrorCode};
use tidegate_rpc::Rpc;

use super::best_log::{Completeness, Report, choose};
use crate::Cluster;
use crate::hosting::Replica;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// How many offline partitions a log line explains.
const EXPLAINED_PARTITIONS: usize = 5;

/// Asks how far a broker's logs go, for partitions at the given partition epochs.
#[derive(Serialize, Deserialize)]
pub(super) struct LogEnds(Vec<(PartitionId, i32)>);

impl Rpc for LogEnds {
    const METHOD: &'static str = "controller.log-ends.v2";
    type Reply = (BrokerEpoch, Vec<Option<Report>>);
}

impl Cluster {
    /// Elects leaders where it can. `None` if there was nothing to do, and else why some partitions
    /// stay offline, which is empty if none does.
    pub(super) async fn recover_leaderless(&self, image: &Image) -> Option<String> {
        let asked: Vec<_> = (image.partitions())
            .filter(|(_, _, it)| {
                !it.leader.is_set() && it.replicas.iter().any(|&id| image.is_active(id))
            })
            .map(|(topic, id, state)| {
                (
                    id,
                    state.loss_accepted
                        || ReplicationConfig::of(image, topic).unclean_leader_election,
                )
            })
            .collect();
        if asked.is_empty() {
            return None;
        }
        let outcomes = self.compare_logs(image, &asked).await;
        let winners: Vec<_> = outcomes.iter().flatten().copied().collect();
        if !winners.is_empty() {
            self.order(Command::ElectBestLogs { winners }).await;
        }
        let offline = asked.iter().zip(outcomes).filter_map(|((id, _), outcome)| {
            Some(format!("{}-{}: {}", image.names[&id.topic], id.index, outcome.err()?))
        });
        Some(offline.take(EXPLAINED_PARTITIONS).collect::<Vec<_>>().join(". "))
    }

    /// Makes the running replica with the best log the leader of each partition that has none,
    /// although a stopped one may hold more.
    pub async fn elect_unclean(
        &self,
        partitions: &[PartitionId],
        actor: Actor,
    ) -> Result<Vec<ApiError>, ApiError> {
        let (image, asked): (_, Vec<_>) =
            (self.image(), partitions.iter().map(|&id| (id, true)).collect());
        let winners = self.compare_logs(&image, &asked).await;
        let command =
            Command::ElectBestLogs { winners: winners.iter().flatten().copied().collect() };
        let reply = self.submit(command, actor, Intent::Apply).await?.reply;
        let mut results =
            reply.into_partition_results(winners.iter().flatten().count()).into_iter();
        let result =
            |(winner, id): (&Result<_, String>, &PartitionId)| match (winner, image.partition(*id))
            {
                (Ok(_), _) => results.next().unwrap_or_default(),
                (Err(_), Some(state)) if state.leader.is_set() => {
                    ErrorCode::ELECTION_NOT_NEEDED.into()
                }
                (Err(why), _) => ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE.because(why.clone()),
            };
        Ok(winners.iter().zip(partitions).map(result).collect())
    }

    /// Each partition comes with whether its election may be unclean.
    async fn compare_logs(
        &self,
        image: &Image,
        partitions: &[(PartitionId, bool)],
    ) -> Vec<Result<Winner, String>> {
        let epoch_of = |id| image.partition(id).map_or(-1, |state| state.partition_epoch);
        let question = &LogEnds(partitions.iter().map(|&(id, _)| (id, epoch_of(id))).collect());
        let asking = image.brokers.values().filter(|it| it.is_active()).map(|broker| async move {
            Some((
                broker.id(),
                self.network.call(broker.id(), question, ANSWER_TIMEOUT).await.ok()?,
            ))
        });
        let answers: BTreeMap<_, _> = join_all(asking).await.into_iter().flatten().collect();
        let winner = |(place, &(partition, may_be_unclean)): (usize, &(PartitionId, bool))| {
            let state = image.partition(partition).filter(|state| !state.leader.is_set());
            let state = state.ok_or("it has a leader")?;
            let reports: BTreeMap<_, _> = (state.replicas.iter())
                .filter_map(|id| Some((*id, answers.get(id)?.1.get(place)?.clone()?)))
                .collect();
            // After an accepted loss, the damaged replicas are about to salvage their logs.
            let is_pending = |report: &Report| match report {
                Report::Sound(_) => false,
                Report::Damaged(_) => state.loss_accepted,
                Report::Busy => true,
            };
            let is_unclean = may_be_unclean && !reports.values().any(is_pending);
            let (broker, completeness) = choose(state, &reports, is_unclean)?;
            if state.loss_accepted && !is_unclean {
                return Err("its logs are being salvaged".to_owned());
            }
            let is_unclean = state.loss_accepted || completeness == Completeness::Unknown;
            if is_unclean {
                tracing::warn!(?partition, %broker, "the best running replica leads, and may lack committed records");
            }
            let (partition_epoch, broker_epoch) = (state.partition_epoch, answers[&broker].0);
            Ok(Winner { partition, partition_epoch, broker, broker_epoch, is_unclean })
        };
        partitions.iter().enumerate().map(winner).collect()
    }

    pub(super) async fn report_log_ends(
        self: Arc<Self>,
        LogEnds(asked): LogEnds,
    ) -> Result<(BrokerEpoch, Vec<Option<Report>>), ApiError> {
        // The controller asks as soon as it has made a change, which is then on its way here.
        let newest = self.quorum.image.borrow().revision;
        let _ = self.await_revision(newest, ANSWER_TIMEOUT / 2).await;
        let snapshot = self.snapshot();
        let report = |&(id, partition_epoch): &(PartitionId, i32)| {
            let damaged = || {
                let points = self.folder().recovery_points().replica((id.topic, id.index));
                Report::Damaged((points.committed_epoch, points.committed[0]))
            };
            // Only at the same partition epoch does the replica know that it has no leader to follow.
            if snapshot.image.partition(id).is_none_or(|it| it.partition_epoch != partition_epoch) {
                return Some(Report::Busy);
            }
            match snapshot.replica(id)? {
                Replica::Open(partition) => {
                    Some(partition.report(partition_epoch).unwrap_or_else(damaged))
                }
                Replica::Opening => Some(Report::Busy),
                Replica::Failed(failure) => failure.is_damage.then(damaged),
            }
        };
        Ok((
            self.broker_epoch().ok_or(ErrorCode::BROKER_NOT_AVAILABLE)?,
            asked.iter().map(report).collect(),
        ))
    }
}
