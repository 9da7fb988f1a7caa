//! The records: orders of an exact size, as Confluent's serializers would write them.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, ensure};
use serde_json::{Value, json};
use tidegate_compat::{Broker, Run, in_checkout, now_ms};
use tidegate_metadata::SchemaFormat;
use tidegate_protocol::Timestamp;
use tidegate_protocol::records::{BatchBuilder, Compression};
use tidegate_schema::Parsed;

/// How many different orders there are. Workloads repeat them.
pub const DISTINCT: usize = 800;
/// Of values. It is about what Java's producer puts in a batch.
const BATCH_BYTES: usize = 16_000;

#[derive(Clone, Copy)]
pub struct Format {
    pub title: &'static str,
    /// For the Go and Java programs.
    pub name: &'static str,
    file: &'static str,
    kind: SchemaFormat,
}

pub const FORMATS: [Format; 3] = [
    Format { title: "Avro", name: "avro", file: "order.avsc", kind: SchemaFormat::Avro },
    Format {
        title: "Protobuf",
        name: "protobuf",
        file: "order.proto",
        kind: SchemaFormat::Protobuf,
    },
    Format { title: "JSON Schema", name: "json", file: "order.json", kind: SchemaFormat::Json },
];

impl Format {
    pub fn path(self) -> PathBuf {
        in_checkout("benches/rules").join(self.file)
    }

    /// Makes it the topic's schema, and returns its id.
    pub fn register(self, broker: &Broker, topic: &str) -> Result<u32> {
        let mut command = broker.cli_command(&format!("schema register {topic}-value -o json"));
        let reply = command.arg(self.path()).run().json();
        Ok(reply["version"]["id"].as_u64().with_context(|| format!("there is no id in {reply}"))?
            as u32)
    }
}

pub struct Orders {
    pub format: Format,
    pub value_bytes: usize,
    pub id: u32,
    pub schema: Parsed,
    values: Vec<Vec<u8>>,
    /// The values in hexadecimal, one on each line. Each tenth has an amount over 100.
    pub file: PathBuf,
    /// The same, except that one in a hundred has a negative amount.
    pub file_with_bad_ones: PathBuf,
}

impl Orders {
    pub fn of_each_kind(broker: &Broker) -> Result<Vec<Self>> {
        let kinds = FORMATS.into_iter().flat_map(|format| [(format, 200), (format, 1000)]);
        kinds.map(|(format, value_bytes)| Self::new(broker, format, value_bytes)).collect()
    }

    pub fn new(broker: &Broker, format: Format, value_bytes: usize) -> Result<Self> {
        let id = format.register(broker, format.name)?;
        let text = std::fs::read_to_string(format.path())?;
        let schema = Parsed::new(format.kind, &text, &[]).map_err(Error::msg)?;
        let encode = |order: &Value| schema.encode(id, order.to_string().as_bytes());
        let encode = |order: &Value| encode(order).map_err(Error::msg);
        let mut random = fastrand::Rng::with_seed(1);
        let mut order = |amount| filled(amount, value_bytes, &mut random, encode);
        let amount = |index: usize| (index % 100 + if index % 10 == 9 { 101 } else { 1 }) as i64;
        let values: Vec<_> = (0..DISTINCT).map(|it| order(amount(it))).collect::<Result<_>>()?;
        let mut with_bad_ones = values.clone();
        for value in with_bad_ones.iter_mut().step_by(100) {
            *value = order(-1)?;
        }
        let path = |end| broker.folder().join(format!("{}-{value_bytes}.{end}", format.name));
        let (file, file_with_bad_ones) = (path("good"), path("mixed"));
        write(&file, &values)?;
        write(&file_with_bad_ones, &with_bad_ones)?;
        Ok(Self { format, value_bytes, id, schema, values, file, file_with_bad_ones })
    }

    /// A topic's name that no other kind of order has.
    pub fn topic(&self, purpose: &str) -> String {
        format!("{purpose}-{}-{}", self.format.name, self.value_bytes)
    }

    /// Every order once.
    pub fn batches(&self) -> Vec<Vec<u8>> {
        let batch = |values: &[Vec<u8>]| {
            let mut builder = BatchBuilder::new(Compression::None);
            values.iter().for_each(|it| builder.push(Timestamp(now_ms()), None, Some(it), &[]));
            builder.finish()
        };
        self.values.chunks(BATCH_BYTES / self.value_bytes).map(batch).collect()
    }
}

impl fmt::Display for Orders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {} B", self.format.title, self.value_bytes)
    }
}

/// An order with as many items as fit, and a note that takes up the rest.
fn filled(
    amount: i64,
    value_bytes: usize,
    random: &mut fastrand::Rng,
    encode: impl Fn(&Value) -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    let mut text = |length| (0..length).map(|_| random.alphanumeric()).collect::<String>();
    let mut order = json!({
        "id": text(16),
        "customer": {"id": 4_000_017, "email": text(8) + "@example.com"},
        "status": "PAID",
        "currency": "EUR",
        "amount": amount,
        "placed": 1_700_000_000_000_i64,
        "note": "x",
        "items": [],
    });
    let mut items = Vec::new();
    loop {
        items.push(json!({"sku": text(12), "title": text(30), "count": 2, "price": 1999}));
        let mut larger = order.clone();
        larger["items"] = json!(items);
        if encode(&larger)?.len() > value_bytes {
            break;
        }
        order = larger;
    }
    order["note"] = text(1 + value_bytes.saturating_sub(encode(&order)?.len())).into();
    let value = encode(&order)?;
    ensure!(value.len() == value_bytes, "an order has {} bytes, not {value_bytes}", value.len());
    Ok(value)
}

fn write(file: &Path, values: &[Vec<u8>]) -> Result<()> {
    Ok(std::fs::write(file, values.iter().map(|it| hex::encode(it) + "\n").collect::<String>())?)
}
