//! Finds the parts of an expression that could work for no record.

use std::collections::BTreeSet;
use std::rc::Rc;

use tidegate_sdk::fields::{Form, Scalar, Schema, Shape, list_names};

use crate::fault::Mistake;
use crate::operators::Operator;
use crate::syntax::{Expr, Loop, Node, Variable};
use crate::value::Kinds;

const HEADER: Kinds = Kinds::TEXT.or(Kinds::NULL);

/// What is known of a value before there is a record.
#[derive(Clone)]
struct Type<'s> {
    kinds: Kinds,
    /// Its types in the versions of the schema, if it comes from one.
    shapes: Vec<Shape<'s>>,
}

impl From<Kinds> for Type<'_> {
    fn from(kinds: Kinds) -> Self {
        Self { kinds, shapes: Vec::new() }
    }
}

impl<'s> Type<'s> {
    fn of(mut shapes: Vec<Shape<'s>>) -> Self {
        let mut seen = BTreeSet::new();
        shapes.retain(|shape| seen.insert(shape.identity()));
        let mut new = Self { kinds: Kinds::NONE, shapes };
        let kinds = new.forms().map(|form| match form {
            Form::Any => Kinds::ANY,
            Form::Scalar(Scalar::Null) => Kinds::NULL,
            Form::Scalar(Scalar::Bool) => Kinds::BOOL,
            Form::Scalar(Scalar::Number) => Kinds::NUMBER,
            Form::Scalar(Scalar::String) | Form::Enum { has_numbers: false, .. } => Kinds::STRING,
            Form::Scalar(Scalar::Bytes) => Kinds::BYTES,
            Form::Scalar(Scalar::Timestamp) => Kinds::TIMESTAMP,
            Form::Scalar(Scalar::Duration) => Kinds::DURATION,
            Form::Enum { .. } => Kinds::STRING | Kinds::INT,
            Form::List(_) => Kinds::LIST,
            Form::Map(_) | Form::Record { .. } => Kinds::MAP,
        });
        new.kinds = kinds.reduce(Kinds::or).unwrap_or(Kinds::ANY);
        new
    }

    fn forms(&self) -> impl Iterator<Item = Form<'s>> {
        self.shapes.iter().flat_map(|shape| shape.forms())
    }

    /// An item of a list. It could be anything if this may be a map, whose keys a loop gets.
    fn item(&self) -> Self {
        let items = self
            .forms()
            .filter_map(|form| if let Form::List(item) = form { Some(item) } else { None });
        Self::of(items.filter(|_| !self.kinds.meets(Kinds::MAP)).collect())
    }

    fn field(&self, at: usize, name: &str) -> Result<Self, Mistake> {
        if !self.kinds.meets(Kinds::MAP) {
            let hint =
                if self.kinds.meets(Kinds::LIST) { "; use `all` or `exists` on it" } else { "" };
            return Err(Mistake::new(at, format!("{} has no field `{name}`{hint}", self.kinds)));
        }
        let (mut found, mut others) = (Vec::new(), Vec::new());
        for form in self.forms() {
            match form {
                Form::Any => return Ok(Kinds::ANY.into()),
                Form::Map(values) => found.push(values),
                Form::Record { members, .. } => {
                    others.extend(members.iter().map(|it| it.name));
                    found.extend(
                        members
                            .iter()
                            .filter(|it| it.names().any(|it| it == name))
                            .map(|it| it.shape),
                    );
                }
                _ => {}
            }
        }
        if found.is_empty() && !self.shapes.is_empty() {
            let others = list_names(others);
            return Err(Mistake::new(
                at,
                format!(
                    "no version of the schema has a field `{name}` there; the fields are {others}"
                ),
            ));
        }
        Ok(Self::of(found))
    }

    /// Those of all its versions, if it is an enum in each.
    fn symbols(&self) -> Vec<&'s str> {
        let mut all = Vec::new();
        for form in self.forms() {
            match form {
                Form::Enum { symbols, .. } => all.extend(symbols),
                Form::Scalar(Scalar::Null) => {}
                _ => return Vec::new(),
            }
        }
        all
    }

    fn can_equal(&self, other: &Self) -> bool {
        const CLASSES: [Kinds; 8] = [
            Kinds::NUMBER,
            Kinds::TEXT,
            Kinds::BOOL,
            Kinds::TIMESTAMP,
            Kinds::DURATION,
            Kinds::LIST,
            Kinds::MAP,
            Kinds::TYPE,
        ];
        [self.kinds, other.kinds].contains(&Kinds::NULL)
            || CLASSES.into_iter().any(|it| self.kinds.meets(it) && other.kinds.meets(it))
    }

    /// Refuses a string that an enum is compared with, if it is none of its symbols.
    fn check_symbol(&self, other: &Expr) -> Result<(), Mistake> {
        let Some(given) = other.constant().and_then(|it| it.text()) else { return Ok(()) };
        let all = self.symbols();
        if all.is_empty() || all.contains(&given) {
            return Ok(());
        }
        Err(Mistake::new(
            other.at,
            format!("no version of the enum has `{given}`; its symbols are {}", list_names(all)),
        ))
    }
}

