//! `tidegate apply` and `tidegate export`.

mod call;
mod difference;
mod export;
mod manifest;
mod mirrors;
mod parse;
mod pins;
mod plan;
mod schemas;
mod sources;
mod state;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
pub use export::Export;
use serde_json::json;

use self::call::{Call, Effect};
use self::plan::{Action, Step};
use self::sources::Sources;
use self::state::{Actual, Scope, Wanted};
use crate::admin::{Admin, AdminCommand};
use crate::output::{self, Output};

#[derive(clap::Args)]
pub struct Apply {
    /// A YAML, TOML or JSON file, a folder of them, or - for YAML on stdin
    #[arg(long = "file", short = 'f', value_name = "FILE|DIR", required = true)]
    paths: Vec<PathBuf>,
    /// Print the difference and check it, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run, exit with status 3 if there is a difference
    #[arg(long, requires = "dry_run")]
    fail_on_drift: bool,
    /// Also delete what the files leave out, where its name starts with this
    #[arg(long, value_name = "PREFIX", value_parser = NonEmptyStringValueParser::new())]
    prune: Option<String>,
    /// Let --prune delete topics that hold records
    #[arg(long, requires = "prune")]
    delete_records: bool,
}

impl AdminCommand for Apply {
    async fn run(self, admin: &Admin) -> Result<()> {
        let mut wanted = Wanted::default();
        for path in &self.paths {
            let Sources { manifests, doubtful } = Sources::read(path)?;
            if let Some(file) = doubtful.first().filter(|_| self.prune.is_some()) {
                bail!(
                    "{} is not read as a manifest, so --prune would delete what it names; name it \
                     .yaml, .toml or .json and correct it, or move it out of the folder",
                    file.display()
                );
            }
            for (file, manifests) in manifests {
                // An empty file most likely means that the program which should have written it
                // failed.
                ensure!(
                    self.prune.is_none() || !manifests.is_empty(),
                    "{} is empty, so --prune would delete what it should name; if that is meant, \
                     write an empty list such as `topics: []`",
                    if file.as_os_str() == "-" { "stdin".into() } else { file.to_string_lossy() }
                );
                for manifest in manifests {
                    wanted.add(manifest, &file).with_context(|| file.display().to_string())?;
                }
            }
        }
        let scope = if self.prune.is_some() { Scope::ALL } else { Scope::of(&wanted) };
        let actual = Actual::fetch(admin, scope).await?;
        pins::resolve(&mut wanted, &actual)?;
        // Schemas come first, because rules are checked against them.
        let mut steps = schemas::plan(admin, &wanted).await?;
        steps.extend(plan::plan(&wanted, &actual, self.prune.as_deref())?);
        let steps = without_amended(admin, steps, &actual).await?;
        if admin.output() == Output::Table {
            steps.iter().for_each(print_step);
        }

        for step in &steps {
            self.check_deletes_no_records(admin, step).await?;
        }
        validate(admin, &steps).await?;
        let count = steps.len();
        if !self.dry_run {
            let bar = output::progress("Applying", count as u64);
            for (done, step) in steps.iter().enumerate() {
                // Records may have arrived during the steps before this one.
                let outcome = match self.check_deletes_no_records(admin, step).await {
                    Ok(()) => step.make(admin, Effect::Change).await,
                    refusal => refusal,
                };
                outcome.with_context(|| format!("stopped after {done} of {count} changes"))?;
                bar.inc(1);
            }
        }
        let sentence = match (count, self.dry_run) {
            (0, _) => "No changes.".into(),
            (_, true) => format!("Dry run: {} to make.", output::counted(count, "change")),
            (_, false) => format!("Made {}.", output::counted(count, "change")),
        };
        admin.output().done(&json!({"dry_run": self.dry_run, "changes": steps}), &sentence);
        ensure!(count == 0 || !self.fail_on_drift, crate::error::Drift);
        Ok(())
    }
}

impl Apply {
    async fn check_deletes_no_records(&self, admin: &Admin, step: &Step) -> Result<()> {
        if self.delete_records || !matches!(step.call, Call::DeleteTopic(_)) {
            return Ok(());
        }
        let request =
            tidegate_proto::GetTopicRequest { name: step.name.clone(), count_records: true };
        let records = admin.topics().await?.get_topic(request).await?.into_inner().records;
        ensure!(
            records == Some(0),
            "topic {} holds records, and no file names it; to delete it with them, add --delete-records",
            step.name
        );
        Ok(())
    }
}

impl Step {
    async fn make(&self, admin: &Admin, effect: Effect) -> Result<()> {
        let outcome = self.call.make(admin, effect).await;
        outcome.with_context(|| plan::locate(self.file.as_deref(), self.kind, &self.name))
    }
}

/// Drops the topic updates that would change nothing, because a topic policy would fill in the same
/// defaults again. Otherwise they would reappear on every run.
async fn without_amended(admin: &Admin, steps: Vec<Step>, actual: &Actual) -> Result<Vec<Step>> {
    let mut kept = Vec::new();
    for step in steps {
        if let Call::UpdateTopic(request) = &step.call {
            let request =
                tidegate_proto::UpdateTopicRequest { validate_only: true, ..request.clone() };
            let reply = admin.topics().await?.update_topic(request).await;
            if reply.is_ok_and(|it| it.get_ref().topic.as_ref() == actual.topics.get(&step.name)) {
                continue;
            }
        }
        kept.push(step);
    }
    Ok(kept)
}

/// Validates the steps before any is applied, so that most mistakes change nothing. A step that may
/// depend on an earlier step is skipped, because the broker cannot check it yet.
async fn validate(admin: &Admin, steps: &[Step]) -> Result<()> {
    let (bar, mut pending) = (output::progress("Checking", steps.len() as u64), Vec::new());
    for step in steps {
        let depends_on: &[&str] = match (step.kind, step.action) {
            ("plugin", Action::Delete) => &["attachment", "view"],
            _ if matches!(step.call, Call::SetPluginDisabled(_)) => &["plugin"],
            ("topic", Action::Delete) => &["plugin", "attachment", "view"],
            ("topic", _) => &["plugin", "attachment"],
            ("attachment" | "view", _) => &["plugin", "topic", "mirror", schemas::KIND],
            _ => &[],
        };
        if step.kind != schemas::KIND && !depends_on.iter().any(|kind| pending.contains(kind)) {
            step.make(admin, Effect::Validate).await?;
        }
        if !pending.contains(&step.kind) {
            pending.push(step.kind);
        }
        bar.inc(1);
    }
    Ok(())
}

fn print_step(step: &Step) {
    let sign = match step.action {
        Action::Create => '+',
        Action::Update => '~',
        Action::Delete => '-',
    };
    output::line(&format!("{sign} {} {}", step.kind, step.name));
    let lines = step.differences.iter().flat_map(|difference| &difference.lines);
    lines.for_each(|line| output::line(&format!("    {line}")));
}
