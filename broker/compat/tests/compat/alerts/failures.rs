//! Causes each failure on real brokers.

use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::slice;
use std::time::Duration;

use serde_json::json;
use tidegate_compat::{
    Broker, Cluster, Prometheus, Record, Run, Server, Wire, batch, eventually, in_checkout,
    installed, produce_request, wait_until,
};
use tidegate_protocol::records::{BatchHeader, Compression};

use super::{Expected, Fired, Watch, hurried_rules};
use crate::cluster::calm_cluster;
use crate::plugins::deploy_misbehaving;

const SCRUB_OFTEN: &str = "log.scrub.interval.ms=200";
const VALUE: &str = "a record to damage";

/// Whatever comes of it.
fn write(wire: &mut Wire, value: &str) {
    wire.produce(
        "orders",
        0,
        &batch(BatchHeader::default(), Compression::None, &[Record::new(value)]),
    );
}

fn index_of(id: &serde_json::Value) -> usize {
    id.as_u64().unwrap() as usize - 1
}

fn controller(cluster: &Cluster) -> usize {
    index_of(&tidegate_compat::eventually("a controller", || {
        let id = cluster[0].cli("cluster describe -o json").json()["controller_id"].take();
        id.is_u64().then_some(id)
    }))
}

/// The controller survives, and must notice that nobody follows it.
pub(super) fn a_lost_quorum(expected: Expected) -> Fired {
    let mut cluster = calm_cluster(&[]);
    let (watch, survivor) = (expected.watch(&cluster), controller(&cluster));
    (0..3).filter(|&index| index != survivor).for_each(|index| cluster[index].kill());
    watch.until_fired(|| {})
}

pub(super) fn a_dead_broker(expected: Expected) -> Fired {
    let mut cluster = calm_cluster(&["broker.session.timeout.ms=4000"]);
    cluster[0].admin(&[
        "topic create single --partitions 3 --replication-factor 1",
        "topic create strict --replication-factor 3 --config min.insync.replicas=3",
    ]);
    let (watch, victim) = (expected.watch(&cluster), (controller(&cluster) + 1) % 3);
    cluster[victim].kill();
    watch.until_fired(|| {})
}

pub(super) fn a_full_disk(expected: Expected) -> Fired {
    let mut broker = Broker::new(&[]);
    let filler = crate::cluster::restart_on_small_disk(&mut broker);
    let watch = expected.watch(slice::from_ref(&broker));

    let (mut filler, zeros) = (std::fs::File::create(filler).unwrap(), vec![0; 1 << 20]);
    while filler.write_all(&zeros).is_ok() {}
    watch.until_fired(|| {})
}

pub(super) fn a_slow_disk(expected: Expected) -> Fired {
    syncs_that_are("slow", expected)
}

pub(super) fn a_broken_disk(expected: Expected) -> Fired {
    syncs_that_are("broken", expected)
}

fn syncs_that_are(fault: &str, expected: Expected) -> Fired {
    let mut broker = Broker::new(&["io.backend=threads"]);
    let script = in_checkout("broker/compat/tests/compat/alerts/bad_syncs.py");
    broker.restart_under(Command::new(installed("python")).arg(script));
    broker.admin(&["topic create orders"]);
    let mut wire = broker.wire();
    wire.append("orders", Compression::None, &[Record::new("first")]);
    let watch = expected.watch(slice::from_ref(&broker));
    broker.write_file(fault, "");
    wire.wait = Duration::from_secs(1);
    watch.until_fired(|| write(&mut wire, "any"))
}

/// A peer repairs it at once, which must not hide that a disk is going bad.
pub(super) fn repaired_damage(expected: Expected) -> Fired {
    let cluster = calm_cluster(&[SCRUB_OFTEN]);
    cluster[0].admin(&["topic create orders --replication-factor 3"]);
    cluster[0].cli_command("produce orders").run_with_input(VALUE).succeeds();
    let watch = expected.watch(&cluster);
    damage(&cluster[0]);
    watch.until_fired(|| {})
}

/// The counter is above zero from its first scrape, so it never rises.
pub(super) fn damage_found_before_the_first_scrape(expected: Expected) -> Fired {
    let cluster = calm_cluster(&[SCRUB_OFTEN]);
    cluster[0].admin(&["topic create orders --replication-factor 3"]);
    cluster[0].cli_command("produce orders").run_with_input(VALUE).succeeds();
    damage(&cluster[0]);
    wait_until("the repair", || {
        cluster[0].http_get("/metrics").unwrap().contains("tidegate_repairs_total 1")
    });
    Watch(Prometheus::start(&cluster, &hurried_rules()), expected).until_fired(|| {})
}

