//! Looks up schemas, and remembers each answer for as long as it stays true.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::rc::Rc;

use super::error::Result;
use super::schema::Schema;
use super::source;
use crate::calls::{self, PerCall};

/// Beyond this much schema text, an instance forgets its schemas and starts again.
const MAX_CACHED_BYTES: usize = 4 << 20;

/// The two parts of a record that can have a schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Key,
    Value,
}

impl Part {
    /// The header that can hold the id of its schema.
    pub const fn id_header(self) -> &'static str {
        match self {
            Self::Key => "__key_schema_id",
            Self::Value => "__value_schema_id",
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Key { "key" } else { "value" })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SchemaId {
    Number(u32),
    Guid([u8; 16]),
}

#[derive(Default)]
struct Cache {
    schemas: BTreeMap<SchemaId, Result<Rc<Schema>>>,
    size_bytes: usize,
    /// The call in which the rest was learned. It may be untrue by the next.
    call: u64,
    unknown: BTreeSet<SchemaId>,
    subjects: Vec<KnownSubject>,
}

struct KnownSubject {
    name: String,
    versions: Option<Rc<[u32]>>,
    is_live: BTreeMap<u32, bool>,
}

thread_local! {
    static CACHE: RefCell<Cache> = RefCell::default();
    /// Most records have the schema of the one before.
    static LATEST: Cell<Option<Rc<Schema>>> = const { Cell::new(None) };
    static VALUES_ARE_VALID: PerCall<bool> = const { PerCall::new() };
    static VIEWED_TOPIC: OnceCell<Option<&'static str>> = const { OnceCell::new() };
}

#[inline]
fn with_cache<T>(act: impl FnOnce(&mut Cache) -> T) -> T {
    CACHE.with_borrow_mut(|cache| {
        if cache.call != calls::current() {
            cache.call = calls::current();
            cache.unknown.clear();
            cache.subjects.clear();
        }
        act(cache)
    })
}

/// `None` if the registry has no such schema, and an error if it has one that cannot be used.
pub fn schema_by_id(id: u32) -> Result<Option<Rc<Schema>>> {
    look_up(SchemaId::Number(id))
}

/// Whether `valid-schema` has passed every value of the batch that a record policy is checking.
#[inline]
pub(super) fn values_are_valid() -> bool {
    VALUES_ARE_VALID.with(|known| {
        known.get().unwrap_or_else(|| {
            let answer = source::values_are_valid();
            known.set(answer);
            answer
        })
    })
}

/// The schema that was last looked up, if it has this id.
#[inline(always)]
pub(super) fn latest_schema(id: u32) -> Option<Rc<Schema>> {
    LATEST.with(|cell| {
        let latest = cell.take();
        let found = latest.as_ref().filter(|it| it.id() == id).cloned();
        // The cell is empty, which the compiler cannot see.
        std::mem::forget(cell.replace(latest));
        found
    })
}

#[inline(never)]
pub(super) fn look_up(id: SchemaId) -> Result<Option<Rc<Schema>>> {
    let known = |cache: &mut Cache| cache.schemas.get(&id).cloned().or_else(|| cache.fetch(id));
    with_cache(known).transpose().inspect(|found| LATEST.set(found.clone()))
}

impl Cache {
    #[cold]
    fn fetch(&mut self, id: SchemaId) -> Option<Result<Rc<Schema>>> {
        let found = match id {
            _ if self.unknown.contains(&id) => None,
            SchemaId::Number(number) => source::by_id(number),
            SchemaId::Guid(guid) => source::by_guid(guid),
        };
        let Some(found) = found else {
            self.unknown.insert(id);
            return None;
        };
        if self.size_bytes > MAX_CACHED_BYTES {
            (self.schemas, self.size_bytes) = Default::default();
        }
        self.size_bytes +=
            found.definition.len() + found.references.iter().map(|it| it.1.len()).sum::<usize>();
        let schema = Schema::parse(found).map(Rc::new);
        self.schemas.insert(id, schema.clone());
        Some(schema)
    }
}

/// A name in the registry, under which a schema has versions. The broker is asked about it only once
/// in a batch.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    stem: &'a str,
    suffix: &'static str,
}

impl<'a> Subject<'a> {
    pub fn named(name: &'a str) -> Self {
        Self { stem: name, suffix: "" }
    }

    /// `TOPIC-key` or `TOPIC-value`. In a view, the topic is the one that the view shows.
    pub fn of_topic(topic: &'a str, part: Part) -> Self {
        let viewed = VIEWED_TOPIC
            .with(|it| *it.get_or_init(|| source::viewed_topic().map(|it| &*it.leak())));
        Self {
            stem: viewed.unwrap_or(topic),
            suffix: if part == Part::Key { "-key" } else { "-value" },
        }
    }

    /// For the subject of a topic, the name of the one for this record in that topic.
    pub(super) fn with_record(self, record: &str) -> String {
        format!("{}-{record}", self.stem)
    }

    /// The ids of its versions, oldest first, with the soft-deleted ones.
    pub fn version_ids(self) -> Rc<[u32]> {
        self.with_known(|it| {
            it.versions.get_or_insert_with(|| source::versions(&it.name).into()).clone()
        })
    }

    /// Those of its versions that can be used.
    pub fn versions(self) -> Vec<Rc<Schema>> {
        self.version_ids().iter().filter_map(|id| schema_by_id(*id).ok()?).collect()
    }

    /// Whether it has a version with this id that is not deleted.
    pub fn has_live_version(self, id: u32) -> bool {
        self.with_known(|it| {
            *it.is_live.entry(id).or_insert_with(|| source::is_live_version(&it.name, id))
        })
    }

    fn is(self, name: &str) -> bool {
        name.strip_prefix(self.stem) == Some(self.suffix)
    }

    fn with_known<T>(self, act: impl FnOnce(&mut KnownSubject) -> T) -> T {
        with_cache(|Cache { subjects, .. }| {
            let index = subjects.iter().position(|it| self.is(&it.name)).unwrap_or_else(|| {
                subjects.push(KnownSubject {
                    name: self.to_string(),
                    versions: None,
                    is_live: BTreeMap::new(),
                });
                subjects.len() - 1
            });
            act(&mut subjects[index])
        })
    }
}

impl fmt::Display for Subject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.stem, self.suffix)
    }
}
