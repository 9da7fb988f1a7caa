//! The real binary, alone or in a cluster.

use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Finished, Port, Process, Record, Run, Server, http_get, tidegate, wait_until};

/// Settings that select each way of reaching the disk.
pub const IO_BACKENDS: [&str; 2] = ["io.backend=uring", "io.backend=threads"];

/// What the data folders in `released` were written with. Nothing in them may ever expire.
pub const RELEASED_SETTINGS: [&str; 7] = [
    "acl.enable=true",
    "super.users=User:ANONYMOUS",
    "log.retention.ms=-1",
    "offsets.retention.minutes=2147483647",
    "offsets.topic.num.partitions=1",
    "transaction.state.log.num.partitions=1",
    "transactional.id.expiration.ms=2147483647",
];

/// It keeps its ports and its data across restarts.
pub struct Broker {
    /// First, so that it ends before its folder goes.
    process: Option<Process>,
    pub kafka: Port,
    pub admin: Port,
    pub metrics: Port,
    /// Used only in a cluster.
    pub peers: Port,
    /// Added to `tidegate serve` at each start.
    pub arguments: Vec<String>,
    pub variables: Vec<(String, String)>,
    /// Another binary than the one under test, for the broker and its commands.
    pub binary: Option<PathBuf>,
    folder: TempDir,
}

impl Broker {
    /// A broker that is not running yet. Each setting is `KEY=VALUE`. New groups start at once.
    pub fn new(settings: &[&str]) -> Self {
        let [kafka, admin, metrics, peers] = [(); 4].map(|()| Port::reserve());
        let (arguments, variables, folder) = (Vec::new(), Vec::new(), TempDir::new().unwrap());
        let mut broker = Self {
            process: None,
            kafka,
            admin,
            metrics,
            peers,
            arguments,
            variables,
            binary: None,
            folder,
        };
        broker.set("group.initial.rebalance.delay.ms=0");
        settings.iter().for_each(|setting| broker.set(setting));
        broker
    }

    pub fn start(settings: &[&str]) -> Self {
        let mut broker = Self::new(settings);
        broker.restart();
        broker
    }

    /// Takes effect at the next start.
    pub fn set(&mut self, setting: &str) {
        self.arguments.extend(["--set".into(), setting.into()]);
    }

