//! `tidegate plugin attach` and `detach`.

use anyhow::{Result, bail};
use serde_json::json;
use tidegate_proto::attachment::Target;
use tidegate_proto::{
    Attachment, DeleteAttachmentRequest, Limits, ListAttachmentsRequest, Mode, OnError,
    PutAttachmentRequest,
};

use super::{Guard, guarded};
use crate::admin::{Admin, all_pages};
use crate::flags::LimitFlags;
use crate::{input, output};

#[derive(clap::Args)]
#[group(skip)]
struct TargetFlags {
    /// One topic
    #[arg(long, value_name = "T", group = "target")]
    topic: Option<String>,
    /// Every topic that matches, now or later; * is any text and ? is one character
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
    /// For a policy, enforce (the default) or shadow; for a partitioner, route, check or shadow
    #[arg(long, value_name = "M", value_parser = input::named::<Mode>)]
    mode: Option<Mode>,
    /// When the plugin fails: fail (the default), retry or pass
    #[arg(long, value_name = "E", value_parser = input::named::<OnError>)]
    on_error: Option<OnError>,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    guard: Guard,
}

impl Attach {
    pub async fn run(self, admin: &Admin) -> Result<()> {
        let attachment = Some(Attachment {
            name: self.name.unwrap_or_default(),
            plugin: self.plugin,
            version: self.version,
            target: self.target.into_target(),
            params: self.params.into_iter().collect(),
            mode: self.mode.unwrap_or_default().into(),
            on_error: self.on_error.unwrap_or_default().into(),
            limits: Some(Limits {
                timeout_ms: self.limits.timeout_ms.unwrap_or(0),
                memory_mib: self.limits.memory_mib.unwrap_or(0),
            }),
            revision: 0,
        });
        let mut plugins = admin.plugins().await?;
        let attaching =
            plugins.put_attachment(guarded!(self.guard, PutAttachmentRequest { attachment }));
        let reply = output::spin("Starting the plugin", attaching).await?;
        let made = reply.into_inner().attachment.unwrap_or_default();
        let mode = output::cell(&output::to_value(&made), "mode");
        let sentence = format!("Attached {} as {}, in mode {mode}", made.plugin, made.name);
        self.guard.dry_run.report(admin, &made, &sentence);
        Ok(())
    }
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
