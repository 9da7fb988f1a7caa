//! Checks logins against users' credentials, and reports those that fail.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tidegate_cluster::ReplicaManager;
use tidegate_metadata::Subject;
use tidegate_protocol::scram::{MIN_ITERATIONS, ScramCredential, ScramMechanism, secure_random};
use tidegate_protocol::{ApiError, ErrorCode};
use tokio::sync::Semaphore;

use super::oauth::IdentityProvider;
use super::refusals::Refusals;
use crate::caller::Caller;
use crate::log_limiter::LogLimiter;
use crate::sessions::{Authenticated, LoginSessions};
use crate::telemetry::Telemetry;

/// Hashing a password takes milliseconds, so clients that have not logged in must not be able to
/// start many hashes.
const CONCURRENT_PASSWORD_CHECKS: usize = 2;
/// Slows down the guessing of passwords, as Kafka does.
const FAILED_LOGIN_DELAY: Duration = Duration::from_millis(100);

/// Limits how many passwords are hashed at once.
struct PasswordChecks(Arc<Semaphore>);

impl Default for PasswordChecks {
    fn default() -> Self {
        Self(Semaphore::new(CONCURRENT_PASSWORD_CHECKS).into())
    }
}

impl PasswordChecks {
    /// The blocking task holds the permit, because it keeps running if the caller gives up.
    async fn run(&self, check: impl FnOnce() -> bool + Send + 'static) -> bool {
        let permit = self.0.clone().acquire_owned().await;
        let hashing = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            check()
        });
        hashing.await.unwrap_or(false)
    }
}

/// Its callers have not logged in yet, so it checks no ACL.
pub struct Authenticator {
    replicas: Arc<ReplicaManager>,
    sessions: Arc<LoginSessions>,
    refusals: Arc<Refusals>,
    telemetry: Arc<Telemetry>,
    provider: Option<Arc<IdentityProvider>>,
    checks: PasswordChecks,
    /// Derives the salts of users that do not exist.
    decoy_key: [u8; 32],
    failed_handshakes: LogLimiter,
}

impl Authenticator {
    pub(crate) fn new(
        replicas: &Arc<ReplicaManager>,
        sessions: &Arc<LoginSessions>,
        refusals: &Arc<Refusals>,
        telemetry: &Arc<Telemetry>,
        provider: Option<Arc<IdentityProvider>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            replicas: replicas.clone(),
            sessions: sessions.clone(),
            refusals: refusals.clone(),
            telemetry: telemetry.clone(),
            provider,
            checks: PasswordChecks::default(),
            decoy_key: secure_random(),
            failed_handshakes: LogLimiter::default(),
        })
    }

    /// Returns the user's credential for `mechanism`, or with `None` the one that was set last. An
    /// unknown user gets a decoy, with a salt that never changes, that no password matches. So a
    /// login does not reveal which users exist.
    pub fn scram_credential(
        &self,
        user: &str,
        mechanism: Option<ScramMechanism>,
    ) -> ScramCredential {
        let image = self.replicas.image();
        let mut known = image.users.get(user).into_iter().flatten();
        known
            .rfind(|known| mechanism.is_none_or(|wanted| known.mechanism == wanted))
            .cloned()
            .unwrap_or_else(|| {
                let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, &self.decoy_key);
                let salt = ring::hmac::sign(&key, user.as_bytes()).as_ref()[..24].to_vec();
                ScramCredential::from_salted_password(
                    mechanism.unwrap_or(ScramMechanism::Sha512),
                    &secure_random::<32>(),
                    salt,
                    MIN_ITERATIONS,
                )
            })
    }

    /// Checks a password that the client sent as plain text.
    pub async fn log_in(
        &self,
        caller: &Caller,
        user: &str,
        password: &str,
    ) -> Result<Authenticated, ApiError> {
        let (credential, password) = (self.scram_credential(user, None), password.to_owned());
        let checked = credential.clone();
        if !self.checks.run(move || checked.matches_password(&password)).await {
            self.refuse_password(caller, user, credential.mechanism).await;
            return Err(ErrorCode::SASL_AUTHENTICATION_FAILED
                .because("Authentication failed: Invalid username or password"));
        }
        self.open_session(user, credential)
    }

    /// Checks a bearer token. The client is told why it is refused, since it can read the token.
    pub async fn log_in_with_token(
        &self,
        caller: &Caller,
        token: &str,
    ) -> Result<Authenticated, ApiError> {
        let outcome = match &self.provider {
            Some(provider) => provider.check(token).await,
            None => Err("this broker takes no tokens".into()),
        };
        if let Err(reason) = &outcome {
            self.refuse_login(caller, "", reason).await;
        }
        outcome.map_err(|reason| {
            ErrorCode::SASL_AUTHENTICATION_FAILED
                .because(format!("Authentication failed: {reason}"))
        })
    }

    /// Call it only after the client has proved that it knows the credential's password.
    pub fn open_session(
        &self,
        user: &str,
        credential: ScramCredential,
    ) -> Result<Authenticated, ApiError> {
        self.sessions.open(user, credential)
    }

    /// Fails if the password that the caller logged in with is no longer valid. It may start to
    /// fail a moment before [`Caller::until_revoked`] completes.
    pub fn check_session(&self, caller: &Caller) -> Result<(), ApiError> {
        caller
            .login
            .as_ref()
            .map_or(Ok(()), |login| login.check_not_revoked(&self.replicas.image()))
    }

    /// Calls [`Self::refuse_login`] with the real reason, which the client is not told.
    pub async fn refuse_password(&self, caller: &Caller, user: &str, mechanism: ScramMechanism) {
        let reason = match self.replicas.image().users.get(user) {
            None => "there is no such user".into(),
            Some(known) if known.iter().all(|it| it.mechanism != mechanism) => {
                format!("the user has no {} password", mechanism.name())
            }
            Some(_) => "the password is wrong".into(),
        };
        self.refuse_login(caller, user, &reason).await;
    }

    /// Counts, reports and delays a failed login. `user` is empty if the caller named none.
    pub async fn refuse_login(&self, caller: &Caller, user: &str, reason: &str) {
        self.telemetry.metrics().failed_logins.add(1);
        self.refusals.report(caller, Subject::User, user, &format!("the login failed: {reason}"));
        tokio::time::sleep(FAILED_LOGIN_DELAY).await;
    }

    /// Counts and logs a failed TLS handshake. It is not audited, because port scans and TCP health
    /// checks fail handshakes too.
    pub fn note_failed_handshake(&self, client: IpAddr, listener: &str, error: &std::io::Error) {
        self.telemetry.metrics().failed_logins.add(1);
        let reason = error.to_string();
        let line = (listener, &reason);
        if let Some(suppressed) = self.failed_handshakes.allow(client, line) {
            tracing::info!(%client, listener, reason, suppressed, "TLS handshake failed");
        }
    }
}

#[tokio::test]
async fn a_check_keeps_its_permit_after_its_caller_has_gone() {
    use futures_util::FutureExt;
    let (checks, (finish, finished)) = (PasswordChecks::default(), std::sync::mpsc::channel());
    assert_eq!(checks.run(move || finished.recv().is_ok()).now_or_never(), None);
    assert_eq!(checks.0.available_permits(), CONCURRENT_PASSWORD_CHECKS - 1);
    finish.send(()).unwrap();
}
