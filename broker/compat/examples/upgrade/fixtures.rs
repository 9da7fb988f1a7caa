//! Writes the data folders that the test `upgrade` opens, with what the old binary said of them.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use tidegate_compat::{
    Broker, Client, Cluster, RELEASED_SETTINGS, Record, Run, Server, in_checkout, wait_until,
};

/// Each prints something that the folders hold.
const QUESTIONS: [&str; 12] = [
    "consume plain --from-beginning --until-end -o json",
    "consume compacted --from-beginning --until-end -o json",
    "consume transactional --from-beginning --until-end -o json",
    "consume routed --from-beginning --until-end -o json",
    "consume european --from-beginning --until-end -o json",
    "group describe readers -o json",
    "topic list -o json",
    "view list -o json",
    "user list -o json",
    "acl list -o json",
    "quota list -o json",
    "export",
];

pub fn write_all(binary: &Path) {
    write_bundled_in_use(binary, &in_checkout("plugins/host/tests/released/bundled-in-use.tar.gz"));
    let folder = in_checkout("broker/compat/released");
    for size in [1, 3] {
        for ending in ["stopped", "killed"] {
            let mut cluster = match size {
                1 => Cluster(vec![Broker::new(&RELEASED_SETTINGS)]),
                _ => Cluster::new(size, &RELEASED_SETTINGS),
            };
            for broker in cluster.iter_mut() {
                broker.binary = Some(binary.into());
                broker.set(&format!("default.replication.factor={size}"));
                broker.set("log.cleaner.backoff.ms=200");
                broker.set("metadata.snapshot.changes=10");
            }
            cluster.restart();
            write(cluster, ending == "killed", &folder.join(format!("{size}-{ending}.tar.gz")));
        }
    }
}

/// A folder whose bundled plugins have parameters that the release misread.
fn write_bundled_in_use(binary: &Path, archive: &Path) {
    let mut broker = Broker::new(&[]);
    broker.binary = Some(binary.into());
    broker.restart();
    let module = in_checkout("plugins/host/tests/released/round-robin.wasm");
    broker.write_file("own.wasm", std::fs::read(module).unwrap());
    broker
        .cli_command("produce people")
        .run_with_input("{\"id\":1,\"email\":\"SECRET\"}\n")
        .succeeds();
    broker.admin(&[
        r#"view create listed --topic people --plugin json-redact --param fields=["email"]"#,
        "view create pointer --topic people --plugin json-redact --param fields=/email",
        r#"view create pinned --topic people --plugin json-redact@1 --param fields=["email"]"#,
        "plugin deploy own.wasm --name key-hash",
    ]);
    assert!(broker.stop().success());
    pack(broker.folder(), "data", archive);
}

fn write(mut cluster: Cluster, is_killed: bool, archive: &Path) {
    let broker = &cluster[0];
    let module = in_checkout("plugins/host/tests/released/misbehave-record-policy.wasm");
    broker.write_file("own.wasm", std::fs::read(module).unwrap());
    broker.write_file("password", "secret");
    broker.admin(&[
        "topic create plain --partitions 2",
        "topic create compacted --config cleanup.policy=compact --config max.compaction.lag.ms=1",
        "topic create transactional",
        "topic create routed --partitions 3",
        "topic create guarded",
        "plugin attach round-robin --topic routed",
        "plugin deploy own.wasm --name own",
        "plugin attach own --topic guarded --param act=panic --param on=poison",
        "view create european --topic plain --plugin header-filter --param name=region --param equals=eu",
        "user set alice --password-file password",
        "acl create --principal User:alice --operation read --topic plain",
        "quota set --for-user alice --producer-byte-rate 1000000",
    ]);
    let region = |number: i32| if number % 3 == 0 { "eu" } else { "us" };
    let plain = (0..30).map(|it| Record::new(it).header("region", region(it)).to_partition(it % 2));
    cluster.client(Client::FranzGo, "plain").produce(plain);
    cluster.client(Client::FranzGo, "plain").group("readers").consume(30);
    cluster.client(Client::FranzGo, "routed").produce((0..30).map(Record::new));
    for round in 0..4 {
        let keyed = (0..5).map(|key| Record::new(round).key(key));
        cluster.client(Client::FranzGo, "compacted").produce(keyed);
    }
    wait_until("a compaction", || broker.records("compacted").len() == 5);
    let mut producer =
        cluster.client(Client::Java, "transactional").transactional("kept").producer();
    for (value, end) in [("committed", Some("commit")), ("aborted", Some("abort")), ("open", None)]
    {
        producer.transaction("begin");
        producer.send([Record::new(value)]);
        producer.flush();
        end.inspect(|end| producer.transaction(end));
    }
    let answers = BTreeMap::from(QUESTIONS.map(|line| (line, broker.cli(line).succeeds())));

    let staged = tempfile::TempDir::new().unwrap();
    std::fs::write(staged.path().join("answers.json"), serde_json::to_vec(&answers).unwrap())
        .unwrap();
    for broker in cluster.iter_mut() {
        if is_killed { broker.kill() } else { assert!(broker.stop().success()) }
    }
    for (id, broker) in (1..).zip(cluster.iter()) {
        std::fs::rename(broker.data_dir(), staged.path().join(id.to_string())).unwrap();
    }
    pack(staged.path(), ".", archive);
}

fn pack(folder: &Path, name: &str, archive: &Path) {
    // Compiled code and the reserve are large, and a broker makes them again.
    let mut tar = Command::new("tar");
    tar.args(["--exclude=cache", "--exclude=reserve", "--owner=0", "--group=0", "-czf"]);
    tar.arg(archive).arg("-C").arg(folder).arg(name).run().succeeds();
}
