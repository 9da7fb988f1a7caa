//! A cluster that starts from a backup lacks the later schemas, which records in remote storage need.
//! So its controller takes them in, before it overwrites them or gives their ids to others.

use std::sync::Arc;

use tidegate_metadata::{
    Command, Deleted, Registry, RegistryCommand, Reply, StoredSchema, UncopiedVersions,
};
use tidegate_protocol::ApiError;

use super::catalog::Catalog;

/// Returns the registry in the store, if that has one.
pub(super) async fn adopt_stored_schemas(catalog: &Catalog) -> Result<Option<Registry>, ApiError> {
    is_accepted(catalog, RegistryCommand::CatchUp).await?;
    let cluster = catalog.replicas.image().cluster_id;
    let Some(stored) = catalog.store.schemas_if_whole(cluster).await? else { return Ok(None) };
    let own = catalog.replicas.image().registry.clone();
    let mut later = Vec::from_iter(stored.all_versions());
    later.retain(|&(schema, subject, number)| !has_had(&own, &stored, schema, subject, number));
    let (mut uncopied, mut has_clash) = (UncopiedVersions::default(), false);
    let mut deletions = Vec::new();
    for (schema, subject, number) in later {
        let copy_as =
            |number| is_accepted(catalog, RegistryCommand::copy_of(schema, subject, number));
        let has_references = uncopied.check(&schema.content.references).is_ok();
        if !has_references || !copy_as(Some(number)).await? {
            uncopied.add(subject, number);
            // Its number may be taken, if the subject was deleted for good. Records need only its id.
            has_clash |= !has_references || !copy_as(None).await?;
        } else if stored.version(subject, Some(number), Deleted::Hidden).is_err() {
            deletions.push(RegistryCommand::soft_delete(subject.clone(), number));
        }
    }
    // A version can be deleted only after those that refer to it.
    for deletion in deletions.into_iter().rev() {
        is_accepted(catalog, deletion).await?;
    }
    if has_clash {
        let object = catalog.store.set_schemas_aside(cluster, &stored).await?;
        tracing::error!(
            object,
            "remote storage has schemas that clash with this cluster's, as after a restore from a \
             backup; they are set aside"
        );
    }
    Ok(Some(stored))
}

/// Whether `own` has this version of `stored`, or may have deleted it since that was written.
fn has_had(
    own: &Registry,
    stored: &Registry,
    schema: &StoredSchema,
    subject: &Arc<str>,
    number: u32,
) -> bool {
    let current = own.schemas.get(&schema.id).map(|it| &it.content.fingerprint);
    let is_known = current.or(own.retired.get(&schema.id)) == Some(&schema.content.fingerprint);
    let has_version = own.schema_of(subject, number).is_some_and(|it| it.id == schema.id);
    is_known && (has_version || stored.subjects[subject].revision <= own.unsettled_at)
}

async fn is_accepted(catalog: &Catalog, command: RegistryCommand) -> Result<bool, ApiError> {
    let submitted = catalog.writer.submit_own(Command::Registry(command)).await?;
    Ok(matches!(submitted.reply, Reply::Registry(Ok(_))))
}
