//! Registers and deletes schemas, and changes the registry's settings.

use std::sync::Arc;

use tidegate_protocol::{ErrorCode, Uuid};

use super::{Draft, Outcome};
use crate::RegistryFault::{self, NotPermitted};
use crate::{
    Action, Deleted, Deletion, Feature, ImportedAs, Record, RegistryCommand, RegistryMode,
    RegistryRecord, RegistryRefusal, RegistrySettings, Reply, SchemaContent, SchemaId,
    SettingsEdit, StoredSchema, Subject, SubjectVersion,
};

/// The largest id or version that clients can read.
const MAX_NUMBER: u32 = i32::MAX as u32;
/// While a mirror copies schemas, its source goes on giving out the ids below this.
const FIRST_ID_BESIDE_MIRROR: SchemaId = 1 << 30;
/// A snapshot of the metadata must fit in one message between brokers.
const MAX_REGISTRY_BYTES: usize = 256 << 20;
const MAX_VERSIONS_PER_SUBJECT: usize = 10_000;

/// The versions that were added or deleted. A refusal comes before any record is emitted.
type Decision = Result<Vec<(u32, SchemaId)>, RegistryRefusal>;

impl Draft {
    pub(super) fn change_registry(&mut self, command: RegistryCommand) -> Outcome {
        self.image.require(Feature::SCHEMA_REGISTRY)?;
        Ok(Reply::Registry(match command {
            RegistryCommand::CatchUp => Ok(Vec::new()),
            RegistryCommand::Register { subject, content, import, checked_at } => {
                let registry = &self.image.registry;
                let changed_at = registry.subjects.get(&subject).map_or(0, |it| it.revision);
                if changed_at.max(registry.unsettled_at) > checked_at {
                    return Err(ErrorCode::INVALID_UPDATE_VERSION
                        .because("the subject changed while the schema was being checked"));
                }
                let is_importing = registry.mode(Some(&subject)) == RegistryMode::Import;
                (self.check_writable(Some(&subject)))
                    .and_then(|()| self.register_schema(subject, content, import, is_importing))
            }
            RegistryCommand::Copy { subject, content, import } => {
                self.register_schema(subject, content, Some(import), true)
            }
            RegistryCommand::Delete { subject, version, deletion, checked_at } => {
                let changed_at = self.image.registry.subjects.get(&subject).map(|it| it.revision);
                if checked_at.is_some() && changed_at > checked_at {
                    return Err(ErrorCode::INVALID_UPDATE_VERSION
                        .because("the subject changed while its records were checked; try again"));
                }
                self.delete_versions(subject, version, deletion)
            }
            RegistryCommand::Configure { subject, edit } => self.configure_registry(subject, edit),
        }))
    }

    fn register_schema(
        &mut self,
        subject: Arc<str>,
        content: SchemaContent,
        import: Option<ImportedAs>,
        is_importing: bool,
    ) -> Decision {
        let registry = &self.image.registry;
        let is_same = |it: &StoredSchema| {
            it.content.fingerprint == content.fingerprint && it.content.contract == content.contract
        };
        let (id, guid) = match (import, is_importing) {
            (Some(import), true) => self.imported_identity(import, &content, is_same)?,
            (None, false) => {
                let least_id =
                    self.image.mirrors_of_schemas().next().map_or(1, |_| FIRST_ID_BESIDE_MIRROR);
                (registry.with_fingerprint(content.fingerprint).find(|it| is_same(it)))
                    .map_or((least_id.max(registry.last_id + 1), self.context.fresh_id), |it| {
                        (it.id, it.guid)
                    })
            }
            (Some(_), false) => {
                return Err(
                    NotPermitted.because(format!("Subject {subject} is not in import mode"))
                );
            }
            (None, true) => {
                return Err(NotPermitted
                    .because(format!("Subject {subject} is in import mode, which needs an id")));
            }
        };
        let versions = registry.subjects.get(&subject).map(|it| it.versions.clone());
        let versions = versions.unwrap_or_default();
        let chosen = import.and_then(|import| import.version);
        let number = (chosen.or_else(|| registry.version_with(&subject, id, Deleted::Hidden)))
            .unwrap_or_else(|| versions.get_max().map_or(1, |(last, _)| last + 1));
        match versions.get(&number) {
            Some(taken) if taken.id != id => {
                return Err(NotPermitted
                    .because(format!("version {number} of {subject} is another schema")));
            }
            Some(taken) if !taken.is_deleted => return Ok(vec![(number, id)]),
            _ => {}
        }
        if ![id, number].iter().all(|it| (1..=MAX_NUMBER).contains(it)) {
            return Err(NotPermitted.because(format!("ids and versions go from 1 to {MAX_NUMBER}")));
        }
        if versions.len() >= MAX_VERSIONS_PER_SUBJECT {
            let limit = MAX_VERSIONS_PER_SUBJECT;
            return Err(NotPermitted.because(format!("a subject has at most {limit} versions")));
        }
        self.check_room()?;
        let detail = format!("version {number}, id {id}, {}", content.format);
        if !registry.schemas.contains_key(&id) {
            self.emit_registry(RegistryRecord::Schema(StoredSchema { id, guid, content }.into()));
        }
        let version = SubjectVersion { id, is_deleted: false };
        self.emit_registry(RegistryRecord::Version(subject.clone(), number, version));
        self.audit_registry(Subject::Schema, Action::Created, &subject, detail);
        Ok(vec![(number, id)])
    }

