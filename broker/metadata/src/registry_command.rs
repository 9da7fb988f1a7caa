//! What brokers ask of the controller about schemas. The broker has parsed and compared them, so
//! the controller's work does not grow with a schema's size or history.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidegate_protocol::{ApiError, ErrorCode, Uuid};

use crate::model::{
    Compatibility, RegistryMode, Revision, SchemaContent, SchemaId, SchemaReference, StoredSchema,
};

/// Its reply lists the versions that it added or deleted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RegistryCommand {
    /// Changes nothing. The broker learns which revision the controller has reached.
    CatchUp,
    Register {
        subject: Arc<str>,
        content: SchemaContent,
        import: Option<ImportedAs>,
        /// The revision against which the broker checked the schema.
        checked_at: Revision,
    },
    /// Imports a version from a mirror's source or from remote storage, whatever the subject's mode.
    Copy { subject: Arc<str>, content: SchemaContent, import: ImportedAs },
    Delete {
        subject: Arc<str>,
        /// `None` deletes all versions.
        version: Option<u32>,
        deletion: Deletion,
        /// The revision at which the broker found that nothing needs the versions, if it looked.
        checked_at: Option<Revision>,
    },
    Configure {
        /// `None` for the whole registry.
        subject: Option<Arc<str>>,
        edit: SettingsEdit,
    },
}

impl RegistryCommand {
    /// Copies a version of another registry, with its id and its GUID. With no number, it becomes the
    /// subject's latest.
    pub fn copy_of(schema: &StoredSchema, subject: &Arc<str>, version: Option<u32>) -> Self {
        let import = ImportedAs { id: schema.id, guid: Some(schema.guid), version };
        Self::Copy { subject: subject.clone(), content: schema.content.clone(), import }
    }

    pub fn soft_delete(subject: Arc<str>, number: u32) -> Self {
        Self::Delete { subject, version: Some(number), deletion: Deletion::Soft, checked_at: None }
    }
}

/// The versions of another registry that this one does not have. A reference to one would find another
/// schema, or none.
#[derive(Default)]
pub struct UncopiedVersions(HashSet<(Arc<str>, u32)>);

impl UncopiedVersions {
    pub fn add(&mut self, subject: &Arc<str>, number: u32) {
        self.0.insert((subject.clone(), number));
    }

    pub fn check(&self, references: &[SchemaReference]) -> Result<(), ApiError> {
        match references.iter().find(|it| self.0.contains(&(it.subject.clone(), it.version))) {
            None => Ok(()),
            Some(SchemaReference { subject, version, .. }) => Err(ErrorCode::POLICY_VIOLATION
                .because(format!("it refers to version {version} of {subject}, which clashes"))),
        }
    }
}

/// What a schema had in the registry that it comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImportedAs {
    pub id: SchemaId,
    pub guid: Option<Uuid>,
    pub version: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Deletion {
    Soft,
    /// Only what is soft-deleted can be deleted for good.
    Hard,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SettingsEdit {
    /// A `None` leaves that setting as it is.
    SetConfig {
        compatibility: Option<Compatibility>,
        normalize: Option<bool>,
    },
    RemoveConfig,
    /// `force` allows an import although there are schemas already.
    SetMode {
        mode: RegistryMode,
        force: bool,
    },
    RemoveMode,
}
