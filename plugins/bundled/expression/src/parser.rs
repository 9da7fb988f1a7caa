//! Parses an expression, resolves its names, and works out its constant parts.

use crate::fault::{Cause, Mistake};
use crate::functions::{self, FUNCTIONS};
use crate::lexer::{Token, tokens};
use crate::operators::Operator;
use crate::syntax::{Expr, Loop, Node, Variable};
use crate::time;
use crate::value::{Budget, Kinds, Val};

const MAX_BYTES: usize = 16 << 10;
const MAX_DEPTH: u32 = 64;
const TOO_DEEP: &str = "the expression is nested more than 64 levels deep";

/// From the loosest to the tightest.
const OPERATORS: [&[(&str, Operator)]; 3] = [
    &[
        ("==", Operator::Equal),
        ("!=", Operator::NotEqual),
        ("<", Operator::Less),
        ("<=", Operator::LessOrEqual),
        (">", Operator::Greater),
        (">=", Operator::GreaterOrEqual),
        ("in", Operator::In),
    ],
    &[("+", Operator::Add), ("-", Operator::Subtract)],
    &[("*", Operator::Multiply), ("/", Operator::Divide), ("%", Operator::Remainder)],
];

type Parsed = Result<Expr, Mistake>;

pub fn parse(text: &str) -> Parsed {
    if text.len() > MAX_BYTES {
        return Err(Mistake::new(0, "the expression is longer than 16 KiB"));
    }
    let mut parser = Parser { tokens: tokens(text)?, next: 0, locals: Vec::new(), depth: 0 };
    let root = parser.expression()?;
    match parser.peek() {
        Token::End => Ok(root),
        Token::Name("and" | "or" | "AND" | "OR") => {
            Err(parser.mistake("write `&&` for and, and `||` for or"))
        }
        _ => Err(parser.mistake("expected an operator, or the end")),
    }
}

fn build(at: usize, node: Node, operands: Vec<Expr>) -> Parsed {
    let height = operands.iter().map(|it| it.height + 1).max().unwrap_or(0);
    if height > MAX_DEPTH {
        return Err(Mistake::new(at, TOO_DEEP));
    }
    let scope = match node {
        Node::Local(index) => index + 1,
        _ => operands.iter().map(|it| it.scope).max().unwrap_or(0),
    };
    Ok(Expr { at, height, scope, node, operands })
}

fn constant(at: usize, value: Val<'static>) -> Parsed {
    build(at, Node::Constant(value), Vec::new())
}

fn constants(operands: &[Expr]) -> Option<Vec<Val<'static>>> {
    operands.iter().map(|it| it.constant().cloned()).collect()
}

