//! Finds a field in all the versions of a schema, under every name that it has had.

use std::collections::BTreeSet;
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

/// A type, and the way to it: the root's name if its file has several, and each field's number.
type Reached<'a> = (String, Shape<'a>);

/// A member, with what makes its Protobuf number mean one field: its message's name, and the way to
/// that message, which also holds if the message is renamed.
struct Numbered<'a> {
    scopes: [String; 2],
    member: Member<'a>,
}

/// Follows a path through the versions of a schema. Two fields are the same if they share a name,
/// an Avro alias, or a number in one Protobuf message. The path goes through a list into its items.
pub fn resolve<'a>(path: &Path, versions: &'a [Rc<Schema>]) -> Resolved<'a> {
    resolve_from(path, versions.iter().map(|version| version.roots()))
}

/// `roots` has the types that a whole payload can have, for each version.
pub(super) fn resolve_from<'a>(
    path: &Path,
    roots: impl Iterator<Item = Vec<Shape<'a>>>,
) -> Resolved<'a> {
    let starts = roots.flat_map(|roots| {
        let is_alone = roots.len() == 1;
        roots.into_iter().map(move |root| match root.forms()[..] {
            [Form::Record { name, .. }] if !is_alone => (name.to_owned(), root),
            _ => (String::new(), root),
        })
    });
    let (mut names, mut reached) = (Vec::new(), Ok(open_lists(starts.collect())));
    for step in &path.0 {
        let (mut members, mut found) = (Vec::new(), Vec::new());
        for (way, parent) in reached.iter().flatten() {
            for form in parent.forms() {
                match form {
                    Form::Any => found.push((way.clone(), *parent)),
                    Form::Map(values) => found.push((format!("{way}/"), values)),
                    Form::Record { name, members: all } => {
                        let scopes = [name.to_owned(), format!("{way}/")];
                        let numbered = |member| Numbered { scopes: scopes.clone(), member };
                        members.extend(all.into_iter().map(numbered));
                    }
                    Form::Scalar(_) | Form::Enum { .. } | Form::List(_) => {}
                }
            }
        }
        let known = all_names(step, &members);
        for Numbered { scopes: [_, way], member } in &members {
            if known.iter().any(|it| it == member.name) {
                found.push((format!("{way}{}", member.number.unwrap_or(0)), member.shape));
            }
        }
        names.push(known);
        if !found.is_empty() {
            reached = Ok(open_lists(found));
        } else if reached.is_ok() {
            let others = list_names(members.iter().map(|it| it.member.name));
            reached = Err(Missing { name: step.clone(), others });
        }
    }
    let shapes = reached.map(|all| all.into_iter().map(|(_, shape)| shape).collect());
    Resolved { names, shapes }
}

/// Every name that a field has had in the Avro record or the Protobuf message of this full name.
pub fn names_of_field(record: &str, field: &str, versions: &[Rc<Schema>]) -> Vec<String> {
    let forms = versions.iter().filter_map(|it| it.record(record)).flat_map(Shape::forms);
    let members = forms.flat_map(|form| match form {
        Form::Record { members, .. } => members,
        _ => Vec::new(),
    });
    let numbered = members.map(|member| Numbered { scopes: Default::default(), member });
    all_names(field, &Vec::from_iter(numbered))
}

fn all_names(given: &str, members: &[Numbered]) -> Vec<String> {
    let (mut names, mut numbers) = (vec![given.to_owned()], BTreeSet::new());
    loop {
        let before = names.len() + numbers.len();
        for Numbered { scopes, member } in members {
            let own = member.number.iter().flat_map(|it| scopes.iter().map(|scope| (*it, scope)));
            if own.clone().any(|number| numbers.contains(&number))
                || member.names().any(|name| names.iter().any(|it| it == name))
            {
                numbers.extend(own);
                for name in member.names() {
                    if !names.iter().any(|it| it == name) {
                        names.push(name.into());
                    }
                }
            }
        }
        if names.len() + numbers.len() == before {
            return names;
        }
    }
}

/// Adds the items of every list among the shapes, and removes repeats.
fn open_lists(mut unopened: Vec<Reached<'_>>) -> Vec<Reached<'_>> {
    let (mut seen, mut all) = (BTreeSet::new(), Vec::new());
    unopened.reverse();
    while let Some((way, shape)) = unopened.pop() {
        if seen.insert(shape.identity()) {
            for form in shape.forms() {
                if let Form::List(items) = form {
                    unopened.push((way.clone(), items));
                }
            }
            all.push((way, shape));
        }
    }
    all
}
