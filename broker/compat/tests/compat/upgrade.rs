//! Opens the data folders that the last release wrote. `scripts/upgrade fixtures` makes them.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::Value;
use tidegate_compat::{
    Broker, Client, Cluster, RELEASED_SETTINGS, Record, Run, Server, Wire, in_checkout, wait_until,
};

/// The brokers, not yet running, and what the release printed for some commands.
fn unpack(size: usize, ending: &str) -> (Cluster, BTreeMap<String, String>) {
    let cluster = match size {
        1 => Cluster(vec![Broker::new(&RELEASED_SETTINGS)]),
        _ => Cluster::new(size, &[&RELEASED_SETTINGS[..], &crate::cluster::CALM].concat()),
    };
    let archive = in_checkout(&format!("broker/compat/released/{size}-{ending}.tar.gz"));
    let staged = cluster[0].folder();
    Command::new("tar").arg("-xzf").arg(archive).arg("-C").arg(staged).run().succeeds();
    for (id, broker) in (1..).zip(cluster.iter()) {
        std::fs::rename(staged.join(id.to_string()), broker.data_dir()).unwrap();
    }
    let answers = serde_json::from_slice(&std::fs::read(staged.join("answers.json")).unwrap());
    (cluster, answers.unwrap())
}

/// A newer release may add fields.
fn includes(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(name, old)| new.get(name).is_some_and(|new| includes(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| includes(new, old))
        }
        _ => new == old,
    }
}

/// Records of different partitions come in any order.
fn json_lines(text: &str) -> Value {
    let mut lines: Vec<Value> =
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    lines.sort_by_key(|line| (line["partition"].as_i64(), line["offset"].as_i64()));
    lines.into()
}

fn assert_all_is_there(size: usize, ending: &str) {
    let (mut cluster, answers) = unpack(size, ending);
    cluster.restart();
    let broker = &cluster[0];
    wait_until("the group to load", || broker.cli("group describe readers").status.success());
    for (line, old) in &answers {
        let new = broker.cli(line).succeeds();
        let is_same = match line.ends_with("-o json") {
            true => includes(&json_lines(&new), &json_lines(old)),
            false => new == *old,
        };
        assert!(
            is_same && !old.trim().is_empty(),
            "{line} printed\n{new}\nand in the release\n{old}"
        );
    }
    assert_eq!(broker.cli("cluster describe -o json").json()["feature_level"], 3);

    // The transaction that was open is aborted by its id's next producer.
    let mut producer =
        cluster.client(Client::FranzGo, "transactional").transactional("kept").producer();
    producer.transaction("begin");
    producer.send([Record::new("later")]);
    producer.flush();
    producer.transaction("commit");
    wait_until("the commit", || broker.records("transactional").len() > 1);
    let records = broker.records("transactional");
    assert_eq!(Vec::from_iter(records.iter().map(Record::text)), ["committed", "later"]);

    cluster.client(Client::FranzGo, "routed").produce((30..60).map(Record::new));
    assert_eq!(broker.records("routed").len(), 60);
    // The binary does not hold this module. Had it been lost, both records would be refused.
    let produce = |line| broker.cli_command("produce guarded").run_with_input(line);
    produce("fine\n").succeeds();
    produce("poison\n").fails_with("own");
    let metrics = broker.http_get("/metrics").unwrap();
    assert!(metrics.contains("tidegate_damage_found_total 0"), "{metrics}");

    cluster[0].set("listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT");
    cluster[0].restart();
    Wire::log_in(&cluster[0].bootstrap(), "alice", "secret");
}

#[test]
fn one_broker_finds_all_that_the_release_stored() {
    ["stopped", "killed"].into_iter().for_each(|ending| assert_all_is_there(1, ending));
}

#[test]
fn three_brokers_find_all_that_the_release_stored() {
    ["stopped", "killed"].into_iter().for_each(|ending| assert_all_is_there(3, ending));
}

#[test]
fn a_feature_waits_for_the_last_broker_and_names_it() {
    let (mut cluster, _) = unpack(3, "killed");
    cluster[..2].iter_mut().for_each(Broker::launch);
    cluster[..2].iter_mut().for_each(Broker::wait_until_ready);
    let level =
        |broker: &Broker| broker.cli("cluster describe -o json").json()["feature_level"].clone();
    assert_eq!(level(&cluster[0]), 1);
    cluster[0].cli("cluster accept-loss --all").fails_with("upgrade or remove broker 3");
    cluster[2].restart();
    assert_eq!(level(&cluster[2]), 3);
}

#[test]
fn a_folder_of_a_newer_release_is_refused_and_left_as_it_is() {
    let (cluster, _) = unpack(1, "stopped");
    let identity = cluster[0].data_dir().join("tidegate.json");
    let newer = std::fs::read_to_string(&identity).unwrap().replace("\": 1,", "\": 99,");
    std::fs::write(identity, newer).unwrap();
    let contents = || {
        Command::new("tar")
            .args(["-c", "."])
            .current_dir(cluster[0].data_dir())
            .output()
            .unwrap()
            .stdout
    };
    let before = contents();
    cluster[0].serve_command().run().fails_with("format version 99");
    assert!(contents() == before);
}
