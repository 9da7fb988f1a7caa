//! What a schema says about a field, the same in every format.

use super::value::Value;

/// Describes the types of one schema. `node` is its own number for a type.
pub(super) trait Outline {
    fn forms(&self, node: u32) -> Vec<Form<'_>>;
    fn holds(&self, node: u32, value: &Value) -> bool;
}

/// The type of a field, or of a whole payload.
#[derive(Clone, Copy)]
pub struct Shape<'a> {
    pub(super) outline: &'a dyn Outline,
    pub(super) node: u32,
}

impl<'a> Shape<'a> {
    /// What a value of this type can be. A union has several forms.
    pub fn forms(self) -> Vec<Form<'a>> {
        self.outline.forms(self.node)
    }

    /// Whether a field of this type can be set to the value.
    pub fn holds(self, value: &Value) -> bool {
        self.outline.holds(self.node, value)
    }

    /// Equal for two shapes that are the same type of the same schema.
    pub fn identity(self) -> (usize, u32) {
        (std::ptr::from_ref(self.outline).addr(), self.node)
    }
}

pub enum Form<'a> {
    /// The schema does not say.
    Any,
    Scalar(Scalar),
    Enum {
        symbols: Vec<&'a str>,
        has_numbers: bool,
    },
    List(Shape<'a>),
    /// The shape is that of the values.
    Map(Shape<'a>),
    /// The name is the full one of an Avro record or a Protobuf message, and otherwise empty.
    Record {
        name: &'a str,
        members: Vec<Member<'a>>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    Null,
    Bool,
    Number,
    String,
    Bytes,
    Timestamp,
    Duration,
}

pub struct Member<'a> {
    pub name: &'a str,
    /// Its earlier names, in Avro.
    pub aliases: &'a [String],
    /// Its number, in Protobuf.
    pub number: Option<u32>,
    pub shape: Shape<'a>,
}

impl Member<'_> {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.name).chain(self.aliases.iter().map(String::as_str))
    }
}

/// Lists names once each, for a message about one that is missing.
pub fn list_names<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const MOST: usize = 20;
    let mut distinct = Vec::new();
    for name in names {
        if distinct.len() <= MOST && !distinct.contains(&name) {
            distinct.push(name);
        }
    }
    if let Some(excess) = distinct.get_mut(MOST) {
        *excess = "…";
    }
    distinct.join(", ")
}
