//! `tidegate dead-letters`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::json;
use tidegate_proto::{DeadLetterGroup, ListDeadLettersRequest, ReplayDeadLettersRequest};

use crate::admin::{Admin, AdminCommand, all_pages};
use crate::output;

#[derive(clap::Args)]
pub struct DeadLetters {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Sum up a topic's dead letters by rule, reason and producer
    List { topic: String },
    /// Send a topic's dead letters through today's rules again, or back to their share groups
    Replay {
        /// A topic, or a view that a share group reads
        topic: String,
        /// Only those of this share group
        #[arg(long)]
        group: Option<String>,
    },
}

impl AdminCommand for DeadLetters {
    async fn run(self, admin: &Admin) -> Result<()> {
        match self.command {
            Command::List { topic } => list(admin, topic).await,
            Command::Replay { topic, group } => {
                output::spin("Replaying", replay(admin, topic, group.unwrap_or_default())).await
            }
        }
    }
}

async fn list(admin: &Admin, topic: String) -> Result<()> {
    let request = ListDeadLettersRequest { topic, ..Default::default() };
    let mut merged = BTreeMap::new();
    for group in all_pages!(admin.dead_letters().await?, list_dead_letters, request, groups) {
        let key = [&group.rule, &group.reason, &group.principal, &group.dead_letter_topic]
            .map(String::clone);
        let sum =
            merged.entry(key).or_insert_with(|| DeadLetterGroup { count: 0, ..group.clone() });
        sum.count += group.count;
        sum.latest_unix_ms = sum.latest_unix_ms.max(group.latest_unix_ms);
    }
    let mut groups: Vec<_> = merged.into_values().collect();
    groups.sort_by_key(|group| Reverse(group.count));
    admin.output().list(&groups, "count rule principal latest_unix_ms reason");
    Ok(())
}

async fn replay(admin: &Admin, topic: String, group: String) -> Result<()> {
    let mut client = admin.dead_letters().await?;
    let mut request = ReplayDeadLettersRequest { topic, group, ..Default::default() };
    let (mut accepted, mut diverted_again, mut without_value) = (0, 0, 0);
    loop {
        let page = client.replay_dead_letters(request.clone()).await;
        let page = page.context("the replay has stopped; it is safe to run it again")?.into_inner();
        accepted += page.accepted;
        diverted_again += page.diverted_again;
        without_value += page.without_value;
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
    }
    let mut sentence =
        format!("Replayed the dead letters: {accepted} accepted, {diverted_again} diverted again");
    if without_value > 0 {
        sentence += &format!(
            ", {without_value} left because their values were not kept or their source is gone"
        );
    }
    let result = json!({"accepted": accepted, "diverted_again": diverted_again, "without_value": without_value});
    admin.output().done(&result, &sentence);
    Ok(())
}
