//! `tidegate view`.

use std::collections::BTreeMap;
use std::convert::Infallible;

use anyhow::{Context, Result, ensure};
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command};
use tidegate_proto::try_rule_request::Step;
use tidegate_proto::{
    CreateViewRequest, DeleteViewRequest, GetViewRequest, Limits, ListViewsRequest, OnError,
    RevertViewRequest, TryRuleRequest, UpdateViewRequest, View, ViewFilter,
};

use super::attachment::print_notices;
use super::rehearsal::rehearse;
use super::{DryRun, Guard, guarded};
use crate::admin::{Admin, AdminCommand, all_pages};
use crate::error::Mistake;
use crate::flags::LimitFlags;
use crate::kafka::KafkaFlags;
use crate::{input, output};

#[derive(clap::Args)]
pub struct Views {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Create a view
    Create {
        name: String,
        /// The topic whose log it shows
        #[arg(long)]
        topic: String,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        dry_run: DryRun,
        #[command(flatten)]
        kafka: KafkaFlags,
    },
    /// List the views that you may read or inspect
    List,
    /// Show a view's filters and limits, and whether a filter fails or has never matched
    Describe { name: String },
    /// Change a view from the next fetch on; any filter given replaces the whole chain
    Alter {
        name: String,
        #[command(flatten)]
        settings: Settings,
        /// Allow the new chain to lack a filter that the view has now
        #[arg(long)]
        remove_filters: bool,
        #[command(flatten)]
        guard: Guard,
    },
    /// Give a view the filters that it had before they last changed
    Revert {
        name: String,
        #[command(flatten)]
        guard: Guard,
    },
    /// Delete a view, but not its topic
    Delete {
        name: String,
        #[command(flatten)]
        guard: Guard,
    },
}

#[derive(clap::Args)]
struct Settings {
    #[command(flatten)]
    chain: Chain,
    /// When a filter fails: fail (the default) the fetch, or drop the record
    #[arg(long, value_name = "E", value_parser = input::named::<OnError>)]
    on_error: Option<OnError>,
    #[command(flatten)]
    limits: LimitFlags,
    /// Whether a control batch moves consumers past a dropped run; clients that would deliver it never get one
    #[arg(long, value_name = "BOOL")]
    skip_markers: Option<bool>,
}

impl Settings {
    fn apply_to(self, view: View) -> View {
        let limits = view.limits.unwrap_or_default();
        View {
            filters: if self.chain.0.is_empty() { view.filters } else { self.chain.0 },
            on_error: self.on_error.map_or(view.on_error, Into::into),
            limits: Some(Limits {
                timeout_ms: self.limits.timeout_ms.unwrap_or(limits.timeout_ms),
                memory_mib: self.limits.memory_mib.unwrap_or(limits.memory_mib),
            }),
            no_skip_markers: self.skip_markers.map_or(view.no_skip_markers, |wanted| !wanted),
            ..view
        }
    }
}

/// Each `--param` belongs to the filter before it, which clap's derive cannot express.
struct Chain(Vec<ViewFilter>);

impl Chain {
    /// A filter that is merely forgotten would show readers what it hid.
    fn check_replaces(&self, earlier: &[ViewFilter]) -> Result<()> {
        let count = |chain: &[ViewFilter], plugin: &str| {
            chain.iter().filter(|it| it.plugin == plugin).count()
        };
        for ViewFilter { plugin, .. } in earlier {
            ensure!(
                self.0.is_empty() || count(&self.0, plugin) >= count(earlier, plugin),
                Mistake(format!(
                    "the filters that you give replace the whole chain, and they lack the view's \
                     filter {plugin}; give it again, or add --remove-filters"
                ))
            );
        }
        Ok(())
    }
}

