//! Schemas, secrets and remarks, through the SDK's side of the ABI and the host's.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use tidegate_plugin_api::{
    Definition, Failure, OnFilterError, Placement, Schema, Schemas, Secrets, Unreachable, Verdict,
    keyed_hash, run_chain,
};

use super::*;

const AVRO: &str = r#"{"type": "record", "name": "Order", "fields": [
    {"name": "card", "type": "string"}, {"name": "amount", "type": "long"}]}"#;
/// A set of one file: `message M { optional int64 amount = 1; }`.
const PROTOBUF: &[u8] = b"\x0a\x15\x22\x13\x0a\x01M\x12\x0e\x0a\x06amount\x18\x01\x20\x01\x28\x03";

/// The subject `orders-value` has Avro as schema 1, Protobuf as 2 and JSON Schema as 3.
#[derive(Default)]
struct Registry {
    is_down: AtomicBool,
    is_emptied: AtomicBool,
}

#[async_trait]
impl Schemas for Registry {
    async fn by_id(&self, id: u32) -> Result<Option<Arc<Schema>>, Unreachable> {
        // Three of these are longer than a plugin's time limit.
        tokio::time::sleep(Duration::from_millis(100)).await;
        let definition = match id {
            _ if self.is_down.load(Relaxed) => return Err(Unreachable("it is down".into())),
            1 => Definition::Avro(AVRO.into()),
            2 => Definition::Protobuf(PROTOBUF.into()),
            3 => Definition::Json {
                text: r#"{"properties": {"amount": {"$ref": "money.json"}}}"#.into(),
                references: vec![("money.json".into(), r#"{"type": "number"}"#.into())],
            },
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Schema { id, definition })))
    }

    async fn by_guid(&self, guid: [u8; 16]) -> Result<Option<Arc<Schema>>, Unreachable> {
        self.by_id(guid[15].into()).await
    }

    async fn versions(&self, subject: &str) -> Result<Vec<u32>, Unreachable> {
        Ok(if subject == "orders-value" { vec![1, 2, 3] } else { Vec::new() })
    }

    async fn is_live_version(&self, subject: &str, _: u32) -> Result<bool, Unreachable> {
        Ok(subject == "orders-value" && !self.is_emptied.load(Relaxed))
    }
}

impl Secrets for Registry {
    fn keyed_hash(&self, secret: &str, data: &[u8]) -> Option<[u8; 32]> {
        (secret == "pii").then(|| keyed_hash(b"key", data))
    }
}

async fn start(name: &str, params: &[(&str, &str)], registry: &Arc<Registry>) -> Arc<dyn Plugin> {
    let params = params.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    let module = HOST.load(bundled(name)).await.unwrap();
    let environment = Environment {
        schemas: registry.clone(),
        secrets: registry.clone(),
        viewed_topic: (module.kind() == Kind::Filter).then(|| "orders".into()),
        ..Environment::default()
    };
    module.configure(&params, Limits::DEFAULT, environment).await.unwrap()
}

async fn refused(policy: &dyn Plugin, values: &[&[u8]]) -> Vec<u32> {
    let rejections = policy.check_records(CONTEXT, Sample::of_bytes(values).batch()).await;
    rejections.unwrap().iter().map(|it| it.index).collect()
}

/// An amount of 5 in each format, and in Avro with a GUID.
const FIVES: [&[u8]; 4] = [
    b"\0\0\0\0\x01\x084111\x0a",
    b"\0\0\0\0\x02\0\x08\x05",
    b"\0\0\0\0\x03{\"amount\": 5}",
    b"\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\x084111\x0a",
];

#[tokio::test]
async fn one_expression_reads_every_format_and_is_checked_against_the_schemas() {
    let require = async |expr| start("require", &[("expr", expr)], &Arc::default()).await;
    assert_eq!(refused(&*require("value.amount == 5").await, &FIVES).await, [0; 0]);
    assert_eq!(refused(&*require("value.amount > 5").await, &FIVES).await, [0, 1, 2, 3]);

    let placement = Placement { topic: Some("orders"), ..Placement::default() };
    let reason = require("value.amuont > 5").await.validate(placement).await.unwrap().unwrap_err();
    assert!(reason.starts_with("at column 7") && reason.ends_with("are card, amount"), "{reason}");
}

