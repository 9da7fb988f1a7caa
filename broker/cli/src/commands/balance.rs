//! `tidegate cluster balance`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use tidegate_proto::{
    BalanceClusterRequest, CancelMovesRequest, GetTopicRequest, ListMovesRequest, PlannedMove,
};

use super::DryRun;
use crate::admin::Admin;
use crate::output::{self, Output, counted};

const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Balance {
    /// Return once the moves have begun
    #[arg(long)]
    no_wait: bool,
    /// Take back the moves that are under way; to resume, balance again
    #[arg(long, conflicts_with = "no_wait")]
    stop: bool,
    #[command(flatten)]
    dry_run: DryRun,
}

impl Balance {
    pub async fn run(self, admin: &Admin) -> Result<()> {
        let (mut service, validate_only) = (admin.balance().await?, self.dry_run.validate_only);
        if self.stop {
            let reply =
                service.cancel_moves(CancelMovesRequest { validate_only }).await?.into_inner();
            self.dry_run.report(
                admin,
                &reply,
                &format!("Stopped {}", counted(reply.cancelled as usize, "move")),
            );
            return Ok(());
        }
        let plan =
            service.balance_cluster(BalanceClusterRequest { validate_only }).await?.into_inner();
        if admin.output() == Output::Table {
            let plan = output::to_value(&plan);
            output::table(
                &plan["brokers"],
                "id replicas replicas_after leaders leaders_after bytes bytes_after room_bytes",
            );
            output::section("Moves", &plan["moves"], "topic partition from to bytes");
            output::line("");
        }
        let (moves, waits) = (counted(plan.moves.len(), "move"), !validate_only && !self.no_wait);
        if waits {
            wait_for_moves(admin).await?;
            check_made(admin, &plan.moves).await?;
        }
        let sentence = match plan.moves.len() {
            0 => "Found nothing more to move".into(),
            _ if waits => format!("Made {moves}"),
            _ => format!("Began {moves}"),
        };
        self.dry_run.report(admin, &plan, &sentence);
        Ok(())
    }
}

/// Interrupting the wait does not stop the moves.
async fn wait_for_moves(admin: &Admin) -> Result<()> {
    let (mut service, mut sizes) = (admin.balance().await?, BTreeMap::new());
    let bar = output::progress("Moving MiB", 0);
    loop {
        let moves = service.list_moves(ListMovesRequest {}).await?.into_inner().moves;
        if moves.is_empty() {
            return Ok(());
        }
        let left_bytes: u64 = moves.iter().map(|it| it.total_bytes - it.copied_bytes).sum();
        sizes.extend(moves.into_iter().map(|it| ((it.topic, it.partition), it.total_bytes)));
        let total_bytes: u64 = sizes.values().sum();
        bar.set_length(total_bytes >> 20);
        bar.set_position((total_bytes - left_bytes) >> 20);
        tokio::time::sleep(POLL).await;
    }
}

/// A move that someone has stopped is no longer listed either.
async fn check_made(admin: &Admin, moves: &[PlannedMove]) -> Result<()> {
    for of_topic in moves.chunk_by(|one, next| one.topic == next.topic) {
        let request = GetTopicRequest { name: of_topic[0].topic.clone(), count_records: false };
        // A topic may have been deleted meanwhile, or be hidden from the caller.
        let Ok(topic) = admin.topics().await?.get_topic(request).await else { continue };
        let is_made = |it: &PlannedMove| {
            topic
                .get_ref()
                .partitions
                .get(it.partition as usize)
                .is_some_and(|now| now.replicas == it.to)
        };
        ensure!(of_topic.iter().all(is_made), "the moves were stopped; to resume, balance again");
    }
    Ok(())
}
