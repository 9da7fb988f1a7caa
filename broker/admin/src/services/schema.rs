//! `SchemaService`.

use serde_json::{Map, Value};
use tidegate_metadata::{
    Compatibility, Contract, Deleted, RegistryMode, SchemaContent, SchemaFormat, SchemaReference,
    SettingsEdit,
};
use tidegate_node::{Inherit, NewSchema, RegisteredSchema, SchemaDeletion, SchemaName};
use tidegate_proto as proto;
use tidegate_protocol::Uuid;

use super::{Call, Outcome, asked_page, intent};
use crate::enums::Numbered;
use crate::page::page;
use crate::status::{invalid, required};

service!(schema_service_server::SchemaService {
    list_subjects(ListSubjectsRequest) -> ListSubjectsResponse,
    get_subject(GetSubjectRequest) -> GetSubjectResponse,
    get_schema(GetSchemaRequest) -> GetSchemaResponse,
    register_schema(RegisterSchemaRequest) -> RegisterSchemaResponse,
    delete_schema(DeleteSchemaRequest) -> DeleteSchemaResponse,
    get_schema_settings(GetSchemaSettingsRequest) -> GetSchemaSettingsResponse,
    update_schema_settings(UpdateSchemaSettingsRequest) -> UpdateSchemaSettingsResponse,
});

impl Call {
    async fn list_subjects(
        &self,
        request: proto::ListSubjectsRequest,
    ) -> Outcome<proto::ListSubjectsResponse> {
        let (registry, caller) = (&self.node.schema_registry, &self.caller);
        let deleted = if request.include_deleted { Deleted::Shown } else { Deleted::Hidden };
        let visible = registry.subjects(caller, "", deleted);
        let (names, next_page_token) = page(visible, Clone::clone, asked_page!(request))?;
        let mut subjects = Vec::new();
        for name in names {
            // One may have been deleted meanwhile.
            subjects
                .extend(registry.version(caller, &name, None, deleted).await.iter().map(summary));
        }
        Ok(proto::ListSubjectsResponse { subjects, next_page_token })
    }

    async fn get_subject(
        &self,
        request: proto::GetSubjectRequest,
    ) -> Outcome<proto::GetSubjectResponse> {
        let registry = &self.node.schema_registry;
        let versions = registry.versions(&self.caller, &request.subject, Deleted::Shown).await?;
        Ok(proto::GetSubjectResponse { versions: versions.iter().map(summary).collect() })
    }

    async fn get_schema(
        &self,
        request: proto::GetSchemaRequest,
    ) -> Outcome<proto::GetSchemaResponse> {
        let (registry, caller) = (&self.node.schema_registry, &self.caller);
        let proto::GetSchemaRequest { id, subject, version, guid, for_records } = request;
        let name = match (id, guid, subject.is_empty(), version) {
            (None, Some(guid), true, None) => {
                let guid = guid.try_into().map_err(|_| invalid("`guid` has 16 bytes"))?;
                SchemaName::Guid(Uuid(u128::from_be_bytes(guid)))
            }
            (Some(id), None, true, None) => SchemaName::Id(id),
            (None, None, false, _) => SchemaName::Version(&subject, version),
            _ => return Err(invalid("give one of `id`, `guid` and `subject`")),
        };
        let stored = match for_records {
            true => registry.for_records(caller, name).await?,
            false => registry.named(caller, name).await?,
        };
        Ok(proto::GetSchemaResponse { id: stored.id, schema: Some(to_proto(&stored.content)) })
    }

    async fn register_schema(
        &self,
        request: proto::RegisterSchemaRequest,
    ) -> Outcome<proto::RegisterSchemaResponse> {
        let (registry, intent) = (&self.node.schema_registry, intent(request.validate_only));
        let schema = from_proto(required(request.schema, "schema")?)?;
        let done = registry.register(&self.caller, &request.subject, schema, None, intent).await?;
        Ok(proto::RegisterSchemaResponse {
            version: Some(summary(&done.version)),
            created: done.is_new,
        })
    }

