//! The ways in which a plugin fails to give a verdict.

use serde::{Deserialize, Serialize};
use thiserror::Error;

/// Why one call gave no verdict. Each message reads on from the plugin's name.
#[derive(Clone, Debug, PartialEq, Eq, Error, Serialize, Deserialize)]
pub enum Failure {
    #[error("ran past its time limit of {limit_ms} ms")]
    Timeout { limit_ms: u32 },
    /// A panic, with its message, or any other trap.
    #[error("crashed: {0}")]
    Trap(String),
    #[error("ran out of its {limit_mib} MiB of memory")]
    OutOfMemory { limit_mib: u32 },
    #[error("gave a bad answer: {0}")]
    BadAnswer(String),
    #[error("was not called, because repeated timeouts have opened its breaker")]
    BreakerOpen,
}

impl Failure {
    /// One of five fixed words, fit for a metric's label.
    pub const fn label(&self) -> &'static str {
        match self {
            Self::Timeout { .. } => "timeout",
            Self::Trap(_) => "trap",
            Self::OutOfMemory { .. } => "out_of_memory",
            Self::BadAnswer(_) => "bad_answer",
            Self::BreakerOpen => "breaker_open",
        }
    }
}

/// Why some bytes cannot be used as a plugin.
#[derive(Clone, Debug, PartialEq, Eq, Error)]
#[error("{0}")]
pub struct LoadError(pub String);
