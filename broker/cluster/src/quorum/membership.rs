//! Founding the quorum, joining it and leaving it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use openraft::{BasicNode, ChangeMembers};
use serde::{Deserialize, Serialize};
use tidegate_metadata::Broker;
use tidegate_protocol::{ApiError, ErrorCode, NodeId};
use tidegate_rpc::Rpc;

use super::probe::probe;
use super::rejoin::Trust;
use super::{Member, Quorum, QuorumMember, no_leader};

const CHANGE_TIMEOUT: Duration = Duration::from_secs(5);

/// A broker repeats this call until the answer is true, which means that it is a full member.
#[derive(Serialize, Deserialize)]
struct Join {
    member: Member,
    address: String,
    wants_vote: bool,
}

impl Rpc for Join {
    const METHOD: &'static str = "quorum.join.v2";
    type Reply = bool;
}

pub(super) fn serve(quorum: &Arc<Quorum>) {
    quorum.network.router().serve(quorum, |quorum, join: Join| async move {
        // Dropping a change of membership halfway would leave the quorum in its joint form.
        tokio::spawn(async move { quorum.add_member(join).await }).await.map_err(not_changed)?
    });
}

impl Quorum {
    /// Gives the network the addresses that the membership holds.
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
        self.check_peers().await?;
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

    async fn find_leader(
        &self,
        founders: &BTreeSet<NodeId>,
        address: &str,
    ) -> Result<NodeId, ApiError> {
        self.learn_addresses();
        let voters = self.voters();
        if voters == [self.me.node] {
            let mut trust = self.trust.subscribe();
            let rejoining = trust.wait_for(|trust| matches!(trust, Trust::Full));
            tokio::time::timeout(CHANGE_TIMEOUT, rejoining)
                .await
                .map(drop)
                .map_err(|_| no_leader())?;
            self.raft.trigger().elect(false).await.map_err(not_changed)?;
            return self.await_own_election().await;
        }
        let asked: BTreeSet<_> =
            founders.iter().chain(&voters).chain([&self.me.node]).copied().collect();
        let answers = probe(&self.network, &asked).await;
        let known = || answers.iter().flatten().map(|answer| &answer.status);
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
        let cluster_id = self.network.router().cluster_id();
        if cluster_id.is_set() {
            return Err(ErrorCode::INCONSISTENT_CLUSTER_ID.because(format!(
                "the data folder belongs to cluster {cluster_id}, but no voter has its metadata; restore it"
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

    async fn add_member(
        &self,
        Join { member, address, wants_vote }: Join,
    ) -> Result<bool, ApiError> {
        let _only_change = self.changing_members.lock().await;
        self.own_term().ok_or_else(no_leader)?;
        let status = self.status();
        let is_twin = |broker: &&Arc<Broker>| {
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
        // The member has just come back, and would otherwise wait out the pause after a failed call.
        self.raft.trigger().reset_backoff([member]).await.map_err(not_changed)?;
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
    pub async fn demote_to_learner(&self, node: NodeId) -> Result<(), ApiError> {
        let _only_change = self.changing_members.lock().await;
        self.change(ChangeMembers::RemoveVoters(self.members_of(node))).await
    }

    /// On the leader: gives a vote to a learner while there are fewer voters than founders, as after
    /// one was replaced.
    pub async fn fill_vacancy(&self) -> Result<(), ApiError> {
        let Ok(_only_change) = self.changing_members.try_lock() else { return Ok(()) };
        let founders: BTreeSet<_> = self.network.configured_voters().collect();
        if self.voters().len() >= founders.len() {
            return Ok(());
        }
        let (status, image) = (self.status(), self.image.borrow().clone());
        let is_fit = |learner: &&QuorumMember| {
            let broker = image.brokers.get(&learner.id);
            let is_ready = |it: &Arc<Broker>| {
                it.is_active() && !it.draining && it.registration.folder_id == learner.folder_id
            };
            !learner.is_voter
                && learner.entries >= Some(status.committed)
                && broker.is_some_and(is_ready)
        };
        match status.members.iter().filter(is_fit).max_by_key(|it| founders.contains(&it.id)) {
            Some(learner) => {
                self.change(ChangeMembers::AddVoterIds([learner.member()].into())).await
            }
            None => Ok(()),
        }
    }

    /// On the leader: drops a learner from the quorum.
    pub async fn remove_learner(&self, node: NodeId) -> Result<(), ApiError> {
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

fn not_changed(cause: impl std::fmt::Display) -> ApiError {
    ErrorCode::NOT_CONTROLLER.because(format!("the quorum did not change: {cause}"))
}
