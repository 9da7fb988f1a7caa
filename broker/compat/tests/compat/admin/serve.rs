//! What `serve` makes of its config file, and what it refuses.

use std::net::TcpListener;

use super::*;

const CONFIG: &str = r#""num.partitions" = 3
"super.users" = [
  "User:ann",
]
# A comment.
[log]
retention.ms = 7000
[logging]
format = "json"
"#;

fn configured_by(content: &str) -> Broker {
    let mut broker = Broker::new(&[]);
    broker.write_file("broker.toml", content);
    broker.arguments.push("--config=broker.toml".into());
    broker
}

#[test]
fn a_config_file_works_however_it_was_saved() {
    let saved = [
        CONFIG.to_owned(),
        CONFIG.replace('\n', "\r\n"),
        format!("\u{feff}{CONFIG}"),
        format!("\u{feff}\r\n \r\n{}", CONFIG.replace('\n', "\r\n\r\n")),
    ];
    for content in saved {
        let mut broker = configured_by(&content);
        broker.restart();
        let configs = broker.cli("cluster configs -o json").json();
        let value = |name: &str| {
            &configs.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()["value"]
        };
        assert_eq!(
            ["num.partitions", "super.users", "log.retention.ms"].map(value),
            ["3", "User:ann", "7000"]
        );
        let log = broker.process().log();
        let first: Value = serde_json::from_str(log.lines().next().unwrap()).unwrap();
        assert!(first["level"].is_string() && first["message"].is_string(), "{first}");
    }
}

#[test]
fn a_mistake_in_a_config_file_names_the_file_the_key_and_the_fix() {
    let cases: [(_, &[_]); 9] = [
        ("num.partitons = 3", &["num.partitons", "num.partitions"]),
        ("num.partitions = 'many'", &["num.partitions", "whole number"]),
        ("num.partitions = 0", &["num.partitions", "at least 1"]),
        ("\r\n\r\nnum.partitions = three", &["line 3", "num.partitions", "expected"]),
        ("num-partitions = 1\nnum.partitions = 2", &["partitions is set twice; keep one"]),
        ("logging.format = 'xml'", &["logging.format", "text, json"]),
        ("io.backend = 'fast'", &["io.backend", "auto, uring, threads"]),
        ("cluster.listen = 'nowhere'", &["cluster.listen", "HOST:PORT"]),
        (
            "advertised.listeners = 'OTHER://localhost:1'",
            &["advertised.listeners", "not in listeners"],
        ),
    ];
    for (content, expected) in cases {
        let outcome = configured_by(content).serve_command().run();
        assert!(expected.iter().all(|part| outcome.stderr.contains(part)), "{outcome:?}");
        outcome.fails_with("broker.toml: ");
    }

    let mut overridden = configured_by("logging.format = 'json'");
    overridden.set("logging.format=xml");
    let outcome = overridden.serve_command().run();
    assert!(!outcome.stderr.contains("broker.toml"), "{outcome:?}");
    outcome.fails_with("logging.format");
}

#[test]
fn an_admin_port_beyond_loopback_needs_a_login_or_so_many_words() {
    let broker = Broker::new(&[]);
    // While the port is taken no run can open it, and one that tries says so.
    let _taken = TcpListener::bind(broker.admin.to_string()).unwrap();
    let everywhere = format!("0.0.0.0:{}", broker.admin.number);
    let serve = |flags: &str| {
        let mut command = broker.cli_command(&format!("serve {flags}"));
        command.args(["--listen", &broker.bootstrap(), "--admin-listen", &everywhere]).run()
    };
    for flags in ["", "--set acl.enable=true"] {
        serve(flags).fails_with("or set admin.allow.unauthenticated=true");
    }
    for setting in
        ["admin.allow.unauthenticated=true", "listener.security.protocol.map=ADMIN:SASL_PLAINTEXT"]
    {
        serve(&format!("--set {setting}")).fails_with(&format!("cannot listen on {everywhere}"));
    }
}

#[test]
fn an_unknown_variable_only_warns() {
    let mut broker = Broker::new(&[]);
    // Kubernetes sets this for a Service named tidegate.
    broker.variables.push(("TIDEGATE_PORT".into(), format!("tcp://{}", broker.kafka)));
    broker.restart();
    let log = broker.process().log();
    assert!(
        log.lines().any(|it| it.contains("WARN") && it.contains("ignoring TIDEGATE_PORT")),
        "{log}"
    );
}

#[test]
fn a_variable_that_was_meant_as_a_setting_stops_the_start() {
    for (name, advice) in [
        ("TIDEGATE_ACL_ENABLED", "did you mean acl.enable?"),
        ("TIDEGATE_MIN_INSYNC_REPLICA", "did you mean min.insync.replicas?"),
        ("TIDEGATE_AUTHORIZER_CLASS_NAME", "unknown setting"),
    ] {
        let outcome = Broker::new(&[]).serve_command().env(name, "true").run();
        assert!(outcome.stderr.contains(name), "{outcome:?}");
        outcome.fails_with(advice);
    }
}
