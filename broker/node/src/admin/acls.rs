//! Lists, creates and deletes ACLs.

use std::sync::Arc;

use tidegate_cluster::ReplicaManager;
use tidegate_metadata::config::StaticConfig;
use tidegate_metadata::{
    Acl, AclFilter, AclOperation, Command, Intent, Reply, Revision, RevisionKey,
};
use tidegate_protocol::{ApiError, ErrorCode};

use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::changes::Changes;

pub struct AclAdmin {
    config: Arc<StaticConfig>,
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    changes: Arc<Changes>,
}

impl AclAdmin {
    pub(crate) fn new(
        config: &Arc<StaticConfig>,
        authorizer: &Arc<Authorizer>,
        replicas: &Arc<ReplicaManager>,
        changes: &Arc<Changes>,
    ) -> Arc<Self> {
        Arc::new(Self {
            config: config.clone(),
            authorizer: authorizer.clone(),
            replicas: replicas.clone(),
            changes: changes.clone(),
        })
    }

    /// Returns the matching ACLs, and the revision of all ACLs.
    pub fn list(
        &self,
        caller: &Caller,
        filter: &AclFilter,
    ) -> Result<(Vec<Acl>, Revision), ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Describe)?;
        let image = self.replicas.image();
        let matching = image.acls.0.iter().filter(|acl| filter.matches(acl));
        Ok((matching.cloned().collect(), image.revision_of(&RevisionKey::Acls)))
    }

    pub async fn create(
        &self,
        caller: &Caller,
        acls: Vec<Acl>,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        self.check_enabled()?;
        self.changes.submit(caller, Command::CreateAcls { acls, expected }, intent).await.map(drop)
    }

    pub async fn delete(
        &self,
        caller: &Caller,
        filter: AclFilter,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<Vec<Acl>, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        match self.changes.submit(caller, Command::DeleteAcls { filter, expected }, intent).await? {
            Reply::DeletedAcls(acls) => Ok(acls),
            _ => Err(ErrorCode::UNKNOWN_SERVER_ERROR.into()),
        }
    }

    /// Fails while ACLs are off, so that nobody believes that an ACL is being enforced.
    pub fn check_enabled(&self) -> Result<(), ApiError> {
        if !self.config.broker.acl_enable {
            return Err(ErrorCode::SECURITY_DISABLED
                .because("ACLs are off; start the brokers with acl.enable=true"));
        }
        Ok(())
    }
}
