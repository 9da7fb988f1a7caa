//! Carries openraft's messages as calls between brokers.

use std::sync::Arc;

use openraft::alias::{SnapshotMetaOf, VoteOf};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::network::v2::RaftNetworkV2;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::storage::Snapshot;
use openraft::{BasicNode, RaftNetworkFactory};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use tidegate_metadata::Image;
use tidegate_protocol::{ApiError, ErrorCode};

use super::state_machine::ImageSnapshot;
use super::{Member, Quorum, Types};
use crate::{Network, Rpc};

#[derive(Serialize, Deserialize)]
struct RaftCall {
    to: Member,
    message: Message,
}

#[derive(Serialize, Deserialize)]
enum Message {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Snapshot(VoteOf<Types>, SnapshotMetaOf<Types>, Arc<Image>),
    Transfer(TransferLeaderRequest<Types>),
}

impl Rpc for RaftCall {
    const METHOD: &'static str = "raft.v1";
    type Reply = Box<RawValue>;
}

pub(super) fn serve(quorum: &Arc<Quorum>) {
    quorum.network.router().serve(quorum, |quorum, RaftCall { to, message }| async move {
        if to != quorum.me {
            return Err(
                ErrorCode::BROKER_NOT_AVAILABLE.because("the broker has another data folder now")
            );
        }
        let raft = &quorum.raft;
        match message {
            Message::Append(request) => reply(raft.append_entries(request).await),
            Message::Vote(request) => reply(raft.vote(request).await),
            Message::PreVote(request) => reply(raft.pre_vote(request).await),
            Message::Snapshot(vote, meta, snapshot) => {
                reply(raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await)
            }
            Message::Transfer(request) => reply(raft.handle_transfer_leader(request).await),
        }
    });
}

fn reply(outcome: Result<impl Serialize, impl ToString>) -> Result<Box<RawValue>, ApiError> {
    let response =
        outcome.map_err(|cause| ErrorCode::NETWORK_EXCEPTION.because(cause.to_string()))?;
    Ok(to_raw_value(&response).expect("openraft's replies have a JSON form"))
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

impl Link {
    async fn send<T: DeserializeOwned>(
        &self,
        message: Message,
        option: RPCOption,
    ) -> Result<T, Unreachable<Types>> {
        let call = RaftCall { to: self.to, message };
        let reply = self
            .network
            .call(self.to.node, &call, option.hard_ttl())
            .await
            .map_err(|cause| Unreachable::new(&cause))?;
        serde_json::from_str(reply.get()).map_err(|cause| Unreachable::new(&cause))
    }
}

type Answer<T> = Result<T, RPCError<Types>>;

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Arc<Image>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        option: RPCOption,
    ) -> Answer<AppendEntriesResponse<Types>> {
        // openraft allows a heartbeat's time, which is too little to sync a large change.
        let patience = if request.entries.is_empty() { 1 } else { 20 };
        Ok(self
            .send(Message::Append(request), RPCOption::new(option.hard_ttl() * patience))
            .await?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Answer<VoteResponse<Types>> {
        Ok(self.send(Message::Vote(request), option).await?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Answer<VoteResponse<Types>> {
        Ok(self.send(Message::PreVote(request), option).await?)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        option: RPCOption,
    ) -> Answer<TransferLeaderResponse<Types>> {
        Ok(self.send(Message::Transfer(request), option).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        Snapshot { meta, snapshot }: ImageSnapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            reply = self.send(Message::Snapshot(vote, meta, snapshot), option) => Ok(reply?),
        }
    }
}
