//! The broker where io_uring is forbidden, as it is in most containers.

use std::process::Command;

use tidegate_compat::{Broker, Process, Record, Run, Server, in_checkout, installed, wait_until};
use tidegate_protocol::records::Compression;

fn serve_without_io_uring(broker: &Broker) -> Command {
    let (serve, mut command) = (broker.serve_command(), Command::new(installed("python")));
    command.arg(in_checkout("broker/compat/clients/python/without_io_uring.py"));
    command.arg(serve.get_program()).args(serve.get_args()).current_dir(broker.folder());
    for (name, _) in serve.get_envs().filter(|(_, value)| value.is_none()) {
        command.env_remove(name);
    }
    command
}

#[test]
fn auto_falls_back_to_threads_and_says_why() {
    let broker = Broker::new(&["io.backend=auto"]);
    let mut process = Process::spawn(&mut serve_without_io_uring(&broker));
    wait_until("the broker to be ready", || {
        assert_eq!(process.exit_status(), None, "the broker has ended");
        broker.http_get("/readyz").is_some()
    });
    let (log, parts) = (process.log(), ["disk I/O uses threads", "not permitted", "seccomp"]);
    assert!(log.lines().any(|line| parts.iter().all(|part| line.contains(part))), "{log}");

    broker.admin(&["topic create a"]);
    broker.wire().append("a", Compression::None, &[Record::new("kept")]);
    assert_eq!(broker.records("a")[0].text(), "kept");
}

#[test]
fn uring_refuses_to_start() {
    serve_without_io_uring(&Broker::new(&["io.backend=uring"])).run().fails_with("seccomp");
}
