//! The arithmetic of SCRAM (RFC 5802), shared by the client, the listener and the user store.

use std::num::NonZeroU32;
use std::str::FromStr;

use ring::rand::SecureRandom;
use ring::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};

/// The range that Kafka accepts. The first is the default.
pub const MIN_ITERATIONS: u32 = 4096;
pub const MAX_ITERATIONS: u32 = 16384;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ScramMechanism {
    #[serde(rename = "SCRAM-SHA-256")]
    Sha256 = 1,
    #[serde(rename = "SCRAM-SHA-512")]
    Sha512 = 2,
}

impl ScramMechanism {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub fn from_code(code: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|mechanism| *mechanism as i8 == code)
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "SCRAM-SHA-256",
            Self::Sha512 => "SCRAM-SHA-512",
        }
    }

    fn hmac_algorithm(self) -> hmac::Algorithm {
        match self {
            Self::Sha256 => hmac::HMAC_SHA256,
            Self::Sha512 => hmac::HMAC_SHA512,
        }
    }

    fn sign(self, key: &[u8], message: &[u8]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.hmac_algorithm(), key), message).as_ref().to_vec()
    }

    fn hash(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.hmac_algorithm().digest_algorithm(), bytes).as_ref().to_vec()
    }

    /// Derives the salted password. This is slow on purpose, and takes a few milliseconds.
    pub fn salt_password(self, password: &str, salt: &[u8], iterations: u32) -> Vec<u8> {
        let algorithm = match self {
            Self::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
            Self::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
        };
        let mut salted = vec![0; self.hmac_algorithm().digest_algorithm().output_len()];
        let iterations = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
        pbkdf2::derive(algorithm, iterations, salt, password.as_bytes(), &mut salted);
        salted
    }

    /// What a client sends to show that it knows the password.
    pub fn client_proof(self, salted_password: &[u8], auth_message: &str) -> Vec<u8> {
        let client_key = self.sign(salted_password, b"Client Key");
        xor(&client_key, &self.sign(&self.hash(&client_key), auth_message.as_bytes()))
    }
}

impl FromStr for ScramMechanism {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        (Self::ALL.into_iter().find(|mechanism| mechanism.name().eq_ignore_ascii_case(name)))
            .ok_or_else(|| format!("{name:?} is not SCRAM-SHA-256 or SCRAM-SHA-512"))
    }
}

/// What a broker stores for a password. It is enough to check a login, but not to log in.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ScramCredential {
    pub mechanism: ScramMechanism,
    pub iterations: u32,
    pub salt: Vec<u8>,
    stored_key: Vec<u8>,
    server_key: Vec<u8>,
}

impl ScramCredential {
    pub fn from_password(mechanism: ScramMechanism, password: &str, iterations: u32) -> Self {
        let salt = secure_random::<24>().to_vec();
        let salted = mechanism.salt_password(password, &salt, iterations);
        Self::from_salted_password(mechanism, &salted, salt, iterations)
    }

    pub fn from_salted_password(
        mechanism: ScramMechanism,
        salted_password: &[u8],
        salt: Vec<u8>,
        iterations: u32,
    ) -> Self {
        let stored_key = mechanism.hash(&mechanism.sign(salted_password, b"Client Key"));
        let server_key = mechanism.sign(salted_password, b"Server Key");
        Self { mechanism, iterations, salt, stored_key, server_key }
    }

    /// Checks a password in the clear, as SASL PLAIN and the admin port receive it.
    pub fn matches_password(&self, password: &str) -> bool {
        let salted = self.mechanism.salt_password(password, &self.salt, self.iterations);
        self.matches_client_key(&self.mechanism.sign(&salted, b"Client Key"))
    }

    pub fn matches_proof(&self, proof: &[u8], auth_message: &str) -> bool {
        let signature = self.mechanism.sign(&self.stored_key, auth_message.as_bytes());
        proof.len() == signature.len() && self.matches_client_key(&xor(proof, &signature))
    }

    /// What a broker sends to show that it knows the credential.
    pub fn server_signature(&self, auth_message: &str) -> Vec<u8> {
        self.mechanism.sign(&self.server_key, auth_message.as_bytes())
    }

    fn matches_client_key(&self, client_key: &[u8]) -> bool {
        // Compares through an HMAC, which takes the same time wherever the keys differ.
        let key = hmac::Key::new(self.mechanism.hmac_algorithm(), &self.salt);
        let expected = hmac::sign(&key, &self.stored_key);
        hmac::verify(&key, &self.mechanism.hash(client_key), expected.as_ref()).is_ok()
    }
}

impl std::fmt::Debug for ScramCredential {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} with {} iterations", self.mechanism.name(), self.iterations)
    }
}

/// Bytes for a salt or a nonce.
pub fn secure_random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    ring::rand::SystemRandom::new().fill(&mut bytes).expect("the system gives random bytes");
    bytes
}

/// The value of attribute `name` in a message such as `r=nonce,s=salt,i=4096`.
pub fn attribute(message: &str, name: char) -> Option<&str> {
    message.split(',').find_map(|part| part.strip_prefix(name)?.strip_prefix('='))
}

fn xor(left: &[u8], right: &[u8]) -> Vec<u8> {
    left.iter().zip(right).map(|(left, right)| left ^ right).collect()
}
