//! `tidegate cluster`.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use tidegate_proto::{
    AcceptLossRequest, AddBrokerRequest, DrainBrokerRequest, GetBrokerConfigsRequest,
    GetClusterRequest, RemoveBrokerRequest, UpdateBrokerConfigsRequest,
};

use super::{DryRun, Guard, guarded, print_revision};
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
    /// Even out the brokers' bytes, replicas and leaders, and wait until that is done
    Balance(super::balance::Balance),
    /// Take a drained broker out of the cluster
    Remove {
        id: i32,
        #[command(flatten)]
        guard: Guard,
    },
    /// Let offline or damaged partitions go on, without the records that cannot be read
    #[command(group = clap::ArgGroup::new("which").required(true))]
    AcceptLoss {
        #[arg(group = "which")]
        topic: Option<String>,
        /// Only this partition, and not each one that waits
        #[arg(long = "partition", value_name = "INDEX", requires = "topic")]
        partitions: Vec<u32>,
        /// In every topic
        #[arg(long, group = "which")]
        all: bool,
        #[command(flatten)]
        dry_run: DryRun,
    },
    /// Give partitions back to their preferred leaders
    ElectLeaders(super::elections::ElectLeaders),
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
                    let is_lost = reply["quorum_lost"] == true;
                    if is_lost {
                        output::line(
                            "The metadata quorum is lost: this broker reaches no majority of the \
                             voters. What follows may be out of date.",
                        );
                    }
                    let fields = "cluster_id controller_id feature_level revision \
                                  under_replicated_partitions unavailable_partitions damaged_replicas";
                    output::fields(reply, fields);
                    let presence = if is_lost { "reachable" } else { "state voter" };
                    let columns = format!(
                        "id {presence} draining replicas leaders rack version feature_level revision listeners"
                    );
                    output::section("Brokers", &reply["brokers"], &columns);
                });
            }
            Verb::ElectLeaders(command) => command.run(admin).await?,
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
            Verb::Balance(balance) => balance.run(admin).await?,
            Verb::Remove { id, guard } => {
                cluster.remove_broker(guarded!(guard, RemoveBrokerRequest { id })).await?;
                guard.dry_run.report(
                    admin,
                    &json!({"removed": id}),
                    &format!("Removed broker {id}"),
                );
                let brokers = cluster.get_cluster(GetClusterRequest {}).await?.into_inner().brokers;
                if brokers.iter().filter(|it| it.voter == Some(true) && it.id != id).count() == 2 {
                    eprintln!(
                        "warning: with two voters, the loss of either stops the cluster; add a broker"
                    );
                }
            }
            Verb::AcceptLoss { topic, partitions, all: _, dry_run } => {
                let (topic, validate_only) = (topic.unwrap_or_default(), dry_run.validate_only);
                accept_loss(admin, AcceptLossRequest { topic, partitions, validate_only }).await?;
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

/// Accepts the loss, and waits until the partitions have leaders. Interrupting the wait does not
/// stop the salvage.
async fn accept_loss(admin: &Admin, request: AcceptLossRequest) -> Result<()> {
    let mut cluster = admin.cluster().await?;
    let accepted = cluster.accept_loss(request.clone()).await?.into_inner();
    ensure!(
        !accepted.partitions.is_empty(),
        "no partition there waits for a loss to be accepted: each has a sound leader, or no running replica"
    );
    let (is_dry_run, listing) =
        (request.validate_only, AcceptLossRequest { validate_only: true, ..request });
    let salvaging = async {
        while !is_dry_run
            && !cluster.accept_loss(listing.clone()).await?.get_ref().partitions.is_empty()
        {
            tokio::time::sleep(DRAIN_POLL).await;
        }
        anyhow::Ok(())
    };
    output::spin("Salvaging the logs", salvaging).await?;
    admin.output().print(&accepted, |reply| {
        output::table(&reply["partitions"], "topic partition cause");
        output::line(match is_dry_run {
            true => "These would go on without their lost records.",
            false => "These go on without their lost records. `tidegate audit` lists the offsets.",
        });
    });
    Ok(())
}

/// Waits until a draining broker has no replicas. Interrupting the wait does not stop the moves.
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
