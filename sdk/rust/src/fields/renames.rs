//! Finds a field in all the versions of a schema, under every name that it has had.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::rc::Rc;

use super::path::Path;
use super::schema::Schema;
use super::shape::{Form, Member, Shape, list_names};

/// A path, as the versions of a schema know it.
pub struct Resolved<'a> {
    /// For each step of the path, every name that its field has had.
    pub names: Vec<Vec<String>>,
    /// The field's types, with lists opened. An error if no version has the field.
    pub shapes: Result<Vec<Shape<'a>>, Missing>,
}

/// The step of a path that no version of a schema has.
#[derive(Clone, Debug)]
pub struct Missing {
    name: String,
    others: String,
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "no version of the schema has a field `{}` there", self.name)?;
        if self.others.is_empty() { Ok(()) } else { write!(f, "; the fields are {}", self.others) }
    }
}

/// Where a Protobuf number means one field: in a message's name, or in a way to the message, which
/// also holds if the message is renamed. A way is a root's name and each field's number.
type Scopes = Rc<[String]>;

/// Follows a path through the versions of a schema. Two fields are the same if they share a name,
/// an Avro alias, or a number in one Protobuf message. The path goes through a list into its items.
///
/// In doubt, fields count as the same, which suits hiding them. To show or to read a field, use
/// [`RecordType::own_name`](super::RecordType::own_name).
pub fn resolve<'a>(path: &Path, versions: &'a [Rc<Schema>]) -> Resolved<'a> {
    resolve_from(path, versions.iter().map(|version| version.roots()))
}

/// `roots` has the types that a whole payload can have, for each version.
pub(super) fn resolve_from<'a>(
    path: &Path,
    roots: impl Iterator<Item = Vec<Shape<'a>>>,
) -> Resolved<'a> {
    let starts = roots.flat_map(|roots| {
        // A file's only message may be renamed.
        let nameless = (roots.len() == 1).then(String::new);
        roots.into_iter().map(move |root| {
            let name = match root.forms()[..] {
                [Form::Record { name, .. }] => Some(name.to_owned()),
                _ => None,
            };
            (name.into_iter().chain(nameless.clone()).collect(), root)
        })
    });
    let (mut names, mut reached) = (Vec::new(), Ok(open_lists::<Scopes>(starts.collect())));
    for step in &path.0 {
        let (mut members, mut found) = (Vec::new(), Vec::new());
        for (ways, parent) in reached.iter().flatten() {
            for form in parent.forms() {
                match form {
                    Form::Any => found.push((ways.clone(), *parent)),
                    Form::Map(values) => found.push((ways.clone(), values)),
                    Form::Record { name, members: all } => {
                        let scopes = Scopes::from_iter(ways.iter().cloned().chain([name.into()]));
                        members.extend(all.into_iter().map(|member| (scopes.clone(), member)));
                    }
                    Form::Scalar(_) | Form::Enum { .. } | Form::List(_) => {}
                }
            }
        }
        let known = linked_names(step, &members);
        let is_known = BTreeSet::from_iter(&known);
        for (scopes, member) in members.iter().filter(|it| is_known.contains(&it.1.name)) {
            let onward = |way: &String| format!("{way}/{}", member.number.unwrap_or(0));
            found.push((scopes[..scopes.len() - 1].iter().map(onward).collect(), member.shape));
        }
        names.push(known.iter().map(|it| it.to_string()).collect());
        if !found.is_empty() {
            reached = Ok(open_lists(found));
        } else if reached.is_ok() {
            let others = list_names(members.iter().map(|(_, member)| member.name));
            reached = Err(Missing { name: step.clone(), others });
        }
    }
    let shapes = reached.map(|all| all.into_iter().map(|(_, shape)| shape).collect());
    Resolved { names, shapes }
}

/// What two members can have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Link<'a> {
    Name(&'a str),
    Number(u32, &'a str),
}

/// `given`, and then every name that is linked with it, the nearest first.
pub(super) fn linked_names<'a>(given: &'a str, members: &'a [(Scopes, Member)]) -> Vec<&'a str> {
    let links_of = |(scopes, member): &'a (Scopes, Member)| {
        let in_scopes = |number| scopes.iter().map(move |scope| Link::Number(number, scope));
        member.names().map(Link::Name).chain(member.number.into_iter().flat_map(in_scopes))
    };
    let mut holders = BTreeMap::<_, Vec<_>>::new();
    for (index, member) in members.iter().enumerate() {
        links_of(member).for_each(|link| holders.entry(link).or_default().push(index));
    }
    let (mut links, mut next) = (vec![Link::Name(given)], 0);
    let (mut seen, mut is_visited) = (BTreeSet::from([links[0]]), vec![false; members.len()]);
    while let Some(link) = links.get(next) {
        for index in holders.remove(link).unwrap_or_default() {
            if !std::mem::replace(&mut is_visited[index], true) {
                links.extend(links_of(&members[index]).filter(|link| seen.insert(*link)));
            }
        }
        next += 1;
    }
    let name = |link| if let Link::Name(name) = link { Some(name) } else { None };
    links.into_iter().filter_map(name).collect()
}

/// Adds the items of every list among the shapes, and removes repeats.
pub(super) fn open_lists<'a, T: Clone>(mut unopened: Vec<(T, Shape<'a>)>) -> Vec<(T, Shape<'a>)> {
    let (mut seen, mut all) = (BTreeSet::new(), Vec::new());
    unopened.reverse();
    while let Some((ways, shape)) = unopened.pop() {
        if seen.insert(shape.identity()) {
            for form in shape.forms() {
                if let Form::List(items) = form {
                    unopened.push((ways.clone(), items));
                }
            }
            all.push((ways, shape));
        }
    }
    all
}
