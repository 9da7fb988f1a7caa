//! The operations that are given a schema's text: registering it, finding it and checking it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tidegate_metadata::{
    AclOperation, Compatibility, Deleted, Image, ImportedAs, Intent, Registry, RegistryCommand,
    RegistryFault, RegistryMode, RegistryRefusal, SchemaContent, StoredSchema, SubjectVersion,
};
use tidegate_plugin_api::Definition;
use tidegate_protocol::{ErrorCode, Uuid};
use tidegate_schema::{MAX_REFERENCES, Parsed};

use super::error::{RegistryError, Result};
use super::parser::{NewSchema, parse_new, parse_stored};
use super::read::{RegisteredSchema, no_schema};
use super::{SchemaRegistry, check_subject};
use crate::caller::Caller;

/// How often a registration starts again because another change came first.
const MAX_RETRIES: usize = 32;
/// For comparing a schema with all earlier versions.
const CHECK_LIMIT: Duration = Duration::from_secs(10);
const MAX_CONFLICTS: usize = 10;

pub struct Registration {
    pub version: RegisteredSchema,
    /// False if the subject had the schema already.
    pub is_new: bool,
}

impl SchemaRegistry {
    /// Adds a version, unless the subject has this schema already.
    pub async fn register(
        &self,
        caller: &Caller,
        subject: &str,
        schema: NewSchema,
        import: Option<ImportedAs>,
        intent: Intent,
    ) -> Result<Registration> {
        check_subject(subject)?;
        self.rights.authorize(caller, AclOperation::Write, Some(subject))?;
        if import.is_some() {
            // All subjects share the ids, and one import could use them up.
            self.rights.authorize(caller, AclOperation::Alter, None)?;
        }
        if self.outside.is_some() && import.is_none() {
            let cause = "the rules use the registry in schema.registry.url, so register it there";
            return Err(RegistryFault::NotPermitted.because(cause).into());
        }
        let mut retries = 0;
        loop {
            match self.try_to_register(caller, subject, &schema, import, intent).await {
                Err(RegistryError::Failed(error))
                    if error.code == ErrorCode::INVALID_UPDATE_VERSION && retries < MAX_RETRIES =>
                {
                    retries += 1;
                    self.catch_up.image().await?;
                }
                outcome => return outcome,
            }
        }
    }

    /// Finds the version that has this schema.
    pub async fn find(
        &self,
        caller: &Caller,
        subject: &str,
        schema: NewSchema,
        deleted: Deleted,
    ) -> Result<RegisteredSchema> {
        self.version(caller, subject, None, deleted).await?;
        let (image, name) = (self.image_for(caller, &schema).await?, subject.to_owned());
        let parse = move |registry: &_| Ok(parse_new(registry, &name, schema)?.1);
        let content = self.parser.run(&image, parse).await?;
        self.read(|image| {
            Ok(existing(&image.registry, subject, &content, deleted).ok_or_else(no_schema)?)
        })
        .await
    }

    /// Why the schema could not follow `version`, or with `None` why it could not be registered.
    pub async fn check(
        &self,
        caller: &Caller,
        subject: &str,
        schema: NewSchema,
        version: Option<u32>,
    ) -> Result<Vec<String>> {
        self.rights.authorize_read(&self.replicas.image(), caller, subject)?;
        let (image, subject) = (self.image_for(caller, &schema).await?, subject.to_owned());
        let check = move |registry: &Registry| {
            let (parsed, content) = parse_new(registry, &subject, schema)?;
            let earlier = match version {
                Some(_) => vec![registry.version(&subject, version, Deleted::Hidden)?],
                None if existing(registry, &subject, &content, Deleted::Hidden).is_some() => vec![],
                None => to_compare(registry, &subject),
            };
            conflicts(registry, &subject, &parsed, earlier)
        };
        self.parser.run(&image, check).await
    }

    async fn try_to_register(
        &self,
        caller: &Caller,
        subject: &str,
        schema: &NewSchema,
        import: Option<ImportedAs>,
        intent: Intent,
    ) -> Result<Registration> {
        let image = self.image_for(caller, schema).await?;
        let (name, schema) = (subject.to_owned(), schema.clone());
        let plan = self.parser.run(&image, move |registry| plan(registry, &name, schema, import));
        let content = match plan.await? {
            Plan::Keep(version) => return Ok(Registration { version, is_new: false }),
            Plan::Add(content) => content,
            Plan::AddFirst(content, definition) => {
                if let Some(cause) =
                    self.guards.masks.object_to_first(&image, subject, definition).await
                {
                    let message = format!("with this as the first version of {subject}, {cause}");
                    return Err(RegistryFault::Incompatible.because(message).into());
                }
                content
            }
        };
        if intent == Intent::Apply {
            self.guards.stored_ids.until_adopted().await;
        }
        let command = RegistryCommand::Register {
            subject: subject.into(),
            content: content.clone(),
            import,
            checked_at: image.revision,
        };
        let added = self.submit(caller, command, intent).await?;
        let &(version, id) = added.first().ok_or_else(no_schema)?;
        // A schema that was only validated is not stored, and has no GUID.
        let stored = self.replicas.image().registry.schemas.get(&id).cloned();
        let schema =
            stored.unwrap_or_else(|| StoredSchema { id, guid: Uuid::ZERO, content }.into());
        let is_new = image.registry.version(subject, Some(version), Deleted::Hidden).is_err();
        let version =
            RegisteredSchema { subject: subject.into(), version, is_deleted: false, schema };
        Ok(Registration { version, is_new })
    }