pub struct Checker<'s> {
    key: Type<'s>,
    value: Type<'s>,
    locals: Vec<Type<'s>>,
}

impl<'s> Checker<'s> {
    /// Takes the versions of the key's schema and of the value's. With none, any field may exist.
    pub fn new(keys: &'s [Rc<Schema>], values: &'s [Rc<Schema>]) -> Self {
        let of = |versions: &'s [Rc<Schema>]| {
            Type::of(versions.iter().flat_map(|it| it.roots()).collect())
        };
        Self { key: of(keys), value: of(values), locals: Vec::new() }
    }

    pub fn kinds(&mut self, expr: &Expr) -> Result<Kinds, Mistake> {
        self.check(expr).map(|it| it.kinds)
    }

    fn expect(&mut self, expr: &Expr, wanted: Kinds) -> Result<Type<'s>, Mistake> {
        let found = self.check(expr)?;
        if found.kinds.meets(wanted) {
            Ok(found)
        } else {
            Err(Mistake::new(expr.at, format!("expected {wanted}, not {}", found.kinds)))
        }
    }

    fn variable(&self, variable: Variable) -> Type<'s> {
        match variable {
            Variable::Key => self.key.clone(),
            Variable::Value => self.value.clone(),
            Variable::Headers | Variable::Claims => Kinds::MAP.into(),
            Variable::Timestamp => Kinds::TIMESTAMP.into(),
            Variable::Topic | Variable::Principal => Kinds::STRING.into(),
            Variable::Partition => Kinds::INT.into(),
        }
    }

    fn check(&mut self, expr: &Expr) -> Result<Type<'s>, Mistake> {
        let operands = &expr.operands[..];
        let kinds = match &expr.node {
            Node::Constant(value) => value.kind(),
            Node::Variable(variable) => return Ok(self.variable(*variable)),
            Node::Local(index) => return Ok(self.locals[*index].clone()),
            Node::Field(Variable::Headers, _) => HEADER,
            Node::Field(variable, name) => return self.variable(*variable).field(expr.at, name),
            Node::Select(name) => return self.check(&operands[0])?.field(expr.at, name),
            Node::Has(name) => {
                self.check(&operands[0])?.field(expr.at, name).map(|_| Kinds::BOOL)?
            }
            Node::Not | Node::Logic { .. } => {
                operands.iter().try_for_each(|it| self.expect(it, Kinds::BOOL).map(drop))?;
                Kinds::BOOL
            }
            Node::Negate => self.expect(&operands[0], Kinds::NUMBER)?.kinds,
            Node::Binary(Operator::In) => {
                self.membership(&operands[0], &operands[1]).map(|()| Kinds::BOOL)?
            }
            Node::Binary(operator) => return self.binary(expr, *operator),
            Node::Conditional => {
                self.expect(&operands[0], Kinds::BOOL)?;
                self.kinds(&operands[1])? | self.kinds(&operands[2])?
            }
            Node::List | Node::Map => {
                operands.iter().try_for_each(|it| self.check(it).map(drop))?;
                if matches!(expr.node, Node::List) { Kinds::LIST } else { Kinds::MAP }
            }
            Node::Call(function) => {
                operands
                    .iter()
                    .zip(function.takes)
                    .try_for_each(|(it, takes)| self.expect(it, *takes).map(drop))?;
                function.gives
            }
            Node::Matches(_) => self.expect(&operands[0], Kinds::STRING).map(|_| Kinds::BOOL)?,
            Node::Loop(kind) => return self.check_loop(*kind, operands),
        };
        Ok(kinds.into())
    }

    fn check_loop(&mut self, kind: Loop, operands: &[Expr]) -> Result<Type<'s>, Mistake> {
        let range = self.expect(&operands[0], Kinds::NESTED)?;
        self.locals.push(range.item());
        for (index, operand) in operands.iter().enumerate().skip(1) {
            let is_result = kind == Loop::Map && index + 1 == operands.len();
            self.expect(operand, if is_result { Kinds::ANY } else { Kinds::BOOL })?;
        }
        self.locals.pop();
        Ok(match kind {
            Loop::Filter if !range.kinds.meets(Kinds::MAP) => range,
            Loop::Filter | Loop::Map => Kinds::LIST.into(),
            Loop::All | Loop::Exists | Loop::ExistsOne => Kinds::BOOL.into(),
        })
    }

    fn membership(&mut self, wanted: &Expr, container: &Expr) -> Result<(), Mistake> {
        let left = self.check(wanted)?;
        let check_item = |item: Type, at: usize| {
            let never = || Mistake::new(at, format!("{} never equals {}", left.kinds, item.kinds));
            item.check_symbol(wanted)?;
            left.can_equal(&item).then_some(()).ok_or_else(never)
        };
        if matches!(container.node, Node::Constant(_) | Node::List)
            && !container.operands.is_empty()
        {
            return container.operands.iter().try_for_each(|item| {
                left.check_symbol(item)?;
                check_item(self.check(item)?, item.at)
            });
        }
        let right = self.expect(container, Kinds::NESTED)?;
        match wanted.constant().and_then(|it| it.text()) {
            Some(name) if !right.kinds.meets(Kinds::LIST) => right.field(wanted.at, name).map(drop),
            _ => check_item(right.item(), wanted.at),
        }
    }

    fn binary(&mut self, expr: &Expr, operator: Operator) -> Result<Type<'s>, Mistake> {
        let (first, second) = (&expr.operands[0], &expr.operands[1]);
        let (left, right) = (self.check(first)?, self.check(second)?);
        let both = |kinds: Kinds| left.kinds.meets(kinds) && right.kinds.meets(kinds);
        let all_of =
            |classes: &[Kinds]| classes.iter().copied().filter(|it| both(*it)).reduce(Kinds::or);
        let kinds = match operator {
            Operator::Index => match second.constant().and_then(|it| it.text()) {
                Some(_) if matches!(first.node, Node::Variable(Variable::Headers)) => Some(HEADER),
                Some(name) => return left.field(second.at, name),
                None if left.kinds.meets(Kinds::NESTED) => return Ok(left.item()),
                None => None,
            },
            Operator::In => unreachable!("it is checked as a membership"),
            Operator::Equal | Operator::NotEqual => {
                left.check_symbol(second)?;
                right.check_symbol(first)?;
                left.can_equal(&right).then_some(Kinds::BOOL)
            }
            Operator::Less
            | Operator::LessOrEqual
            | Operator::Greater
            | Operator::GreaterOrEqual
                if both(Kinds::TEXT)
                    && !both(Kinds::NUMBER)
                    && [&left, &right].iter().any(|it| !it.symbols().is_empty()) =>
            {
                let reason = "an enum's symbols have no order; list them with `in [...]`, or use `string(...)` for the alphabet's";
                return Err(Mistake::new(expr.at, reason));
            }
            Operator::Less
            | Operator::LessOrEqual
            | Operator::Greater
            | Operator::GreaterOrEqual => all_of(&[
                Kinds::NUMBER,
                Kinds::TEXT,
                Kinds::BOOL,
                Kinds::TIMESTAMP,
                Kinds::DURATION,
            ])
            .map(|_| Kinds::BOOL),
            Operator::Add => all_of(&[Kinds::NUMBER, Kinds::TEXT, Kinds::TIME, Kinds::LIST]),
            Operator::Subtract => all_of(&[Kinds::NUMBER, Kinds::TIME]),
            Operator::Multiply | Operator::Divide | Operator::Remainder => all_of(&[Kinds::NUMBER]),
        };
        let mismatch = || {
            Mistake::new(
                expr.at,
                format!("the operator does not take {} and {}", left.kinds, right.kinds),
            )
        };
        kinds.map(Type::from).ok_or_else(mismatch)
    }
}
