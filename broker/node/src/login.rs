//! Users' credentials and passwords.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tidegate_metadata::Subject;
use tidegate_protocol::scram::{MIN_ITERATIONS, ScramCredential, ScramMechanism, secure_random};
use tidegate_protocol::{ApiError, ErrorCode};
use tokio::sync::Semaphore;

use crate::{Authenticated, Caller, LogLimiter, Node};

/// Hashing a password takes milliseconds, so strangers must not be able to start many.
const CONCURRENT_PASSWORD_CHECKS: usize = 2;
/// Slows down the guessing of passwords, as Kafka does.
const FAILED_LOGIN_DELAY: Duration = Duration::from_millis(100);

pub(crate) struct Passwords {
    checks: Arc<Semaphore>,
    decoy_key: [u8; 32],
    failed_handshakes: LogLimiter,
}

impl Default for Passwords {
    fn default() -> Self {
        Self {
            checks: Semaphore::new(CONCURRENT_PASSWORD_CHECKS).into(),
            decoy_key: secure_random(),
            failed_handshakes: LogLimiter::default(),
        }
    }
}

impl Passwords {
    /// The turn goes with the hashing, which runs on even if the caller gives up.
    async fn in_turn(&self, check: impl FnOnce() -> bool + Send + 'static) -> bool {
        let turn = self.checks.clone().acquire_owned().await;
        let hashing = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            check()
        });
        hashing.await.unwrap_or(false)
    }
}

impl Node {
    /// The user's credential for `mechanism`, or else the one set last. An unknown user gets a steady
    /// decoy that no password matches, so that a login does not tell which users exist.
    pub fn scram_credential(
        &self,
        user: &str,
        mechanism: Option<ScramMechanism>,
    ) -> ScramCredential {
        let image = self.cluster.replicas.image();
        let mut known = image.users.get(user).into_iter().flatten();
        known
            .rfind(|known| mechanism.is_none_or(|wanted| known.mechanism == wanted))
            .cloned()
            .unwrap_or_else(|| {
                let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, &self.passwords.decoy_key);
                let salt = ring::hmac::sign(&key, user.as_bytes()).as_ref()[..24].to_vec();
                ScramCredential::from_salted_password(
                    mechanism.unwrap_or(ScramMechanism::Sha512),
                    &secure_random::<32>(),
                    salt,
                    MIN_ITERATIONS,
                )
            })
    }

    /// Checks a password that came in the clear.
    pub async fn log_in(
        &self,
        caller: &Caller,
        user: &str,
        password: &str,
    ) -> Result<Authenticated, ApiError> {
        let (credential, password) = (self.scram_credential(user, None), password.to_owned());
        let checked = credential.clone();
        if !self.passwords.in_turn(move || checked.matches_password(&password)).await {
            self.refuse_password(caller, user, credential.mechanism).await;
            return Err(ErrorCode::SASL_AUTHENTICATION_FAILED
                .because("Authentication failed: Invalid username or password"));
        }
        self.open_session(user, credential)
    }

    /// For a caller who has proved that it knows the credential's password.
    pub fn open_session(
        &self,
        user: &str,
        credential: ScramCredential,
    ) -> Result<Authenticated, ApiError> {
        self.sessions.open(user, credential)
    }

    /// Fails once the password that the caller logged in with is no longer valid. It can do so a
    /// moment before [`Caller::until_revoked`] completes.
    pub fn check_session(&self, caller: &Caller) -> Result<(), ApiError> {
        caller.login.as_ref().map_or(Ok(()), |login| login.check(&self.cluster.replicas.image()))
    }

    /// [`Node::refuse_login`] with the true reason, which the caller is not told.
    pub async fn refuse_password(&self, caller: &Caller, user: &str, mechanism: ScramMechanism) {
        let reason = match self.cluster.replicas.image().users.get(user) {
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
        self.metrics.failed_logins.add(1);
        self.refusals.report(caller, Subject::User, user, &format!("the login failed: {reason}"));
        tokio::time::sleep(FAILED_LOGIN_DELAY).await;
    }

    /// Port scans and TCP health checks fail a handshake too, so it stays out of the audit log.
    pub fn note_failed_handshake(&self, client: IpAddr, listener: &str, error: &std::io::Error) {
        self.metrics.failed_logins.add(1);
        let reason = error.to_string();
        let line = (listener, &reason);
        if let Some(suppressed) = self.passwords.failed_handshakes.admit(client, line) {
            tracing::info!(%client, listener, reason, suppressed, "TLS handshake failed");
        }
    }
}

#[tokio::test]
async fn a_check_keeps_its_turn_after_its_caller_has_gone() {
    use futures_util::FutureExt;
    let (passwords, (finish, finished)) = (Passwords::default(), std::sync::mpsc::channel());
    assert_eq!(passwords.in_turn(move || finished.recv().is_ok()).now_or_never(), None);
    assert_eq!(passwords.checks.available_permits(), CONCURRENT_PASSWORD_CHECKS - 1);
    finish.send(()).unwrap();
}
