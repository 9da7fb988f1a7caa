//! A real Apache Kafka, to compare with.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::{Port, Process, Run, Server, java, wait_until};

/// One node that is both broker and controller.
pub struct Kafka {
    process: Process,
    port: Port,
    _controller: Port,
    _folder: TempDir,
}

impl Kafka {
    /// Each setting is `KEY=VALUE`.
    pub fn start(settings: &[&str]) -> Self {
        let mut kafka = Self::launch(java("kafka.Kafka"), &[], settings);
        kafka.wait_until_listening();
        kafka
    }

    /// Starts `jvm`, with more listeners such as `SSL://HOST:PORT`, and does not wait for it.
    pub fn launch(mut jvm: Command, listeners: &[&str], settings: &[&str]) -> Self {
        let more_listeners = listeners.iter().flat_map(|it| [",", it]).collect::<String>();
        let (port, controller, folder) =
            (Port::reserve(), Port::reserve(), TempDir::new().unwrap());
        let properties = folder.path().join("server.properties");
        let text = format!(
            "process.roles=broker,controller
             node.id=1
             listeners=PLAINTEXT://{port},CONTROLLER://{controller}{more_listeners}
             controller.listener.names=CONTROLLER
             controller.quorum.voters=1@{controller}
             log.dirs={data}
             log.cleaner.dedupe.buffer.size=4194304
             group.initial.rebalance.delay.ms=0
             offsets.topic.num.partitions=1
             offsets.topic.replication.factor=1
             transaction.state.log.num.partitions=1
             transaction.state.log.replication.factor=1
             transaction.state.log.min.isr=1
             {settings}",
            data = folder.path().join("data").display(),
            settings = settings.join("\n"),
        );
        fs::write(&properties, text).unwrap();
        let format = ["format", "--cluster-id", "dGlkZWdhdGUtY29tcGF0IQ", "--config"];
        java("kafka.tools.StorageTool").args(format).arg(&properties).run().succeeds();

        let process = Process::spawn(jvm.arg(&properties));
        Self { process, port, _controller: controller, _folder: folder }
    }

    pub fn wait_until_listening(&mut self) {
        wait_until("Kafka to listen", || {
            assert_eq!(self.process.exit_status(), None, "Kafka has ended");
            std::net::TcpStream::connect(self.port.to_string()).is_ok()
        });
    }

    pub fn process(&self) -> &Process {
        &self.process
    }
}

impl Server for Kafka {
    fn bootstrap(&self) -> String {
        self.port.to_string()
    }
}
