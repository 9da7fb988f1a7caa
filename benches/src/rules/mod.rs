//! What rules on fields cost, in each format, against doing without them.

mod consumer;
mod orders;
mod producer;
mod registry;
mod sandbox;
mod timed;

use std::time::Duration;

use anyhow::Result;
use tidegate_compat::Broker;

use self::orders::Orders;
use self::producer::JavaProducer;
use crate::rounds::{Bench, RETENTION_CHECK, launch};

const CONDITION: &str = "value.amount>0";

pub fn run(bench: &mut Bench) -> Result<()> {
    // There are many workloads, and every program is warm or needs no warming.
    let whole = bench.length;
    bench.length = (whole / 2).max(Duration::from_millis(1));
    let outcome = compare_all(bench);
    bench.length = whole;
    outcome
}

fn compare_all(bench: &mut Bench) -> Result<()> {
    let mut broker = Broker::new(&[RETENTION_CHECK]);
    let tidegate = launch(bench, &mut broker)?.0;
    let (all, mut java) = (Orders::of_each_kind(&broker)?, JavaProducer::default());
    sandbox::compare(bench, &broker, &all)?;
    for orders in &all {
        producer::compare(bench, &broker, &tidegate, orders, &mut java)?;
        consumer::compare(bench, &broker, &tidegate, orders)?;
    }
    drop(broker);
    registry::compare(bench, &mut java)
}
