//! Kafka's 128-bit ids, written as URL-safe base64.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The id of a topic, a cluster or a data folder. All zeros means "none".
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uuid(pub u128);

/// Distinguishes a topic from an earlier one of the same name.
pub type TopicId = Uuid;

impl Uuid {
    pub const ZERO: Self = Self(0);

    /// Makes a version 4 id from random bits. The top bit is cleared, so that the text never
    /// starts with `-`, which command lines would take for a flag.
    pub const fn from_random(bits: u128) -> Self {
        const FIXED: u128 = 1 << 127 | 0xf << 76 | 0x3 << 62;
        Self(bits & !FIXED | 0x4 << 76 | 0x2 << 62)
    }

    pub fn random() -> Self {
        Self::from_random(u128::from_ne_bytes(crate::scram::secure_random()))
    }

    pub const fn is_set(self) -> bool {
        self.0 != 0
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&URL_SAFE_NO_PAD.encode(self.0.to_be_bytes()))
    }
}

impl fmt::Debug for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Uuid {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        URL_SAFE_NO_PAD
            .decode(text)
            .ok()
            .and_then(|bytes| bytes.try_into().ok())
            .map(|bytes| Self(u128::from_be_bytes(bytes)))
            .ok_or_else(|| format!("{text:?} is not an id of 22 base64 characters"))
    }
}

impl Serialize for Uuid {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Uuid {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
