//! `plugin new`, `plugin build` and `plugin test`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::*;

#[test]
fn a_new_project_of_each_kind_builds_and_passes_its_tests() {
    let mut desk = Desk::new();
    let rustc = desk.run(in_checkout("scripts/build-plugins"), "--toolchain").unwrap();
    desk.variables = vec![
        ("RUSTC", rustc.trim().into()),
        ("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("new-projects")),
        ("CARGO_NET_OFFLINE", "true".into()),
    ];
    let kinds = [
        ("filter", "", "keep\ndrop"),
        ("partitioner", "--partitions 3 --param urgent=2", "2\nstay"),
        ("record-policy", "", "accept\nreject"),
        ("topic-policy", "", "amend\ndeny"),
    ];
    for (kind, flags, verdicts) in kinds {
        desk.succeeds(&format!("plugin new {kind} --kind {kind}"));
        desk.succeeds(&format!("plugin build {kind}"));
        desk.write("expected", verdicts);
        let sample = format!("--input {kind}/sample.jsonl --expect expected");
        desk.succeeds(&format!("plugin test {kind}/plugin.wasm {sample} {flags}"));
        let tested = desk.run("cargo", &format!("test --manifest-path {kind}/Cargo.toml")).unwrap();
        assert!(tested.contains("1 passed"), "{tested}");
    }
    desk.fails("plugin new filter --kind filter", &["filter is not empty"]);
}

#[test]
fn a_compiler_without_the_target_gets_advice() {
    let mut desk = Desk::new();
    desk.succeeds("plugin new project --kind filter");
    desk.write("rustc", "#!/bin/sh\necho ./no-such-folder\n");
    let rustc = desk.folder.path().join("rustc");
    fs::set_permissions(&rustc, fs::Permissions::from_mode(0o755)).unwrap();
    desk.variables = vec![("RUSTC", rustc)];
    desk.fails("plugin build project", &["rustup target add wasm32-unknown-unknown"]);
}

#[test]
fn a_partitioner_is_shown_with_its_cost_and_skew() {
    let desk = Desk::new();
    desk.write("records", "{}\n".repeat(4));
    let command = "plugin test round-robin --input records --partitions 3";
    let report: Value =
        serde_json::from_str(&desk.succeeds(&format!("{command} -o json"))).unwrap();
    assert_eq!(report["records_per_partition"], json!([2, 1, 1]));
    assert_eq!(report["skew"], 1.5);
    assert!(report["ns_per_record"].as_u64().unwrap() > 0);
    assert!(desk.succeeds(command).contains("Skew: 1.50"));

    desk.write("report", report.to_string());
    desk.succeeds(&format!("{command} --expect report"));
}

#[test]
fn files_saved_on_windows_work_and_mistakes_are_located() {
    let desk = Desk::new();
    let command = "plugin test header-filter --param name=region --param equals=@region \
                   --input records --expect expected";
    desk.write("region", "\u{feff}eu\r\n");
    desk.write("records", "\u{feff}{\"headers\": {\"region\": \"eu\"}}\r\n\r\n{}\r\n\r\n");
    desk.write("expected", "\u{feff}keep\r\n\r\ndrop\r\n");
    desk.succeeds(command);

    desk.write("expected", "keep\nkeep\n");
    desk.fails(command, &["1 of 2 verdicts differ", r#"sample 2 got {"verdict":"drop"}"#]);
    desk.write("expected", "keep\n");
    desk.fails(command, &["expects 1 verdicts, but there are 2"]);
    desk.write("records", "{}\n\n{\"valeu\": 1}\n");
    desk.fails(command, &["records line 3", "`valeu`", "`value`"]);
}

#[test]
fn a_plugin_that_fails_shows_on_which_record() {
    let desk = Desk::new();
    let fixture = in_checkout("plugins/host/tests/fixtures/misbehave-filter.wasm");
    desk.write("plugin.wasm", fs::read(fixture).unwrap());
    desk.write("records", "{\"value\": \"fine\"}\n{\"value\": \"poison\"}\n");
    let command = "plugin test --param act=panic --param on=poison --input records";
    desk.fails(command, &["failed on 1 of the samples"]);
    desk.write("expected", "keep\nfail\n");
    assert!(desk.succeeds(&format!("{command} --expect expected")).contains("asked to"));
}

#[test]
fn the_python_example_filters_records() {
    let desk = Desk::new();
    desk.run(in_checkout("sdk/examples/python-filter/build"), "plugin.wasm").unwrap();
    let records =
        [r#"{"value": {"total": 150}}"#, r#"{"value": {"total": 99}}"#, r#"{"value": "?"}"#];
    desk.write("records", records.join("\n"));
    desk.write("expected", "keep\ndrop\ndrop\n");
    desk.succeeds("plugin test --param min=100 --input records --expect expected");
}
