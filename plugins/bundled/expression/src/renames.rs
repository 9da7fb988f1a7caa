//! Finds what the other versions of a schema say about a name that a record's own version lacks.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use tidegate_sdk::fields::{EnumType, Lineage, RecordType, Schema};

const MAX_KNOWN: usize = 256;

/// Those of the key and of the value, if they have been read.
pub type Lineages = [Option<Lineage>; 2];

#[derive(Default)]
pub struct Renames {
    fields: Cache<Rc<Whereabouts>>,
    symbols: Cache<Option<i32>>,
}

pub enum Whereabouts {
    /// The record's own version calls the field this.
    Renamed(Rc<str>),
    /// That version lacks it. Other versions give it these Protobuf numbers.
    Undeclared(BTreeSet<u32>),
}

impl Renames {
    pub fn field(&self, lineages: Lineages, record: RecordType, field: &str) -> Rc<Whereabouts> {
        self.fields.get(lineages, record.name, field, |versions| {
            Rc::new(match record.own_name(field, versions) {
                Some(name) => Whereabouts::Renamed(name.into()),
                None => Whereabouts::Undeclared(record.numbers_in(field, versions)),
            })
        })
    }

    pub fn number(&self, lineages: Lineages, of: &EnumType, symbol: &str) -> Option<i32> {
        self.symbols
            .get(lineages, of.full_name(), symbol, |versions| of.number_in(symbol, versions))
    }
}

/// The most recently found is last.
struct Cache<T>(RefCell<Vec<Known<T>>>);

struct Known<T> {
    lineages: Lineages,
    /// The record, message or enum that lacks the name.
    owner: String,
    name: String,
    answer: T,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<T: Clone> Cache<T> {
    fn get(
        &self,
        lineages: Lineages,
        owner: &str,
        name: &str,
        find: impl FnOnce(&[Rc<Schema>]) -> T,
    ) -> T {
        let all = &mut *self.0.borrow_mut();
        let is_it =
            |it: &&Known<T>| it.name == name && it.owner == owner && it.lineages == lineages;
        if let Some(known) = all.iter().rfind(is_it) {
            return known.answer.clone();
        }
        let answer = find(&Vec::from_iter(lineages.iter().flatten().flat_map(Lineage::versions)));
        if all.len() == MAX_KNOWN {
            all.remove(0);
        }
        all.push(Known {
            lineages,
            owner: owner.into(),
            name: name.into(),
            answer: answer.clone(),
        });
        answer
    }
}
