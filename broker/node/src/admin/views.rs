//! Views. Changing one needs `Alter` on the cluster, because a view opens its topic to anyone who
//! has an ACL on the view.

use std::sync::Arc;

use tidegate_cluster::ReplicaManager;
use tidegate_metadata::{
    AclOperation, Command, Feature, Intent, Notice, ResourceType, Revision, View,
};
use tidegate_protocol::{ApiError, ErrorCode};

use super::installer::{RuleInstaller, Site};
use super::warnings::RuleWarnings;
use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::changes::Changes;
use crate::lookup::not_found;
use crate::plugins::{GetActivity, Plugins};

pub struct ViewAdmin {
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    changes: Arc<Changes>,
    plugins: Arc<Plugins>,
    installer: Arc<RuleInstaller>,
    warnings: Arc<RuleWarnings>,
}

impl ViewAdmin {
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

    /// Lists the views whose definitions the caller may see, sorted by name.
    pub fn list(&self, caller: &Caller) -> Vec<Arc<View>> {
        let image = self.replicas.image();
        let visible =
            image.views.values().filter(|view| self.may_see_definition(caller, &view.name));
        visible.cloned().collect()
    }

    /// Returns a view's definition, and the warnings about its filters.
    pub async fn describe(
        &self,
        caller: &Caller,
        name: &str,
    ) -> Result<(Arc<View>, Vec<Notice>), ApiError> {
        if !self.may_see_definition(caller, name) {
            self.authorizer.authorize_topic(caller, AclOperation::DescribeConfigs, name)?;
        }
        let view = self.find(name)?;
        Ok((view, self.warnings.find(caller, GetActivity::View(name.into())).await))
    }

    /// Lets a front end refuse a caller before it parses the request. Each change checks again.
    pub fn authorize_change(&self, caller: &Caller) -> Result<(), ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)
    }

    /// Returns the view with its revision. The `id` and `revision` of `view` are ignored.
    pub async fn create(
        &self,
        caller: &Caller,
        view: View,
        intent: Intent,
    ) -> Result<View, ApiError> {
        self.authorize_change(caller)?;
        self.put(caller, view, 0, intent).await
    }

    /// Like [`Self::create`], but replaces a view that exists.
    pub async fn update(
        &self,
        caller: &Caller,
        view: View,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<View, ApiError> {
        self.authorize_change(caller)?;
        let current = self.find(&view.name)?.revision;
        self.put(caller, view, expected.unwrap_or(current), intent).await
    }

    /// Gives a view the filters that it had before they last changed.
    pub async fn revert(
        &self,
        caller: &Caller,
        name: &str,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<View, ApiError> {
        self.authorize_change(caller)?;
        let image = self.replicas.image();
        image.require(Feature::EARLIER_PARAMS)?;
        let current = image.views.get(name).ok_or_else(|| not_found("view", name))?;
        let filters = image.earlier_filters.get(name).cloned().ok_or_else(|| {
            ErrorCode::INVALID_REQUEST.because(format!("view {name} has had no other filters"))
        })?;
        self.put(
            caller,
            View { filters, ..View::clone(current) },
            expected.unwrap_or(current.revision),
            intent,
        )
        .await
    }

    pub async fn delete(
        &self,
        caller: &Caller,
        name: &str,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorize_change(caller)?;
        self.changes
            .submit(caller, Command::DeleteView { name: name.into(), expected }, intent)
            .await
            .map(drop)
    }

    async fn put(
        &self,
        caller: &Caller,
        view: View,
        expected: Revision,
        intent: Intent,
    ) -> Result<View, ApiError> {
        let image = self.replicas.image();
        let uses = view.filters.iter().map(|filter| {
            Ok((self.plugins.find(&image, &filter.plugin)?, filter.version, filter.params.clone()))
        });
        let uses = uses.collect::<Result<_, ApiError>>()?;
        let command = Command::PutView { view: view.clone(), expected: Some(expected) };
        let site = Site::View { topic: view.topic.clone() };
        self.installer.install(caller, uses, view.limits, site, command, intent).await?;
        Ok(View { revision: self.find(&view.name).map_or(0, |stored| stored.revision), ..view })
    }

    fn find(&self, name: &str) -> Result<Arc<View>, ApiError> {
        self.replicas.image().views.get(name).cloned().ok_or_else(|| not_found("view", name))
    }

    /// The right to read a view is not enough, because the definition shows what its filters hide.
    fn may_see_definition(&self, caller: &Caller, name: &str) -> bool {
        self.authorizer.allows_cluster(caller, AclOperation::Describe)
            || self.authorizer.allows(
                caller,
                AclOperation::DescribeConfigs,
                ResourceType::Topic,
                name,
            )
    }
}
