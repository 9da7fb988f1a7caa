//! Follows the source in all but its records, and carries out promotions. It runs on the broker
//! that is the controller, and any step can be repeated by the next one.

mod access;
mod groups;
mod promotion;
mod round;
mod topics;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidegate_cluster::{ControllerClient, ReplicaManager, Tasks};
use tidegate_metadata::config::StaticConfig;
use tidegate_metadata::{Command, Intent, Mirror, MirrorCommand};
use tidegate_protocol::{ApiError, ErrorCode};
use tidegate_rpc::{Network, Rpc};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use self::round::Rounds;
pub(super) use self::round::Survey;
use super::report::Omission;
use super::source::Source;
use crate::admin::TopicAdmin;
use crate::caller::Caller;
use crate::changes::Changes;
use crate::lookup::not_found;
use crate::schemas::{CopiedVersions, SchemaRegistry};

/// A pause is also at least this many times as long as the work before it, to spare the source.
const IDLE_FACTOR: u32 = 4;
const LEAST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const PROMOTING_PAUSE: Duration = Duration::from_millis(100);
const SURVEY_LIMIT: Duration = Duration::from_secs(20);

pub(crate) struct SyncServices {
    pub config: Arc<StaticConfig>,
    pub network: Arc<Network>,
    pub controller: Arc<ControllerClient>,
    pub replicas: Arc<ReplicaManager>,
    pub changes: Arc<Changes>,
    pub topics: Arc<TopicAdmin>,
    pub schemas: Arc<SchemaRegistry>,
}

impl SyncServices {
    async fn submit(&self, mirror: &Mirror, command: MirrorCommand) -> Result<(), ApiError> {
        let command = Command::Mirror(mirror.name.clone(), command);
        self.changes
            .submit(&Caller::acting_as(&mirror.owner), command, Intent::Apply)
            .await
            .map(drop)
    }
}

/// The copying of one mirror's schemas.
#[derive(Default)]
struct SchemaSync {
    copied: tokio::sync::Mutex<CopiedVersions>,
    omissions: Mutex<Vec<Omission>>,
}

impl SchemaSync {
    /// Fails only if the source's registry does not answer.
    async fn run(
        &self,
        services: &SyncServices,
        mirror: &Mirror,
        intent: Intent,
    ) -> Result<(), String> {
        if mirror.settings.schema_registry.is_empty() {
            return Ok(());
        }
        let outcome =
            services.schemas.copy_from_source(mirror, &mut *self.copied.lock().await, intent).await;
        let faults = outcome.clone().unwrap_or_else(|why| vec![("*".into(), why)]);
        *self.omissions.lock() =
            faults.into_iter().map(|(name, why)| Omission::new("schema", name, why)).collect();
        outcome.map(drop)
    }
}

pub(crate) struct Syncer {
    services: Arc<SyncServices>,
    followed: Mutex<HashMap<String, Running>>,
}

type Running = (Arc<Followed>, AbortOnDropHandle<()>);

/// One mirror, at one revision.
struct Followed {
    mirror: Arc<Mirror>,
    rounds: tokio::sync::Mutex<Rounds>,
    schemas: Arc<SchemaSync>,
    is_promoting: Notify,
}

#[derive(Serialize, Deserialize)]
struct AskSurvey(String, tidegate_metadata::Revision);

impl Rpc for AskSurvey {
    const METHOD: &'static str = "mirrors.survey.v1";
    type Reply = Survey;
}

impl Syncer {
    pub fn start(services: SyncServices, tasks: &Tasks) -> Arc<Self> {
        let syncer = Arc::new(Self { services: services.into(), followed: Mutex::default() });
        syncer.services.network.router().serve(&syncer, Self::serve_survey);
        tasks.spawn(syncer.clone().follow_metadata());
        syncer
    }

    /// What a round finds that begins after this call.
    pub(super) async fn survey(&self, mirror: &str) -> Survey {
        let SyncServices { controller, network, replicas, .. } = &*self.services;
        let asking = async {
            let controller = controller.controller_id().ok_or(ErrorCode::NOT_CONTROLLER)?;
            network
                .call(
                    controller,
                    &AskSurvey(mirror.into(), replicas.image().revision),
                    SURVEY_LIMIT,
                )
                .await
        };
        asking.await.unwrap_or_else(|error| {
            Survey::failed(format!("the source has not been surveyed: {error}"))
        })
    }

    /// What a mirror would leave out. It need not exist.
    pub(super) async fn preview(&self, mirror: &Mirror) -> Result<Survey, String> {
        let mut rounds = Rounds::default();
        rounds.schemas.run(&self.services, mirror, Intent::ValidateOnly).await?;
        Ok(rounds.run(&self.services, mirror, Intent::ValidateOnly).await)
    }

