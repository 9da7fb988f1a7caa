//! Finds the schema that a record names, in the registry that the rules use.

use std::sync::Arc;

use tidegate_metadata::{AclOperation, Deleted, StoredSchema};
use tidegate_plugin_api::Unreachable;
use tidegate_protocol::ErrorCode;

use super::SchemaRegistry;
use super::error::Result;
use super::outside::{OutsideRegistry, SchemaName};
use super::read::no_schema;
use crate::caller::Caller;

impl SchemaRegistry {
    /// Looks in the built-in registry.
    pub async fn named(&self, caller: &Caller, name: SchemaName<'_>) -> Result<Arc<StoredSchema>> {
        match name {
            SchemaName::Id(id) => self.by_id(caller, id).await,
            SchemaName::Guid(guid) => self.by_guid(caller, guid).await,
            SchemaName::Version(subject, number) => {
                let deleted = if number.is_some() { Deleted::Shown } else { Deleted::Hidden };
                Ok(self.version(caller, subject, number, deleted).await?.schema)
            }
        }
    }

    /// Looks in the outside registry, if there is one.
    pub async fn for_records(
        &self,
        caller: &Caller,
        name: SchemaName<'_>,
    ) -> Result<Arc<StoredSchema>> {
        match &self.outside {
            Some(outside) => self.fetch(outside, caller, name).await.map(Arc::new),
            None => self.named(caller, name).await,
        }
    }

    /// The broker's login may read more there than the caller may, so subjects keep their rights.
    async fn fetch(
        &self,
        outside: &OutsideRegistry,
        caller: &Caller,
        name: SchemaName<'_>,
    ) -> Result<StoredSchema> {
        let image = self.replicas.image();
        let unreachable = |why: Unreachable| ErrorCode::REQUEST_TIMED_OUT.because(why.to_string());
        if let SchemaName::Version(subject, _) = name {
            self.rights.authorize_read(&image, caller, subject)?;
        }
        let found = outside.text(name).await.map_err(unreachable)?.ok_or_else(no_schema)?;
        if !matches!(name, SchemaName::Version(..)) {
            let subjects = outside.subjects_with(found.id).await.map_err(unreachable)?;
            if !subjects.iter().any(|subject| self.rights.may_read(&image, caller, subject)) {
                self.rights.authorize(caller, AclOperation::Describe, None)?;
            }
        }
        Ok(found)
    }
}
