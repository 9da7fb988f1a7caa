//! `tidegate schema`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;
use tidegate_proto::{
    Compatibility, DeleteSchemaRequest, GetSchemaRequest, GetSchemaSettingsRequest,
    GetSubjectRequest, ListSubjectsRequest, RegisterSchemaRequest, RegistryMode, Schema,
    SchemaFormat, SchemaReference, UpdateSchemaSettingsRequest,
};

use super::DryRun;
use crate::admin::{Admin, AdminCommand, all_pages};
use crate::error::Mistake;
use crate::{input, output};

#[derive(clap::Args)]
pub struct Schemas {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Add a version to a subject, if it is new and compatible
    Register {
        /// Such as orders-value, for the values of the topic orders
        subject: String,
        /// The schema; - is stdin
        file: PathBuf,
        /// avro, protobuf or json [default: by the file's extension]
        #[arg(long, value_parser = input::named::<SchemaFormat>)]
        format: Option<SchemaFormat>,
        /// A schema that it refers to
        #[arg(long = "reference", value_name = "NAME=SUBJECT@VERSION", value_parser = parse_reference)]
        references: Vec<SchemaReference>,
        #[command(flatten)]
        dry_run: DryRun,
    },
    /// List subjects, each with its latest version
    List {
        /// Include what is soft-deleted
        #[arg(long)]
        deleted: bool,
    },
    /// Show a subject's settings and versions, or the registry's settings
    Describe { subject: Option<String> },
    /// Print a schema
    Get {
        #[arg(required_unless_present = "id")]
        subject: Option<String>,
        /// [default: the latest]
        #[arg(long, value_name = "N")]
        version: Option<u32>,
        /// The id that records carry
        #[arg(long, value_name = "N", conflicts_with_all = ["subject", "version"])]
        id: Option<u32>,
    },
    /// Change a setting of a subject, or of the whole registry
    #[command(group = clap::ArgGroup::new("setting").required(true))]
    Alter {
        subject: Option<String>,
        /// none, backward, forward or full; the last three also with -transitive
        #[arg(long, group = "setting", value_name = "LEVEL", value_parser = input::named::<Compatibility>)]
        compatibility: Option<Compatibility>,
        /// Go back to the default compatibility
        #[arg(long, group = "setting")]
        reset_config: bool,
        /// read-write, read-only, read-only-override or import
        #[arg(long, group = "setting", value_parser = input::named::<RegistryMode>)]
        mode: Option<RegistryMode>,
        /// Start an import although there are schemas already
        #[arg(long, requires = "mode")]
        force: bool,
        #[command(flatten)]
        dry_run: DryRun,
    },
    /// Soft-delete a subject or one version, which consumers can then still read by id
    Delete {
        subject: String,
        #[arg(long, value_name = "N")]
        version: Option<u32>,
        /// Delete for good what is soft-deleted already
        #[arg(long)]
        permanent: bool,
        /// Do so although stored records may need the schema
        #[arg(long, requires = "permanent")]
        force: bool,
        #[command(flatten)]
        dry_run: DryRun,
    },
}

impl AdminCommand for Schemas {
    async fn run(self, admin: &Admin) -> Result<()> {
        match self.verb {
            Verb::Register { subject, file, format, references, dry_run } => {
                let format = format.or_else(|| format_of(&file)).with_context(|| {
                    Mistake("give --format, or a file that ends in .avsc, .proto or .json".into())
                })?;
                let (format, text) = (format.into(), input::read_text(&file)?);
                let schema = Some(Schema { format, text, references, ..Default::default() });
                let validate_only = dry_run.validate_only;
                let request = RegisterSchemaRequest { subject, schema, validate_only };
                let reply = admin.schemas().await?.register_schema(request).await?.into_inner();
                let it = reply.version.clone().unwrap_or_default();
                let verb = if reply.created { "Registered" } else { "It is already" };
                let sentence =
                    format!("{verb} version {} of {}, with id {}", it.version, it.subject, it.id);
                dry_run.report(admin, &reply, &sentence);
            }
            Verb::List { deleted } => {
                let request =
                    ListSubjectsRequest { include_deleted: deleted, ..Default::default() };
                let all = all_pages!(admin.schemas().await?, list_subjects, request, subjects);
                admin.output().list(&all, "subject version id format deleted");
            }
            Verb::Describe { subject } => describe(admin, subject).await?,
            Verb::Get { subject, version, id } => {
                let request = GetSchemaRequest {
                    id,
                    subject: subject.unwrap_or_default(),
                    version,
                    ..Default::default()
                };
                let reply = admin.schemas().await?.get_schema(request).await?.into_inner();
                let text = reply.schema.as_ref().map_or("", |schema| &schema.text);
                let print = |line: &str| output::line(&line.replace('\t', "    "));
                admin.output().print(&reply, |_| text.lines().for_each(print));
            }
            Verb::Alter { subject, compatibility, reset_config, mode, force, dry_run } => {
                let sentence = format!("Altered {}", subject.as_deref().unwrap_or("the registry"));
                let request = UpdateSchemaSettingsRequest {
                    subject,
                    compatibility: compatibility.unwrap_or_default().into(),
                    mode: mode.unwrap_or_default().into(),
                    reset_config,
                    force,
                    validate_only: dry_run.validate_only,
                };
                admin.schemas().await?.update_schema_settings(request.clone()).await?;
                dry_run.report(admin, &request, &sentence);
            }
            Verb::Delete { subject, version, permanent, force, dry_run } => {
                let (name, validate_only) = (subject.clone(), dry_run.validate_only);
                let request =
                    DeleteSchemaRequest { subject, version, permanent, force, validate_only };
                let reply = admin.schemas().await?.delete_schema(request).await?.into_inner();
                let verb = if permanent { "Deleted" } else { "Soft-deleted" };
                let count = output::counted(reply.versions.len(), "version");
                dry_run.report(admin, &reply, &format!("{verb} {count} of {name}"));
            }
        }
        Ok(())
    }
}

async fn describe(admin: &Admin, subject: Option<String>) -> Result<()> {
    let mut schemas = admin.schemas().await?;
    let versions = match subject.clone() {
        Some(subject) => {
            schemas.get_subject(GetSubjectRequest { subject }).await?.into_inner().versions
        }
        None => Vec::new(),
    };
    let settings = schemas.get_schema_settings(GetSchemaSettingsRequest { subject }).await?;
    admin.output().print(&json!({"settings": settings.get_ref(), "versions": versions}), |all| {
        output::fields(all, "settings/compatibility settings/mode");
        output::section("Versions", &all["versions"], "version id format deleted");
    });
    Ok(())
}

pub fn format_of(file: &Path) -> Option<SchemaFormat> {
    match file.extension()?.to_str()? {
        "avsc" => Some(SchemaFormat::Avro),
        "proto" => Some(SchemaFormat::Protobuf),
        "json" => Some(SchemaFormat::Json),
        _ => None,
    }
}

fn parse_reference(text: &str) -> Result<SchemaReference, &'static str> {
    let parse = || {
        let (name, rest) = text.split_once('=')?;
        let (subject, version) = rest.rsplit_once('@')?;
        Some(SchemaReference {
            name: name.into(),
            subject: subject.into(),
            version: version.parse().ok()?,
        })
    };
    parse().ok_or("write it as NAME=SUBJECT@VERSION")
}
