//! `plugin new`, `plugin build` and `plugin test`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::*;

#[test]
fn a_new_project_of_each_kind_builds_and_passes_its_tests() {
    let mut workdir = Workdir::new();
    let rustc = workdir.run(in_checkout("scripts/build-plugins"), "--toolchain").unwrap();
    workdir.variables = vec![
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
        workdir.succeeds(&format!("plugin new {kind} --kind {kind}"));
        workdir.succeeds(&format!("plugin build {kind}"));
        workdir.write("expected", verdicts);
        let sample = format!("--input {kind}/sample.jsonl --expect expected");
        workdir.succeeds(&format!("plugin test {kind}/plugin.wasm {sample} {flags}"));
        let tested =
            workdir.run("cargo", &format!("test --manifest-path {kind}/Cargo.toml")).unwrap();
        assert!(tested.contains("1 passed"), "{tested}");
    }
    workdir.fails("plugin new filter --kind filter", &["filter is not empty"]);
}

#[test]
fn a_compiler_without_the_target_gets_advice() {
    let mut workdir = Workdir::new();
    workdir.succeeds("plugin new project --kind filter");
    workdir.write("rustc", "#!/bin/sh\necho ./no-such-folder\n");
    let rustc = workdir.folder.path().join("rustc");
    fs::set_permissions(&rustc, fs::Permissions::from_mode(0o755)).unwrap();
    workdir.variables = vec![("RUSTC", rustc)];
    workdir.fails("plugin build project", &["rustup target add wasm32-unknown-unknown"]);
}

#[test]
fn a_partitioner_is_shown_with_its_cost_and_skew() {
    let workdir = Workdir::new();
    workdir.write("records", "{}\n".repeat(4));
    let command = "plugin test round-robin --input records --partitions 3";
    let report: Value =
        serde_json::from_str(&workdir.succeeds(&format!("{command} -o json"))).unwrap();
    assert_eq!(report["records_per_partition"], json!([2, 1, 1]));
    assert_eq!(report["skew"], 1.5);
    assert!(report["ns_per_record"].as_u64().unwrap() > 0);
    assert!(workdir.succeeds(command).contains("Skew: 1.50"));

    workdir.write("report", report.to_string());
    workdir.succeeds(&format!("{command} --expect report"));
}

#[test]
fn files_saved_on_windows_work_and_mistakes_are_located() {
    let workdir = Workdir::new();
    let command = "plugin test header-filter --param name=region --param equals=@region \
                   --input records --expect expected";
    workdir.write("region", "\u{feff}eu\r\n");
    workdir.write("records", "\u{feff}{\"headers\": {\"region\": \"eu\"}}\r\n\r\n{}\r\n\r\n");
    workdir.write("expected", "\u{feff}keep\r\n\r\ndrop\r\n");
    workdir.succeeds(command);

    workdir.write("expected", "keep\nkeep\n");
    workdir.fails(command, &["1 of 2 verdicts differ", r#"sample 2 got {"verdict":"drop"}"#]);
    workdir.write("expected", "keep\n");
    workdir.fails(command, &["expects 1 verdicts, but there are 2"]);
    workdir.write("records", "{}\n\n{\"valeu\": 1}\n");
    workdir.fails(command, &["records line 3", "`valeu`", "`value`"]);
}

#[test]
fn a_plugin_that_fails_shows_on_which_record() {
    let workdir = Workdir::new();
    let fixture = in_checkout("plugins/host/tests/fixtures/misbehave-filter.wasm");
    workdir.write("plugin.wasm", fs::read(fixture).unwrap());
    workdir.write("records", "{\"value\": \"fine\"}\n{\"value\": \"poison\"}\n");
    let command = "plugin test --param act=panic --param on=poison --input records";
    workdir.fails(command, &["failed on 1 of the samples"]);
    workdir.write("expected", "keep\nfail\n");
    assert!(workdir.succeeds(&format!("{command} --expect expected")).contains("asked to"));
}

#[test]
fn the_python_example_filters_records() {
    let workdir = Workdir::new();
    workdir.run(in_checkout("sdk/examples/python-filter/build"), "plugin.wasm").unwrap();
    let records =
        [r#"{"value": {"total": 150}}"#, r#"{"value": {"total": 99}}"#, r#"{"value": "?"}"#];
    workdir.write("records", records.join("\n"));
    workdir.write("expected", "keep\ndrop\ndrop\n");
    workdir.succeeds("plugin test --param min=100 --input records --expect expected");
}
