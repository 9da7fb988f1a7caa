//! Tiered storage, on a real S3 server and on a folder.

use std::path::{Path, PathBuf};

use rustix::process::Signal;
use serde_json::json;
use tidegate_compat::{Ack, Bucket, Client, Run, ShareMember, batches, browser, now_ms};
use tidegate_protocol::messages::FindCoordinatorRequest;

use super::bad_disk::flip_bit;
use super::*;
use crate::kafka::{delete_records, end_offset, numbered, offset_at, start_offset};
use crate::registry::Registry;

const EARLIEST_LOCAL: i64 = -4;
pub const TIERED: [(&str, &str); 4] = [
    ("remote.storage.enable", "true"),
    ("segment.bytes", "1048576"),
    ("local.retention.bytes", "0"),
    ("file.delete.delay.ms", "0"),
];
const QUICK: &str = "log.retention.check.interval.ms=100";

pub fn use_store(broker: &mut Broker, settings: &[String]) {
    settings.iter().map(|it| &**it).chain([QUICK]).for_each(|it| broker.set(it));
}

pub fn await_offloaded(broker: &Broker, topic: &str, below: i64) {
    wait_until("the local segments to go", || offset_at(broker, topic, EARLIEST_LOCAL) >= below);
}

/// The objects below `folder` whose names have this ending.
pub fn objects(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
    let mut found: Vec<_> = entries
        .flat_map(|path| {
            if path.to_string_lossy().ends_with(ending) {
                vec![path]
            } else {
                objects(&path, ending)
            }
        })
        .collect();
    found.sort();
    found
}

pub fn offsets(records: &[Record]) -> Vec<i64> {
    records.iter().map(|it| it.offset.unwrap()).collect()
}

