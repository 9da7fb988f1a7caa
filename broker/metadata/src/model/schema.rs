//! The things that the schema registry stores.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidegate_protocol::Uuid;

/// What a record carries to name its schema. Clients read it as a signed number.
pub type SchemaId = u32;

/// Declares an enum whose variants have the names that registry clients use.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($(#[$meta:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $name { $($(#[$meta])* #[serde(rename = $text)] $variant,)* }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$variant => $text,)* })
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match &*text.to_ascii_uppercase() {
                    $($text => Ok(Self::$variant),)*
                    _ => Err(format!("{text:?} is not one of {}", [$($text),*].join(", "))),
                }
            }
        }
    };
}

named! {
    SchemaFormat {
        #[default]
        Avro = "AVRO",
        Protobuf = "PROTOBUF",
        Json = "JSON",
    }
}

named! {
    /// What a subject's new version must have in common with the earlier ones.
    Compatibility {
        None = "NONE",
        #[default]
        Backward = "BACKWARD",
        BackwardTransitive = "BACKWARD_TRANSITIVE",
        Forward = "FORWARD",
        ForwardTransitive = "FORWARD_TRANSITIVE",
        Full = "FULL",
        FullTransitive = "FULL_TRANSITIVE",
    }
}

named! {
    RegistryMode {
        #[default]
        ReadWrite = "READWRITE",
        ReadOnly = "READONLY",
        /// For the whole registry, this also overrides the subjects' own modes.
        ReadOnlyOverride = "READONLY_OVERRIDE",
        /// The caller chooses ids, GUIDs and versions, and compatibility is not checked.
        Import = "IMPORT",
    }
}

impl Compatibility {
    /// The new version must read earlier data.
    pub fn is_backward(self) -> bool {
        !matches!(self, Self::None | Self::Forward | Self::ForwardTransitive)
    }

    /// Earlier versions must read new data.
    pub fn is_forward(self) -> bool {
        !matches!(self, Self::None | Self::Backward | Self::BackwardTransitive)
    }

    /// All earlier versions count, and not only the latest.
    pub fn is_transitive(self) -> bool {
        matches!(self, Self::BackwardTransitive | Self::ForwardTransitive | Self::FullTransitive)
    }
}

/// A schema, apart from where it is registered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchemaContent {
    pub format: SchemaFormat,
    pub text: Arc<str>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<SchemaReference>,
    /// A hash of the format, the normalized text and the references.
    pub fingerprint: Uuid,
    #[serde(default, skip_serializing_if = "Contract::is_empty")]
    pub contract: Contract,
}

/// JSON that only clients act on. It is part of a schema's identity.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contract {
    pub metadata: Option<String>,
    pub rule_set: Option<String>,
}

impl Contract {
    pub fn is_empty(&self) -> bool {
        self.metadata.is_none() && self.rule_set.is_none()
    }

    /// Takes the parts that it lacks from `other`.
    pub fn or(&self, other: &Self) -> Self {
        Self {
            metadata: self.metadata.clone().or_else(|| other.metadata.clone()),
            rule_set: self.rule_set.clone().or_else(|| other.rule_set.clone()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SchemaReference {
    /// What the schema's text calls it.
    pub name: String,
    pub subject: Arc<str>,
    pub version: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredSchema {
    pub id: SchemaId,
    pub guid: Uuid,
    pub content: SchemaContent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubjectVersion {
    pub id: SchemaId,
    /// Soft-deleted: hidden from lists and from compatibility checks, but still readable by id.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_deleted: bool,
}

/// The settings of a subject, or of the whole registry. A subject inherits those that it lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RegistrySettings {
    pub compatibility: Option<Compatibility>,
    pub normalize: Option<bool>,
    pub mode: Option<RegistryMode>,
}

/// Why the registry refuses a call. Clients tell these apart, and Kafka has no codes for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RegistryFault {
    NoSubject,
    NoVersion,
    NoSchema,
    SubjectSoftDeleted,
    SubjectNotSoftDeleted,
    VersionSoftDeleted,
    VersionNotSoftDeleted,
    NoSubjectConfig,
    NoSubjectMode,
    Incompatible,
    InvalidSchema,
    InvalidSubject,
    NotPermitted,
    StillReferenced,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RegistryRefusal {
    pub fault: RegistryFault,
    pub message: String,
}

impl RegistryFault {
    /// A message may quote a schema, so it is cut short.
    pub fn because(self, message: impl Into<String>) -> RegistryRefusal {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(2048));
        RegistryRefusal { fault: self, message }
    }
}