    /// For the test's own files. Commands run in it.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.folder().join(name), content).unwrap();
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder().join("data")
    }

    /// A `listeners` setting replaces the one plaintext listener.
    pub fn serve_command(&self) -> Command {
        self.with_settings("serve")
    }

    pub fn recover_quorum_command(&self) -> Command {
        self.with_settings("recover-quorum")
    }

    fn program(&self) -> Command {
        self.binary.as_deref().map_or_else(tidegate, crate::programs::tidegate_at)
    }

    fn with_settings(&self, verb: &str) -> Command {
        let mut command = self.program();
        command.arg(verb).arg("--data-dir").arg(self.data_dir()).current_dir(self.folder());
        if !self.arguments.iter().any(|argument| argument.starts_with("listeners=")) {
            command.arg(format!("--listen={}", self.kafka));
        }
        command.arg(format!("--admin-listen={}", self.admin));
        command.arg(format!("--metrics-listen={}", self.metrics));
        command.args(&self.arguments).envs(self.variables.iter().cloned());
        command
    }

    /// Starts the process, and does not wait for it.
    pub fn launch(&mut self) {
        self.kill();
        self.process = Some(Process::spawn(&mut self.serve_command()));
    }

    /// Like [`Self::restart`], through a program that ends by executing its last arguments.
    #[track_caller]
    pub fn restart_under(&mut self, wrapper: &mut Command) {
        self.kill();
        let serve = self.serve_command();
        wrapper.arg(serve.get_program()).args(serve.get_args()).current_dir(self.folder());
        for (name, value) in serve.get_envs() {
            match value {
                Some(value) => wrapper.env(name, value),
                None => wrapper.env_remove(name),
            };
        }
        self.process = Some(Process::spawn(wrapper));
        self.wait_until_ready();
    }

    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        wait_until("the broker to be ready", || {
            assert_eq!(self.process().exit_status(), None, "the broker has ended");
            self.http_get("/readyz").is_some()
        });
    }

    /// Kills the broker if it is running, and starts it.
    #[track_caller]
    pub fn restart(&mut self) {
        self.launch();
        self.wait_until_ready();
    }

    /// SIGKILL. A broker that had ended by itself fails the test.
    #[track_caller]
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            assert_eq!(process.exit_status(), None, "the broker had ended by itself");
        }
    }

    /// SIGTERM.
    #[track_caller]
    pub fn stop(&mut self) -> ExitStatus {
        let mut process = self.process.take().expect("the broker is running");
        process.signal(Signal::TERM);
        let Finished { status, stderr, .. } = process.finish();
        if !status.success() {
            eprintln!("--- the log of a broker that stopped with {status}\n{stderr}");
        }
        status
    }

    /// Waits until it ends by itself.
    #[track_caller]
    pub fn finish(&mut self) -> Finished {
        self.process.take().expect("the broker is running").finish()
    }

    /// For its id, its log and other signals.
    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the broker is running")
    }

    /// The body of a successful reply from the metrics port.
    pub fn http_get(&self, path: &str) -> Option<String> {
        http_get(&self.metrics, path)
    }

    /// A `tidegate` command that talks to this broker. The line is split at spaces.
    pub fn cli_command(&self, line: &str) -> Command {
        let mut command = self.program();
        command.args(line.split_whitespace()).current_dir(self.folder());
        command.env("TIDEGATE_ADMIN", self.admin.to_string());
        command.env("TIDEGATE_BOOTSTRAP", self.bootstrap());
        command
    }

    #[track_caller]
    pub fn cli(&self, line: &str) -> Finished {
        self.cli_command(line).run()
    }

    /// Runs commands that must succeed.
    #[track_caller]
    pub fn admin(&self, lines: &[&str]) {
        for line in lines {
            self.cli(line).succeeds();
        }
    }

    /// Every committed record of a topic or a view, by partition and offset.
    #[track_caller]
    pub fn records(&self, topic: &str) -> Vec<Record> {
        let lines =
            self.cli(&format!("consume {topic} --from-beginning --until-end -o json")).succeeds();
        let mut records: Vec<Record> =
            lines.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
        records.sort_by_key(|record| (record.partition, record.offset));
        records
    }
}

impl Server for Broker {
    fn bootstrap(&self) -> String {
        self.kafka.to_string()
    }
}

/// Brokers that are all voters. The one at index 0 has id 1.
pub struct Cluster(pub Vec<Broker>);

impl Cluster {
    /// A cluster that is not running yet.
    pub fn new(size: usize, settings: &[&str]) -> Self {
        let mut brokers: Vec<_> = (0..size).map(|_| Broker::new(settings)).collect();
        let voters: Vec<_> =
            (1..).zip(&brokers).map(|(id, it)| format!("{id}@{}", it.peers)).collect();
        for (id, broker) in (1..).zip(&mut brokers) {
            broker.arguments.extend([
                format!("--node-id={id}"),
                format!("--cluster-listen={}", broker.peers),
                format!("--voters={}", voters.join(",")),
            ]);
        }
        Self(brokers)
    }

    pub fn start(size: usize, settings: &[&str]) -> Self {
        let mut cluster = Self::new(size, settings);
        cluster.restart();
        cluster
    }

    /// Kills every broker that is running, and starts them all.
    pub fn restart(&mut self) {
        self.iter_mut().for_each(Broker::launch);
        self.iter_mut().for_each(Broker::wait_until_ready);
    }
}

impl Deref for Cluster {
    type Target = [Broker];

    fn deref(&self) -> &[Broker] {
        &self.0
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut [Broker] {
        &mut self.0
    }
}

impl Server for Cluster {
    fn bootstrap(&self) -> String {
        self.iter().map(Broker::bootstrap).collect::<Vec<_>>().join(",")
    }
}
