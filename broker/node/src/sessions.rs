//! Tracks logins, and revokes one when its password is changed or its user is deleted.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tidegate_cluster::{ReplicaManager, Tasks};
use tidegate_metadata::Image;
use tidegate_protocol::scram::ScramCredential;
use tidegate_protocol::{ApiError, ErrorCode};
use tokio_util::sync::CancellationToken;

/// Proof of a login. It is valid as long as the credential that it was checked against.
#[derive(Clone)]
pub struct Authenticated {
    user: String,
    credential: ScramCredential,
    revoked: CancellationToken,
}

impl Authenticated {
    pub(crate) fn principal(&self) -> Arc<str> {
        format!("User:{}", self.user).into()
    }

    pub(crate) fn check(&self, image: &Image) -> Result<(), ApiError> {
        let credentials = image.users.get(&self.user);
        let is_current = credentials.is_some_and(|all| all.contains(&self.credential));
        if is_current { Ok(()) } else { Err(revoked()) }
    }

    pub(crate) async fn until_revoked(&self) -> ApiError {
        self.revoked.cancelled().await;
        revoked()
    }
}

impl std::fmt::Debug for Authenticated {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Authenticated").field(&self.user).finish()
    }
}

fn revoked() -> ApiError {
    ErrorCode::SASL_AUTHENTICATION_FAILED
        .because("the session has ended, because its password was changed or its user deleted")
}

pub(crate) struct LoginSessions {
    replicas: Arc<ReplicaManager>,
    /// One entry for each current credential that someone has logged in with.
    in_use: Mutex<HashMap<(String, ScramCredential), Authenticated>>,
}

impl LoginSessions {
    pub fn start(replicas: &Arc<ReplicaManager>, tasks: &Tasks) -> Arc<Self> {
        let service = Arc::new(Self { replicas: replicas.clone(), in_use: Mutex::default() });
        tasks.spawn(service.clone().follow_users());
        service
    }

    /// Fails if the credential was replaced while the password was being checked.
    pub fn open(&self, user: &str, credential: ScramCredential) -> Result<Authenticated, ApiError> {
        let key = (user.to_owned(), credential.clone());
        let login = Authenticated { user: user.into(), credential, revoked: Default::default() };
        // Check while holding the lock. If the credential changes after this check, `follow_users`
        // is then sure to find the new entry.
        let mut in_use = self.in_use.lock();
        login.check(&self.replicas.image())?;
        let shared = in_use.entry(key).or_insert_with(|| login.clone());
        Ok(Authenticated { revoked: shared.revoked.child_token(), ..login })
    }

    async fn follow_users(self: Arc<Self>) {
        let mut revisions = self.replicas.revisions();
        while revisions.changed().await.is_ok() {
            let mut in_use = self.in_use.lock();
            let image = self.replicas.image();
            for (_, login) in in_use.extract_if(|_, login| login.check(&image).is_err()) {
                login.revoked.cancel();
            }
        }
    }
}
