//! `tidegate cluster elect-leaders`.

use anyhow::{Result, ensure};
use tidegate_proto::ElectLeadersRequest;

use crate::admin::Admin;
use crate::output;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub struct ElectLeaders {
    #[arg(group = "which")]
    topic: Option<String>,
    /// Only this partition
    #[arg(long = "partition", value_name = "INDEX", conflicts_with = "all")]
    partitions: Vec<u32>,
    /// In every topic
    #[arg(long, group = "which")]
    all: bool,
    /// Instead give partitions without a leader a replica that is out of sync; the records that it lacks are lost
    #[arg(long, conflicts_with = "all")]
    unclean: bool,
}

impl ElectLeaders {
    pub async fn run(self, admin: &Admin) -> Result<()> {
        let Self { topic, partitions, unclean, all } = self;
        let topic = topic.unwrap_or_default();
        ensure!(all || !topic.is_empty(), "the topic's name is empty");
        let request = ElectLeadersRequest { topic, partitions, unclean };
        let reply = admin.cluster().await?.elect_leaders(request).await?.into_inner();
        let failed = reply.elections.iter().filter(|it| !it.failure.is_empty()).count();
        admin.output().print(&reply, |shown| {
            let elected = output::counted(reply.elections.len() - failed, "leader");
            output::line(&format!("Elected {elected}."));
            output::section("Elections", &shown["elections"], "topic partition failure");
        });
        ensure!(failed == 0, "{} got no new leader", output::counted(failed, "partition"));
        Ok(())
    }
}
