//! The schema registry's part of the image. No change or lookup walks all of it.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};
use tidegate_protocol::Uuid;

use super::schema::{
    Compatibility, RegistryFault, RegistryMode, RegistryRefusal, RegistrySettings, SchemaContent,
    SchemaId, StoredSchema, SubjectVersion,
};
use crate::Revision;

/// What a version or a group of settings adds to a snapshot, beside its subject's name.
const ENTRY_BYTES: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Registry {
    pub schemas: OrdMap<SchemaId, Arc<StoredSchema>>,
    pub subjects: OrdMap<Arc<str>, SubjectState>,
    pub global_settings: RegistrySettings,
    pub subject_settings: OrdMap<Arc<str>, RegistrySettings>,
    /// The highest id that was ever used.
    pub last_id: SchemaId,
    /// The fingerprints of the schemas that are gone, so that no import gives their ids to others.
    pub retired: OrdMap<SchemaId, Uuid>,
    /// This keeps the schemas that are gone, for the same reason.
    pub guids: OrdMap<Uuid, SchemaId>,
    /// The last deletion or change of settings. A check from before it may no longer hold.
    pub unsettled_at: Revision,
    /// Roughly its size in a snapshot.
    pub bytes: usize,
    by_fingerprint: OrdSet<(Uuid, SchemaId)>,
    /// Each schema, with a subject and a version that has it.
    uses: OrdSet<(SchemaId, Arc<str>, u32)>,
    /// Each subject and version, with a schema that refers to it.
    referrers: OrdSet<(Arc<str>, u32, SchemaId)>,
}

/// A subject exists while it has a version, even a soft-deleted one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SubjectState {
    pub versions: OrdMap<u32, SubjectVersion>,
    pub revision: Revision,
}

/// Whether a lookup sees soft-deleted versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deleted {
    Hidden,
    Shown,
}

impl Deleted {
    pub fn admits(self, version: &SubjectVersion) -> bool {
        self == Self::Shown || !version.is_deleted
    }
}

/// One update to the [`Registry`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RegistryRecord {
    Schema(Arc<StoredSchema>),
    RemoveSchema(SchemaId),
    Version(Arc<str>, u32, SubjectVersion),
    RemoveVersion(Arc<str>, u32),
    /// Of a subject, or with `None` of the whole registry.
    Settings(Option<Arc<str>>, RegistrySettings),
}

