//! The commands that need no real broker, run as a user runs them.

mod authoring;
mod fake;
mod mistakes;
mod retries;

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

/// A folder outside the checkout, in which commands run.
struct Workdir {
    folder: TempDir,
    variables: Vec<(&'static str, PathBuf)>,
}

impl Workdir {
    fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), variables: Vec::new() }
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.folder.path().join(name), content).unwrap();
    }

    /// Gives stdout if the program succeeds, and stderr if it fails.
    fn run(&self, program: impl AsRef<Path>, arguments: &str) -> Result<String, String> {
        let output = Command::new(program.as_ref())
            .args(arguments.split_whitespace())
            .envs(self.variables.iter().cloned())
            .current_dir(&self.folder)
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    #[track_caller]
    fn succeeds(&self, arguments: &str) -> String {
        let outcome = self.run(env!("CARGO_BIN_EXE_tidegate"), arguments);
        outcome.unwrap_or_else(|stderr| panic!("tidegate {arguments}: {stderr}"))
    }

    #[track_caller]
    fn fails(&self, arguments: &str, expected: &[&str]) {
        let stderr = self.run(env!("CARGO_BIN_EXE_tidegate"), arguments).expect_err(arguments);
        assert!(
            expected.iter().all(|part| stderr.contains(part)),
            "tidegate {arguments}: {stderr}"
        );
    }
}

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}
