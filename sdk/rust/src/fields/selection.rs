//! Which fields a rewrite changes, and how.

use super::error::{Result, Unreadable};
use super::path::{Path, is_spelling_of};
use super::value::Value;

/// The fields that [`Payload::rewrite`](super::Payload::rewrite) is to change.
///
/// A path goes through a list into each of its items, and an empty one is the whole payload.
#[derive(Clone, Debug)]
pub struct Selection {
    /// For each path, for each of its steps, the names that match.
    paths: Vec<Vec<Vec<String>>>,
    is_inverted: bool,
}

impl Selection {
    pub const MAX_PATHS: usize = u128::BITS as usize;

    /// These fields. In JSON their names match in any [spelling](is_spelling_of).
    ///
    /// # Panics
    /// With more than [`Self::MAX_PATHS`] paths.
    pub fn of(paths: &[Path]) -> Self {
        let steps = |path: &Path| path.0.iter().map(|name| vec![name.clone()]).collect();
        Self::of_names(paths.iter().map(steps).collect())
    }

    /// Like [`Self::of`], with several names for each step, as [`resolve`](super::resolve) gives.
    pub fn of_names(paths: Vec<Vec<Vec<String>>>) -> Self {
        assert!(paths.len() <= Self::MAX_PATHS, "a selection has too many paths");
        Self { paths, is_inverted: false }
    }

    /// All the other fields. Names then match exactly.
    pub fn inverted(self) -> Self {
        Self { is_inverted: !self.is_inverted, ..self }
    }

    pub(super) fn root(&self) -> Scope {
        if self.paths.iter().any(Vec::is_empty) {
            return self.at_end();
        }
        let paths = (0..self.paths.len()).fold(0, |all, index| all | 1 << index);
        Scope::OnTheWay { paths, step: 0 }
    }

    /// The scope of a field, whose parent has the scope `parent`.
    pub(super) fn field(&self, parent: Scope, name: &str, aliases: &[String]) -> Scope {
        let aliases = if self.is_inverted { &[] } else { aliases };
        self.advance(parent, |wanted| wanted == name || aliases.iter().any(|alias| alias == wanted))
    }

    /// Whether a payload must have fields, because the paths could miss some that are hidden in it.
    pub(super) fn needs_fields(&self) -> bool {
        !self.is_inverted && matches!(self.root(), Scope::OnTheWay { .. })
    }

    /// The same in JSON, where a consumer may read a name in any spelling, and `a.b` as nested.
    pub(super) fn json_member(&self, parent: Scope, name: &str) -> Scope {
        if self.is_inverted {
            return self.field(parent, name, &[]);
        }
        name.split('.')
            .fold(parent, |scope, name| self.advance(scope, |it| is_spelling_of(it, name)))
    }

    fn advance(&self, parent: Scope, matches: impl Fn(&str) -> bool) -> Scope {
        let Scope::OnTheWay { paths, step } = parent else { return parent };
        let mut onward = 0;
        for (index, path) in self.paths.iter().enumerate() {
            if paths >> index & 1 == 1 && path[step].iter().any(|name| matches(name)) {
                if step + 1 == path.len() {
                    return self.at_end();
                }
                onward |= 1 << index;
            }
        }
        match onward {
            0 if self.is_inverted => Scope::Selected,
            0 => Scope::Untouched,
            paths => Scope::OnTheWay { paths, step: step + 1 },
        }
    }

    fn at_end(&self) -> Scope {
        if self.is_inverted { Scope::Untouched } else { Scope::Selected }
    }
}

/// Where a field stands in a selection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    Untouched,
    Selected,
    /// These paths, one to a bit, go on into the field with this step.
    OnTheWay {
        paths: u128,
        step: usize,
    },
}

/// What to do with a selected field.
#[derive(Clone, Debug)]
pub enum Edit<'a> {
    Keep,
    /// Leaves the field out where the schema allows that, or makes it null. Failing both, it gets
    /// an empty value of its type.
    Blank,
    /// The rewrite fails if the field's type cannot hold the value.
    Set(Value<'a>),
    /// The field is blanked if its type cannot hold the value.
    SetOrBlank(Value<'a>),
    /// Asks again for each item of a list. Anything else is blanked.
    EachItem,
}

/// What a format's writer does with a field.
pub(super) enum Action<'a> {
    Copy,
    /// Writes the object or the list anew, and asks about what is in it.
    Enter,
    Blank,
    Set {
        value: Value<'a>,
        may_blank: bool,
    },
}

pub(super) struct Editor<'a, 'v> {
    pub selection: &'a Selection,
    pub edit: &'a mut dyn FnMut(&Value) -> Edit<'v>,
}

impl<'v> Editor<'_, 'v> {
    /// `read` is only called for a field that the selection concerns.
    #[inline]
    pub fn action<'r>(
        &mut self,
        scope: Scope,
        read: impl FnOnce() -> Result<Value<'r>>,
    ) -> Result<Action<'v>> {
        if scope == Scope::Untouched { Ok(Action::Copy) } else { Ok(self.decide(scope, &read()?)) }
    }

    /// Whether a field that a payload leaves out is asked about, with its default value.
    pub fn asks_about_defaults(&self) -> bool {
        !self.selection.is_inverted
    }

    fn decide(&mut self, scope: Scope, value: &Value) -> Action<'v> {
        match value {
            _ if scope == Scope::Selected => {}
            Value::Object(_) | Value::List(_) => return Action::Enter,
            // A path expects more here, so this is not one of the fields that it spares.
            _ if self.selection.is_inverted => {}
            _ => return Action::Copy,
        }
        match (self.edit)(value) {
            Edit::Keep => Action::Copy,
            Edit::EachItem if matches!(value, Value::List(_)) => Action::Enter,
            Edit::Blank | Edit::EachItem => Action::Blank,
            Edit::Set(value) => Action::Set { value, may_blank: false },
            Edit::SetOrBlank(value) => Action::Set { value, may_blank: true },
        }
    }
}

pub(super) fn does_not_fit() -> Unreadable {
    Unreadable::new("the field's type cannot hold its new value")
}
