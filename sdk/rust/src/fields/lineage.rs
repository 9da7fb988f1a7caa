//! The versions that a payload's schema belongs to, which tell what its fields were called before.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::path::Path;
use super::payload::Payload;
use super::protobuf::Standing;
use super::record_type::own_member;
use super::registry::{Part, Subject, schema_by_id};
use super::renames::{Resolved, open_lists, resolve, resolve_from};
use super::schema::Schema;
use super::shape::Form;

/// It is cheap to find and to compare, so it suits as the key of a cache.
#[derive(Clone, PartialEq, Eq)]
pub struct Lineage {
    /// The payload's schema, and which of its Protobuf messages it is.
    own: Option<(u32, u32)>,
    of_topic: Rc<[u32]>,
    /// For a schema that is not in the topic's subject: the versions of the subject that is named
    /// after its record, or else itself.
    others: Option<Rc<[u32]>>,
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
        Self { own: payload.schema().map(|it| (it.id(), payload.message())), of_topic, others }
    }

    pub fn has_topic_subject(&self) -> bool {
        !self.of_topic.is_empty()
    }

    pub fn has_same_versions(&self, other: &Self) -> bool {
        (&self.of_topic, &self.others) == (&other.of_topic, &other.others)
    }

    /// Those that can be used.
    pub fn versions(&self) -> Vec<Rc<Schema>> {
        let ids = self.of_topic.iter().chain(self.others.iter().flat_map(|ids| ids.iter()));
        ids.filter_map(|id| schema_by_id(*id).ok()?).collect()
    }

    fn own<'a>(&self, versions: &'a [Rc<Schema>]) -> Option<(&'a Schema, u32)> {
        let (id, message) = self.own?;
        Some((versions.iter().find(|it| it.id() == id)?, message))
    }

    /// Like [`resolve`], for these [versions](Self::versions). It starts from the payload's own
    /// Protobuf message too, and never from one that is inside the payload.
    pub fn resolve<'a>(&self, path: &Path, versions: &'a [Rc<Schema>]) -> Resolved<'a> {
        let name = self.own(versions).and_then(|(schema, message)| schema.message_name(message));
        let roots = versions.iter().map(|version| {
            let mut roots = version.likely_roots();
            let same = name.and_then(|name| version.record(name));
            let same = same.filter(|same| roots.iter().all(|it| it.identity() != same.identity()));
            roots.extend(same);
            roots
        });
        let resolved = resolve_from(path, roots);
        if resolved.shapes.is_ok() || name.is_some_and(|name| wraps_root(name, versions)) {
            resolved
        } else {
            resolve(path, versions)
        }
    }

    /// For each step of the path, what the payload's own schema calls that field, and nothing that
    /// only may be it. `None` for a payload without an Avro or a Protobuf schema.
    pub fn own_names(&self, path: &Path, versions: &[Rc<Schema>]) -> Option<Vec<Vec<String>>> {
        let (schema, message) = self.own(versions)?;
        let mut reached = vec![((), schema.binary_root(message)?)];
        let step = |step: &String| {
            let (mut names, mut unrelated) = (BTreeSet::from([step.clone()]), BTreeSet::new());
            for form in open_lists(std::mem::take(&mut reached)).iter().flat_map(|it| it.1.forms())
            {
                match form {
                    Form::Map(values) => reached.push(((), values)),
                    Form::Record { name, members } => {
                        let own = own_member(name, &members, step, versions);
                        names.extend(own.map(|it| it.name.to_owned()));
                        reached.extend(own.map(|it| ((), it.shape)));
                        let others = members.iter().map(|it| it.name);
                        unrelated.extend(others.filter(|it| Some(*it) != own.map(|it| it.name)));
                    }
                    _ => {}
                }
            }
            // In a union, one branch's old name may be that of another branch's field.
            names.into_iter().filter(|name| !unrelated.contains(&**name)).collect()
        };
        Some(path.0.iter().map(step).collect())
    }
}

/// Whether the message can have one inside that some version takes for a possible payload.
fn wraps_root(message: &str, versions: &[Rc<Schema>]) -> bool {
    let files = || versions.iter().filter_map(|it| it.protobuf());
    let inside = BTreeSet::from_iter(files().flat_map(|it| it.messages_inside(message)));
    let mut wrapped =
        files().flat_map(|it| &it.messages).filter(|it| it.standing == Standing::Wrapped);
    wrapped.any(|it| inside.contains(it.full_name()))
}
