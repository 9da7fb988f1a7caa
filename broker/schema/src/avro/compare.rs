//! The schema resolution of Avro's specification, applied to every value that a writer can write.

use std::collections::{HashMap, HashSet, VecDeque};

use serde_json::Value;

use super::{Attributes, Field, Schema, Shape, Type, split};
use crate::comparison::{Roles, Steps, Verdict, child, refuse};

pub(crate) fn can_read(reader: &Schema, writer: &Schema, roles: Roles) -> Verdict {
    let pending = [(&reader.root, &writer.root, String::new())].into();
    let (seen, steps) = Default::default();
    let mut comparison = Comparison { reader, writer, roles, pending, seen, steps };
    while let Some((read, written, path)) = comparison.pending.pop_front() {
        for branch in written.branches() {
            comparison.resolve(read, branch, &path)?;
        }
    }
    Ok(())
}

struct Comparison<'a> {
    reader: &'a Schema,
    writer: &'a Schema,
    roles: Roles<'a>,
    /// A queue instead of recursion, because names can chain types to any depth.
    pending: VecDeque<(&'a Type, &'a Type, String)>,
    seen: HashSet<(&'a str, &'a str)>,
    steps: Steps,
}

impl<'a> Comparison<'a> {
    /// `written` is not a union.
    fn resolve(&mut self, read: &'a Type, written: &'a Type, path: &str) -> Verdict {
        let (Roles { reader, writer }, branches) = (self.roles, read.branches());
        self.steps.take(branches.len())?;
        let matching = || branches.iter().filter(|branch| self.matches(branch, written));
        let exact = matching().find(|branch| branch.name() == written.name());
        let Some(read) = exact.or_else(|| matching().next()) else {
            let names: Vec<_> = branches.iter().take(10).map(Type::name).collect();
            let (names, written) = (names.join(" or "), written.name());
            return refuse(path, format!("it is {names} in {reader}, and {written} in {writer}"));
        };
        match (read, written) {
            (Type::Array(read, _), Type::Array(written, _))
            | (Type::Map(read, _), Type::Map(written, _)) => {
                self.pending.push_back((read, written, child(path, "*")));
                Ok(())
            }
            (Type::Primitive(_, read), Type::Primitive(_, written)) => {
                self.same_decimal(read, written, path)
            }
            (Type::Named(read), Type::Named(written)) if self.seen.insert((read, written)) => {
                self.named(read, written, path)
            }
            _ => Ok(()),
        }
    }

    fn matches(&self, read: &Type, written: &Type) -> bool {
        match (read, written) {
            (Type::Primitive(read, _), Type::Primitive(written, _)) => {
                read == written
                    || matches!(
                        (*written, *read),
                        ("int", "long" | "float" | "double")
                            | ("long", "float" | "double")
                            | ("float", "double")
                            | ("string", "bytes")
                            | ("bytes", "string")
                    )
            }
            (Type::Array(..), Type::Array(..)) | (Type::Map(..), Type::Map(..)) => true,
            (Type::Named(read), Type::Named(written)) => {
                split(read).1 == split(written).1
                    || self.reader.named[read].aliases.contains(written)
            }
            _ => false,
        }
    }

    fn named(&mut self, read: &str, written: &str, path: &str) -> Verdict {
        let Roles { reader, writer } = self.roles;
        let (name, read, written) = (read, &self.reader.named[read], &self.writer.named[written]);
        match (&read.shape, &written.shape) {
            (Shape::Record(read), Shape::Record(written)) => self.fields(read, written, path),
            (Shape::Enum(_), Shape::Enum(_)) if read.attributes.contains_key("default") => Ok(()),
            (Shape::Enum(known), Shape::Enum(symbols)) => {
                self.steps.take(known.len() + symbols.len())?;
                let known: HashSet<_> = known.iter().collect();
                symbols.iter().find(|it| !known.contains(it)).map_or(Ok(()), |symbol| {
                    refuse(path, format!("{name} has no symbol {symbol} or default in {reader}"))
                })
            }
            (Shape::Fixed(size), Shape::Fixed(other)) if size == other => {
                self.same_decimal(&read.attributes, &written.attributes, path)
            }
            (Shape::Fixed(size), Shape::Fixed(other)) => {
                refuse(path, format!("it has {size} bytes in {reader}, and {other} in {writer}"))
            }
            _ => refuse(path, format!("{name} is another kind of type in {writer}")),
        }
    }

    fn fields(&mut self, read: &'a [Field], written: &'a [Field], path: &str) -> Verdict {
        let Roles { reader, writer } = self.roles;
        self.steps.take(written.len())?;
        let written: HashMap<_, _> = written.iter().map(|it| (&it.name, &it.kind)).collect();
        for field in read {
            self.steps.take(field.aliases.len() + field.kind.branches().len())?;
            let path = child(path, &field.name);
            let mut names = [&field.name].into_iter().chain(&field.aliases);
            let lack = match (names.find_map(|it| written.get(it)), field.attributes.get("default"))
            {
                (Some(kind), _) => {
                    self.pending.push_back((&field.kind, kind, path));
                    continue;
                }
                (None, Some(default)) if self.suits(default, &field.kind) => continue,
                (None, Some(_)) => "its default is not of its type",
                (None, None) => "it has no default",
            };
            return refuse(&path, format!("{writer} lacks it, and {lack} in {reader}"));
        }
        Ok(())
    }

    /// Many schemas in use have a wrong default, so one is refused only when a reader needs it.
    fn suits(&self, default: &Value, kind: &Type) -> bool {
        kind.branches().iter().any(|branch| match branch {
            Type::Primitive("null", _) => default.is_null(),
            Type::Primitive("boolean", _) => default.is_boolean(),
            Type::Primitive("int" | "long", _) => default.is_i64(),
            Type::Primitive("float" | "double", _) => {
                default.is_number()
                    || matches!(default.as_str(), Some("NaN" | "Infinity" | "-Infinity"))
            }
            Type::Primitive(..) => default.is_string(),
            Type::Array(..) => default.is_array(),
            Type::Map(..) | Type::Union(_) => default.is_object(),
            Type::Named(name) => match &self.reader.named[name].shape {
                Shape::Record(_) => default.is_object(),
                Shape::Enum(_) | Shape::Fixed(_) => default.is_string(),
            },
        })
    }

    /// With another scale, the same bytes would be read as another number.
    fn same_decimal(&self, read: &Attributes, written: &Attributes, path: &str) -> Verdict {
        let Roles { reader, writer } = self.roles;
        let digits = |it: &Attributes| {
            let number = |key| it.get(key).and_then(Value::as_u64).unwrap_or(0);
            (it.get("logicalType")? == "decimal").then(|| (number("precision"), number("scale")))
        };
        match (digits(read), digits(written)) {
            (Some(read), Some(written)) if read.0 < written.0 || read.1 != written.1 => refuse(
                path,
                format!("it is decimal{read:?} in {reader}, and decimal{written:?} in {writer}"),
            ),
            _ => Ok(()),
        }
    }
}
