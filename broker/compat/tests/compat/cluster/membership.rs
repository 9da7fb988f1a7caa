use std::process::Command;

use tidegate_compat::{Authority, Broker, Client, Cluster, Run, Server, eventually, wait_until};

use super::{REPLICATED, await_identical, await_whole, describe_cluster, numbers_in};
use crate::kafka::numbered;
use crate::plugins::deploy_misbehaving;

fn copy_data(from: &Broker, to: &Broker) {
    Command::new("cp").arg("-a").arg(from.data_dir()).arg(to.data_dir()).run().succeeds();
}

fn voters(broker: &Broker) -> Vec<i64> {
    // None is shown during an election.
    eventually("the voters", || {
        let cluster = describe_cluster(broker);
        let voters = cluster["brokers"].as_array()?.iter().filter(|it| it["voter"] == true);
        Some(Vec::from_iter(voters.map(|it| it["id"].as_i64().unwrap())))
            .filter(|it| !it.is_empty())
    })
}

#[test]
fn a_single_node_grows_into_a_cluster_and_is_then_drained_and_removed() {
    let mut single = Broker::start(&["offsets.topic.num.partitions=2"]);
    single.client(Client::FranzGo, "kept").produce(numbered(0..50));
    single.client(Client::FranzGo, "kept").group("readers").consume(50);
    assert!(single.stop().success());

    let mut cluster = Cluster::new(3, &[]);
    copy_data(&single, &cluster[0]);
    cluster.restart();
    cluster[1].admin(&["cluster add 3"]);
    assert_eq!(voters(&cluster[1]), [1, 2, 3]);
    wait_until("the offsets to get three replicas", || {
        cluster[1].data_dir().join("__consumer_offsets-1").exists()
    });

    cluster[1].cli("cluster remove 1").fails_with("drain it first");
    cluster[1].admin(&["cluster drain 1", "cluster remove 1"]);
    wait_until("the quorum to shrink", || voters(&cluster[1]) == [2, 3]);
    cluster[1].client(Client::FranzGo, "kept").produce(numbered(50..51));
    assert_eq!(numbers_in(&cluster[1], "kept"), Vec::from_iter(0..51));
    assert_eq!(
        cluster[2].client(Client::FranzGo, "kept").group("readers").consume(1)[0].text(),
        "50"
    );

    cluster[0].finish().fails_with("was removed from the cluster");
    // As Kubernetes or systemd would, until the broker is taken away.
    cluster[0].restart();
    let holds_a_replica = |topic: &str| {
        cluster[1].admin(&[&format!("topic create {topic} --partitions 3 --replication-factor 1")]);
        describe_cluster(&cluster[1])["brokers"][0]["replicas"] != 0
    };
    wait_until("it to be back", || describe_cluster(&cluster[1])["brokers"][0]["id"] == 1);
    assert!(!holds_a_replica("before"));
    cluster[1].admin(&["cluster add 1"]);
    assert!(holds_a_replica("after"));
}

#[test]
fn copied_data_folders_restore_into_a_fresh_cluster() {
    let settings = [&REPLICATED[..], &["acl.enable=true", "super.users=User:ANONYMOUS"]].concat();
    let mut old = Cluster::start(3, &settings);
    deploy_misbehaving(&old[0], "record-policy");
    old[0].admin(&[
        "topic create guarded",
        "plugin attach bad-record-policy --topic guarded --param act=panic --param on=poison",
        "topic create orders --partitions 3",
        "plugin attach key-hash --topic orders --mode check",
    ]);
    old.tool("kafka-acls --add --allow-principal User:alice --operation Read --topic orders")
        .succeeds();
    old.client(Client::FranzGo, "orders").produce(numbered(0..300));
    old.client(Client::FranzGo, "orders").group("readers").consume(300);
    let state = |cluster: &Cluster| {
        ["export", "group describe readers -o json"].map(|line| cluster[0].cli(line).succeeds())
    };
    let before = state(&old);
    assert!(before[0].contains("User:alice") && before[0].contains("key-hash"), "{before:?}");
    old.iter_mut().for_each(Broker::kill);

    let mut new = Cluster::new(3, &settings);
    old.iter().zip(new.iter()).for_each(|(from, to)| copy_data(from, to));
    new.restart();
    await_whole(&new[0], 3);
    assert_eq!(numbers_in(&new[0], "orders"), Vec::from_iter(0..300));
    assert_eq!(state(&new), before);
    // The binary does not hold this module. Had it been lost, both records would be refused.
    let produce = |line| new[0].cli_command("produce guarded").run_with_input(line);
    produce("fine\n").succeeds();
    produce("poison\n").fails_with("bad-record-policy");
}

