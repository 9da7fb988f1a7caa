//! The registry that `schema.registry.url` names, as plugins see it. It checks no ACL.

mod api;
mod client;
mod definitions;
mod subject;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tidegate_metadata::{Contract, SchemaContent, SchemaId, StoredSchema};
use tidegate_plugin_api::{Schema, Schemas, Unreachable};
use tidegate_protocol::Uuid;
use tokio::time::Instant;

pub use self::api::RegistryTransport;
pub(super) use self::api::{Api, Fetched};
pub use self::client::RegistryClient;
use self::definitions::Definitions;
use self::subject::Subject;

const MAX_SUBJECTS: usize = 100_000;

/// A way to name one schema.
#[derive(Clone, Copy, Debug)]
pub enum SchemaName<'a> {
    Id(SchemaId),
    Guid(Uuid),
    /// With `None`, the subject's latest.
    Version(&'a str, Option<u32>),
}

pub(crate) struct OutsideRegistry {
    definitions: Arc<Definitions>,
    subjects: Mutex<Subjects>,
}

struct Subjects {
    by_name: HashMap<String, Arc<Subject>>,
    /// Listings from before this are fetched again before they are used.
    doubted_at: Instant,
}

impl OutsideRegistry {
    pub fn new(transport: Arc<dyn RegistryTransport>) -> Arc<Self> {
        Arc::new(Self {
            definitions: Definitions::new(Api(transport)).into(),
            subjects: Subjects { by_name: HashMap::new(), doubted_at: Instant::now() }.into(),
        })
    }

    /// Asks the registry for a schema's text. It has no fingerprint and no contract.
    pub(super) async fn text(
        &self,
        name: SchemaName<'_>,
    ) -> Result<Option<StoredSchema>, Unreachable> {
        let stored = |found: Fetched| StoredSchema {
            id: found.id,
            guid: found.guid().unwrap_or(Uuid::ZERO),
            content: SchemaContent {
                format: found.format(),
                references: found.references().to_vec(),
                text: found.text,
                fingerprint: Uuid::ZERO,
                contract: Contract::default(),
            },
        };
        Ok(self.definitions.api.by_name(name).await?.map(stored))
    }

    pub(super) async fn subjects_with(&self, id: SchemaId) -> Result<Vec<String>, Unreachable> {
        self.definitions.api.subjects_with(id).await
    }

    async fn learn(&self, name: SchemaName<'_>) -> Result<Option<Arc<Schema>>, Unreachable> {
        let Some(found) = self.definitions.api.by_name(name).await? else { return Ok(None) };
        if let SchemaName::Guid(guid) = name {
            self.definitions.note_guid(guid, found.id);
        }
        // It may be a new version, after others that rename a masked field.
        self.expect_changes();
        self.definitions.learn(found).await
    }

    fn subject(&self, name: &str) -> (Arc<Subject>, Instant) {
        let Subjects { by_name, doubted_at } = &mut *self.subjects.lock();
        if !by_name.contains_key(name) {
            if by_name.len() >= MAX_SUBJECTS {
                by_name.clear();
            }
            by_name.insert(name.into(), Subject::new(name, &self.definitions));
        }
        (by_name[name].clone(), *doubted_at)
    }
}

#[async_trait]
impl Schemas for OutsideRegistry {
    async fn by_id(&self, id: u32) -> Result<Option<Arc<Schema>>, Unreachable> {
        match self.definitions.known(id) {
            Some(known) => Ok(known),
            None => self.learn(SchemaName::Id(id)).await,
        }
    }

    async fn by_guid(&self, guid: [u8; 16]) -> Result<Option<Arc<Schema>>, Unreachable> {
        let guid = Uuid(u128::from_be_bytes(guid));
        match self.definitions.id_of(guid) {
            Some(id) => self.by_id(id).await,
            None => self.learn(SchemaName::Guid(guid)).await,
        }
    }

    async fn versions(&self, subject: &str) -> Result<Vec<u32>, Unreachable> {
        let (subject, doubted_at) = self.subject(subject);
        Ok(subject.recent(doubted_at).await?.ids.values().copied().collect())
    }

    async fn is_live_version(&self, subject: &str, id: u32) -> Result<bool, Unreachable> {
        let (subject, doubted_at) = self.subject(subject);
        Ok(subject.recent(doubted_at).await?.live_ids.contains(&id)
            || subject.current().await?.live_ids.contains(&id))
    }

    fn expect_changes(&self) {
        self.subjects.lock().doubted_at = Instant::now();
    }
}
