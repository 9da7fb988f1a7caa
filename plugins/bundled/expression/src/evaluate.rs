//! Evaluates an expression for one record.

use std::collections::BTreeMap;
use std::rc::Rc;

use tidegate_sdk::fields::Part;

use crate::fault::{Cause, Fault, Outcome};
use crate::functions;
use crate::input::Input;
use crate::operators::{self, Operator};
use crate::syntax::{Expr, Loop, Node, Variable};
use crate::value::{Budget, Kinds, Val};

pub struct Evaluator<'e, 'a> {
    input: &'e Input<'a>,
    locals: Vec<Val<'e>>,
    /// The parts of a loop's body that are the same in each round, by their scope and address.
    invariants: BTreeMap<(usize, *const Expr), Val<'e>>,
    budget: Budget,
}

/// Combines the operands of `&&` or `||`, or the rounds of `all` or `exists`. As CEL says, one that
/// decides the result overrules the errors of the others.
struct Verdict {
    decisive: bool,
    fault: Option<Fault>,
}

impl Verdict {
    /// Returns whether the result is decided.
    #[inline]
    fn add(&mut self, operand: Outcome<bool>) -> Outcome<bool> {
        match operand {
            Ok(flag) => return Ok(flag == self.decisive),
            Err(fault) if matches!(*fault.0, Cause::Unreadable(_)) => return Err(fault),
            // A tombstone's field could have made `||` true, but could not have saved `&&`.
            Err(fault)
                if self.fault.is_none()
                    || matches!(*fault.0, Cause::Tombstone) == self.decisive =>
            {
                self.fault = Some(fault)
            }
            Err(_) => {}
        }
        Ok(false)
    }

    fn undecided<'e>(self) -> Outcome<Val<'e>> {
        self.fault.map_or(Ok(Val::Bool(!self.decisive)), Err)
    }
}

#[cold]
fn no_field(name: &str) -> Fault {
    Fault::undefined(format!("there is no field `{name}`"))
}

impl<'e, 'a> Evaluator<'e, 'a> {
    #[inline]
    pub fn new(input: &'e Input<'a>) -> Self {
        let budget = Budget::for_record(input.record.size_bytes());
        Self { input, locals: Vec::new(), invariants: BTreeMap::new(), budget }
    }

