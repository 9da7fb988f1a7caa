//! Runs a script of `clients/browser`, which drives the console in Chromium.

use std::process::Command;

use crate::{Broker, Server, in_checkout, installed, tidegate};

/// The script gets the broker's addresses, and the binary for the commands that it runs.
pub fn browser(broker: &Broker, script: &str) -> Command {
    let mut node = Command::new(installed("nodejs"));
    node.arg(in_checkout(&format!("broker/compat/clients/browser/{script}.js")))
        .current_dir(broker.folder())
        .env("NODE_PATH", installed("playwright"))
        .env("CHROMIUM", installed("chromium"))
        .env("PROGRAM", tidegate().get_program())
        .env("TIDEGATE_ADMIN", broker.admin.to_string())
        .env("TIDEGATE_BOOTSTRAP", broker.bootstrap());
    node
}
