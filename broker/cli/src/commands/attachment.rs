//! `tidegate plugin attach`, `enforce`, `revert` and `detach`.

use anyhow::{Result, bail};
use serde_json::{Value, json};
use tidegate_proto::attachment::Target;
use tidegate_proto::try_rule_request::Step;
use tidegate_proto::{
    Attachment, DeleteAttachmentRequest, Limits, ListAttachmentsRequest, ListPluginsRequest, Mode,
    OnError, PluginKind, PutAttachmentRequest, PutAttachmentResponse, RevertAttachmentRequest,
    TryRuleRequest,
};

use super::rehearsal::rehearse;
use super::{Guard, guarded};
use crate::admin::{Admin, all_pages};
use crate::flags::LimitFlags;
use crate::kafka::KafkaFlags;
use crate::{input, output};

const MAX_REHEARSED_TOPICS: usize = 10;

#[derive(clap::Args)]
#[group(skip)]
struct TargetFlags {
    /// One topic; the attachment stays if the topic is deleted
    #[arg(long, value_name = "T", group = "target")]
    topic: Option<String>,
    /// Every topic that matches this glob, now or later: * is any text, ? is one character, and a dot is a dot
    #[arg(long, value_name = "GLOB", group = "target")]
    topic_pattern: Option<String>,
    /// Every topic
    #[arg(long, group = "target")]
    cluster: bool,
}