    /// Refuses an id or a GUID that has ever named another schema.
    fn imported_identity(
        &self,
        ImportedAs { id, guid, .. }: ImportedAs,
        content: &SchemaContent,
        is_same: impl Fn(&StoredSchema) -> bool,
    ) -> Result<(SchemaId, Uuid), RegistryRefusal> {
        let registry = &self.image.registry;
        let stored = registry.schemas.get(&id);
        if stored.is_some_and(|it| !is_same(it))
            || registry.retired.get(&id).is_some_and(|it| *it != content.fingerprint)
        {
            return Err(NotPermitted.because(format!("id {id} has been given to another schema")));
        }
        let guid = guid.or(stored.map(|it| it.guid)).unwrap_or(self.context.fresh_id);
        if stored.is_some_and(|it| it.guid != guid) {
            return Err(NotPermitted.because(format!("id {id} has another GUID")));
        }
        match registry.guids.get(&guid) {
            Some(other) if *other != id => {
                Err(NotPermitted.because(format!("the GUID has been given to id {other}")))
            }
            _ => Ok((id, guid)),
        }
    }

    fn delete_versions(
        &mut self,
        subject: Arc<str>,
        version: Option<u32>,
        deletion: Deletion,
    ) -> Decision {
        self.check_writable(Some(&subject))?;
        let targets = self.deletable(&subject, version, deletion)?;
        self.check_unreferenced(&subject, &targets, deletion)?;
        for &(number, id) in &targets {
            if deletion == Deletion::Soft {
                let deleted = SubjectVersion { id, is_deleted: true };
                self.emit_registry(RegistryRecord::Version(subject.clone(), number, deleted));
                continue;
            }
            self.emit_registry(RegistryRecord::RemoveVersion(subject.clone(), number));
            if self.image.registry.uses(id, Deleted::Shown).next().is_none() {
                self.emit_registry(RegistryRecord::RemoveSchema(id));
            }
        }
        let registry = &self.image.registry;
        if !registry.subjects.contains_key(&subject)
            && registry.subject_settings.contains_key(&subject)
        {
            let none = RegistrySettings::default();
            self.emit_registry(RegistryRecord::Settings(Some(subject.clone()), none));
        }
        let how = if deletion == Deletion::Soft { "soft" } else { "permanent" };
        let numbers: Vec<_> = targets.iter().map(|(number, _)| number).collect();
        let detail = format!("{how} delete of versions {numbers:?}");
        self.audit_registry(Subject::Schema, Action::Deleted, &subject, detail);
        Ok(targets)
    }

    fn deletable(&self, subject: &str, version: Option<u32>, deletion: Deletion) -> Decision {
        let registry = &self.image.registry;
        let found = registry.version(subject, version, Deleted::Shown)?;
        let (named, what) = match version {
            Some(number) => (vec![found], format!("Subject '{subject}' version {number}")),
            None => (
                registry.versions(subject, Deleted::Shown).collect(),
                format!("Subject '{subject}'"),
            ),
        };
        let (gone, live): (Vec<_>, Vec<_>) = named.into_iter().partition(|it| it.1.is_deleted);
        let (faults, reason) = match deletion {
            Deletion::Soft if live.is_empty() => (
                [RegistryFault::SubjectSoftDeleted, RegistryFault::VersionSoftDeleted],
                "is soft-deleted already; set permanent=true to delete it for good",
            ),
            Deletion::Hard if !live.is_empty() => (
                [RegistryFault::SubjectNotSoftDeleted, RegistryFault::VersionNotSoftDeleted],
                "must be soft-deleted before it is deleted for good",
            ),
            _ => {
                let targets = if deletion == Deletion::Soft { live } else { gone };
                return Ok(targets.into_iter().map(|(number, it)| (number, it.id)).collect());
            }
        };
        Err(faults[usize::from(version.is_some())].because(format!("{what} {reason}")))
    }

