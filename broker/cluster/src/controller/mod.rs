//! The controller: the quorum's leader decides commands one at a time and replicates the outcome.

mod best_log;
mod elections;
mod patrol;
mod sessions;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use best_log::{LogTail, Report};
use serde::{Deserialize, Serialize};
pub(crate) use sessions::Heartbeat;
use tidegate_metadata::controller::{CommandContext, decide};
use tidegate_metadata::{Actor, Command, Intent, Record, Reply, Revision};
use tidegate_protocol::{ApiError, ErrorCode, NodeId, Timestamp, Uuid, millis};
use tidegate_rpc::Rpc;
use tokio::time::{Instant, sleep, timeout};

use crate::Cluster;

/// How long a command may wait for a controller, and for its own commit.
const SUBMIT_TIMEOUT: Duration = Duration::from_secs(15);
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Controller {
    /// The term in which this broker last took office. Holding the lock is the right to decide.
    term_in_office: tokio::sync::Mutex<Option<u64>>,
    sessions: sessions::Sessions,
    /// Tells the periodic tasks that a partition may need an election.
    election_due: tokio::sync::Notify,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submitted {
    pub reply: Reply,
    /// The first revision that shows the command's effect.
    pub revision: Revision,
}

#[derive(Serialize, Deserialize)]
struct Submit {
    command: Command,
    actor: Actor,
    intent: Intent,
}

impl Rpc for Submit {
    const METHOD: &'static str = "controller.submit.v2";
    type Reply = Submitted;
}

pub(crate) fn start(cluster: &Arc<Cluster>) {
    let router = cluster.network.router();
    router.serve(cluster, |cluster, Submit { command, actor, intent }| async move {
        cluster.execute(command, actor, intent).await
    });
    router.serve(cluster, Cluster::hear_heartbeat);
    router.serve(cluster, Cluster::report_log_ends);
    cluster.spawn(cluster.clone().patrol());
}

impl Cluster {
    /// Has the controller decide `command`, and returns once this broker acts on the outcome.
    pub async fn submit(
        &self,
        command: Command,
        actor: Actor,
        intent: Intent,
    ) -> Result<Submitted, ApiError> {
        let altered = if let Command::AlterTopic { id, .. } = command { Some(id) } else { None };
        let submitted = self.propose(command, actor, intent).await?;
        self.await_revision(submitted.revision, SUBMIT_TIMEOUT).await?;
        if let Some(id) = if let Reply::Created(id) = submitted.reply { Some(id) } else { altered }
        {
            // The topic exists even if its logs take longer than this to open.
            let is_open = |_: &_| self.snapshot().topic_by_id(id).is_none_or(|it| !it.is_opening());
            let _ = timeout(SUBMIT_TIMEOUT, self.revisions().wait_for(is_open)).await;
        }
        Ok(submitted)
    }

    pub(crate) async fn propose(
        &self,
        command: Command,
        actor: Actor,
        intent: Intent,
    ) -> Result<Submitted, ApiError> {
        let (request, deadline) =
            (Submit { command, actor, intent }, Instant::now() + SUBMIT_TIMEOUT);
        loop {
            let outcome = match self.quorum.leader() {
                Some(leader) => self.network.call(leader, &request, COMMIT_TIMEOUT * 2).await,
                None => Err(ErrorCode::NOT_CONTROLLER.into()),
            };
            match outcome.as_ref().map_err(|error| error.code) {
                // These two say that nothing was done. After any other failure something may be.
                Err(ErrorCode::NOT_CONTROLLER | ErrorCode::BROKER_NOT_AVAILABLE)
                    if Instant::now() < deadline =>
                {
                    sleep(RETRY_PAUSE).await
                }
                Err(ErrorCode::NOT_CONTROLLER | ErrorCode::BROKER_NOT_AVAILABLE) => {
                    return Err(ErrorCode::REQUEST_TIMED_OUT.because("the metadata quorum has no leader; a majority of its voters must be running"));
                }
                Err(ErrorCode::NETWORK_EXCEPTION) => return Err(unknown_outcome()),
                _ => return outcome,
            }
        }
    }

    /// Decides a command here, if this broker is the controller.
    async fn execute(
        &self,
        command: Command,
        actor: Actor,
        intent: Intent,
    ) -> Result<Submitted, ApiError> {
        let term = self.quorum.own_term().ok_or(ErrorCode::NOT_CONTROLLER)?;
        let waiting = timeout(COMMIT_TIMEOUT, self.controller.term_in_office.lock());
        let mut in_office = waiting.await.map_err(|_| ErrorCode::NOT_CONTROLLER)?;
        if *in_office != Some(term) {
            // An entry of its own term shows that this broker has replayed all earlier ones.
            let blank = timeout(COMMIT_TIMEOUT, self.quorum.raft.write_blank()).await;
            blank.ok().and_then(Result::ok).ok_or(ErrorCode::NOT_CONTROLLER)?;
            let first =
                Command::ActivateController { agreed_defaults: self.config.agreed_defaults() };
            self.commit(first, Actor::internal(), Intent::Apply)
                .await
                .map_err(|_| ErrorCode::NOT_CONTROLLER)?;
            tracing::info!(term, "this broker is the controller");
            *in_office = Some(term);
        }
        match command {
            Command::RemoveBroker { broker, .. } if intent == Intent::Apply => {
                self.remove(broker, command, actor).await
            }
            command => self.commit(command, actor, intent).await,
        }
    }

    /// The broker stops when it reads of its removal. So it loses its vote before that, and its
    /// copy of the metadata log only after.
    async fn remove(
        &self,
        broker: NodeId,
        command: Command,
        actor: Actor,
    ) -> Result<Submitted, ApiError> {
        self.commit(command.clone(), actor.clone(), Intent::ValidateOnly).await?;
        if broker == self.id() {
            self.quorum.step_down().await;
            return Err(ErrorCode::NOT_CONTROLLER.into());
        }
        self.quorum.withdraw_vote(broker).await?;
        let submitted = self.commit(command, actor, Intent::Apply).await?;
        sleep(millis(self.config.broker.election_timeout_ms)).await;
        self.quorum.expel(broker).await.map_err(|_| unknown_outcome())?;
        self.fill_vacancy().await;
        Ok(submitted)
    }

    async fn commit(
        &self,
        command: Command,
        actor: Actor,
        intent: Intent,
    ) -> Result<Submitted, ApiError> {
        let image = self.quorum.image.borrow().clone();
        let (change, reply) = decide(
            &image,
            command,
            CommandContext { actor, now: Timestamp::now(), fresh_id: Uuid::random() },
        )?;
        if intent == Intent::ValidateOnly || change.is_empty() {
            return Ok(Submitted { reply, revision: image.revision });
        }
        let events = change.events.clone();
        let may_need_election = change.records.iter().any(|record| match record {
            Record::Broker(broker) => broker.is_active(),
            Record::Partition(_, state) => !state.leader.is_set(),
            _ => false,
        });
        let written = timeout(COMMIT_TIMEOUT, self.quorum.raft.client_write(change)).await;
        let took_effect = written.ok().and_then(Result::ok).ok_or_else(unknown_outcome)?.data;
        if !took_effect {
            return Err(ErrorCode::NOT_CONTROLLER.into());
        }
        if may_need_election {
            self.controller.election_due.notify_one();
        }
        for event in events {
            let Actor { principal, host, origin, .. } = &event.actor;
            let (name, detail) = (&event.name, &event.detail);
            tracing::info!(target: "tidegate::audit", revision = event.revision, ?principal, ?host, face = ?origin, ?name, ?detail, "{:?} {:?}", event.subject, event.action);
        }
        Ok(Submitted { reply, revision: image.revision + 1 })
    }

    /// The caller holds `term_in_office`, so that a broker that is being removed is not chosen.
    async fn fill_vacancy(&self) {
        if let Err(error) = self.quorum.fill_vacancy().await {
            tracing::warn!(%error, "the quorum has fewer voters than it was founded with");
        }
    }

    /// For the controller's own commands, which the next patrol repeats if they fail. Says whether
    /// it succeeded.
    async fn order(&self, command: Command) -> bool {
        let outcome = self.execute(command, Actor::internal(), Intent::Apply).await;
        outcome
            .inspect_err(
                |error| tracing::debug!(%error, "a command of the controller's own failed"),
            )
            .is_ok()
    }
}

fn unknown_outcome() -> ApiError {
    ErrorCode::REQUEST_TIMED_OUT
        .because("the controller did not confirm the change, which may still take effect")
}