#[test]
fn one_survivor_recovers_a_lost_quorum() {
    let mut cluster = Cluster::start(3, &REPLICATED);
    cluster.client(Client::FranzGo, "orders").produce(numbered(0..100));
    await_whole(&cluster[2], 3);
    await_identical(&cluster, "orders-0");
    cluster.iter_mut().for_each(Broker::kill);
    cluster[..2].iter().for_each(|lost| std::fs::remove_dir_all(lost.data_dir()).unwrap());
    cluster[2].recover_quorum_command().run().succeeds();
    cluster.restart();
    await_whole(&cluster[0], 3);
    assert_eq!(voters(&cluster[0]), [1, 2, 3]);
    assert_eq!(numbers_in(&cluster[0], "orders"), Vec::from_iter(0..100));
}

fn leader_counts(broker: &Broker) -> Vec<i64> {
    let cluster = describe_cluster(broker);
    cluster["brokers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["leaders"].as_i64().unwrap())
        .collect()
}

#[test]
fn a_replacement_votes_and_leads_its_share_and_so_do_restarted_brokers() {
    let mut cluster = Cluster::start(3, &[]);
    cluster[0].admin(&["topic create t --partitions 12 --replication-factor 3"]);
    cluster[2].kill();
    let mut fourth = Broker::new(&[]);
    let voters_flag = cluster[0].arguments.iter().find(|it| it.starts_with("--voters")).unwrap();
    fourth.arguments.extend([
        "--node-id=4".into(),
        format!("--cluster-listen={}", fourth.peers),
        voters_flag.clone(),
    ]);
    fourth.restart();
    cluster.0[2] = fourth;
    cluster[0].admin(&["cluster add 4", "cluster drain 3", "cluster remove 3"]);
    wait_until("three voters", || voters(&cluster[0]) == [1, 2, 4]);
    wait_until("even leaders", || leader_counts(&cluster[0]) == [4, 4, 4]);

    for broker in cluster.iter_mut() {
        assert!(broker.stop().success());
        broker.restart();
    }
    wait_until("even leaders again", || leader_counts(&cluster[0]) == [4, 4, 4]);
}

#[test]
fn strangers_are_kept_out_of_a_cluster_that_uses_tls_and_a_secret() {
    let authority = Authority::generate();
    let keystore = format!("ssl.keystore.location={}", authority.issue("broker").display());
    let truststore = format!("ssl.truststore.location={}", authority.certificate().display());
    let secured = [
        "listener.security.protocol.map=CLUSTER:SSL",
        &keystore,
        &truststore,
        "cluster.secret=right",
    ];
    let mut cluster = Cluster::start(3, &[&REPLICATED[..], &secured].concat());
    cluster.client(Client::FranzGo, "orders").produce(numbered(0..100));

    cluster[2].kill();
    cluster[2].set("cluster.secret=wrong");
    cluster[2].launch();
    wait_until("the wrong secret to be named", || {
        cluster[2].process().log().contains("another cluster.secret")
    });
    assert_eq!(cluster[2].http_get("/readyz"), None);
    cluster[2].kill();

    let mut foreign = Broker::start(&["node.id=3"]);
    assert!(foreign.stop().success());
    std::fs::remove_dir_all(cluster[2].data_dir()).unwrap();
    copy_data(&foreign, &cluster[2]);
    cluster[2].set("cluster.secret=right");
    cluster[2].serve_command().run().fails_with("belongs to cluster");
    assert_eq!(numbers_in(&cluster[0], "orders"), Vec::from_iter(0..100));
}
