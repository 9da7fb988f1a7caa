//! Finds and lists schemas. Wherever a version is optional, `None` means the latest.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidegate_metadata::{
    Deleted, Image, Registry, RegistryFault, RegistryRefusal, SchemaFormat, SchemaId, StoredSchema,
    SubjectVersion,
};
use tidegate_protocol::Uuid;

use super::SchemaRegistry;
use super::error::Result;
use super::parser::parse_stored;
use crate::caller::Caller;

/// One version of a subject.
#[derive(Clone, Debug)]
pub struct RegisteredSchema {
    pub subject: Arc<str>,
    pub version: u32,
    pub is_deleted: bool,
    pub schema: Arc<StoredSchema>,
}

impl RegisteredSchema {
    pub(super) fn new(registry: &Registry, subject: &str, found: (u32, SubjectVersion)) -> Self {
        let (version, SubjectVersion { id, is_deleted }) = found;
        Self { subject: subject.into(), version, is_deleted, schema: registry.schemas[&id].clone() }
    }
}

pub(super) fn no_schema() -> RegistryRefusal {
    RegistryFault::NoSchema.because("Schema not found")
}

impl SchemaRegistry {
    /// Sorted by name.
    pub fn subjects(&self, caller: &Caller, prefix: &str, deleted: Deleted) -> Vec<Arc<str>> {
        let image = self.replicas.image();
        let subjects = image.registry.subjects.range(Arc::<str>::from(prefix)..);
        (subjects.take_while(|(name, _)| name.starts_with(prefix)))
            .filter(|(_, state)| state.versions.values().rev().any(|it| deleted.admits(it)))
            .filter(|(name, _)| self.rights.may_read(&image, caller, name))
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// Oldest first.
    pub async fn versions(
        &self,
        caller: &Caller,
        subject: &str,
        deleted: Deleted,
    ) -> Result<Vec<RegisteredSchema>> {
        self.read(|image| {
            self.rights.authorize_read(image, caller, subject)?;
            image.registry.version(subject, None, deleted)?;
            let versions = image.registry.versions(subject, deleted);
            Ok(versions.map(|it| RegisteredSchema::new(&image.registry, subject, it)).collect())
        })
        .await
    }

    pub async fn version(
        &self,
        caller: &Caller,
        subject: &str,
        version: Option<u32>,
        deleted: Deleted,
    ) -> Result<RegisteredSchema> {
        self.read(|image| {
            match version {
                Some(version) => self.rights.authorize_version(image, caller, subject, version)?,
                None => self.rights.authorize_read(image, caller, subject)?,
            }
            let found = image.registry.version(subject, version, deleted)?;
            Ok(RegisteredSchema::new(&image.registry, subject, found))
        })
        .await
    }

    pub async fn by_id(&self, caller: &Caller, id: SchemaId) -> Result<Arc<StoredSchema>> {
        self.read(|image| self.readable(image, caller, id)).await
    }

    pub async fn by_guid(&self, caller: &Caller, guid: Uuid) -> Result<Arc<StoredSchema>> {
        self.read(|image| {
            self.readable(image, caller, *image.registry.guids.get(&guid).ok_or_else(no_schema)?)
        })
        .await
    }

    /// The subjects and versions that have this schema.
    pub async fn uses(
        &self,
        caller: &Caller,
        id: SchemaId,
        deleted: Deleted,
    ) -> Result<Vec<(Arc<str>, u32)>> {
        self.read(|image| {
            self.readable(image, caller, id)?;
            let uses = image.registry.uses(id, deleted);
            let visible = uses.filter(|(subject, _)| self.rights.may_read(image, caller, subject));
            Ok(visible.map(|(subject, version)| (subject.clone(), version)).collect())
        })
        .await
    }

    /// The schemas that refer to this version, and are not deleted.
    pub async fn referrers(
        &self,
        caller: &Caller,
        subject: &str,
        version: Option<u32>,
    ) -> Result<BTreeSet<SchemaId>> {
        self.read(|image| {
            let registry = &image.registry;
            self.rights.authorize_read(image, caller, subject)?;
            let (version, _) = registry.version(subject, version, Deleted::Shown)?;
            let is_live = |id: &SchemaId| registry.uses(*id, Deleted::Hidden).next().is_some();
            Ok(registry.referrers(subject, version).filter(is_live).collect())
        })
        .await
    }

    /// A Protobuf schema as a descriptor in base64. Other formats have only their text.
    pub async fn serialized(&self, caller: &Caller, id: SchemaId) -> Result<Arc<str>> {
        let image = self.replicas.image();
        let schema = self.readable(&image, caller, id)?;
        if schema.content.format != SchemaFormat::Protobuf {
            return Ok(schema.content.text.clone());
        }
        let serialize = move |registry: &_| {
            let serialized = parse_stored(registry, &schema.content)?.serialized();
            Ok(serialized.map_or_else(|| schema.content.text.clone(), Into::into))
        };
        self.parser.run(&image, serialize).await
    }

    fn readable(&self, image: &Image, caller: &Caller, id: SchemaId) -> Result<Arc<StoredSchema>> {
        let schema = image.registry.schemas.get(&id).ok_or_else(no_schema)?;
        self.rights.authorize_schema(image, caller, id)?;
        Ok(schema.clone())
    }

    /// Asks the controller before it reports that something is missing.
    pub(super) async fn read<T>(&self, search: impl Fn(&Image) -> Result<T>) -> Result<T> {
        match search(&self.replicas.image()) {
            Err(error) if error.is_missing() => search(&*self.catch_up.image().await?),
            outcome => outcome,
        }
    }
}