    /// What no mirror carries, and what this one was not asked to.
    pub(super) async fn never_carried(
        &self,
        mirror: &Mirror,
        source: &mut Source,
    ) -> Vec<Omission> {
        access::never_carried(&self.services.replicas.image(), mirror, source).await
    }

    async fn serve_survey(
        self: Arc<Self>,
        AskSurvey(name, revision): AskSurvey,
    ) -> Result<Survey, ApiError> {
        self.services.replicas.await_revision(revision, SURVEY_LIMIT).await?;
        self.assign();
        let followed = self.followed.lock().get(&name).map(|(it, _)| it.clone());
        let followed = followed.ok_or_else(|| not_found("mirror", &name))?;
        Ok(followed.round(&self.services).await)
    }

    async fn follow_metadata(self: Arc<Self>) {
        /// The tasks must end with the broker, although a call may still hold the syncer.
        struct Ending(Arc<Syncer>);
        impl Drop for Ending {
            fn drop(&mut self) {
                self.0.followed.lock().clear();
            }
        }
        let (_ending, mut revisions) = (Ending(self.clone()), self.services.replicas.revisions());
        loop {
            self.assign();
            let followed: Vec<_> =
                self.followed.lock().values().map(|(it, _)| it.clone()).collect();
            let mut is_busy = false;
            for followed in &followed {
                if promotion::conclude(&self.services, &followed.mirror).await {
                    followed.is_promoting.notify_one();
                    is_busy = true;
                }
            }
            // A change of the controller need not change the metadata.
            let pause = if is_busy { PROMOTING_PAUSE } else { LEAST_PAUSE };
            let outcome = match self.services.replicas.image().mirrors.is_empty() {
                true => revisions.changed().await,
                false => timeout(pause, revisions.changed()).await.unwrap_or(Ok(())),
            };
            if outcome.is_err() {
                return;
            }
        }
    }

    fn assign(&self) {
        let (services, followed) = (&self.services, &mut *self.followed.lock());
        let (image, me) = (services.replicas.image(), services.replicas.id());
        if services.controller.controller_id() != Some(me) {
            return followed.clear();
        }
        followed.retain(|name, (it, _)| {
            image.mirrors.get(name).is_some_and(|now| now.revision == it.mirror.revision)
        });
        for (name, mirror) in &image.mirrors {
            followed.entry(name.clone()).or_insert_with(|| {
                let (rounds, is_promoting) = (Rounds::default(), Notify::new());
                let it = Arc::new(Followed {
                    mirror: mirror.clone(),
                    schemas: rounds.schemas.clone(),
                    rounds: rounds.into(),
                    is_promoting,
                });
                (it.clone(), AbortOnDropHandle::new(tokio::spawn(it.follow(services.clone()))))
            });
        }
    }
}

impl Followed {
    async fn follow(self: Arc<Self>, services: Arc<SyncServices>) {
        if !self.mirror.settings.is_paused {
            tokio::join!(self.repeat_rounds(&services), self.follow_schemas(&services));
        }
    }

    async fn repeat_rounds(&self, services: &SyncServices) {
        loop {
            let began = Instant::now();
            self.round(services).await;
            let pause = pause_after(began);
            sleep(PROMOTING_PAUSE).await;
            let _ = timeout(pause, self.is_promoting.notified()).await;
        }
    }

    /// Callers that wait together share one round.
    async fn round(&self, services: &SyncServices) -> Survey {
        let asked = Instant::now();
        let mut rounds = self.rounds.lock().await;
        if let Some(survey) = rounds.survey_since(asked) {
            return survey;
        }
        let mirror = services
            .replicas
            .image()
            .mirrors
            .get(&self.mirror.name)
            .unwrap_or(&self.mirror)
            .clone();
        let intent = if mirror.settings.is_paused { Intent::ValidateOnly } else { Intent::Apply };
        rounds.run(services, &mirror, intent).await
    }

    async fn follow_schemas(&self, services: &SyncServices) {
        while services.replicas.image().mirrors_of_schemas().any(|it| it.name == self.mirror.name) {
            let began = Instant::now();
            // A failure shows among the omissions.
            let _ = self.schemas.run(services, &self.mirror, Intent::Apply).await;
            sleep(pause_after(began)).await;
        }
    }
}

fn pause_after(began: Instant) -> Duration {
    (began.elapsed() * IDLE_FACTOR).clamp(LEAST_PAUSE, LONGEST_PAUSE)
}