impl clap::Args for Chain {
    fn augment_args(command: Command) -> Command {
        let repeated = |name| Arg::new(name).long(name).action(ArgAction::Append);
        let plugin = repeated("plugin").value_name("P[@VERSION]").value_parser(parse_filter);
        let param = repeated("param").value_name("KEY=VALUE").value_parser(input::param);
        let short_for = |flag, param: &'static str| {
            repeated(flag).allow_hyphen_values(true).value_parser(move |text: &str| {
                let params = [(param.into(), text.into())].into();
                Ok::<_, Infallible>(ViewFilter { plugin: flag.into(), version: None, params })
            })
        };
        command
            .arg(
                short_for("where", "expr")
                    .value_name("EXPR")
                    .help("Keep the records for which this CEL expression is true"),
            )
            .arg(
                short_for("mask", "fields")
                    .value_name("FIELDS")
                    .help("Blank these fields, such as card,customer.email"),
            )
            .arg(plugin.help("Any filter; all filters run in the order given"))
            .arg(param.help("A parameter of the filter before it; KEY=@FILE reads a file"))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Chain {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let indexes = |name| matches.indices_of(name).into_iter().flatten();
        let given = |flag| indexes(flag).zip(matches.get_many(flag).into_iter().flatten().cloned());
        let mut filters: BTreeMap<usize, ViewFilter> =
            ["plugin", "where", "mask"].into_iter().flat_map(given).collect();
        let params = matches.get_many::<(String, String)>("param").into_iter().flatten();
        for (index, pair) in indexes("param").zip(params) {
            let Some((_, owner)) = filters.range_mut(..index).next_back() else {
                let misplaced = "put each --param after the --plugin that it is for";
                return Err(clap::Error::raw(ErrorKind::InvalidValue, misplaced));
            };
            let pairs = std::mem::take(&mut owner.params).into_iter().chain([pair.clone()]);
            owner.params = input::distinct("--param", pairs.collect::<Vec<_>>())
                .map_err(|mistake| clap::Error::raw(ErrorKind::ArgumentConflict, mistake))?;
        }
        Ok(Self(filters.into_values().collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|chain| *self = chain)
    }
}

fn parse_filter(text: &str) -> Result<ViewFilter> {
    let (plugin, version) = match text.split_once('@') {
        Some((plugin, version)) => {
            (plugin, Some(version.parse().context("a version is a number")?))
        }
        None => (text, None),
    };
    Ok(ViewFilter { plugin: plugin.into(), version, ..Default::default() })
}

impl AdminCommand for Views {
    async fn run(self, admin: &Admin) -> Result<()> {
        let mut views = admin.views().await?;
        match self.verb {
            Verb::Create { name, topic, settings, dry_run, kafka } => {
                ensure!(
                    !settings.chain.0.is_empty(),
                    Mistake("a view needs at least one --plugin, --where or --mask".into())
                );
                let sentence = format!("Created view {name} of {topic}");
                let view = Some(settings.apply_to(View { name, topic, ..Default::default() }));
                let request = CreateViewRequest { view, validate_only: dry_run.validate_only };
                let creating = output::spin("Starting the filters", views.create_view(request));
                let view = creating.await?.into_inner().view.unwrap_or_default();
                let mut result = output::to_value(&view);
                if dry_run.validate_only {
                    let step =
                        |ViewFilter { plugin, version, params }| Step { plugin, version, params };
                    let steps = view.filters.into_iter().map(step).collect();
                    let rule = TryRuleRequest {
                        view: view.name,
                        steps,
                        limits: view.limits,
                        ..Default::default()
                    };
                    result["trial"] = rehearse(admin, &kafka, rule, &[view.topic]).await;
                }
                dry_run.report_rehearsed(admin, &result, &sentence);
            }
            Verb::List => {
                let mut all = all_pages!(views, list_views, ListViewsRequest::default(), views);
                add_readable(admin, &mut all).await?;
                admin.output().print(&all, |rows| {
                    let mut rows = rows.clone();
                    for (index, view) in all.iter().enumerate() {
                        rows[index]["filters"] =
                            view.filters.iter().map(|it| &*it.plugin).collect();
                    }
                    output::table(&rows, "name topic filters on_error");
                });
            }
            Verb::Describe { name } => {
                let reply = views.get_view(GetViewRequest { name }).await?.into_inner();
                let mut view = output::to_value(&reply.view.unwrap_or_default());
                view["notices"] = output::to_value(&reply.notices);
                admin.output().print(&view, |view| {
                    let fields = "name topic revision on_error limits/timeout_ms limits/memory_mib \
                                  no_skip_markers";
                    output::fields(view, fields);
                    output::section("Filters", &view["filters"], "plugin version params");
                    print_notices(view);
                });
            }
            Verb::Alter { name, settings, remove_filters, mut guard } => {
                let sentence = format!("Altered view {name}");
                let before = views.get_view(GetViewRequest { name }).await?.into_inner();
                let before = before.view.unwrap_or_default();
                // The request copies the fields that were not given. Expect the revision that was
                // read, so that a concurrent change is not undone.
                guard.expected_revision.get_or_insert(before.revision);
                if !remove_filters {
                    settings.chain.check_replaces(&before.filters)?;
                }
                let request =
                    guarded!(guard, UpdateViewRequest { view: Some(settings.apply_to(before)) });
                let view = views.update_view(request).await?.into_inner().view;
                guard.dry_run.report(admin, &view, &sentence);
            }
            Verb::Revert { name, guard } => {
                let sentence = format!("Gave view {name} its earlier filters");
                let reply = views.revert_view(guarded!(guard, RevertViewRequest { name })).await?;
                guard.dry_run.report(admin, &reply.into_inner().view, &sentence);
            }
            Verb::Delete { name, guard } => {
                views
                    .delete_view(guarded!(guard, DeleteViewRequest { name: name.clone() }))
                    .await?;
                guard.dry_run.report_deleted(admin, "view", &name);
            }
        }
        Ok(())
    }
}

/// Adds the views that the user may read, but whose definitions are hidden from it.
async fn add_readable(admin: &Admin, all: &mut Vec<View>) -> Result<()> {
    let mut request =
        tidegate_proto::ListTopicFiguresRequest { only_views: true, ..Default::default() };
    loop {
        let reply = admin.monitor().await?.list_topic_figures(request.clone()).await;
        let reply = crate::error::if_supported(reply)?.unwrap_or_default();
        let readable = reply.topics.into_iter().filter(|view| view.readable);
        all.extend(readable.map(|it| View { name: it.name, topic: it.view_of, ..View::default() }));
        request.page_token = reply.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
    }
    // The sort is stable, so a view that is listed twice keeps its definition.
    all.sort_by(|left, right| left.name.cmp(&right.name));
    all.dedup_by(|later, earlier| later.name == earlier.name);
    Ok(())
}
