//! `tidegate audit` and `tidegate watch`.

use anyhow::{Result, bail};
use tidegate_proto::{ListEventsRequest, WatchRequest};

use crate::admin::{Admin, AdminCommand, all_pages};

const COLUMNS: &str = "revision time_unix_ms principal host face action subject name detail";

#[derive(clap::Args)]
pub struct Audit {
    /// Leave out the events up to this revision
    #[arg(long, value_name = "N", default_value_t = 0)]
    after_revision: u64,
}

impl AdminCommand for Audit {
    async fn run(self, admin: &Admin) -> Result<()> {
        let request =
            ListEventsRequest { after_revision: self.after_revision, ..Default::default() };
        let events = all_pages!(admin.events().await?, list_events, request, events);
        admin.output().list(&events, COLUMNS);
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Watch {
    /// Begin with the events after this revision [default: from now]
    #[arg(long, value_name = "N")]
    after_revision: Option<u64>,
    /// Stop after this many events
    #[arg(long, value_name = "N")]
    count: Option<usize>,
    /// Show refused calls and failed logins as well as changes
    #[arg(long)]
    include_refused: bool,
}

impl AdminCommand for Watch {
    async fn run(self, admin: &Admin) -> Result<()> {
        let request = WatchRequest {
            after_revision: self.after_revision,
            include_refused: self.include_refused,
        };
        let mut changes = admin.events().await?.watch(request).await?.into_inner();
        let mut remaining = self.count.unwrap_or(usize::MAX);
        while remaining > 0 {
            let Some(change) = changes.message().await? else {
                bail!("the broker ended the stream")
            };
            for event in change.events.iter().take(remaining) {
                admin.output().row(event, COLUMNS);
                remaining -= 1;
            }
        }
        Ok(())
    }
}
