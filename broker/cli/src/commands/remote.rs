//! `tidegate remote`.

use anyhow::{Result, bail};
use tidegate_proto::{ListRemoteTopicsRequest, RestoreTopicRequest};

use crate::admin::{Admin, AdminCommand, all_pages};
use crate::{input, output};

#[derive(clap::Args)]
pub struct Remote {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List the topics of every cluster that uses this remote storage
    List,
    /// Create a topic from what remote storage has of it, with its configs and schemas
    Restore {
        /// Its name there, or its id if several have that name
        #[arg(allow_hyphen_values = true)]
        topic: String,
        /// Give it another name
        #[arg(long = "as", value_name = "NAME")]
        new_name: Option<String>,
        /// [default: the stored one, as far as there are brokers]
        #[arg(long, value_name = "N")]
        replication_factor: Option<u32>,
        /// A topic config, on top of the stored ones
        #[arg(long = "config", value_name = "KEY=VALUE", value_parser = input::pair)]
        configs: Vec<(String, String)>,
    },
}

impl AdminCommand for Remote {
    async fn run(self, admin: &Admin) -> Result<()> {
        let mut service = admin.remote().await?;
        let Verb::Restore { topic, new_name, replication_factor, configs } = self.verb else {
            let all =
                all_pages!(service, list_remote_topics, ListRemoteTopicsRequest::default(), topics);
            admin.output().list(&all, "name id cluster_id partitions");
            return Ok(());
        };
        let request = RestoreTopicRequest {
            topic,
            new_name,
            replication_factor,
            configs: input::distinct("--config", configs)?,
        };
        let (mut steps, bar) = (
            service.restore_topic(request).await?.into_inner(),
            output::progress("Copying partitions", 0),
        );
        while let Some(step) = steps.message().await? {
            bar.set_length(step.partitions.into());
            bar.set_position(step.copied_partitions.into());
            if step.done {
                drop(bar);
                step.warnings.iter().for_each(|warning| output::warn(warning));
                admin.output().done(&step, &format!("Restored topic {}.", step.name));
                return Ok(());
            }
        }
        bail!("the broker ended the restore early")
    }
}
