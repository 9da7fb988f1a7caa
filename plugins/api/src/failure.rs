//! The ways in which a plugin fails to give a verdict.

use thiserror::Error;

/// Why one call gave no verdict. Each message is written to follow the plugin's name.
#[derive(Clone, Debug, PartialEq, Eq, Error)]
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
    /// A new instance failed to start. The same module and parameters have started before, so the
    /// broker is at fault and not the plugin.
    #[error("was not called, because a new instance {0}")]
    NoInstance(String),
    /// The plugin asked for a schema while the registry was out of reach, or for a missing secret.
    #[error("could not go on, because {0}")]
    Unavailable(String),
}

impl Failure {
    /// Whether neither the plugin nor the records are at fault. The client must then try again,
    /// whatever the rule says to do on an error.
    pub fn is_brokers_fault(&self) -> bool {
        matches!(self, Self::NoInstance(_) | Self::Unavailable(_))
    }

    /// The message without any text from the plugin, which might quote a record.
    pub fn summary(&self) -> String {
        match self {
            Self::Trap(_) => "crashed".into(),
            Self::BadAnswer(_) => "gave a bad answer".into(),
            Self::NoInstance(_) => "was not called, because a new instance did not start".into(),
            Self::Unavailable(_) => "could not get a schema or a secret".into(),
            Self::Timeout { .. } | Self::OutOfMemory { .. } | Self::BreakerOpen => self.to_string(),
        }
    }
}

/// Why some bytes cannot be used as a plugin.
#[derive(Clone, Debug, PartialEq, Eq, Error)]
#[error("{0}")]
pub struct LoadError(pub String);
