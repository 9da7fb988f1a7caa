//! Carries Raft's messages as calls between brokers.

use std::sync::Arc;
use std::time::Duration;

use openraft::alias::VoteOf;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::network::v2::RaftNetworkV2;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::storage::Snapshot;
use openraft::{BasicNode, RaftNetworkFactory};
use serde::{Deserialize, Serialize};
use tidegate_metadata::Image;
use tidegate_protocol::{ApiError, ErrorCode};
use tidegate_rpc::{Network, Rpc};

use super::state_machine::ImageSnapshot;
use super::wire::{Entry, LogId, SnapshotMeta, Vote};
use super::{Member, Quorum, Types};

#[derive(Serialize, Deserialize)]
struct Append {
    to: Member,
    vote: Vote,
    previous: Option<LogId>,
    entries: Vec<Entry>,
    committed: Option<LogId>,
}

#[derive(Serialize, Deserialize)]
enum Appended {
    Through(Option<LogId>),
    Conflict(LogId),
    HigherVote(Vote),
}

impl Rpc for Append {
    const METHOD: &'static str = "raft.append.v1";
    type Reply = Appended;
}

#[derive(Serialize, Deserialize)]
struct AskVote {
    to: Member,
    vote: Vote,
    last: Option<LogId>,
    /// A pre-vote only asks whether the vote would be granted.
    is_pre_vote: bool,
    /// The leader that has asked the candidate to take over.
    handed_over_by: Option<Vote>,
}

#[derive(Serialize, Deserialize)]
struct Ballot {
    vote: Vote,
    is_granted: bool,
    last: Option<LogId>,
}

impl Rpc for AskVote {
    const METHOD: &'static str = "raft.vote.v1";
    type Reply = Ballot;
}

#[derive(Serialize, Deserialize)]
struct InstallSnapshot {
    to: Member,
    vote: Vote,
    meta: SnapshotMeta,
    image: Arc<Image>,
}

impl Rpc for InstallSnapshot {
    const METHOD: &'static str = "raft.snapshot.v1";
    /// The receiver's vote.
    type Reply = Vote;
}

#[derive(Serialize, Deserialize)]
struct Transfer {
    to: Member,
    vote: Vote,
    successor: Member,
    last: Option<LogId>,
}

impl Rpc for Transfer {
    const METHOD: &'static str = "raft.transfer.v1";
    type Reply = ();
}

pub(super) fn serve(quorum: &Arc<Quorum>) {
    let router = quorum.network.router();
    router.serve(quorum, |quorum, call: Append| async move {
        quorum.check_call(call.to, call.vote, None)?;
        let request = AppendEntriesRequest {
            vote: call.vote.into(),
            prev_log_id: call.previous.map(Into::into),
            entries: call.entries.into_iter().map(Into::into).collect(),
            leader_commit: call.committed.map(Into::into),
        };
        Ok(match quorum.raft.append_entries(request).await.map_err(failed)? {
            Ok(last) => Appended::Through(last.map(Into::into)),
            Err(AppendError::Conflict { log_id, .. }) => Appended::Conflict(log_id.into()),
            Err(AppendError::HigherVote(vote)) => Appended::HigherVote(vote.into()),
        })
    });
    router.serve(quorum, |quorum, call: AskVote| async move {
        quorum.check_call(call.to, call.vote, Some(call.last))?;
        let request = VoteRequest {
            vote: call.vote.into(),
            last_log_id: call.last.map(Into::into),
            leadership_transfer_from: call.handed_over_by.map(Into::into),
        };
        let answer = match call.is_pre_vote {
            true => quorum.raft.pre_vote(request).await,
            false => quorum.raft.vote(request).await,
        };
        let VoteResponse { vote, vote_granted, last_log_id } = answer.map_err(failed)?;
        Ok(Ballot {
            vote: vote.into(),
            is_granted: vote_granted,
            last: last_log_id.map(Into::into),
        })
    });
    router.serve(quorum, |quorum, call: InstallSnapshot| async move {
        quorum.check_call(call.to, call.vote, None)?;
        let snapshot = Snapshot { meta: call.meta.into(), snapshot: call.image };
        let installing = quorum.raft.install_full_snapshot(call.vote.into(), snapshot);
        Ok(installing.await.map_err(failed)?.vote.into())
    });
    router.serve(quorum, |quorum, call: Transfer| async move {
        quorum.check_call(call.to, call.vote, Some(call.last))?;
        let (vote, last) = (call.vote.into(), call.last.map(Into::into));
        let request = TransferLeaderRequest::new(vote, call.successor, last);
        quorum.raft.handle_transfer_leader(request).await.map_err(failed)?.map_err(failed)
    });
}

fn failed(cause: impl ToString) -> ApiError {
    ErrorCode::NETWORK_EXCEPTION.because(cause.to_string())
}

pub(super) struct Factory(pub Arc<Network>);

impl RaftNetworkFactory<Types> for Factory {
    type Network = Link;

    async fn new_client(&mut self, to: Member, node: &BasicNode) -> Link {
        self.0.learn(to.node, &node.addr);
        Link { network: self.0.clone(), to }
    }
}

pub(super) struct Link {
    network: Arc<Network>,
    to: Member,
}

type Answer<T> = Result<T, RPCError<Types>>;

impl Link {
    async fn send<R: Rpc>(&self, call: R, limit: Duration) -> Result<R::Reply, Unreachable<Types>> {
        self.network
            .call(self.to.node, &call, limit)
            .await
            .map_err(|cause| Unreachable::new(&cause))
    }

    async fn ask_vote(
        &self,
        request: VoteRequest<Types>,
        is_pre_vote: bool,
        option: RPCOption,
    ) -> Answer<VoteResponse<Types>> {
        let call = AskVote {
            to: self.to,
            vote: request.vote.into(),
            last: request.last_log_id.map(Into::into),
            is_pre_vote,
            handed_over_by: request.leadership_transfer_from.map(Into::into),
        };
        let Ballot { vote, is_granted, last } = self.send(call, option.hard_ttl()).await?;
        Ok(VoteResponse::new(VoteOf::<Types>::from(vote), last.map(Into::into), is_granted))
    }
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Arc<Image>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        option: RPCOption,
    ) -> Answer<AppendResult<Types>> {
        // openraft allows a heartbeat's time, which is too little to sync a large change.
        let patience = if request.entries.is_empty() { 1 } else { 20 };
        let call = Append {
            to: self.to,
            vote: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        };
        Ok(match self.send(call, option.hard_ttl() * patience).await? {
            Appended::Through(last) => Ok(last.map(Into::into)),
            Appended::Conflict(id) => Err(AppendError::Conflict { log_id: id.into(), hint: None }),
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote.into())),
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Answer<VoteResponse<Types>> {
        self.ask_vote(request, false, option).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Answer<VoteResponse<Types>> {
        self.ask_vote(request, true, option).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        option: RPCOption,
    ) -> Answer<TransferLeaderResponse<Types>> {
        let call = Transfer {
            to: self.to,
            vote: (*request.from_leader()).into(),
            successor: *request.to_node_id(),
            last: request.last_log_id().map(|&id| id.into()),
        };
        Ok(Ok(self.send(call, option.hard_ttl()).await?))
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        Snapshot { meta, snapshot: image }: ImageSnapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let call = InstallSnapshot { to: self.to, vote: vote.into(), meta: (&meta).into(), image };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            reply = self.send(call, option.hard_ttl()) => Ok(SnapshotResponse::new(reply?.into())),
        }
    }
}