    #[inline]
    pub fn evaluate(&mut self, expr: &'e Expr) -> Outcome<Val<'e>> {
        self.budget.spend(1)?;
        match &expr.node {
            Node::Constant(value) => Ok(value.lend()),
            _ if expr.scope < self.locals.len() => self.invariant(expr),
            _ => self.work_out(expr),
        }
    }

    /// Finding a field reads its whole parent, so to do that in each round would be quadratic.
    #[inline(never)]
    fn invariant(&mut self, expr: &'e Expr) -> Outcome<Val<'e>> {
        let place = (expr.scope, std::ptr::from_ref(expr));
        if let Some(value) = self.invariants.get(&place) {
            return self.budget.read(value.owned_bytes()).map(|()| value.clone());
        }
        let value = self.work_out(expr)?;
        self.budget.keep(size_of::<Val>() + value.owned_bytes())?;
        self.invariants.insert(place, value.clone());
        Ok(value)
    }

    /// The commonest nodes are here, and the rest are out of line to keep this frame small.
    fn work_out(&mut self, expr: &'e Expr) -> Outcome<Val<'e>> {
        let outcome = match (&expr.node, &expr.operands[..]) {
            (Node::Field(variable, name), _) => self.field(*variable, name),
            (Node::Binary(operator), [left, right])
                if *operator != Operator::Index && *operator != Operator::In =>
            {
                let (left, right) = (self.evaluate(left)?, self.evaluate(right)?);
                self.apply(*operator, &expr.operands, left, right)
            }
            _ => self.other(expr),
        };
        outcome.map_err(|fault| fault.at(expr.at))
    }

    #[inline]
    fn apply(
        &mut self,
        operator: Operator,
        operands: &[Expr],
        mut left: Val<'e>,
        mut right: Val<'e>,
    ) -> Outcome<Val<'e>> {
        if matches!(operator, Operator::Equal | Operator::NotEqual)
            || operator == Operator::In && matches!(right, Val::List(_))
        {
            let are_constant = [0, 1].map(|it| operands[it].constant().is_some());
            self.input.number_symbols([&mut left, &mut right], are_constant, &mut self.budget)?;
        }
        operator.apply(&left, &right, &mut self.budget)
    }

    #[inline]
    fn field(&mut self, variable: Variable, name: &str) -> Outcome<Val<'e>> {
        if variable == Variable::Value && self.input.record.value.is_none() {
            return Err(Fault::tombstone());
        }
        let parent = self.variable(variable)?;
        self.select(&parent, name)
    }

    #[inline]
    fn select(&mut self, parent: &Val<'e>, name: &str) -> Outcome<Val<'e>> {
        let other = self.input.other_name(parent, name, &mut self.budget)?;
        operators::select(parent, other.as_deref().unwrap_or(name), &mut self.budget)?
            .ok_or_else(|| no_field(name))
    }

    fn has(&mut self, parent: &Val<'e>, name: &str) -> Outcome<Val<'e>> {
        let other = self.input.other_name(parent, name, &mut self.budget)?;
        operators::has(parent, other.as_deref().unwrap_or(name), &mut self.budget).map(Val::Bool)
    }

    #[inline(never)]
    fn other(&mut self, expr: &'e Expr) -> Outcome<Val<'e>> {
        let operands = &expr.operands[..];
        match &expr.node {
            Node::Constant(_) | Node::Field(..) => self.evaluate(expr),
            Node::Variable(variable) => self.variable(*variable),
            Node::Local(index) => {
                let local = self.locals[*index].clone();
                self.budget.read(local.bytes().map_or(0, <[u8]>::len)).map(|()| local)
            }
            Node::Select(name) => {
                let parent = self.container(&operands[0])?;
                self.select(&parent, name)
            }
            Node::Has(name) => {
                let parent = self.container(&operands[0])?;
                self.has(&parent, name)
            }
            Node::Not => Ok(Val::Bool(!self.condition(&operands[0])?)),
            Node::Negate => operators::negate(&self.container(&operands[0])?),
            Node::Binary(operator) => {
                let (left, right) = (self.container(&operands[0])?, self.container(&operands[1])?);
                // A name that comes from the record is not looked for in other versions.
                let name = |place: usize| operands[place].constant().and_then(Val::text);
                match (operator, name(0), name(1)) {
                    (Operator::Index, _, Some(name)) if matches!(left, Val::Object(_)) => {
                        self.select(&left, name)
                    }
                    (Operator::In, Some(name), _) if matches!(right, Val::Object(_)) => {
                        self.has(&right, name)
                    }
                    _ => self.apply(*operator, operands, left, right),
                }
            }
            Node::Logic { decisive } => {
                let mut verdict = Verdict { decisive: *decisive, fault: None };
                for operand in operands {
                    if verdict.add(self.condition(operand))? {
                        return Ok(Val::Bool(*decisive));
                    }
                }
                verdict.undecided()
            }
            Node::Conditional => match self.condition(&operands[0]) {
                Err(fault) if matches!(*fault.0, Cause::Tombstone) => self.either(&operands[1..]),
                condition => self.evaluate(&operands[if condition? { 1 } else { 2 }]),
            },
            Node::List => {
                let items =
                    operands.iter().map(|item| self.kept(item)).collect::<Outcome<Vec<_>>>()?;
                Ok(Val::List(items.into()))
            }
            Node::Map => self.map(operands),
            Node::Call(function) => {
                let mut arguments = [Val::Null, Val::Null, Val::Null];
                for (argument, operand) in arguments.iter_mut().zip(operands) {
                    *argument = match function.gives {
                        Kinds::TYPE => self.evaluate(operand)?,
                        _ => self.container(operand)?,
                    };
                }
                function.call(&arguments[..operands.len()], &mut self.budget)
            }
            Node::Matches(pattern) => {
                functions::matches(pattern, &self.container(&operands[0])?, &mut self.budget)
            }
            Node::Loop(kind) => self.run_loop(*kind, operands),
        }
    }

    #[inline]
    fn variable(&mut self, variable: Variable) -> Outcome<Val<'e>> {
        let Input { context, record, .. } = *self.input;
        Ok(match variable {
            Variable::Key | Variable::Value => {
                let part = if variable == Variable::Key { Part::Key } else { Part::Value };
                Val::from_field(self.input.root(part)?, &mut self.budget)?
            }
            Variable::Headers => Val::Headers(record),
            Variable::Timestamp => Val::Timestamp(i128::from(record.timestamp) * 1_000_000),
            Variable::Topic => Val::String(context.topic.into()),
            Variable::Partition => Val::Int(context.partition.into()),
            Variable::Principal => Val::String(context.principal.into()),
            Variable::Claims => self.claims()?,
        })
    }

    #[inline(never)]
    fn claims(&mut self) -> Outcome<Val<'e>> {
        Val::from_field(self.input.claims()?, &mut self.budget)
    }

    /// The value of a conditional that asks about a field of a tombstone, if its branches agree.
    fn either(&mut self, branches: &'e [Expr]) -> Outcome<Val<'e>> {
        let is_undefined = |fault: &Fault| matches!(*fault.0, Cause::Undefined { .. });
        match (self.evaluate(&branches[0]), self.evaluate(&branches[1])) {
            (Ok(one), Ok(other)) if operators::equal(&one, &other, &mut self.budget, 0)? => Ok(one),
            (Err(one), Err(other)) if is_undefined(&one) && is_undefined(&other) => Err(one),
            (Ok(Val::Bool(false)), Err(fault)) | (Err(fault), Ok(Val::Bool(false)))
                if is_undefined(&fault) =>
            {
                Err(fault)
            }
            (Err(fault), _) | (_, Err(fault)) if matches!(*fault.0, Cause::Unreadable(_)) => {
                Err(fault)
            }
            _ => Err(Fault::tombstone()),
        }
    }

    /// An operand that is looked into, which the value of a tombstone cannot be.
    fn container(&mut self, expr: &'e Expr) -> Outcome<Val<'e>> {
        match expr.node {
            Node::Variable(Variable::Value) if self.input.record.value.is_none() => {
                Err(Fault::tombstone())
            }
            _ => self.evaluate(expr),
        }
    }

    fn condition(&mut self, expr: &'e Expr) -> Outcome<bool> {
        match self.evaluate(expr)? {
            Val::Bool(flag) => Ok(flag),
            other => {
                Err(Fault::undefined(format!("expected a bool, not {}", other.kind())).at(expr.at))
            }
        }
    }

    /// A value that goes into a list or a map.
    fn kept(&mut self, expr: &'e Expr) -> Outcome<Val<'e>> {
        let value = self.evaluate(expr)?;
        self.budget.keep(size_of::<Val>() + value.bytes().map_or(0, <[u8]>::len)).map(|()| value)
    }

    fn map(&mut self, operands: &'e [Expr]) -> Outcome<Val<'e>> {
        let mut entries = Vec::new();
        for [key, value] in operands.as_chunks().0 {
            let key = self.kept(key)?;
            if !key.kind().meets(Kinds::INT | Kinds::UINT | Kinds::BOOL | Kinds::STRING) {
                return Err(Fault::undefined(format!("a map's key cannot be {}", key.kind())));
            }
            if operators::find(&entries, &key, &mut self.budget)?.is_some() {
                return Err(Fault::undefined("the map repeats a key"));
            }
            entries.push((key, self.kept(value)?));
        }
        Ok(Val::Map(entries.into()))
    }

    fn run_loop(&mut self, kind: Loop, operands: &'e [Expr]) -> Outcome<Val<'e>> {
        let items = match self.container(&operands[0])? {
            Val::List(items) => items,
            other => match other.entries(&mut self.budget)? {
                Some(entries) => Rc::new(entries.iter().map(|(key, _)| key.clone()).collect()),
                None => return Err(Fault::undefined(format!("{} has no items", other.kind()))),
            },
        };
        let depth = self.locals.len();
        let outcome = self.rounds(kind, &items, &operands[1..], depth);
        self.leave_scope(depth);
        outcome
    }

    /// Forgets all but the first `depth` locals, and what was worked out from them.
    fn leave_scope(&mut self, depth: usize) {
        self.locals.truncate(depth);
        while let Some(last) = self.invariants.last_entry().filter(|it| it.key().0 > depth) {
            last.remove();
        }
    }

    fn rounds(
        &mut self,
        kind: Loop,
        items: &[Val<'e>],
        body: &'e [Expr],
        depth: usize,
    ) -> Outcome<Val<'e>> {
        let mut verdict = Verdict { decisive: kind == Loop::Exists, fault: None };
        let mut results = Vec::new();
        for item in items {
            self.budget.read(item.bytes().map_or(0, <[u8]>::len))?;
            self.leave_scope(depth);
            self.locals.push(item.clone());
            match (kind, body) {
                (Loop::All | Loop::Exists, _) => {
                    if verdict.add(self.condition(&body[0]))? {
                        return Ok(Val::Bool(verdict.decisive));
                    }
                }
                (Loop::Map, [result]) => results.push(self.kept(result)?),
                _ if !self.condition(&body[0])? => {}
                (_, [_, result]) => results.push(self.kept(result)?),
                _ => results.push(self.budget.keep(size_of::<Val>()).map(|()| item.clone())?),
            }
        }
        match kind {
            Loop::All | Loop::Exists => verdict.undecided(),
            Loop::ExistsOne => Ok(Val::Bool(results.len() == 1)),
            Loop::Filter | Loop::Map => Ok(Val::List(results.into())),
        }
    }
}
