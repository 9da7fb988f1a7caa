//! Elections for partitions whose leader must be found by comparing logs.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use tidegate_metadata::{ElectedReplica, Feature, Image, PartitionId};
use tidegate_protocol::NodeId;
use tidegate_rpc::{Network, Rpc};

use super::best_log::choose;
use crate::log_report::{CopyOutbox, LogEnds, LogReport};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
const COPY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub(crate) struct Election {
    pub partition: PartitionId,
    /// Whether the winner may lack committed records.
    pub may_be_unclean: bool,
}

/// Each broker's reports, in the order of the elections.
type Answers = BTreeMap<NodeId, <LogEnds as Rpc>::Reply>;

/// Returns each election's winner, or why it has none yet.
pub(crate) async fn compare_logs(
    network: &Network,
    image: &Image,
    elections: &[Election],
) -> Vec<Result<ElectedReplica, String>> {
    let epoch_of = |id| image.partition(id).map_or(-1, |state| state.partition_epoch);
    let asked = elections.iter().map(|it| (it.partition, epoch_of(it.partition)));
    let question = &LogEnds(asked.collect());
    let asking = image.brokers.values().filter(|it| it.is_active()).map(|broker| async move {
        Some((broker.id(), network.call(broker.id(), question, ANSWER_TIMEOUT).await.ok()?))
    });
    let answers: Answers = join_all(asking).await.into_iter().flatten().collect();
    let deciding = (elections.iter().enumerate())
        .map(|(place, &election)| find_winner(network, image, election, &answers, place));
    join_all(deciding).await
}

async fn find_winner(
    network: &Network,
    image: &Image,
    Election { partition, may_be_unclean }: Election,
    answers: &Answers,
    place: usize,
) -> Result<ElectedReplica, String> {
    let state = image.partition(partition).filter(|state| !state.leader.is_set());
    let state = state.ok_or("it has a leader")?;
    let reports: BTreeMap<_, _> = (state.replicas.iter())
        .filter_map(|id| Some((*id, answers.get(id)?.1.get(place)?.clone()?)))
        .collect();
    // After an accepted loss, the damaged replicas are about to salvage their logs.
    let is_pending = |report: &LogReport| match report {
        LogReport::Sound(_) => false,
        LogReport::Damaged(_) => state.loss_accepted,
        LogReport::Busy => true,
    };
    let may_be_unclean = may_be_unclean && !reports.values().any(is_pending);
    let choice = choose(state, &reports, may_be_unclean)?;
    if state.loss_accepted && !may_be_unclean {
        return Err("its logs are being salvaged".to_owned());
    }
    let (broker, is_unclean) = (choice.leader, state.loss_accepted || !choice.is_complete);
    if is_unclean {
        tracing::warn!(?partition, %broker, "the best running replica leads, and may lack committed records");
    } else if let Some(from) = choice.longer_outbox
        && image.require(Feature::OUTBOX_COPY).is_ok()
    {
        let copying = network.call(broker, &CopyOutbox { partition, from }, COPY_TIMEOUT).await;
        copying.map_err(|error| {
            format!("broker {broker} cannot copy routed records from broker {from}: {error}")
        })?;
    }
    let (partition_epoch, broker_epoch) = (state.partition_epoch, answers[&broker].0);
    Ok(ElectedReplica { partition, partition_epoch, broker, broker_epoch, is_unclean })
}
