//! The schema registry, as plugins see it.

use std::sync::Arc;

use async_trait::async_trait;
use thiserror::Error;

/// Looks up schemas for plugins.
///
/// An id always names the same schema, so plugins keep what they have looked up by id or by GUID.
/// A subject changes, so they keep nothing about one from one batch to the next. The two methods
/// that take a subject are therefore called for every batch, and should answer from memory.
///
/// `None` and `false` make a rule refuse or drop a record. Before giving either, an implementation
/// must know of every registration that was acknowledged before the call. If it cannot be sure of
/// that, it answers [`Unreachable`].
#[async_trait]
pub trait Schemas: Send + Sync + 'static {
    /// Also finds a schema whose versions are all soft-deleted, because stored records may use it.
    async fn by_id(&self, id: u32) -> Result<Option<Arc<Schema>>, Unreachable>;

    async fn by_guid(&self, guid: [u8; 16]) -> Result<Option<Arc<Schema>>, Unreachable>;

    /// The ids of a subject's versions, oldest first, with the soft-deleted ones. The list is empty
    /// for an unknown subject. It may lag behind the latest registrations by a moment.
    async fn versions(&self, subject: &str) -> Result<Vec<u32>, Unreachable>;

    /// Whether the subject has a version with this id that is not deleted.
    async fn is_live_version(&self, subject: &str, id: u32) -> Result<bool, Unreachable>;

    /// Says that subjects may just have changed, to an implementation that is not told of changes.
    fn expect_changes(&self) {}
}

/// A schema with its references resolved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schema {
    pub id: u32,
    pub definition: Definition,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Definition {
    /// JSON text that defines each named type where it is first used. It keeps aliases, defaults
    /// and logical types, so it is not the canonical form.
    Avro(String),
    /// A serialized `FileDescriptorSet`, with fully qualified type names. It has every file that is
    /// imported, however indirectly, before the files that import it. The schema's own is last.
    Protobuf(Vec<u8>),
    Json {
        text: String,
        /// Every document that it refers to, however indirectly: the name in `$ref`, and the text.
        references: Vec<(String, String)>,
    },
}

/// The registry gave no answer. The client gets an error that it retries, and its records are
/// neither refused nor passed.
#[derive(Clone, Debug, PartialEq, Eq, Error)]
#[error("the schema registry is out of reach: {0}")]
pub struct Unreachable(pub String);

/// A registry that holds nothing.
pub struct NoSchemas;

#[async_trait]
impl Schemas for NoSchemas {
    async fn by_id(&self, _: u32) -> Result<Option<Arc<Schema>>, Unreachable> {
        Ok(None)
    }

    async fn by_guid(&self, _: [u8; 16]) -> Result<Option<Arc<Schema>>, Unreachable> {
        Ok(None)
    }

    async fn versions(&self, _: &str) -> Result<Vec<u32>, Unreachable> {
        Ok(Vec::new())
    }

    async fn is_live_version(&self, _: &str, _: u32) -> Result<bool, Unreachable> {
        Ok(false)
    }
}
