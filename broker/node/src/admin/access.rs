//! Users, ACLs and quotas.

use std::collections::BTreeMap;

use tidegate_metadata::{
    Acl, AclFilter, AclOperation, Actor, Command, Intent, QuotaEntity, Quotas, Reply, Revision,
    UserEdit,
};
use tidegate_protocol::scram::{MIN_ITERATIONS, ScramCredential, ScramMechanism};
use tidegate_protocol::{ApiError, ErrorCode};

use crate::{Caller, Node};

impl Node {
    /// Each user with the mechanisms and iterations of its credentials, sorted by name.
    pub fn list_users(
        &self,
        caller: &Caller,
    ) -> Result<BTreeMap<String, Vec<(ScramMechanism, u32)>>, ApiError> {
        self.authorize_cluster(caller, AclOperation::Describe)?;
        let image = self.cluster.replicas.image();
        let users = image.users.iter().map(|(name, all)| {
            let mut known: Vec<_> = all.iter().map(|one| (one.mechanism, one.iterations)).collect();
            known.sort();
            (name.clone(), known)
        });
        Ok(users.collect())
    }

    pub async fn alter_user(
        &self,
        caller: &Caller,
        name: &str,
        edits: Vec<UserEdit>,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorize_cluster(caller, AclOperation::Alter)?;
        self.change(caller, Command::AlterUser { name: name.into(), edits, expected }, intent)
            .await
            .map(drop)
    }

    /// Sets the password for both SCRAM mechanisms, and so for PLAIN.
    pub async fn set_password(
        &self,
        caller: &Caller,
        name: &str,
        password: &str,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorize_cluster(caller, AclOperation::Alter)?;
        self.alter_user(caller, name, credentials_for(password).await?, expected, intent).await
    }

    /// Creates those of `bootstrap.users` that do not exist. Each entry is applied once, so that a
    /// restart does not bring a deleted user back with its first password.
    pub async fn create_bootstrap_users(&self) -> Result<(), ApiError> {
        for entry in
            self.config().bootstrap_users.0.split(',').filter(|entry| !entry.trim().is_empty())
        {
            let (name, password) = (entry.trim().split_once(':')).ok_or_else(|| {
                ErrorCode::INVALID_CONFIG.because("each of bootstrap.users must be NAME:PASSWORD")
            })?;
            let applied = self.cluster.replicas.image().bootstrapped.get(name).cloned();
            if !applied.is_some_and(|verifier| verifier.matches_password(password)) {
                let (name, edits) = (name.into(), credentials_for(password).await?);
                let command = Command::BootstrapUser { name, edits };
                self.cluster.writer.submit(command, Actor::internal(), Intent::Apply).await?;
            }
        }
        Ok(())
    }

    pub fn list_acls(&self, caller: &Caller, filter: &AclFilter) -> Result<Vec<Acl>, ApiError> {
        self.authorize_cluster(caller, AclOperation::Describe)?;
        Ok(self
            .cluster
            .replicas
            .image()
            .acls
            .0
            .iter()
            .filter(|acl| filter.matches(acl))
            .cloned()
            .collect())
    }

    pub async fn create_acls(
        &self,
        caller: &Caller,
        acls: Vec<Acl>,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorize_cluster(caller, AclOperation::Alter)?;
        self.check_acls_enabled()?;
        self.change(caller, Command::CreateAcls { acls, expected }, intent).await.map(drop)
    }

    pub async fn delete_acls(
        &self,
        caller: &Caller,
        filter: AclFilter,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<Vec<Acl>, ApiError> {
        self.authorize_cluster(caller, AclOperation::Alter)?;
        match self.change(caller, Command::DeleteAcls { filter, expected }, intent).await? {
            Reply::DeletedAcls(acls) => Ok(acls),
            _ => Err(ErrorCode::UNKNOWN_SERVER_ERROR.into()),
        }
    }

    /// An ACL that binds nobody must not look as if it did.
    pub fn check_acls_enabled(&self) -> Result<(), ApiError> {
        if !self.config().acl_enable {
            return Err(ErrorCode::SECURITY_DISABLED
                .because("ACLs are off; start the brokers with acl.enable=true"));
        }
        Ok(())
    }

    pub fn list_quotas(&self, caller: &Caller) -> Result<Vec<(QuotaEntity, Quotas)>, ApiError> {
        self.authorize_cluster(caller, AclOperation::DescribeConfigs)?;
        Ok(self.cluster.replicas.image().quotas.clone().into_iter().collect())
    }

    /// No value removes the key.
    pub async fn alter_quotas(
        &self,
        caller: &Caller,
        entity: QuotaEntity,
        values: BTreeMap<String, Option<f64>>,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorize_cluster(caller, AclOperation::AlterConfigs)?;
        // JSON would carry these to the controller as "no value".
        if values.values().flatten().any(|rate| !rate.is_finite()) {
            return Err(ErrorCode::INVALID_REQUEST.because("a quota must be a finite number"));
        }
        self.change(caller, Command::AlterQuotas { entity, values, expected }, intent)
            .await
            .map(drop)
    }
}

async fn credentials_for(password: &str) -> Result<Vec<UserEdit>, ApiError> {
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
