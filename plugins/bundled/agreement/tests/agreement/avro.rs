//! Avro, against `apache-avro`.

#![allow(deprecated, reason = "the plain functions for one datum are all that is needed")]

use apache_avro::types::Value as Avro;
use apache_avro::{Schema, from_avro_datum, to_avro_datum};
use tidegate_sdk::fields::Decimal;
use tidegate_sdk::fields::test_registry::{add_avro, with_prefix};

use super::*;

const ORDER: &str = r#"{"type": "record", "name": "Order", "namespace": "shop", "fields": [
    {"name": "tags", "type": {"type": "array", "items": "string"}},
    {"name": "customer", "type": {"type": "record", "name": "Customer", "fields": [
        {"name": "email", "type": "string"}, {"name": "age", "type": "int"}]}},
    {"name": "others", "type": {"type": "map", "values": "Customer"}},
    {"name": "either", "type": ["long", "null", "string", "shop.Customer"]},
    {"name": "status", "type": {"type": "enum", "name": "Status", "symbols": ["NEW", "PAID"]}},
    {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 2}},
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-micros"}},
    {"name": "code", "type": {"type": "fixed", "name": "Code", "size": 2}},
    {"name": "flag", "type": "boolean"}, {"name": "ratio", "type": "float"},
    {"name": "id", "type": "long"}, {"name": "next", "type": ["null", "Order"]}]}"#;

fn record<const N: usize>(fields: [(&str, Avro); N]) -> Avro {
    Avro::Record(fields.map(|(name, value)| (name.into(), value)).into())
}

fn customer(rng: &mut Rng) -> Avro {
    record([("email", format!("SECRET{}", text(rng)).into()), ("age", Avro::Int(long(rng) as i32))])
}

fn order(rng: &mut Rng) -> Avro {
    let either = [Avro::Long(long(rng)), Avro::Null, text(rng).into(), customer(rng)];
    let (branch, status) = (rng.u32(..4), rng.u32(..2));
    let next = if rng.u8(..3) == 0 {
        Avro::Union(1, order(rng).into())
    } else {
        Avro::Union(0, Avro::Null.into())
    };
    record([
        ("tags", Avro::Array(several(rng, |rng| text(rng).into()))),
        ("customer", customer(rng)),
        (
            "others",
            Avro::Map(several(rng, |rng| (text(rng), customer(rng))).into_iter().take(1).collect()),
        ),
        ("either", Avro::Union(branch, either[branch as usize].clone().into())),
        ("status", Avro::Enum(status, ["NEW", "PAID"][status as usize].into())),
        (
            "price",
            Avro::Decimal(
                apache_avro::Decimal::new(&i128::from(long(rng)).to_be_bytes()[7..]).unwrap(),
            ),
        ),
        ("at", Avro::TimestampMicros(long(rng))),
        ("code", Avro::Fixed(2, vec![rng.u8(..), rng.u8(..)])),
        ("flag", rng.bool().into()),
        ("ratio", rng.f32().into()),
        ("id", long(rng).into()),
        ("next", next),
    ])
}

fn show_avro(value: &Avro) -> String {
    show_scalar(match value {
        Avro::Record(fields) => {
            return show_object(
                fields.iter().map(|(name, it)| (name.clone(), show_avro(it))).collect(),
            );
        }
        Avro::Map(entries) => {
            return show_object(
                entries.iter().map(|(name, it)| (name.clone(), show_avro(it))).collect(),
            );
        }
        Avro::Array(items) => return show_list(items.iter().map(show_avro).collect()),
        Avro::Union(_, branch) => return show_avro(branch),
        Avro::Null => Value::Null,
        Avro::Boolean(flag) => Value::Bool(*flag),
        Avro::Int(int) => Value::Int((*int).into()),
        Avro::Long(long) => Value::Int(*long),
        Avro::Float(float) => Value::Double((*float).into()),
        Avro::String(text) | Avro::Enum(_, text) => text.as_str().into(),
        Avro::Fixed(_, bytes) => Value::Bytes(bytes.into()),
        Avro::TimestampMicros(micros) => Value::Timestamp(i128::from(*micros) * 1000),
        Avro::Decimal(decimal) => {
            let bytes = Vec::<u8>::try_from(decimal).unwrap();
            let unscaled = bytes[1..]
                .iter()
                .fold(i128::from(bytes[0] as i8), |all, it| all << 8 | i128::from(*it));
            Value::Decimal(Decimal::new(unscaled, 2).unwrap())
        }
        other => panic!("{other:?}"),
    })
}

struct Orders(Schema, u32);

impl Orders {
    fn new() -> Self {
        Self(Schema::parse_str(ORDER).unwrap(), add_avro("avro-value", ORDER))
    }

    fn encode(&self, value: &Avro) -> Vec<u8> {
        with_prefix(self.1, to_avro_datum(&self.0, value.clone()).unwrap())
    }

