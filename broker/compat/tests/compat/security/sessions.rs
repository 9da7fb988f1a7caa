//! A password that is changed or deleted stops working everywhere, at once.

use tidegate_compat::{Client, Event, Job, Process, Record, Server, eventually, wait_until};
use tidegate_protocol::Offset;
use tidegate_protocol::messages::{FetchRequest, MetadataRequest, fetch};

use super::*;

fn is_served(wire: &mut Wire) -> bool {
    wire.try_call_at(12, &MetadataRequest::default()).is_some()
}

#[test]
fn deleting_a_user_or_changing_its_password_ends_its_sessions_on_every_broker() {
    let protocols = "listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT";
    let cluster = crate::cluster::calm_cluster(&[protocols, "bootstrap.users=root:secret"]);
    cluster[0].admin(&["topic create quiet --replication-factor 1 --partitions 3"]);
    let partitions = cluster[0].cli("topic describe quiet -o json").json()["partitions"].take();
    let partition = partitions.as_array().unwrap().iter().position(|it| it["leader"] == 2).unwrap();
    let partitions = vec![fetch::FetchPartition {
        partition: partition as i32,
        fetch_offset: Offset::ZERO,
        ..Default::default()
    }];
    let topics =
        vec![fetch::FetchTopic { topic: "quiet".into(), partitions, ..Default::default() }];
    let fetch = FetchRequest { max_wait_ms: 300_000, min_bytes: 1, topics, ..Default::default() };
    cluster[0].write_file("old", "old");
    cluster[0].write_file("new", "new");
    let (address, mut bystander) = (cluster[1].bootstrap(), log_in(&cluster[1].kafka, "root"));
    bystander.wait = std::time::Duration::ZERO;
    tidegate_compat::wait_until("the partition to open", || {
        bystander.fetch("quiet", partition as i32, 0).error_code
            == tidegate_protocol::ErrorCode::NONE
    });

    for change in ["user delete ann", "user set ann --password-file new"] {
        cluster[0].admin(&["user set ann --password-file old"]);
        let mechanisms = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"].map(|it| it.parse().unwrap());
        let [mut plain, mut scram, mut waiting] =
            mechanisms.map(|mechanism| Wire::log_in_by(mechanism, &address, "ann", "old"));
        let mut watch =
            cluster[2].cli_command("watch --after-revision 0 --user ann --password old");
        let mut watch = Process::spawn(&mut watch);
        watch.next_line().unwrap();
        std::thread::scope(|scope| {
            let fetching = scope.spawn(|| waiting.try_call_at(12, &fetch));
            cluster[0].admin(&["user set bob --password-file new"]);
            assert!(is_served(&mut plain) && is_served(&mut scram) && !fetching.is_finished());

            cluster[0].admin(&[change]);
            assert!(!is_served(&mut plain) && !is_served(&mut scram), "{change}");
            assert_eq!(fetching.join().unwrap(), None, "{change}");
        });
        watch.finish().fails_with("the session has ended");
        assert!(is_served(&mut bystander));
    }
}

#[test]
fn real_clients_of_a_deleted_user_stop_writing_and_reading() {
    let (broker, port) = with_login_port();
    for line in
        ["topic create orders", "acl create --principal User:* --operation all --topic orders"]
    {
        as_root(&broker, line).succeeds();
    }
    let job = Job::new(Client::Java, &port.to_string(), "orders");
    let job = job.sasl("SCRAM-SHA-512", "holder", "secret");
    let (mut producer, mut consumer) = (job.clone().producer(), job.consumer());
    producer.send([Record::new("before")]);
    assert_eq!(producer.flush(), [Ok((0, 0))]);
    assert_eq!(consumer.take(1)[0].text(), "before");

    as_root(&broker, "user delete holder").succeeds();
    broker.wire().append("orders", Default::default(), &[Record::new("unseen")]);
    producer.send([Record::new("after")]);
    let error = eventually("the consumer to fail", || {
        match consumer.next_event_within(std::time::Duration::from_millis(50))? {
            Event::Error(error) => Some(error),
            other => panic!("{other:?}"),
        }
    });
    assert!(error.contains("Authentication failed"), "{error}");
    wait_until("the producer to fail", || producer.process.log().contains("Authentication failed"));
    assert_eq!(broker.records("orders").len(), 2);
}

#[test]
fn replacing_a_verifier_removes_the_other_and_adding_one_removes_nothing() {
    let (mut broker, port) = (Broker::new(&["bootstrap.users=ann:old"]), Port::reserve());
    broker.set(&format!("listeners=PLAINTEXT://{},SASL_PLAINTEXT://{port}", broker.kafka));
    broker.restart();
    broker.admin(&["topic create orders"]);
    let set = |mechanism: &str| {
        let credential = format!("{mechanism}=[password=new]");
        broker
            .tool(&format!("kafka-configs --alter --user ann --add-config {credential}"))
            .succeeds()
    };
    let accepted = |password: &str| {
        ["plain", "scram-sha-256", "scram-sha-512"].map(|mechanism| {
            let login = format!("--sasl-mechanism {mechanism} --user ann --password {password}");
            broker
                .cli(&format!("consume orders --until-end --bootstrap {port} {login}"))
                .status
                .success()
        })
    };
    assert_eq!(accepted("old"), [true; 3]);

    set("SCRAM-SHA-256");
    assert_eq!([accepted("old"), accepted("new")], [[false; 3], [true, true, false]]);
    let mut session = Wire::log_in(&port.to_string(), "ann", "new");
    set("SCRAM-SHA-512");
    assert_eq!([accepted("old"), accepted("new")], [[false; 3], [true; 3]]);
    assert!(is_served(&mut session));
}

#[test]
fn a_restart_does_not_bring_back_a_deleted_bootstrap_user_unless_its_password_is_new() {
    let mut broker = Broker::start(&["bootstrap.users=ann:first"]);
    broker.admin(&["user delete ann"]);
    broker.restart();
    broker.cli("user list --user ann --password first").fails_with("Invalid username or password");
    for password in ["second", "third"] {
        broker.set(&format!("bootstrap.users=ann:{password}"));
        broker.restart();
        broker.admin(&["user list --user ann --password second"]);
    }
}
