//! Writes that expect a revision, and a watch from one that is forgotten.

use super::*;

/// The revision at `pointer` in what `command` prints, or 0 if there is none.
fn revision(broker: &Broker, command: &str, pointer: &str) -> u64 {
    let printed = broker.cli(&format!("{command} -o json")).json();
    printed.pointer(pointer).map_or(0, |it| it.as_u64().unwrap())
}

#[test]
fn a_write_goes_through_only_at_the_revision_that_it_expects() {
    let mut broker = Broker::start(&WITH_ACLS);
    broker.write_file("password", "secret");
    let resources: [(_, _, &[_]); 6] = [
        (
            "user list",
            "/0/revision",
            &[
                "user set ann --password-file password",
                "user set ann --password-file password",
                "user delete ann",
            ],
        ),
        (
            "acl list --revision",
            "/revision",
            &[
                "acl create --principal User:ann --operation read,write --topic a",
                "acl delete --principal User:ann --operation write --topic a",
            ],
        ),
        (
            "quota list",
            "/0/revision",
            &[
                "quota set --for-user ann --producer-byte-rate 1000",
                "quota set --for-user ann --producer-byte-rate 2000",
                "quota delete --for-user ann",
            ],
        ),
        (
            "cluster configs --cluster-defaults --revision",
            "/revision",
            &[
                "cluster alter --config log.retention.ms=7000",
                "cluster alter --delete-config log.retention.ms",
            ],
        ),
        (
            "cluster configs --revision",
            "/revision",
            &["cluster alter --broker 1 --config log.retention.ms=8000"],
        ),
        ("cluster describe", "/brokers/0/revision", &["cluster drain 1", "cluster add 1"]),
    ];
    let mut others = 0;
    for (read, pointer, writes) in resources {
        let mut stale = 1000;
        for write in writes {
            let current = revision(&broker, read, pointer);
            let refusal = format!("is at revision {current}, not the expected {stale}");
            broker.cli(&format!("{write} --expected-revision {stale}")).fails_with(&refusal);

            // A change to something else is no conflict.
            others += 1;
            broker.admin(&[
                &format!("user set zed{others} --password-file password"),
                &format!("user delete zed{others}"),
                &format!("{write} --expected-revision {current}"),
            ]);
            assert_ne!(revision(&broker, read, pointer), current, "{write}");
            stale = current;
        }
    }
    broker
        .cli("acl delete --principal User:ann --operation read,write --topic a --expected-revision 1")
        .fails_with("one --operation at a time");

    let before = revision(&broker, "acl list --revision", "/revision");
    assert!(broker.stop().success());
    broker.restart();
    assert_eq!(revision(&broker, "acl list --revision", "/revision"), before);
}

#[test]
fn a_watch_from_forgotten_events_is_out_of_range() {
    const KEPT_EVENTS: usize = 10_000;
    let broker = Broker::start(&WITH_ACLS);
    let present = || revision(&broker, "cluster describe", "/revision");
    let start = present();
    let acl = |number: usize| {
        json!({
            "principal": "User:ann", "host": "*", "permission": "PERMISSION_ALLOW",
            "operation": "OPERATION_READ", "resource_type": "RESOURCE_TYPE_TOPIC",
            "pattern": "PATTERN_TYPE_LITERAL", "resource": number.to_string(),
        })
    };
    let flood = json!({"acls": (0..=KEPT_EVENTS).map(acl).collect::<Value>()});
    let mut create = Command::new(installed("grpcurl"));
    create.args(["-plaintext", "-d", "@", &broker.admin.to_string()]);
    create.arg("tidegate.admin.v1.AccessService/CreateAcls");
    create.run_with_input(&flood.to_string()).succeeds();

    let refused = call(&broker, &[], "EventService/Watch", &json!({"after_revision": start}));
    assert_eq!(refused, Err("OutOfRange".into()));
    broker.cli(&format!("watch --after-revision {start}")).fails_with("list again");

    let listed_at = present();
    broker.admin(&["topic create later"]);
    let resumed = broker.cli(&format!("watch --after-revision {listed_at} --count 1 -o json"));
    assert_eq!(resumed.json()["name"], "later");
}
