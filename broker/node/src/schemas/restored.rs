//! Takes in the schemas of a registry that was kept in remote storage.

use std::sync::Arc;

use tidegate_metadata::{Deleted, Intent, Registry, RegistryCommand, UncopiedVersions};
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
        let (mut faults, mut deletions) = (Vec::new(), Vec::new());
        let mut uncopied = UncopiedVersions::default();
        for (schema, subject, number) in Vec::from_iter(stored.all_versions()) {
            let here = self.replicas.image().registry.schema_of(subject, number).cloned();
            if here.as_ref() == Some(schema) {
                continue;
            }
            let references = uncopied.check(&schema.content.references);
            // It may be here under another id, which serves a reference just as well.
            let has_twin = references.is_ok()
                && here.is_some_and(|it| it.content.fingerprint == schema.content.fingerprint);
            let copying = async {
                references?;
                let command = RegistryCommand::copy_of(schema, subject, Some(number));
                self.submit(caller, command, intent).await.map_err(ApiError::from)
            };
            if let Err(error) = copying.await {
                faults.push((subject.clone(), error));
                if !has_twin {
                    uncopied.add(subject, number);
                }
            } else if intent == Intent::Apply
                && stored.version(subject, Some(number), Deleted::Hidden).is_err()
            {
                deletions.push((subject.clone(), number));
            }
        }
        // The newest goes first, because a version cannot be deleted while a live one refers to it.
        for (subject, number) in deletions.into_iter().rev() {
            let command = RegistryCommand::soft_delete(subject.clone(), number);
            if let Err(error) = self.submit(caller, command, intent).await {
                faults.push((subject, error.into()));
            }
        }
        faults
    }
}
