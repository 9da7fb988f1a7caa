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

/// Follows a path through the versions of a schema. Two fields are the same if they share a name,
/// an Avro alias or a Protobuf number. The path goes through a list into its items.
pub fn resolve<'a>(path: &Path, versions: &'a [Rc<Schema>]) -> Resolved<'a> {
    let roots: Vec<_> = versions.iter().map(|version| version.roots()).collect();
    // Two messages of one file have unrelated numbers. A file's only message may be renamed.
    let mut numbers_are_by_message = roots.iter().any(|roots| roots.len() > 1);
    let (mut names, mut shapes) = (Vec::new(), Ok(open_lists(roots.concat())));
    for step in &path.0 {
        let (mut members, mut found) = (Vec::new(), Vec::new());
        for &parent in shapes.iter().flatten() {
            for form in parent.forms() {
                match form {
                    Form::Any => found.push(parent),
                    Form::Map(values) => found.push(values),
                    Form::Record { name, members: all } => {
                        let message = if numbers_are_by_message { name } else { "" };
                        members.extend(all.into_iter().map(|member| (message, member)));
                    }
                    Form::Scalar(_) | Form::Enum { .. } | Form::List(_) => {}
                }
            }
        }
        numbers_are_by_message = false;
        let known = all_names(step, &members);
        let same = members.iter().filter(|(_, member)| known.iter().any(|it| it == member.name));
        found.extend(same.map(|(_, member)| member.shape));
        names.push(known);
        if !found.is_empty() {
            shapes = Ok(open_lists(found));
        } else if shapes.is_ok() {
            let others = list_names(members.iter().map(|(_, member)| member.name));
            shapes = Err(Missing { name: step.clone(), others });
        }
    }
    Resolved { names, shapes }
}

fn all_names(given: &str, members: &[(&str, Member)]) -> Vec<String> {
    let (mut names, mut numbers) = (vec![given.to_owned()], Vec::new());
    loop {
        let before = names.len() + numbers.len();
        for (message, member) in members {
            let number = member.number.map(|number| (*message, number));
            let has_number = number.is_some_and(|number| numbers.contains(&number));
            if has_number || member.names().any(|name| names.iter().any(|it| it == name)) {
                numbers.extend(number.filter(|_| !has_number));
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
fn open_lists(mut unopened: Vec<Shape<'_>>) -> Vec<Shape<'_>> {
    let (mut seen, mut all) = (BTreeSet::new(), Vec::new());
    unopened.reverse();
    while let Some(shape) = unopened.pop() {
        if seen.insert(shape.identity()) {
            all.push(shape);
            for form in shape.forms() {
                if let Form::List(items) = form {
                    unopened.push(items);
                }
            }
        }
    }
    all
}
