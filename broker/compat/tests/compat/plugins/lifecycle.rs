//! Versions, swaps and restarts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use serde_json::json;
use tidegate_compat::{Run, Server, bundled_module, wait_until};
use tidegate_protocol::ErrorCode;

use super::load::{Load, idempotent_producers};
use super::*;
use crate::cluster::calm_cluster;

/// The files of compiled code below a folder, and when each was written.
fn compiled(folder: &Path) -> BTreeMap<PathBuf, SystemTime> {
    let mut found = BTreeMap::new();
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(compiled(&path));
        } else if path.extension().is_some_and(|it| it == "cwasm") {
            found.insert(path.clone(), path.metadata().unwrap().modified().unwrap());
        }
    }
    found
}

fn write_modules(broker: &Broker) {
    for name in ["round-robin", "key-hash", "header-filter"] {
        broker.write_file(name, bundled_module(name));
    }
}

#[test]
fn a_hundred_swaps_under_load_drop_nothing_and_survive_a_restart() {
    let mut broker = Broker::start(&[]);
    write_modules(&broker);
    broker.admin(&[
        "topic create orders --partitions 3",
        "topic create probe",
        "plugin deploy round-robin --name router",
    ]);
    broker.admin(&["plugin attach router --cluster"]);
    // This connection is never made again, so it shows that none is dropped.
    let mut wire = broker.wire();
    let load = Load::during(idempotent_producers(|it| broker.client(it, "orders")), |_| {
        for _ in 0..50 {
            for swap in
                ["plugin deploy key-hash --name router", "plugin rollback router --version 1"]
            {
                broker.admin(&[swap]);
                wire.append("probe", Compression::None, &[Record::new(swap)]);
            }
        }
    });
    load.check(&broker.records("orders"));

    let definition = |broker: &Broker| {
        let described = describe(broker, "router");
        json!([described["plugin"], described["attachments"][0]["attachment"]])
    };
    let (before, code) = (definition(&broker), compiled(&broker.data_dir()));
    assert_eq!((before[0]["versions"].as_array().unwrap().len(), code.len()), (51, 2));
    broker.restart();
    assert_eq!(definition(&broker), before);
    for swap in ["plugin rollback router --version 51", "plugin rollback router --version 1"] {
        broker.admin(&[swap]);
        broker.wire().append("probe", Compression::None, &[Record::new(swap)]);
    }
    assert_eq!(compiled(&broker.data_dir()), code);
}

#[test]
fn a_deploy_is_checked_against_what_uses_the_plugin() {
    let broker = Broker::start(&[]);
    write_modules(&broker);
    broker.admin(&["topic create orders", "plugin deploy key-hash --name router"]);
    broker
        .cli("plugin attach router --topic orders --param algorithm=md5")
        .fails_with("unknown variant `md5`");
    broker.admin(&["plugin attach router --topic orders --param algorithm=crc32"]);
    broker
        .cli("plugin deploy round-robin --name router")
        .fails_with("unknown parameter `algorithm`");
    broker.cli("plugin deploy header-filter --name router").fails_with("is a partitioner");
    broker.cli("plugin rollback router").fails_with("first version");
    broker.cli("plugin delete router").fails_with("in use by attachment router@topic:orders");
    assert_eq!(describe(&broker, "router")["plugin"]["versions"].as_array().unwrap().len(), 1);

    broker.admin(&["plugin attach router --topic orders --param algorithm=crc32 --version 1"]);
    // The second rollback must pass over version 2, which was itself rolled back.
    for _ in 0..2 {
        broker.admin(&["plugin deploy round-robin --name router", "plugin rollback router"]);
        assert_eq!(describe(&broker, "router")["plugin"]["current_version"], 1);
    }
    broker.admin(&["plugin detach router --topic orders", "plugin delete router"]);
    wait_until("the compiled code to go", || compiled(&broker.data_dir()).is_empty());
}

#[test]
fn a_change_is_in_force_on_every_broker_when_its_command_returns() {
    let mut cluster = calm_cluster(&[]);
    cluster[2].kill();
    wait_until("the broker to be fenced", || {
        cluster[0].cli("cluster describe -o json").json()["brokers"][2]["state"] == "fenced"
    });
    deploy_misbehaving(&cluster[0], "record-policy");
    cluster[2].restart();
    cluster[1].admin(&["topic create orders --partitions 3"]);
    let topic = cluster[1].cli("topic describe orders -o json").json();
    let codes = |expected| {
        for index in 0..3 {
            let leader = topic["partitions"][index]["leader"].as_u64().unwrap() as usize - 1;
            let batch = batch_of(BatchHeader::default(), &["x"]);
            assert_eq!(
                cluster[leader].wire().produce("orders", index as i32, &batch).error_code,
                expected
            );
        }
    };
    cluster[0].admin(&["plugin attach bad-record-policy --topic orders --param act=panic"]);
    codes(ErrorCode::POLICY_VIOLATION);
    cluster[1].admin(&["plugin disable bad-record-policy"]);
    codes(ErrorCode::NONE);
    cluster[2].admin(&["plugin enable bad-record-policy"]);
    codes(ErrorCode::POLICY_VIOLATION);
    tidegate_compat::wait_until("every broker's count", || {
        describe(&cluster[0], "bad-record-policy")["attachments"][0]["stats"]["failures"] == 6
    });
}

