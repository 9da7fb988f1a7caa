//! A consumer of a view that keeps a tenth, against the same consumer on the whole topic.

use anyhow::Result;
use tidegate_compat::{Broker, Run};
use tidegate_protocol::records::Batch;

use super::orders::{DISTINCT, Orders};
use super::timed::{Timed, go};
use crate::load::{Shape, Target};
use crate::rounds::Bench;

const LOG_BYTES: usize = 128_000_000;
/// How the consumer decodes: its name in a workload, and for the Go program.
const DECODERS: [(&str, &str); 2] =
    [("Confluent's deserializer", "confluent"), ("bare decoder", "bare")];

pub fn compare(
    bench: &mut Bench,
    broker: &Broker,
    tidegate: &Target,
    orders: &Orders,
) -> Result<()> {
    bench.comparison = "The view / the whole topic";
    let workload = |title| format!("a view that keeps a tenth, {title}, {orders}");
    if !DECODERS.iter().any(|(title, _)| bench.wants(&workload(title))) {
        return Ok(());
    }
    let [view, topic] = ["view", "stored"].map(|purpose| orders.topic(purpose));
    let records = LOG_BYTES / orders.value_bytes;
    bench.runtime.block_on(fill(&bench.create(tidegate, &topic, 1, &[])?, orders, records))?;
    orders.format.register(broker, &topic)?;
    broker.admin(&[&format!("view create {view} --topic {topic} --where value.amount>100")]);
    for (title, decoder) in &DECODERS {
        bench.compare_by(&workload(title), |bench, side| {
            let mut consumer = go("consume", broker, orders, bench.length / 2);
            consumer.args([decoder, &*tidegate.addresses[0], [&view, &topic][side]]);
            let timed: Timed = consumer.arg(records.to_string()).run().succeeds().parse()?;
            Ok(vec![("thousand records of the log per second", timed.thousands_per_second())])
        })?;
    }
    broker.admin(&[&format!("view delete {view}"), &format!("topic delete {topic}")]);
    Ok(())
}

async fn fill(target: &Target, orders: &Orders, records: usize) -> Result<()> {
    let mut producer = target.producers(Shape { connections: 1, ..Shape::of(1) }).await?.remove(0);
    let batches = orders.batches();
    for bytes in batches.iter().cycle().take(records / DISTINCT * batches.len()) {
        producer.send(&Batch::parse(bytes)?, [0]).await?;
    }
    producer.await_replies(0).await
}
