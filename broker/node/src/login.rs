//! Users' credentials and passwords.

use std::sync::Arc;

use tidegate_protocol::scram::{MIN_ITERATIONS, ScramCredential, ScramMechanism, secure_random};
use tidegate_protocol::{ApiError, ErrorCode};
use tokio::sync::Semaphore;

use crate::Node;

/// Hashing a password takes milliseconds, so strangers must not be able to start many.
const CONCURRENT_PASSWORD_CHECKS: usize = 2;

pub(crate) struct Passwords {
    checks: Semaphore,
    decoy_key: [u8; 32],
}

impl Default for Passwords {
    fn default() -> Self {
        Self { checks: Semaphore::new(CONCURRENT_PASSWORD_CHECKS), decoy_key: secure_random() }
    }
}

impl Node {
    /// The user's credential. An unknown user gets a steady decoy that no password matches, so that
    /// a login does not tell which users exist.
    pub fn scram_credential(
        &self,
        user: &str,
        mechanism: Option<ScramMechanism>,
    ) -> ScramCredential {
        let image = self.cluster.image();
        let mut known = image.users.get(user).into_iter().flatten();
        known
            .find(|known| mechanism.is_none_or(|wanted| known.mechanism == wanted))
            .cloned()
            .unwrap_or_else(|| {
                let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, &self.passwords.decoy_key);
                let salt = ring::hmac::sign(&key, user.as_bytes()).as_ref()[..24].to_vec();
                ScramCredential::from_salted_password(
                    mechanism.unwrap_or(ScramMechanism::Sha256),
                    &secure_random::<32>(),
                    salt,
                    MIN_ITERATIONS,
                )
            })
    }

    /// Checks a password that came in the clear, and gives the user's principal.
    pub async fn log_in(&self, user: &str, password: &str) -> Result<Arc<str>, ApiError> {
        let (credential, password) = (self.scram_credential(user, None), password.to_owned());
        let _turn = self.passwords.checks.acquire().await;
        match tokio::task::spawn_blocking(move || credential.matches_password(&password)).await {
            Ok(true) => Ok(format!("User:{user}").into()),
            _ => Err(ErrorCode::SASL_AUTHENTICATION_FAILED
                .because("Authentication failed: Invalid username or password")),
        }
    }
}
