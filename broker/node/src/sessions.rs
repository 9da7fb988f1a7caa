//! Tracks logins. One by password is revoked when the password is changed or its user is deleted,
//! and one by token expires with it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tidegate_cluster::{ReplicaManager, Tasks};
use tidegate_metadata::Image;
use tidegate_protocol::scram::ScramCredential;
use tidegate_protocol::{ApiError, ErrorCode, Timestamp, millis};
use tokio_util::sync::CancellationToken;

/// Proof of a login.
#[derive(Clone)]
pub struct Authenticated {
    user: String,
    proof: Proof,
}

#[derive(Clone)]
enum Proof {
    /// It is valid as long as the credential that it was checked against.
    Password {
        credential: ScramCredential,
        revoked: CancellationToken,
    },
    Token(Token),
}

/// What a checked token says.
#[derive(Clone)]
pub(crate) struct Token {
    /// A JSON object.
    pub claims: Arc<str>,
    pub expiry: Timestamp,
    /// The expiry, plus what the clocks may differ by.
    pub valid_until: Timestamp,
}

impl Authenticated {
    pub(crate) fn by_token(user: String, token: Token) -> Self {
        Self { user, proof: Proof::Token(token) }
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    /// The time by which a client should log in again.
    pub fn stated_expiry(&self) -> Option<Timestamp> {
        self.token().map(|token| token.expiry)
    }

    pub(crate) fn token(&self) -> Option<&Token> {
        if let Proof::Token(token) = &self.proof { Some(token) } else { None }
    }

    pub(crate) fn check_not_revoked(&self, image: &Image) -> Result<(), ApiError> {
        let Proof::Password { credential, .. } = &self.proof else { return Ok(()) };
        let is_current = image.users.get(&self.user).is_some_and(|all| all.contains(credential));
        if is_current { Ok(()) } else { Err(revoked()) }
    }

    pub(crate) fn check_not_expired(&self) -> Result<(), ApiError> {
        let has_expired = self.token().is_some_and(|token| token.valid_until <= Timestamp::now());
        if has_expired { Err(expired()) } else { Ok(()) }
    }

    pub(crate) async fn until_revoked(&self) -> ApiError {
        match &self.proof {
            Proof::Password { revoked, .. } => revoked.cancelled().await,
            Proof::Token(_) => std::future::pending().await,
        }
        revoked()
    }

    pub(crate) async fn until_ended(&self) -> ApiError {
        let Some(token) = self.token() else { return self.until_revoked().await };
        tokio::time::sleep(millis(token.valid_until.ms_since(Timestamp::now()))).await;
        expired()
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

fn expired() -> ApiError {
    ErrorCode::SASL_AUTHENTICATION_FAILED
        .because("the session has ended, because its token has expired")
}

pub(crate) struct LoginSessions {
    replicas: Arc<ReplicaManager>,
    /// One entry for each current credential that someone has logged in with.
    in_use: Mutex<HashMap<(String, ScramCredential), CancellationToken>>,
}

impl LoginSessions {
    pub fn start(replicas: &Arc<ReplicaManager>, tasks: &Tasks) -> Arc<Self> {
        let service = Arc::new(Self { replicas: replicas.clone(), in_use: Mutex::default() });
        tasks.spawn(service.clone().follow_users());
        service
    }

    /// Fails if the credential was replaced while the password was being checked.
    pub fn open(&self, user: &str, credential: ScramCredential) -> Result<Authenticated, ApiError> {
        // Check while holding the lock. If the credential changes after this check, `follow_users`
        // is then sure to find the new entry.
        let (key, mut in_use) = ((user.to_owned(), credential.clone()), self.in_use.lock());
        if !is_current(&self.replicas.image(), &key) {
            return Err(revoked());
        }
        let revoked = in_use.entry(key).or_default().child_token();
        Ok(Authenticated { user: user.into(), proof: Proof::Password { credential, revoked } })
    }

    async fn follow_users(self: Arc<Self>) {
        let mut revisions = self.replicas.revisions();
        while revisions.changed().await.is_ok() {
            let mut in_use = self.in_use.lock();
            let image = self.replicas.image();
            for (_, revoked) in in_use.extract_if(|key, _| !is_current(&image, key)) {
                revoked.cancel();
            }
        }
    }
}

fn is_current(image: &Image, (user, credential): &(String, ScramCredential)) -> bool {
    image.users.get(user).is_some_and(|all| all.contains(credential))
}
