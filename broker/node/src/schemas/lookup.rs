//! The registry as plugins see it. It checks no ACL, because only an administrator attaches one.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tidegate_cluster::ReplicaManager;
use tidegate_metadata::{Deleted, Image, Registry, SchemaId};
use tidegate_plugin_api::{Schema, Schemas, Unreachable};
use tidegate_protocol::Uuid;

use super::SchemaName;
use super::cache::SchemaCache;
use super::catch_up::CatchUp;
use super::parser::{Parser, parse_stored};

pub(crate) struct SchemaLookup {
    replicas: Arc<ReplicaManager>,
    catch_up: Arc<CatchUp>,
    /// Its own, so that records do not wait behind registrations.
    parser: Parser,
    cache: Mutex<SchemaCache>,
    sources: super::mirrored::SourceRegistries,
}

impl SchemaLookup {
    pub fn new(replicas: &Arc<ReplicaManager>, catch_up: &Arc<CatchUp>) -> Arc<Self> {
        let (replicas, catch_up) = (replicas.clone(), catch_up.clone());
        Arc::new(Self {
            replicas,
            catch_up,
            parser: Parser::default(),
            cache: Mutex::default(),
            sources: Default::default(),
        })
    }

    /// Asks the controller before it answers `None`.
    async fn find<T>(
        &self,
        search: impl Fn(&Registry) -> Option<T>,
    ) -> Result<Option<(Arc<Image>, T)>, Unreachable> {
        let search = |image: Arc<Image>| search(&image.registry).map(|found| (image, found));
        if let Some(found) = search(self.replicas.image()) {
            return Ok(Some(found));
        }
        self.catch_up.image().await.map(search).map_err(|error| Unreachable(error.to_string()))
    }

    async fn schema(
        &self,
        id: impl Fn(&Registry) -> Option<SchemaId>,
    ) -> Result<Option<Arc<Schema>>, Unreachable> {
        let found = self.find(|registry| registry.schemas.get(&id(registry)?).cloned()).await?;
        let Some((image, stored)) = found else { return Ok(None) };
        let id = stored.id;
        if let Some(cached) = self.cache.lock().get(id) {
            return Ok(Some(cached));
        }
        let parse = move |registry: &_| Ok(parse_stored(registry, &stored.content)?.definition());
        let definition = self.parser.run(&image, parse).await;
        let definition =
            definition.map_err(|_| Unreachable(format!("cannot parse schema {id}")))?;
        let schema = Arc::new(Schema { id, definition });
        self.cache.lock().insert(schema.clone());
        Ok(Some(schema))
    }
}

#[async_trait]
impl Schemas for SchemaLookup {
    async fn by_id(&self, id: u32) -> Result<Option<Arc<Schema>>, Unreachable> {
        let found = self.schema(move |_| Some(id)).await?;
        if found.is_none() {
            self.sources.check_none_has(&self.replicas.image(), SchemaName::Id(id)).await?;
        }
        Ok(found)
    }

    async fn by_guid(&self, guid: [u8; 16]) -> Result<Option<Arc<Schema>>, Unreachable> {
        let guid = Uuid(u128::from_be_bytes(guid));
        let found = self.schema(move |registry| registry.guids.get(&guid).copied()).await?;
        if found.is_none() {
            self.sources.check_none_has(&self.replicas.image(), SchemaName::Guid(guid)).await?;
        }
        Ok(found)
    }

    async fn versions(&self, subject: &str) -> Result<Vec<u32>, Unreachable> {
        let image = self.replicas.image();
        Ok(image.registry.versions(subject, Deleted::Shown).map(|(_, it)| it.id).collect())
    }

    async fn is_live_version(&self, subject: &str, id: u32) -> Result<bool, Unreachable> {
        let found = self.find(|registry| registry.version_with(subject, id, Deleted::Hidden));
        Ok(found.await?.is_some())
    }
}
