//! Deletes versions and subjects.

use tidegate_metadata::{AclOperation, Deleted, Deletion, Intent, RegistryCommand, RegistryFault};

use super::SchemaRegistry;
use super::error::Result;
use super::rights::topic_of;
use crate::caller::Caller;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchemaDeletion {
    Soft,
    /// For good, unless stored records may need the schema.
    Hard,
    /// For good, whatever is stored.
    Forced,
}

impl SchemaRegistry {
    /// Deletes a version, or with `None` the whole subject. Returns the versions that it deleted.
    pub async fn delete(
        &self,
        caller: &Caller,
        subject: &str,
        version: Option<u32>,
        how: SchemaDeletion,
        intent: Intent,
    ) -> Result<Vec<u32>> {
        self.rights.authorize(caller, AclOperation::Delete, Some(subject))?;
        if how == SchemaDeletion::Hard {
            self.check_unneeded(subject, version).await?;
        }
        let deletion = if how == SchemaDeletion::Soft { Deletion::Soft } else { Deletion::Hard };
        let command = RegistryCommand::Delete { subject: subject.into(), version, deletion };
        Ok(self
            .submit(caller, command, intent)
            .await?
            .into_iter()
            .map(|(number, _)| number)
            .collect())
    }

    async fn check_unneeded(&self, subject: &str, version: Option<u32>) -> Result<()> {
        let image = self.catch_up.image().await?;
        image.registry.version(subject, version, Deleted::Shown)?;
        // The controller refuses this, with the code that clients expect.
        let is_live = image.registry.version(subject, version, Deleted::Hidden).is_ok();
        if is_live || !self.retained.may_need(&image, subject).await {
            return Ok(());
        }
        let holder = topic_of(subject).map_or("any topic".into(), |it| format!("topic {it}"));
        let message = format!(
            "records that are still stored in {holder} may need this schema, and could not be read \
             without it; leave it soft-deleted, or set force=true"
        );
        Err(RegistryFault::StillReferenced.because(message).into())
    }
}