    fn decode(&self, bytes: &[u8]) -> Option<Avro> {
        let mut rest = &bytes[5..];
        from_avro_datum(&self.0, &mut rest, None).ok().filter(|_| rest.is_empty())
    }
}

fn field<'a>(record: &'a mut Avro, name: &str) -> &'a mut Avro {
    let Avro::Record(fields) = record else { panic!("{record:?}") };
    &mut fields.iter_mut().find(|it| it.0 == name).unwrap().1
}

#[test]
fn reads_what_was_written_and_passes_no_damage_that_does_not_decode() {
    let (orders, mut refused) = (Orders::new(), 0);
    for_seeds(500, |rng| {
        let order = order(rng);
        let bytes = orders.encode(&order);
        assert_eq!((validate(&bytes), show_payload(&bytes)), (Ok(()), Ok(show_avro(&order))));
        assert!(validate(&bytes[..rng.usize(5..bytes.len())]).is_err());

        let damaged = with_prefix(orders.1, damage(rng, &bytes[5..]));
        let _must_not_panic = (show_payload(&damaged), blank(&damaged, &selection(&["next.id"])));
        match validate(&damaged) {
            Ok(()) => assert!(orders.decode(&damaged).is_some()),
            Err(_) => refused += 1,
        }
    });
    assert!((200..490).contains(&refused), "{refused}");
}

#[test]
fn a_rewrite_changes_only_its_fields_and_still_decodes() {
    let orders = Orders::new();
    for_seeds(300, |rng| {
        let mut order = order(rng);
        let bytes = orders.encode(&order);
        let mut kept = orders
            .decode(&blank(&bytes, &selection(&["id", "customer.age"]).inverted()).unwrap())
            .unwrap();
        assert!(!show_avro(&kept).contains("SECRET"));
        assert_eq!(field(&mut kept, "id"), field(&mut order, "id"));
        assert_eq!(
            field(field(&mut kept, "customer"), "age"),
            field(field(&mut order, "customer"), "age")
        );

        let price = Value::Decimal(Decimal::new(long(rng).into(), 2).unwrap());
        let set =
            with_payload(&bytes, |it| it.set(&"price".parse().unwrap(), price.clone())).unwrap();
        assert_eq!(
            show_avro(field(&mut orders.decode(&set).unwrap(), "price")),
            show_scalar(price)
        );

        let blanked =
            blank(&bytes, &selection(&["customer.email", "either", "tags", "others.none"]))
                .unwrap();
        *field(field(&mut order, "customer"), "email") = "".into();
        *field(&mut order, "either") = Avro::Null;
        *field(&mut order, "tags") = Avro::Array(Vec::new());
        assert_eq!(show_avro(&orders.decode(&blanked).unwrap()), show_avro(&order));
    });
}

#[test]
fn logical_types_compare_rightly_and_mistakes_are_found() {
    let (orders, mut order) = (Orders::new(), order(&mut Rng::with_seed(1)));
    *field(&mut order, "price") =
        Avro::Decimal(apache_avro::Decimal::new(1999_i16.to_be_bytes()).unwrap());
    *field(&mut order, "at") = Avro::TimestampMicros(86_400_000_001);
    *field(&mut order, "status") = Avro::Enum(1, "PAID".into());
    *field(&mut order, "either") = Avro::Union(1, Avro::Null.into());
    *field(&mut order, "id") = Avro::Long((1 << 53) + 1);
    for expr in [
        "value.price == 19.99 && value.price < 20 && value.price * 3 == decimal('59.97')",
        "value.at - timestamp('1970-01-02T01:00:00+01:00') == duration('1us')",
        "value.status == 'PAID' && value.either == null && !has(value.either)",
        "value.id > 9007199254740992 && value.id != 9007199254740992.0",
    ] {
        assert_eq!(evaluate(expr, "avro", &orders.encode(&order)), Ok(true), "{expr}");
    }
    for (expr, reason) in [
        (
            "value.customer.emial == ''",
            "at column 16 (`emial == ''`): no version of the schema has a field `emial` there; the fields are email, age",
        ),
        ("value.tags.all(tag, tag.name == '')", "string has no field `name`"),
        ("value.status in ['NEW', 'PAYED']", "no version of the enum has `PAYED`"),
        ("value.id > '1'", "does not take number and string"),
        ("value.id", "must give true or false"),
    ] {
        assert!(mistake(expr, "avro").contains(reason), "{}", mistake(expr, "avro"));
    }
}

