//! `apply` and `export`.

use std::fs;

use tidegate_compat::{bundled_module, in_checkout};

use super::*;

/// A broker with the manual's example in `shop.yaml`, and the files that it names.
fn with_example() -> (Broker, String) {
    let page = fs::read_to_string(in_checkout("docs/apply.md")).unwrap();
    let example = page.split("```yaml\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    let broker = Broker::start(&WITH_ACLS);
    broker.write_file("shop.yaml", example);
    copy_module(&broker, "key-hash");
    broker.write_file("algorithm.txt", "crc32\n");
    (broker, example.into())
}

fn copy_module(broker: &Broker, name: &str) {
    broker.write_file("pin.wasm", bundled_module(name));
}

/// Each change as `ACTION KIND NAME`.
#[track_caller]
fn apply(broker: &Broker, flags: &str) -> Vec<String> {
    let report = broker.cli(&format!("apply {flags} -o json")).json();
    let words = |change: &Value| {
        ["action", "kind", "name"].map(|it| change[it].as_str().unwrap()).join(" ")
    };
    report["changes"].as_array().unwrap().iter().map(words).collect()
}

#[test]
fn apply_shows_the_difference_makes_it_and_then_changes_nothing() {
    let (broker, example) = with_example();
    let before = cluster_revision(&broker);
    let planned = apply(&broker, "-f shop.yaml --dry-run");
    assert_eq!((planned.len(), cluster_revision(&broker)), (6, before));
    assert_eq!(apply(&broker, "-f shop.yaml"), planned);

    broker.admin(&["plugin disable header-filter"]);
    let settled = cluster_revision(&broker);
    broker.write_file("windows.yaml", format!("\u{feff}\r\n{}", example.replace('\n', "\r\n\r\n")));
    let toml =
        "\u{feff}\r\n[[topics]]\r\n\r\nname = 'shop.orders'\r\nconfigs.retention.ms = 86400000\r\n";
    broker.write_file("windows.toml", toml);
    for file in ["shop.yaml", "windows.yaml", "windows.toml"] {
        assert_eq!(broker.cli(&format!("apply -f {file}")).succeeds(), "No changes.\n");
    }
    assert_eq!(cluster_revision(&broker), settled);

    broker.write_file(
        "shop.yaml",
        example.replace("86400000", "5000").replace("equals: eu", "equals: us"),
    );
    let expected = "~ topic shop.orders\n    configs.retention.ms: 86400000 -> 5000\n\
                    ~ view shop.orders-eu\n    filters.1.params.equals: eu -> us\nMade 2 changes.\n";
    assert_eq!(broker.cli("apply -f shop.yaml").succeeds(), expected);
    assert_eq!(
        broker.cli("plugin describe header-filter -o json").json()["plugin"]["disabled"],
        true
    );

    broker.admin(&["plugin detach shop.pin --topic-pattern shop.*"]);
    broker.write_file("shop.yaml", "plugins: [{name: shop.pin, file: pin.wasm}]");
    for (module, version) in [("round-robin", 2), ("key-hash", 1)] {
        copy_module(&broker, module);
        assert_eq!(apply(&broker, "-f shop.yaml"), ["update plugin shop.pin"]);
        assert_eq!(
            broker.cli("plugin describe shop.pin -o json").json()["plugin"]["current_version"],
            version
        );
    }
}

#[test]
fn an_export_rebuilds_the_cluster_elsewhere() {
    let (source, _) = with_example();
    source.admin(&[
        "apply -f shop.yaml",
        "view create odd --topic shop.orders --plugin header-filter --param name=007 --param equals=@@true --timeout-ms 9",
        "plugin attach shop.pin --cluster --mode check --on-error pass",
        "acl create --principal User:* --operation describe,alter --group shop. --prefixed --deny --host ::1",
        "quota set --for-client-id <default> --consumer-byte-rate 1000",
        "plugin disable shop.pin",
        "plugin disable header-filter",
    ]);
    let modules = format!("--modules {}", source.folder().join("modules").display());
    for (file, flag) in [("all.yaml", ""), ("all.toml", "--toml"), ("all.json", "-o json")] {
        let (exported, copy) =
            (source.cli(&format!("export {modules} {flag}")).succeeds(), Broker::start(&WITH_ACLS));
        for (broker, changes) in [(&source, 0), (&copy, 13)] {
            broker.write_file(file, &exported);
            assert_eq!(apply(broker, &format!("-f {file}")).len(), changes, "{exported}");
        }
        assert_eq!(copy.cli("export").succeeds(), source.cli("export").succeeds());
    }
}

#[test]
fn parameters_keep_their_text_through_apply_and_export() {
    let broker = Broker::start(&[]);
    broker.admin(&["topic create t --config min.cleanable.dirty.ratio=0.10"]);
    let values = ["NO", "y", "off", "True", "1.10", "+49", "007", "0x1F", "1_000", "1e3", "", "~"];
    for (index, value) in values.iter().enumerate() {
        let filter = format!("--plugin header-filter --param name=n --param equals={value}");
        broker.admin(&[&format!("view create v{index} --topic t {filter}")]);
    }
    let filters = "[{plugin: header-filter, params: {name: n, equals: NO}}]";
    let by_hand = format!("views: [{{name: v0, topic: t, filters: {filters}}}]");
    let exported = |flag| broker.cli(&format!("export {flag}")).succeeds();
    for (file, text) in
        [("a.yaml", by_hand), ("b.yaml", exported("")), ("c.toml", exported("--toml"))]
    {
        broker.write_file(file, &text);
        assert_eq!(apply(&broker, &format!("-f {file}")), [""; 0], "{text}");
    }
}

#[test]
fn only_prune_deletes_and_only_under_its_prefix() {
    let (broker, _) = with_example();
    broker.admin(&[
        "apply -f shop.yaml",
        "topic create bank.ledger",
        "plugin attach key-hash --topic bank.ledger",
        "acl create --principal User:clerk --operation read --topic bank.ledger",
    ]);
    fs::create_dir_all(broker.folder().join("team/more")).unwrap();
    broker.write_file(
        "team/more/carts.toml",
        "[[topics]]\nname = 'shop.carts'\nconfigs.retention.ms = 9000\n",
    );
    assert_eq!(apply(&broker, "-f team"), ["create topic shop.carts"]);
    let deleted = [
        "delete quota user=shop.importer",
        "delete view shop.orders-eu",
        "delete attachment shop.pin@pattern:shop.*",
        "delete topic shop.orders",
        "delete plugin shop.pin",
        "delete acl allow User:analyst * read literal topic shop.orders-eu",
    ];
    assert_eq!(apply(&broker, "-f team --prune shop."), deleted);
    let left = broker.cli("export -o json").json();
    assert_eq!(column(&left["topics"], "name"), json!(["bank.ledger", "shop.carts"]));
    assert_eq!(left["topics"][1]["configs"], json!({"retention.ms": "9000"}));
    assert_eq!(
        [&left["attachments"], &left["acls"]].map(|it| column(it, "topic")),
        [json!(["bank.ledger"]), json!(["bank.ledger"])]
    );
}

#[test]
fn a_mistake_that_the_broker_finds_names_its_file_and_changes_nothing() {
    let broker = Broker::start(&[]);
    broker.admin(&["topic create wide --partitions 3"]);
    let before = cluster_revision(&broker);
    let cases = [
        ("{name: b, configs: {retention.mss: 1}}", "retention.ms"),
        ("{name: wide, partitions: 2}", "write 3 or more"),
    ];
    for (topic, advice) in cases {
        broker.write_file("bad.yaml", format!("topics: [{{name: a}}, {topic}]"));
        let outcome = broker.cli("apply -f bad.yaml");
        assert!(outcome.stderr.contains("bad.yaml: topic "), "{outcome:?}");
        outcome.fails_with(advice);
    }
    assert_eq!(cluster_revision(&broker), before);
}

#[test]
fn prune_sees_through_links_and_refuses_input_that_is_missing() {
    use std::os::unix::fs::symlink;
    let broker = Broker::start(&[]);
    broker.admin(&["topic create shop.a", "topic create shop.b"]);
    // As Kubernetes mounts a ConfigMap, with a circle besides.
    let team = broker.folder().join("team");
    fs::create_dir_all(team.join("..v1/more")).unwrap();
    broker.write_file("team/..v1/a.yaml", "topics: [{name: shop.a}]");
    broker.write_file("team/..v1/more/b.yaml", "topics: [{name: shop.b}]");
    for (link, target) in
        [("..data", "..v1"), ("a.yaml", "..data/a.yaml"), ("more", "..data/more"), ("again", ".")]
    {
        symlink(target, team.join(link)).unwrap();
    }
    assert_eq!(apply(&broker, "-f team --prune shop."), [""; 0]);
    fs::remove_dir_all(team.join("..v1/more")).unwrap();
    broker.cli("apply -f team --prune shop.").fails_with("cannot read team/more");

    let from_stdin = |flags, text| {
        broker.cli_command(&format!("apply {flags} -f - --prune shop.")).run_with_input(text)
    };
    from_stdin("", "").fails_with("stdin is empty");
    from_stdin("-f team/a.yaml", "---\n# Nothing.\n").fails_with("stdin is empty");
    broker.write_file("empty.toml", "# Nothing.\n");
    broker.cli("apply -f empty.toml --prune shop.").fails_with("empty.toml is empty");
    assert!(from_stdin("", "topics: []").succeeds().ends_with("Made 2 changes.\n"));
}

#[test]
fn prune_reads_json_and_stops_at_a_file_that_it_cannot_place() {
    let broker = Broker::start(&[]);
    broker.admin(&["topic create shop.a", "topic create shop.b", "topic create shop.pay"]);
    fs::create_dir(broker.folder().join("team")).unwrap();
    let filter = "{plugin: header-filter, params: {name: n, equals: '@values.json'}}";
    for (file, text) in [
        (
            "a.yaml",
            &*format!(
                "{{topics: [{{name: shop.a}}], views: [{{name: v, topic: shop.a, filters: [{filter}]}}]}}"
            ),
        ),
        ("b.TOML", "[[topics]]\nname = 'shop.b'"),
        ("pay.json", r#"{"topics": [{"name": "shop.pay"}]}"#),
        ("values.json", r#"["eu"]"#),
        ("schema.json", r#"{"type": "object"}"#),
        ("README.md", "# Our topics\n"),
    ] {
        broker.write_file(&format!("team/{file}"), text);
    }
    assert_eq!(apply(&broker, "-f team --prune shop."), ["create view v"]);
    for (file, text) in
        [("c.json", r#"{"topcs": []}"#), ("c.json", "{"), ("c.yaml.txt", "topics: []")]
    {
        broker.write_file(&format!("team/{file}"), text);
        broker.cli("apply -f team --prune shop.").fails_with(&format!("team/{file}"));
        fs::remove_file(broker.folder().join("team").join(file)).unwrap();
    }
}

#[test]
fn prune_deletes_records_only_when_told_to() {
    let broker = Broker::start(&[]);
    broker.cli_command("produce shop.pay").run_with_input("one").succeeds();
    broker.admin(&["plugin attach key-hash --topic shop.pay"]);
    broker.write_file("none.yaml", "topics: []");
    let before = cluster_revision(&broker);
    broker.cli("apply -f none.yaml --prune shop.").fails_with("add --delete-records");
    assert_eq!(cluster_revision(&broker), before);
    assert_eq!(apply(&broker, "-f none.yaml --prune shop. --delete-records").len(), 2);
}

#[test]
fn empty_keys_single_values_and_any_letter_case_are_read() {
    let broker = Broker::start(&WITH_ACLS);
    let manifest = "views:\ntopics:\n- name: a\n  configs:\n\
        attachments:\n- plugin: key-hash\n  topic: a\n  mode: Shadow\n  on-error: PASS\n  params:\n\
        acls:\n- {principal: 'User:a', topic: a, operations: read}\n\
        - {principal: 'User:b', topic: a, operations: [Read, DescribeConfigs]}\n---\nacls:\n";
    broker.write_file("a.yaml", manifest);
    assert_eq!(apply(&broker, "-f a.yaml").len(), 5);
    let exported = broker.cli("export -o json").json();
    assert_eq!(column(&exported["attachments"], "mode"), json!(["shadow"]));
    assert_eq!(
        column(&exported["acls"], "operations"),
        json!([["read"], ["describe-configs"], ["read"]])
    );
}

#[test]
fn an_exported_pin_names_the_same_module_in_any_cluster() {
    let (source, copy) = (Broker::start(&[]), Broker::start(&[]));
    for module in ["round-robin", "key-hash"] {
        copy_module(&source, module);
        source.admin(&["plugin deploy pin.wasm --name router"]);
    }
    let apply_export = |version: u32| {
        source.admin(&[&format!("plugin attach router --cluster --version {version}")]);
        let modules = format!("export --modules {}", source.folder().display());
        copy.cli_command("apply -f -").run_with_input(&source.cli(&modules).succeeds())
    };
    apply_export(1).fails_with("pins a module that plugin router does not have here");
    apply_export(2).succeeds();
    assert_eq!(column(&copy.cli("export -o json").json()["attachments"], "version"), json!([1]));
    assert_eq!(apply_export(2).succeeds(), "No changes.\n");
}
