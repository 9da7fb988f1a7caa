//! Founding the quorum, joining it and leaving it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::{BasicNode, ChangeMembers};
use serde::{Deserialize, Serialize};
use tidegate_protocol::{ApiError, ErrorCode, NodeId, Uuid};

use super::{Member, Quorum};
use crate::Rpc;

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const CHANGE_TIMEOUT: Duration = Duration::from_secs(5);

/// The quorum as one broker sees it. Only the leader knows how far the others are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QuorumStatus {
    pub leader: NodeId,
    pub term: u64,
    /// The number of committed entries.
    pub committed: u64,
    pub members: Vec<QuorumMember>,
    me: Member,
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

#[derive(Serialize, Deserialize)]
struct Probe;

impl Rpc for Probe {
    const METHOD: &'static str = "quorum.probe.v1";
    type Reply = QuorumStatus;
}

/// Asked again and again, until the answer is true.
#[derive(Serialize, Deserialize)]
struct Join {
    member: Member,
    address: String,
    wants_vote: bool,
}

impl Rpc for Join {
    const METHOD: &'static str = "quorum.join.v1";
    type Reply = bool;
}

pub(super) fn serve(quorum: &Arc<Quorum>) {
    let router = quorum.network.router();
    router.serve(quorum, |quorum, Probe| async move { Ok(quorum.status()) });
    router.serve(quorum, |quorum, join: Join| async move {
        // Dropping a change of membership halfway would leave the quorum in its joint form.
        tokio::spawn(async move { quorum.admit(join).await }).await.map_err(not_changed)?
    });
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

    pub async fn leader_status(&self) -> Result<QuorumStatus, ApiError> {
        let leader = self.leader().ok_or_else(no_leader)?;
        self.network.call(leader, &Probe, CHANGE_TIMEOUT).await
    }

    /// Takes in the addresses that the membership holds.
    pub fn learn_addresses(&self) {
        self.metrics(|metrics| {
            for (member, node) in metrics.membership_config.nodes() {
                self.network.learn(member.node, &node.addr);
            }
        });
    }

    /// One attempt to become a member. `INCONSISTENT_CLUSTER_ID` means that none can succeed.
    pub async fn join(&self, address: &str) -> Result<(), ApiError> {
        let founders: BTreeSet<_> = self.network.configured_voters().collect();
        let wants_vote = founders.is_empty() || founders.contains(&self.me.node);
        self.check_not_foreign(&founders).await?;
        let leader = match self.leader() {
            Some(leader) if leader == self.me.node => leader,
            _ => self.find_leader(&founders, address).await?,
        };
        let join = Join { member: self.me, address: address.into(), wants_vote };
        if self.network.call(leader, &join, CHANGE_TIMEOUT).await? {
            return Ok(());
        }
        Err(ErrorCode::NOT_CONTROLLER.because("catching up with the metadata log"))
    }

    async fn probe(
        &self,
        nodes: &BTreeSet<NodeId>,
    ) -> Vec<Result<<Probe as Rpc>::Reply, ApiError>> {
        join_all(nodes.iter().map(|&node| self.network.call(node, &Probe, PROBE_TIMEOUT))).await
    }

    /// It takes a majority to call this broker the stranger, or a stranger could stop its hosts.
    async fn check_not_foreign(&self, founders: &BTreeSet<NodeId>) -> Result<(), ApiError> {
        let answers = self.probe(founders).await;
        let mut refusals = answers
            .into_iter()
            .filter_map(Result::err)
            .filter(|failure| failure.code == ErrorCode::INCONSISTENT_CLUSTER_ID);
        refusals.nth(founders.len() / 2).map_or(Ok(()), Err)
    }

    async fn find_leader(
        &self,
        founders: &BTreeSet<NodeId>,
        address: &str,
    ) -> Result<NodeId, ApiError> {
        self.learn_addresses();
        let voters = self.voters();
        if voters == [self.me.node] {
            self.raft.trigger().elect(false).await.map_err(not_changed)?;
            return self.await_own_election().await;
        }
        let asked: BTreeSet<_> =
            founders.iter().chain(&voters).chain([&self.me.node]).copied().collect();
        let answers = self.probe(&asked).await;
        let known = || answers.iter().flatten();
        if let Some(status) =
            known().filter(|status| status.leader.is_set()).max_by_key(|status| status.term)
        {
            status.members.iter().for_each(|member| self.network.learn(member.id, &member.address));
            return Ok(status.leader);
        }
        if let Some(failure) = answers.iter().find_map(|answer| answer.as_ref().err()) {
            return Err(ErrorCode::NOT_CONTROLLER.because(failure.to_string()));
        }
        // Every founder must be there and be new. Were a majority enough, two that had lost their
        // disks would found a second cluster while the third was down.
        let is_first_founder = founders.first().is_none_or(|first| *first == self.me.node);
        if !is_first_founder || known().any(|status| !status.members.is_empty()) {
            return Err(no_leader());
        }
        // Just after a start, the metrics do not show the stored membership yet.
        if self.raft.is_initialized().await.map_err(not_changed)? {
            return Err(no_leader());
        }
        let cluster_id = self.network.router().cluster_id();
        if cluster_id.is_set() {
            return Err(ErrorCode::INCONSISTENT_CLUSTER_ID.because(format!(
                "the data folder belongs to cluster {cluster_id}, but its metadata folder is gone; restore it"
            )));
        }
        let node = |member: Member| {
            BasicNode::new(self.network.address_of(member.node).as_deref().unwrap_or(address))
        };
        let members: BTreeMap<_, _> = known().map(|status| (status.me, node(status.me))).collect();
        self.raft.initialize(members).await.map_err(not_changed)?;
        self.await_own_election().await
    }

    async fn await_own_election(&self) -> Result<NodeId, ApiError> {
        let wait = self.raft.wait(Some(CHANGE_TIMEOUT));
        wait.current_leader(self.me, "elected").await.map(|_| self.me.node).map_err(|_| no_leader())
    }

    async fn admit(&self, Join { member, address, wants_vote }: Join) -> Result<bool, ApiError> {
        let _only_change = self.changing_members.lock().await;
        self.own_term().ok_or_else(no_leader)?;
        let status = self.status();
        let is_twin = |broker: &&Arc<tidegate_metadata::Broker>| {
            broker.is_live() && broker.registration.folder_id != member.folder
        };
        if self.image.borrow().brokers.get(&member.node).filter(is_twin).is_some() {
            return Err(ErrorCode::DUPLICATE_BROKER_REGISTRATION
                .because(format!("broker {} is running with another data folder", member.node)));
        }
        let nodes = BTreeMap::from([(member, BasicNode::new(&address))]);
        self.network.learn(member.node, &address);
        let Some(known) = status.members.iter().find(|known| known.member() == member) else {
            return self.change(ChangeMembers::AddNodes(nodes)).await.map(|()| false);
        };
        if known.address != address {
            self.change(ChangeMembers::SetNodes(nodes)).await?;
        }
        let earlier_selves = || {
            status
                .members
                .iter()
                .filter(|other| other.id == member.node && other.member() != member)
        };
        if !known.is_voter && (wants_vote || earlier_selves().any(|earlier| earlier.is_voter)) {
            if known.entries < Some(status.committed) {
                return Ok(false);
            }
            let others =
                status.members.iter().filter(|other| other.is_voter && other.id != member.node);
            self.change(ChangeMembers::ReplaceAllVoters(
                others.map(QuorumMember::member).chain([member]).collect(),
            ))
            .await?;
        }
        // While the old voters count too, one more lost disk would end the quorum for good.
        if !self.has_settled_members() {
            return Ok(false);
        }
        let stale: BTreeSet<_> = earlier_selves()
            .filter(|earlier| !earlier.is_voter)
            .map(QuorumMember::member)
            .collect();
        if !stale.is_empty() {
            self.change(ChangeMembers::RemoveNodes(stale)).await?;
        }
        Ok(true)
    }

    fn has_settled_members(&self) -> bool {
        self.metrics(|metrics| {
            let members = &metrics.membership_config;
            members.get_joint_config().len() == 1 && *members.log_id() <= metrics.last_applied
        })
    }

    /// On the leader: makes the broker a learner.
    pub async fn withdraw_vote(&self, node: NodeId) -> Result<(), ApiError> {
        let _only_change = self.changing_members.lock().await;
        self.change(ChangeMembers::RemoveVoters(self.members_of(node))).await
    }

    /// On the leader: drops a learner from the quorum.
    pub async fn expel(&self, node: NodeId) -> Result<(), ApiError> {
        let _only_change = self.changing_members.lock().await;
        self.change(ChangeMembers::RemoveNodes(self.members_of(node))).await
    }

    fn members_of(&self, node: NodeId) -> BTreeSet<Member> {
        self.status()
            .members
            .iter()
            .filter(|known| known.id == node)
            .map(QuorumMember::member)
            .collect()
    }

    /// On the leader: ends a change of voters that an earlier leader left halfway.
    pub async fn leave_joint_membership(&self) -> Result<(), ApiError> {
        let Ok(_only_change) = self.changing_members.try_lock() else { return Ok(()) };
        let configs = self
            .metrics(|metrics| metrics.membership_config.membership().get_joint_config().clone());
        match &configs[..] {
            [_, goal] => self.change(ChangeMembers::ReplaceAllVoters(goal.clone())).await,
            _ => Ok(()),
        }
    }

    /// If this broker leads, passes that on to the voter that is furthest along.
    pub async fn step_down(&self) {
        let status = self.status();
        let others =
            status.members.iter().filter(|other| other.is_voter && other.id != self.me.node);
        let successor =
            others.max_by_key(|other| (other.entries, std::cmp::Reverse(other.silent_ms)));
        if let Some(successor) = successor.filter(|_| status.leader == self.me.node)
            && self.raft.trigger().transfer_leader(successor.member()).await.is_ok()
        {
            let wait = self.raft.wait(Some(Duration::from_secs(2)));
            let passed = wait.metrics(
                |now| now.current_leader.is_some_and(|leader| leader != self.me),
                "step down",
            );
            if passed.await.is_err() {
                tracing::warn!("no other voter took over as the controller");
            }
        }
    }

    async fn change(&self, change: ChangeMembers<Member, BasicNode>) -> Result<(), ApiError> {
        tracing::info!(?change, "changing the quorum's members");
        // A voter that is removed goes on learning. One that is replaced has lost its disk.
        let keeps_learning = matches!(change, ChangeMembers::RemoveVoters(_));
        let changing = tokio::time::timeout(
            CHANGE_TIMEOUT,
            self.raft.change_membership(change, keeps_learning),
        );
        changing.await.map_err(not_changed)?.map(drop).map_err(not_changed)
    }
}

impl QuorumMember {
    fn member(&self) -> Member {
        Member { node: self.id, folder: self.folder_id }
    }
}

fn no_leader() -> ApiError {
    ErrorCode::NOT_CONTROLLER.because("the metadata quorum has no leader")
}

fn not_changed(cause: impl std::fmt::Display) -> ApiError {
    ErrorCode::NOT_CONTROLLER.because(format!("the quorum did not change: {cause}"))
}
