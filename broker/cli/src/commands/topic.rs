//! `tidegate topic`.

use anyhow::Result;
use tidegate_proto::{
    CreateTopicRequest, DeleteTopicRequest, GetTopicRequest, ListTopicsRequest, UpdateTopicRequest,
};

use super::attachment::print_notices;
use super::{DryRun, Guard, guarded};
use crate::admin::{Admin, AdminCommand, all_pages};
use crate::{input, output};

#[derive(clap::Args)]
pub struct Topics {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Create a topic
    Create {
        name: String,
        /// [default: the broker's num.partitions]
        #[arg(long, value_name = "N")]
        partitions: Option<u32>,
        /// [default: the broker's default.replication.factor]
        #[arg(long, value_name = "N")]
        replication_factor: Option<u32>,
        /// A topic config, by Kafka's name
        #[arg(long = "config", value_name = "KEY=VALUE", value_parser = input::pair)]
        configs: Vec<(String, String)>,
        #[command(flatten)]
        dry_run: DryRun,
    },
    /// List topics
    List {
        /// Include the broker's own topics
        #[arg(long)]
        internal: bool,
    },
    /// Show a topic's partitions, configs and rules
    Describe {
        name: String,
        /// Also show the configs that the topic does not set
        #[arg(long)]
        all_configs: bool,
    },
    /// Change configs, or add partitions
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Alter {
        name: String,
        /// A new total, which cannot be smaller
        #[arg(long, value_name = "N", group = "change")]
        partitions: Option<u32>,
        /// A config to set
        #[arg(long = "config", value_name = "KEY=VALUE", value_parser = input::pair, group = "change")]
        configs: Vec<(String, String)>,
        /// A config to put back to its default
        #[arg(long = "delete-config", value_name = "KEY", group = "change")]
        unset_configs: Vec<String>,
        #[command(flatten)]
        guard: Guard,
    },
    /// Delete a topic and its records
    Delete {
        name: String,
        #[command(flatten)]
        guard: Guard,
    },
}

impl AdminCommand for Topics {
    async fn run(self, admin: &Admin) -> Result<()> {
        let mut topics = admin.topics().await?;
        match self.verb {
            Verb::Create { name, partitions, replication_factor, configs, dry_run } => {
                let sentence = format!("Created topic {name}");
                let (configs, validate_only) =
                    (input::distinct("--config", configs)?, dry_run.validate_only);
                let request = CreateTopicRequest {
                    name,
                    partitions,
                    replication_factor,
                    configs,
                    validate_only,
                };
                let topic = topics.create_topic(request).await?.into_inner().topic;
                dry_run.report(admin, &topic, &sentence);
            }
            Verb::List { internal } => {
                let request =
                    ListTopicsRequest { include_internal: internal, ..Default::default() };
                let all = all_pages!(topics, list_topics, request, topics);
                admin.output().list(&all, "name partitions replication_factor configs");
            }
            Verb::Describe { name, all_configs } => {
                let request = GetTopicRequest { name: name.clone(), count_records: false };
                let mut reply = output::to_value(topics.get_topic(request).await?.get_ref());
                add_figures(admin, name, &mut reply).await?;
                admin.output().print(&reply, |reply| {
                    let fields = "topic/name topic/id topic/revision topic/partitions \
                                  topic/replication_factor topic/configs topic/mirror size_bytes views";
                    output::fields(reply, fields);
                    let is_tiered = reply["partitions"]
                        .as_array()
                        .into_iter()
                        .flatten()
                        .any(|it| !it["remote_end"].is_null());
                    let remote = if is_tiered { " remote_end remote_bytes" } else { "" };
                    let columns =
                        &format!("index leader leader_epoch replicas isr repairs start_offset end_offset size_bytes{remote}");
                    output::section("Partitions", &reply["partitions"], columns);
                    output::section(
                        "Damage",
                        &damage_of(&reply["partitions"]),
                        "partition broker cause",
                    );
                    output::section(
                        "Rules",
                        &reply["attachments"],
                        "name plugin mode on_error params",
                    );
                    print_notices(reply);
                    if all_configs {
                        output::section("Configs", &reply["configs"], "name value source");
                    }
                });
            }
            Verb::Alter { name, partitions, configs, unset_configs, guard } => {
                let (sentence, set_configs) =
                    (format!("Altered topic {name}"), input::distinct("--config", configs)?);
                let request = guarded!(
                    guard,
                    UpdateTopicRequest { name, partitions, set_configs, unset_configs }
                );
                let topic = topics.update_topic(request).await?.into_inner().topic;
                guard.dry_run.report(admin, &topic, &sentence);
            }
            Verb::Delete { name, guard } => {
                topics
                    .delete_topic(guarded!(guard, DeleteTopicRequest { name: name.clone() }))
                    .await?;
                guard.dry_run.report_deleted(admin, "topic", &name);
            }
        }
        Ok(())
    }
}

/// Adds the offsets and the sizes of the partitions that are available.
async fn add_figures(admin: &Admin, name: String, described: &mut serde_json::Value) -> Result<()> {
    let request = tidegate_proto::GetTopicFiguresRequest { name };
    let reply = admin.monitor().await?.get_topic_figures(request).await;
    let figures = crate::error::if_supported(reply)?.unwrap_or_default();
    described["size_bytes"] = figures.topic.and_then(|topic| topic.size_bytes).into();
    for log in figures.partitions {
        if let Some(partition) = described["partitions"].get_mut(log.index as usize) {
            partition["start_offset"] = log.start_offset.into();
            partition["end_offset"] = log.end_offset.into();
            partition["size_bytes"] = log.size_bytes.into();
        }
    }
    Ok(())
}

/// One row for each damaged replica.
fn damage_of(partitions: &serde_json::Value) -> serde_json::Value {
    let rows = partitions.as_array().into_iter().flatten().flat_map(|partition| {
        (partition["damage"].as_array().into_iter().flatten()).map(|damage| {
            serde_json::json!({"partition": partition["index"], "broker": damage["broker"], "cause": damage["cause"]})
        })
    });
    rows.collect()
}
