//! Restores topics from remote storage alone.
//!
//! The objects are copied within the store, so the new topic shares none with the cluster that wrote
//! them. They are marked for deletion first, so a restore that is cut off leaves nothing for good.

use std::sync::Arc;

use futures_util::{Stream, stream};
use tidegate_cluster::ReplicaManager;
use tidegate_metadata::config::names_brokers;
use tidegate_metadata::{
    AclOperation, Command, Configs, Intent, PartitionId, Registry, RemoteCommand, RemoteLog,
};
use tidegate_plugin_api::Operation;
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, Timestamp, TopicId, Uuid};
use tidegate_remote::{Folder, RemoteStore, StoredTopic};

use super::topics::{TopicAdmin, TopicSpec};
use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::changes::Changes;
use crate::schemas::SchemaRegistry;

const LONGEST_RESTORE_MS: i64 = 24 * 3_600_000;

#[derive(Clone, Debug, Default)]
pub struct Restore {
    /// The topic's name in the store, or its id if several have that name.
    pub topic: String,
    pub new_name: Option<String>,
    pub replication_factor: Option<i32>,
    /// On top of the stored ones.
    pub configs: Configs,
}

#[derive(Clone, Debug)]
pub struct RestoreStep {
    pub name: String,
    pub partitions: i32,
    pub copied_partitions: i32,
    /// Set in the last step, once the topic exists.
    pub is_done: bool,
    pub warnings: Vec<String>,
}

pub struct RestoreAdmin {
    pub(crate) authorizer: Arc<Authorizer>,
    pub(crate) replicas: Arc<ReplicaManager>,
    pub(crate) changes: Arc<Changes>,
    pub(crate) topics: Arc<TopicAdmin>,
    pub(crate) schemas: Arc<SchemaRegistry>,
    pub(crate) store: Option<Arc<RemoteStore>>,
}

struct Restoring {
    admin: Arc<RestoreAdmin>,
    store: Arc<RemoteStore>,
    caller: Caller,
    source: StoredTopic,
    registry: Registry,
    id: TopicId,
    spec: TopicSpec,
    logs: Vec<(LeaderEpoch, Option<RemoteLog>)>,
}

impl RestoreAdmin {
    /// The store may hold other clusters' topics, so even a listing needs the right to alter this one.
    fn store_for(&self, caller: &Caller) -> Result<&Arc<RemoteStore>, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        self.store.as_ref().ok_or_else(|| {
            ErrorCode::POLICY_VIOLATION.because("this broker has no remote.storage.url")
        })
    }

    pub async fn list(&self, caller: &Caller) -> Result<Vec<StoredTopic>, ApiError> {
        let mut topics = self.store_for(caller)?.topics().await?;
        topics.sort_by(|one, other| {
            (&one.description.name, one.id).cmp(&(&other.description.name, other.id))
        });
        Ok(topics)
    }

    /// The work is done as the stream is read.
    pub async fn restore(
        self: &Arc<Self>,
        caller: &Caller,
        restore: Restore,
    ) -> Result<impl Stream<Item = Result<RestoreStep, ApiError>> + Send + use<>, ApiError> {
        let (store, mut found) = (self.store_for(caller)?.clone(), self.list(caller).await?);
        found.retain(|it| {
            it.description.name == restore.topic || it.id.to_string() == restore.topic
        });
        let source =
            match &found[..] {
                [source] => source.clone(),
                [] => {
                    return Err(ErrorCode::RESOURCE_NOT_FOUND
                        .because(format!("remote storage has no topic {:?}", restore.topic)));
                }
                _ => return Err(ErrorCode::INVALID_REQUEST.because(
                    "several topics there have that name; give the id from `tidegate remote list`",
                )),
            };
        let (stored, brokers) = (
            source.description.clone(),
            self.replicas.image().brokers.values().filter(|it| !it.draining).count() as i32,
        );
        let spec = TopicSpec {
            name: restore.new_name.unwrap_or(stored.name),
            partitions: Some(stored.partitions),
            replication_factor: restore
                .replication_factor
                .or(Some(stored.replication_factor.min(brokers))),
            configs: stored
                .configs
                .into_iter()
                .filter(|(key, _)| !names_brokers(key))
                .chain(restore.configs)
                .collect(),
            ..Default::default()
        };
        self.topics.create(caller, spec.clone(), Intent::ValidateOnly).await?;
        let registry = store.schemas(source.cluster).await?;
        let restoring = Restoring {
            admin: self.clone(),
            store,
            caller: caller.clone(),
            source,
            registry,
            id: Uuid::random(),
            spec,
            logs: Vec::new(),
        };
        restoring.import_schemas(Intent::ValidateOnly).await?;
        let discard = RemoteCommand::Discard(
            restoring.id,
            Some(Timestamp::now().plus_ms(LONGEST_RESTORE_MS)),
        );
        self.changes.submit(caller, Command::Remote(discard), Intent::Apply).await?;
        Ok(stream::try_unfold(Some(restoring), async |restoring| {
            let Some(mut restoring) = restoring else { return Ok(None) };
            let step = restoring.step().await?;
            let rest = (!step.is_done).then_some(restoring);
            Ok(Some((step, rest)))
        }))
    }
}

impl Restoring {
    async fn step(&mut self) -> Result<RestoreStep, ApiError> {
        let (index, partitions) = (self.logs.len() as i32, self.source.description.partitions);
        let (is_done, mut warnings) = (index == partitions, Vec::new());
        if is_done {
            warnings = self.import_schemas(Intent::Apply).await?;
            for name in self.store.schemas_set_aside(self.source.cluster).await? {
                warnings.push(format!(
                    "that cluster went back to a backup, so some records' ids may mean the schemas \
                     in the object {name}, which are not restored"
                ));
            }
            let command = |topic| Command::RestoreTopic(self.id, topic, self.logs.clone());
            self.admin
                .topics
                .create_authorized(
                    &self.caller,
                    self.spec.clone(),
                    Operation::Create,
                    Intent::Apply,
                    &command,
                )
                .await?;
        } else {
            let folder =
                |cluster, topic| Folder::new(&self.store, cluster, PartitionId { topic, index });
            let (from, to) = (
                folder(self.source.cluster, self.source.id),
                folder(self.admin.replicas.image().cluster_id, self.id),
            );
            self.logs.push(to.copy_from(&from).await?);
        }
        Ok(RestoreStep {
            name: self.spec.name.clone(),
            partitions,
            copied_partitions: self.logs.len() as i32,
            is_done,
            warnings,
        })
    }

    /// Records may name any subject's schema, so all come over. A clash stops the restore only if it
    /// is in one of the topic's own subjects.
    async fn import_schemas(&self, intent: Intent) -> Result<Vec<String>, ApiError> {
        let faults = self.admin.schemas.import_all(&self.caller, &self.registry, intent).await;
        let describe = |(subject, error): &(Arc<str>, ApiError)| {
            format!("the schemas of {subject} cannot be restored: {error}")
        };
        let topic = &*self.source.description.name;
        // After the topic's name comes `key`, `value` or a record's type, none of which has a hyphen.
        let is_own = |subject: &str| subject.rsplit_once('-').is_some_and(|it| it.0 == topic);
        match faults.iter().find(|(subject, _)| is_own(subject)) {
            Some(fault) => Err(ErrorCode::POLICY_VIOLATION.because(describe(fault))),
            None => Ok(faults.iter().map(describe).collect()),
        }
    }
}
