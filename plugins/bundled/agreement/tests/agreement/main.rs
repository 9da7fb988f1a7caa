//! Seeded property tests against other people's implementations. A failure prints its seed.

mod avro;
mod cel;
mod integers;
mod json;
mod protobuf;
mod renames;

use expression::{Expression, Failure, Purpose};
use fastrand::Rng;
use tidegate_sdk::fields::{Edit, Part, Path, Payload, Selection, Unreadable, Value};
use tidegate_sdk::{Context, TestRecord, Verbatim};

fn for_seeds(count: u64, mut case: impl FnMut(&mut Rng)) {
    struct Seed(u64);
    impl Drop for Seed {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("the seed is {}", self.0);
            }
        }
    }
    (0..count).map(Seed).for_each(|seed| case(&mut Rng::with_seed(seed.0)));
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn several<T>(rng: &mut Rng, mut make: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..rng.usize(..4)).map(|_| make(rng)).collect()
}

fn text(rng: &mut Rng) -> String {
    (0..rng.usize(..20))
        .map(|_| pick(rng, &['a', 'b', 'c', ' ', '"', '\\', '\n', 'é', '😀']))
        .collect()
}

fn long(rng: &mut Rng) -> i64 {
    rng.i64(..) >> rng.u32(..64)
}

/// Cuts the bytes short, or changes, adds or removes one.
fn damage(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    let (mut bytes, at) = (bytes.to_vec(), rng.usize(..bytes.len().max(1)));
    match rng.u8(..4) {
        0 => bytes.truncate(at),
        1 if !bytes.is_empty() => bytes[at] ^= 1 << rng.u8(..8),
        2 if !bytes.is_empty() => drop(bytes.remove(at)),
        _ => bytes.insert(at, rng.u8(..)),
    }
    bytes
}

/// With the top bits of any two bytes flipped, which may keep the count of bytes over 127.
fn with_top_bits_flipped(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let pairs = (0..bytes.len()).flat_map(|one| (0..=one).map(move |other| (one, other)));
    pairs.map(|(one, other)| {
        let mut flipped = bytes.to_vec();
        (flipped[one], flipped[other]) = (bytes[one] ^ 0x80, bytes[other] ^ 0x80);
        flipped
    })
}

fn with_payload<T>(
    bytes: &[u8],
    act: impl FnOnce(Payload) -> Result<T, Unreadable>,
) -> Result<T, Unreadable> {
    let record = TestRecord::default().value(bytes);
    act(Payload::of(&record.as_record(), Part::Value)?.unwrap())
}

fn validate(bytes: &[u8]) -> Result<(), Unreadable> {
    with_payload(bytes, |payload| payload.validate())
}

fn selection(paths: &[&str]) -> Selection {
    Selection::of(&paths.iter().map(|it| it.parse().unwrap()).collect::<Vec<Path>>())
}

fn blank(bytes: &[u8], selection: &Selection) -> Result<Vec<u8>, Unreadable> {
    with_payload(bytes, |payload| payload.rewrite(selection, |_| Edit::Blank))
}

/// A value as text, with its fields in the order of their names. Each is also read by its name.
fn show(value: &Value) -> Result<String, Unreadable> {
    Ok(match value {
        Value::List(list) => show_list(list.items()?.iter().map(show).collect::<Result<_, _>>()?),
        Value::Object(object) => {
            let mut fields = Vec::new();
            for (name, value) in object.entries()? {
                let Value::String(name) = name else { panic!("{name:?}") };
                let shown = show(&value)?;
                assert_eq!(show(&object.get(&name)?.unwrap())?, shown);
                fields.push((name.into(), shown));
            }
            show_object(fields)
        }
        Value::Decimal(decimal) => decimal.to_string(),
        Value::Enum { name, number, .. } => format!("{name} = {number}"),
        scalar => format!("{scalar:?}"),
    })
}

fn show_scalar(value: Value) -> String {
    show(&value).unwrap()
}

fn show_list(items: Vec<String>) -> String {
    format!("[{}]", items.join(", "))
}

fn show_object(mut fields: Vec<(String, String)>) -> String {
    fields.sort();
    format!(
        "{{{}}}",
        Vec::from_iter(fields.iter().map(|(name, value)| format!("{name}: {value}"))).join(", ")
    )
}

fn show_payload(bytes: &[u8]) -> Result<String, Unreadable> {
    with_payload(bytes, |payload| show(&payload.root()?))
}

/// The mistake that attaching the expression to a topic would report.
fn mistake(expr: &str, topic: &str) -> String {
    let parsed = Expression::try_from(Verbatim(expr.into()));
    parsed.and_then(|it| it.check(Purpose::Condition, Some(topic))).expect_err(expr)
}

fn evaluate(expr: &str, topic: &str, value: &[u8]) -> Result<bool, Failure> {
    let parsed =
        Expression::try_from(Verbatim(expr.into())).unwrap_or_else(|why| panic!("{expr}: {why}"));
    assert_eq!(parsed.check(Purpose::Condition, Some(topic)), Ok(()), "{expr}");
    let record = TestRecord::default().key("k").value(value).header("h", "old").header("h", "new");
    parsed.is_true(
        &Context { topic, partition: 2, principal: "User:ann", client_id: "" },
        &record.as_record(),
    )
}
