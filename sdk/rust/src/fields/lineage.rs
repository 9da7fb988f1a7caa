//! The versions that a payload's schema belongs to, which tell what its fields were called before.

use std::rc::Rc;

use super::path::Path;
use super::payload::Payload;
use super::registry::{Part, Subject, schema_by_id};
use super::renames::{Resolved, resolve_from};
use super::schema::Schema;

/// It is cheap to find and to compare, so it suits as the key of a cache.
#[derive(Clone, PartialEq, Eq)]
pub struct Lineage {
    of_topic: Rc<[u32]>,
    /// For a schema that is not in the topic's subject: the versions of the subject that is named
    /// after its record, or else itself.
    others: Option<Rc<[u32]>>,
    /// The schema's id and the payload's Protobuf message, if that is a field of another message.
    message: Option<(u32, u32)>,
}

impl Lineage {
    /// Looks in `TOPIC-key` or `TOPIC-value`, and then in `TOPIC-RECORD` and `RECORD`, which are the
    /// subjects that serializers can choose.
    pub fn of(payload: &Payload, topic: &str, part: Part) -> Self {
        let subject = Subject::of_topic(topic, part);
        let of_topic = subject.version_ids();
        let foreign = payload.schema().filter(|it| !of_topic.iter().rev().any(|id| *id == it.id()));
        let others = foreign.map(|schema| {
            let record = schema.record_name(payload.message());
            let names = record.into_iter().flat_map(|it| [subject.with_record(it), it.to_owned()]);
            let mut lists = names.map(|name| Subject::named(&name).version_ids());
            lists.find(|ids| ids.contains(&schema.id())).unwrap_or_else(|| [schema.id()].into())
        });
        let unlikely = payload.schema().filter(|it| !it.is_likely_root(payload.message()));
        Self { of_topic, others, message: unlikely.map(|it| (it.id(), payload.message())) }
    }

    pub fn has_topic_subject(&self) -> bool {
        !self.of_topic.is_empty()
    }

    /// Those that can be used.
    pub fn versions(&self) -> Vec<Rc<Schema>> {
        let ids = self.of_topic.iter().chain(self.others.iter().flat_map(|ids| ids.iter()));
        ids.filter_map(|id| schema_by_id(*id).ok()?).collect()
    }

    /// Like [`resolve`](super::resolve), for these [versions](Self::versions). It starts from the
    /// payload's own Protobuf message too, and not from one that is only wrapped in another.
    pub fn resolve<'a>(&self, path: &Path, versions: &'a [Rc<Schema>]) -> Resolved<'a> {
        let own = self.message.and_then(|(id, message)| {
            versions.iter().find(|it| it.id() == id)?.record_name(message)
        });
        let roots = versions.iter().map(|version| {
            let mut roots = version.likely_roots();
            let own = own.and_then(|name| version.record(name));
            let own = own.filter(|own| roots.iter().all(|it| it.identity() != own.identity()));
            roots.extend(own);
            roots
        });
        resolve_from(path, roots)
    }
}
