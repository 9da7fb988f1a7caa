//! Keeps the records for which an expression is true.

use expression::{Expression, Failure, Purpose, Variable};
use matching::Tombstones;
use serde::Deserialize;
use tidegate_sdk::{Context, Filter, Record, Target, Verdict};

#[derive(Deserialize)]
#[serde(try_from = "Params")]
struct Where {
    expr: Expression,
    tombstones: Tombstones,
}

#[derive(Deserialize)]
struct Params {
    expr: Expression,
    tombstones: Option<Tombstones>,
}

impl TryFrom<Params> for Where {
    type Error = String;

    fn try_from(Params { expr, tombstones }: Params) -> Result<Self, String> {
        expr.check(Purpose::Condition, None)?;
        // A view that keeps readers apart would otherwise show each the keys of the others.
        let reads_reader = expr.reads(Variable::Principal) || expr.reads(Variable::Claims);
        let default = if reads_reader { Tombstones::Drop } else { Tombstones::Keep };
        Ok(Self { expr, tombstones: tombstones.unwrap_or(default) })
    }
}

impl Filter for Where {
    const PARAMETERS: &[(&str, &str)] = &[
        (
            "expr",
            expression::describe!("Required. Which records to keep, such as `value.amount > 100`."),
        ),
        (
            "tombstones",
            "`keep` or `drop`, for a tombstone whose fate depends on a field of the value. The default is `keep`, unless the expression reads `principal` or `claims`.",
        ),
    ];

    fn validate(&self, target: &Target) -> Result<(), String> {
        self.expr.check(Purpose::Condition, target.topic)
    }

    fn filter(&self, context: &Context, record: &Record) -> Verdict {
        match self.expr.is_true(context, record) {
            Ok(is_wanted) => Verdict::keep_if(is_wanted),
            Err(Failure::Tombstone) => self.tombstones.verdict(),
            Err(Failure::Unreadable(reason)) => Verdict::Unreadable(reason),
            Err(Failure::Undefined(reason)) => {
                Verdict::Unreadable(format!("the expression fails {reason}"))
            }
        }
    }
}

tidegate_sdk::export!(filter: Where);

#[cfg(test)]
mod tests {
    use tidegate_sdk::{TestRecord, configure};

    use super::*;

    fn verdict(expr: &str, record: TestRecord) -> Verdict {
        configure::<Where>(&[("expr", expr)])
            .unwrap()
            .filter(&Context::default(), &record.as_record())
    }

    #[test]
    fn no_logic_lets_through_what_cannot_be_read() {
        for expr in ["value.a == 1 || true", "!has(value.b)", "!(value.a == 2 && false)"] {
            for value in [r#"{"a": 1"#, "\0\0\0\0\x09{}", "text"] {
                let found = verdict(expr, TestRecord::default().value(value));
                assert!(matches!(found, Verdict::Unreadable(_)), "{expr} {value}");
            }
        }
    }

    #[test]
    fn a_reader_without_the_claim_gets_nothing() {
        let order = || TestRecord::default().value(r#"{"tenant":"acme"}"#);
        for expr in ["value.tenant == claims.tenant", "value.tenant in claims.groups"] {
            tidegate_sdk::set_test_claims("{}");
            assert!(matches!(verdict(expr, order()), Verdict::Unreadable(_)));
            tidegate_sdk::set_test_claims(r#"{"tenant":"other","groups":[]}"#);
            assert_eq!(verdict(expr, order()), Verdict::Drop);
            tidegate_sdk::set_test_claims(r#"{"tenant":"acme","groups":["acme"]}"#);
            assert_eq!(verdict(expr, order()), Verdict::Keep);
            assert_eq!(verdict(expr, TestRecord::default()), Verdict::Drop);
        }
    }

    #[test]
    fn tombstones_pass_unless_the_view_keeps_readers_apart() {
        assert_eq!(verdict("value.amount > 1", TestRecord::default()), Verdict::Keep);
        assert_eq!(verdict("value.owner == principal", TestRecord::default()), Verdict::Drop);
        assert_eq!(verdict("key == principal", TestRecord::default().key("")), Verdict::Keep);
    }
}
