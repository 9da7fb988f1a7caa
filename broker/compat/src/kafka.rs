//! A real Apache Kafka, to compare with.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Port, Process, Run, Server, java, wait_until};

/// One node that is both broker and controller. It keeps its ports and its data across restarts.
pub struct Kafka {
    process: Option<Process>,
    port: Port,
    controller: Port,
    folder: TempDir,
}

impl Kafka {
    /// Each setting is `KEY=VALUE`.
    pub fn start(settings: &[&str]) -> Self {
        let [mut kafka] = Self::format(&[], settings);
        kafka.launch(java("kafka.Kafka"));
        kafka.wait_until_listening();
        kafka
    }

    /// The nodes of one cluster, not running yet. The one at index 0 has id 1, and also
    /// `listeners`, such as `SSL://HOST:PORT`.
    pub fn format<const NODES: usize>(listeners: &[&str], settings: &[&str]) -> [Self; NODES] {
        let nodes = [(); NODES].map(|()| Self {
            process: None,
            port: Port::reserve(),
            controller: Port::reserve(),
            folder: TempDir::new().unwrap(),
        });
        let voters: Vec<_> =
            (1..).zip(&nodes).map(|(id, it)| format!("{id}@{}", it.controller)).collect();
        let mut more_listeners = listeners.iter().flat_map(|it| [",", it]).collect::<String>();
        for (id, node) in (1..).zip(&nodes) {
            let Self { port, controller, .. } = node;
            let text = format!(
                "process.roles=broker,controller
                 node.id={id}
                 listeners=PLAINTEXT://{port},CONTROLLER://{controller}{more_listeners}
                 controller.listener.names=CONTROLLER
                 controller.quorum.voters={voters}
                 log.dirs={data}
                 log.cleaner.dedupe.buffer.size=4194304
                 group.initial.rebalance.delay.ms=0
                 offsets.topic.num.partitions=1
                 offsets.topic.replication.factor=1
                 share.coordinator.state.topic.num.partitions=1
                 share.coordinator.state.topic.replication.factor=1
                 share.coordinator.state.topic.min.isr=1
                 transaction.state.log.num.partitions=1
                 transaction.state.log.replication.factor=1
                 transaction.state.log.min.isr=1
                 {settings}",
                more_listeners = std::mem::take(&mut more_listeners),
                voters = voters.join(","),
                data = node.data_dir().display(),
                settings = settings.join("\n"),
            );
            fs::write(node.properties(), text).unwrap();
            let format = ["format", "--cluster-id", "dGlkZWdhdGUtY29tcGF0IQ", "--config"];
            java("kafka.tools.StorageTool").args(format).arg(node.properties()).run().succeeds();
        }
        nodes
    }

    fn properties(&self) -> PathBuf {
        self.folder.path().join("server.properties")
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// Starts `jvm`, which runs the class `kafka.Kafka`, and does not wait for it.
    pub fn launch(&mut self, mut jvm: Command) {
        self.kill();
        self.process = Some(Process::spawn(jvm.arg(self.properties())));
    }

    pub fn wait_until_listening(&mut self) {
        wait_until("Kafka to listen", || {
            assert_eq!(self.process().exit_status(), None, "Kafka has ended");
            std::net::TcpStream::connect(self.port.to_string()).is_ok()
        });
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// SIGTERM. The JVM's exit status is the signal's, however cleanly it stops.
    pub fn stop(&mut self) {
        self.process().signal(Signal::TERM);
        let _ = self.process().finish();
        self.process = None;
    }

    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("Kafka is running")
    }
}

impl Server for Kafka {
    fn bootstrap(&self) -> String {
        self.port.to_string()
    }
}

/// MirrorMaker's properties that give each topic it creates one replica, for a single broker.
pub fn mirror_maker_single_replicas() -> String {
    let prefixes = [
        "",
        "checkpoints.topic.",
        "heartbeats.topic.",
        "offset-syncs.topic.",
        "offset.storage.",
        "status.storage.",
        "config.storage.",
    ];
    prefixes.map(|prefix| format!("{prefix}replication.factor=1\n")).concat()
}
