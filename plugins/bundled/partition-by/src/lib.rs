//! Places each record where Java's client would if an expression's value were its key.

use expression::{Expression, Failure, Purpose, Variable};
use serde::Deserialize;
use tidegate_sdk::{Context, Partitioner, Placement, Record, Target, log};

#[derive(Deserialize)]
#[serde(try_from = "Params")]
struct PartitionBy(Expression);

#[derive(Deserialize)]
struct Params {
    expr: Expression,
}

impl TryFrom<Params> for PartitionBy {
    type Error = String;

    fn try_from(Params { expr }: Params) -> Result<Self, String> {
        expr.check(Purpose::Key, None).map(|()| Self(expr))
    }
}

impl Partitioner for PartitionBy {
    const PARAMETERS: &[(&str, &str)] = &[(
        "expr",
        expression::describe!(
            "Required. Records with the same value of it, such as `value.customer.id`, share a partition."
        ),
    )];

    fn validate(&self, target: &Target) -> Result<(), String> {
        use Variable::{Claims, Headers, Partition, Principal, Timestamp, Value};
        if target.is_compacted
            && [Value, Headers, Timestamp, Partition, Principal, Claims]
                .into_iter()
                .any(|it| self.0.reads(it))
        {
            return Err(
                "the topic is compacted, so the expression may read only `key` and `topic`; \
                        otherwise a key and its tombstone could be in different partitions"
                    .into(),
            );
        }
        self.0.check(Purpose::Key, target.topic)
    }

    fn partition(&self, context: &Context, record: &Record, placement: Placement) -> Option<u32> {
        match self.0.hash(context, record, matching::java_hash) {
            Ok(hash) => Some(hash? % placement.partition_count),
            Err(Failure::Tombstone) => None,
            Err(Failure::Unreadable(reason) | Failure::Undefined(reason)) => {
                log!(Warn, "a record from {} stays in its partition: {reason}", context.principal);
                None
            }
        }
    }
}

tidegate_sdk::export!(partitioner: PartitionBy);

#[test]
fn a_value_is_placed_as_its_text_would_be_as_a_key() {
    let plugin: PartitionBy = tidegate_sdk::configure(&[("expr", "value.id")]).unwrap();
    let place = |value: &str| {
        let (record, placement) = (
            tidegate_sdk::TestRecord::default().value(value),
            Placement { partition_count: 1000, position: 0 },
        );
        plugin.partition(&Context::default(), &record.as_record(), placement)
    };
    let expected = Some(matching::java_hash(b"21") % 1000);
    assert_eq!([r#"{"id":21}"#, r#"{"id":21.0}"#, r#"{"id":"21"}"#].map(place), [expected; 3]);
    assert_eq!([r#"{"id":null}"#, "{}", "text"].map(place), [None; 3]);
    assert!(plugin.validate(&Target { is_compacted: true, ..Target::default() }).is_err());
}
