//! A harness that runs the real binary, or Apache Kafka, under real clients.
//!
//! Everything here panics on the unexpected, and waits no longer than [`PATIENCE`], with three
//! exceptions that have no limit: installing a client, building the binary, and writing to a
//! process that does not read its input. Each process is killed when its handle is dropped, and
//! shows the end of its log if the test is failing.
//!
//! ```no_run
//! use tidegate_compat::{Broker, Client, Record, Server};
//!
//! let broker = Broker::start(&["num.partitions=1"]);
//! broker.cli("topic create orders").succeeds();
//! broker.client(Client::Java, "orders").produce([Record::new("one").header("region", "eu")]);
//! let records = broker.client(Client::Sarama, "orders").group("billing").consume(1);
//! assert_eq!(records[0].text(), "one");
//! ```

mod broker;
mod browser;
mod bucket;
mod certificates;
mod collector;
mod driver;
mod job;
mod kafka;
mod ports;
mod process;
mod programs;
mod prometheus;
mod provider;
mod record;
mod relay;
mod server;
mod share;
mod stopping;
mod wire;

use std::time::{Duration, Instant};

pub use broker::{Broker, Cluster, IO_BACKENDS, RELEASED_SETTINGS};
pub use browser::browser;
pub use bucket::Bucket;
pub use certificates::{Authority, KeyType, Profile};
pub use collector::{Collector, Span};
pub use driver::{Consumer, Event, Producer, Receipt};
pub use job::{Client, Job};
pub use kafka::{Kafka, mirror_maker_single_replicas};
pub use ports::{Port, http_get, http_put};
pub use process::{Finished, Process, Run};
pub use programs::{bundled_module, in_checkout, installed, java, tidegate};
pub use prometheus::Prometheus;
pub use provider::Provider;
pub use record::Record;
pub use relay::{Direction, relay};
pub use server::Server;
pub use share::{Ack, ShareMember, acquired};
pub use stopping::Stopping;
pub use wire::{Wire, batch, batches, produce_request};

/// Generous, because tests share the machine with each other's JVMs.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// Asks `probe` again and again until it has an answer.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let (started, mut pause) = (Instant::now(), Duration::from_millis(2));
    loop {
        if let Some(answer) = probe() {
            return answer;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

/// [`eventually`], for a condition.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}
