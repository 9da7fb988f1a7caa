//! Plugins at work under real clients.

mod dead_letters;
mod lifecycle;
mod load;
mod parameters;
mod partitioners;
mod reach;
mod record_policies;
mod replies;
mod routing;
mod rules;
mod sandbox;
mod teams;
mod topic_policies;
mod tutorial;
mod view_offsets;
mod view_sharing;
mod views;

use bytes::Bytes;
use serde_json::Value;
use tidegate_compat::{Broker, Record, batch, in_checkout};
use tidegate_protocol::records::{BatchHeader, Compression};

/// Deploys the fixture that fails on purpose, as the plugin `bad-KIND`.
pub fn deploy_misbehaving(broker: &Broker, kind: &str) {
    let module = in_checkout(&format!("plugins/host/tests/fixtures/misbehave-{kind}.wasm"));
    broker.write_file("bad.wasm", std::fs::read(module).unwrap());
    broker.admin(&[&format!("plugin deploy bad.wasm --name bad-{kind}")]);
}

/// An uncompressed batch of these values.
fn batch_of(header: BatchHeader, values: &[&str]) -> Bytes {
    batch(header, Compression::None, &values.iter().map(Record::new).collect::<Vec<_>>())
}

fn values(records: &[Record]) -> Vec<&str> {
    records.iter().map(Record::text).collect()
}

fn describe(broker: &Broker, plugin: &str) -> Value {
    broker.cli(&format!("plugin describe {plugin} -o json")).json()
}

#[track_caller]
fn assert_logged(broker: &Broker, plugin: &str, parts: &[&str]) {
    let log = broker.cli(&format!("plugin logs {plugin}")).succeeds();
    assert!(
        log.lines().any(|line| parts.iter().all(|part| line.contains(part))),
        "{parts:?}:\n{log}"
    );
}
