//! Finds the one field of a record or a message that a name from another version stands for.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::renames::linked_names;
use super::schema::Schema;
use super::shape::{Form, Member, Shape};

/// An Avro record is followed through this many of its names.
const MAX_RECORD_NAMES: usize = 16;

/// An Avro record or a Protobuf message, in one version of a schema.
#[derive(Clone, Copy)]
pub struct RecordType<'a> {
    /// Its full name.
    pub name: &'a str,
    pub(super) shape: Shape<'a>,
}

impl<'a> RecordType<'a> {
    /// What it calls the field that has this name in any of the versions.
    pub fn own_name(self, field: &str, versions: &[Rc<Schema>]) -> Option<&'a str> {
        own_member(self.name, &members_of(self.shape), field, versions).map(|it| it.name)
    }

    /// The numbers that the versions give this field of a Protobuf message. A payload can carry one
    /// although its own version lacks it, and a consumer of another version then reads it.
    pub fn numbers_in(self, field: &str, versions: &[Rc<Schema>]) -> BTreeSet<u32> {
        let members = versions.iter().filter_map(|it| it.record(self.name)).flat_map(members_of);
        members.filter(|it| it.name == field).filter_map(|it| it.number).collect()
    }
}

fn members_of(shape: Shape<'_>) -> Vec<Member<'_>> {
    let members = |form| if let Form::Record { members, .. } = form { members } else { Vec::new() };
    shape.forms().into_iter().flat_map(members).collect()
}

/// `own` has the members of `record` in one version. One that has the name wins. Otherwise the
/// newest version with the name gives the Protobuf number, or the nearest Avro alias counts.
pub(super) fn own_member<'m, 'a>(
    record: &str,
    own: &'m [Member<'a>],
    field: &str,
    versions: &[Rc<Schema>],
) -> Option<&'m Member<'a>> {
    let named = |name: &str| {
        let by_alias = || own.iter().find(|it| it.aliases.iter().any(|alias| alias == name));
        own.iter().find(|it| it.name == name).or_else(by_alias)
    };
    named(field).or_else(|| {
        let (mut names, mut next) = (vec![record], 0);
        while let Some(&name) = names.get(next) {
            for other in versions.iter().flat_map(|it| it.other_record_names(name)) {
                if names.len() < MAX_RECORD_NAMES && !names.contains(&other) {
                    names.push(other);
                }
            }
            next += 1;
        }
        let same = versions.iter().filter_map(|it| names.iter().find_map(|name| it.record(name)));
        let others = Vec::from_iter(same.flat_map(members_of).map(|it| (Rc::default(), it)));
        if own.iter().all(|it| it.number.is_none()) {
            return linked_names(field, &others).into_iter().find_map(named);
        }
        let mut earlier = others.iter().rev().filter(|(_, it)| it.name == field);
        earlier.find_map(|(_, other)| own.iter().find(|it| it.number == other.number))
    })
}
