//! The Common Expression Language, evaluated over a record's bytes.
//!
//! The `cel` crate makes a module of 2.9 MB, has no decimals, and cannot check an expression before
//! it runs. This one decodes only the fields that an evaluation reaches.

mod check;
mod evaluate;
mod fault;
mod functions;
mod input;
mod lexer;
mod operators;
mod parser;
mod renames;
mod shortcut;
mod syntax;
mod time;
mod value;

use serde::Deserialize;
use tidegate_sdk::fields::{Part, Subject};
use tidegate_sdk::{Context, Record, Verbatim};

use crate::check::Checker;
use crate::fault::{Fault, Mistake};
use crate::renames::Renames;
use crate::shortcut::Shortcut;
pub use crate::syntax::Variable;
use crate::syntax::{Expr, Node};
use crate::value::{Kinds, Val};

/// What `plugin describe` says about the variables.
#[macro_export]
macro_rules! describe {
    ($purpose:literal) => {
        concat!(
            $purpose,
            " It is CEL, over key, value, headers, timestamp, topic, partition, principal and claims."
        )
    };
}

#[derive(Deserialize)]
#[serde(try_from = "Verbatim")]
pub struct Expression {
    text: String,
    root: Expr,
    shortcut: Option<Shortcut>,
    renames: Renames,
}

/// What a plugin needs an expression to give.
#[derive(Clone, Copy)]
pub enum Purpose {
    Condition,
    Key,
}

/// Why an expression has no value for a record. No text here quotes the record.
#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    /// The answer depends on a field of the value, and the record is a tombstone.
    Tombstone,
    /// The record is damaged, or costs too much.
    Unreadable(String),
    /// An error of CEL's own, such as a missing field.
    Undefined(String),
}

impl TryFrom<Verbatim> for Expression {
    type Error = String;

    fn try_from(Verbatim(text): Verbatim) -> Result<Self, String> {
        let root = parser::parse(&text).map_err(|mistake| mistake.explain(&text))?;
        Ok(Self { text, shortcut: Shortcut::of(&root), root, renames: Renames::default() })
    }
}

impl Expression {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn reads(&self, variable: Variable) -> bool {
        self.root.any(&|it| matches!(it.node, Node::Variable(found) | Node::Field(found, _) if found == variable))
    }

    /// Finds the mistakes that show without a record. With a topic, these include a field that no
    /// version of its schemas has.
    pub fn check(&self, purpose: Purpose, topic: Option<&str>) -> Result<(), String> {
        let versions = |part, variable| match topic {
            Some(topic) if self.reads(variable) => Subject::of_topic(topic, part).versions(),
            _ => Vec::new(),
        };
        let (keys, values) =
            (versions(Part::Key, Variable::Key), versions(Part::Value, Variable::Value));
        let (wanted, what) = match purpose {
            Purpose::Condition => (Kinds::BOOL, "true or false"),
            Purpose::Key => (Kinds::KEY, "a string, bytes, a number, a bool or a timestamp"),
        };
        let checked = Checker::new(&keys, &values).kinds(&self.root).and_then(|kinds| match kinds
            .meets(wanted)
        {
            true => Ok(()),
            false => Err(Mistake::new(
                self.root.at,
                format!("the expression gives {kinds}, and must give {what}"),
            )),
        });
        checked.map_err(|mistake| mistake.explain(&self.text))
    }

    #[inline]
    pub fn is_true(&self, context: &Context, record: &Record) -> Result<bool, Failure> {
        if let Some(shortcut) = &self.shortcut
            && let Some(flag) = shortcut.is_true(record)
        {
            return Ok(flag);
        }
        self.run(
            context,
            record,
            |value| if let Val::Bool(flag) = value { Some(flag) } else { None },
        )
    }

    /// Passes the expression's value to `hash`: bytes as they are, and anything else as text, so that
    /// a number is the same in every format. `None` for a null.
    pub fn hash<T>(
        &self,
        context: &Context,
        record: &Record,
        hash: fn(&[u8]) -> T,
    ) -> Result<Option<T>, Failure> {
        self.run(context, record, |value| match &value {
            Val::Null => Some(None),
            Val::Bytes(bytes) => Some(Some(hash(bytes))),
            Val::Decimal(decimal) => {
                let text = decimal.to_string();
                let shortest = if text.contains('.') {
                    text.trim_end_matches('0').trim_end_matches('.')
                } else {
                    &text
                };
                Some(Some(hash(shortest.as_bytes())))
            }
            _ => Some(Some(hash(functions::to_text(&value)?.as_bytes()))),
        })
    }

    #[inline(never)]
    fn run<T>(
        &self,
        context: &Context,
        record: &Record,
        take: impl FnOnce(Val) -> Option<T>,
    ) -> Result<T, Failure> {
        let input = input::Input::new(context, record, &self.renames);
        let outcome = evaluate::Evaluator::new(&input).evaluate(&self.root).and_then(|value| {
            let kinds = value.kind();
            take(value).ok_or_else(|| {
                Fault::undefined(format!("the expression gives {kinds}")).at(self.root.at)
            })
        });
        outcome.map_err(|fault| match *fault.0 {
            fault::Cause::Tombstone => Failure::Tombstone,
            fault::Cause::Unreadable(reason) => Failure::Unreadable(reason),
            fault::Cause::Undefined { at, reason } => Failure::Undefined(format!(
                "{}: {reason}",
                fault::position(&self.text, at.unwrap_or(0))
            )),
        })
    }
}
