//! Users' credentials and passwords.

use std::sync::Arc;

use tidegate_protocol::scram::{MIN_ITERATIONS, ScramCredential, ScramMechanism, secure_random};
use tidegate_protocol::{ApiError, ErrorCode};
use tokio::sync::Semaphore;

use crate::Node;

/// Hashing a password takes milliseconds, so strangers must not be able to start many.
const CONCURRENT_PASSWORD_CHECKS: usize = 2;

pub(crate) struct Passwords {
    checks: Arc<Semaphore>,
    decoy_key: [u8; 32],
}

impl Default for Passwords {
    fn default() -> Self {
        Self {
            checks: Semaphore::new(CONCURRENT_PASSWORD_CHECKS).into(),
            decoy_key: secure_random(),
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
        let image = self.cluster.image();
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

    /// Checks a password that came in the clear, and gives the user's principal.
    pub async fn log_in(&self, user: &str, password: &str) -> Result<Arc<str>, ApiError> {
        let (credential, password) = (self.scram_credential(user, None), password.to_owned());
        if !self.passwords.in_turn(move || credential.matches_password(&password)).await {
            return Err(ErrorCode::SASL_AUTHENTICATION_FAILED
                .because("Authentication failed: Invalid username or password"));
        }
        Ok(format!("User:{user}").into())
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
