//! Asks other brokers where they stand, and whether this one can run beside them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tidegate_metadata::{BrokerEpoch, FeatureLevel};
use tidegate_protocol::{ApiError, ErrorCode, NodeId, Uuid};
use tidegate_rpc::{Network, Rpc};

use super::rejoin::LogPosition;
use super::{Member, Quorum};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// The quorum as one broker sees it. Only the leader knows how far the others are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QuorumStatus {
    pub leader: NodeId,
    pub term: u64,
    /// The number of committed entries.
    pub committed: u64,
    pub members: Vec<QuorumMember>,
    pub(super) me: Member,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QuorumMember {
    pub id: NodeId,
    pub folder_id: Uuid,
    pub address: String,
    pub is_voter: bool,
    /// The number of entries that it is known to hold.
    pub entries: Option<u64>,
    pub silent_ms: Option<u64>,
}

impl QuorumStatus {
    pub(super) fn voters(&self) -> impl Iterator<Item = Member> {
        self.members.iter().filter(|member| member.is_voter).map(QuorumMember::member)
    }
}

impl QuorumMember {
    pub(super) fn member(&self) -> Member {
        Member { node: self.id, folder: self.folder_id }
    }
}

/// Every release answers this call, so a broker can find out which release another one runs.
#[derive(Serialize, Deserialize)]
struct Probe;

#[derive(Serialize, Deserialize)]
pub(super) struct VoterState {
    #[serde(flatten)]
    pub status: QuorumStatus,
    /// The highest level that the broker's binary supports.
    #[serde(default)]
    feature_level: FeatureLevel,
    #[serde(default)]
    pub log: LogPosition,
    /// The broker has lost metadata, and has not caught up yet.
    #[serde(default)]
    pub is_recovering: bool,
    /// The broker leads, and a majority follows it.
    #[serde(default)]
    pub has_majority: bool,
    /// For each broker, the last broker epoch in which it is known to have opened its logs.
    #[serde(default)]
    pub active_epochs: Vec<(NodeId, BrokerEpoch)>,
}

impl VoterState {
    fn is_too_old(&self) -> bool {
        self.feature_level < FeatureLevel::OLDEST_PEER
    }
}

impl Rpc for Probe {
    const METHOD: &'static str = "quorum.probe.v1";
    type Reply = VoterState;
}

pub(super) fn serve(quorum: &Arc<Quorum>) {
    quorum.network.router().serve(quorum, |quorum, Probe| async move { Ok(quorum.voter_state()) });
}

/// One answer for each node, in order. A broker that is too old to run beside this one is an error.
pub(super) async fn probe(
    network: &Network,
    nodes: &BTreeSet<NodeId>,
) -> Vec<Result<VoterState, ApiError>> {
    let ask = async |&node: &NodeId| match network.call(node, &Probe, PROBE_TIMEOUT).await? {
        answer if answer.is_too_old() => Err(tidegate_rpc::mixed_releases(node)),
        answer => Ok(answer),
    };
    join_all(nodes.iter().map(ask)).await
}

impl Quorum {
    pub fn status(&self) -> QuorumStatus {
        self.metrics(|metrics| {
            let membership = &metrics.membership_config;
            let members = membership.nodes().map(|(member, node)| {
                let matched = metrics.replication.as_ref().and_then(|all| *all.get(member)?);
                let heard = metrics.heartbeat.as_ref().and_then(|all| *all.get(member)?);
                QuorumMember {
                    id: member.node,
                    folder_id: member.folder,
                    address: node.addr.clone(),
                    is_voter: membership.voter_ids().any(|voter| voter == *member),
                    entries: matched.map(|id| id.index + 1),
                    silent_ms: heard
                        .map(|instant| openraft::Instant::elapsed(&*instant).as_millis() as u64),
                }
            });
            QuorumStatus {
                leader: metrics.current_leader.map_or(NodeId::NONE, |member| member.node),
                term: metrics.current_term,
                committed: metrics.last_applied.map_or(0, |id| id.index + 1),
                members: members.collect(),
                me: self.me,
            }
        })
    }

    pub(super) fn voter_state(&self) -> VoterState {
        let image = self.image.borrow().clone();
        let in_image = image.brokers.values().map(|broker| (broker.id(), broker.active_epoch));
        VoterState {
            status: self.status(),
            feature_level: self.network.router().supported_level(),
            log: self.log.position(),
            is_recovering: self.is_recovering.load(Relaxed),
            has_majority: self.has_majority(),
            active_epochs: in_image.chain(self.log.active_epochs()).collect(),
        }
    }

    /// The leader's view. It fails unless a majority follows that leader.
    pub async fn leader_status(&self) -> Result<QuorumStatus, ApiError> {
        let leader = self.leader().ok_or_else(super::no_leader)?;
        let answer = self.network.call(leader, &Probe, PROBE_TIMEOUT).await?;
        Some(answer.status).filter(|_| answer.has_majority).ok_or_else(super::no_leader)
    }

    /// Which of the brokers answer now.
    pub async fn reachable(&self, nodes: &BTreeSet<NodeId>) -> BTreeSet<NodeId> {
        probe(&self.network, nodes).await.iter().flatten().map(|it| it.status.me.node).collect()
    }

    /// The answers of the other voters and founders. It learns the addresses that they know.
    pub(super) async fn probe_others(&self) -> Vec<VoterState> {
        self.learn_addresses();
        let mut others: BTreeSet<_> = self.network.known_brokers().collect();
        others.remove(&self.me.node);
        let answers: Vec<_> = probe(&self.network, &others).await.into_iter().flatten().collect();
        if let Some(newest) = answers.iter().max_by_key(|answer| answer.log.last) {
            newest.status.members.iter().for_each(|it| self.network.learn(it.id, &it.address));
        }
        answers
    }

    /// Succeeds once a majority of the voters, or one that knows a leader, accepts this broker.
    /// `INCONSISTENT_CLUSTER_ID` means that a majority refuses it for good. Fewer refusals do not
    /// count, or one broker from another cluster could stop all the others.
    pub async fn check_peers(&self) -> Result<(), ApiError> {
        self.learn_addresses();
        let (stored, founders) = (self.voters(), self.network.configured_voters());
        let asked: BTreeSet<_> = founders.chain(stored.iter().copied()).collect();
        let voters = if stored.is_empty() { asked.clone() } else { stored.into_iter().collect() };
        let answers = probe(&self.network, &asked).await;
        let mut refusals = (answers.iter().filter_map(|answer| answer.as_ref().err()))
            .filter(|failure| failure.code == ErrorCode::INCONSISTENT_CLUSTER_ID);
        let first_refusal = refusals.clone().next();
        if let Some(refusal) = refusals.nth(asked.len() / 2) {
            return Err(refusal.clone());
        }
        let accepted = || answers.iter().flatten().map(|answer| &answer.status);
        let voting = accepted().filter(|status| voters.contains(&status.me.node)).count();
        let has_leader = answers.iter().flatten().any(|answer| answer.has_majority);
        let follows_leader = accepted()
            .any(|it| it.me != self.me && it.leader.is_set() && it.leader != self.me.node);
        if voters.is_empty() || voting > voters.len() / 2 || has_leader || follows_leader {
            return Ok(());
        }
        let failure = first_refusal.or(answers.iter().find_map(|answer| answer.as_ref().err()));
        Err(failure
            .map_or_else(super::no_leader, |it| ErrorCode::NOT_CONTROLLER.because(it.to_string())))
    }
}
