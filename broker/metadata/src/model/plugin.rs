use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidegate_plugin_api::{Kind, Limits, Params};
use tidegate_protocol::{Timestamp, TopicId};
use wildcard::WildcardBuilder;

use crate::Revision;

/// A deployed plugin. A bundled one has no entry until it is first used or changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plugin {
    pub name: String,
    pub kind: Kind,
    /// Oldest first, numbered from 1.
    pub versions: Vec<PluginVersion>,
    /// The version that runs wherever none is pinned.
    pub current: u32,
    pub disabled: bool,
    pub revision: Revision,
}

impl Plugin {
    /// The pinned version, or else the current one.
    pub fn version(&self, pinned: Option<u32>) -> Option<&PluginVersion> {
        let number = pinned.unwrap_or(self.current);
        self.versions.iter().find(|version| version.number == number)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PluginVersion {
    pub number: u32,
    /// The SHA-256 of the module, which is stored outside the metadata under this name.
    pub digest: String,
    pub size_bytes: u64,
    pub uses_position: bool,
    /// Whether the module came with the binary rather than from a deploy.
    pub bundled: bool,
    /// Orders the releases of a bundled module: a newer one has a higher edition. The modules of
    /// the first release have 0.
    #[serde(default)]
    pub edition: u32,
    pub deployed_at: Timestamp,
    /// The version that was current before this one. A rollback returns to it.
    pub replaced: Option<u32>,
}

/// The topics that an attachment applies to. The variants are ordered from the least specific to
/// the most.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Target {
    Cluster,
    /// A glob, in which `*` is any run of characters and `?` is one.
    Pattern(String),
    Topic(String),
}

impl Target {
    pub fn covers(&self, topic: &str) -> bool {
        !crate::is_internal_topic(topic)
            && match self {
                Self::Cluster => true,
                Self::Pattern(glob) => glob_matches(glob.as_bytes(), topic.as_bytes()),
                Self::Topic(name) => name == topic,
            }
    }

    /// Whether a pattern misses the topic only because it is a glob, in which `.` is a literal dot
    /// and letter case matters. For example, `orders.*` nearly covers `orders`.
    pub fn nearly_covers(&self, topic: &str) -> bool {
        let Self::Pattern(glob) = self else { return false };
        let loose = glob.to_ascii_lowercase().replace(".*", "*").replace('.', "?");
        !self.covers(topic) && Self::Pattern(loose).covers(&topic.to_ascii_lowercase())
    }

    /// The default name for an attachment of `plugin` to this target.
    pub fn attachment_name(&self, plugin: &str) -> String {
        match self {
            Self::Cluster => format!("{plugin}@cluster"),
            Self::Pattern(glob) => format!("{plugin}@pattern:{glob}"),
            Self::Topic(name) => format!("{plugin}@topic:{name}"),
        }
    }

    pub fn specificity(&self) -> u8 {
        match self {
            Self::Cluster => 0,
            Self::Pattern(_) => 1,
            Self::Topic(_) => 2,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str("the cluster"),
            Self::Pattern(glob) => write!(f, "pattern {glob}"),
            Self::Topic(name) => write!(f, "topic {name}"),
        }
    }
}

/// The existing topics that a target covers, and those that it nearly does, by name.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    pub topics: Vec<Arc<str>>,
    pub near_misses: Vec<Arc<str>>,
}

/// A warning that an attachment or a view's filter may not do what its author meant. It is not
/// stored.
#[derive(Clone, Debug)]
pub struct Notice {
    /// The name of the attachment or the view.
    pub source: String,
    pub plugin: String,
    pub message: String,
}

/// The time that this takes is at most the product of the two lengths.
fn glob_matches(glob: &[u8], name: &[u8]) -> bool {
    WildcardBuilder::new(glob).without_escape().build().is_ok_and(|glob| glob.is_match(name))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Enforce,
    Route,
    Check,
    Shadow,
    Divert,
}

impl Mode {
    /// The modes that a kind of plugin can be attached in. The first is the default.
    pub const fn offered(kind: Kind) -> &'static [Self] {
        match kind {
            Kind::TopicPolicy => &[Self::Enforce, Self::Shadow],
            Kind::RecordPolicy | Kind::Filter => &[Self::Enforce, Self::Divert, Self::Shadow],
            Kind::Partitioner => &[Self::Route, Self::Check, Self::Shadow],
        }
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Enforce => "enforce",
            Self::Route => "route",
            Self::Check => "check",
            Self::Shadow => "shadow",
            Self::Divert => "divert",
        }
    }
}

/// What happens when a plugin fails to give a verdict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnError {
    #[default]
    Fail,
    /// For attachments only.
    Retry,
    /// For attachments only. In a view it would leak unfiltered records.
    Pass,
    /// For views only.
    Drop,
}

/// Applies a plugin to a target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    pub name: String,
    pub plugin: String,
    /// `None` follows the plugin's current version.
    pub version: Option<u32>,
    pub target: Target,
    pub params: Params,
    pub mode: Mode,
    /// For [`Mode::Divert`]. `None` gives each topic a dead-letter topic of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dead_letter_topic: Option<String>,
    pub on_error: OnError,
    pub limits: Limits,
    pub revision: Revision,
}

const DEAD_LETTER_SUFFIX: &str = "-dead-letters";

impl Attachment {
    /// Where the faulty records of `topic` go. `None` unless the mode is [`Mode::Divert`].
    pub fn dead_letter_topic_for(&self, topic: &str) -> Option<String> {
        let named = || {
            self.dead_letter_topic.clone().unwrap_or_else(|| format!("{topic}{DEAD_LETTER_SUFFIX}"))
        };
        (self.mode == Mode::Divert).then(named)
    }

    /// Whether the attachment would send some topic's dead letters to `topic`.
    pub fn diverts_to(&self, topic: &str) -> bool {
        self.mode == Mode::Divert
            && match &self.dead_letter_topic {
                Some(named) => named == topic,
                None => {
                    topic.strip_suffix(DEAD_LETTER_SUFFIX).is_some_and(|it| self.target.covers(it))
                }
            }
    }
}

/// A read-only topic over another topic's log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    pub id: TopicId,
    pub name: Arc<str>,
    pub topic: Arc<str>,
    pub filters: Vec<ViewFilter>,
    pub on_error: OnError,
    pub limits: Limits,
    /// Whether the view sends a control batch after a run of dropped records that no kept record
    /// follows. The batch moves consumers past the run.
    pub skip_markers: bool,
    pub revision: Revision,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewFilter {
    pub plugin: String,
    /// `None` follows the plugin's current version.
    pub version: Option<u32>,
    pub params: Params,
}
