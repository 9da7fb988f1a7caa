//! `/schemas`.

use serde_json::{Value, json};
use tidegate_metadata::{RegistryFault, SchemaId};

use super::call::Call;
use super::error::Outcome;
use super::wire::{parse_guid, schema_json, version_json};

impl Call {
    pub(super) async fn list_schemas(&self) -> Outcome {
        let (prefix, mut all) = (self.subject_prefix(), Vec::new());
        for subject in self.registry.subjects(&self.caller, prefix, self.deleted()) {
            let versions = self.registry.versions(&self.caller, &subject, self.deleted()).await?;
            let skipped = if self.flag("latestOnly") { versions.len() - 1 } else { 0 };
            all.extend(versions.into_iter().skip(skipped));
        }
        // As on Confluent, one reply has at most this many.
        const MAX_SCHEMAS: usize = 1000;
        Ok(self.page(all).take(MAX_SCHEMAS).map(|it| version_json(&it)).collect())
    }

    /// The `subject` parameter is ignored. It only chooses among contexts, and there is one.
    pub(super) async fn schema_by_id(&self, id: &str) -> Outcome {
        let schema = self.registry.by_id(&self.caller, parse_id(id)?).await?;
        self.in_asked_format(schema_json(&schema), schema.id).await
    }

    pub(super) async fn schema_by_guid(&self, guid: &str) -> Outcome {
        let schema = self.registry.by_guid(&self.caller, parse_guid(guid)?).await?;
        self.in_asked_format(schema_json(&schema), schema.id).await
    }

    pub(super) async fn subjects_of(&self, id: &str) -> Outcome {
        let mut uses = self.registry.uses(&self.caller, parse_id(id)?, self.deleted()).await?;
        uses.dedup_by(|one, other| one.0 == other.0);
        self.list(uses.iter().map(|(subject, _)| &**subject))
    }

    pub(super) async fn versions_of(&self, id: &str) -> Outcome {
        let uses = self.registry.uses(&self.caller, parse_id(id)?, self.deleted()).await?;
        self.list(
            uses.iter().map(|(subject, version)| json!({"subject": subject, "version": version})),
        )
    }

    /// Python and JavaScript cannot parse Protobuf's text, and ask for a descriptor.
    pub(super) async fn in_asked_format(&self, mut reply: Value, id: SchemaId) -> Outcome {
        if self.parameter("format") == Some("serialized") {
            reply["schema"] = json!(self.registry.serialized(&self.caller, id).await?);
        }
        Ok(reply)
    }
}

fn parse_id(text: &str) -> Outcome<SchemaId> {
    text.parse().map_err(|_| RegistryFault::NoSchema.because("Schema not found").into())
}
