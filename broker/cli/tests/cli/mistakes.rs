//! A mistake gets one clear message, before any broker is asked.

use super::*;

#[test]
fn a_mistake_in_a_file_for_apply_names_the_file_the_key_and_the_fix() {
    let cases: [(_, _, &[_]); 10] = [
        ("a.yaml", "topics: {name: a}", &["line 1", "expected a list"]),
        ("a.yaml", "topics: [orders]", &["line 1", "`name: orders`"]),
        (
            "a.yaml",
            "topics:\n  - name: a\n    partitons: 3\n",
            &["line 3", "partitons", "partitions"],
        ),
        (
            "a.yaml",
            "topics:\n  - name: a\n    partitions: many\n",
            &["line 3", "partitions", "whole number"],
        ),
        (
            "a.toml",
            "[[topics]]\nname = 'a'\npartitons = 3\n",
            &["line 3", "partitons", "partitions"],
        ),
        (
            "a.toml",
            "[[topics]]\nname = 'a'\npartitions = 'x'\n",
            &["line 3", "partitions", "whole number"],
        ),
        ("a.yaml", "topics: [{name: a}, {name: a}]", &["topic a is already in"]),
        ("a.yaml", "attachments: [{plugin: p}]", &["exactly one of `topic`"]),
        (
            "a.yaml",
            "plugins: [{name: p, file: a.yaml, digest: ab}]",
            &["plugin p", "correct `digest`"],
        ),
        ("a.yaml", "acls: [{principal: 'User:a', operations: [reed]}]", &["reed", "read"]),
    ];
    for (file, content, expected) in cases {
        let workdir = Workdir::new();
        workdir.write(file, content);
        workdir.fails(&format!("apply -f {file}"), &[&[file], expected].concat());
    }
}

#[test]
fn a_value_that_would_not_be_stored_as_typed_must_be_quoted() {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let (workdir, apply) = (Workdir::new(), format!("apply -f a.yaml --admin {closed}"));
    for value in ["1.10", "+49", "0x1F", "1e3", "2030-01-31", "['a', 1.10]"] {
        let view = "[[views]]\nname = 'v'\ntopic = 't'\n[[views.filters]]\nplugin = 'p'";
        for params in
            [format!("params.equals = {value}"), format!("params = {{ equals = {value} }}")]
        {
            workdir.write("a.toml", format!("{view}\n{params}\n"));
            workdir.fails(&apply.replace("yaml", "toml"), &["a.toml line 6", "equals", "quotes"]);
        }
    }
    for value in ["1.10", "+49", "007", "0x1F", "True", "~", "null", "", "[a, 007]"] {
        let filter = format!("  - plugin: é\n    params:\n      equals: {value}\n");
        workdir.write(
            "a.yaml",
            format!("---\n---\nviews:\n- name: v\n  topic: t\n  filters:\n{filter}"),
        );
        workdir.fails(&apply, &["a.yaml line 9", "equals", "quotes"]);
    }
    workdir.write("a.yaml", "topics: [{name: a, configs: {cleanup.policy: }}]");
    workdir.fails(&apply, &["a.yaml", "cleanup.policy", "quotes"]);
}

#[test]
fn flags_that_do_not_fit_together_are_explained() {
    let workdir = Workdir::new();
    workdir.fails("view create v --topic t --param a=b --plugin p", &["after the --plugin"]);
    workdir.fails("plugin attach p --topic t --mode shaddow", &["shaddow", "`shadow`"]);
    workdir.fails("plugin attach p --topic t --cluster", &["cannot be used with"]);
    workdir.fails("plugin attach p --topic t --param a=@missing", &["cannot read missing"]);
    workdir.fails("topic list --admin nowhere", &["HOST:PORT"]);
    workdir.fails("topic list --user alice", &["--password"]);
    workdir.fails("topic list --tls-ca missing.pem", &["missing.pem"]);
}

#[test]
fn a_mistake_in_the_flags_exits_with_2() {
    for flags in ["--user ann", "--tls-key k", "--tls-cert c --tls-key k", "--admin nowhere"] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tidegate"));
        let output = command.args(["topic", "list"]).args(flags.split(' ')).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{flags}");
    }
}

#[test]
fn a_broker_that_is_not_there_is_named() {
    let closed =
        std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let workdir = Workdir::new();
    workdir
        .fails(&format!("topic list --admin {closed}"), &["cannot reach the admin port", &closed]);
    workdir.fails(&format!("consume orders --bootstrap {closed}"), &["cannot talk to", &closed]);
}

#[test]
fn completions_cover_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(Workdir::new().succeeds(&format!("completions {shell}")).contains("reset-offsets"));
    }
}
