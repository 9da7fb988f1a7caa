//! Asks a topic's masks about a change to its subject, before the change is made. Here a mask is
//! any filter that may rewrite records.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use tidegate_cluster::ReplicaManager;
use tidegate_metadata::{Image, Registry, SchemaId};
use tidegate_plugin_api::{Definition, Kind, Placement, Schema, Schemas, Unreachable};
use tidegate_schema::{FieldLink, Link};

use super::parser::{Parser, parse_stored};
use super::rights::topic_of;
use crate::plugins::{Instance, Plugins};

/// Stands for a schema that has no id yet. No registry gives out one so high.
const PROPOSED_ID: SchemaId = SchemaId::MAX;

pub(crate) struct Masks {
    replicas: Arc<ReplicaManager>,
    plugins: Arc<Plugins>,
}

struct Mask {
    /// Such as `view big-orders`.
    title: String,
    instance: Arc<Instance>,
    is_view: bool,
}

impl Masks {
    pub fn new(replicas: &Arc<ReplicaManager>, plugins: &Arc<Plugins>) -> Arc<Self> {
        Arc::new(Self { replicas: replicas.clone(), plugins: plugins.clone() })
    }

    /// Why a mask would not work if this were the subject's first version.
    pub(super) async fn object_to_first(
        &self,
        image: &Arc<Image>,
        subject: &str,
        definition: Definition,
    ) -> Option<String> {
        let proposed = Arc::new(Schema { id: PROPOSED_ID, definition });
        self.objection(image, subject, vec![PROPOSED_ID], Some(proposed)).await
    }

    /// Why a mask would miss the schemas that are leaving a subject.
    pub(super) async fn miss(
        &self,
        (image, parser): (&Arc<Image>, &Parser),
        subject: &str,
        leaving: &BTreeSet<SchemaId>,
        staying: Vec<SchemaId>,
    ) -> Option<String> {
        // Any topic's records may be in a subject that is named after them.
        let topic = topic_of(subject);
        let masks = self.of(image, topic);
        if masks.is_empty() || staying.is_empty() {
            return None;
        }
        let ids = [Vec::from_iter(leaving.clone()), staying.clone()];
        let links = parser.run(image, |registry| Ok(ids.map(|ids| links_of(registry, &ids))));
        let [gone, left] = links.await.ok()?;
        // The mask would not know that it had lost a field.
        let lost = Vec::from_iter(gone.difference(&left));
        let has_lost_alias = lost.iter().any(|it| matches!(it.to, Link::Alias(_)));
        for Mask { title, instance, .. } in &masks {
            let words = BTreeSet::from_iter(instance.params().values().flat_map(|it| words_of(it)));
            let is_named = |link: &FieldLink| {
                let by_alias = matches!(&link.to, Link::Alias(alias) if words.contains(&**alias));
                by_alias || words.contains(&*link.name)
            };
            if has_lost_alias && (topic.is_some() || gone.iter().chain(&left).any(is_named)) {
                return Some(format!("{title} may follow a field through this version's aliases"));
            }
            if let Some(link) = lost.iter().find(|it| topic.is_none() && is_named(it)) {
                return Some(format!("{title} names `{}`, as only this version does", link.name));
            }
        }
        let objection = self.objection(image, subject, staying, None).await?;
        Some(format!("without this version, {objection}"))
    }

    /// A mask that cannot be asked does not object. It passes no record that it cannot mask.
    async fn objection(
        &self,
        image: &Arc<Image>,
        subject: &str,
        versions: Vec<SchemaId>,
        proposed: Option<Arc<Schema>>,
    ) -> Option<String> {
        let topic = topic_of(subject)?;
        let is_compacted = (self.replicas.snapshot().topic(topic))
            .is_some_and(|it| it.config.cleanup_policy.compact);
        let today = self.plugins.schemas().clone();
        let changed: Arc<dyn Schemas> =
            Arc::new(Changed { today: today.clone(), subject: subject.into(), versions, proposed });
        for Mask { title, instance, is_view } in self.of(image, Some(topic)) {
            let placement = Placement { topic: Some(topic), is_view, is_compacted };
            if let Some(reason) = instance.objection(placement, &changed).await
                && instance.objection(placement, &today).await.as_ref() != Some(&reason)
            {
                return Some(format!("{title} cannot work: {reason}"));
            }
        }
        None
    }

    /// The masks of one topic or of all that are not in shadow mode, and those of their views.
    fn of(&self, image: &Arc<Image>, topic: Option<&str>) -> Vec<Mask> {
        let active = self.plugins.active(image);
        let attached = active.enabled(Kind::Filter).filter(|it| {
            !it.is_shadow() && topic.is_none_or(|topic| it.attachment.target.covers(topic))
        });
        let attached = attached.map(|it| Mask {
            title: format!("attachment {}", it.attachment.name),
            instance: it.instance.clone(),
            is_view: false,
        });
        let chains =
            active.chains.values().filter(|chain| topic.is_none_or(|it| *chain.view.topic == *it));
        let in_views = chains.flat_map(|chain| {
            chain.filters.iter().map(|instance| Mask {
                title: format!("view {}", chain.view.name),
                instance: instance.clone(),
                is_view: true,
            })
        });
        let may_rewrite = |mask: &Mask| {
            self.plugins.bundled(&mask.instance.plugin_name).is_none_or(|it| it.rewrites)
        };
        attached.chain(in_views).filter(may_rewrite).collect()
    }
}

fn links_of(registry: &Registry, ids: &[SchemaId]) -> BTreeSet<FieldLink> {
    let parsed = ids.iter().flat_map(|id| parse_stored(registry, &registry.schemas[id].content));
    parsed.flat_map(|it| it.field_links()).collect()
}

fn words_of(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|word| !word.is_empty())
}

/// The registry as it would be if one subject had these versions.
struct Changed {
    today: Arc<dyn Schemas>,
    subject: String,
    versions: Vec<SchemaId>,
    proposed: Option<Arc<Schema>>,
}

#[async_trait]
impl Schemas for Changed {
    async fn by_id(&self, id: u32) -> Result<Option<Arc<Schema>>, Unreachable> {
        if id == PROPOSED_ID { Ok(self.proposed.clone()) } else { self.today.by_id(id).await }
    }

    async fn by_guid(&self, guid: [u8; 16]) -> Result<Option<Arc<Schema>>, Unreachable> {
        self.today.by_guid(guid).await
    }

    async fn versions(&self, subject: &str) -> Result<Vec<u32>, Unreachable> {
        if subject == self.subject {
            return Ok(self.versions.clone());
        }
        self.today.versions(subject).await
    }

    async fn is_live_version(&self, subject: &str, id: u32) -> Result<bool, Unreachable> {
        if id == PROPOSED_ID {
            return Ok(subject == self.subject);
        }
        self.today.is_live_version(subject, id).await
    }
}
