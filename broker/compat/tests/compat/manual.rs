//! Runs the commands that the README and the manual show.

use std::path::Path;
use std::process::Command;

use tidegate_compat::{Broker, Run, Server, in_checkout, tidegate};

/// A page's shell blocks.
pub fn commands_in(page: &str) -> Vec<String> {
    let page = std::fs::read_to_string(in_checkout(page)).unwrap();
    page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap().into()).collect()
}

pub fn shell(broker: &Broker, script: &str) -> String {
    let binary = tidegate();
    let folder = Path::new(binary.get_program()).parent().unwrap();
    let rustc =
        Command::new(in_checkout("scripts/build-plugins")).arg("--toolchain").run().succeeds();
    // A first build may take longer than the harness waits.
    let output = Command::new("bash")
        .args(["-euc", script])
        .current_dir(broker.folder())
        .env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()))
        .env("RUSTC", rustc.trim())
        .env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("new-projects"))
        .env("TIDEGATE_ADMIN", broker.admin.to_string())
        .env("TIDEGATE_BOOTSTRAP", broker.bootstrap())
        .output()
        .unwrap();
    assert!(output.status.success(), "{script}{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_quick_start_prints_the_one_matching_record() {
    let printed = shell(&Broker::start(&[]), &commands_in("README.md")[1]);
    assert!(printed.ends_with("\nLisbon\n") && !printed.contains("Denver"), "{printed}");
}