#[test]
fn clients_notice_nothing_and_another_cluster_restores_the_topic_from_the_bucket() {
    let (mut bucket, mut broker, began) = (Bucket::start(), Broker::new(&[]), now_ms() - 3_600_000);
    use_store(&mut broker, &bucket.settings());
    broker.restart();
    create_on(&broker, "t", &[1], &TIERED);
    broker
        .cli("topic alter t --config remote.storage.enable=false")
        .fails_with("cannot be turned off");
    broker.cli("topic alter t --config cleanup.policy=compact").fails_with("does not go with");
    let schema = Registry::of(&broker)
        .ok("POST /subjects/t-value/versions", &json!({"schema": "\"string\""}));
    for subject in ["t-eu-value", "t-eu-shop.Order"] {
        let path = format!("POST /subjects/{subject}/versions");
        Registry::of(&broker).ok(&path, &json!({"schema": "\"bytes\""}));
    }
    write_large(&broker, "t", 0..15, began);
    // An aborted transaction that spans several remote segments.
    let mut producer = broker.client(Client::FranzGo, "t").transactional("till").producer();
    producer.transaction("begin");
    for (number, large) in [(0, 16..30), (1, 31..45)] {
        producer.send([Record::new(number).at_time(began)]);
        producer.flush();
        write_large(&broker, "t", large, began);
    }
    await_offloaded(&broker, "t", 10);
    assert!(offset_at(&broker, "t", -5) < 15, "an open transaction's records are not uploaded");
    producer.transaction("abort");
    producer.finish();
    wait_until("the marker", || end_offset(&broker, "t") == 46);
    write_large(&broker, "t", 46..70, began);
    await_offloaded(&broker, "t", 60);
    broker.restart();

    let committed = Vec::from_iter((0..70).filter(|it| ![15, 30, 45].contains(it)));
    for client in [Client::Java, Client::Librdkafka, Client::FranzGo] {
        assert_eq!(
            offsets(&broker.client(client, "t").assign([0]).read_committed().consume(67)),
            committed,
            "{client:?}"
        );
    }
    assert_eq!([0, 5_500, 69_000].map(|ms| offset_at(&broker, "t", began + ms)), [0, 6, 45]);
    broker.admin(&["view create some --topic t --plugin header-filter --param name=n --param equals=[\"3\",\"68\"]"]);
    assert_eq!(offsets(&broker.client(Client::FranzGo, "some").assign([0]).consume(2)), [3, 68]);

    // While the store is down, nothing local goes, and only readers of old records wait.
    bucket.kill();
    broker.restart();
    write_large(&broker, "t", 70..95, began);
    assert_eq!(batches(&broker.wire().fetch("t", 0, 70))[0].1[0].offset, Some(70));
    wait_until("a retriable error", || {
        broker.wire().fetch("t", 0, 0).error_code == ErrorCode::KAFKA_STORAGE_ERROR
    });
    delete_records(&broker, "t", 23);
    assert_eq!(
        (start_offset(&broker, "t"), broker.wire().fetch("t", 0, 22).error_code),
        (23, ErrorCode::OFFSET_OUT_OF_RANGE)
    );
    assert!(offset_at(&broker, "t", EARLIEST_LOCAL) <= 70);
    bucket.restart();
    await_offloaded(&broker, "t", 85);
    let (kept, remote_end) = (broker.records("t"), offset_at(&broker, "t", -5) + 1);
    assert_eq!(offsets(&kept), Vec::from_iter((23..95).filter(|it| ![30, 45].contains(it))));

    let mut other = Broker::new(&[]);
    use_store(&mut other, &bucket.settings());
    other.restart();
    assert_eq!(other.cli("remote list -o json").json()[0]["name"], "t");
    // A clash in the topic's own subject stops its restore, and one in those of `t-eu` does not.
    Registry::of(&other).ok("POST /subjects/a/versions", &json!({"schema": "\"int\""}));
    other.cli("remote restore t").fails_with("the schemas of t-value");
    other.kill();
    std::fs::remove_dir_all(other.data_dir()).unwrap();
    other.restart();
    let import = json!({"schema": "\"long\"", "id": 2});
    other.admin(&["schema alter b --mode import"]);
    Registry::of(&other).ok("POST /subjects/b/versions", &import);
    other.admin(&["remote restore t --config retention.ms=-1"]);
    broker.admin(&["view delete some", "topic delete t"]);
    wait_until("the deleted topic's objects to go", || {
        objects(&bucket.objects(), "topic.json").len() == 1
            && objects(&bucket.objects(), ".manifest").len() == 1
    });
    other.restart();
    other.wire().append("t", Compression::None, &numbered(0..1));
    let restored = other.records("t");
    assert_eq!(
        (&restored[..restored.len() - 1], restored.last().unwrap().offset),
        (&kept[..remote_end as usize - 25], Some(remote_end))
    );
    assert_eq!(
        Registry::of(&other).ok("GET /subjects/t-value/versions/1", &Value::Null)["id"],
        schema["id"]
    );

    other.admin(&["topic alter t --config retention.bytes=1"]);
    wait_until("retention to reach the store", || {
        objects(&bucket.objects(), ".batches").is_empty()
    });
    assert_eq!(start_offset(&other, "t"), remote_end);
}

#[test]
fn kills_during_uploads_lose_nothing_and_a_new_replica_copies_only_the_tail() {
    let (mut bucket, mut cluster) = (Bucket::start(), Cluster::new(3, &REPLICATED));
    cluster.iter_mut().for_each(|broker| use_store(broker, &bucket.settings()));
    cluster.restart();
    await_whole(&cluster[0], 3);
    create_on(&cluster[0], "t", &[1, 2, 3], &TIERED);
    let mut producer = cluster.client(Client::FranzGo, "t").idempotent(true).producer();
    let mut write = |numbers: std::ops::Range<usize>| {
        producer.send(numbers.map(|number| Record::new(number).header("pad", "x".repeat(100_000))));
        assert_eq!(producer.flush().into_iter().find(Result::is_err), None);
    };
    for round in 0..3 {
        // The leader dies with calls under way, which the store carries out later.
        bucket.process().signal(Signal::STOP);
        write(round * 30..round * 30 + 30);
        let leader = placement(&cluster[0], "t").leader_id.0 as usize - 1;
        std::thread::sleep(std::time::Duration::from_millis(1200));
        cluster[leader].kill();
        bucket.process().signal(Signal::CONT);
        cluster[leader].restart();
        await_whole(&cluster[0], 3);
    }
    wait_until("the first broker to lead and offload", || {
        offset_at(&cluster[0], "t", EARLIEST_LOCAL) >= 75
    });
    cluster[2].kill();
    std::fs::remove_dir_all(cluster[2].data_dir()).unwrap();
    cluster[2].restart();
    await_whole(&cluster[0], 3);
    assert!(log_bytes(&cluster[2], "t-0").len() < 2 << 20);
    assert!(cluster[0].stop().success());
    assert_eq!(numbers_in(&cluster[2], "t"), Vec::from_iter(0..90));
    let count = |ending| objects(&bucket.objects(), ending).len();
    wait_until("the garbage to go", || {
        count(".manifest") == 1 && count(".index") == count(".batches")
    });
}

