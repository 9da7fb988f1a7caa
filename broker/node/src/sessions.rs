//! Ends the sessions of a password once it is changed or its user is deleted.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tidegate_cluster::Cluster;
use tidegate_metadata::Image;
use tidegate_protocol::scram::ScramCredential;
use tidegate_protocol::{ApiError, ErrorCode};
use tokio_util::sync::CancellationToken;

/// The proof of a login. It lasts as long as the credential that it was checked against.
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

pub(crate) struct Sessions {
    cluster: Arc<Cluster>,
    /// One entry for each current credential that has been logged in with.
    in_use: Mutex<HashMap<(String, ScramCredential), Authenticated>>,
}

impl Sessions {
    pub fn start(cluster: &Arc<Cluster>) -> Arc<Self> {
        let sessions = Arc::new(Self { cluster: cluster.clone(), in_use: Mutex::default() });
        cluster.tasks.spawn(sessions.clone().follow_users());
        sessions
    }

    /// Fails if the credential was replaced while the password was being checked.
    pub fn open(&self, user: &str, credential: ScramCredential) -> Result<Authenticated, ApiError> {
        let key = (user.to_owned(), credential.clone());
        let login = Authenticated { user: user.into(), credential, revoked: Default::default() };
        // Checked under the lock, so that `follow_users` sees the entry after any later change.
        let mut in_use = self.in_use.lock();
        login.check(&self.cluster.replicas.image())?;
        let shared = in_use.entry(key).or_insert_with(|| login.clone());
        Ok(Authenticated { revoked: shared.revoked.child_token(), ..login })
    }

    async fn follow_users(self: Arc<Self>) {
        let mut revisions = self.cluster.replicas.revisions();
        while revisions.changed().await.is_ok() {
            let mut in_use = self.in_use.lock();
            let image = self.cluster.replicas.image();
            for (_, login) in in_use.extract_if(|_, login| login.check(&image).is_err()) {
                login.revoked.cancel();
            }
        }
    }
}
