//! Attachments, which apply a plugin to topics. Changing one needs `Alter` on the cluster, because
//! it affects other people's clients.

use std::sync::Arc;

use tidegate_cluster::ReplicaManager;
use tidegate_metadata::{
    AclOperation, Attachment, Command, Coverage, Feature, Intent, Mode, Notice, Revision, Target,
};
use tidegate_protocol::{ApiError, ErrorCode};

use super::installer::{RuleInstaller, Site};
use super::warnings::RuleWarnings;
use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::changes::Changes;
use crate::lookup::{not_found, unknown_topic};
use crate::plugins::{GetActivity, Plugins};

/// What to do with an attachment to a topic that does not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MissingTopic {
    Allow,
    /// The name is most likely misspelled.
    Refuse,
}

#[derive(Clone, Debug)]
pub struct StoredAttachment {
    pub revision: Revision,
    pub replaced: Option<Arc<Attachment>>,
    /// It leaves out the topics that the caller may not describe.
    pub coverage: Coverage,
}

pub struct AttachmentAdmin {
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    changes: Arc<Changes>,
    plugins: Arc<Plugins>,
    installer: Arc<RuleInstaller>,
    warnings: Arc<RuleWarnings>,
}

impl AttachmentAdmin {
    pub(crate) fn new(
        authorizer: &Arc<Authorizer>,
        replicas: &Arc<ReplicaManager>,
        changes: &Arc<Changes>,
        plugins: &Arc<Plugins>,
        installer: &Arc<RuleInstaller>,
        warnings: &Arc<RuleWarnings>,
    ) -> Arc<Self> {
        Arc::new(Self {
            authorizer: authorizer.clone(),
            replicas: replicas.clone(),
            changes: changes.clone(),
            plugins: plugins.clone(),
            installer: installer.clone(),
            warnings: warnings.clone(),
        })
    }

    /// Lists the attachments, sorted by name.
    pub fn list(&self, caller: &Caller) -> Result<Vec<Arc<Attachment>>, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Describe)?;
        Ok(self.replicas.image().attachments.values().cloned().collect())
    }

    /// Returns the attachments that cover a topic, in the order in which they run, and the warnings
    /// about them. Returns `None` if the caller may not see attachments.
    pub async fn of_topic(
        &self,
        caller: &Caller,
        topic: &str,
    ) -> Option<(Vec<Arc<Attachment>>, Vec<Notice>)> {
        if !self.authorizer.allows_cluster(caller, AclOperation::Describe) {
            return None;
        }
        let active = self.plugins.active(&self.replicas.image());
        let attachments = active.attached.iter().map(|attached| &attached.attachment);
        let covering = attachments.filter(|it| it.target.covers(topic)).cloned().collect();
        Some((covering, self.warnings.find(caller, GetActivity::Topic(topic.into())).await))
    }

    /// The mode of an attachment that names none.
    pub fn default_mode(&self, caller: &Caller, plugin: &str) -> Result<Mode, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        let kind = self.plugins.find(&self.replicas.image(), plugin)?.kind;
        Ok(Mode::offered(kind).first().copied().unwrap_or(Mode::Enforce))
    }

    /// Creates the attachment, or replaces the one with its name. Its `revision` is ignored.
    pub async fn put(
        &self,
        caller: &Caller,
        attachment: Attachment,
        missing_topic: MissingTopic,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<StoredAttachment, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        let (image, name, target) =
            (self.replicas.image(), attachment.name.clone(), attachment.target.clone());
        let replaced = image.attachments.get(&name).cloned();
        // An attachment whose topic has been deleted can still be replaced.
        if let Target::Topic(topic) = &target
            && missing_topic == MissingTopic::Refuse
            && image.id_of(topic).is_none()
            && replaced.as_ref().is_none_or(|before| before.target != target)
        {
            return Err(unknown_topic(topic));
        }
        let plugin = self.plugins.find(&image, &attachment.plugin)?;
        let uses = vec![(plugin, attachment.version, attachment.params.clone())];
        let (limits, command) =
            (attachment.limits, Command::PutAttachment { attachment, expected });
        let site = Site::Attachment(target.clone());
        self.installer.install(caller, uses, limits, site, command, intent).await?;
        let revision = self.replicas.image().attachments.get(&name).map_or(0, |it| it.revision);
        Ok(StoredAttachment {
            revision,
            replaced,
            coverage: self.warnings.coverage(caller, &target),
        })
    }

    /// Gives an attachment the parameters that it had before they last changed.
    pub async fn revert(
        &self,
        caller: &Caller,
        name: &str,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<Attachment, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        let image = self.replicas.image();
        image.require(Feature::EARLIER_PARAMS)?;
        let current = image.attachments.get(name).ok_or_else(|| not_found("attachment", name))?;
        let params = image.earlier_params.get(name).cloned().ok_or_else(|| {
            ErrorCode::INVALID_REQUEST
                .because(format!("attachment {name} has had no other parameters"))
        })?;
        let (reverted, expected) = (
            Attachment { params, ..Attachment::clone(current) },
            expected.or(Some(current.revision)),
        );
        let stored =
            self.put(caller, reverted.clone(), MissingTopic::Allow, expected, intent).await?;
        Ok(Attachment { revision: stored.revision, ..reverted })
    }

    pub async fn delete(
        &self,
        caller: &Caller,
        name: &str,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        self.changes
            .submit(caller, Command::DeleteAttachment { name: name.into(), expected }, intent)
            .await
            .map(drop)
    }
}
