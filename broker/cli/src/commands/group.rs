//! `tidegate group`.

use anyhow::Result;
use tidegate_proto::reset_group_offsets_request::Position;
use tidegate_proto::{
    DeleteGroupRequest, GetGroupConfigsRequest, GetGroupRequest, ListGroupFiguresRequest,
    ResetGroupOffsetsRequest, UpdateGroupConfigsRequest,
};

use super::{DryRun, Guard, guarded, print_revision};
use crate::admin::{Admin, AdminCommand, all_pages};
use crate::{input, output};

const OFFSET_COLUMNS: &str = "topic partition offset end_offset lag";
const CONSUMER_COLUMNS: &str = "topic partition offset end_offset lag client_id";
const QUEUE_COLUMNS: &str = "topic partition offset end_offset lag oldest_age_ms";

#[derive(clap::Args)]
pub struct Groups {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List groups, with their lag
    List,
    /// Show a group's members, offsets and lag
    Describe { name: String },
    /// Show a group's settings, and where each comes from
    Configs {
        name: String,
        /// Print only the revision of its own settings
        #[arg(long)]
        revision: bool,
    },
    /// Change the settings of a group, which need not exist yet
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Alter {
        name: String,
        /// A setting to set
        #[arg(long = "config", value_name = "KEY=VALUE", value_parser = input::pair, group = "change")]
        set: Vec<(String, String)>,
        /// A setting to put back to its default
        #[arg(long = "delete-config", value_name = "KEY", group = "change")]
        unset: Vec<String>,
        #[command(flatten)]
        guard: Guard,
    },
    /// Move the offsets of a group that has no members
    ResetOffsets {
        name: String,
        /// A topic or a view [default: all that the group has committed]
        #[arg(long)]
        topic: Option<String>,
        /// A partition of --topic [default: all]
        #[arg(long = "partition", value_name = "N", requires = "topic")]
        partitions: Vec<u32>,
        #[command(flatten)]
        to: Destination,
        /// Make the group if it does not exist
        #[arg(long, requires = "topic")]
        create: bool,
        #[command(flatten)]
        dry_run: DryRun,
    },
    /// Delete a group that has no members
    Delete {
        name: String,
        #[command(flatten)]
        dry_run: DryRun,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Destination {
    /// To the oldest record
    #[arg(long)]
    to_earliest: bool,
    /// To the end
    #[arg(long)]
    to_latest: bool,
    /// To this offset, or the nearest that exists
    #[arg(long, value_name = "N")]
    to_offset: Option<i64>,
    /// To the first record at or after this time: RFC 3339 (UTC if it has no zone), or Unix milliseconds
    #[arg(long, value_name = "TIME", value_parser = input::time)]
    to_datetime: Option<i64>,
    /// Forward by this many offsets, or back if negative
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    shift_by: Option<i64>,
}

impl Destination {
    fn position(self) -> Option<Position> {
        (self.to_earliest.then_some(Position::Earliest(true)))
            .or(self.to_latest.then_some(Position::Latest(true)))
            .or(self.to_offset.map(Position::Offset))
            .or(self.to_datetime.map(Position::TimeUnixMs))
            .or(self.shift_by.map(Position::Shift))
    }
}

impl AdminCommand for Groups {
    async fn run(self, admin: &Admin) -> Result<()> {
        let mut groups = admin.groups().await?;
        match self.verb {
            Verb::List => {
                let request = ListGroupFiguresRequest::default();
                let all = all_pages!(admin.monitor().await?, list_group_figures, request, groups);
                admin.output().list(&all, "name state protocol members lag");
            }
            Verb::Describe { name } => {
                let reply = groups.get_group(GetGroupRequest { name }).await?;
                admin.output().print(reply.get_ref(), |reply| {
                    output::fields(&reply["group"], "name state protocol");
                    let columns = "member_id instance_id client_id host partitions";
                    output::section("Members", &reply["members"], columns);
                    let is_queue = reply["group"]["protocol"] == "share";
                    let columns = if is_queue { QUEUE_COLUMNS } else { CONSUMER_COLUMNS };
                    output::section("Offsets", &reply["offsets"], columns);
                });
            }
            Verb::Configs { name, revision } => {
                let request = GetGroupConfigsRequest { name };
                let reply = admin.configs().await?.get_group_configs(request).await?.into_inner();
                if revision {
                    print_revision(admin, reply.revision);
                } else {
                    admin.output().list(&reply.configs, "name value source");
                }
            }
            Verb::Alter { name, set, unset, guard } => {
                let (sentence, set) = (format!("Altered group {name}"), set.into_iter().collect());
                let request = guarded!(guard, UpdateGroupConfigsRequest { name, set, unset });
                admin.configs().await?.update_group_configs(request.clone()).await?;
                guard.dry_run.report(admin, &request, &sentence);
            }
            Verb::ResetOffsets {
                name,
                topic,
                partitions,
                to,
                create,
                dry_run: DryRun { validate_only },
            } => {
                let (topic, position) = (topic.unwrap_or_default(), to.position());
                let request = ResetGroupOffsetsRequest {
                    name,
                    topic,
                    partitions,
                    position,
                    validate_only,
                    create,
                };
                let reply = groups.reset_group_offsets(request).await?;
                admin.output().print(&reply.get_ref().offsets, |offsets| {
                    if validate_only {
                        output::line(DryRun::NOTICE);
                    }
                    output::table(offsets, OFFSET_COLUMNS);
                });
            }
            Verb::Delete { name, dry_run } => {
                let validate_only = dry_run.validate_only;
                groups
                    .delete_group(DeleteGroupRequest { name: name.clone(), validate_only })
                    .await?;
                dry_run.report_deleted(admin, "group", &name);
            }
        }
        Ok(())
    }
}
