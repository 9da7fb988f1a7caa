//! `tidegate recover-quorum`: makes one stopped broker the only voter.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use tidegate_cluster::{Survivor, recover_quorum};
use tidegate_metadata::Intent;
use tidegate_metadata::config::StaticConfig;
use tidegate_server::TcpPeers;
use tidegate_storage::{DataFolder, IoBackend, open_disk};

use super::Serve;
use crate::output;

#[derive(clap::Args)]
pub struct RecoverQuorum {
    /// Run every check, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    broker: Serve,
}

impl RecoverQuorum {
    pub async fn run(self) -> Result<()> {
        let (settings, file, _) = self.broker.load()?;
        let config =
            StaticConfig::new(settings).map_err(|fault| file.add_file_name(anyhow!(fault)))?;
        let (path, id) = (Path::new(&config.broker.data_dir), config.broker.node_id);
        let is_in_use = path.read_dir().is_ok_and(|mut entries| entries.next().is_some());
        ensure!(
            is_in_use,
            "{} is not a data folder; pass the broker's own settings",
            path.display()
        );
        let folder = DataFolder::open(open_disk(IoBackend::Threads)?.disk, path).await?;
        let intent = if self.dry_run { Intent::ValidateOnly } else { Intent::Apply };
        let Survivor { revision, topics, compared_with } =
            recover_quorum(&config, &folder, TcpPeers::new(&config), intent).await?;

        let topics = output::counted(topics, "topic");
        output::line(&format!(
            "Broker {id} has the metadata at revision {revision}, with {topics}."
        ));
        let others: Vec<_> = compared_with.iter().map(ToString::to_string).collect();
        output::line(&match others.is_empty() {
            true => "No other broker answered, so none was compared with it.".into(),
            false => {
                format!("Of the brokers that answered ({}), none has newer.", others.join(", "))
            }
        });
        output::line(match self.dry_run {
            true => "It would become the only voter.",
            false => "It is now the only voter. Start it, and then start or restart the others.",
        });
        Ok(())
    }
}
