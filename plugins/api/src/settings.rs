//! What an operator chooses for a plugin.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub type Params = BTreeMap<String, String>;

/// A parameter, in the plugin's own words. The text is not escaped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub name: String,
    pub meaning: String,
}

/// Where a plugin is about to be put to work.
#[derive(Clone, Copy, Debug, Default)]
pub struct Placement<'a> {
    /// The topic that holds the records. `None` for an attachment that covers no topic yet.
    pub topic: Option<&'a str>,
    /// Whether the plugin is a filter in a view, as opposed to being attached to the topic.
    pub is_view: bool,
    pub is_compacted: bool,
}

/// Where in the broker a plugin acts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    TopicPolicy,
    RecordPolicy,
    Partitioner,
    Filter,
}

impl Kind {
    pub const ALL: [Self; 4] =
        [Self::TopicPolicy, Self::RecordPolicy, Self::Partitioner, Self::Filter];

    /// The name on the command line, which is also that of the WIT interface.
    pub const fn name(self) -> &'static str {
        match self {
            Self::TopicPolicy => "topic-policy",
            Self::RecordPolicy => "record-policy",
            Self::Partitioner => "partitioner",
            Self::Filter => "filter",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|kind| kind.name() == name).ok_or_else(|| {
            format!("the kinds of plugin are {}", Self::ALL.map(Self::name).join(", "))
        })
    }
}

/// The running time of one call, and the memory of one instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Limits {
    pub timeout_ms: u32,
    pub memory_mib: u32,
}

impl Limits {
    pub const DEFAULT: Self = Self { timeout_ms: 250, memory_mib: 64 };
    pub const TIMEOUT_MS: RangeInclusive<u32> = 1..=10_000;
    pub const MEMORY_MIB: RangeInclusive<u32> = 2..=1024;

    /// Fails, naming the limit, if one is out of bounds.
    pub fn validate(self) -> Result<(), String> {
        let limits = [
            ("timeout-ms", self.timeout_ms, Self::TIMEOUT_MS),
            ("memory-mib", self.memory_mib, Self::MEMORY_MIB),
        ];
        for (name, value, bounds) in limits {
            if !bounds.contains(&value) {
                let (least, most) = bounds.into_inner();
                return Err(format!("{name} must be from {least} to {most}, not {value}"));
            }
        }
        Ok(())
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self::DEFAULT
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Debug,
    Info,
    Warn,
    Error,
}

impl LogLevel {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Debug => "debug",
            Self::Info => "info",
            Self::Warn => "warn",
            Self::Error => "error",
        }
    }
}
