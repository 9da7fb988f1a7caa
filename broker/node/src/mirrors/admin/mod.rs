//! Manages mirrors. Nothing here returns their credentials.

mod describe;
mod promote;

use std::sync::Arc;

use futures_util::{Stream, StreamExt, stream};
use tidegate_client::{ClientConfig, Login, TokenSource};
use tidegate_cluster::ReplicaManager;
use tidegate_metadata::controller::check_revision;
use tidegate_metadata::{
    AclOperation, Command, Configs, Endpoint, Feature, Intent, Mirror, MirrorCommand,
    MirrorSettings, Revision, SecretConfigs,
};
use tidegate_protocol::{ApiError, ErrorCode};
use tidegate_rpc::Network;

use super::report::MirrorReport;
use super::source::Source;
use super::sync::Syncer;
use super::verify::{Verification, Verifier};
use crate::admin::TopicAdmin;
use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::changes::Changes;
use crate::lookup::not_found;
use crate::schemas::check_source_registry;

const MAX_PROPERTIES_BYTES: usize = 1 << 20;
const MAX_ADDRESSES_BYTES: usize = 8 << 10;
const CONCURRENT_VERIFICATIONS: usize = 4;

pub struct MirrorAdmin {
    authorizer: Arc<Authorizer>,
    network: Arc<Network>,
    replicas: Arc<ReplicaManager>,
    changes: Arc<Changes>,
    topics: Arc<TopicAdmin>,
    syncer: Arc<Syncer>,
    verifier: Arc<Verifier>,
}

fn invalid(reason: impl Into<String>) -> ApiError {
    ErrorCode::INVALID_REQUEST.because(reason.into())
}

impl MirrorAdmin {
    pub(crate) fn new(
        authorizer: &Arc<Authorizer>,
        network: &Arc<Network>,
        replicas: &Arc<ReplicaManager>,
        changes: &Arc<Changes>,
        topics: &Arc<TopicAdmin>,
        syncer: Arc<Syncer>,
        verifier: Arc<Verifier>,
    ) -> Arc<Self> {
        let (authorizer, network, replicas) =
            (authorizer.clone(), network.clone(), replicas.clone());
        Arc::new(Self {
            authorizer,
            network,
            replicas,
            changes: changes.clone(),
            topics: topics.clone(),
            syncer,
            verifier,
        })
    }