pub(super) fn damage_with_no_other_replica(expected: Expected) -> Fired {
    let broker = Broker::start(&[SCRUB_OFTEN]);
    broker.cli_command("produce orders").run_with_input(VALUE).succeeds();
    let watch = expected.watch(slice::from_ref(&broker));
    damage(&broker);
    watch.until_fired(|| {})
}

/// Changes one byte of the record [`VALUE`] on the disk.
fn damage(broker: &Broker) {
    let segment = broker.data_dir().join("orders-0/00000000000000000000.log");
    let position = eventually("the record to be stored", || {
        let bytes = std::fs::read(&segment).ok()?;
        bytes.windows(VALUE.len()).position(|window| window == VALUE.as_bytes())
    });
    let file = std::fs::File::options().write(true).open(segment).unwrap();
    file.write_all_at(b"?", position as u64).unwrap();
}

pub(super) fn a_plugin_that_panics(expected: Expected) -> Fired {
    let broker = Broker::start(&[]);
    deploy_misbehaving(&broker, "record-policy");
    broker.admin(&[
        "topic create orders",
        "plugin attach bad-record-policy --topic orders --param act=panic --param on=poison",
    ]);
    let mut wire = broker.wire();
    write(&mut wire, "fine");
    expected.watch(slice::from_ref(&broker)).until_fired(|| write(&mut wire, "poison"))
}

pub(super) fn a_dead_destination(expected: Expected) -> Fired {
    let mut cluster = calm_cluster(&[]);
    cluster[0].admin(&[
        "topic create orders --partitions 3 --replication-factor 1",
        "plugin attach round-robin --topic orders",
    ]);
    let topic = cluster[0].cli("topic describe orders -o json").json();
    let source = index_of(&topic["partitions"][0]["leader"]);
    let (watch, mut wire) = (expected.watch(&cluster), cluster[source].wire());
    cluster[(source + 1) % 3].kill();

    let records = vec![Record::new("x".repeat(300_000)); 3];
    let routed =
        produce_request("orders", 0, batch(BatchHeader::default(), Compression::None, &records));
    (0..40).for_each(|_| wire.send(12, &routed));
    watch.until_fired(|| {})
}

pub(super) fn a_source_that_deletes_a_topic_and_dies(expected: Expected) -> Fired {
    let [mut source, broker] = [(); 2].map(|()| Broker::start(&[]));
    source.admin(&["topic create kept", "topic create lost"]);
    broker.admin(&[&format!("mirror create old --from {} --topic-pattern *", source.kafka)]);
    let watch = expected.watch(slice::from_ref(&broker));
    source.admin(&["topic delete lost", "topic create lost"]);
    crate::mirror::await_entry(&broker, "topics", "lost", "state", "stopped");
    source.kill();
    watch.until_fired(|| {})
}

pub(super) fn a_store_that_is_down(expected: Expected) -> Fired {
    let mut bucket = tidegate_compat::Bucket::start();
    let broker = Broker::start(&bucket.settings().each_ref().map(String::as_str));
    let watch = expected.watch(slice::from_ref(&broker));
    bucket.kill();
    broker.admin(&["topic create orders --config remote.storage.enable=true"]);
    watch.until_fired(|| {})
}

pub(super) fn a_misspelt_rack(expected: Expected) -> Fired {
    let broker = Broker::start(&["broker.rack=zone-a"]);
    broker.admin(&["topic create orders"]);
    let (watch, mut wire) = (expected.watch(slice::from_ref(&broker)), broker.wire());
    write(&mut wire, "order");
    wire.rack = "zone_a".into();
    let is_in_history = || {
        let health =
            crate::admin::call(&broker, &[], "MonitorService/GetHealth", &json!({})).unwrap();
        let mut samples = health["samples"].as_array().into_iter().flatten();
        samples.any(|it| it["crossRackBytesPerSecond"].as_f64() > Some(0.0))
    };
    let fired = watch.until_fired(|| drop(wire.fetch("orders", 0, 0)));
    wait_until("the console's figures to show it", is_in_history);
    fired
}

pub(super) fn a_throttled_drain(expected: Expected) -> Fired {
    let cluster = calm_cluster(&["replica.move.bytes.per.second=1"]);
    let watch = expected.watch(&cluster);
    cluster[0].admin(&["topic create orders"]);
    let leader = index_of(
        &cluster[0].cli("topic describe orders -o json").json()["partitions"][0]["leader"],
    );
    crate::cluster::write_large(&cluster[leader], "orders", 0..3, tidegate_compat::now_ms());
    cluster[0].admin(&[&format!("cluster drain {} --no-wait", leader + 1)]);
    watch.until_fired(|| {})
}
