//! Users and their passwords.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidegate_cluster::ReplicaManager;
use tidegate_metadata::{AclOperation, Command, Intent, Revision, RevisionKey, UserEdit};
use tidegate_protocol::scram::{MIN_ITERATIONS, ScramCredential, ScramMechanism};
use tidegate_protocol::{ApiError, ErrorCode};

use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::changes::Changes;
use crate::lookup::not_found;

#[derive(Clone, Debug)]
pub struct UserSummary {
    /// The mechanism and the iterations of each credential, sorted.
    pub credentials: Vec<(ScramMechanism, u32)>,
    pub revision: Revision,
}

pub struct UserAdmin {
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    changes: Arc<Changes>,
}

impl UserAdmin {
    pub(crate) fn new(
        authorizer: &Arc<Authorizer>,
        replicas: &Arc<ReplicaManager>,
        changes: &Arc<Changes>,
    ) -> Arc<Self> {
        Arc::new(Self {
            authorizer: authorizer.clone(),
            replicas: replicas.clone(),
            changes: changes.clone(),
        })
    }

    pub fn list(&self, caller: &Caller) -> Result<BTreeMap<String, UserSummary>, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Describe)?;
        let image = self.replicas.image();
        let users = image.users.iter().map(|(name, all)| {
            let mut credentials: Vec<_> =
                all.iter().map(|one| (one.mechanism, one.iterations)).collect();
            credentials.sort();
            let revision = image.revision_of(&RevisionKey::User(name.clone()));
            (name.clone(), UserSummary { credentials, revision })
        });
        Ok(users.collect())
    }

    pub async fn alter(
        &self,
        caller: &Caller,
        name: &str,
        edits: Vec<UserEdit>,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        self.changes
            .submit(caller, Command::AlterUser { name: name.into(), edits, expected }, intent)
            .await
            .map(drop)
    }

    /// Sets the password for both SCRAM mechanisms, and so for PLAIN. Returns the user's revision.
    pub async fn set_password(
        &self,
        caller: &Caller,
        name: &str,
        password: &str,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<Revision, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        self.alter(caller, name, credentials_for(password).await?, expected, intent).await?;
        Ok(self.replicas.image().revision_of(&RevisionKey::User(name.into())))
    }

    pub async fn delete(
        &self,
        caller: &Caller,
        name: &str,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        let image = self.replicas.image();
        let credentials = image.users.get(name).ok_or_else(|| not_found("user", name))?;
        let edits = credentials.iter().map(|known| UserEdit::Remove(known.mechanism)).collect();
        self.alter(caller, name, edits, expected, intent).await
    }
}

pub(super) async fn credentials_for(password: &str) -> Result<Vec<UserEdit>, ApiError> {
    if password.is_empty() {
        return Err(ErrorCode::UNACCEPTABLE_CREDENTIAL.because("the password is empty"));
    }
    let password = password.to_owned();
    let hashing = move || {
        ScramMechanism::ALL.map(|mechanism| {
            UserEdit::Set(ScramCredential::from_password(mechanism, &password, MIN_ITERATIONS))
        })
    };
    Ok(tokio::task::spawn_blocking(hashing)
        .await
        .map_err(|_| ErrorCode::UNKNOWN_SERVER_ERROR)?
        .into())
}