struct Parser<'a> {
    tokens: Vec<(usize, Token<'a>)>,
    next: usize,
    locals: Vec<&'a str>,
    depth: u32,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> &Token<'a> {
        &self.tokens[self.next].1
    }

    fn at(&self) -> usize {
        self.tokens[self.next].0
    }

    fn take(&mut self) -> Token<'a> {
        let token = self.peek().clone();
        self.next = (self.next + 1).min(self.tokens.len() - 1);
        token
    }

    fn mistake(&self, reason: impl Into<String>) -> Mistake {
        Mistake::new(self.at(), reason)
    }

    fn skip(&mut self, symbol: &str) -> bool {
        let is_next = matches!(self.peek(), Token::Symbol(next) if *next == symbol);
        self.next += usize::from(is_next);
        is_next
    }

    fn expect(&mut self, symbol: &str) -> Result<(), Mistake> {
        if self.skip(symbol) { Ok(()) } else { Err(self.mistake(format!("expected `{symbol}`"))) }
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Parsed) -> Parsed {
        if self.depth == MAX_DEPTH {
            return Err(self.mistake(TOO_DEEP));
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn expression(&mut self) -> Parsed {
        self.nested(|parser| {
            let (condition, at) = (parser.logic(true)?, parser.at());
            if !parser.skip("?") {
                return Ok(condition);
            }
            let then = parser.logic(true)?;
            parser.expect(":")?;
            build(at, Node::Conditional, vec![condition, then, parser.expression()?])
        })
    }

    fn logic(&mut self, decisive: bool) -> Parsed {
        let operand =
            |parser: &mut Self| if decisive { parser.logic(false) } else { parser.binary(0) };
        let (mut operands, at) = (vec![operand(self)?], self.at());
        while self.skip(if decisive { "||" } else { "&&" }) {
            operands.push(operand(self)?);
        }
        if operands.len() == 1 {
            Ok(operands.remove(0))
        } else {
            build(at, Node::Logic { decisive }, operands)
        }
    }

    fn binary(&mut self, level: usize) -> Parsed {
        let Some(operators) = OPERATORS.get(level) else { return self.unary() };
        let mut left = self.binary(level + 1)?;
        loop {
            let at = self.at();
            let Some((_, operator)) = operators.iter().find(|(symbol, _)| self.skip(symbol)) else {
                return Ok(left);
            };
            left = build(at, Node::Binary(*operator), vec![left, self.binary(level + 1)?])?;
        }
    }

    fn unary(&mut self) -> Parsed {
        let at = self.at();
        if self.skip("!") {
            return build(at, Node::Not, vec![self.nested(Self::unary)?]);
        }
        let primary = if !self.skip("-") {
            self.primary()?
        } else if let Token::Integer(magnitude) = *self.peek() {
            self.take();
            integer(at, -i128::from(magnitude))?
        } else {
            return build(at, Node::Negate, vec![self.nested(Self::unary)?]);
        };
        self.members(primary)
    }

    fn members(&mut self, mut target: Expr) -> Parsed {
        loop {
            let at = self.at();
            if self.skip("[") {
                target =
                    build(at, Node::Binary(Operator::Index), vec![target, self.expression()?])?;
                self.expect("]")?;
            } else if self.skip(".") {
                let at = self.at();
                let (Token::Name(name) | Token::Quoted(name)) = self.take() else {
                    return Err(Mistake::new(at, "expected a field's name"));
                };
                target = match target.node {
                    _ if self.skip("(") => self.method(at, name, target)?,
                    Node::Variable(variable) => {
                        build(at, Node::Field(variable, name.into()), Vec::new())?
                    }
                    _ => build(at, Node::Select(name.into()), vec![target])?,
                };
            } else {
                return Ok(target);
            }
        }
    }

    fn primary(&mut self) -> Parsed {
        let at = self.at();
        match self.take() {
            Token::Literal(value) => constant(at, value),
            Token::Integer(magnitude) => integer(at, magnitude.into()),
            Token::Name(name) if self.skip("(") => call(at, name, self.list(Vec::new(), ")")?),
            Token::Name(name) => self.variable(at, name),
            Token::Symbol("(") => {
                let inner = self.expression()?;
                self.expect(")").map(|()| inner)
            }
            Token::Symbol("[") => {
                let items = self.list(Vec::new(), "]")?;
                match constants(&items) {
                    // It keeps its items, for the checker.
                    Some(values) => build(at, Node::Constant(Val::List(values.into())), items),
                    None => build(at, Node::List, items),
                }
            }
            Token::Symbol("{") => {
                let mut operands = Vec::new();
                self.separated("}", &mut |parser| {
                    operands.push(parser.expression()?);
                    parser.expect(":")?;
                    operands.push(parser.expression()?);
                    Ok(())
                })?;
                build(at, Node::Map, operands)
            }
            _ => Err(Mistake::new(at, "expected a value")),
        }
    }

    fn separated(
        &mut self,
        close: &str,
        item: &mut dyn FnMut(&mut Self) -> Result<(), Mistake>,
    ) -> Result<(), Mistake> {
        while !self.skip(close) {
            item(self)?;
            if !self.skip(",") {
                return self.expect(close);
            }
        }
        Ok(())
    }

    /// Adds expressions to `items`, up to the closing bracket.
    fn list(&mut self, mut items: Vec<Expr>, close: &str) -> Result<Vec<Expr>, Mistake> {
        self.separated(close, &mut |parser| parser.expression().map(|item| items.push(item)))?;
        Ok(items)
    }

    fn variable(&self, at: usize, name: &str) -> Parsed {
        let local = self.locals.iter().rposition(|it| *it == name).map(Node::Local);
        let global = Variable::ALL.iter().find(|it| it.0 == name).map(|it| Node::Variable(it.1));
        let node =
            local.or(global).or_else(|| Kinds::named(name).map(|it| Node::Constant(Val::Type(it))));
        let unknown = || {
            let all = Variable::ALL.map(|it| it.0).join(", ");
            Mistake::new(
                at,
                format!(
                    "there is no variable `{name}`; there are {all}, so a field is `value.{name}`"
                ),
            )
        };
        build(at, node.ok_or_else(unknown)?, Vec::new())
    }

    fn method(&mut self, at: usize, name: &str, target: Expr) -> Parsed {
        let kind = match name {
            "all" => Loop::All,
            "exists" => Loop::Exists,
            "exists_one" => Loop::ExistsOne,
            "filter" => Loop::Filter,
            "map" => Loop::Map,
            _ => return call(at, name, self.list(vec![target], ")")?),
        };
        let usage =
            || Mistake::new(at, format!("write `{name}` as in `list.{name}(item, item > 0)`"));
        let (Token::Name(local), true) = (self.take(), self.skip(",")) else { return Err(usage()) };
        self.locals.push(local);
        let operands = self.list(vec![target], ")")?;
        self.locals.pop();
        match (kind, operands.len()) {
            (_, 2) | (Loop::Map, 3) => build(at, Node::Loop(kind), operands),
            _ => Err(usage()),
        }
    }
}

fn integer(at: usize, value: i128) -> Parsed {
    let too_large = |_| Mistake::new(at, "the number is too large for an int; end it with `u`");
    constant(at, Val::Int(value.try_into().map_err(too_large)?))
}

fn has(at: usize, mut arguments: Vec<Expr>) -> Parsed {
    match arguments.pop().filter(|_| arguments.is_empty()) {
        Some(Expr { at, node: Node::Select(name), operands, .. }) => {
            build(at, Node::Has(name), operands)
        }
        Some(Expr { at, node: Node::Field(variable, name), .. }) => {
            build(at, Node::Has(name), vec![build(at, Node::Variable(variable), Vec::new())?])
        }
        _ => Err(Mistake::new(at, "`has` takes one field, as in `has(value.email)`")),
    }
}

fn call(at: usize, name: &str, mut arguments: Vec<Expr>) -> Parsed {
    if name == "has" {
        return has(at, arguments);
    }
    let Some(function) = FUNCTIONS.iter().find(|it| it.name == name) else {
        return Err(Mistake::new(at, format!("there is no function `{name}`")));
    };
    let most = function.takes.len();
    if !(most - function.optional..=most).contains(&arguments.len()) {
        return Err(Mistake::new(at, format!("`{name}` has the wrong number of arguments")));
    }
    // `dyn` is there to hide a type from the checker.
    if let Some(values) = constants(&arguments).filter(|_| name != "dyn") {
        return match function
            .call(&values, &mut Budget::for_record(MAX_BYTES))
            .map_err(|fault| *fault.0)
        {
            Ok(value) => constant(at, value),
            Err(Cause::Undefined { reason, .. }) => Err(Mistake::new(at, reason)),
            Err(_) => Err(Mistake::new(at, "the call costs too much")),
        };
    }
    match arguments.get(1).and_then(|it| Some((it.at, it.constant()?.text()?))) {
        Some((place, text)) if name == "matches" => {
            let pattern = functions::pattern(text)
                .map_err(|why| Mistake::new(place, format!("the pattern is not valid: {why}")))?;
            arguments.pop();
            build(at, Node::Matches(pattern), arguments)
        }
        Some((place, zone))
            if function.takes[0].meets(Kinds::TIMESTAMP) && time::parse_zone(zone).is_none() =>
        {
            Err(Mistake::new(place, functions::ZONES))
        }
        _ => build(at, Node::Call(function), arguments),
    }
}