    /// A soft-deleted schema must stay readable, so its references only stop a hard delete.
    fn check_unreferenced(
        &self,
        subject: &str,
        targets: &[(u32, SchemaId)],
        deletion: Deletion,
    ) -> Result<(), RegistryRefusal> {
        let registry = &self.image.registry;
        let counted = if deletion == Deletion::Hard { Deleted::Shown } else { Deleted::Hidden };
        let stays = |(user, number): (&Arc<str>, u32)| {
            **user != *subject || targets.binary_search_by_key(&number, |it| it.0).is_err()
        };
        for &(number, _) in targets {
            let mut referrers = registry.referrers(subject, number);
            if let Some(id) = referrers.find(|&id| registry.uses(id, counted).any(stays)) {
                return Err(RegistryFault::StillReferenced
                    .because(format!("schema {id} refers to version {number} of {subject}")));
            }
        }
        Ok(())
    }

    fn configure_registry(&mut self, subject: Option<Arc<str>>, edit: SettingsEdit) -> Decision {
        let (registry, name) = (&self.image.registry, subject.as_deref());
        let before = registry.own_settings(name);
        let after = match edit {
            SettingsEdit::SetConfig { compatibility, normalize } => {
                self.check_writable(name)?;
                let compatibility = compatibility.or(before.compatibility);
                RegistrySettings {
                    compatibility,
                    normalize: normalize.or(before.normalize),
                    ..before
                }
            }
            SettingsEdit::RemoveConfig => {
                self.check_writable(name)?;
                RegistrySettings { mode: before.mode, ..RegistrySettings::default() }
            }
            SettingsEdit::SetMode { mode, force } => {
                let has_schemas = name
                    .map_or(!registry.subjects.is_empty(), |it| registry.subjects.contains_key(it));
                let starts_import = mode == RegistryMode::Import && registry.mode(name) != mode;
                if starts_import && has_schemas && !force {
                    return Err(NotPermitted.because(
                        "there are schemas already; set force=true to import beside them",
                    ));
                }
                RegistrySettings { mode: Some(mode), ..before }
            }
            SettingsEdit::RemoveMode => RegistrySettings { mode: None, ..before },
        };
        if after != before {
            if name.is_some() && before == RegistrySettings::default() {
                self.check_room()?;
            }
            let detail = format!("{} (was {})", describe(after), describe(before));
            self.emit_registry(RegistryRecord::Settings(subject.clone(), after));
            self.audit_registry(Subject::SchemaConfig, Action::Updated, name.unwrap_or(""), detail);
        }
        Ok(Vec::new())
    }

    fn check_writable(&self, subject: Option<&str>) -> Result<(), RegistryRefusal> {
        match self.image.registry.mode(subject) {
            RegistryMode::ReadWrite | RegistryMode::Import => Ok(()),
            RegistryMode::ReadOnly | RegistryMode::ReadOnlyOverride => {
                let what = subject.map_or("The registry".into(), |it| format!("Subject {it}"));
                Err(NotPermitted.because(format!("{what} is in read-only mode")))
            }
        }
    }

    fn check_room(&self) -> Result<(), RegistryRefusal> {
        if self.image.registry.bytes < MAX_REGISTRY_BYTES {
            return Ok(());
        }
        let limit = MAX_REGISTRY_BYTES >> 20;
        Err(NotPermitted.because(format!("the registry is full at {limit} MiB; delete schemas")))
    }

    fn emit_registry(&mut self, record: RegistryRecord) {
        self.emit(Record::Registry(record));
    }

    fn audit_registry(&mut self, subject: Subject, action: Action, name: &str, detail: String) {
        self.audit(subject, action, name, detail).expect("auditing refuses nothing");
    }
}

fn describe(RegistrySettings { compatibility, normalize, mode }: RegistrySettings) -> String {
    let given = [
        compatibility.map(|it| format!("compatibility={it}")),
        normalize.map(|it| format!("normalize={it}")),
        mode.map(|it| format!("mode={it}")),
    ];
    let given: Vec<_> = given.into_iter().flatten().collect();
    if given.is_empty() { "the defaults".into() } else { given.join(" ") }
}