#[test]
fn hostile_payloads_and_schemas_meet_a_limit() {
    let nulls = r#"{"type": "array", "items": "null"}"#;
    let endless = r#"{"type": "record", "name": "R", "fields": [{"name": "r", "type": "R"}]}"#;
    for (schema, payload, reason) in [
        (nulls, &[0xfe, 0xff, 0xff, 0xff, 0xff, 0x7f, 0][..], "more than 2,048 steps"),
        (endless, &[], "more than 100 levels"),
        (r#"{"type": "array", "items": "int"}"#, &[1, 4, 2, 0, 0], "a block's size"),
        (r#""string""#, &[0xfe, 0xff, 0xff, 0x7f], "ends too soon"),
    ] {
        let found = validate(&with_prefix(add_avro("s", schema), payload)).unwrap_err().to_string();
        assert!(found.contains(reason), "{found}");
    }
}

#[test]
fn plain_fields_count_against_the_limit_on_steps() {
    let plain = r#"{"type": "record", "name": "R", "fields": [
        {"name": "a", "type": {"type": "array", "items": ["null", {"type": "record", "name": "I",
            "fields": [{"name": "b", "type": "int"}, {"name": "c", "type": "boolean"}]}]}},
        {"name": "nulls", "type": {"type": "array", "items": "null"}}]}"#;
    let id = add_avro("s", plain);
    // Nine bytes allow 2,336 steps. The fields take four, and the items of `a` two.
    for (nulls, is_allowed) in [(2330_u16, true), (2331, false)] {
        let payload = [4, 2, 0, 0, 0, 0, (nulls << 1) as u8 | 0x80, (nulls >> 6) as u8, 0];
        assert_eq!(validate(&with_prefix(id, payload)).is_ok(), is_allowed);
    }
}

/// Its types are those that the reader takes by a list of steps, and its strings are ASCII.
#[test]
fn damage_to_a_plain_record_passes_only_if_it_decodes() {
    const PLAIN: &str = r#"{"type": "record", "name": "Plain", "fields": [
        {"name": "a", "type": ["null", "int"]}, {"name": "b", "type": ["string", "null"]},
        {"name": "c", "type": {"type": "array", "items": {"type": "record", "name": "Item", "fields": [
            {"name": "d", "type": "boolean"}, {"name": "e", "type": ["null", "double"]},
            {"name": "f", "type": {"type": "enum", "name": "F", "symbols": ["X", "Y"]}}]}}},
        {"name": "g", "type": {"type": "map", "values": "bytes"}}, {"name": "id", "type": "long"}]}"#;
    let nullable = |rng: &mut Rng, null: u32, value: Avro| match rng.u32(..2) {
        branch if branch == null => Avro::Union(branch, Avro::Null.into()),
        branch => Avro::Union(branch, value.into()),
    };
    let plain = Orders(Schema::parse_str(PLAIN).unwrap(), add_avro("plain-value", PLAIN));
    for_seeds(3000, |rng| {
        let (int, ascii, id) =
            (Avro::Int(long(rng) as i32), "s".repeat(rng.usize(..80)), long(rng));
        let item = |rng: &mut Rng| {
            let (flag, symbol) = (rng.bool().into(), Avro::Enum(1, "Y".into()));
            record([("d", flag), ("e", nullable(rng, 0, Avro::Double(0.5))), ("f", symbol)])
        };
        let entries = several(rng, |rng| (rng.u8(..).to_string(), Avro::Bytes(text(rng).into())));
        let bytes = plain.encode(&record([
            ("a", nullable(rng, 0, int)),
            ("b", nullable(rng, 1, ascii.into())),
            ("c", Avro::Array(several(rng, item))),
            ("g", Avro::Map(entries.into_iter().take(1).collect())),
            ("id", id.into()),
        ]));
        assert_eq!(validate(&bytes), Ok(()));
        assert_eq!(evaluate(&format!("value.id == {id}"), "plain", &bytes), Ok(true));
        let damaged = with_prefix(plain.1, damage(rng, &bytes[5..]));
        assert!(validate(&damaged).is_err() || plain.decode(&damaged).is_some());
    });
}

#[test]
fn no_number_hides_a_string_that_is_not_utf8() {
    const MIXED: &str = r#"{"type": "record", "name": "Mixed", "fields": [
        {"name": "a", "type": {"type": "array", "items": {"type": "record", "name": "Item", "fields": [
            {"name": "b", "type": "string"}, {"name": "c", "type": "long"}, {"name": "d", "type": "int"},
            {"name": "e", "type": "double"}, {"name": "f", "type": "bytes"}]}}}]}"#;
    let mixed = Orders(Schema::parse_str(MIXED).unwrap(), add_avro("mixed-value", MIXED));
    let item = |text: &str, long: i64, int: i32| {
        let (double, bytes) = (Avro::Double(-0.1), Avro::Bytes(vec![0xff, 1]));
        record([
            ("b", text.into()),
            ("c", long.into()),
            ("d", int.into()),
            ("e", double),
            ("f", bytes),
        ])
    };
    for last in ["e", "é"] {
        let items = vec![item(&"x".repeat(64), i64::MIN, 1999), item(last, 1 << 20, i32::MAX)];
        let bytes = mixed.encode(&record([("a", Avro::Array(items))]));
        assert_eq!(validate(&bytes), Ok(()));
        for flipped in with_top_bits_flipped(&bytes[5..]).map(|it| with_prefix(mixed.1, it)) {
            assert!(validate(&flipped).is_err() || mixed.decode(&flipped).is_some());
        }
    }
}
