//! `tidegate plugin`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::Value;
use tidegate_plugin_api::Kind;
use tidegate_proto::{
    DeletePluginRequest, DeployPluginRequest, GetPluginRequest, ListPluginsRequest,
    ListRefusalsRequest, Plugin, RollbackPluginRequest, SetPluginDisabledRequest,
    StreamPluginLogsRequest,
};

use super::attachment::{Attach, Detach, Named, print_notices};
use super::{Guard, guarded};
use crate::admin::{Admin, AdminCommand, all_pages};
use crate::author::trial::Trial;
use crate::author::{project, read_module};
use crate::output;

#[derive(clap::Args)]
pub struct Plugins {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Args)]
struct Change {
    name: String,
    #[command(flatten)]
    guard: Guard,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Write a Rust project that builds as it is
    New {
        dir: PathBuf,
        /// topic-policy, record-policy, partitioner or filter
        #[arg(long)]
        kind: Kind,
    },
    /// Build a project into DIR/plugin.wasm, with the compiler in RUSTC if that is set
    Build {
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Run a module on sample records, with no broker
    Test(Trial),
    /// Make a module the current version of a plugin
    Deploy {
        /// A .wasm file, or a project's folder
        file: PathBuf,
        /// The plugin's name
        #[arg(long, value_name = "P")]
        name: String,
        #[command(flatten)]
        guard: Guard,
    },
    /// List the bundled and the deployed plugins
    List,
    /// Show a plugin's parameters and versions, where it is used, and what it has done
    Describe { name: String },
    /// Print a plugin's log lines and refusals
    Logs {
        name: String,
        /// Keep printing new lines
        #[arg(long, short)]
        follow: bool,
    },
    /// Go back to the version that the current one replaced
    Rollback {
        #[command(flatten)]
        change: Change,
        /// Go to this version instead
        #[arg(long, value_name = "N")]
        version: Option<u32>,
    },
    /// Switch a plugin off everywhere, and keep its attachments
    Disable(Change),
    /// Switch a plugin on again
    Enable(Change),
    /// Delete a plugin that is not in use
    Delete(Change),
    /// Put a policy, a partitioner or a filter to work, or replace an attachment
    Attach(Attach),
    /// Take a policy's attachment from mode shadow to enforce
    Enforce(Named),
    /// Give an attachment the parameters that it had before they last changed
    Revert(Named),
    /// Count refusals by producer, with an example of each; without ALTER, only your own
    Refusals {
        /// Only those of this plugin
        name: Option<String>,
    },
    /// Remove a plugin from a target
    Detach(Detach),
}

impl AdminCommand for Plugins {
    async fn run(self, admin: &Admin) -> Result<()> {
        match self.verb {
            Verb::New { dir, kind } => project::create(&dir, kind, admin.output())?,
            Verb::Build { dir } => project::build(&dir, admin.output())?,
            Verb::Test(trial) => trial.run(&admin.client).await?,
            Verb::Attach(attach) => attach.run(admin).await?,
            Verb::Enforce(attachment) => attachment.enforce(admin).await?,
            Verb::Revert(attachment) => attachment.revert(admin).await?,
            Verb::Refusals { name } => {
                let request =
                    ListRefusalsRequest { plugin: name.unwrap_or_default(), ..Default::default() };
                let all = all_pages!(admin.plugins().await?, list_refusals, request, counts);
                admin.output().list(
                    &all,
                    "attachment principal client_id refused shadow last_unix_ms example",
                );
            }
            Verb::Detach(detach) => detach.run(admin).await?,
            Verb::Deploy { file, name, guard } => {
                let request =
                    guarded!(guard, DeployPluginRequest { name, module: read_module(&file)? });
                let mut plugins = admin.plugins().await?;
                let reply = output::spin("Deploying", plugins.deploy_plugin(request)).await?;
                report_version(admin, guard, "Deployed", reply.into_inner().plugin);
            }
            Verb::List => {
                let request = ListPluginsRequest::default();
                let all = all_pages!(admin.plugins().await?, list_plugins, request, plugins);
                admin.output().list(&all, "name kind current_version disabled");
            }
            Verb::Describe { name } => {
                let reply = admin.plugins().await?.get_plugin(GetPluginRequest { name }).await?;
                admin.output().print(reply.get_ref(), print_description);
            }
            Verb::Logs { name, follow } => {
                let request = StreamPluginLogsRequest { plugin: name, follow };
                let mut lines =
                    admin.plugins().await?.stream_plugin_logs(request).await?.into_inner();
                while let Some(line) = lines.message().await? {
                    admin.output().row(&line, "time_unix_ms broker_id level source message");
                }
            }
            Verb::Rollback { change: Change { name, guard }, version } => {
                let request = guarded!(guard, RollbackPluginRequest { name, version });
                let reply = admin.plugins().await?.rollback_plugin(request).await?;
                report_version(admin, guard, "Went back to", reply.into_inner().plugin);
            }
            Verb::Disable(change) => change.set_disabled(admin, true).await?,
            Verb::Enable(change) => change.set_disabled(admin, false).await?,
            Verb::Delete(Change { name, guard }) => {
                let request = guarded!(guard, DeletePluginRequest { name: name.clone() });
                admin.plugins().await?.delete_plugin(request).await?;
                guard.dry_run.report_deleted(admin, "plugin", &name);
            }
        }
        Ok(())
    }
}

impl Change {
    async fn set_disabled(self, admin: &Admin, disabled: bool) -> Result<()> {
        let Self { name, guard } = self;
        let sentence = format!("{} {name}", if disabled { "Disabled" } else { "Enabled" });
        let request = guarded!(guard, SetPluginDisabledRequest { name, disabled });
        let reply = admin.plugins().await?.set_plugin_disabled(request).await?;
        guard.dry_run.report(admin, &reply.into_inner().plugin, &sentence);
        Ok(())
    }
}

fn report_version(admin: &Admin, guard: Guard, verb: &str, plugin: Option<Plugin>) {
    let plugin = plugin.unwrap_or_default();
    let sentence = format!("{verb} version {} of {}", plugin.current_version, plugin.name);
    guard.dry_run.report(admin, &plugin, &sentence);
}

fn print_description(reply: &Value) {
    const STATS: &str = "stats/calls stats/records stats/refusals stats/failures stats/time_us";
    output::fields(&reply["plugin"], "name kind current_version disabled revision");
    output::section("Parameters", &reply["parameters"], "name meaning");
    let columns = "version digest size_bytes bundled deployed_unix_ms";
    output::section("Versions", &reply["plugin"]["versions"], columns);
    let columns = "attachment/name attachment/topic attachment/topic_pattern attachment/cluster \
                   attachment/version attachment/mode attachment/on_error attachment/params";
    output::section("Attachments", &reply["attachments"], columns);
    output::section("Activity", &reply["attachments"], &format!("attachment/name {STATS}"));
    output::section("Views", &reply["views"], &format!("view {STATS} stats/rewrites"));
    output::section(
        "Topics that break the policy",
        &reply["violations"],
        "topic attachment reason",
    );
    print_notices(reply);
}
