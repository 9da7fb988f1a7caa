//! Deletes versions and subjects.

use std::collections::BTreeSet;

use tidegate_metadata::{
    AclOperation, Deleted, Deletion, Image, Intent, RegistryCommand, RegistryFault, Revision,
    SchemaId, is_internal_topic,
};

use super::SchemaRegistry;
use super::error::{RegistryError, Result};
use super::retained::Wanted;
use super::rights::topic_of;
use crate::caller::Caller;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchemaDeletion {
    Soft,
    /// For good, unless stored records or a mask need the schema.
    Hard,
    /// For good, whatever needs it.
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
        let checked_at = match how {
            SchemaDeletion::Hard => Some(self.check_unneeded(caller, subject, version).await?),
            SchemaDeletion::Soft | SchemaDeletion::Forced => None,
        };
        let deletion = if how == SchemaDeletion::Soft { Deletion::Soft } else { Deletion::Hard };
        let command =
            RegistryCommand::Delete { subject: subject.into(), version, deletion, checked_at };
        let deleted = self.submit(caller, command, intent).await?;
        Ok(deleted.into_iter().map(|(number, _)| number).collect())
    }

    /// Returns the revision that it checked.
    async fn check_unneeded(
        &self,
        caller: &Caller,
        subject: &str,
        version: Option<u32>,
    ) -> Result<Revision> {
        let image = self.catch_up.image().await?;
        image.registry.version(subject, version, Deleted::Shown)?;
        // The controller refuses this, with the code that clients expect.
        if image.registry.version(subject, version, Deleted::Hidden).is_ok() {
            return Ok(image.revision);
        }
        let (mut leaving, mut staying) = (BTreeSet::new(), Vec::new());
        for (number, it) in image.registry.versions(subject, Deleted::Shown) {
            if version.is_none_or(|version| version == number) {
                leaving.insert(it.id);
            } else {
                staying.push(it.id);
            }
        }
        leaving.retain(|id| !staying.contains(id));
        if let Some(cause) =
            self.guards.masks.miss((&image, &self.parser), subject, &leaving, staying).await
        {
            return Err(needed(cause));
        }
        self.check_unused(caller, &image, subject, leaving).await?;
        Ok(image.revision)
    }

    async fn check_unused(
        &self,
        caller: &Caller,
        image: &Image,
        subject: &str,
        mut ids: BTreeSet<SchemaId>,
    ) -> Result<()> {
        let topics: Vec<_> = match topic_of(subject) {
            // Even if another subject keeps the schema, this one gives the topic's readers their
            // right to it.
            Some(topic) => {
                let own = image.topics.get(topic).into_iter();
                own.chain(image.dead_letter_topics_of(topic)).collect()
            }
            None => {
                ids.retain(|id| {
                    image.registry.uses(*id, Deleted::Shown).all(|(user, _)| **user == *subject)
                });
                image.topics.values().filter(|topic| !is_internal_topic(&topic.name)).collect()
            }
        };
        if ids.is_empty() {
            return Ok(());
        }
        let wanted = Wanted {
            guids: ids.iter().map(|id| image.registry.schemas[id].guid).collect(),
            ids,
            in_keys: !subject.ends_with("-value"),
            in_values: !subject.ends_with("-key"),
        };
        Err(needed(match self.guards.retained.find(image, &topics, &wanted).await {
            Ok(None) => return Ok(()),
            Ok(Some((place, offset))) if self.rights.0.may_describe_topic(caller, &place.topic) => {
                let (topic, partition) = (place.topic, place.partition);
                format!("the record at offset {offset} of {topic}-{partition} needs this schema")
            }
            Ok(Some(_)) => "a stored record needs this schema".into(),
            Err(error) => {
                format!("stored records may need this schema, and were not all read: {error}")
            }
        }))
    }
}

fn needed(cause: String) -> RegistryError {
    let message = format!("{cause}; leave it soft-deleted, or set force=true");
    RegistryFault::StillReferenced.because(message).into()
}
