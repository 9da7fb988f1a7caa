//! Creates, lists and deletes the keys that plugins hash with. Nothing here returns a key.

use std::sync::Arc;

use ring::rand::{SecureRandom, SystemRandom};
use tidegate_cluster::ReplicaManager;
use tidegate_metadata::{AclOperation, Command, Intent, SecretKey};
use tidegate_protocol::{ApiError, ErrorCode, Timestamp};

use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::changes::Changes;

const RANDOM_KEY_BYTES: usize = 32;

pub struct SecretAdmin {
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    changes: Arc<Changes>,
}

impl SecretAdmin {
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

    /// Each secret's name and when it was created, sorted by name.
    pub fn list(&self, caller: &Caller) -> Result<Vec<(String, Timestamp)>, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Describe)?;
        Ok(self
            .replicas
            .image()
            .secrets
            .iter()
            .map(|(name, it)| (name.clone(), it.created_at))
            .collect())
    }

    /// Without a key, the secret gets a random one.
    pub async fn create(
        &self,
        caller: &Caller,
        name: String,
        key: Option<SecretKey>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        let key = key.map_or_else(random_key, Ok)?;
        self.changes.submit(caller, Command::CreateSecret { name, key }, intent).await.map(drop)
    }

    pub async fn delete(
        &self,
        caller: &Caller,
        name: String,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        self.changes.submit(caller, Command::DeleteSecret { name }, intent).await.map(drop)
    }
}

fn random_key() -> Result<SecretKey, ApiError> {
    let mut key = vec![0; RANDOM_KEY_BYTES];
    match SystemRandom::new().fill(&mut key) {
        Ok(()) => Ok(SecretKey(key)),
        Err(_) => Err(ErrorCode::UNKNOWN_SERVER_ERROR.because("the system gave no random bytes")),
    }
}