impl TargetFlags {
    fn into_target(self) -> Option<Target> {
        (self.topic.map(Target::Topic))
            .or(self.topic_pattern.map(Target::TopicPattern))
            .or(self.cluster.then_some(Target::Cluster(true)))
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Attach {
    plugin: String,
    #[command(flatten)]
    target: TargetFlags,
    /// The attachment's name [default: from the plugin and the target]
    #[arg(long, value_name = "A")]
    name: Option<String>,
    /// Stay on this version, whatever is deployed later
    #[arg(long, value_name = "N")]
    version: Option<u32>,
    /// A parameter; KEY=@FILE reads the value from a file
    #[arg(long = "param", value_name = "KEY=VALUE", value_parser = input::param)]
    params: Vec<(String, String)>,
    /// For a policy or a filter, enforce (the default), divert or shadow; for a partitioner, route, check or shadow
    #[arg(long, value_name = "M", value_parser = input::named::<Mode>)]
    mode: Option<Mode>,
    /// Where --mode divert puts faulty records [default: TOPIC-dead-letters]
    #[arg(long, value_name = "T")]
    dead_letter_topic: Option<String>,
    /// When the plugin fails: fail (the default), retry or pass
    #[arg(long, value_name = "E", value_parser = input::named::<OnError>)]
    on_error: Option<OnError>,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    guard: Guard,
    #[command(flatten)]
    kafka: KafkaFlags,
}

impl Attach {
    pub async fn run(self, admin: &Admin) -> Result<()> {
        let attachment = Some(Attachment {
            name: self.name.unwrap_or_default(),
            plugin: self.plugin,
            version: self.version,
            target: self.target.into_target(),
            params: input::distinct("--param", self.params)?,
            mode: self.mode.unwrap_or_default().into(),
            dead_letter_topic: self.dead_letter_topic.unwrap_or_default(),
            on_error: self.on_error.unwrap_or_default().into(),
            limits: Some(Limits {
                timeout_ms: self.limits.timeout_ms.unwrap_or(0),
                memory_mib: self.limits.memory_mib.unwrap_or(0),
            }),
            revision: 0,
        });
        let mut plugins = admin.plugins().await?;
        let attaching = plugins.put_attachment(guarded!(
            self.guard,
            PutAttachmentRequest { attachment, allow_missing_topic: false }
        ));
        let reply = output::spin("Starting the plugin", attaching).await?;
        let PutAttachmentResponse { attachment, topics, near_misses, replaced } =
            reply.into_inner();
        let made = attachment.unwrap_or_default();
        let mut result = output::to_value(&made);
        let mode = output::cell(&result, "mode");
        let mut sentence = format!("Attached {} as {}, in mode {mode}", made.plugin, made.name);
        if matches!(made.target, Some(Target::TopicPattern(_))) {
            sentence += &format!(". The pattern matches {}", list_topics(&topics));
        }
        (result["topics"], result["near_misses"]) = (json!(topics), json!(near_misses));
        if self.guard.dry_run.validate_only && sees_records(admin, &made.plugin).await {
            let step = Step {
                plugin: made.plugin.clone(),
                version: made.version,
                params: made.params.clone(),
            };
            let rule =
                TryRuleRequest { steps: vec![step], limits: made.limits, ..Default::default() };
            let some_topics = &topics[..topics.len().min(MAX_REHEARSED_TOPICS)];
            result["trial"] = rehearse(admin, &self.kafka, rule, some_topics).await;
        }
        self.guard.dry_run.report_rehearsed(admin, &result, &sentence);
        warn_of_near_misses(&made.name, &near_misses);
        let earlier = replaced.iter().flat_map(|it| it.params.keys());
        for name in earlier.filter(|name| !made.params.contains_key(*name)) {
            output::warn(&format!(
                "this replaces {}, without its parameter {name}; to have both, give another --name",
                made.name
            ));
        }
        Ok(())
    }
}

async fn sees_records(admin: &Admin, plugin: &str) -> bool {
    let listing = async {
        anyhow::Ok(all_pages!(
            admin.plugins().await?,
            list_plugins,
            ListPluginsRequest::default(),
            plugins
        ))
    };
    !listing
        .await
        .unwrap_or_default()
        .iter()
        .any(|it| it.name == plugin && it.kind() == PluginKind::TopicPolicy)
}

#[derive(clap::Args)]
pub struct Named {
    /// The attachment's name, such as require@topic:orders
    attachment: String,
    #[command(flatten)]
    guard: Guard,
}

impl Named {
    pub async fn enforce(self, admin: &Admin) -> Result<()> {
        let (Self { attachment: name, mut guard }, mut plugins) = (self, admin.plugins().await?);
        let all = all_pages!(
            plugins.clone(),
            list_attachments,
            ListAttachmentsRequest::default(),
            attachments
        );
        let Some(before) = all.into_iter().find(|it| it.name == name) else {
            bail!("there is no attachment {name}; `tidegate topic describe` shows a topic's");
        };
        // Expect the revision that was read, so that a concurrent change is not undone.
        guard.expected_revision.get_or_insert(before.revision);
        // The broker fills in the default, which is `route` for a partitioner.
        let mode = match before.mode() {
            Mode::Shadow | Mode::Divert => Mode::Unspecified,
            acting => acting,
        };
        let attachment =
            Some(Attachment { mode: mode.into(), dead_letter_topic: String::new(), ..before });
        let request =
            guarded!(guard, PutAttachmentRequest { attachment, allow_missing_topic: false });
        let attachment = plugins.put_attachment(request).await?.into_inner().attachment;
        let mode = attachment.as_ref().map_or(mode, Attachment::mode).as_str_name();
        let mode = mode.trim_start_matches("MODE_").to_lowercase();
        guard.dry_run.report(admin, &attachment, &format!("Put {name} in mode {mode}"));
        Ok(())
    }

    pub async fn revert(self, admin: &Admin) -> Result<()> {
        let Self { attachment: name, guard } = self;
        let sentence = format!("Gave {name} its earlier parameters");
        let request = guarded!(guard, RevertAttachmentRequest { name });
        let reply = admin.plugins().await?.revert_attachment(request).await?;
        guard.dry_run.report(admin, &reply.into_inner().attachment, &sentence);
        Ok(())
    }
}

fn list_topics(names: &[String]) -> String {
    const MAX_SHOWN: usize = 20;
    match names.split_at(names.len().min(MAX_SHOWN)) {
        ([], _) => "no topic yet".into(),
        (all, []) => all.join(", "),
        (shown, rest) => format!("{} and {} more", shown.join(", "), rest.len()),
    }
}

pub fn warn_of_near_misses(attachment: &str, near_misses: &[String]) {
    if !near_misses.is_empty() {
        let warning = format!(
            "{attachment} does not match {}; a pattern is a glob, in which a dot is a dot and letter case counts",
            list_topics(near_misses)
        );
        output::warn(&warning);
    }
}

/// Prints the warnings about rules that may not do what was meant.
pub fn print_notices(reply: &Value) {
    output::section("Notices", &reply["notices"], "source plugin message");
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Detach {
    plugin: String,
    #[command(flatten)]
    target: TargetFlags,
    /// One attachment, rather than all that the plugin has on a target
    #[arg(long, value_name = "A", group = "target")]
    name: Option<String>,
    #[command(flatten)]
    guard: Guard,
}

impl Detach {
    pub async fn run(self, admin: &Admin) -> Result<()> {
        let Self { plugin, target, name, guard } = self;
        let (mut plugins, target) = (admin.plugins().await?, target.into_target());
        let request = ListAttachmentsRequest { plugin: plugin.clone(), ..Default::default() };
        let all = all_pages!(plugins.clone(), list_attachments, request, attachments);
        let chosen = all.iter().filter(|it| Some(&it.name) == name.as_ref() || it.target == target);
        let names: Vec<_> = chosen.map(|it| it.name.clone()).collect();
        if names.is_empty() {
            bail!("{plugin} has no such attachment; see `tidegate plugin describe {plugin}`");
        }
        for name in names.clone() {
            plugins.delete_attachment(guarded!(guard, DeleteAttachmentRequest { name })).await?;
        }
        let sentence = format!("Detached {}", names.join(", "));
        guard.dry_run.report(admin, &json!({"detached": names}), &sentence);
        Ok(())
    }
}
