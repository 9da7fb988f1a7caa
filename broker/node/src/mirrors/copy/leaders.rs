//! What any broker may ask of the leaders of mirrored partitions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tidegate_metadata::{HandOver, Image, PartitionId, Topic};
use tidegate_protocol::{ApiError, NodeId, Offset};
use tidegate_rpc::{Network, Rpc};
use tokio::time::Instant;

use super::Copier;

const CALL_LIMIT: Duration = Duration::from_secs(3);
const COMMIT_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::mirrors) struct Progress {
    /// The end of what is committed here.
    pub copied_end: Offset,
    pub source_end: Option<Offset>,
    /// What holds the copy up, or empty.
    pub problem: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct AskProgress(Vec<PartitionId>);

impl Rpc for AskProgress {
    const METHOD: &'static str = "mirrors.progress.v1";
    type Reply = Vec<(PartitionId, Progress)>;
}

#[derive(Serialize, Deserialize)]
pub(super) struct PrepareHandOvers(Vec<PartitionId>);

impl Rpc for PrepareHandOvers {
    const METHOD: &'static str = "mirrors.hand-over.v1";
    type Reply = Vec<(PartitionId, HandOver)>;
}

/// For each partition of the mirror's unpromoted topics whose leader answers.
pub(in crate::mirrors) async fn progress_of(
    network: &Network,
    image: &Image,
    mirror: &str,
) -> BTreeMap<PartitionId, Progress> {
    let topics = image.topics_of_mirror(mirror).filter(|(_, it)| !it.phase.is_promoted());
    ask_leaders(network, topics.map(|(topic, _)| topic).collect(), AskProgress).await
}

/// Has the leaders of sealed topics abort the open transactions. A partition is left out until all
/// of its log is committed.
pub(in crate::mirrors) async fn hand_overs(
    network: &Network,
    topics: Vec<&Arc<Topic>>,
) -> BTreeMap<PartitionId, HandOver> {
    ask_leaders(network, topics, PrepareHandOvers).await
}

async fn ask_leaders<T, R: Rpc<Reply = Vec<(PartitionId, T)>>>(
    network: &Network,
    topics: Vec<&Arc<Topic>>,
    question: fn(Vec<PartitionId>) -> R,
) -> BTreeMap<PartitionId, T> {
    let mut by_leader = BTreeMap::<NodeId, Vec<_>>::new();
    for (id, state) in topics.iter().flat_map(|topic| topic.indexed_partitions()) {
        by_leader.entry(state.leader).or_default().push(id);
    }
    by_leader.remove(&NodeId::NONE);
    let questions: Vec<_> =
        by_leader.into_iter().map(|(leader, ids)| (leader, question(ids))).collect();
    let answers =
        join_all(questions.iter().map(|(leader, it)| network.call(*leader, it, CALL_LIMIT))).await;
    answers.into_iter().flatten().flatten().collect()
}

impl Copier {
    pub(super) async fn serve_progress(
        self: Arc<Self>,
        AskProgress(ids): AskProgress,
    ) -> Result<Vec<(PartitionId, Progress)>, ApiError> {
        let cursors = self.cursors.lock();
        Ok(ids.into_iter().filter_map(|id| Some((id, cursors.get(&id)?.progress()))).collect())
    }

    pub(super) async fn serve_hand_overs(
        self: Arc<Self>,
        PrepareHandOvers(ids): PrepareHandOvers,
    ) -> Result<Vec<(PartitionId, HandOver)>, ApiError> {
        let (snapshot, deadline) = (&self.replicas.snapshot(), Instant::now() + COMMIT_LIMIT);
        let preparing = ids.into_iter().map(|id| {
            let source_end = self.cursors.lock().get(&id).and_then(|it| it.progress().source_end);
            async move {
                let (copied_end, aborted_transactions, commit) =
                    snapshot.partition(id)?.abort_copied_transactions()?;
                commit.wait(deadline).await?;
                Ok::<_, ApiError>((id, HandOver { copied_end, source_end, aborted_transactions }))
            }
        });
        Ok(join_all(preparing).await.into_iter().flatten().collect())
    }
}
