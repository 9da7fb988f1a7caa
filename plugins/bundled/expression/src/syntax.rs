//! The tree of a parsed expression.

use regex_lite::Regex;

use crate::functions::Function;
use crate::operators::Operator;
use crate::value::Val;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Variable {
    Key,
    Value,
    Headers,
    Timestamp,
    Topic,
    Partition,
    Principal,
    Claims,
}

impl Variable {
    pub const ALL: [(&str, Self); 8] = [
        ("key", Self::Key),
        ("value", Self::Value),
        ("headers", Self::Headers),
        ("timestamp", Self::Timestamp),
        ("topic", Self::Topic),
        ("partition", Self::Partition),
        ("principal", Self::Principal),
        ("claims", Self::Claims),
    ];
}

pub struct Expr {
    /// The offset in bytes of its operator or its name.
    pub at: usize,
    /// The most levels below it.
    pub height: u32,
    /// How many variables of loops it needs, counted from the outermost.
    pub scope: usize,
    pub node: Node,
    pub operands: Vec<Expr>,
}

pub enum Node {
    Constant(Val<'static>),
    Variable(Variable),
    /// A field of a variable. It is what most expressions read, so it takes only one step.
    Field(Variable, String),
    /// The variable of a loop, counted from the outermost.
    Local(usize),
    Select(String),
    Has(String),
    Not,
    Negate,
    Binary(Operator),
    /// Any number of operands. It is true for `||`, and is the value that decides the result.
    Logic {
        decisive: bool,
    },
    Conditional,
    List,
    /// Keys and values in turn.
    Map,
    Call(&'static Function),
    /// `matches` with a constant pattern.
    Matches(Regex),
    /// The operands are the range, then the condition, the result or both.
    Loop(Loop),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loop {
    All,
    Exists,
    ExistsOne,
    Filter,
    Map,
}

impl Expr {
    pub fn any(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        test(self) || self.operands.iter().any(|it| it.any(test))
    }

    pub fn constant(&self) -> Option<&Val<'static>> {
        if let Node::Constant(value) = &self.node { Some(value) } else { None }
    }
}
