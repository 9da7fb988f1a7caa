//! What a producing team may see of the rules that bind it.

use serde_json::json;
use tidegate_compat::{Port, Run, eventually};

use super::*;

#[test]
fn a_team_sees_its_own_refusals_and_only_the_dead_letters_that_it_may_read() {
    let (port, users) = (Port::reserve(), "bootstrap.users=root:secret,noisy:secret,rare:secret");
    let listeners = format!("listeners=SASL_PLAINTEXT://{port}");
    let broker = Broker::start(&["acl.enable=true", "super.users=User:root", users, &listeners]);
    let command = |user: &str, line: &str| {
        let mut command = broker.cli_command(&format!("{line} --user {user} --password secret"));
        command.env("TIDEGATE_BOOTSTRAP", port.to_string());
        command
    };
    let run = |user, line: &str| command(user, line).run();
    for line in [
        "topic create orders",
        "plugin attach require --topic orders --param expr=value.amount>0 --mode divert",
        "acl create --principal User:noisy --operation write --topic orders",
        "acl create --principal User:rare --operation write --topic orders",
    ] {
        run("root", line).succeeds();
    }
    command("rare", "produce orders").run_with_input("{}\n").succeeds();
    let many = "{\"amount\":0}\n".repeat(3000);
    command("noisy", "produce orders").run_with_input(&many).succeeds();

    let refusals = |user| run(user, "plugin refusals -o json").json();
    let counts = |user| -> Value {
        let all = refusals(user);
        all.as_array().unwrap().iter().map(|it| json!([it["principal"], it["refused"]])).collect()
    };
    assert_eq!(counts("root"), json!([["User:noisy", 3000], ["User:rare", 1]]));
    assert_eq!(counts("rare"), json!([["User:rare", 1]]));
    assert!(refusals("rare")[0]["example"].as_str().unwrap().contains("no field `amount`"));

    let list = "dead-letters list orders -o json";
    eventually("the dead letters", || run("root", list).json().get(1).cloned());
    run("rare", list).fails_with("orders-dead-letters");
    run("root", "acl create --principal User:rare --operation read --topic orders-dead-letters")
        .succeeds();
    assert_eq!(run("rare", list).json(), run("root", list).json());

    // A replay runs as each record's first principal, and a dry run reads as its caller.
    let attach =
        "plugin attach require --topic orders --param expr=principal=='User:rare' --mode divert";
    run("root", attach).succeeds();
    let replayed = run("root", "dead-letters replay orders -o json").json();
    assert_eq!([&replayed["accepted"], &replayed["diverted_again"]], [1, 3000]);
    run("root", "acl create --principal User:noisy --operation alter,describe --cluster")
        .succeeds();
    // The one stored record is followed by the gaps of 3,000 others.
    let rehearse = |user| run(user, &format!("{attach} --dry-run -o json"));
    assert_eq!(rehearse("root").json()["trial"][0]["examples"].as_array().unwrap().len(), 1);
    let denied = rehearse("noisy");
    assert!(denied.stderr.contains("was not tried on orders"), "{}", denied.stderr);
    assert_eq!(denied.json()["trial"], json!([]));
}
