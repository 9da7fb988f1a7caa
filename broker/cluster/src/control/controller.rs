//! Decides commands one at a time, and replicates each outcome. Every broker has a [`Controller`],
//! and the one on the quorum's leader is active.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidegate_metadata::config::StaticConfig;
use tidegate_metadata::controller::{CommandContext, decide};
use tidegate_metadata::{Actor, Command, Intent, Record, RegistryCommand, Reply, Revision};
use tidegate_protocol::{ApiError, ErrorCode, NodeId, Timestamp, Uuid, millis};
use tidegate_rpc::{Network, Rpc};
use tokio::sync::{Mutex, Notify};
use tokio::time::{sleep, timeout};

use super::departures::Departures;
use super::periodic::PeriodicTasks;
use super::sessions::Fencer;
use crate::quorum::Quorum;
use crate::tasks::Tasks;

pub(super) const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Controller {
    quorum: Arc<Quorum>,
    config: Arc<StaticConfig>,
    /// The term in which this controller last became active. Only the lock's holder may decide.
    active_term: Mutex<Option<u64>>,
    election_due: Notify,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submitted {
    pub reply: Reply,
    /// The first revision that shows the command's effect.
    pub revision: Revision,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Submit {
    pub command: Command,
    pub actor: Actor,
    pub intent: Intent,
}

impl Rpc for Submit {
    const METHOD: &'static str = "controller.submit.v2";
    type Reply = Submitted;
}

impl Controller {
    pub fn start(
        quorum: &Arc<Quorum>,
        network: &Arc<Network>,
        config: &Arc<StaticConfig>,
        departures: &Departures,
        tasks: &Tasks,
    ) {
        let controller = Arc::new(Self {
            quorum: quorum.clone(),
            config: config.clone(),
            active_term: Mutex::new(None),
            election_due: Notify::new(),
        });
        network.router().serve(
            &controller,
            |controller, Submit { command, actor, intent }| async move {
                controller.execute(command, actor, intent).await
            },
        );
        Fencer::start(&controller, quorum, network, config, departures, tasks);
        tasks.spawn(PeriodicTasks::new(&controller, quorum, network, config).run(tasks.clone()));
    }

    /// Returns after a change that may allow a partition without a leader to elect one.
    pub(super) async fn election_due(&self) {
        self.election_due.notified().await;
    }

    /// Decides a command here, if this broker is the controller.
    async fn execute(
        &self,
        command: Command,
        actor: Actor,
        intent: Intent,
    ) -> Result<Submitted, ApiError> {
        let term = self.quorum.own_term().ok_or(ErrorCode::NOT_CONTROLLER)?;
        // This command writes nothing, so a controller that has been replaced would not notice.
        if matches!(command, Command::Registry(RegistryCommand::CatchUp))
            && timeout(COMMIT_TIMEOUT, self.quorum.confirm_leadership()).await != Ok(true)
        {
            return Err(ErrorCode::NOT_CONTROLLER.into());
        }
        let waiting = timeout(COMMIT_TIMEOUT, self.active_term.lock());
        let mut active_term = waiting.await.map_err(|_| ErrorCode::NOT_CONTROLLER)?;
        if *active_term != Some(term) {
            // Once an entry of this term is applied, every earlier entry has been applied too.
            let blank = timeout(COMMIT_TIMEOUT, self.quorum.write_blank()).await;
            blank.ok().flatten().ok_or(ErrorCode::NOT_CONTROLLER)?;
            let first =
                Command::ActivateController { agreed_defaults: self.config.agreed_defaults() };
            self.commit(first, Actor::internal(), Intent::Apply)
                .await
                .map_err(|_| ErrorCode::NOT_CONTROLLER)?;
            tracing::info!(term, "this broker is the controller");
            *active_term = Some(term);
        }
        match command {
            Command::RemoveBroker { broker, .. } if intent == Intent::Apply => {
                self.remove(broker, command, actor).await
            }
            command => self.commit(command, actor, intent).await,
        }
    }

    /// A broker stops when it reads of its own removal. So it loses its vote before the removal is
    /// committed, and stops receiving the metadata log only afterwards.
    async fn remove(
        &self,
        broker: NodeId,
        command: Command,
        actor: Actor,
    ) -> Result<Submitted, ApiError> {
        self.commit(command.clone(), actor.clone(), Intent::ValidateOnly).await?;
        if broker == self.quorum.id() {
            self.quorum.step_down().await;
            return Err(ErrorCode::NOT_CONTROLLER.into());
        }
        self.quorum.demote_to_learner(broker).await?;
        let submitted = self.commit(command, actor, Intent::Apply).await?;
        sleep(millis(self.config.broker.election_timeout_ms)).await;
        self.quorum.remove_learner(broker).await.map_err(|_| unknown_outcome())?;
        self.fill_vacancy().await;
        Ok(submitted)
    }

    async fn commit(
        &self,
        command: Command,
        actor: Actor,
        intent: Intent,
    ) -> Result<Submitted, ApiError> {
        let image = self.quorum.image();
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
        let written = timeout(COMMIT_TIMEOUT, self.quorum.write(change)).await;
        let took_effect = written.ok().flatten().ok_or_else(unknown_outcome)?;
        if !took_effect {
            return Err(ErrorCode::NOT_CONTROLLER.into());
        }
        if may_need_election {
            self.election_due.notify_one();
        }
        for event in events {
            let Actor { principal, host, origin, .. } = &event.actor;
            let (name, detail) = (&event.name, &event.detail);
            tracing::info!(target: "tidegate::audit", revision = event.revision, ?principal, ?host, face = ?origin, ?name, ?detail, "{:?} {:?}", event.subject, event.action);
        }
        Ok(Submitted { reply, revision: image.revision + 1 })
    }

    /// Gives a learner a vote if one is vacant, unless a command is being decided.
    pub(super) async fn fill_vacancy_if_idle(&self) {
        if let Ok(_deciding) = self.active_term.try_lock() {
            self.fill_vacancy().await;
        }
    }

    /// The caller holds `active_term`, so that a broker that is being removed is not chosen.
    async fn fill_vacancy(&self) {
        if let Err(error) = self.quorum.fill_vacancy().await {
            tracing::warn!(%error, "the quorum has fewer voters than it was founded with");
        }
    }

    /// Decides one of the controller's own commands, and says whether that succeeded. Its timer
    /// loops repeat a command that failed.
    pub(super) async fn execute_own(&self, command: Command) -> bool {
        let outcome = self.execute(command, Actor::internal(), Intent::Apply).await;
        outcome
            .inspect_err(
                |error| tracing::debug!(%error, "a command of the controller's own failed"),
            )
            .is_ok()
    }
}

pub(super) fn unknown_outcome() -> ApiError {
    ErrorCode::REQUEST_TIMED_OUT
        .because("the controller did not confirm the change, which may still take effect")
}