    async fn delete_schema(
        &self,
        request: proto::DeleteSchemaRequest,
    ) -> Outcome<proto::DeleteSchemaResponse> {
        let proto::DeleteSchemaRequest { subject, version, permanent, force, validate_only } =
            request;
        let how = match (permanent, force) {
            (false, _) => SchemaDeletion::Soft,
            (true, false) => SchemaDeletion::Hard,
            (true, true) => SchemaDeletion::Forced,
        };
        let (registry, intent) = (&self.node.schema_registry, intent(validate_only));
        let versions = registry.delete(&self.caller, &subject, version, how, intent).await?;
        Ok(proto::DeleteSchemaResponse { versions })
    }

    async fn get_schema_settings(
        &self,
        request: proto::GetSchemaSettingsRequest,
    ) -> Outcome<proto::GetSchemaSettingsResponse> {
        let (registry, caller) = (&self.node.schema_registry, &self.caller);
        let subject = request.subject.as_deref();
        let config = registry.config(caller, subject, Inherit::FromRegistry)?;
        Ok(proto::GetSchemaSettingsResponse {
            compatibility: config.compatibility.number(),
            inherits_compatibility: registry.config(caller, subject, Inherit::Nothing).is_err(),
            mode: registry.mode(caller, subject, Inherit::FromRegistry)?.number(),
        })
    }

    async fn update_schema_settings(
        &self,
        request: proto::UpdateSchemaSettingsRequest,
    ) -> Outcome<proto::UpdateSchemaSettingsResponse> {
        let compatibility = Compatibility::from_field(request.compatibility, "compatibility")?;
        let mode = RegistryMode::from_field(request.mode, "mode")?;
        let edit = match (compatibility, mode, request.reset_config) {
            (Some(_), None, false) => SettingsEdit::SetConfig { compatibility, normalize: None },
            (None, Some(mode), false) => SettingsEdit::SetMode { mode, force: request.force },
            (None, None, true) => SettingsEdit::RemoveConfig,
            _ => return Err(invalid("give one of `compatibility`, `mode` and `reset_config`")),
        };
        let (subject, intent) = (request.subject.as_deref(), intent(request.validate_only));
        self.node.schema_registry.configure(&self.caller, subject, edit, intent).await?;
        Ok(proto::UpdateSchemaSettingsResponse {})
    }
}

fn summary(found: &RegisteredSchema) -> proto::SchemaVersion {
    proto::SchemaVersion {
        subject: found.subject.to_string(),
        version: found.version,
        id: found.schema.id,
        format: found.schema.content.format.number(),
        deleted: found.is_deleted,
    }
}

fn to_proto(content: &SchemaContent) -> proto::Schema {
    let reference = |SchemaReference { name, subject, version }| proto::SchemaReference {
        name,
        subject: subject.to_string(),
        version,
    };
    proto::Schema {
        format: content.format.number(),
        text: content.text.to_string(),
        references: content.references.iter().cloned().map(reference).collect(),
        metadata: content.contract.metadata.clone(),
        rule_set: content.contract.rule_set.clone(),
    }
}

fn from_proto(schema: proto::Schema) -> Outcome<NewSchema> {
    let reference = |proto::SchemaReference { name, subject, version }| SchemaReference {
        name,
        subject: subject.into(),
        version,
    };
    // Contracts are compared as text, so all are spelled one way.
    let respell = |text: String| {
        let object = serde_json::from_str::<Map<_, _>>(&text);
        let not_json = |_| invalid("`metadata` and `rule_set` must be JSON objects");
        object.map(|object| Value::from(object).to_string()).map_err(not_json)
    };
    Ok(NewSchema {
        format: required(SchemaFormat::from_field(schema.format, "format")?, "format")?,
        text: schema.text,
        references: schema.references.into_iter().map(reference).collect(),
        contract: Contract {
            metadata: schema.metadata.map(respell).transpose()?,
            rule_set: schema.rule_set.map(respell).transpose()?,
        },
        normalize: None,
    })
}