    /// An image that has the schema's references, if they exist. The caller must be able to read
    /// them, because referring to a schema opens it to the readers of the new one.
    async fn image_for(&self, caller: &Caller, schema: &NewSchema) -> Result<Arc<Image>> {
        let (image, mut is_complete) = (self.replicas.image(), true);
        if schema.references.len() > MAX_REFERENCES {
            let reason = format!("Invalid schema: it refers to more than {MAX_REFERENCES} schemas");
            return Err(RegistryFault::InvalidSchema.because(reason).into());
        }
        for it in &schema.references {
            self.rights.authorize_version(&image, caller, &it.subject, it.version)?;
            is_complete &=
                image.registry.version(&it.subject, Some(it.version), Deleted::Shown).is_ok();
        }
        Ok(if is_complete { image } else { self.catch_up.image().await? })
    }
}

enum Plan {
    Keep(RegisteredSchema),
    Add(SchemaContent),
    /// The topic's masks have had no schema to check their paths against.
    AddFirst(SchemaContent, Definition),
}

fn plan(
    registry: &Registry,
    subject: &str,
    schema: NewSchema,
    import: Option<ImportedAs>,
) -> std::result::Result<Plan, RegistryRefusal> {
    let (parsed, mut content) = parse_new(registry, subject, schema)?;
    if import.is_some() {
        return Ok(Plan::Add(content));
    }
    if let Some(existing) = existing(registry, subject, &content, Deleted::Hidden) {
        return Ok(Plan::Keep(existing));
    }
    if !registry.subjects.contains_key(subject) {
        return Ok(Plan::AddFirst(content, parsed.definition()));
    }
    // A serializer sends no rules, and its new version must not drop those of the last.
    if let Ok((_, latest)) = registry.version(subject, None, Deleted::Hidden) {
        content.contract = content.contract.or(&registry.schemas[&latest.id].content.contract);
    }
    // In any other mode, the controller refuses it.
    if registry.mode(Some(subject)) == RegistryMode::ReadWrite {
        let conflicts = conflicts(registry, subject, &parsed, to_compare(registry, subject))?;
        if !conflicts.is_empty() {
            return Err(RegistryFault::Incompatible.because(format!(
                "Schema being registered is incompatible with an earlier schema for subject \
                 \"{subject}\", whose compatibility is {}: {}",
                registry.compatibility(Some(subject)),
                conflicts.join("; ")
            )));
        }
    }
    Ok(Plan::Add(content))
}

/// The newest version with this content. The parts of a contract that are not given match any.
fn existing(
    registry: &Registry,
    subject: &str,
    content: &SchemaContent,
    deleted: Deleted,
) -> Option<RegisteredSchema> {
    let same = (registry.with_fingerprint(content.fingerprint))
        .filter(|it| content.contract.or(&it.content.contract) == it.content.contract);
    let number = same.filter_map(|it| registry.version_with(subject, it.id, deleted)).max()?;
    let found = registry.version(subject, Some(number), deleted).ok()?;
    Some(RegisteredSchema::new(registry, subject, found))
}

/// Newest first.
fn to_compare(registry: &Registry, subject: &str) -> Vec<(u32, SubjectVersion)> {
    let count = if registry.compatibility(Some(subject)).is_transitive() { usize::MAX } else { 1 };
    registry.versions(subject, Deleted::Hidden).rev().take(count).collect()
}

fn conflicts(
    registry: &Registry,
    subject: &str,
    parsed: &Parsed,
    earlier: Vec<(u32, SubjectVersion)>,
) -> std::result::Result<Vec<String>, RegistryRefusal> {
    let (level, started) = (registry.compatibility(Some(subject)), Instant::now());
    let mut conflicts = Vec::new();
    for (number, version) in earlier {
        if level == Compatibility::None || conflicts.len() >= MAX_CONFLICTS {
            break;
        }
        if started.elapsed() > CHECK_LIMIT {
            conflicts.push(format!("comparing it with every version takes over {CHECK_LIMIT:?}"));
            break;
        }
        let earlier = parse_stored(registry, &registry.schemas[&version.id].content)?;
        conflicts.extend(parsed.conflicts(level, &earlier, number));
    }
    Ok(conflicts)
}
