//! `tidegate mirror`.

mod flags;
mod print;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tidegate_proto::{self as proto, DeleteMirrorRequest, UpdateMirrorRequest};

use self::flags::MirrorFlags;
pub use self::flags::read_source_config;
use super::{DryRun, Guard, guarded};
use crate::admin::{Admin, AdminCommand, all_pages};
use crate::output;

#[derive(clap::Args)]
pub struct Mirrors {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Start to copy topics; with --dry-run, report what would not come over
    #[command(mut_arg("from", |it| it.required(true)), mut_arg("topic_patterns", |it| it.required(true)))]
    Create {
        name: String,
        #[command(flatten)]
        flags: MirrorFlags,
        #[command(flatten)]
        dry_run: DryRun,
    },
    /// Change the settings that are given, and keep the others
    Alter {
        name: String,
        #[command(flatten)]
        flags: MirrorFlags,
        #[command(flatten)]
        guard: Guard,
    },
    /// List mirrors
    List,
    /// Show the state and lag of each topic, and which groups are safe to move
    Describe { name: String },
    /// Stop copying until it is resumed
    Pause {
        name: String,
        #[command(flatten)]
        dry_run: DryRun,
    },
    /// Go on copying, and try the stopped topics again
    Resume {
        name: String,
        #[command(flatten)]
        dry_run: DryRun,
    },
    /// Compare both sides; exits with 1 and names the offsets if they differ
    Verify(Chosen),
    /// Make topics ordinary ones, once the source is quiet and all is copied
    Promote {
        #[command(flatten)]
        chosen: Chosen,
        /// Give up after this long; the topics then stay mirrored [default: 120]
        #[arg(long, value_name = "N")]
        timeout_seconds: Option<u32>,
        #[command(flatten)]
        dry_run: DryRun,
    },
    /// Make topics ordinary ones now, abort open transactions, and report what may be missing
    Failover {
        #[command(flatten)]
        chosen: Chosen,
        #[command(flatten)]
        dry_run: DryRun,
    },
    /// Delete a mirror; its promoted topics stay
    Delete {
        name: String,
        /// Also delete the topics that are not promoted, with their records
        #[arg(long)]
        delete_topics: bool,
        #[command(flatten)]
        guard: Guard,
    },
}

#[derive(clap::Args)]
struct Chosen {
    name: String,
    /// Only this topic [default: all]
    #[arg(long)]
    topic: Option<String>,
}

impl AdminCommand for Mirrors {
    async fn run(self, admin: &Admin) -> Result<()> {
        let mut mirrors = admin.mirrors().await?;
        match self.verb {
            Verb::Create { name, flags, dry_run } => {
                let sentence = format!("Created mirror {name}");
                let (mirror, source_config) =
                    flags.onto(proto::Mirror { name, ..Default::default() })?;
                let request = proto::CreateMirrorRequest {
                    mirror: Some(mirror),
                    source_config,
                    validate_only: dry_run.validate_only,
                };
                let status = output::spin("Looking at the source", mirrors.create_mirror(request))
                    .await?
                    .into_inner()
                    .status;
                print::outcome(admin, dry_run, &status.unwrap_or_default(), &sentence);
            }
            Verb::Alter { name, flags, guard } => {
                let all = all_pages!(
                    mirrors.clone(),
                    list_mirrors,
                    proto::ListMirrorsRequest::default(),
                    mirrors
                );
                let before = all.into_iter().filter_map(|it| it.mirror).find(|it| it.name == name);
                let (mirror, source_config) =
                    flags.onto(before.with_context(|| format!("there is no mirror {name:?}"))?)?;
                let guard = Guard {
                    expected_revision: guard.expected_revision.or(Some(mirror.revision)),
                    ..guard
                };
                mirrors
                    .update_mirror(guarded!(
                        guard,
                        UpdateMirrorRequest { mirror: Some(mirror), source_config }
                    ))
                    .await?;
                guard.dry_run.report(
                    admin,
                    &json!({"name": name}),
                    &format!("Altered mirror {name}"),
                );
            }
            Verb::List => print::list(
                admin,
                &all_pages!(mirrors, list_mirrors, proto::ListMirrorsRequest::default(), mirrors),
            ),
            Verb::Describe { name } => {
                print::description(
                    admin,
                    &mirrors
                        .get_mirror(proto::GetMirrorRequest { name })
                        .await?
                        .into_inner()
                        .status
                        .unwrap_or_default(),
                );
            }
            Verb::Pause { name, dry_run } => set_paused(admin, name, true, dry_run).await?,
            Verb::Resume { name, dry_run } => set_paused(admin, name, false, dry_run).await?,
            Verb::Verify(chosen) => verify(admin, chosen).await?,
            Verb::Promote { chosen: Chosen { name, topic }, timeout_seconds, dry_run } => {
                let request = proto::PromoteMirrorRequest {
                    name,
                    topic,
                    timeout_seconds,
                    validate_only: dry_run.validate_only,
                };
                let status =
                    output::spin("Waiting for a quiet source", mirrors.promote_mirror(request))
                        .await?
                        .into_inner()
                        .status
                        .unwrap_or_default();
                print::outcome(
                    admin,
                    dry_run,
                    &status,
                    &format!("Promoted {}", output::counted(status.topics.len(), "topic")),
                );
            }
            Verb::Failover { chosen: Chosen { name, topic }, dry_run } => {
                let request = proto::FailOverMirrorRequest {
                    name,
                    topic,
                    validate_only: dry_run.validate_only,
                };
                print::failover(
                    admin,
                    dry_run,
                    &mirrors
                        .fail_over_mirror(request)
                        .await?
                        .into_inner()
                        .status
                        .unwrap_or_default(),
                );
            }
            Verb::Delete { name, delete_topics, guard } => {
                mirrors
                    .delete_mirror(guarded!(
                        guard,
                        DeleteMirrorRequest { name: name.clone(), delete_topics }
                    ))
                    .await?;
                guard.dry_run.report_deleted(admin, "mirror", &name);
            }
        }
        Ok(())
    }
}

async fn set_paused(admin: &Admin, name: String, paused: bool, dry_run: DryRun) -> Result<()> {
    let request = proto::SetMirrorPausedRequest {
        name: name.clone(),
        paused,
        validate_only: dry_run.validate_only,
    };
    admin.mirrors().await?.set_mirror_paused(request).await?;
    let verb = if paused { "Paused" } else { "Resumed" };
    dry_run.report(
        admin,
        &json!({"name": name, "paused": paused}),
        &format!("{verb} mirror {name}"),
    );
    Ok(())
}

async fn verify(admin: &Admin, Chosen { name, topic }: Chosen) -> Result<()> {
    let mut stream = admin
        .mirrors()
        .await?
        .verify_mirror(proto::VerifyMirrorRequest { name, topic })
        .await?
        .into_inner();
    let mut partitions = Vec::new();
    let reading = async {
        while let Some(partition) = stream.message().await? {
            partitions.push(partition);
        }
        Ok::<_, tonic::Status>(())
    };
    output::spin("Comparing", reading).await?;
    print::verification(admin, &partitions);
    let differing = partitions.iter().filter(|it| !it.differences.is_empty()).count();
    ensure!(differing == 0, "the two sides differ in {}", output::counted(differing, "partition"));
    Ok(())
}