#[tokio::test]
async fn an_expression_skips_the_rest_of_json_only_in_a_call_whose_values_are_said_to_be_valid() {
    let (sound, cut) = (br#"{"amount":5,"a":1}"#.as_slice(), br#"{"amount":5,"a"#.as_slice());
    let values = [sound, sound, cut].map(|json| [b"\0\0\0\0\x03", json].concat());
    let sample = Sample::of_bytes(&[&values[0], &values[1], &values[2], cut]);
    for expr in ["value.amount > 0", "value.amount + 1 > 0"] {
        let require = start("require", &[("expr", expr)], &Arc::default()).await;
        for (has_valid_values, expected) in [(true, &[3][..]), (false, &[2, 3])] {
            let batch = tidegate_plugin_api::Batch { has_valid_values, ..sample.batch() };
            let rejections = require.check_records(CONTEXT, batch).await.unwrap();
            assert_eq!(Vec::from_iter(rejections.iter().map(|it| it.index)), expected, "{expr}");
        }
    }
}

#[tokio::test]
async fn partition_by_places_a_field_alike_in_every_format() {
    let plugin = start("partition-by", &[("expr", "value.amount")], &Arc::default()).await;
    let sample = Sample::of_bytes(&[&FIVES[..], &[br#"{"amount":5}"#]].concat());
    let places = plugin.partition(CONTEXT, sample.batch(), 1000, 0).await.unwrap();
    assert!(places[0].is_some() && places == [places[0]; 5], "{places:?}");
}

#[tokio::test]
async fn valid_schema_keeps_schemas_but_asks_about_the_subject_for_each_batch() {
    let registry = Arc::<Registry>::default();
    let policy = start("valid-schema", &[], &registry).await;
    let bad: [&[u8]; 3] = [&FIVES[0][..8], b"\0\0\0\0\x03{\"amount\": \"5\"}", b"\0\0\0\0\x09"];
    assert_eq!(refused(&*policy, &[&FIVES[..], &bad].concat()).await, [4, 5, 6]);

    registry.is_down.store(true, Relaxed);
    assert_eq!(refused(&*policy, &FIVES).await, [0; 0]);
    registry.is_emptied.store(true, Relaxed);
    assert_eq!(refused(&*policy, &FIVES).await, [0, 1, 2, 3]);
}

/// Only the built modules use SIMD, so the SDK's own tests do not cover it.
#[tokio::test]
async fn one_odd_byte_is_judged_rightly_wherever_it_is_in_a_string_or_a_number() {
    let valid_schema = start("valid-schema", &[], &Arc::default()).await;
    let require = start("require", &[("expr", "value.amount > 0")], &Arc::default()).await;
    let json = |parts: [&[u8]; 3]| {
        [&b"\0\0\0\0\x03{\"amount\":5,\"x\":"[..], &parts.concat(), b"}"].concat()
    };
    for (length, odd) in (1..64).flat_map(|length| (0..length).map(move |odd| (length, odd))) {
        let with = |byte| Vec::from_iter((0..length).map(|at| if at == odd { byte } else { b'7' }));
        let avro = |byte| [&[0, 0, 0, 0, 1, 2 * length][..], &with(byte), b"\x0a"].concat();
        let text = |byte| json([b"\"", &with(byte), b"\""]);
        let number = |byte| json([b"1", &with(byte), b""]);
        let good = [avro(0x7f), text(b' '), text(0x7f), number(b'0'), number(b'9')];
        let malformed = [text(0x1f), text(b'"'), text(b'\\'), number(b'/'), number(b':')];
        let all = [&good[..], &malformed, &[avro(0x80), text(0xff)]].concat();
        let all = Vec::from_iter(all.iter().map(Vec::as_slice));
        assert_eq!(refused(&*valid_schema, &all).await, Vec::from_iter(5..12), "{odd} of {length}");
        assert_eq!(refused(&*require, &all).await, Vec::from_iter(5..10), "{odd} of {length}");
    }
}

#[tokio::test]
async fn a_list_of_deep_values_is_read_within_the_time_limit() {
    let require = start("require", &[("expr", "size(value.list) == 4000")], &Arc::default()).await;
    let deep = "[".repeat(64) + &"]".repeat(64);
    let value = format!(r#"{{"list":[{}]}}"#, vec![deep; 4000].join(","));
    assert_eq!(refused(&*require, &[value.as_bytes()]).await, [0; 0]);
}

#[tokio::test]
async fn a_registry_that_is_out_of_reach_drops_nothing_and_an_unknown_id_only_its_record() {
    let registry = Arc::new(Registry { is_down: true.into(), ..Registry::default() });
    let filters = [start("where", &[("expr", "value.amount > 1")], &registry).await];
    let sample = Sample::of_bytes(&[b"\0\0\0\0\x09", FIVES[0]]);
    let stopped =
        run_chain(&filters, CONTEXT, sample.batch(), OnFilterError::Drop, &mut |_| {}).await;
    assert!(matches!(stopped.unwrap_err().failure, Failure::Unavailable(_)));

    registry.is_down.store(false, Relaxed);
    let unknown =
        Verdict::Unreadable("the value cannot be read: the registry has no schema 9".into());
    assert_eq!(filters[0].filter(CONTEXT, sample.batch()).await, Ok(vec![unknown, Verdict::Keep]));
}

#[tokio::test]
async fn a_mask_hashes_with_the_brokers_key_and_finds_the_subject_behind_a_view() {
    let mask = async |fields, secret| {
        start("mask", &[("fields", fields), ("secret", secret)], &Arc::default()).await
    };
    let (context, sample) = (Context { topic: "a-view", ..CONTEXT }, Sample::of_bytes(&FIVES[..1]));
    let verdicts = mask("card,key", "pii").await.filter(context, sample.batch()).await.unwrap();
    let [Verdict::Replace(with)] = &verdicts[..] else { panic!("{verdicts:?}") };
    let hex = |data| {
        keyed_hash(b"key", data)[..16].iter().map(|it| format!("{it:02x}")).collect::<String>()
    };
    assert_eq!(with.key, Some(hex(b"0").into()));
    assert_eq!(with.value, Some([b"\0\0\0\0\x01\x40", hex(b"4111").as_bytes(), b"\x0a"].concat()));

    let misspelled = mask("crad", "pii").await.filter(context, sample.batch()).await.unwrap();
    assert!(matches!(misspelled[..], [Verdict::Unreadable(_)]));
    let missing = mask("card", "other").await.validate(Placement::default()).await;
    assert!(matches!(missing, Err(Failure::Unavailable(_))));
}
