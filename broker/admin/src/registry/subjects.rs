//! `/subjects` and `/compatibility`. Wherever a version is optional, `None` means the latest.

use serde_json::json;
use tidegate_metadata::{Deleted, Intent, RegistryFault, SchemaFormat};
use tidegate_node::{NewSchema, RegisteredSchema, RegistryError, SchemaDeletion};

use super::call::Call;
use super::error::Outcome;
use super::wire::{SchemaRequest, version_json};

impl Call {
    pub(super) fn subject_prefix(&self) -> &str {
        // This prefix means every context.
        self.parameter("subjectPrefix").unwrap_or_default().trim_start_matches(":*:")
    }

    pub(super) fn list_subjects(&self) -> Outcome {
        let prefix = self.subject_prefix();
        let mut subjects = self.registry.subjects(&self.caller, prefix, self.deleted());
        if self.flag("deletedOnly") {
            let live = self.registry.subjects(&self.caller, prefix, Deleted::Hidden);
            subjects.retain(|subject| live.binary_search(subject).is_err());
        }
        self.list(subjects.iter().map(|subject| &**subject))
    }

    pub(super) async fn list_versions(&self, subject: &str) -> Outcome {
        let all = self.registry.versions(&self.caller, subject, self.deleted()).await?;
        let asked = all.iter().filter(|it| it.is_deleted || !self.flag("deletedOnly"));
        self.list(asked.map(|it| it.version))
    }

    pub(super) async fn version(&self, subject: &str, version: Option<u32>) -> Outcome {
        self.show(&self.registry.version(&self.caller, subject, version, self.deleted()).await?)
            .await
    }

    pub(super) async fn latest_with_metadata(&self, subject: &str) -> Outcome {
        let has_properties = |found: &&RegisteredSchema| {
            let json = version_json(found);
            let mut asked = self.parameters("key").zip(self.parameters("value"));
            asked.all(|(key, value)| json["metadata"]["properties"][key] == value)
        };
        let all = self.registry.versions(&self.caller, subject, self.deleted()).await?;
        let missing = || RegistryFault::NoSchema.because("Schema not found");
        self.show(all.iter().rfind(has_properties).ok_or_else(missing)?).await
    }

    pub(super) async fn referrers(&self, subject: &str, version: Option<u32>) -> Outcome {
        self.list(self.registry.referrers(&self.caller, subject, version).await?)
    }

    pub(super) async fn register(&self, subject: &str) -> Outcome {
        let request: SchemaRequest = self.body()?;
        let (import, schema) = (request.import()?, request.into_schema(self.flag("normalize"))?);
        // A client caches the reply's text in place of its own, so a descriptor must stay one.
        let is_descriptor = schema.format == SchemaFormat::Protobuf && !schema.text.contains(' ');
        let registered = self
            .registry
            .register(&self.caller, subject, schema, import, Intent::Apply)
            .await?
            .version;
        let mut reply = version_json(&registered);
        if is_descriptor {
            reply["schema"] =
                json!(self.registry.serialized(&self.caller, registered.schema.id).await?);
        }
        Ok(reply)
    }

    pub(super) async fn find(&self, subject: &str) -> Outcome {
        let found =
            self.registry.find(&self.caller, subject, self.schema()?, self.deleted()).await?;
        self.show(&found).await
    }

    pub(super) async fn check_against(&self, subject: &str, version: Option<u32>) -> Outcome {
        match self.registry.version(&self.caller, subject, version, Deleted::Hidden).await {
            Ok(found) => self.check(subject, Some(found.version)).await,
            // Any valid schema can be a subject's first.
            Err(RegistryError::Refused(_)) if version.is_none() => self.check(subject, None).await,
            Err(error) => Err(error.into()),
        }
    }

    /// With `None`, checks the versions that a registration would.
    pub(super) async fn check(&self, subject: &str, version: Option<u32>) -> Outcome {
        let conflicts = self.registry.check(&self.caller, subject, self.schema()?, version).await?;
        let mut reply = json!({"is_compatible": conflicts.is_empty()});
        if self.flag("verbose") {
            reply["messages"] = conflicts.into();
        }
        Ok(reply)
    }

    pub(super) async fn delete_subject(&self, subject: &str) -> Outcome {
        Ok(self
            .registry
            .delete(&self.caller, subject, None, self.deletion(), Intent::Apply)
            .await?
            .into())
    }

    pub(super) async fn delete_version(&self, subject: &str, version: Option<u32>) -> Outcome {
        let how = self.deletion();
        let deleted = if how == SchemaDeletion::Soft { Deleted::Hidden } else { Deleted::Shown };
        let version = match version {
            Some(version) => version,
            None => self.registry.version(&self.caller, subject, None, deleted).await?.version,
        };
        self.registry.delete(&self.caller, subject, Some(version), how, Intent::Apply).await?;
        Ok(version.into())
    }

    fn deletion(&self) -> SchemaDeletion {
        match (self.flag("permanent"), self.flag("force")) {
            (false, _) => SchemaDeletion::Soft,
            (true, false) => SchemaDeletion::Hard,
            (true, true) => SchemaDeletion::Forced,
        }
    }

    fn schema(&self) -> Outcome<NewSchema> {
        self.body::<SchemaRequest>()?.into_schema(self.flag("normalize"))
    }

    async fn show(&self, found: &RegisteredSchema) -> Outcome {
        self.in_asked_format(version_json(found), found.schema.id).await
    }
}