#[test]
fn a_damaged_object_is_never_served_and_a_full_store_costs_no_record() {
    let (folder, mut broker) = (tempfile::tempdir().unwrap(), Broker::new(&[]));
    broker.restart();
    broker
        .cli("topic create t --config remote.storage.enable=true")
        .fails_with("needs remote.storage.url");
    let mut keyless = Broker::new(&[
        "remote.storage.url=s3://records",
        "remote.storage.endpoint=http://127.0.0.1:1",
    ]);
    keyless.launch();
    keyless.process().finish().fails_with("remote.storage.ambient.credentials");

    use_store(&mut broker, &[format!("remote.storage.url=file://{}", folder.path().display())]);
    broker.restart();
    // A file in the place of the cluster's folder makes every write fail.
    let own = folder.path().join(describe_cluster(&broker)["cluster_id"].as_str().unwrap());
    std::fs::write(&own, "").unwrap();
    create_on(&broker, "t", &[1], &TIERED);
    let registry = Registry::of(&broker);
    registry.ok("POST /subjects/t-value/versions", &json!({"schema": "\"null\""}));
    let with_schema = Record::new("\0\0\0\0\x01").at_time(now_ms() - 100_000);
    broker.wire().append("t", Compression::None, &[with_schema]);
    write_large(&broker, "t", 1..25, now_ms() - 100_000);
    wait_until("the uploads to fail", || metric_sum(&broker, "remote_failures_total") > 3.0);
    assert!(
        offset_at(&broker, "t", EARLIEST_LOCAL) == 0
            && metric_sum(&broker, "remote_backlog_bytes") > 1e6
    );
    std::fs::remove_file(&own).unwrap();
    await_offloaded(&broker, "t", 20);

    let first = objects(folder.path(), ".batches").remove(0);
    flip_bit(&first, 8 * 500_000);
    wait_until("the damage to show", || {
        let data = broker.wire().fetch("t", 0, 0);
        assert!(batches(&data).is_empty());
        data.error_code == ErrorCode::KAFKA_STORAGE_ERROR
    });
    flip_bit(&first, 8 * 500_000);
    assert_eq!(broker.records("t").len(), 25);
    broker.admin(&["schema delete t-value"]);
    broker.cli("schema delete t-value --permanent").fails_with("offset 0 of t-0");
}

#[test]
fn queues_and_the_console_read_remote_records_and_the_console_restores_and_balances() {
    let folder = tempfile::tempdir().unwrap();
    let store = [format!("remote.storage.url=file://{}", folder.path().display())];
    let mut cluster = Cluster::new(3, &[&REPLICATED[..], &CALM, &[balance::WHOLE_DISK]].concat());
    cluster.iter_mut().for_each(|broker| use_store(broker, &store));
    cluster.restart();
    await_whole(&cluster[0], 3);
    create_on(&cluster[0], "t", &[1], &TIERED);
    write_large(&cluster[0], "t", 0..25, now_ms() - 3_600_000);
    await_offloaded(&cluster[0], "t", 20);
    let first = json!({"topic": "t", "offset": "0", "limit": 2});
    let step = crate::console::Page::open(&cluster[1]).call("RecordService/ReadRecords", &first);
    assert_eq!(step["records"].as_array().unwrap().len(), 2);

    cluster[0].admin(&["group alter workers --config share.auto.offset.reset=earliest"]);
    let search = FindCoordinatorRequest { key: "workers".into(), ..Default::default() };
    let coordinator = eventually("the coordinator", || {
        cluster.0.get(usize::try_from(cluster[0].wire().call_at(3, &search).node_id.0 - 1).ok()?)
    });
    let mut worker = ShareMember::join(coordinator.wire(), "workers", "t");
    worker.wire = cluster[0].wire();
    assert_eq!(worker.await_records(1)[0], (0, 1));
    worker.acknowledge(Ack::Accept, 0..=0);

    for topic in ["a", "b", "c", "d"] {
        create_on(&cluster[0], topic, &[1], &[]);
        write_large(&cluster[0], topic, 0..10, now_ms() - 60_000);
    }
    browser(&cluster[0], "scale").run().succeeds();
}