impl Registry {
    /// A subject's versions, oldest first.
    pub fn versions(
        &self,
        subject: &str,
        deleted: Deleted,
    ) -> impl DoubleEndedIterator<Item = (u32, SubjectVersion)> + use<'_> {
        let all = self.subjects.get(subject).into_iter().flat_map(|it| &it.versions);
        all.map(|(number, version)| (*number, *version)).filter(move |it| deleted.admits(&it.1))
    }

    /// Finds a version, or with `None` the latest.
    pub fn version(
        &self,
        subject: &str,
        number: Option<u32>,
        deleted: Deleted,
    ) -> Result<(u32, SubjectVersion), RegistryRefusal> {
        let Some(latest) = self.versions(subject, deleted).next_back() else {
            return Err(RegistryFault::NoSubject.because(format!("Subject '{subject}' not found.")));
        };
        let Some(number) = number else { return Ok(latest) };
        let found = self.subjects[subject].versions.get(&number).filter(|it| deleted.admits(it));
        let missing = || RegistryFault::NoVersion.because(format!("Version {number} not found."));
        Ok((number, *found.ok_or_else(missing)?))
    }

    /// The subjects and versions that have this schema.
    pub fn uses(
        &self,
        id: SchemaId,
        deleted: Deleted,
    ) -> impl Iterator<Item = (&Arc<str>, u32)> + use<'_> {
        let uses = self.uses.range((id, Arc::from(""), 0)..).take_while(move |it| it.0 == id);
        uses.map(|(_, subject, number)| (subject, *number)).filter(move |(subject, number)| {
            deleted.admits(&self.subjects[*subject].versions[number])
        })
    }

    /// Every version, with its schema and its subject. They come by id, because a schema is younger
    /// than those that it refers to.
    pub fn all_versions(&self) -> impl Iterator<Item = (&Arc<StoredSchema>, &Arc<str>, u32)> {
        self.uses.iter().map(|(id, subject, number)| (&self.schemas[id], subject, *number))
    }

    /// The schema of a version, even a soft-deleted one.
    pub fn schema_of(&self, subject: &str, number: u32) -> Option<&Arc<StoredSchema>> {
        self.schemas.get(&self.subjects.get(subject)?.versions.get(&number)?.id)
    }

    /// The newest version of `subject` that has this schema.
    pub fn version_with(&self, subject: &str, id: SchemaId, deleted: Deleted) -> Option<u32> {
        let (name, state) = self.subjects.get_key_value(subject)?;
        let uses = self.uses.range((id, name.clone(), 0)..=(id, name.clone(), u32::MAX));
        uses.map(|it| it.2).filter(|number| deleted.admits(&state.versions[number])).max()
    }

    /// The schemas that refer to this version.
    pub fn referrers(
        &self,
        subject: &str,
        version: u32,
    ) -> impl Iterator<Item = SchemaId> + use<'_> {
        let subject = Arc::<str>::from(subject);
        let range = (subject.clone(), version, 0)..=(subject, version, SchemaId::MAX);
        self.referrers.range(range).map(|it| it.2)
    }

    /// The schemas that differ from each other only in spelling or in their contracts.
    pub fn with_fingerprint(&self, fingerprint: Uuid) -> impl Iterator<Item = &Arc<StoredSchema>> {
        let range = (fingerprint, 0)..=(fingerprint, SchemaId::MAX);
        self.by_fingerprint.range(range).map(|(_, id)| &self.schemas[id])
    }

    /// The settings that are given for a subject, or with `None` for the whole registry.
    pub fn own_settings(&self, subject: Option<&str>) -> RegistrySettings {
        subject.map_or(self.global_settings, |subject| {
            self.subject_settings.get(subject).copied().unwrap_or_default()
        })
    }

    pub fn compatibility(&self, subject: Option<&str>) -> Compatibility {
        let own = self.own_settings(subject).compatibility;
        own.or(self.global_settings.compatibility).unwrap_or_default()
    }

    pub fn normalizes(&self, subject: Option<&str>) -> bool {
        self.own_settings(subject).normalize.or(self.global_settings.normalize).unwrap_or(false)
    }

    pub fn mode(&self, subject: Option<&str>) -> RegistryMode {
        match self.global_settings.mode {
            Some(RegistryMode::ReadOnlyOverride) => RegistryMode::ReadOnlyOverride,
            global => self.own_settings(subject).mode.or(global).unwrap_or_default(),
        }
    }

    pub(crate) fn replay(&mut self, record: RegistryRecord, revision: Revision) {
        let entry_bytes = |subject: &str| ENTRY_BYTES + 3 * escaped_bytes(subject);
        match record {
            RegistryRecord::Schema(schema) => {
                let StoredSchema { id, guid, content } = &*schema;
                self.last_id = self.last_id.max(*id);
                self.bytes += content_bytes(content);
                self.retired.remove(id);
                self.guids.insert(*guid, *id);
                self.by_fingerprint.insert((content.fingerprint, *id));
                for reference in &content.references {
                    self.referrers.insert((reference.subject.clone(), reference.version, *id));
                }
                self.schemas.insert(*id, schema);
            }
            RegistryRecord::RemoveSchema(id) => {
                let schema = self.schemas.remove(&id).expect("the schema exists");
                self.bytes -= content_bytes(&schema.content);
                self.retired.insert(id, schema.content.fingerprint);
                self.by_fingerprint.remove(&(schema.content.fingerprint, id));
                for reference in &schema.content.references {
                    self.referrers.remove(&(reference.subject.clone(), reference.version, id));
                }
            }
            RegistryRecord::Version(subject, number, version) => {
                let state = self.subjects.entry(subject.clone()).or_default();
                state.revision = revision;
                match state.versions.insert(number, version) {
                    Some(_) => self.unsettled_at = revision,
                    None => self.bytes += entry_bytes(&subject),
                }
                self.uses.insert((version.id, subject, number));
            }
            RegistryRecord::RemoveVersion(subject, number) => {
                let state = self.subjects.get_mut(&subject).expect("the subject exists");
                let version = state.versions.remove(&number).expect("the version exists");
                (state.revision, self.unsettled_at) = (revision, revision);
                if state.versions.is_empty() {
                    self.subjects.remove(&subject);
                }
                self.bytes -= entry_bytes(&subject);
                self.uses.remove(&(version.id, subject, number));
            }
            RegistryRecord::Settings(subject, settings) => {
                self.unsettled_at = revision;
                let Some(subject) = subject else {
                    self.global_settings = settings;
                    return;
                };
                if self.subject_settings.remove(&subject).is_some() {
                    self.bytes -= entry_bytes(&subject);
                }
                if settings != RegistrySettings::default() {
                    self.bytes += entry_bytes(&subject);
                    self.subject_settings.insert(subject, settings);
                }
            }
        }
    }
}

fn content_bytes(content: &SchemaContent) -> usize {
    let contract = [&content.contract.metadata, &content.contract.rule_set].into_iter().flatten();
    let references = (content.references.iter())
        .map(|it| ENTRY_BYTES + escaped_bytes(&it.name) + 2 * escaped_bytes(&it.subject));
    2 * ENTRY_BYTES
        + escaped_bytes(&content.text)
        + contract.map(|it| escaped_bytes(it)).chain(references).sum::<usize>()
}

/// The length of `text` in JSON.
fn escaped_bytes(text: &str) -> usize {
    let length = |byte| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
        ..b' ' => 6,
        _ => 1,
    };
    text.bytes().map(length).sum()
}
