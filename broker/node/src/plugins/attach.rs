//! Puts plugins to work, through attachments and views.
//!
//! Both need rights on the cluster: an attachment binds other people's clients, and a view opens a
//! topic to whoever has an ACL on the view.

use tidegate_metadata::{
    AclOperation, Attachment, Command, Intent, Mode, Plugin, Revision, Target, View,
};
use tidegate_plugin_api::{Limits, Params};
use tidegate_protocol::{ApiError, ErrorCode};

use super::deploy::{check_params, version_of};
use crate::admin::unknown_topic;
use crate::{Caller, Node};

impl Node {
    /// The mode of an attachment that names none.
    pub fn default_mode(&self, caller: &Caller, plugin: &str) -> Result<Mode, ApiError> {
        self.authorize_cluster(caller, AclOperation::Alter)?;
        let kind = self.find_plugin(&self.cluster.replicas.image(), plugin)?.kind;
        Ok(Mode::offered(kind).first().copied().unwrap_or(Mode::Enforce))
    }

    /// Refuses an attachment to a topic that does not exist, which is most likely misspelled. One that
    /// has outlived its topic can still be replaced.
    pub fn check_attached_topic(&self, attachment: &Attachment) -> Result<(), ApiError> {
        let image = self.cluster.replicas.image();
        let before = image.attachments.get(&attachment.name);
        match &attachment.target {
            target if before.is_some_and(|before| before.target == *target) => Ok(()),
            Target::Topic(name) if image.id_of(name).is_none() => Err(unknown_topic(name)),
            _ => Ok(()),
        }
    }

    /// Creates the attachment, or replaces the one of its name. Its `revision` is not read.
    pub async fn put_attachment(
        &self,
        caller: &Caller,
        attachment: Attachment,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorize_cluster(caller, AclOperation::Alter)?;
        let plugin = self.find_plugin(&self.cluster.replicas.image(), &attachment.plugin)?;
        let uses = vec![(plugin, attachment.version, attachment.params.clone())];
        self.put_to_work(
            caller,
            uses,
            attachment.limits,
            Command::PutAttachment { attachment, expected },
            intent,
        )
        .await
    }

    pub async fn delete_attachment(
        &self,
        caller: &Caller,
        name: &str,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorize_cluster(caller, AclOperation::Alter)?;
        self.change(caller, Command::DeleteAttachment { name: name.into(), expected }, intent)
            .await
            .map(drop)
    }

    /// An `expected` revision of 0 creates the view. Its `id` and `revision` are not read.
    pub async fn put_view(
        &self,
        caller: &Caller,
        view: View,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorize_cluster(caller, AclOperation::Alter)?;
        let image = self.cluster.replicas.image();
        let uses = view.filters.iter().map(|filter| {
            Ok((self.find_plugin(&image, &filter.plugin)?, filter.version, filter.params.clone()))
        });
        let uses = uses.collect::<Result<_, ApiError>>()?;
        self.put_to_work(caller, uses, view.limits, Command::PutView { view, expected }, intent)
            .await
    }

    pub async fn delete_view(
        &self,
        caller: &Caller,
        name: &str,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorize_cluster(caller, AclOperation::Alter)?;
        self.change(caller, Command::DeleteView { name: name.into(), expected }, intent)
            .await
            .map(drop)
    }

    async fn put_to_work(
        &self,
        caller: &Caller,
        uses: Vec<(Plugin, Option<u32>, Params)>,
        limits: Limits,
        command: Command,
        intent: Intent,
    ) -> Result<(), ApiError> {
        let unused_bundled =
            uses.iter().map(|(plugin, _, _)| plugin).filter(|plugin| plugin.revision == 0);
        let command = Command::WithBundled {
            plugins: unused_bundled.cloned().collect(),
            then: Box::new(command),
        };
        self.change(caller, command.clone(), Intent::ValidateOnly).await?;
        // Held until the change is in force, so that the module is not loaded twice.
        let mut modules = Vec::new();
        for (plugin, version, params) in &uses {
            let module = self.plugins.load(&version_of(plugin, *version)?.digest).await?;
            check_params(&*module, params, limits, &format!("the parameters for {}", plugin.name))
                .await?;
            modules.push(module);
        }
        let image = self.cluster.replicas.image();
        let has_changed = |plugin: &Plugin| {
            image.plugins.get(&plugin.name).is_some_and(|now| now.current != plugin.current)
        };
        if uses.iter().any(|(plugin, _, _)| has_changed(plugin)) {
            return Err(ErrorCode::INVALID_UPDATE_VERSION
                .because("the plugin got a new version meanwhile; try again"));
        }
        self.change(caller, command, intent).await.map(drop)
    }
}