#[test]
fn a_view_runs_the_version_that_it_pins_and_the_lists_show_both() {
    let broker = Broker::start(&[]);
    write_modules(&broker);
    broker.admin(&["topic create orders", "plugin deploy header-filter --name bad-filter"]);
    deploy_misbehaving(&broker, "filter");
    broker.admin(&[
        "view create pinned --topic orders --plugin bad-filter@1 --param name=region --param equals=eu",
        "view create current --topic orders --plugin bad-filter --param act=panic --param on=poison",
    ]);
    broker.cli("view create absent --topic orders --plugin bad-filter@3").fails_with("version 3");
    let records = ["eu", "us"].map(|region| Record::new(region).header("region", region));
    broker.wire().append("orders", Compression::None, &records);
    assert_eq!(values(&broker.records("pinned")), ["eu"]);
    assert_eq!(values(&broker.records("current")), ["eu", "us"]);

    let views = broker.cli("view list -o json").json();
    let outline = |it: &Value| json!([it["name"], it["topic"], it["filters"][0]["version"]]);
    let outlines: Value = views.as_array().unwrap().iter().map(outline).collect();
    assert_eq!(outlines, json!([["current", "orders", null], ["pinned", "orders", 1]]));
    for (command, row) in [
        ("view list", ["pinned", "orders", "bad-filter"]),
        ("plugin list", ["bad-filter", "filter", "2"]),
        ("plugin list", ["round-robin", "partitioner", "1"]),
    ] {
        let table = broker.cli(command).succeeds();
        assert!(table.lines().any(|line| line.split_whitespace().take(3).eq(row)), "{table}");
    }
}

#[test]
fn a_lost_module_is_put_back_by_its_deploy_and_a_stray_one_is_removed() {
    let mut broker = Broker::start(&[]);
    deploy_misbehaving(&broker, "record-policy");
    broker.admin(&[
        "topic create orders",
        "plugin attach bad-record-policy --topic orders --param act=panic --param on=poison",
    ]);
    broker.kill();
    let folder = broker.data_dir().join("plugins");
    let mut files = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let module = files.find(|path| path.extension().is_some_and(|it| it == "wasm")).unwrap();
    let stray = folder.join(format!("{}.wasm", "0".repeat(64)));
    std::fs::rename(module, &stray).unwrap();
    broker.restart();
    wait_until("the stray module to go", || !stray.exists());

    let batch = batch_of(BatchHeader::default(), &["x"]);
    let code = || broker.wire().produce("orders", 0, &batch).error_code;
    assert_eq!(code(), ErrorCode::KAFKA_STORAGE_ERROR);
    deploy_misbehaving(&broker, "record-policy");
    wait_until("the policy to run again", || code() == ErrorCode::NONE);
    assert_eq!(describe(&broker, "bad-record-policy")["plugin"]["current_version"], 1);
}

/// In the folder, which the first release wrote, three views should hide `email` and none does.
/// `key-hash` has a module that a user deployed.
#[test]
fn a_bundled_plugin_gets_its_fixes_with_the_binary() {
    let mut broker = Broker::new(&["log.retention.ms=-1"]);
    let archive = in_checkout("plugins/host/tests/released/bundled-in-use.tar.gz");
    Command::new("tar").arg("-xzf").arg(archive).current_dir(broker.folder()).run().succeeds();
    broker.restart();
    let (hidden, whole) = ([r#"{"id":1}"#], [r#"{"id":1,"email":"SECRET"}"#]);
    assert_eq!(values(&broker.records("listed")), hidden);
    assert_eq!(values(&broker.records("pinned")), whole);

    wait_until("the rule with a refused parameter to be named", || {
        let log = broker.process().log();
        log.lines().any(|it| {
            ["ERROR", "pointer", "json-redact", "/email"].iter().all(|part| it.contains(part))
        })
    });
    let mut wire = broker.wire();
    wire.wait = Duration::from_millis(1);
    assert_eq!(wire.fetch("pointer", 0, 0).error_code, ErrorCode::KAFKA_STORAGE_ERROR);
    assert!(broker.cli("view describe pointer").succeeds().contains("`/email` is not a path"));

    let versions = |broker: &Broker, name| {
        let plugin = &describe(broker, name)["plugin"];
        json!([plugin["current_version"], plugin["versions"].as_array().unwrap().len()])
    };
    assert_eq!(versions(&broker, "json-redact"), json!([2, 2]));
    assert_eq!(versions(&broker, "key-hash"), json!([2, 2]));
    broker.admin(&["view alter pointer --plugin json-redact --param fields=email"]);
    assert_eq!(values(&broker.records("pointer")), hidden);

    broker.admin(&["plugin rollback json-redact"]);
    broker.restart();
    assert_eq!(values(&broker.records("listed")), whole);
    assert_eq!(versions(&broker, "json-redact"), json!([1, 2]));
}
