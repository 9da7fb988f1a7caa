//! `tidegate plugin new` and `tidegate plugin build`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::json;
use tidegate_plugin_api::Kind;
use tidegate_sdk::files;

use super::MODULE_FILE;
use crate::output::Output;

const TARGET: &str = "wasm32-unknown-unknown";

pub fn create(folder: &Path, kind: Kind, output: Output) -> Result<()> {
    let shown = folder.display();
    let is_taken = fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some());
    ensure!(!is_taken, "{shown} is not empty; choose a new folder");
    let name = package_name(&std::path::absolute(folder)?);
    let project = files::project(&name, kind.name()).context("the SDK has no such template")?;
    let project = project.iter().map(|(path, text)| (folder.join(path), text.as_str()));
    let sdk = files::CRATE.iter().map(|(path, text)| (folder.join("sdk").join(path), *text));
    for (path, text) in project.chain(sdk) {
        fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| fs::write(&path, text))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let next = format!("Edit {shown}/src/lib.rs, then run `tidegate plugin build {shown}`.");
    let created = json!({"path": shown.to_string(), "name": name, "kind": kind});
    output.done(&created, &format!("Created a {kind}. {next}"));
    Ok(())
}

/// The folder's name, changed into one that Cargo accepts and that no dependency has.
fn package_name(folder: &Path) -> String {
    let name = folder.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    let is_taken =
        ["serde", "tidegate-sdk", "tidegate_sdk", "std", "core", "test"].contains(&&*name);
    match name.starts_with(char::is_alphabetic) && !is_taken {
        true => name,
        false => format!("plugin-{name}"),
    }
}

pub fn build(folder: &Path, output: Output) -> Result<()> {
    let shown = folder.display();
    ensure!(
        folder.join("Cargo.toml").exists(),
        "{shown} has no Cargo.toml; make a project with `tidegate plugin new`"
    );
    check_target(folder)?;
    let cargo = Command::new(tool("CARGO", "cargo"))
        .args(["build", "--release", "--lib", "--target", TARGET])
        .arg("--message-format=json-render-diagnostics")
        .current_dir(folder)
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo; install Rust with rustup")?;
    ensure!(cargo.status.success(), "cargo could not build {shown}");

    #[derive(Deserialize)]
    struct Artifact {
        filenames: Vec<PathBuf>,
    }
    // Take the module's path from cargo's output, because the user's settings may move the target
    // folder.
    let built = (cargo.stdout.split(|byte| *byte == b'\n'))
        .filter_map(|line| serde_json::from_slice::<Artifact>(line).ok())
        .flat_map(|artifact| artifact.filenames)
        .rfind(|file| file.extension().is_some_and(|extension| extension == "wasm"))
        .context(
            r#"cargo built no module; put crate-type = ["cdylib"] under [lib] in Cargo.toml"#,
        )?;
    let module = folder.join(MODULE_FILE);
    let path = module.display().to_string();
    let size_bytes = fs::copy(built, &module).with_context(|| format!("cannot write {path}"))?;
    let sentence = format!("Built {path} ({} KiB).", size_bytes.div_ceil(1024));
    output.done(&json!({"path": path, "size_bytes": size_bytes}), &sentence);
    Ok(())
}

fn tool(variable: &str, usual: &str) -> OsString {
    env::var_os(variable).filter(|path| !path.is_empty()).unwrap_or_else(|| usual.into())
}

/// Checks that the WebAssembly target is installed. Without it, cargo would report a missing `core`
/// once per dependency.
fn check_target(folder: &Path) -> Result<()> {
    let rustc = tool("RUSTC", "rustc");
    let libraries = Command::new(&rustc)
        .args(["--print", "target-libdir", "--target", TARGET])
        .current_dir(folder)
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run {}; install Rust with rustup", rustc.display()))?;
    if !Path::new(String::from_utf8_lossy(&libraries.stdout).trim()).is_dir() {
        bail!(
            "{} lacks the WebAssembly target; run `rustup target add {TARGET}`, or set RUSTC to \
             a compiler that has it",
            rustc.display()
        );
    }
    Ok(())
}

#[test]
fn any_folder_gives_a_usable_package_name() {
    let names = ["a/Tenant Pin", "2fa", "serde", "é"].map(|it| package_name(Path::new(it)));
    assert_eq!(names, ["tenant-pin", "plugin-2fa", "plugin-serde", "plugin--"]);
}
