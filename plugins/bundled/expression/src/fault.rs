//! What can go wrong: a mistake in an expression, or a fault in one evaluation.

use std::borrow::Cow;

pub struct Mistake {
    /// The offset in bytes into the expression.
    at: usize,
    reason: String,
}

impl Mistake {
    #[inline(never)]
    pub fn new(at: usize, reason: impl Into<String>) -> Self {
        Self { at, reason: reason.into() }
    }

    pub fn explain(&self, text: &str) -> String {
        let near: String = text[self.at..].lines().next().unwrap_or("").chars().take(20).collect();
        let near = if near.is_empty() { "the end".into() } else { format!("`{near}`") };
        format!("{} ({near}): {}", position(text, self.at), self.reason)
    }
}

pub fn position(text: &str, at: usize) -> String {
    let column = text[..at].rsplit('\n').next().map_or(0, |line| line.chars().count()) + 1;
    match text[..at].matches('\n').count() {
        0 => format!("at column {column}"),
        breaks => format!("at line {}, column {column}", breaks + 1),
    }
}

/// Boxed, so that it adds nothing to the size of a result.
pub struct Fault(pub Box<Cause>);

pub enum Cause {
    /// A field of a tombstone's value, which is neither there nor missing.
    Tombstone,
    /// It ends the evaluation, where `&&` and `||` can overrule the others.
    Unreadable(String),
    Undefined {
        at: Option<usize>,
        reason: Cow<'static, str>,
    },
}

pub type Outcome<T> = Result<T, Fault>;

impl Fault {
    #[cold]
    pub fn tombstone() -> Self {
        Self(Box::new(Cause::Tombstone))
    }

    #[cold]
    pub fn unreadable(reason: String) -> Self {
        Self(Box::new(Cause::Unreadable(reason)))
    }

    #[cold]
    #[inline(never)]
    pub fn undefined(reason: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new(Cause::Undefined { at: None, reason: reason.into() }))
    }

    /// Sets the position, unless an inner part of the expression has.
    #[cold]
    pub fn at(mut self, position: usize) -> Self {
        if let Cause::Undefined { at, .. } = &mut *self.0 {
            at.get_or_insert(position);
        }
        self
    }
}

impl From<tidegate_sdk::fields::Unreadable> for Fault {
    #[cold]
    fn from(why: tidegate_sdk::fields::Unreadable) -> Self {
        Self::unreadable(format!("the record cannot be read: {why}"))
    }
}

pub fn or_undefined<T>(value: Option<T>, reason: &'static str) -> Outcome<T> {
    value.ok_or_else(|| Fault::undefined(reason))
}
