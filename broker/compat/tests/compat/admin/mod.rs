//! The gRPC control plane, and the commands on top of it.

mod apply;
mod burrow;
mod commands;
mod daily;
mod grpc;
mod revisions;
mod serve;

use std::process::Command;

use serde_json::{Value, json};
use tidegate_compat::{Broker, Finished, Run, Server, installed};

const WITH_ACLS: [&str; 2] = ["acl.enable=true", "super.users=User:ANONYMOUS"];

/// grpcurl, with `flags` before the address and `words` after it.
pub fn grpcurl(broker: &Broker, flags: &[&str], words: &[&str]) -> Finished {
    let mut command = Command::new(installed("grpcurl"));
    command.arg("-plaintext").args(flags).arg(broker.admin.to_string()).args(words).run()
}

/// Calls `Service/Method`, and gives the reply or the name of the status.
pub fn call(
    broker: &Broker,
    flags: &[&str],
    method: &str,
    request: &Value,
) -> Result<Value, String> {
    let (request, method) = (request.to_string(), format!("tidegate.admin.v1.{method}"));
    let outcome = grpcurl(broker, &[flags, &["-d", &request]].concat(), &[&method]);
    match outcome.stderr.lines().find_map(|line| line.trim().strip_prefix("Code: ")) {
        Some(code) => Err(code.into()),
        None => Ok(serde_json::from_str(&outcome.succeeds()).unwrap_or_default()),
    }
}

/// One field of each item of a list.
fn column(items: &Value, field: &str) -> Value {
    items.as_array().into_iter().flatten().map(|item| item[field].clone()).collect()
}

fn cluster_revision(broker: &Broker) -> Value {
    broker.cli("cluster describe -o json").json()["revision"].clone()
}
