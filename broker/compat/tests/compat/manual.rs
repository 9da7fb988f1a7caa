//! Runs the commands that the README and the manual show, and follows their links.

use std::fs;
use std::path::Path;
use std::process::Command;

use regex::Regex;
use rustix::process::Signal;
use tidegate_compat::{Broker, Process, Run, Server, in_checkout, installed, tidegate, wait_until};

/// The README's one command that builds the release. `scripts/check-release` installs it instead.
const INSTALL: &str = "cargo install --locked --path broker/cli\n";

fn read(page: &str) -> String {
    fs::read_to_string(in_checkout(page)).unwrap()
}

/// A page's fenced blocks, each as its language and its text.
fn blocks_in(page: &str) -> Vec<(String, String)> {
    let block = |fenced: &str| {
        let (language, text) = fenced.split_once('\n').unwrap();
        (language.into(), text.into())
    };
    read(page).split("```").skip(1).step_by(2).map(block).collect()
}

/// A page's shell blocks.
pub fn commands_in(page: &str) -> Vec<String> {
    blocks_in(page).into_iter().filter(|(language, _)| language == "sh").map(|it| it.1).collect()
}

/// A shell in the broker's folder, in which `tidegate` is the binary under test and uses the broker's ports.
fn bash(broker: &Broker, script: &str) -> Command {
    let binary = tidegate();
    let folder = Path::new(binary.get_program()).parent().unwrap();
    let mut bash = Command::new("bash");
    for (name, _) in binary.get_envs() {
        bash.env_remove(name);
    }
    bash.args(["-euc", script])
        .current_dir(broker.folder())
        .env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()))
        .env("TIDEGATE_ADMIN", broker.admin.to_string())
        .env("TIDEGATE_BOOTSTRAP", broker.bootstrap());
    bash
}

/// Runs a script that must succeed and may build a plugin. Gives its stdout.
pub fn shell(broker: &Broker, script: &str) -> String {
    let rustc =
        Command::new(in_checkout("scripts/build-plugins")).arg("--toolchain").run().succeeds();
    // A first build may take longer than the harness waits.
    let output = bash(broker, script)
        .env("RUSTC", rustc.trim())
        .env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("new-projects"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{script}{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Someone who follows a page with two terminals: one for `tidegate serve`, and one for the rest.
struct Reader {
    /// First, so that it ends before its folder goes.
    server: Option<Process>,
    /// Never started. It supplies the folder, and free ports in place of the default ones.
    broker: Broker,
}

impl Reader {
    /// Runs each shell block, and compares what it prints with the `text` block that follows it.
    fn follow(page: &str) {
        let mut reader = Self { server: None, broker: Broker::new(&[]) };
        reader.broker.write_file(".exported", "");
        let mut blocks = blocks_in(page).into_iter().peekable();
        while let Some((language, script)) = blocks.next() {
            assert_eq!(language, "sh", "{page} has a block that nothing checks:\n{script}");
            let shown = blocks.next_if(|(language, _)| language == "text").unwrap_or_default().1;
            let script = reader.with_free_ports(&script.replace(INSTALL, ""));
            let shown = without_times(&reader.with_free_ports(&shown));
            if script.contains("tidegate serve") {
                reader.serve(&script, &shown);
            } else {
                reader.run(&script, &shown);
            }
        }
        assert!(reader.server.is_some(), "{page} starts no broker");
    }

    fn with_free_ports(&self, text: &str) -> String {
        text.replace("127.0.0.1:9092", &self.broker.kafka.to_string())
            .replace("127.0.0.1:9644", &self.broker.admin.to_string())
            .replace("127.0.0.1:9464", &self.broker.metrics.to_string())
    }

    /// Presses Ctrl-C if a broker is running, and starts the next. `shown` is a part of its log.
    fn serve(&mut self, script: &str, shown: &str) {
        if let Some(mut server) = self.server.take() {
            server.signal(Signal::INT);
            server.finish().succeeds();
        }
        let mut bash = bash(&self.broker, &script.replace("tidegate serve", "exec tidegate serve"));
        bash.env("TIDEGATE_LISTEN", self.broker.kafka.to_string())
            .env("TIDEGATE_ADMIN_LISTEN", self.broker.admin.to_string())
            .env("TIDEGATE_METRICS_LISTEN", self.broker.metrics.to_string());
        let server = self.server.insert(Process::spawn(&mut bash));
        wait_until("the broker to be ready", || {
            assert_eq!(server.exit_status(), None, "the broker has ended");
            let log = server.log();
            log.contains(" ready ") && log.ends_with('\n')
        });
        assert!(without_times(&server.log()).contains(shown), "the log lacks {shown}");
    }

    /// A block must fail if, and only if, the page shows an error. Its exports last for later blocks.
    fn run(&self, script: &str, shown: &str) {
        let mut prelude = "exec 2>&1; . ./.exported; trap 'export -p >.exported' EXIT".to_owned();
        if script.contains("kcat ") {
            prelude += &format!("; kcat() {{ '{}' \"$@\"; }}", installed("kcat").display());
        }
        // A debug build may compile a plugin for longer than the harness waits.
        let output = bash(&self.broker, &format!("{prelude}\n{script}")).output().unwrap();
        assert_eq!(without_times(&String::from_utf8_lossy(&output.stdout)), shown, "{script}");
        assert_eq!(output.status.code(), Some(shown.contains("error: ").into()), "{script}");
    }
}

fn without_times(text: &str) -> String {
    Regex::new(r"\d{4}-\d\d-\d\dT[\d:.]+Z").unwrap().replace_all(text, "TIME").into()
}

#[test]
fn the_readme_prints_what_it_shows() {
    Reader::follow("README.md");
}

#[test]
fn the_getting_started_page_prints_what_it_shows() {
    Reader::follow("docs/getting-started.md");
}

/// A Markdown file without its fenced blocks.
fn prose(path: &Path) -> String {
    fs::read_to_string(path).unwrap().split("```").step_by(2).collect()
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(path: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.chars().filter(|it| it.is_alphanumeric() || "-_".contains(*it)).collect()
    };
    prose(path).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let mut git = Command::new("git");
    git.args(["ls-files", "--cached", "--others", "--exclude-standard", "*.md"]);
    let pages = git.current_dir(in_checkout(".")).run().succeeds();
    assert!(pages.lines().any(|page| page == "README.md"), "{pages}");

    let (link, mut broken) = (Regex::new(r"\]\(([^)\s]+)").unwrap(), Vec::new());
    for page in pages.lines() {
        let path = in_checkout(page);
        for found in link.captures_iter(&prose(&path)).filter(|it| !it[1].contains("://")) {
            let (file, anchor) = found[1].split_once('#').unwrap_or((&found[1], ""));
            let target =
                if file.is_empty() { path.clone() } else { path.parent().unwrap().join(file) };
            let has_anchor = || anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor);
            if !(target.exists() && has_anchor()) {
                broken.push(format!("{page}: {}", &found[1]));
            }
        }
    }
    assert!(broken.is_empty(), "these links lead nowhere:\n{}", broken.join("\n"));
}