pub fn with_folder_store(folder: &Path) -> Broker {
    let mut broker = Broker::new(&[]);
    use_store(&mut broker, &[format!("remote.storage.url=file://{}", folder.display())]);
    broker.restart();
    broker
}

#[test]
#[cfg(target_os = "linux")]
fn deleting_records_frees_a_store_that_takes_no_more_writes() {
    let mut broker = Broker::new(&[]);
    let url = format!("remote.storage.url=file://{}/store", broker.folder().display());
    use_store(&mut broker, &[url]);
    let store = super::bad_disk::restart_with_small_folder(&mut broker, "store");
    create_on(&broker, "t", &[1], &TIERED);
    write_large(&broker, "t", 0..25, now_ms() - 100_000);
    await_offloaded(&broker, "t", 20);
    wait_until("the earlier manifests to go", || objects(&store, ".manifest").len() == 1);
    std::fs::write(store.join("filler"), vec![0; 128 << 20]).unwrap_err();
    write_large(&broker, "t", 25..35, now_ms() - 100_000);
    wait_until("an upload to fail", || metric_sum(&broker, "remote_failures_total") > 0.0);
    delete_records(&broker, "t", 20);
    await_offloaded(&broker, "t", 30);
    assert_eq!(offsets(&broker.records("t")), Vec::from_iter(20..35));
}

#[test]
fn a_tiered_mirror_starts_where_its_source_does() {
    let folder = tempfile::tempdir().unwrap();
    let (source, copy) = (with_folder_store(folder.path()), with_folder_store(folder.path()));
    create_on(&source, "t", &[1], &TIERED);
    write_large(&source, "t", 0..35, now_ms() - 100_000);
    copy.admin(&[&format!("mirror create old --from {} --topic-pattern t", source.bootstrap())]);
    crate::mirror::await_copied(&copy, "t");
    await_offloaded(&copy, "t", 25);
    delete_records(&source, "t", 15);
    wait_until("the start to follow", || start_offset(&copy, "t") == 15);
    assert_eq!(copy.wire().fetch("t", 0, 14).error_code, ErrorCode::OFFSET_OUT_OF_RANGE);
    assert_eq!(offsets(&copy.records("t")), Vec::from_iter(15..35));
}

#[test]
fn a_steady_trickle_is_uploaded_and_recent_times_are_found_without_the_store() {
    let folder = tempfile::tempdir().unwrap();
    let mut broker = with_folder_store(&folder.path().join("store"));
    create_on(&broker, "t", &[1], &[TIERED[0], TIERED[3], ("local.retention.ms", "1000")]);
    wait_until("an upload", || {
        broker.wire().append("t", Compression::None, &numbered(0..1));
        offset_at(&broker, "t", -5) >= 0
    });
    await_offloaded(&broker, "t", 1);
    broker.admin(&["topic alter t --config local.retention.ms=3600000"]);
    broker.kill();
    std::fs::rename(folder.path().join("store"), folder.path().join("away")).unwrap();
    broker.restart();
    let (end, later) = (end_offset(&broker, "t"), now_ms() + 1000);
    broker.wire().append("t", Compression::None, &[Record::new(0).at_time(later)]);
    assert_eq!([later, -3].map(|time| offset_at(&broker, "t", time)), [end; 2]);
}
