//! `tidegate cluster`.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use tidegate_proto::{
    AddBrokerRequest, DrainBrokerRequest, GetBrokerConfigsRequest, GetClusterRequest,
    RemoveBrokerRequest, UpdateBrokerConfigsRequest,
};

use super::{Guard, guarded, print_revision};
use crate::admin::{Admin, AdminCommand};
use crate::{input, output};

const DRAIN_POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Cluster {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Show the brokers and the health of the partitions
    Describe,
    /// Wait for a broker that was started with this cluster's --voters, and let it take replicas
    Add {
        id: i32,
        #[command(flatten)]
        guard: Guard,
    },
    /// Move every replica off a broker, and wait until it is empty
    Drain {
        id: i32,
        /// Let the broker take new replicas again
        #[arg(long)]
        cancel: bool,
        /// Return once the moves have begun
        #[arg(long)]
        no_wait: bool,
        #[command(flatten)]
        guard: Guard,
    },
    /// Take a drained broker out of the cluster
    Remove {
        id: i32,
        #[command(flatten)]
        guard: Guard,
    },
    /// Show the settings of the broker at --admin, and where each comes from
    Configs {
        /// Show only what is set at run time for all brokers
        #[arg(long)]
        cluster_defaults: bool,
        /// Print only the revision of what is set at run time: for this broker, or for all
        #[arg(long)]
        revision: bool,
    },
    /// Change settings while the brokers run
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Alter {
        /// For this broker alone
        #[arg(long = "broker", value_name = "ID")]
        broker_id: Option<i32>,
        /// A setting to set
        #[arg(long = "config", value_name = "KEY=VALUE", value_parser = input::pair, group = "change")]
        set: Vec<(String, String)>,
        /// A setting to put back to its default
        #[arg(long = "delete-config", value_name = "KEY", group = "change")]
        unset: Vec<String>,
        #[command(flatten)]
        guard: Guard,
    },
}

impl AdminCommand for Cluster {
    async fn run(self, admin: &Admin) -> Result<()> {
        let mut cluster = admin.cluster().await?;
        match self.verb {
            Verb::Describe => {
                let reply = cluster.get_cluster(GetClusterRequest {}).await?;
                admin.output().print(reply.get_ref(), |reply| {
                    let fields = "cluster_id controller_id revision under_replicated_partitions \
                                  unavailable_partitions";
                    output::fields(reply, fields);
                    let columns =
                        "id state voter draining replicas leaders rack version revision listeners";
                    output::section("Brokers", &reply["brokers"], columns);
                });
            }
            Verb::Add { id, guard } => {
                let adding = cluster.add_broker(guarded!(guard, AddBrokerRequest { id }));
                output::spin("Waiting for the broker to join", adding).await?;
                guard.dry_run.report(admin, &json!({"added": id}), &format!("Added broker {id}"));
            }
            Verb::Drain { id, cancel, no_wait, guard } => {
                cluster.drain_broker(guarded!(guard, DrainBrokerRequest { id, cancel })).await?;
                let verb = if cancel {
                    "Stopped draining"
                } else if no_wait || guard.dry_run.validate_only {
                    "Began to drain"
                } else {
                    wait_until_empty(admin, id).await?;
                    "Drained"
                };
                let result = json!({"broker": id, "draining": !cancel});
                guard.dry_run.report(admin, &result, &format!("{verb} broker {id}"));
            }
            Verb::Remove { id, guard } => {
                cluster.remove_broker(guarded!(guard, RemoveBrokerRequest { id })).await?;
                guard.dry_run.report(
                    admin,
                    &json!({"removed": id}),
                    &format!("Removed broker {id}"),
                );
            }
            Verb::Configs { cluster_defaults, revision } => {
                let request = GetBrokerConfigsRequest { cluster_defaults };
                let reply = admin.configs().await?.get_broker_configs(request).await?;
                if revision {
                    print_revision(admin, reply.get_ref().revision);
                } else {
                    admin.output().list(&reply.get_ref().configs, "name value source read_only");
                }
            }
            Verb::Alter { broker_id, set, unset, guard } => {
                let set = set.into_iter().collect();
                let request = guarded!(guard, UpdateBrokerConfigsRequest { broker_id, set, unset });
                admin.configs().await?.update_broker_configs(request.clone()).await?;
                guard.dry_run.report(admin, &request, "Altered the settings");
            }
        }
        Ok(())
    }
}

/// Interrupting this leaves the moves running.
async fn wait_until_empty(admin: &Admin, id: i32) -> Result<()> {
    let (mut cluster, mut most) = (admin.cluster().await?, 0);
    let bar = output::progress("Moving replicas", 0);
    loop {
        let brokers = cluster.get_cluster(GetClusterRequest {}).await?.into_inner().brokers;
        let Some(broker) = brokers.iter().find(|it| it.id == id && it.replicas > 0) else {
            return Ok(());
        };
        ensure!(broker.draining, "the drain of broker {id} was cancelled");
        most = most.max(broker.replicas);
        bar.set_length(most.into());
        bar.set_position((most - broker.replicas).into());
        tokio::time::sleep(DRAIN_POLL).await;
    }
}
