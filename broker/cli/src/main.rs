//! The `tidegate` binary: the broker, and the commands that talk to it.

mod admin;
mod apply;
mod author;
mod commands;
mod error;
mod flags;
mod grpc_tls;
mod input;
mod kafka;
mod output;
mod serve;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::admin::WithAdmin;
use crate::commands::{
    acl, cluster, dead_letters, event, group, mirror, plugin, quota, remote, schema, secret, topic,
    user, view,
};
use crate::error::{Mistake, explain};

/// A Kafka-compatible broker that runs your rules as WebAssembly plugins
#[derive(Parser)]
#[command(name = "tidegate", version)]
enum Command {
    /// Run a broker
    Serve(serve::Serve),
    /// Make a stopped broker the only voter, after most voters are gone for good
    RecoverQuorum(serve::RecoverQuorum),
    /// Manage topics
    Topic(WithAdmin<topic::Topics>),
    /// Manage views: read-only topics that filter another
    View(WithAdmin<view::Views>),
    /// Register and inspect Avro, Protobuf and JSON schemas
    Schema(WithAdmin<schema::Schemas>),
    /// Write, deploy and attach plugins
    Plugin(WithAdmin<plugin::Plugins>),
    /// Copy topics from another cluster at the same offsets, and take them over
    Mirror(WithAdmin<mirror::Mirrors>),
    /// List and restore the topics in remote storage
    Remote(WithAdmin<remote::Remote>),
    /// Manage the keys that masks hash with
    Secret(WithAdmin<secret::Secrets>),
    /// List and replay the records that rules have diverted
    DeadLetters(WithAdmin<dead_letters::DeadLetters>),
    /// Inspect consumer and share groups, change their settings, and move their offsets
    Group(WithAdmin<group::Groups>),
    /// Inspect and change the set of brokers, and their settings
    Cluster(WithAdmin<cluster::Cluster>),
    /// Manage users
    User(WithAdmin<user::Users>),
    /// Manage ACLs
    Acl(WithAdmin<acl::Acls>),
    /// Manage quotas on bytes, request time and partition changes
    Quota(WithAdmin<quota::Quotas>),
    /// Show who changed what
    Audit(WithAdmin<event::Audit>),
    /// Print changes as they happen
    Watch(WithAdmin<event::Watch>),
    /// Make the cluster match YAML, TOML or JSON files
    Apply(WithAdmin<apply::Apply>),
    /// Print the cluster's resources as input for `apply`
    Export(WithAdmin<apply::Export>),
    /// Write one record per line of stdin
    Produce(kafka::produce::Produce),
    /// Print the records of a topic or a view
    Consume(kafka::consume::Consume),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    match run(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", output::escape(&explain(&error)));
            ExitCode::from(match error {
                _ if error.is::<Mistake>() => 2,
                _ if error.is::<error::Drift>() => 3,
                _ => 1,
            })
        }
    }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Serve(command) => command.run(),
        Command::RecoverQuorum(command) => block_on(command.run()),
        Command::Topic(command) => block_on(command.run()),
        Command::View(command) => block_on(command.run()),
        Command::Schema(command) => block_on(command.run()),
        Command::Plugin(command) => block_on(command.run()),
        Command::Mirror(command) => block_on(command.run()),
        Command::Remote(command) => block_on(command.run()),
        Command::Secret(command) => block_on(command.run()),
        Command::DeadLetters(command) => block_on(command.run()),
        Command::Group(command) => block_on(command.run()),
        Command::Cluster(command) => block_on(command.run()),
        Command::User(command) => block_on(command.run()),
        Command::Acl(command) => block_on(command.run()),
        Command::Quota(command) => block_on(command.run()),
        Command::Audit(command) => block_on(command.run()),
        Command::Watch(command) => block_on(command.run()),
        Command::Apply(command) => block_on(command.run()),
        Command::Export(command) => block_on(command.run()),
        Command::Produce(command) => block_on(command.run()),
        Command::Consume(command) => block_on(command.run()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "tidegate", &mut script);
            output::write(&script);
            Ok(())
        }
    }
}

fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

#[test]
fn the_command_line_is_consistent() {
    Command::command().debug_assert();
}
