//! Finds the programs that tests run, and builds or installs them on first use.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};

pub fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// The bytes of a plugin that comes with the broker.
pub fn bundled_module(name: &str) -> Vec<u8> {
    std::fs::read(in_checkout(&format!("plugins/host/modules/{name}.wasm"))).unwrap()
}

/// Where `scripts/install-test-clients` puts a client.
pub fn installed(name: &'static str) -> PathBuf {
    static PATHS: Mutex<BTreeMap<&str, PathBuf>> = Mutex::new(BTreeMap::new());
    let install = || {
        let mut script = Command::new(in_checkout("scripts/install-test-clients"));
        stdout_of(script.arg(name)).trim().into()
    };
    PATHS.lock().unwrap_or_else(PoisonError::into_inner).entry(name).or_insert_with(install).clone()
}

/// A JVM that runs `class`, with Kafka's jars and the programs in `clients/java`.
pub fn java(class: &str) -> Command {
    let mut command = Command::new(installed("jvm"));
    command.arg(format!("@{}", installed("java").display())).arg(class);
    command
}

/// The binary in `TIDEGATE_TEST_BINARY`, or else a fresh debug build.
pub fn tidegate() -> Command {
    static BINARY: LazyLock<PathBuf> =
        LazyLock::new(|| env::var_os("TIDEGATE_TEST_BINARY").map_or_else(build, Into::into));
    tidegate_at(&BINARY)
}

pub(crate) fn tidegate_at(binary: &Path) -> Command {
    let mut command = Command::new(binary);
    remove_variables(&mut command, &["TIDEGATE_", "OTEL_"]);
    command
}

/// Cargo gives a test only its own package's binaries. Naming this suite as well selects the
/// features that its build had, so that no dependency is compiled twice.
fn build() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--workspace", "--bin", "tidegate", "--test", "compat"]);
    // Some build scripts run again if these differ from the last build.
    remove_variables(&mut cargo, &["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"]);
    let messages = stdout_of(
        cargo.arg("--message-format=json-render-diagnostics").current_dir(in_checkout(".")),
    );
    let executable = |line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        message["executable"].as_str().map(PathBuf::from).filter(|path| path.ends_with("tidegate"))
    };
    messages.lines().find_map(executable).expect("cargo built the binary")
}

fn remove_variables(command: &mut Command, prefixes: &[&str]) {
    for (name, _) in env::vars_os() {
        if prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
}

/// With no limit on the time, which a first download or build may need.
fn stdout_of(command: &mut Command) -> String {
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{command:?} failed");
    String::from_utf8(output.stdout).unwrap()
}