    /// Fails unless the source answers. The report also names what no mirror carries.
    pub async fn create(
        &self,
        caller: &Caller,
        name: String,
        settings: MirrorSettings,
        client_properties: Configs,
        intent: Intent,
    ) -> Result<MirrorReport, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        self.replicas.image().require(Feature::MIRRORS)?;
        if self.replicas.image().mirrors.contains_key(&name) {
            return Err(
                ErrorCode::TOPIC_ALREADY_EXISTS.because(format!("mirror {name} already exists"))
            );
        }
        let mut mirror =
            Mirror::new(name, settings, SecretConfigs(client_properties), caller.actor());
        let mut source = connect(&mut mirror).await?;
        self.put(caller, &mirror, intent).await?;
        let mut report = match intent {
            Intent::Apply => self.describe(caller, &mirror.name).await?,
            Intent::ValidateOnly => {
                describe::planned(&mirror, self.syncer.preview(&mirror).await.map_err(invalid)?)
            }
        };
        report.omissions.extend(self.syncer.never_carried(&mirror, &mut source).await);
        Ok(report)
    }

    /// With `None`, the mirror keeps its credentials.
    pub async fn update(
        &self,
        caller: &Caller,
        name: &str,
        settings: MirrorSettings,
        client_properties: Option<Configs>,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        let before = self.for_change(caller, name, expected)?;
        let is_elsewhere = settings.source != before.settings.source
            || !["", &before.settings.schema_registry].contains(&&*settings.schema_registry);
        if is_elsewhere && client_properties.is_none() && !before.client_properties.0.is_empty() {
            // Otherwise an administrator could have them sent to a server of their own.
            return Err(invalid("a new address needs the credentials again; give --source-config"));
        }
        let must_connect = is_elsewhere || client_properties.is_some();
        let client_properties =
            client_properties.map_or_else(|| before.client_properties.clone(), SecretConfigs);
        let mut mirror = Mirror { settings, client_properties, ..Mirror::clone(&before) };
        if must_connect {
            connect(&mut mirror).await?;
        }
        self.put(caller, &mirror, intent).await
    }

    /// Resuming also tries the stopped topics again.
    pub async fn set_paused(
        &self,
        caller: &Caller,
        name: &str,
        is_paused: bool,
        intent: Intent,
    ) -> Result<(), ApiError> {
        let mut mirror = Mirror::clone(&*self.for_change(caller, name, None)?);
        mirror.settings.is_paused = is_paused;
        self.put(caller, &mirror, intent).await?;
        if !is_paused {
            self.submit(caller, name, MirrorCommand::Restart, intent).await?;
        }
        Ok(())
    }

    /// Promoted topics stay. Others keep the mirror from being deleted, unless `deletes_topics`.
    pub async fn delete(
        &self,
        caller: &Caller,
        name: &str,
        deletes_topics: bool,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.for_change(caller, name, expected)?;
        if !deletes_topics {
            return self.submit(caller, name, MirrorCommand::Delete { expected }, intent).await;
        }
        self.delete_topics(caller, name, Intent::ValidateOnly).await?;
        if intent == Intent::ValidateOnly {
            return Ok(());
        }
        // A running mirror would create them again.
        self.set_paused(caller, name, true, intent).await?;
        self.delete_topics(caller, name, intent).await?;
        self.submit(caller, name, MirrorCommand::Delete { expected: None }, intent).await
    }

    async fn delete_topics(
        &self,
        caller: &Caller,
        mirror: &str,
        intent: Intent,
    ) -> Result<(), ApiError> {
        let image = self.replicas.image();
        let unpromoted = image.topics_of_mirror(mirror).filter(|(_, it)| !it.phase.is_promoted());
        for topic in Vec::from_iter(unpromoted.map(|(topic, _)| topic)) {
            self.topics.delete(caller, &topic.name, None, intent).await?;
        }
        Ok(())
    }

    /// Compares each partition of a topic, or with `None` of all, with its source.
    pub fn verify(
        &self,
        caller: &Caller,
        name: &str,
        topic: Option<&str>,
    ) -> Result<impl Stream<Item = Result<Verification, ApiError>> + Send + use<>, ApiError> {
        self.for_change(caller, name, None)?;
        let (image, verifier) = (self.replicas.image(), self.verifier.clone());
        let mut topics: Vec<_> = image
            .topics_of_mirror(name)
            .map(|(it, _)| it)
            .filter(|it| topic.is_none_or(|name| *it.name == *name))
            .collect();
        if topics.is_empty() {
            let what = topic.map_or("topics".into(), |topic| format!("topic {topic:?}"));
            return Err(
                ErrorCode::RESOURCE_NOT_FOUND.because(format!("mirror {name} has no {what}"))
            );
        }
        topics.sort_by_key(|it| &it.name);
        let ids: Vec<_> =
            topics.iter().flat_map(|it| it.indexed_partitions()).map(|(id, _)| id).collect();
        let verifying = stream::iter(ids).map(move |id| {
            let verifier = verifier.clone();
            async move { verifier.verify(id).await }
        });
        Ok(verifying.buffered(CONCURRENT_VERIFICATIONS))
    }

    fn for_change(
        &self,
        caller: &Caller,
        name: &str,
        expected: Option<Revision>,
    ) -> Result<Arc<Mirror>, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        let mirror = self
            .replicas
            .image()
            .mirrors
            .get(name)
            .cloned()
            .ok_or_else(|| not_found("mirror", name))?;
        check_revision(&format!("mirror {name}"), Some(mirror.revision), expected)?;
        Ok(mirror)
    }

    async fn put(&self, caller: &Caller, mirror: &Mirror, intent: Intent) -> Result<(), ApiError> {
        let Mirror { settings, client_properties, source_cluster_id, revision, .. } =
            mirror.clone();
        let put = MirrorCommand::Put {
            settings,
            client_properties,
            source_cluster_id,
            expected: Some(revision),
        };
        self.submit(caller, &mirror.name, put, intent).await
    }

    async fn submit(
        &self,
        caller: &Caller,
        name: &str,
        command: MirrorCommand,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.changes.submit(caller, Command::Mirror(name.into(), command), intent).await.map(drop)
    }
}

/// Checks the addresses and the credentials, and notes the source's cluster id.
async fn connect(mirror: &mut Mirror) -> Result<Source, ApiError> {
    let (addresses, properties) = (&mirror.settings.source, &mirror.client_properties.0);
    let is_address = |text: &str| {
        !text.contains(['@', '/'])
            && text.trim().parse().is_ok_and(|it: Endpoint| !it.host.is_empty())
    };
    if addresses.len() > MAX_ADDRESSES_BYTES || !addresses.split(',').all(is_address) {
        return Err(invalid(
            "the source must be HOST:PORT, or several of those with commas between",
        ));
    }
    if properties.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>()
        > MAX_PROPERTIES_BYTES
    {
        return Err(invalid(format!(
            "the client's properties may have {MAX_PROPERTIES_BYTES} bytes"
        )));
    }
    // A caller must not be able to have a broker's own keys or tokens shown to a server.
    let login = ClientConfig::from_properties(properties).map_err(invalid)?.login;
    let reads_files = properties.keys().any(|key| key.ends_with(".location"))
        || matches!(login, Some(Login::Token(TokenSource::File(_), _)))
        || matches!(&login, Some(Login::Token(TokenSource::Provider { tls, .. }, _)) if tls.files().next().is_some());
    if reads_files {
        return Err(invalid(
            "a broker reads no files for a mirror; give keys and certificates as PEM text, and a token endpoint",
        ));
    }
    let unreachable =
        |why| ErrorCode::INVALID_CONFIG.because(format!("the source cannot be used: {why}"));
    let mut source = Source::of(mirror).map_err(invalid)?;
    mirror.source_cluster_id =
        source.layout(Some(Vec::new())).await.map_err(unreachable)?.cluster_id;
    if !mirror.settings.schema_registry.is_empty() {
        check_source_registry(mirror).await.map_err(unreachable)?;
    }
    Ok(source)
}
