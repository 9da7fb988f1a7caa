//! Takes in the schemas of a registry that was kept in remote storage.

use std::sync::Arc;

use tidegate_metadata::{Deleted, Deletion, ImportedAs, Intent, Registry, RegistryCommand};
use tidegate_protocol::ApiError;

use super::SchemaRegistry;
use crate::caller::Caller;

impl SchemaRegistry {
    /// Returns the subject of each version that cannot be imported, with the reason. It checks no ACL.
    pub(crate) async fn import_all(
        &self,
        caller: &Caller,
        stored: &Registry,
        intent: Intent,
    ) -> Vec<(Arc<str>, ApiError)> {
        // By id, because a schema is younger than those that it refers to.
        let versions = stored.schemas.values().flat_map(|schema| {
            stored
                .uses(schema.id, Deleted::Shown)
                .map(move |(subject, number)| (schema.clone(), subject.clone(), number))
        });
        let (mut faults, mut deletions) = (Vec::new(), Vec::new());
        for (schema, subject, number) in Vec::from_iter(versions) {
            let here = self.replicas.image().registry.clone();
            if here
                .version(&subject, Some(number), Deleted::Shown)
                .is_ok_and(|(_, it)| here.schemas[&it.id] == schema)
            {
                continue;
            }
            let import =
                ImportedAs { id: schema.id, guid: Some(schema.guid), version: Some(number) };
            match self
                .submit(
                    caller,
                    RegistryCommand::Copy {
                        subject: subject.clone(),
                        content: schema.content.clone(),
                        import,
                    },
                    intent,
                )
                .await
            {
                Err(error) => faults.push((subject, error.into())),
                Ok(_)
                    if intent == Intent::Apply
                        && stored.version(&subject, Some(number), Deleted::Hidden).is_err() =>
                {
                    deletions.push((subject, number))
                }
                Ok(_) => {}
            }
        }
        for (subject, number) in deletions {
            let command = RegistryCommand::Delete {
                subject: subject.clone(),
                version: Some(number),
                deletion: Deletion::Soft,
                checked_at: None,
            };
            faults.extend(
                self.submit(caller, command, intent)
                    .await
                    .err()
                    .map(|error| (subject, error.into())),
            );
        }
        faults
    }
}
