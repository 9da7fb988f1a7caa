//! Decides the commonest conditions at half the cost of an evaluation: fields of the value against
//! constants, alone or joined by one of `&&` and `||`.
//!
//! It gives `None` for any other condition and on any fault, which an evaluation then explains.

use tidegate_sdk::Record;
use tidegate_sdk::fields::{IntegerField, Part, Payload, Value};

use crate::operators::Operator;
use crate::syntax::{Expr, Node, Variable};
use crate::value::{Budget, Val};

/// So few cannot use up an evaluation's budget together.
const MAX_COMPARISONS: usize = 16;

pub struct Shortcut {
    comparisons: Vec<Comparison>,
    /// The outcome of a comparison that decides the condition.
    decisive: bool,
}

struct Comparison {
    field: String,
    operator: Operator,
    constant: Val<'static>,
    /// The same two, if the constant is an integer.
    integers: Option<(IntegerField, i64)>,
}

impl Shortcut {
    pub fn of(root: &Expr) -> Option<Self> {
        let (operands, decisive) = match root.node {
            Node::Logic { decisive } => (&root.operands[..], decisive),
            _ => (std::slice::from_ref(root), true),
        };
        let comparisons = operands.iter().map(Comparison::of).collect::<Option<_>>()?;
        (operands.len() <= MAX_COMPARISONS).then_some(Self { comparisons, decisive })
    }

    #[inline(always)]
    pub fn is_true(&self, record: &Record) -> Option<bool> {
        for comparison in &self.comparisons {
            if comparison.holds(record)? == self.decisive {
                return Some(self.decisive);
            }
        }
        Some(!self.decisive)
    }
}

impl Comparison {
    fn of(expr: &Expr) -> Option<Self> {
        let (Node::Binary(operator), [left, right]) = (&expr.node, &expr.operands[..]) else {
            return None;
        };
        let Node::Field(Variable::Value, field) = &left.node else { return None };
        let constant = right.constant().filter(|it| !matches!(it, Val::List(_)))?.clone();
        let integers =
            if let Val::Int(int) = constant { Some((IntegerField::new(field), int)) } else { None };
        Some(Self { field: field.clone(), operator: *operator, constant, integers })
    }

    #[inline(always)]
    fn holds(&self, record: &Record) -> Option<bool> {
        if let Some((field, constant)) = &self.integers
            && let Some(found) = field.get(record)
        {
            return self.operator.holds_for(found.cmp(constant));
        }
        self.holds_in_payload(record)
    }

    #[inline(never)]
    fn holds_in_payload(&self, record: &Record) -> Option<bool> {
        let payload = Payload::of(record, Part::Value).ok()??;
        let Ok(Value::Object(value)) = payload.root_of_unchanged_value() else { return None };
        // The field is matched where it is, because a copy would take as long as finding it.
        match (&value.get(&self.field), &self.constant) {
            (Ok(Some(Value::Int(one))), Val::Int(other)) => self.operator.holds_for(one.cmp(other)),
            (Ok(Some(field)), _) => {
                self.holds_for(field, &mut Budget::for_record(record.size_bytes()))
            }
            _ => None,
        }
    }

    #[inline(never)]
    fn holds_for(&self, field: &Value, budget: &mut Budget) -> Option<bool> {
        let field = Val::from_field(field.clone(), budget).ok()?;
        if let (Val::Enum { number, of, .. }, Val::String(symbol)) = (&field, &self.constant) {
            let is_equality = matches!(self.operator, Operator::Equal | Operator::NotEqual);
            return self
                .operator
                .holds_for(number.cmp(&of.number(symbol).filter(|_| is_equality)?));
        }
        let outcome = self.operator.apply(&field, &self.constant, budget);
        if let Ok(Val::Bool(flag)) = outcome { Some(flag) } else { None }
    }
}
